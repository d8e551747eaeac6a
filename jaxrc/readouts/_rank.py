"""Regression within a span of few directions, found by a first pass over the rows."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul
from ._base import AbstractEstimator
from ._orthonormal import orthonormal


class _Sums(NamedTuple):
    sums: Float[Array, "features rank"]
    signs: Int[Array, " rows"]


class Sketch(AbstractEstimator):
    """Finishes with an orthonormal basis of `rank` sums of rows, not with a readout.

    Rows are dealt to the sums in turn, with random signs. A direction enters the sums in
    proportion to its strength, so they span the strong ones. A row's sum and sign follow from its
    index, so the basis does not depend on how the rows are chunked or shared between devices.
    """

    rank: int
    turns: Int[Array, " rows"]
    """How many rows up to each have weight, so that gaps in the targets leave no sum empty."""
    merges: ClassVar[bool] = True

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> _Sums:
        signs = jax.random.rademacher(key, self.turns.shape, jnp.int8)
        return _Sums(jnp.zeros((features, self.rank), dtype), signs)

    def update(
        self,
        carry: _Sums,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> _Sums:
        # In the layout that lanes produce, a product deals the rows faster than a scatter.
        own = self.turns[index][None] % self.rank == jnp.arange(self.rank)[:, None]
        deal = jnp.where(own, (carry.signs[index] * jnp.sqrt(weight))[None], 0).astype(x.dtype)
        sums = matmul(jnp.where(weight[None] > 0, x.T, 0), deal.T)
        return carry._replace(sums=carry.sums + sums)

    def merge(self, a: _Sums, b: _Sums) -> _Sums:
        return a._replace(sums=a.sums + b.sums)

    def finish(
        self, carry: _Sums, rounding: Any = 1.0
    ) -> tuple[Float[Array, "features rank"], Int[Array, ""]]:
        sums, info = carry.sums, jnp.finfo(carry.sums.dtype)
        # An ulp on the diagonal gives an empty sum a direction, and QR a derivative.
        ulp = jax.lax.stop_gradient(info.eps * jnp.abs(sums).max() + info.tiny**0.5)
        basis = orthonormal(sums + ulp * jnp.eye(*sums.shape, dtype=sums.dtype))
        return basis, jnp.int32(Status.SUCCESS)


class WithinSpan(AbstractEstimator):
    """A linear estimator on the coordinates of the features in an orthonormal basis."""

    basis: Float[Array, "features rank"]
    inner: AbstractEstimator

    @property
    def merges(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.inner.merges

    @property
    def holds_rows(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.inner.holds_rows

    def init(
        self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray
    ) -> tuple[Any, Float[Array, " rank"]]:
        rank = self.basis.shape[1]
        inner = self.inner.init(rank, outputs, dtype=dtype, key=key)
        return inner, jnp.zeros(rank, dtype)

    def update(
        self,
        carry: tuple[Any, Float[Array, " rank"]],
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> tuple[Any, Float[Array, " rank"]]:
        p = matmul(self.basis.T, jnp.where(weight[None] > 0, x.T, 0))
        squared_norms = carry[1] + jnp.sum(weight[None] * p**2, 1)
        return self.inner.update(carry[0], p.T, y, weight, index), squared_norms

    def merge(
        self, a: tuple[Any, Float[Array, " rank"]], b: tuple[Any, Float[Array, " rank"]]
    ) -> tuple[Any, Float[Array, " rank"]]:
        return self.inner.merge(a[0], b[0]), a[1] + b[1]

    def finish(
        self, carry: tuple[Any, Float[Array, " rank"]], rounding: Any = 1.0
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        inner, squared_norms = carry
        # A weak coordinate carries the rounding of a typical feature, which is many of its ulps.
        typical = squared_norms.sum() / len(self.basis)
        ulps = jnp.where(
            squared_norms > 0, typical / jnp.where(squared_norms > 0, squared_norms, 1), 0
        )
        readout, status = self.inner.finish(inner, rounding * ulps)
        weights = matmul(self.basis, readout.weights)
        return LinearReadout(weights, readout.intercept, readout.penalty), status

    def fallback(self) -> "WithinSpan | None":
        inner = self.inner.fallback()
        return inner and WithinSpan(self.basis, inner)
