"""Dense matrices."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._platform import choices, platform
from ._base import AbstractOperator, as_floating, check_operand, per_row

FUSED_COLUMNS = 4


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` in full precision; GPUs otherwise round float32 factors to ten bits."""
    return jnp.matmul(a, b, precision=choices().precision)


def safe_norm(x: Array, axis: int | None = None) -> Array:
    """The Euclidean norm, without overflow or underflow, and with a finite derivative at zero."""
    peak = lax.stop_gradient(jnp.abs(x).max(axis, keepdims=True, initial=0))
    squares = jnp.sum(jnp.where(peak == 0, 1, x / jnp.where(peak == 0, 1, peak)) ** 2, axis)
    return peak.squeeze(axis) * jnp.sqrt(squares + (x.size == 0))


def singular_values(matrix: Float[Array, "rows columns"]) -> Float[Array, " values"]:
    """Descending. JAX's `svdvals` and `norm` reserve a square matrix for the longer side."""
    return jnp.linalg.svd(matrix, full_matrices=False, compute_uv=False)


@jax.custom_jvp
def compress(tall: Float[Array, "rows columns"]) -> Float[Array, "columns columns"]:
    """A square matrix with the same Gram matrix."""
    return jnp.linalg.qr(tall, mode="r")


@compress.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # QR's own derivative inverts R, which may be singular. Only RᵀR matters to the callers, and
    # this tangent, though not triangular, gives that product its true derivative.
    q, r = jnp.linalg.qr(primals[0])
    return r, matmul(q.T, tangents[0])


def multiply(
    matrix: Float[Array, "rows columns"], x: Float[Array, "columns *lanes"]
) -> Float[Array, "rows *lanes"]:
    """`matrix @ x` inside a step. Few columns are summed in line, which fuses with the rest."""
    rows, columns = matrix.shape
    if rows == 1 and x.ndim == 1 and columns > FUSED_COLUMNS and platform() == "cpu":
        # There XLA makes three kernels of a product with one row, and one of a product with two.
        return matmul(jnp.pad(matrix, ((0, 1), (0, 0))), x)[:1]
    if not 0 < columns <= FUSED_COLUMNS:
        return matmul(matrix, x)
    terms = (per_row(matrix[:, j], x) * x[j : j + 1] for j in range(columns))
    return functools.reduce(operator.add, terms)


class Dense(AbstractOperator):
    """A matrix stored entry by entry."""

    matrix: Float[Array, "rows columns"]

    def __init__(self, matrix: Any) -> None:
        self.matrix = as_floating("matrix", matrix)
        if self.matrix.ndim < 2:
            raise ValueError(f"`matrix` has shape {self.matrix.shape}, expected (rows, columns).")

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[-2], self.matrix.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        check_operand(self, x)
        return multiply(self.matrix, x)

    def as_matrix(self) -> Float[Array, "rows columns"]:
        return self.matrix

    def transpose(self) -> "Dense":
        return Dense(self.matrix.T)
