"""Projection of any system onto a fixed number of balanced directions."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_key, as_size, as_washout, is_traced
from .._status import Status, has_failed
from ..core import AbstractSystem, as_inputs, settle_state, system_dtype
from ..families import Model, ProjectedSystem, check_working
from ..linalg import matmul
from ._balance import DIVERGED, balance, require_room, sample_run
from ._result import Coordinates, Reduction


def balanced_projection(
    model: AbstractSystem,
    inputs: Any,
    states: int,
    *,
    washout: int = 0,
    key: PRNGKeyArray | None = None,
) -> Reduction:
    """Keep the `states` directions that `inputs` excite most and that outputs depend on most.

    The result has a smaller state but is no faster, and its error is not measured: `reduce` does
    both. This function works under `jit`, `vmap` and `grad`. Derivatives hold for the reduced
    system's outputs and the singular values, not for the basis, which is a free choice.

    Args:
        model: Any system that forgets its past.
        inputs: A typical series, `(time, channels)`.
        states: The size of the reduced state. States beyond the numerical order stay at zero.
        washout: Steps at the start that drive the system but are not sampled.
        key: Draws the random signs that probe the outputs.

    Returns:
        A `Reduction`. A direct call raises on failure. Under a transformation it cannot: `status`
        names the fault and the reduced system's state holds NaN.
    """
    check_working("model", model)
    dtype = system_dtype(model)
    inputs = as_inputs(model, inputs)
    states = as_part("states", states, model.state_size)
    washout = as_washout(washout, len(inputs), "rows of `inputs`")
    require_room(len(inputs), model.state_size, dtype.itemsize)
    reduction = _project(model, inputs, states, washout, as_key(key))
    if not is_traced(reduction.status) and int(reduction.status) == Status.NONFINITE_STATES:
        raise ValueError(DIVERGED)
    return reduction


def as_part(name: str, value: Any, whole: int) -> int:
    """`value` as a size from 1 to what the model has."""
    size = as_size(name, value)
    if size > whole:
        raise ValueError(f"`{name}` is {size}, but `model` has only {whole}; ask for fewer.")
    return size


@eqx.filter_jit
def _project(
    model: AbstractSystem,
    inputs: Float[Array, "time inputs"],
    kept: int,
    washout: int,
    key: PRNGKeyArray,
) -> Reduction:
    start = settle_state(model, model.init_state(), inputs[0])
    states, adjoints = sample_run(model.step, start, inputs, key)
    encoder, decoder, mean, values, finite = balance(
        states[washout + 1 :], adjoints[washout:], kept
    )
    status = jnp.where(finite, Status.SUCCESS, Status.NONFINITE_STATES)
    status = jnp.where(jnp.isfinite(inputs).all(), status, Status.NONFINITE_INPUTS)
    mean = jnp.where(status == Status.SUCCESS, mean, jnp.nan)
    fields = (encoder, decoder, mean, matmul(states[0] - mean, encoder))
    if isinstance(model, Model):
        sound = ~has_failed(model.status)
        status = jnp.where(sound & (status != Status.SUCCESS), status, model.status)
        status = status.astype(jnp.int32)
        reduced = model._around(ProjectedSystem(model.reservoir, *fields), status=status)
    else:
        status, reduced = status.astype(jnp.int32), ProjectedSystem(model, *fields)
    return Reduction(
        reduced, status, values, None, None, None, Coordinates(encoder, decoder, mean, start)
    )
