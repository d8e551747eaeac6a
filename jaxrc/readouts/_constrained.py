"""Least squares under a bound on the weights' norm."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_dtype, as_positive
from .._memory import require_memory
from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul, safe_norm
from ._base import AbstractEstimator
from ._held import AbstractHoldingEstimator, Held, is_wide, wide_numbers
from ._qr import add_rows, join_factors
from ._rows import Origin, is_precision_limited
from ._spectral import shrink


class ConstrainedLeastSquares(AbstractEstimator):
    """Minimises `‖Y - XW‖²` subject to `‖W‖ ≤ radius`, with no intercept.

    The norm is that of all weights together. The readout's `penalty` is the Lagrange multiplier:
    that of the ridge regression with the same solution, or zero where the bound does not bind.
    """

    radius: Float[Array, ""]
    merges: ClassVar[bool] = True

    def __init__(self, radius: Any) -> None:
        self.radius = as_positive("radius", radius, as_dtype(None))

    def init(
        self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray
    ) -> tuple[Origin, Array, Array]:
        r_factor = jnp.zeros((1 + features + outputs,) * 2, dtype)
        return Origin.zero(features, outputs, dtype), r_factor, jnp.zeros((), dtype)

    def update(
        self,
        carry: tuple[Origin, Array, Array],
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> tuple[Origin, Array, Array]:
        origin, r_factor, count = carry
        return origin, add_rows(r_factor, origin, x.T, y.T, weight), count + weight.sum()

    def merge(
        self, a: tuple[Origin, Array, Array], b: tuple[Origin, Array, Array]
    ) -> tuple[Origin, Array, Array]:
        return a[0], join_factors(a[1], a[0], b[1], b[0]), a[2] + b[2]

    def finish(
        self, carry: tuple[Origin, Array, Array], rounding: Any = 1.0
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, r_factor, count = carry
        x, y = jnp.split(r_factor[:, 1:], [len(origin.x)], axis=1)
        return _solve(x, y, self.radius, count, rounding)

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> AbstractEstimator:
        held = len(weight) < features or is_wide(features, outputs)
        return _FromRows(self.radius) if held else self

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        numbers = 12 * (features + outputs) * min(rows, features + outputs)
        numbers = wide_numbers(features, outputs, rows) if is_wide(features, outputs) else numbers
        require_memory(
            numbers * dtype.itemsize,
            f"A constrained readout from {rows:,} rows of {features:,} features in {dtype}",
            "lower the reservoir's `size`",
        )


class _FromRows(AbstractHoldingEstimator):
    """The same, where the rows take less room than their R factor would."""

    radius: Float[Array, ""]

    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        _, x, y = Origin.zero(len(rows.x), len(rows.y), rows.x.dtype).centre(*rows)
        return _solve(x.T, y.T, self.radius, rows.weight.sum(), rounding)


def _solve(
    x: Array, y: Array, radius: Array, count: Array, rounding: Any
) -> tuple[LinearReadout, Int[Array, ""]]:
    radius, eps = radius.astype(x.dtype), jnp.finfo(x.dtype).eps
    weights, penalty = shrink(x, y, jnp.zeros_like(radius), radius)
    # However the norm is rounded, it must not come out above the radius.
    weights *= lax.stop_gradient(jnp.minimum(1, (1 - 8 * eps) * radius / safe_norm(weights)))

    scale = safe_norm(y, 0) / jnp.sqrt(count)
    origin = Origin(jnp.zeros_like(x[0]), jnp.zeros_like(scale), jnp.where(scale > 0, scale, 1))
    unit = weights / origin.y_scale[None]
    residual = y / origin.y_scale[None] - matmul(x, unit)
    loss = jnp.sum(residual**2, 0) + penalty * jnp.sum(unit**2, 0)
    limited = is_precision_limited(origin, unit, rounding * jnp.sum(x**2, 0), penalty, loss, count)
    status = jnp.where(limited, Status.LOW_PRECISION, jnp.int32(Status.SUCCESS))
    status = jnp.where(jnp.isfinite(weights).all(), status, Status.SOLVE_FAILED)
    status = jnp.where(radius > 0, status, Status.INVALID_PENALTY)
    return LinearReadout(weights, jnp.zeros_like(scale), penalty), status
