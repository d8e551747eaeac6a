"""Ridge regression in its dual form: one coefficient for each row.

With M the centred rows, the coefficients solve (MMᵀ + penalty) a = Y, and the weights are Mᵀa.
The kernel matrix MMᵀ is formed in the split coordinates of `_ridge`, so that float32 can hold it,
and serves only to refine a solution whose residual comes from M itself.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_dtype, as_nonnegative
from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul
from ._gram import Gram, add_gram, assemble_gram, panels, strong_directions, zero_gram
from ._held import AbstractHoldingEstimator, Held
from ._rows import Origin, conclude, floor_penalty, is_precision_limited
from ._spectral import shrink

_PIECE = 1024
_MOST_REFINEMENTS = 30


class _AbstractDualRidge(AbstractHoldingEstimator):
    penalty: Float[Array, ""]

    def _weights(self, x: Array, y: Array, penalty: Array) -> tuple[Array, Array | None]:
        """The weights for centred rows, and the dual coefficients if they are to be checked."""
        return shrink(x.T, y, penalty, None)[0], None

    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        (origin, squares), count = _moments(rows), rows.weight.sum()
        _, x, y = origin.centre(*rows)
        y, eps, squared_norms = y.T, jnp.finfo(x.dtype).eps, squares + count * origin.x**2
        penalty = floor_penalty(self.penalty, squared_norms)
        weights, coefficients = self._weights(x, y, penalty)

        residual = y - matmul(weights.T, x).T
        loss = jnp.sum(residual**2, 0) + penalty * jnp.sum(weights**2, 0)
        limited = is_precision_limited(
            origin, weights, rounding * squared_norms, penalty, loss, count
        )
        means = jnp.zeros_like(origin.x), jnp.zeros_like(origin.y)
        readout, status = conclude(origin, weights, *means, self.penalty, limited)
        if coefficients is None:
            return readout, status
        # What is left of the equations bounds the excess of the loss over its minimum.
        excess = jnp.sum((residual - penalty * coefficients) ** 2, 0)
        noise = 64 * eps**2 * (matmul(squared_norms, weights**2) + jnp.sum(y**2, 0))
        trusted = jnp.all(excess <= 100 * eps * loss + noise) | (status == Status.INVALID_PENALTY)
        return readout, jnp.where(trusted, status, Status.SOLVE_FAILED)

    def _square(self, features: int, outputs: int, rows: int) -> int:
        return 6 * rows**2


class RidgeBySVD(_AbstractDualRidge):
    """The same readout as `KernelRidge`, for problems whose kernel matrix rounds too much."""


class KernelRidge(_AbstractDualRidge):
    """The readout of `Ridge(penalty)`, found from the kernel matrix of the rows.

    Time grows with rows² times features, and memory with rows times (rows + features).
    """

    copies: ClassVar[int] = 2

    def __init__(self, penalty: Any = 1e-6) -> None:
        self.penalty = as_nonnegative("penalty", penalty, as_dtype(None))

    def _weights(self, x: Array, y: Array, penalty: Array) -> tuple[Array, Array]:
        fixed, ridge = lax.stop_gradient((x, penalty))
        inverse = _rough_inverse(fixed, ridge)

        def equations(solution: Array) -> Array:
            weights, coefficients = jnp.split(solution, [len(x)])
            predictions = matmul(weights.T, x).T
            return jnp.concatenate(
                [matmul(x, coefficients) - weights, predictions + penalty * coefficients]
            )

        def solve(_: Any, right: Array) -> Array:
            return jnp.concatenate(_refine(fixed, ridge, inverse, *jnp.split(right, [len(x)])))

        # One array, since JAX cannot differentiate a solve for a pair if only one part moves.
        right = jnp.pad(y, ((len(x), 0), (0, 0)))
        solution = lax.custom_linear_solve(equations, right, solve, symmetric=True)
        return solution[: len(x)], solution[len(x) :]

    def fallback(self) -> RidgeBySVD:
        return RidgeBySVD(self.penalty)


def _moments(rows: Held) -> tuple[Origin, Float[Array, " features"]]:
    """The origin, and each centred feature's sum of squares. In pieces, this copies no features."""

    def one(feature: Array) -> tuple[Array, Array]:
        own = rows._replace(x=feature[None])
        origin = own.origin()
        return origin.x[0], jnp.sum(origin.centre(*own)[1] ** 2)

    size = min(len(rows.x), _PIECE)
    # The last piece is moved back to fit.
    firsts = np.minimum(np.arange(0, len(rows.x), size), len(rows.x) - size)
    found = lax.map(lambda i: jax.vmap(one)(lax.dynamic_slice_in_dim(rows.x, i, size)), firsts)
    means, squares = (jnp.concatenate([a[:-1].ravel()[: firsts[-1]], a[-1]]) for a in found)
    return rows._replace(x=rows.x[:0]).origin()._replace(x=means), squares


