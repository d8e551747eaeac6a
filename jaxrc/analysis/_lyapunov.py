"""Lyapunov exponents, by the method of Benettin, Galgani, Giorgilli and Strelcyn.

A few tangent vectors follow the run through the step's derivative, and a QR factorisation after
every step measures their growth and keeps them apart. No Jacobian is formed.
"""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._checks import as_real, as_size, as_washout, is_traced
from .._memory import require_memory
from .._padding import namespace
from .._programs import program
from ..core import (
    IGNORED,
    AbstractRecurrence,
    AbstractSystem,
    ClosedLoop,
    Dataset,
    State,
    as_inputs,
    as_loop,
    check_closable,
    check_solvable,
    fed_first,
    loop_order,
    run_outputs,
    system_dtype,
)
from ..families import Model, check_working
from ..linalg import safe_norm
from ._runs import Vector, fixed_noise, flatten, in_sequence


def lyapunov_spectrum(
    model: AbstractSystem,
    history: Any,
    steps: int,
    *,
    count: int,
    known: Any = None,
    washout: int | None = None,
) -> Float[Array, " count"]:
    """The largest Lyapunov exponents of the closed loop that `forecast` runs, per step, descending.

    Divide them by the sampling interval for exponents per unit of time. A direction that a step
    wipes out, to within rounding, has minus infinity.

    Args:
        model: A system whose inputs are its outputs, followed by any known channels.
        history: `(time, input_size)`, which drives the model to where the loop starts.
        steps: How long the loop runs.
        count: How many exponents, up to `state_size + output_size`: the loop holds its last output.
            Where the state determines that output, those beyond `state_size` are minus infinity.
        known: `(steps, input_size - output_size)`, as in `forecast`. It is not perturbed.
        washout: The first steps, which are not counted. `None` is a tenth of `steps`.

    Examples:
        >>> import jaxrc
        >>> halving = jaxrc.LinearSystem([[0.0]], [[1.0]], [[0.5]])
        >>> round(float(jaxrc.lyapunov_spectrum(halving, [1.0], 50, count=1)[0]), 3)
        -0.693
    """
    check_working("model", model)
    check_solvable("model", model)
    driven = " For a system that is driven, use `conditional_lyapunov_spectrum`."
    check_closable(model, driven)
    steps, size = as_size("steps", steps), model.state_size + model.output_size
    count = _as_count(count, size, steps, system_dtype(model))
    history, known = as_loop(model, history, steps, known)
    washout = _as_washout(washout, steps, "`steps`")
    state, outputs = run_outputs(model, Dataset(history))
    units = np.ones(size, history.dtype)
    if isinstance(model, Model):
        # The exponents do not depend on the outputs' units, but their rounding would.
        xp = namespace(model.scaling)
        scale = fed_first(xp.asarray(model.scaling.scale, history.dtype), loop_order(model))
        fed_back = xp.where(scale < IGNORED, scale, 1)[: model.output_size]
        units = xp.concatenate([units[: model.state_size], fed_back])
    exponents = _exponents(ClosedLoop(model), (state, outputs[-1]), units, known, count, washout)
    return _reported(exponents, "The closed loop of `model`")


def conditional_lyapunov_spectrum(
    system: AbstractSystem, inputs: Any, *, count: int, washout: int | None = None
) -> Float[Array, " count"]:
    """The largest Lyapunov exponents of the state while `inputs` drive it, per step, descending.

    Nearby states merge under these inputs if the first is negative. A direction that a step wipes
    out, to within rounding, has minus infinity, as does a system without a state.

    Args:
        system: Any system.
        inputs: `(time, input_size)`, which drive it from its initial state.
        count: How many exponents, up to `state_size`.
        washout: The first rows, which are not counted. `None` is a tenth of them.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> reservoir, wave = jaxrc.ESN(1, 20, key=jax.random.key(0)), np.sin(np.arange(300))
        >>> bool(jaxrc.conditional_lyapunov_spectrum(reservoir, wave, count=3)[0] < 0)
        True
    """
    check_working("system", system)
    check_solvable("system", system)
    inputs = as_inputs(system, inputs)
    count = _as_count(count, max(system.state_size, 1), len(inputs), inputs.dtype)
    washout = _as_washout(washout, len(inputs), "rows of `inputs`")
    if not system.state_size:
        return jnp.full(1, -jnp.inf, inputs.dtype)
    units = np.ones(system.state_size, inputs.dtype)
    exponents = _exponents(system, None, units, inputs, count, washout)
    return _reported(exponents, "The run of `system`")


def kaplan_yorke_dimension(exponents: Any) -> Float[Array, ""]:
    """The dimension at which volumes neither grow nor shrink, from the largest exponents.

    If all of them add up to zero or more, the result is their number. That is only a lower bound
    unless they are the whole spectrum, and a direct call warns.

    Examples:
        >>> float(kaplan_yorke_dimension([1.0, 0.0, -4.0]))
        2.25
    """
    given = as_real("exponents", exponents)
    if given.ndim != 1 or not given.size:
        raise ValueError(
            f"`exponents` has shape {given.shape}, expected a vector; use jax.vmap for several."
        )
    values = jnp.asarray(given, jnp.result_type(float, jnp.asarray(given)))
    if not is_traced(values):
        if not (values < jnp.inf).all():
            raise ValueError(f"`exponents` is {values}, expected numbers or minus infinity.")
        if values.sum() >= 0:
            warnings.warn(
                f"The {len(values)} `exponents` add up to {values.sum():.3g}, so the dimension is "
                f"at least {len(values)}. Raise `count` until their sum is negative.",
                stacklevel=2,
            )
    return _dimension(values)


