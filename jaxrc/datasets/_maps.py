"""Chaotic maps."""

from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype
from ._host import as_length
from ._orbit import as_parameters, as_start, deliver, orbit, precise

_TRANSIENT = 1000


def henon(
    length: int,
    *,
    a: Any = 1.4,
    b: Any = 0.3,
    initial: Any = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time 2"]:
    """The Hénon map: x' = 1 - a x² + y, y' = b x.

    The series starts on the attractor, at a point that `key` chooses, or with `initial` as row 0.

    Examples:
        >>> henon(500).shape
        (500, 2)
    """
    length, dtype = as_length(length, 2), as_dtype(dtype)
    with precise(a, b, initial, key) as working:
        start, skipped = as_start(initial, key, 2, 0, 0.1, working), _TRANSIENT * (initial is None)
        series = orbit(_henon, start, as_parameters(working, a=a, b=b), length, 1, skipped)
    return deliver("henon", series, length, dtype)


def logistic(
    length: int,
    *,
    r: Any = 3.9,
    initial: Any = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time 1"]:
    """The logistic map: x' = r x (1 - x).

    The series starts on the attractor, at a point that `key` chooses, or with `initial` as row 0.

    Examples:
        >>> logistic(500).shape
        (500, 1)
    """
    length, dtype = as_length(length, 1), as_dtype(dtype)
    with precise(r, initial, key) as working:
        start = as_start(initial, key, 1, 0.3, 0.15, working)
        skipped = _TRANSIENT * (initial is None)
        series = orbit(_logistic, start, as_parameters(working, r=r), length, 1, skipped)
    return deliver("logistic", series, length, dtype)


def _henon(point: Array, a: Array, b: Array) -> Array:
    x, y = point
    return jnp.stack([1 - a * x * x + y, b * x])


def _logistic(x: Array, r: Array) -> Array:
    return r * x * (1 - x)
