"""The operator interface."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import as_dtype, as_weights
from .._copying import Module
from .._memory import require_memory
from .._padding import to_device


class AbstractOperator(Module):
    """A matrix that knows its structure. It multiplies, transposes and densifies."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """`(rows, columns)`."""

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """The precision of the entries."""

    @abc.abstractmethod
    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        """The product with a vector, or with each column of a `(columns, lanes)` array."""

    @abc.abstractmethod
    def as_matrix(self) -> Float[Array, "rows columns"]:
        """The dense matrix."""

    def transpose(self) -> "AbstractOperator":
        """The transposed operator."""
        return Transposed(self)

    def _known_radius(self) -> Float[Array, ""] | None:
        """The spectral radius, where the structure gives it in closed form."""
        return None


class Transposed(AbstractOperator):
    """The transpose of an operator whose structure does not survive transposing."""

    operator: AbstractOperator

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.operator.shape
        return columns, rows

    @property
    def dtype(self) -> np.dtype:
        return self.operator.dtype

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        dtype = jnp.result_type(x, self.dtype)
        origin = jnp.zeros((self.shape[0], *x.shape[1:]), dtype)
        _, pull_back = jax.vjp(self.operator.mv, origin)
        return pull_back(x.astype(dtype))[0]

    def as_matrix(self) -> Float[Array, "rows columns"]:
        return self.operator.as_matrix().T

    def transpose(self) -> AbstractOperator:
        return self.operator

    def _known_radius(self) -> Float[Array, ""] | None:
        return self.operator._known_radius()


class Scaled(AbstractOperator):
    """An operator times a number."""

    operator: AbstractOperator
    factor: Float[Array, ""]

    @property
    def shape(self) -> tuple[int, int]:
        return self.operator.shape

    @property
    def dtype(self) -> np.dtype:
        return self.operator.dtype

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        return self.factor * self.operator.mv(x)

    def as_matrix(self) -> Float[Array, "rows columns"]:
        return self.factor * self.operator.as_matrix()

    def _known_radius(self) -> Float[Array, ""] | None:
        radius = self.operator._known_radius()
        return None if radius is None else jnp.abs(self.factor) * radius


def per_row(vector: Float[Array, "*rows"], like: Array) -> Array:
    """`vector` (or a scalar) shaped to apply to every lane of `like`, whose first axis is rows."""
    return vector.reshape(vector.shape + (1,) * (like.ndim - vector.ndim))


def check_operand(operator: AbstractOperator, x: Array) -> None:
    """Raise unless `operator` can multiply `x`."""
    columns = operator.shape[1]
    if x.ndim not in (1, 2) or x.shape[0] != columns:
        raise ValueError(f"`x` has shape {x.shape}, expected ({columns},) or ({columns}, lanes).")


def require_dense(operator: AbstractOperator) -> None:
    """Refuse to write out a matrix that cannot fit in memory."""
    rows, columns = operator.shape
    require_memory(
        rows * columns * operator.dtype.itemsize,
        f"A dense {rows:,} by {columns:,} matrix",
        "multiply with `mv`, or lower its `size`",
    )


def as_entries(name: str, value: Any) -> Float[Array, "..."]:
    """Finite numbers, in their own precision if they are a floating JAX array."""
    floating = isinstance(value, jax.Array) and eqx.is_inexact_array(value)
    return as_weights(name, value, value.dtype if floating else as_dtype(None))


def as_floating(name: str, value: Any) -> Float[Array, "..."]:
    """`as_entries`, but a floating array keeps its precision, and one of JAX's is not read."""
    if not eqx.is_inexact_array(value):
        return as_entries(name, value)
    return value if isinstance(value, jax.Array) else to_device(np.array(value))
