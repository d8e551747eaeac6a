"""Work on a matrix that is held either as an array or as an operator."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._memory import require_memory
from ._base import AbstractOperator
from ._dense import Dense

Matrix = Float[Array, "rows columns"] | AbstractOperator

# Up to this many rows, cubic work on the dense matrix beats a long run of products.
DENSE_SIZE = 2048
_MOST_TERMS = 2**20


def wrap(matrix: Matrix) -> AbstractOperator:
    """`matrix` as an operator."""
    return matrix if isinstance(matrix, AbstractOperator) else Dense(matrix)


def as_dense(matrix: Matrix) -> Float[Array, "rows columns"]:
    """`matrix` as an array, if there is room to compute with it."""
    if not isinstance(matrix, AbstractOperator):
        return matrix
    rows, columns = matrix.shape
    require_memory(
        4 * rows * columns * matrix.dtype.itemsize,
        f"Work on a dense {rows:,} by {columns:,} matrix",
        "give the system few inputs and outputs, and apply `canonicalize` to it first",
    )
    return matrix.as_matrix()


def is_large(matrix: Matrix) -> bool:
    """Whether a square matrix is best used through its products alone."""
    return not isinstance(wrap(matrix), Dense) and matrix.shape[0] > DENSE_SIZE


@eqx.filter_jit
def fixed_point(A: Matrix, bias: Float[Array, " size"]) -> Float[Array, " size"]:
    """The x with x = A x + bias, or zero where none is found."""
    if is_large(A):
        mv = wrap(A).mv
        x = lax.custom_linear_solve(lambda x: x - mv(x), bias, _sum_powers, _sum_powers)
    else:
        identity, matrix = jnp.eye(len(bias), dtype=bias.dtype), as_dense(A)
        # I - A counts as singular if rounding its entries could make it so.
        inverse = jnp.linalg.inv(lax.stop_gradient(identity - matrix))
        condition = jnp.sum(jnp.abs(inverse.T) * (identity + jnp.abs(matrix)))
        regular = condition * jnp.finfo(bias.dtype).eps < 0.25
        x = jnp.linalg.solve(identity - jnp.where(regular, matrix, 0), bias)
        x = jnp.where(regular, x, 0)
    return jnp.where(jnp.isfinite(x).all(), x, 0)


def _sum_powers(one_minus: Callable[[Array], Array], bias: Array) -> Array:
    """The sum of A^k bias, where `one_minus` applies I - A; NaN if it does not converge."""

    def matters(carry: tuple[Array, Array, Array]) -> Array:
        total, term, _ = carry
        return jnp.abs(term).max() > jnp.finfo(bias.dtype).eps * jnp.abs(total).max()

    def add(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, term, count = carry
        term = term - one_minus(term)
        return jnp.where(count < _MOST_TERMS, total + term, jnp.nan), term, count + 1

    return lax.while_loop(matters, add, (bias, bias, jnp.int32(0)))[0]