@program
def _dimension(exponents: Float[Array, " count"]) -> Float[Array, ""]:
    exponents = -jnp.sort(-exponents)
    whole = jnp.cumsum(exponents) >= 0
    following = jnp.append(exponents, -jnp.inf)[whole.sum()]
    dimension = whole.sum() - jnp.sum(exponents, where=whole) / following
    return jnp.where((exponents < jnp.inf).all(), dimension, jnp.nan)


def _as_washout(washout: Any, steps: int, what: str) -> int:
    return as_washout(steps // 10 if washout is None else washout, steps, what)


def _as_count(count: Any, most: int, steps: int, dtype: Any) -> int:
    count = as_size("count", count)
    if count > most:
        raise ValueError(f"`count` is {count}, but there are only {most} exponents; lower it.")
    require_memory(
        (6 * most + 4 * steps) * count * dtype.itemsize,
        f"Following {count:,} directions among {most:,} for {steps:,} steps",
        "lower `count`, or take fewer steps",
    )
    return count


def _reported(exponents: Array, what: str) -> Array:
    if not is_traced(exponents) and np.isnan(exponents).any():
        warnings.warn(
            f"{what} diverged, or met a step without a finite derivative, so its Lyapunov "
            "exponents are NaN.",
            stacklevel=3,
        )
    return exponents


def _exponents(
    system: AbstractRecurrence,
    state: State | None,
    units: Float[Any, " states"],
    inputs: Float[Any, "time inputs"],
    count: int,
    washout: int,
) -> Float[Array, " count"]:
    start = _start(system, state, inputs[0], count)
    (*_, triangle), growth = in_sequence(_TangentDynamics(system, units, start[1]), inputs, start)
    xp = namespace(growth)
    with np.errstate(divide="ignore", invalid="ignore"):
        # NumPy sums a column term by term, which float32 could not bear.
        means = xp.log(xp.asarray(growth[washout:], float if xp is np else None)).mean(0)
    return _without_rounding(means.astype(growth.dtype), triangle)


_Tangents = tuple[Vector, Float[Array, "states count"], Float[Array, "count count"]]


@program
def _start(system: AbstractRecurrence, state: State | None, u: Array, count: int) -> _Tangents:
    x = flatten(system, system.init_state() if state is None else state, u)[0]
    frame, triangle = jnp.linalg.qr(fixed_noise((len(x), count), x.dtype))
    return x, frame, triangle


class _TangentDynamics(AbstractRecurrence):
    """Its state is that of `system`, an orthonormal frame of tangents, and the last R factor.

    Its outputs are the factors by which the tangents grew in the step.
    """

    system: AbstractRecurrence
    units: Vector
    """The unit of each state, in which the frame is orthonormal."""
    first_frame: Float[Array, "states count"]

    @property
    def input_size(self) -> int:
        return self.system.input_size

    @property
    def output_size(self) -> int:
        return self.first_frame.shape[1]

    def init_state(self) -> _Tangents:
        u = jnp.zeros(self.input_size, self.first_frame.dtype)
        return _start(self.system, None, u, self.output_size)

    def step(self, state: _Tangents, u: Array) -> tuple[_Tangents, Float[Array, " count"]]:
        step, units = flatten(self.system, self.system.init_state(), u)[1], self.units[:, None]

        def advance(tangent: Vector) -> tuple[Vector, Vector]:
            return jax.jvp(lambda x: step(x, u)[0], (state[0],), (tangent,))

        x, tangents = jax.vmap(advance, 1, (None, 1))(state[1] * units)
        frame, triangle = _qr_keeping_zeros(tangents / units)
        growth = jnp.abs(jnp.diagonal(triangle))
        # A volume that has collapsed takes all larger ones with it. Their directions start afresh.
        lost = jnp.cumsum(growth == 0) > 0
        frame = jnp.where(lost[None], self.first_frame, frame)
        return (x, frame, triangle), jnp.where(lost, 0, growth)


@program
def _without_rounding(exponents: Float[Array, " count"], triangle: Array) -> Float[Array, " count"]:
    """The exponents in order, with minus infinity for those that measure only rounding."""
    # Where the step has no full rank, such as on the closed loop's copy of its output, the growth
    # is rounding. One step can be singular by chance, so the mean must be tiny as well.
    triangle, eps = lax.stop_gradient(triangle), jnp.finfo(triangle.dtype).eps
    finite = jnp.isfinite(triangle).all()
    values = jnp.linalg.svdvals(jnp.where(finite, triangle, 0))
    scale = safe_norm(values)
    singular = (values <= 10 * eps * scale) & (exponents < jnp.log(eps**0.5 * scale))
    # States in very different units make a step look singular too, but their exponents stay alike.
    singular &= exponents < exponents.max() + jnp.log(eps**0.25)
    return jnp.where(finite, -jnp.sort(-jnp.where(singular, -jnp.inf, exponents)), jnp.nan)


def _qr_keeping_zeros(columns: Float[Array, "states count"]) -> tuple[Array, Array]:
    """A QR factorisation in which a row stays exactly zero for as many columns as it was.

    Householder's reflections leave rounding in the pivot rows. In a delay line of d steps that
    would live on, as d exponents of log(eps) / d, which can outrank the true ones.
    """
    count = columns.shape[1]
    leading_zeros = jnp.sum(jnp.cumsum(columns != 0, 1) == 0, 1, jnp.float32)
    pivots = lax.top_k(-leading_zeros, count)[1]
    frame, triangle = jnp.linalg.qr(jnp.concatenate([columns[pivots], columns.at[pivots].set(0)]))
    return frame[count:].at[pivots].set(frame[:count]), triangle
