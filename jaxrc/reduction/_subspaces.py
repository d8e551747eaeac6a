"""Balanced subspaces from two Gramian factors, with a derivative that is finite at any rank."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..linalg import matmul


def _directions(reach: Array, observe: Array) -> tuple[Array, Array, Array]:
    """Lo U, Lc V and the values, where Loᵀ Lc = U diag(values) Vᵀ."""
    if reach.shape[0] > reach.shape[1]:
        reach, observe = jnp.linalg.qr(reach, mode="r"), jnp.linalg.qr(observe, mode="r")
    u, values, vt = jnp.linalg.svd(matmul(observe, reach.T), full_matrices=False)
    return matmul(observe.T, u), matmul(reach.T, vt.T), values


def _leading(directions: Array, values: Array, floor: Array, kept: int) -> Array:
    live = values[:kept] > floor
    scale = jnp.where(live, jax.lax.rsqrt(jnp.where(live, values[:kept], 1)), 0)
    return directions[:, :kept] * scale[None]


def _plain(kept: int, reach: Array, observe: Array, floor: Array) -> tuple[Array, Array, Array]:
    left, right, values = _directions(reach, observe)
    return _leading(left, values, floor, kept), _leading(right, values, floor, kept), values


balanced_subspaces = jax.custom_jvp(_plain, nondiff_argnums=(0,))
"""The encoder and decoder of the `kept` leading directions, and all singular values.

The two factors hold directions in their rows: as many each, or each at least as many as there are
states. Directions whose value is at most `floor` come back as zeros.
"""


@balanced_subspaces.defjvp
def _jvp(
    kept: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    """Moves the two kept subspaces, and leaves out rotation within them.

    With Gramians P and Q, the decoder spans an invariant subspace of P Q and the encoder one of
    Q P. The reduced input-output map depends on nothing else, so the rule divides only by kept
    values and by their gaps to discarded ones. It is finite at any rank deficiency, where the
    derivatives of QR and SVD are not.
    """
    reach, observe, floor = primals
    d_reach, d_observe, _ = tangents
    left, right, values = _directions(reach, observe)
    encoder, decoder = _leading(left, values, floor, kept), _leading(right, values, floor, kept)

    resolved = values > floor
    live = resolved & (jnp.arange(len(values)) < kept)
    own = jnp.where(live, values, 1)[None, :kept]
    gaps = (own - values[:, None]) * (own + values[:, None])
    coupled = ~live[:, None] & live[None, :kept] & (gaps > 0)
    resolvent = jnp.where(coupled, 1 / jnp.where(coupled, gaps, 1), 0)

    def gramian_tangent(factor: Array, d_factor: Array, basis: Array) -> Array:
        return matmul(d_factor.T, matmul(factor, basis)) + matmul(factor.T, matmul(d_factor, basis))

    def motion(
        basis: Array, dual: Array, span: Array, dual_span: Array, push: Array, pull: Array
    ) -> Array:
        outward = (push - matmul(basis, matmul(dual.T, push))) / own
        mixing = values[:, None] / own * matmul(dual_span.T, push) + matmul(span.T, pull)
        return outward + matmul(span, resolvent * mixing)

    d_p = gramian_tangent(reach, d_reach, encoder)
    d_q = gramian_tangent(observe, d_observe, decoder)
    d_values = jnp.sum(matmul(reach, left) * matmul(d_reach, left), axis=0) + jnp.sum(
        matmul(observe, right) * matmul(d_observe, right), axis=0
    )
    return (encoder, decoder, values), (
        motion(encoder, decoder, left, right, d_q, d_p),
        motion(decoder, encoder, right, left, d_p, d_q),
        d_values * jnp.where(resolved, 1 / jnp.where(resolved, values, 1), 0),
    )
