"""Projection of any system onto a fixed number of balanced directions."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from .._checks import as_key, as_size, is_traced
from .._padding import namespace, to_device
from .._programs import is_direct, program
from .._status import Status, has_failed
from ..core import (
    AbstractSystem,
    Dataset,
    as_unlabelled,
    check_inputs,
    check_solvable,
    schema_of,
    system_dtype,
)
from ..families import Model, ProjectedSystem, check_working
from ._balance import DIVERGED, balance, require_room
from ._result import Coordinates, Reduction, Series
from ._sampling import sample_run


def balanced_projection(
    model: AbstractSystem,
    inputs: Series,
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
        inputs: A typical series `(time, channels)`, a stack `(batch, time, channels)`, or a list
            of arrays of unequal length. Each series starts from the initial state.
        states: The size of the reduced state. States beyond the numerical order stay at zero.
        washout: Steps at the start of each series that drive the system but are not sampled.
        key: Draws the random signs that probe the outputs.

    Returns:
        A `Reduction`. A direct call raises on failure. Under a transformation it cannot: `status`
        names the fault and the reduced system's state holds NaN.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> wave = np.sin(0.3 * np.arange(300))
        >>> network = jaxrc.ESN(1, 20, key=jax.random.key(0))
        >>> small = jaxrc.balanced_projection(network, [wave, wave[:200]], 4, washout=50).model
        >>> small.state_size, small(wave).shape
        (4, (300, 20))
    """
    check_working("model", model)
    check_solvable("model", model)
    dtype, washout = system_dtype(model), as_size("washout", washout, 0)
    data = as_unlabelled("inputs", inputs, model.input_size, washout, dtype, schema_of(model))
    check_inputs(model, data.inputs)
    states = as_part("states", states, model.state_size)
    require_room(len(data.inputs), model.state_size, dtype.itemsize)
    reduction = (project if is_direct() else program(project))(model, data, states, as_key(key))
    if not is_traced(reduction.status) and int(reduction.status) == Status.NONFINITE_STATES:
        raise ValueError(DIVERGED)
    # Under a transformation the washout's rows are masked, and each adds a value of zero.
    most = max(int(data.used.sum()), states)
    if (values := reduction.singular_values) is None or len(values) <= most:
        return reduction
    return dataclasses.replace(reduction, singular_values=values[:most])


def as_part(name: str, value: Any, whole: int) -> int:
    """`value` as a size from 1 to what the model has."""
    size = as_size(name, value)
    if size > whole:
        raise ValueError(f"`{name}` is {size}, but `model` has only {whole}; ask for fewer.")
    return size


def project(model: AbstractSystem, data: Dataset, kept: int, key: PRNGKeyArray) -> Reduction:
    """`balanced_projection` of the used rows, without its checks."""
    start, states, adjoints = sample_run(model, data, key)
    xp = namespace(states, adjoints)
    encoder, decoder, mean, values, finite = balance(states[1:], adjoints, data.used, kept)
    status = xp.where(finite, Status.SUCCESS, Status.NONFINITE_STATES)
    status = xp.where(xp.isfinite(data.inputs).all(), status, Status.NONFINITE_INPUTS)
    mean = xp.where(status == Status.SUCCESS, mean, np.nan)
    coordinates = Coordinates(to_device(encoder), to_device(decoder), to_device(mean), start)
    fields = (*coordinates[:3], coordinates.project(states[0]))
    if isinstance(model, Model):
        own = xp.asarray(model.status)
        status = xp.where(has_failed(own) | (status == Status.SUCCESS), own, status)
        status = to_device(status, np.int32)
        reduced = model._around(ProjectedSystem(model.reservoir, *fields), status=status)
    else:
        status, reduced = to_device(status, np.int32), ProjectedSystem(model, *fields)
    return Reduction(reduced, status, to_device(values), None, None, None, coordinates)
