"""Ridge regression by streamed QR: slower than normal equations, but it squares nothing."""

from typing import Any, ClassVar, NamedTuple, TypeVar

import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..core import LinearReadout
from ..linalg import compress, matmul
from ._base import AbstractEstimator
from ._rows import (
    Origin,
    conclude,
    find_origin,
    floor_penalty,
    fold_rows,
    is_precision_limited,
    sample_rows,
)

Carry = TypeVar("Carry")


class _Carry(NamedTuple):
    origin: Origin
    r_factor: Float[Array, "columns columns"]
    """A matrix with the same Gram matrix as the columns [1, x, y]."""


class RidgeByQR(AbstractEstimator):
    """The same readout as `Ridge`, for problems whose normal equations round too much."""

    penalty: Float[Array, ""]
    merges: ClassVar[bool] = True

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> _Carry:
        columns = 1 + features + outputs
        return _Carry(Origin.zero(features, outputs, dtype), jnp.zeros((columns, columns), dtype))

    def update(
        self,
        carry: _Carry,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> _Carry:
        x, y = x.T, y.T
        origin = lax.cond(
            carry.r_factor[0, 0] != 0,
            lambda: carry.origin,
            lambda: find_origin(*sample_rows(x, y, weight, 256)),
        )
        return _Carry(origin, add_rows(carry.r_factor, origin, x, y, weight))

    def merge(self, a: _Carry, b: _Carry) -> _Carry:
        a, b = heavier_first(a, b, a.r_factor[0, 0] ** 2, b.r_factor[0, 0] ** 2)
        return _Carry(a.origin, join_factors(a.r_factor, a.origin, b.r_factor, b.origin))

    def finish(self, carry: _Carry, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        return solve_factor(*carry, self.penalty, rounding)


def add_rows(
    r_factor: Float[Array, "columns columns"], origin: Origin, x: Array, y: Array, weight: Array
) -> Float[Array, "columns columns"]:
    """The R factor of the columns [1, x, y], after one more transposed chunk."""

    def add(r_factor: Array, x: Array, y: Array, weight: Array) -> Array:
        rows = jnp.concatenate(origin.centre(x, y, weight)).T
        return compress(jnp.concatenate([r_factor, rows]))

    return fold_rows(add, r_factor, x, y, weight, max(2048, 4 * len(x)))


def heavier_first(a: Carry, b: Carry, a_weight: Array, b_weight: Array) -> tuple[Carry, Carry]:
    """Two carries, led by the one with more rows, whose coordinates suit the whole better."""
    return lax.cond(a_weight >= b_weight, lambda: (a, b), lambda: (b, a))


def join_factors(
    r_factor: Float[Array, "columns columns"],
    origin: Origin,
    other: Float[Array, "columns columns"],
    other_origin: Origin,
) -> Float[Array, "columns columns"]:
    """The R factor of the rows of both, relative to `origin`."""
    one, x, y = jnp.split(other, [1, 1 + len(origin.x)], axis=1)
    x = x + one * (other_origin.x - origin.x)[None]
    y = y * other_origin.y_scale[None] + one * (other_origin.y - origin.y)[None]
    moved = jnp.concatenate([one, x, y / origin.y_scale[None]], 1)
    return compress(jnp.concatenate([r_factor, moved]))


def split_factor(r_factor: Float[Array, "rows columns"], features: int) -> tuple[Array, ...]:
    """The centred columns of x and of y, their means, and the count of rows."""
    one, rest = r_factor[:, 0], r_factor[:, 1:]
    count = jnp.sum(one**2)
    means = matmul(one, rest) / count
    centred = jnp.split(rest - jnp.outer(one, means), [features], axis=1)
    return *centred, *jnp.split(means, [features]), count


def solve_factor(
    origin: Origin, r_factor: Float[Array, "rows columns"], asked: Float[Array, ""], rounding: Any
) -> tuple[LinearReadout, Int[Array, ""]]:
    """The ridge readout at the penalty `asked`, and its status."""
    features = len(origin.x)
    x, y, x_mean, y_mean, count = split_factor(r_factor, features)
    squared_norms = jnp.sum(x**2, 0) + count * (origin.x + x_mean) ** 2
    penalty = floor_penalty(asked, squared_norms)

    ridge = jnp.sqrt(penalty) * jnp.eye(features, dtype=x.dtype)
    q, r = jnp.linalg.qr(jnp.concatenate([x, ridge]))
    weights = linalg.solve_triangular(r, matmul(q[: len(x)].T, y))
    loss = jnp.sum((y - matmul(x, weights)) ** 2, 0) + penalty * jnp.sum(weights**2, 0)
    limited = is_precision_limited(origin, weights, rounding * squared_norms, penalty, loss, count)
    return conclude(origin, weights, x_mean, y_mean, asked, limited)
