"""How soon runs under the same inputs merge, from different states or after different pasts."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._checks import as_key, as_positive, as_real, as_scalar, as_size, is_traced
from .._memory import require_memory
from .._padding import namespace, stop_gradient, to_device
from .._programs import program
from .._text import record
from ..core import (
    AbstractRecurrence,
    AbstractSystem,
    Copies,
    State,
    as_inputs,
    settle_state,
)
from ..families import check_working
from ._runs import Probe, in_sequence

# Shifted pasts are copies of the inputs, so only this many of their numbers are held at once.
_MOST_SHIFTED = 2**24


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

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> reservoir, wave = jaxrc.ESN(1, 20, key=jax.random.key(0)), np.sin(np.arange(300))
        >>> test = jaxrc.echo_state_test(reservoir, wave)
        >>> bool(test.passed), test.distances.shape
        (True, (300,))
    """
    inputs, starts, scale = _check_starts(system, inputs, starts, scale)
    tolerance = as_scalar(
        "tolerance", tolerance, inputs.dtype, lambda t: (t > 0) & (t < 1), "in (0, 1)"
    )
    curves, scale = _from_starts(system, inputs, starts, scale, as_key(key))
    xp, rows = namespace(curves, scale, tolerance), len(inputs)
    curve, scale, tolerance = map(xp.asarray, (curves.state, scale, tolerance))
    with np.errstate(invalid="ignore", over="ignore"):
        distances = xp.where(xp.isinf(curve), curve, curve / (2 * scale))
    washout = xp.where(distances <= tolerance, 0, xp.arange(1, rows + 1)).max()
    return EchoStateTest(
        *map(to_device, (washout <= rows - max(rows // 10, 1), washout, distances))
    )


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
            or how many to make, each a circular shift of `inputs` by a random number of rows.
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
        return _distances(system, _after_shifts(system, inputs, runs, as_key(key)), inputs, runs)
    given = as_real("pasts", pasts)
    if given.ndim != 3 or len(given) < 2:
        raise ValueError(
            f"`pasts` has shape {given.shape}, expected a Python integer, or "
            f"(runs, time, {system.input_size}) with at least 2 runs."
        )
    _as_runs("pasts", len(given), system, inputs)
    each = [as_inputs(system, past, f"pasts[{i}]") for i, past in enumerate(given)]
    states = _after_pasts(system, namespace(each).stack(each, -1))
    return _distances(system, states, inputs, len(each))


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


def _from_starts(
    system: AbstractSystem, inputs: Array, starts: int, scale: Any, key: PRNGKeyArray
) -> tuple[Forgetting, Float[Any, ""]]:
    if scale is None:
        scale = stop_gradient(in_sequence(Probe(system, _largest_entry, 1), inputs)[1].max())
    states = _draw_starts(system, inputs[0], starts, scale, key)
    return _distances(system, states, inputs, starts), scale


def _largest_entry(state: State, u: Array, *_: Any) -> Float[Array, " 1"]:
    return jnp.abs(ravel_pytree(state)[0].astype(u.dtype)).max(initial=1, keepdims=True)


@program
def _draw_starts(
    system: AbstractSystem, u: Array, starts: int, scale: Array, key: PRNGKeyArray
) -> State:
    start, unravel = ravel_pytree(settle_state(system, system.init_state(), u))
    noise = jax.random.uniform(key, (starts, len(start)), jnp.float32, -1, 1).at[0].set(0)
    return jax.vmap(unravel, out_axes=-1)((start[None] + scale * noise).astype(start.dtype))


def _after_shifts(system: AbstractSystem, inputs: Array, runs: int, key: PRNGKeyArray) -> State:
    (rows, channels), states = inputs.shape, None
    shifts, block = _draw_shifts(key, rows, runs), max(_MOST_SHIFTED // (runs * channels), 1)
    xp = namespace(inputs, shifts)
    for first in range(0, rows, block):
        times = xp.arange(first, min(first + block, rows))[:, None] + xp.asarray(shifts)[None]
        states = _after_pasts(system, xp.asarray(inputs)[times % rows].swapaxes(1, 2), states)
    return states


@program
def _draw_shifts(key: PRNGKeyArray, rows: int, runs: int) -> Int[Array, " runs"]:
    return jax.random.choice(key, rows, (runs,), replace=runs > rows)


def _after_pasts(
    system: AbstractSystem, pasts: Float[Any, "time inputs runs"], states: State | None = None
) -> State:
    runs = Probe(Copies(system, pasts.shape[-1]), _nothing, 0)
    return in_sequence(runs, pasts.reshape(len(pasts), -1), states)[0]


def _nothing(_: State, u: Array, *__: Any) -> Float[Array, " 0"]:
    return u[:0]


def _distances(system: AbstractSystem, states: State, inputs: Array, runs: int) -> Forgetting:
    """The curves of runs that are held along the last axis of `states`."""
    curves = in_sequence(_Diameters(Copies(system, runs)), inputs, states)[1]
    return Forgetting(to_device(curves[:, 0]), to_device(curves[:, 1]))


class _Diameters(AbstractRecurrence):
    """Copies under one input. The outputs are how far apart their states and outputs are."""

    copies: Copies

    @property
    def input_size(self) -> int:
        return self.copies.system.input_size

    @property
    def output_size(self) -> int:
        return 2

    def init_state(self) -> State:
        return self.copies.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Float[Array, " 2"]]:
        runs = self.copies.count
        state, y = self.copies.step(state, jnp.repeat(u, runs))
        return state, jnp.stack([_diameter(state, runs), _diameter(y, runs)]).astype(u.dtype)


def _diameter(tree: Any, runs: int) -> Float[Array, ""]:
    """The largest distance in any coordinate; infinite if a run has diverged."""
    rows = [a.reshape(a.size // runs, runs) for a in jax.tree.leaves(tree)]
    rows = jnp.concatenate([jnp.zeros((1, runs), jnp.float32), *rows])
    # The derivative of `max` is NaN if XLA rounds a recomputed entry differently; an index is safe.
    widest = rows[jnp.ptp(rows, 1).argmax()]
    distance = widest[widest.argmax()] - widest[widest.argmin()]
    return jnp.where(jnp.isfinite(rows).all(), distance, jnp.inf)
