"""Matrices with one entry in a row, which multiply without a gather."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import as_size
from ._base import AbstractOperator, as_entries, check_operand, per_row, require_dense


class Diagonal(AbstractOperator):
    """Row i holds `weights[i]` in column i."""

    weights: Float[Array, " size"]

    def __init__(self, weights: Any) -> None:
        self.weights = _as_vector(weights)

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[-1], self.weights.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    def mv(self, x: Float[Array, "size *lanes"]) -> Float[Array, "size *lanes"]:
        check_operand(self, x)
        return per_row(self.weights, x) * x

    def as_matrix(self) -> Float[Array, "size size"]:
        require_dense(self)
        return jnp.diag(self.weights)

    def transpose(self) -> "Diagonal":
        return self

    def _known_radius(self) -> Float[Array, ""]:
        return jnp.abs(self.weights).max(initial=0)


class Cycle(AbstractOperator):
    """A ring: row i holds `weights[i]` in column i - 1, and row 0 in the last column."""

    weights: Float[Array, " size"]

    def __init__(self, weights: Any) -> None:
        self.weights = _as_vector(weights)

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[-1], self.weights.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    def mv(self, x: Float[Array, "size *lanes"]) -> Float[Array, "size *lanes"]:
        check_operand(self, x)
        return per_row(self.weights, x) * jnp.roll(x, 1, axis=0)

    def as_matrix(self) -> Float[Array, "size size"]:
        require_dense(self)
        return jnp.roll(jnp.diag(self.weights), -1, axis=1)

    def _known_radius(self) -> Float[Array, ""]:
        return jnp.exp(jnp.mean(jnp.log(jnp.abs(self.weights))))


class Shift(AbstractOperator):
    """A delay line: row i + `stride` holds `weights[i]` in column i. The first rows are empty."""

    weights: Float[Array, " moved"]
    stride: int = eqx.field(static=True)

    def __init__(self, weights: Any, stride: int = 1) -> None:
        self.weights = _as_vector(weights)
        self.stride = as_size("stride", stride)

    @property
    def shape(self) -> tuple[int, int]:
        size = self.weights.shape[-1] + self.stride
        return size, size

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    def mv(self, x: Float[Array, "size *lanes"]) -> Float[Array, "size *lanes"]:
        check_operand(self, x)
        moved = per_row(self.weights, x) * x[: -self.stride]
        return jnp.pad(moved, [(self.stride, 0)] + [(0, 0)] * (x.ndim - 1))

    def as_matrix(self) -> Float[Array, "size size"]:
        require_dense(self)
        return jnp.diag(self.weights, -self.stride)

    def _known_radius(self) -> Float[Array, ""]:
        return jnp.zeros((), self.dtype)


def _as_vector(weights: Any) -> Float[Array, " size"]:
    weights = as_entries("weights", weights)
    if weights.ndim != 1:
        raise ValueError(
            f"`weights` has shape {weights.shape}, expected a vector, such as jnp.full(100, 0.9)."
        )
    return weights
