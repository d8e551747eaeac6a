"""The spectral radius, for random operators from products alone."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._base import AbstractOperator
from ._dense import matmul

_EXACT_SIZE = 256
_SQUARINGS = 50


def spectral_radius(operator: AbstractOperator, rounds: int = 1) -> Float[Array, ""]:
    """The largest modulus of an eigenvalue: exact up to 256 rows, and within 1% above.

    `rounds` lengthens the estimate, which a graph with very few cycles needs.
    """
    if operator.shape[0] <= _EXACT_SIZE:
        return _by_squaring(operator.as_matrix())
    return _by_growth(operator, 200 * rounds, 400 * rounds)


def moduli(matrix: Float[Array, "size size"]) -> Float[Array, " size"]:
    """Those of the eigenvalues, or NaN.

    Unlike squaring, this holds in an ill-conditioned basis and has the right derivative.
    """
    finite = jnp.isfinite(matrix).all()
    values = jnp.linalg.eigvals(jnp.where(finite, matrix, 0)) if matrix.size else matrix.ravel()
    return jnp.where(finite, jnp.abs(values), jnp.nan)


def _normalise(x: Array) -> tuple[Array, Float[Array, ""]]:
    norm = jnp.sqrt(jnp.sum(x * x))
    return x / jnp.where(norm > 0, norm, 1), jnp.log(norm)


def _by_squaring(matrix: Float[Array, "size size"]) -> Float[Array, ""]:
    """Gelfand's formula, the k-th root of the norm of the k-th power, at k = 2^49."""

    def square(power: Array, _: None) -> tuple[Array, Array]:
        power, growth = _normalise(power)
        return matmul(power, power), growth

    _, growth = lax.scan(square, matrix, length=_SQUARINGS)
    return jnp.exp(jnp.sum(growth * 0.5 ** jnp.arange(_SQUARINGS, dtype=matrix.dtype)))


def _by_growth(operator: AbstractOperator, settle: int, steps: int) -> Float[Array, ""]:
    """The mean logarithmic growth of a power iteration.

    One ratio of iterates will not do: the leading eigenvalues are complex and crowded.
    """

    def iterate(x: Array, _: None) -> tuple[Array, Array]:
        return _normalise(operator.mv(x))

    start = np.random.default_rng(0).uniform(-1, 1, operator.shape[1:])
    _, growth = lax.scan(iterate, jnp.asarray(start, operator.dtype), length=settle + steps)
    return jnp.exp(jnp.mean(growth[settle:]))
