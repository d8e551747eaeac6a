"""Lyapunov exponents, by the method of Benettin, Galgani, Giorgilli and Strelcyn.

A few tangent vectors follow the run through the step's derivative, and a QR factorisation after
every step measures their growth and keeps them apart. No Jacobian is formed.
"""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._checks import as_real, as_size, as_washout, is_traced
from .._memory import require_memory
from ..core import (
    AbstractSystem,
    as_inputs,
    as_loop,
    check_closable,
    checkpointed_scan,
    drive,
    system_dtype,
)
from ..families import Model, check_working
from ..linalg import for_platform, safe_norm
from ._runs import Vector, fixed_noise, flatten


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
    """
    check_working("model", model)
    driven = " For a system that is driven, use `conditional_lyapunov_spectrum`."
    check_closable(model, driven)
    steps, size = as_size("steps", steps), model.state_size + model.output_size
    count = _as_count(count, size, steps, system_dtype(model))
    history, known = as_loop(model, history, steps, known)
    exponents = _closed(model, history, known, count, _as_washout(washout, steps, "`steps`"))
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
    """
    check_working("system", system)
    inputs = as_inputs(system, inputs)
    count = _as_count(count, max(system.state_size, 1), len(inputs), inputs.dtype)
    washout = _as_washout(washout, len(inputs), "rows of `inputs`")
    if not system.state_size:
        return jnp.full(1, -jnp.inf, inputs.dtype)
    return _reported(_driven(system, inputs, count, washout), "The run of `system`")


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


@jax.jit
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
    if not is_traced(exponents) and jnp.isnan(exponents).any():
        warnings.warn(
            f"{what} diverged, or met a step without a finite derivative, so its Lyapunov "
            "exponents are NaN.",
            stacklevel=3,
        )
    return exponents


@eqx.filter_jit
def _closed(model: AbstractSystem, history: Array, known: Array, count: int, washout: int) -> Array:
    state, outputs = drive(model, model.init_state(), history)
    x, step = flatten(for_platform(model), state, history[0])
    # The exponents do not depend on the outputs' units, but their rounding would.
    unit = model.scaling.scale[: model.output_size] if isinstance(model, Model) else 1

    def loop(both: Vector, u: Array) -> Vector:
        after, y = step(both[: len(x)], jnp.concatenate([both[len(x) :] * unit, u]))
        return jnp.concatenate([after, y / unit])

    return _exponents(loop, jnp.concatenate([x, outputs[-1] / unit]), known, count, washout)


@eqx.filter_jit
def _driven(system: AbstractSystem, inputs: Array, count: int, washout: int) -> Array:
    start, step = flatten(for_platform(system), system.init_state(), inputs[0])
    return _exponents(lambda x, u: step(x, u)[0], start, inputs, count, washout)


def _exponents(
    step: Callable[[Vector, Array], Vector], start: Vector, inputs: Array, count: int, washout: int
) -> Float[Array, " count"]:
    def advance(carry: tuple[Array, Array, Array], u: Array) -> tuple[Any, Array]:
        x, frame, _ = carry
        push = lambda tangent: jax.jvp(lambda x: step(x, u), (x,), (tangent,))  # noqa: E731
        x, pushed = jax.vmap(push, 1, (None, 1))(frame)
        frame, triangle = _qr_keeping_zeros(pushed)
        growth = jnp.abs(jnp.diagonal(triangle))
        # A volume that has collapsed takes all larger ones with it. Their directions start afresh.
        lost = jnp.cumsum(growth == 0) > 0
        return (x, jnp.where(lost[None], fresh, frame), triangle), jnp.where(lost, 0, growth)

    fresh, triangle = jnp.linalg.qr(fixed_noise((len(start), count), start.dtype))
    (_, _, triangle), growth = checkpointed_scan(advance, (start, fresh, triangle), inputs)
    exponents = jnp.log(growth[washout:]).mean(0)
    # Where the step has no full rank, such as on the closed loop's copy of its output, the growth
    # is rounding. One step can be singular by chance, so the mean must be tiny as well.
    triangle, eps = lax.stop_gradient(triangle), jnp.finfo(start.dtype).eps
    finite = jnp.isfinite(triangle).all()
    values = jnp.linalg.svdvals(jnp.where(finite, triangle, 0))
    scale = safe_norm(values)
    wiped = (values <= 10 * eps * scale) & (exponents < jnp.log(eps**0.5 * scale))
    # States in very different units make a step look singular too, but their exponents stay alike.
    wiped &= exponents < exponents.max() + jnp.log(eps**0.25)
    return jnp.where(finite, -jnp.sort(-jnp.where(wiped, -jnp.inf, exponents)), jnp.nan)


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
