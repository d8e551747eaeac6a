"""The Rössler and Lorenz-96 flows."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_size
from ._host import as_length, as_positive_float
from ._orbit import as_parameters, as_start, deliver, orbit, precise, subdivide


def rossler(
    length: int,
    *,
    a: Any = 0.2,
    b: Any = 0.2,
    c: Any = 5.7,
    dt: float = 0.1,
    initial: Any = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time 3"]:
    """The Rössler system, x' = -y - z, y' = x + a y, z' = b + z (x - c), sampled every `dt`.

    The series starts on the attractor, at a point that `key` chooses, or with `initial` as row 0.

    Examples:
        >>> rossler(500).shape
        (500, 3)
    """
    length, dtype = as_length(length, 3), as_dtype(dtype)
    substeps, h = subdivide(as_positive_float("dt", dt), 0.01)
    skipped = math.ceil(300 / h) * (initial is None)
    with precise(a, b, c, initial, key) as working:
        start = as_start(initial, key, 3, 1, 1, working)
        parameters = as_parameters(working, dt=h, a=a, b=b, c=c)
        series = orbit(_rossler, start, parameters, length, substeps, skipped)
    return deliver("rossler", series, length, dtype)


def lorenz96(
    length: int,
    *,
    sites: int = 40,
    forcing: Any = 8.0,
    dt: float = 0.05,
    initial: Any = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time sites"]:
    """Lorenz's ring of 1996, x_i' = (x_{i+1} - x_{i-2}) x_{i-1} - x_i + forcing, every `dt`.

    The series starts on the attractor, at a point that `key` chooses, or with `initial` as row 0.

    Examples:
        >>> lorenz96(500).shape
        (500, 40)
    """
    sites, dtype = as_size("sites", sites, 4), as_dtype(dtype)
    length = as_length(length, sites, "`length` or `sites`")
    substeps, h = subdivide(as_positive_float("dt", dt), 0.0025)
    skipped = math.ceil(30 / h) * (initial is None)
    with precise(forcing, initial, key) as working:
        parameters = as_parameters(working, dt=h, forcing=forcing)
        start = as_start(initial, key, sites, parameters[1], 1, working)
        series = orbit(_lorenz96, start, parameters, length, substeps, skipped)
    return deliver("lorenz96", series, length, dtype)


def _rossler(point: Array, h: Array, a: Array, b: Array, c: Array) -> Array:
    def velocity(point: Array) -> Array:
        x, y, z = point
        return jnp.stack([-y - z, x + a * y, b + z * (x - c)])

    return _runge_kutta(velocity, point, h)


def _lorenz96(x: Array, h: Array, forcing: Array) -> Array:
    def velocity(x: Array) -> Array:
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + forcing

    return _runge_kutta(velocity, x, h)


def _runge_kutta(velocity: Callable[[Array], Array], x: Array, h: Array) -> Array:
    a = velocity(x)
    b = velocity(x + h / 2 * a)
    c = velocity(x + h / 2 * b)
    return x + h / 6 * (a + 2 * b + 2 * c + velocity(x + h * c))
