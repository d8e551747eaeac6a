"""Estimators that hold every row and solve at the end."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._memory import require_memory
from ..core import AbstractSystem
from ._base import AbstractEstimator
from ._rows import Origin


def is_wide(features: int, outputs: int) -> bool:
    """Whether to hold the rows, which then take less room than the targets do.

    Sums over the rows hold the product of every output with every other.
    """
    return outputs > max(features, 1024)


def wide_numbers(features: int, outputs: int, rows: int) -> int:
    """How many numbers such a fit holds."""
    return 4 * rows * (features + outputs) + 4 * features * outputs


class Held(NamedTuple):
    """All rows, transposed. Those of weight zero may hold anything."""

    x: Float[Array, "features rows"]
    y: Float[Array, "outputs rows"]
    weight: Float[Array, " rows"]

    def origin(self) -> Origin:
        """The exact weighted means. A constant channel gets exactly its own value."""
        used = self.weight[None] > 0
        shares = self.weight[None] / jnp.where(used.any(), self.weight.sum(), 1)

        def mean(a: Array) -> Array:
            first = a[:, jnp.argmax(used)]
            return first + jnp.sum(jnp.where(used, a - first[:, None], 0) * shares, 1)

        y_mean = mean(self.y)
        spread = lax.stop_gradient(jnp.where(used, jnp.abs(self.y - y_mean[:, None]), 0).max(1))
        return Origin(mean(self.x), y_mean, jnp.where(spread > 0, spread, 1))

    def filled(self) -> "Held":
        """With a real row in place of each unused one, so that any function may be applied."""
        used = self.weight[None] > 0
        x, y = (jnp.where(used, a, a[:, jnp.argmax(used), None]) for a in (self.x, self.y))
        return Held(x, y, self.weight)


class AbstractHoldingEstimator(AbstractEstimator):
    """An estimator whose carry is its key and the chunks themselves."""

    holds_rows: ClassVar[bool] = True
    copies: ClassVar[int] = 4
    """How many arrays the size of all rows a solve needs."""

    @abc.abstractmethod
    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[AbstractSystem, Int[Array, ""]]:
        """The readout and its status."""

    def init(
        self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray
    ) -> tuple[Any, ...]:
        return (key,)

    def update(
        self,
        carry: tuple[Any, ...],
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> tuple[Any, ...]:
        return *carry, (x.T, y.T, weight)

    def finish(
        self, carry: tuple[Any, ...], rounding: Any = 1.0
    ) -> tuple[AbstractSystem, Int[Array, ""]]:
        key, *chunks = carry
        rows = Held(*(jnp.concatenate(parts, -1) for parts in zip(*chunks, strict=True)))
        return self.solve(rows, rounding, key)

    def _square(self, features: int, outputs: int, rows: int) -> int:
        """How many numbers its square matrices hold."""
        return 0

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        numbers = self.copies * rows * (features + outputs) + self._square(features, outputs, rows)
        require_memory(
            numbers * dtype.itemsize,
            f"{type(self).__name__}, which holds {rows:,} rows of {features:,} features,",
            "give it fewer rows, or use `Ridge`, with a `rank` if need be, which streams them",
        )
