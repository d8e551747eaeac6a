"""How soon runs under the same inputs merge, from different states or after different pasts."""

import numbers
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._checks import as_key, as_positive, as_real, as_scalar, as_size, is_traced
from .._memory import require_memory
from .._text import record
from ..core import (
    AbstractSystem,
    State,
    as_inputs,
    checkpointed_scan,
    settle_state,
    step_lanes,
)
from ..families import check_working
from ..linalg import for_platform
from ._runs import flatten


class Forgetting(NamedTuple):
    """After each row of the inputs, the largest difference between two runs in any one entry."""

    state: Float[Array, " time"]
    output: Float[Array, " time"]

    __repr__ = record


class EchoStateTest(NamedTuple):
    """Whether runs from many initial states merged under one series of inputs."""

    passed: Bool[Array, ""]
    """Whether they were within the tolerance for at least the last tenth of the rows."""
    washout: Int[Array, ""]
    """The first row from which they stay within it; the number of rows if there is none."""
    distances: Float[Array, " time"]
    """The state forgetting curve, as a share of the width that the starts were drawn from."""

    __repr__ = record


def state_forgetting(
    system: AbstractSystem,
    inputs: Any,
    *,
    starts: int = 32,
    scale: Any = None,
    key: PRNGKeyArray | None = None,
) -> Forgetting:
    """How far apart runs from different initial states are, while `inputs` drive them all.

    Args:
        system: Any system.
        inputs: `(time, input_size)`.
        starts: How many runs. One starts from the initial state, and the others from around it.
        scale: Each entry of a start is displaced uniformly within plus and minus this. `None` is
            the largest entry of the state on the run from the initial state, and at least 1.
        key: Draws the starts.
    """
    return _from_starts(system, *_check_starts(system, inputs, starts, scale), as_key(key))[0]


def echo_state_test(
    system: AbstractSystem,
    inputs: Any,
    *,
    starts: int = 32,
    scale: Any = None,
    tolerance: Any = 1e-4,
    key: PRNGKeyArray | None = None,
) -> EchoStateTest:
    """Test the echo state property on these inputs, by the runs of `state_forgetting`.

    They count as merged once their distance is at most `tolerance` times the width, twice `scale`,
    that they were drawn from. A pass is evidence for inputs like these, and no proof.
    """
    inputs, starts, scale = _check_starts(system, inputs, starts, scale)
    tolerance = as_scalar(
        "tolerance", tolerance, inputs.dtype, lambda t: (t > 0) & (t < 1), "in (0, 1)"
    )
    curves, scale = _from_starts(system, inputs, starts, scale, as_key(key))
    return _judge(curves.state, scale, tolerance)


def input_forgetting(
    system: AbstractSystem, inputs: Any, *, pasts: Any = 32, key: PRNGKeyArray | None = None
) -> Forgetting:
    """How far apart runs with different pasts are, while the same `inputs` follow them all.

    That the outputs' curve vanishes is the input forgetting property of Grigoryeva and Ortega,
    "Dimension reduction in recurrent networks by canonicalization". Unlike `state_forgetting`, it
    involves only the states that inputs reach.

    Args:
        system: Any system.
        inputs: `(time, input_size)`, the shared present.
        pasts: `(runs, time, input_size)`, each of which drives the system from its initial state;
            or how many to make, each by turning `inputs` as a ring by a random number of rows.
        key: Draws those numbers.
    """
    check_working("system", system)
    inputs = as_inputs(system, inputs)
    if isinstance(pasts, numbers.Real):
        runs = _as_runs("pasts", pasts, system, inputs)
        if not is_traced(inputs) and (inputs == inputs[:1]).all():
            raise ValueError(
                f"All {len(inputs)} rows of `inputs` are equal, so pasts made from them would be "
                "too; pass `pasts` of shape (runs, time, input_size)."
            )
        return _after_turns(system, inputs, runs, as_key(key))
    given = as_real("pasts", pasts)
    if given.ndim != 3 or len(given) < 2:
        raise ValueError(
            f"`pasts` has shape {given.shape}, expected a Python integer, or "
            f"(runs, time, {system.input_size}) with at least 2 runs."
        )
    _as_runs("pasts", len(given), system, inputs)
    each = [as_inputs(system, past, f"pasts[{i}]") for i, past in enumerate(given)]
    return _after_pasts(system, inputs, jnp.stack(each, -1))