def _rough_inverse(x: Float[Array, "features rows"], penalty: Array) -> Callable[[Array], Array]:
    """A product with (xᵀx + penalty)⁻¹, to the precision that the kernel matrix has."""
    features, rows = x.shape
    strong = min(rows, features, 32 if x.dtype == jnp.float64 else max(32, rows // 8))
    V = strong_directions(x[:: max(features // (4 * strong), 1)], strong)
    pieces = -(-features // _PIECE)
    size = -(-features // pieces)

    def add(gram: Gram, first: Array) -> tuple[Gram, None]:
        # The last piece is moved back to fit, and the features that it repeats are blanked.
        start = jnp.minimum(first, features - size)
        piece = lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False)
        piece = jnp.where(start + jnp.arange(size)[None] >= first, piece.T, 0)
        p = matmul(V.T, piece)
        return add_gram(gram, p, piece - matmul(V, p)), None

    sizes = [strong, *panels(rows)]
    gram = assemble_gram(lax.scan(add, zero_gram(sizes, x.dtype), size * jnp.arange(pieces))[0])
    gram += jnp.pad(jnp.diagonal(gram)[strong:].mean() * matmul(V, V.T), (strong, 0))
    # Where the penalty is below the matrix's own rounding, that takes its place.
    rounding = 2 * rows**0.5 * jnp.finfo(x.dtype).eps * jnp.diagonal(gram)
    gram += jnp.diag(jnp.maximum(penalty, rounding))
    factor = lax.linalg.cholesky(gram, symmetrize_input=False)

    def inverse(right: Array) -> Array:
        p = matmul(V.T, right)
        solution = linalg.cho_solve((factor, True), jnp.concatenate([p, right - matmul(V, p)]))
        a, b = solution[:strong], solution[strong:]
        result = b + matmul(V, a - matmul(V.T, b))
        # Zero fails the test of the residual, and keeps NaN out of the fallback's derivative.
        return jnp.where(jnp.isfinite(result).all(), result, 0)

    return inverse


def _refine(
    x: Array, penalty: Array, inverse: Callable[[Array], Array], f: Array, g: Array
) -> tuple[Array, Array]:
    """Solve x a - w = f and xᵀw + penalty a = g, correcting while the residual halves."""

    def correct(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        w, a, residual, _, count = carry
        change = inverse(residual)
        w, a = w + matmul(x, change), a + change
        after = g - matmul(w.T, x).T - penalty * a
        halved = jnp.any(jnp.abs(after).max(0) < jnp.abs(residual).max(0) / 2)
        return w, a, after, halved | (count == 0), count + 1

    start = (-f, jnp.zeros_like(g), g + matmul(f.T, x).T, jnp.array(True), jnp.int32(0))
    w, a, *_ = lax.while_loop(lambda c: c[3] & (c[4] < _MOST_REFINEMENTS), correct, start)
    return w, a
