"""From continuous to discrete time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import expm
from jaxtyping import Array, Float

from .._checks import as_scalar, is_traced
from ..linalg import matmul, moduli

Matrices = tuple[Array, Array, Array, Array]


def discretize(A: Array, B: Array, C: Array, D: Array, dt: Any, method: str) -> Matrices:
    """The four matrices of the discrete system, which reads its previous state."""
    if method not in ("bilinear", "zoh"):
        raise ValueError(f'`method` must be "bilinear" or "zoh", but is {method!r}.')
    if dt is not None:
        dt = as_scalar("dt", dt, A.dtype, lambda x: x > 0, "finite and positive")
    elif method == "zoh":
        raise ValueError('`method` is "zoh", which needs a step; pass `dt`.')
    matrices = (_bilinear if method == "bilinear" else _hold)(A, B, C, D, dt)
    if not is_traced(matrices) and not all(jnp.isfinite(m).all() for m in matrices):
        if dt is None:
            raise ValueError("`A` has no time scales to take a step from: pass `dt`.")
        raise ValueError(f"A step `dt` of {dt:g} has no finite discrete system; shorten it.")
    return matrices


@jax.jit
def _bilinear(A: Array, B: Array, C: Array, D: Array, dt: Float[Array, ""] | None) -> Matrices:
    if dt is None:
        # The geometric mean of the fastest and slowest rates keeps both off the unit circle.
        rates = moduli(A)
        rate = jnp.sqrt(rates.min() * rates.max())
    else:
        rate = 2 / dt
    shift = rate * jnp.eye(len(A), dtype=A.dtype)
    M = jnp.linalg.inv(shift - A)
    MB, root = matmul(M, B), jnp.sqrt(2 * rate)
    return jnp.linalg.solve(shift - A, shift + A), root * MB, root * matmul(C, M), D + matmul(C, MB)


@jax.jit
def _hold(A: Array, B: Array, C: Array, D: Array, dt: Float[Array, ""]) -> Matrices:
    size, inputs = B.shape
    with jax.default_matmul_precision("highest"):
        flow = expm(
            dt * jnp.pad(jnp.concatenate([A, B], 1), ((0, inputs), (0, 0))), max_squarings=40
        )
    return flow[:size, :size], flow[:size, size:], C, D
