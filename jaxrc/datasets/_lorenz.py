"""The Lorenz system."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from .._checks import as_dtype, as_real
from .._padding import to_device
from ._host import as_length, as_positive_float, generator

_MAX_STEP = 0.002
_TRANSIENT = 40.0
# Beyond this the flow turns too fast for the fixed step. The attractor lies within 50.
_MAX_INITIAL = 100.0

Point = tuple[float, float, float]


def lorenz(
    length: int,
    *,
    dt: float = 0.02,
    initial: ArrayLike | None = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time 3"]:
    """The Lorenz system (x, y, z) with sigma = 10, rho = 28 and beta = 8/3, sampled every `dt`.

    The series starts on the attractor, at a point that `key` chooses. Given `initial`, it starts
    from that point instead, which is row 0.

    Examples:
        >>> lorenz(500).shape
        (500, 3)
    """
    length, dt, dtype = as_length(length, 3), as_positive_float("dt", dt), as_dtype(dtype)
    if initial is None:
        start, skipped = generator(key).uniform(-10, 10, 3), math.ceil(_TRANSIENT / dt)
    else:
        start, skipped = np.asarray(as_real("initial", initial), float), 0
        if start.shape != (3,) or not (np.abs(start) <= _MAX_INITIAL).all():
            raise ValueError(
                f"`initial` must be (x, y, z), each within ±{_MAX_INITIAL:g}, but is {initial!r}."
            )
    x, y, z = start.tolist()
    samples = islice(_samples(x, y, z, dt), skipped, None)
    return to_device(np.fromiter(samples, np.dtype((float, 3)), length), dtype)


def _samples(x: float, y: float, z: float, dt: float) -> Iterator[Point]:
    """Classical Runge-Kutta in Python floats, which round alike on every machine."""
    substeps = math.ceil(dt / _MAX_STEP)
    h = dt / substeps
    while True:
        yield x, y, z
        for _ in range(substeps):
            a = _velocity(x, y, z)
            b = _velocity(x + h / 2 * a[0], y + h / 2 * a[1], z + h / 2 * a[2])
            c = _velocity(x + h / 2 * b[0], y + h / 2 * b[1], z + h / 2 * b[2])
            d = _velocity(x + h * c[0], y + h * c[1], z + h * c[2])
            x += h / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
            y += h / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
            z += h / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])


def _velocity(x: float, y: float, z: float) -> Point:
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z
