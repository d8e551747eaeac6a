"""A factor of a Gramian from products with A alone: for large operators and for bad bases."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._memory import require_memory
from .._programs import program
from ..linalg import AbstractOperator, compress
from ._doubling import Factor

_ROUND_ROWS = 32
_UNCOMPRESSED_ROWS = 512
_MOST_STEPS = 2**17
_REMEDY = "lower the spectral radius, or the number of inputs and outputs"


def grown_factor(
    A: AbstractOperator, start: Float[Array, "states channels"]
) -> Float[np.ndarray, "rows states"] | None:
    """The rows (Aᵏ start)ᵀ until they vanish, compressed as they grow; `None` if they never do.

    They are gathered on the host, where their changing number compiles little.
    """
    size, channels = start.shape
    steps = max(_ROUND_ROWS // channels, 1)
    parts, held, limit, peak = [], 0, _UNCOMPRESSED_ROWS, jnp.zeros_like(start[:, 0])
    for _ in range((_MOST_STEPS + size) // steps):
        if held > limit:
            parts = [_compressed(np.concatenate(parts))]
            held, limit = len(parts[0]), max(limit, 2 * len(parts[0]))
        _require_rows(held + steps * channels, start)
        rows, start, peak, vanished = _advance(A, start, peak, steps)
        parts.append(np.asarray(rows))
        held += len(rows)
        if not np.isfinite(peak).all():
            return None
        if vanished:
            factor = np.concatenate(parts)
            return _compressed(factor) if held > size else factor
    return None


def fixed_factor(
    A: AbstractOperator, start: Float[Array, "states channels"]
) -> tuple[Factor, Bool[Array, ""]]:
    """The same rows for a number of steps that shapes decide, and whether they vanished."""
    steps = min(max(2**26 // start.size, 512), 2048)
    _require_rows(steps * start.shape[1], start)
    rows, _, peak, vanished = _advance(A, start, jnp.zeros_like(start[:, 0]), steps)
    return rows, vanished & jnp.isfinite(peak).all()


@program
def _advance(
    A: AbstractOperator, block: Array, peak: Float[Array, " states"], steps: int
) -> tuple[Factor, Array, Float[Array, " states"], Bool[Array, ""]]:
    """More rows, the next block, each state's peak so far, and whether the block is negligible."""
    block, rows = lax.scan(lambda x, _: (A.mv(x), x.T), block, length=steps)
    rows = lax.collapse(rows, 0, 2)
    peak = jnp.maximum(peak, jnp.abs(rows).max(0))
    finfo = jnp.finfo(peak.dtype)
    # The second term ends a wave that fades as it moves on to states it has not yet touched.
    allowed = finfo.eps * peak + finfo.eps**3 * peak.max()
    return rows, block, peak, jnp.all(jnp.abs(block).max(1) <= allowed)


def _compressed(factor: np.ndarray) -> np.ndarray:
    """A square factor, or one without the directions that are rounding in each state's units."""
    if len(factor) > factor.shape[1]:
        return np.asarray(compress(jnp.asarray(factor)))
    # NumPy's QR would crawl through subnormal numbers at low rank; JAX flushes them to zero.
    peak = np.abs(factor).max(0)
    _, values, mixing = map(
        np.asarray, jnp.linalg.svd(compress(jnp.asarray((factor / np.where(peak > 0, peak, 1)).T)))
    )
    return mixing[values > 4 * np.finfo(factor.dtype).eps * values[0]] @ factor


def _require_rows(rows: int, start: Array) -> None:
    require_memory(
        6 * rows * len(start) * start.dtype.itemsize,
        f"A Gramian factor of {rows:,} directions in {len(start):,} states",
        _REMEDY,
    )
