"""Balanced subspaces from two Gramian factors, with a derivative that is finite at any rank."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._progress import progress
from ..linalg import matmul

Factor = Float[Any, "directions state"]

# Multiplications in one QR factorisation on the host, after which Ctrl-C is seen.
_MOST_WORK = 2**33


def balanced_subspaces(
    kept: int, reach: Factor, observe: Factor, floor: Any
) -> tuple[Float[Any, "state kept"], Float[Any, "state kept"], Float[Any, " values"]]:
    """The encoder and decoder of the `kept` leading directions, and all singular values.

    The two factors hold directions in their rows: as many each, or each at least as many as there
    are states. Directions whose value is at most `floor` come back as zeros. NumPy factors stay on
    the host, where a new number of rows compiles nothing.
    """
    if not (isinstance(reach, np.ndarray) and isinstance(observe, np.ndarray)):
        return _on_device(kept, reach, observe, floor)
    if reach.shape[0] > reach.shape[1]:
        reach, observe = _r_factor(reach), _r_factor(observe)
    u, values, vt = scipy.linalg.svd(observe @ reach.T, full_matrices=False, check_finite=False)
    left, right = observe.T @ u[:, :kept], reach.T @ vt[:kept].T
    return _leading(left, values, floor, kept), _leading(right, values, floor, kept), values


def _r_factor(rows: np.ndarray) -> np.ndarray:
    size, factor = rows.shape[1], rows[:0]
    block = max(4 * size, _MOST_WORK // size**2)
    with progress(len(rows), "Balancing", "rows") as bar:
        for first in range(0, len(rows), block):
            stacked = np.vstack([factor, part := rows[first : first + block]])
            factor: Any = scipy.linalg.qr(stacked, mode="raw", check_finite=False)[1]
            bar.update(len(part))
    return factor


def _directions(reach: Array, observe: Array) -> tuple[Array, Array, Array]:
    """Lo U, Lc V and the values, where Loᵀ Lc = U diag(values) Vᵀ."""
    if reach.shape[0] > reach.shape[1]:
        reach, observe = jnp.linalg.qr(reach, mode="r"), jnp.linalg.qr(observe, mode="r")
    u, values, vt = jnp.linalg.svd(matmul(observe, reach.T), full_matrices=False)
    return matmul(observe.T, u), matmul(reach.T, vt.T), values


def _leading(directions: Any, values: Any, floor: Any, kept: int) -> Any:
    xp, live = values.__array_namespace__(), values[:kept] > floor
    scale = xp.where(live, 1 / xp.sqrt(xp.where(live, values[:kept], 1)), 0)
    return directions[:, :kept] * scale[None]


def _plain(kept: int, reach: Array, observe: Array, floor: Array) -> tuple[Array, Array, Array]:
    left, right, values = _directions(reach, observe)
    return _leading(left, values, floor, kept), _leading(right, values, floor, kept), values


_on_device = jax.custom_jvp(_plain, nondiff_argnums=(0,))


@_on_device.defjvp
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

    def basis_tangent(
        basis: Array, dual: Array, span: Array, dual_span: Array, d_own: Array, d_dual: Array
    ) -> Array:
        outward = (d_own - matmul(basis, matmul(dual.T, d_own))) / own
        mixing = values[:, None] / own * matmul(dual_span.T, d_own) + matmul(span.T, d_dual)
        return outward + matmul(span, resolvent * mixing)

    d_p = gramian_tangent(reach, d_reach, encoder)
    d_q = gramian_tangent(observe, d_observe, decoder)
    d_values = jnp.sum(matmul(reach, left) * matmul(d_reach, left), axis=0) + jnp.sum(
        matmul(observe, right) * matmul(d_observe, right), axis=0
    )
    return (encoder, decoder, values), (
        basis_tangent(encoder, decoder, left, right, d_q, d_p),
        basis_tangent(decoder, encoder, right, left, d_p, d_q),
        d_values * jnp.where(resolved, 1 / jnp.where(resolved, values, 1), 0),
    )
