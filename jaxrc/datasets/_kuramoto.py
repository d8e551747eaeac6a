"""The Kuramoto-Sivashinsky equation.

The method is that of Kassam and Trefethen, "Fourth-order time-stepping for stiff PDEs".
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from .._checks import as_dtype, as_size
from ._host import as_length, as_positive_float
from ._orbit import as_start, deliver, orbit, precise, subdivide

_MAX_STEP = 0.0625
_TRANSIENT = 500.0
# The attractor's spectrum has fallen by four orders of magnitude at this wave number.
_RESOLVED = 4.0


def kuramoto_sivashinsky(
    length: int,
    *,
    domain: float = 100.0,
    points: int = 128,
    dt: float = 0.25,
    initial: Any = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time points"]:
    """u_t = -u u_x - u_xx - u_xxxx on a ring of length `domain`, at `points` sites, every `dt`.

    The series starts on the attractor of fields with mean zero, at a point that `key` chooses, or
    with `initial` as row 0. Too few `points` to resolve the field are samples of a finer grid.

    Examples:
        >>> kuramoto_sivashinsky(100, domain=22, points=32).shape
        (100, 32)
    """
    points, dtype = as_size("points", points, 4), as_dtype(dtype)
    domain = as_positive_float("domain", domain)
    substeps, h = subdivide(as_positive_float("dt", dt), _MAX_STEP)
    skipped = math.ceil(_TRANSIENT / h) * (initial is None)
    finer = math.ceil(_RESOLVED * domain / (math.pi * points))
    grid = (finer + finer * points % 2) * points  # even, as `irfft` assumes
    length = as_length(length, grid, "`length`, `points` or `domain`")
    with precise(initial, key) as working:
        modes = jnp.fft.rfft(as_start(initial, key, points, 0, 0.5, working)) * (grid / points)
        if initial is None:
            modes = modes.at[0].set(0)
        if grid > points and points % 2 == 0:
            # On a finer grid, the highest mode is shared with its mirror image.
            modes = modes.at[-1].divide(2)
        modes = jnp.pad(modes, (0, grid // 2 + 1 - len(modes)))
        factors = tuple(jnp.asarray(a, modes.dtype) for a in _factors(domain, grid, h))
        spectra = orbit(_step, modes, factors, length, substeps, skipped)
        series = jnp.fft.irfft(spectra)[:, :: grid // points]
    return deliver("kuramoto_sivashinsky", series, length, dtype)


def _factors(domain: float, grid: int, h: float) -> tuple[np.ndarray, ...]:
    """The arguments of `_step`. Means over a circle avoid the cancellation at small rates."""
    k = 2 * np.pi * np.fft.rfftfreq(grid, domain / grid)
    rate = h * (k**2 - k**4)
    z = rate[:, None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    weights = (
        (np.exp(z / 2) - 1) / z,
        (-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3,
        2 * (2 + z + np.exp(z) * (z - 2)) / z**3,
        (-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3,
    )
    slope = -0.5j * np.append(k[:-1], 0)
    return np.exp(rate / 2), *(h * slope * w.mean(1).real for w in weights)


def _step(
    modes: Complex[Array, " modes"],
    decay: Array,
    half: Array,
    first: Array,
    mid: Array,
    last: Array,
) -> Complex[Array, " modes"]:
    def square(modes: Array) -> Array:
        return jnp.fft.rfft(jnp.fft.irfft(modes) ** 2)

    at_start = square(modes)
    a = decay * modes + half * at_start
    at_a = square(a)
    at_b = square(decay * modes + half * at_a)
    at_end = square(decay * a + half * (2 * at_b - at_start))
    return decay * decay * modes + first * at_start + mid * (at_a + at_b) + last * at_end