def _check_starts(
    system: AbstractSystem, inputs: Any, starts: Any, scale: Any
) -> tuple[Array, int, Array | None]:
    check_working("system", system)
    inputs = as_inputs(system, inputs)
    scale = None if scale is None else as_positive("scale", scale, inputs.dtype)
    return inputs, _as_runs("starts", starts, system, inputs), scale


def _as_runs(name: str, runs: Any, system: AbstractSystem, inputs: Array) -> int:
    runs = as_size(name, runs, 2)
    require_memory(
        4 * runs * (system.state_size + system.output_size) * inputs.dtype.itemsize,
        f"Holding {runs:,} runs of {system.state_size:,} states",
        f"lower `{name}`",
    )
    return runs


@eqx.filter_jit
def _from_starts(
    system: AbstractSystem, inputs: Array, starts: int, scale: Array | None, key: PRNGKeyArray
) -> tuple[Forgetting, Float[Array, ""]]:
    system = for_platform(system)
    if scale is None:
        start, step = flatten(system, system.init_state(), inputs[0])
        largest = lambda x, u: (step(x, u)[0], jnp.abs(x).max(initial=1))  # noqa: E731
        scale = lax.stop_gradient(lax.scan(largest, start, inputs)[1].max())
    start, unravel = ravel_pytree(settle_state(system, system.init_state(), inputs[0]))
    noise = jax.random.uniform(key, (starts, len(start)), jnp.float32, -1, 1).at[0].set(0)
    states = (start[None] + scale * noise).astype(start.dtype)
    return _follow(system, jax.vmap(unravel, out_axes=-1)(states), inputs, starts), scale


@eqx.filter_jit
def _after_turns(system: AbstractSystem, inputs: Array, runs: int, key: PRNGKeyArray) -> Forgetting:
    system, rows = for_platform(system), len(inputs)
    turns = jax.random.choice(key, rows, (runs,), replace=runs > rows)
    step = lambda x, row: (step_lanes(system, x, inputs[(row + turns) % rows].T)[0], None)  # noqa: E731
    states, _ = checkpointed_scan(step, _repeat_start(system, inputs, runs), jnp.arange(rows))
    return _follow(system, states, inputs, runs)


@eqx.filter_jit
def _after_pasts(
    system: AbstractSystem, inputs: Array, pasts: Float[Array, "past inputs runs"]
) -> Forgetting:
    system, runs = for_platform(system), pasts.shape[-1]
    step = lambda x, u: (step_lanes(system, x, u)[0], None)  # noqa: E731
    states, _ = checkpointed_scan(step, _repeat_start(system, inputs, runs), pasts)
    return _follow(system, states, inputs, runs)


def _repeat_start(system: AbstractSystem, inputs: Array, runs: int) -> State:
    start = settle_state(system, system.init_state(), inputs[0])
    return jax.tree.map(lambda a: jnp.repeat(a[..., None], runs, -1), start)


def _follow(system: AbstractSystem, states: State, inputs: Array, runs: int) -> Forgetting:
    """The curves of runs that are held along the last axis of `states`."""

    def width(tree: Any) -> Float[Array, ""]:
        widths = [jnp.ptp(a, -1).max(initial=0) for a in jax.tree.leaves(tree)]
        largest = jnp.array(widths, inputs.dtype).max(initial=0)
        # Runs that have diverged are as far apart as can be.
        finite = jnp.array([jnp.isfinite(a).all() for a in jax.tree.leaves(tree)], bool).all()
        return jnp.where(finite, largest, jnp.inf)

    def step(states: State, u: Array) -> tuple[State, Forgetting]:
        states, outputs = step_lanes(system, states, jnp.repeat(u[:, None], runs, 1))
        return states, Forgetting(width(states), width(outputs))

    return checkpointed_scan(step, states, inputs)[1]


@jax.jit
def _judge(curve: Array, scale: Array, tolerance: Array) -> EchoStateTest:
    distances, rows = jnp.where(jnp.isinf(curve), curve, curve / (2 * scale)), len(curve)
    washout = jnp.where(distances <= tolerance, 0, jnp.arange(1, rows + 1)).max()
    return EchoStateTest(washout <= rows - max(rows // 10, 1), washout, distances)
