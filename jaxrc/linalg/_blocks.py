"""Matrices whose entries lie near the diagonal, which multiply without a gather."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._base import AbstractOperator, as_entries, check_operand, per_row, require_dense
from ._dense import multiply

_UNROLLED_DIAGONALS = 33


class Banded(AbstractOperator):
    """Row i holds `diagonals[k, i]` in column i + k - reach, for 2 reach + 1 diagonals.

    Entries that would fall outside the matrix count for nothing.
    """

    diagonals: Float[Array, "diagonals size"]

    def __init__(self, diagonals: Any) -> None:
        self.diagonals = as_entries("diagonals", diagonals)
        if self.diagonals.ndim != 2 or len(self.diagonals) % 2 == 0:
            raise ValueError(
                f"`diagonals` has shape {self.diagonals.shape}, expected (2 reach + 1, size)."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return self.diagonals.shape[-1], self.diagonals.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.diagonals.dtype

    def mv(self, x: Float[Array, "size *lanes"]) -> Float[Array, "size *lanes"]:
        check_operand(self, x)
        count, size = self.diagonals.shape
        padded = jnp.pad(x, [(count // 2, count // 2)] + [(0, 0)] * (x.ndim - 1))

        def term(k: Any) -> Array:
            return per_row(self.diagonals[k], x) * lax.dynamic_slice_in_dim(padded, k, size)

        if count <= _UNROLLED_DIAGONALS:
            return functools.reduce(operator.add, map(term, range(count)))
        return lax.fori_loop(1, count, lambda k, total: total + term(k), term(0), unroll=8)

    def as_matrix(self) -> Float[Array, "size size"]:
        require_dense(self)
        count, size = self.diagonals.shape
        rows = np.arange(size)[None]
        wide = jnp.zeros((size, size + count - 1), self.dtype)
        wide = wide.at[rows, rows + np.arange(count)[:, None]].set(self.diagonals)
        return wide[:, count // 2 : count // 2 + size]


class BlockDiagonal(AbstractOperator):
    """Dense blocks of one shape along the diagonal."""

    blocks: Float[Array, "blocks rows columns"]

    def __init__(self, blocks: Any) -> None:
        self.blocks = as_entries("blocks", blocks)
        if self.blocks.ndim != 3 or not self.blocks.size:
            raise ValueError(
                f"`blocks` has shape {self.blocks.shape}, expected (blocks, rows, columns)."
            )

    @property
    def shape(self) -> tuple[int, int]:
        count, rows, columns = self.blocks.shape[-3:]
        return count * rows, count * columns

    @property
    def dtype(self) -> np.dtype:
        return self.blocks.dtype

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        check_operand(self, x)
        parts = x.reshape(len(self.blocks), -1, *x.shape[1:])
        return lax.collapse(jax.vmap(multiply)(self.blocks, parts), 0, 2)

    def as_matrix(self) -> Float[Array, "rows columns"]:
        require_dense(self)
        chosen = jnp.eye(len(self.blocks), dtype=bool)[:, None, :, None]
        return jnp.where(chosen, self.blocks[:, :, None], 0).reshape(self.shape)

    def transpose(self) -> "BlockDiagonal":
        return BlockDiagonal(self.blocks.swapaxes(1, 2))
