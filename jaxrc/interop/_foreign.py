"""Other libraries' objects, read without importing those libraries."""

import warnings
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import DTypeLike

from .._checks import as_dtype, as_weights
from .._status import Status
from ..core import AbstractSystem, LinearReadout, Scaling
from ..families import Model


def class_path(thing: Any) -> str:
    """The module and name of its very class. A subclass may take another step, so it differs."""
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def on_host(matrix: Any) -> Any:
    """A copy in NumPy or SciPy. JAX would share the memory of weights that may yet be changed."""
    if scipy.sparse.issparse(matrix):
        return scipy.sparse.csr_array(matrix, copy=True)
    if type(matrix).__name__ == "BCOO" and matrix.indices.shape[1:] == (2,):
        return from_entries(matrix.data, matrix.indices, matrix.shape)
    return np.array(matrix.todense() if hasattr(matrix, "todense") else matrix)


def from_entries(values: Any, indices: Any, shape: tuple[int, int]) -> Any:
    """The SciPy form of one BCOO matrix, whose padding is entries outside its shape."""
    values, indices = np.asarray(values, np.float64), np.asarray(indices)
    inside = (indices < shape).all(1)
    return scipy.sparse.csr_array((values[inside], tuple(indices[inside].T)), shape)


def choose_dtype(dtype: DTypeLike | None, weights: Iterable[Any]) -> np.dtype:
    """The precision of a conversion, with a warning if weights lose digits without being asked."""
    chosen = as_dtype(dtype)
    if dtype is None and chosen == np.float32 and not all(map(_fits_float32, weights)):
        warnings.warn(
            "JAX is in float32, so this model's float64 weights are rounded and its outputs will "
            'differ from the original\'s. Call jax.config.update("jax_enable_x64", True) first, '
            'or pass dtype="float32" to accept that.',
            stacklevel=3,
        )
    return chosen


def _fits_float32(matrix: Any) -> bool:
    matrix = on_host(matrix)
    values = (matrix.data if scipy.sparse.issparse(matrix) else matrix).real
    with np.errstate(over="ignore"):
        return np.array_equal(values, values.astype(np.float32))


def starting_at(system: Any, state: Any, dtype: np.dtype) -> Any:
    """A system with the field `x0`, started from `state` unless that is `None`."""
    if state is None:
        return system
    x0 = as_weights("state", np.array(state).ravel(), dtype)
    return eqx.tree_at(lambda s: s.x0, system, x0, is_leaf=lambda leaf: leaf is None)


def linear_map(weights: Any, intercept: Any, dtype: np.dtype, penalty: Any = 0) -> LinearReadout:
    """`y = x @ weights + intercept`."""
    weights = as_weights("weights", weights, dtype)
    intercept = as_weights("intercept", np.broadcast_to(intercept, weights.shape[1:]), dtype)
    return LinearReadout(weights, intercept, as_weights("penalty", penalty, dtype))


def as_model(reservoir: AbstractSystem, readout: AbstractSystem, dtype: np.dtype) -> Model:
    """The model that `fit` gives with `standardize=False`."""
    scaling = shifting(np.zeros(reservoir.input_size), dtype)
    return Model(scaling, reservoir, readout, jnp.int32(Status.SUCCESS))


def shifting(shift: np.ndarray, dtype: np.dtype) -> Scaling:
    """`y = u - shift`."""
    return Scaling(as_weights("state", shift, dtype), jnp.asarray(np.ones(len(shift), dtype)))
