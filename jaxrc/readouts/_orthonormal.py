"""Orthonormal bases, by calls that a GPU makes once for a whole batch of matrices.

It forms the Q of a QR decomposition one matrix at a time. Products, Cholesky factors and triangular
solves are batched, and repeated in shifted Cholesky QR they give the same basis.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .._platform import choices
from ..linalg import matmul, safe_norm

_MOST_PASSES = 24


def orthonormal(a: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """For every k, its first k columns span those of `a`, which is tall and of any rank."""
    return _for_batches(a) if choices().side_by_side else _by_reflections(a)


def _by_reflections(a: Array) -> Array:
    return jnp.linalg.qr(a)[0]


@jax.custom_jvp
def _for_batches(a: Array) -> Array:
    one = custom_vmap(_by_reflections)
    one.def_vmap(lambda _, batched, a: (jax.vmap(_by_cholesky)(a), True))
    return one(a)


_for_batches.defjvp(lambda primals, tangents: jax.jvp(_by_reflections, primals, tangents))


def _by_cholesky(a: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """NaN if it fails. Each pass with a shift lifts the weak directions, and the last has none."""
    (rows, columns), eps = a.shape, jnp.finfo(a.dtype).eps
    identity = jnp.eye(columns, dtype=a.dtype)

    def lift(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        q = carry[0] / jnp.linalg.norm(carry[0], axis=0, keepdims=True)
        gram = matmul(q.T, q)
        far = jnp.linalg.norm(gram - identity) > 0.5
        shift = jnp.where(far, (4 + rows**0.5) * eps * jnp.linalg.norm(gram), 0)
        factor = lax.linalg.cholesky(gram + shift * identity, symmetrize_input=False)
        q = lax.linalg.triangular_solve(factor, q, lower=True, transpose_a=True)
        return q, far, carry[2] + 1

    # A few ulps of noise give a direction to each column that is zero or depends on the others.
    noise = np.random.default_rng(0).standard_normal(a.shape) * 4 * eps / rows**0.5
    norms = safe_norm(a, 0)[None]
    start = a / jnp.where(norms > 0, norms, 1) + noise.astype(a.dtype)
    going = lambda carry: carry[1] & (carry[2] < _MOST_PASSES)  # noqa: E731
    q, far, _ = lax.while_loop(going, lift, (start, jnp.array(True), jnp.int32(0)))
    return jnp.where(far, jnp.nan, q)
