"""A regularisation path: readouts at many penalties or radii, from one pass over the rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._platform import map_solves
from ..core import LinearReadout
from ..linalg import matmul
from ._base import AbstractEstimator
from ._kernel import KernelRidge, RidgeBySVD
from ._qr import RidgeByQR, split_factor
from ._rank import WithinSpan
from ._ridge import Ridge
from ._rows import conclude, floor_penalty, is_precision_limited
from ._spectral import shrink


def path_parameter(estimator: AbstractEstimator) -> str | None:
    """The field that a path varies; `None` for an estimator that chooses its own penalty."""
    return next((name for name in ("penalty", "radius") if hasattr(estimator, name)), None)


def at_value(estimator: AbstractEstimator, value: Any) -> AbstractEstimator:
    """`estimator` with another penalty or radius, which may be traced."""
    if isinstance(estimator, WithinSpan):
        return WithinSpan(estimator.basis, at_value(estimator.inner, value))
    name = path_parameter(estimator)
    return eqx.tree_at(lambda e: getattr(e, name), estimator, value) if name else estimator


class RegularizationPath(AbstractEstimator):
    """Finishes with a stack of readouts and of statuses, one for each value.

    With `use_qr`, ridge regression factorises the rows in place of summing normal equations. That
    is slower, but holds what they round away.
    """

    estimator: AbstractEstimator
    values: Float[Array, " values"]
    use_qr: bool = False

    @property
    def holds_rows(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.estimator.holds_rows

    @property
    def ordered(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.estimator.ordered

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        self.estimator.check(features, outputs, rows, dtype)

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> "RegularizationPath":
        planned = self.estimator.plan(features, weight, stream, outputs)
        return dataclasses.replace(self, estimator=self._with_shared_solve(planned))

    def _with_shared_solve(self, estimator: AbstractEstimator) -> AbstractEstimator:
        if isinstance(estimator, WithinSpan):
            return WithinSpan(estimator.basis, self._with_shared_solve(estimator.inner))
        if isinstance(estimator, KernelRidge):
            return RidgeBySVD(estimator.penalty)
        by_qr = self.use_qr and isinstance(estimator, Ridge)
        return _RidgeBySpectrum(estimator.penalty) if by_qr else estimator  # pyright: ignore

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> Any:
        return self.estimator.init(features, outputs, dtype=dtype, key=key)

    def update(self, carry: Any, x: Array, y: Array, weight: Array, index: Array) -> Any:
        return at_value(self.estimator, self.values.min()).update(carry, x, y, weight, index)

    def finish(
        self, carry: Any, rounding: Any = 1.0
    ) -> tuple[LinearReadout, Int[Array, " values"]]:
        def finish(value: Array) -> tuple[LinearReadout, Int[Array, ""]]:
            return at_value(self.estimator, value).finish(carry, rounding)

        if isinstance(getattr(self.estimator, "inner", self.estimator), Ridge):
            return map_solves(finish, self.values)
        # A decomposition that the value does not enter is made once under `vmap`.
        return jax.vmap(finish)(self.values)


class _RidgeBySpectrum(RidgeByQR):
    """Finishes by a decomposition that the penalty does not enter, so `vmap` makes it only once."""

    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, r_factor = carry
        x, y, x_mean, y_mean, count = split_factor(r_factor, len(origin.x))
        squared_norms = jnp.sum(x**2, 0) + count * (origin.x + x_mean) ** 2
        weights, penalty = shrink(x, y, floor_penalty(self.penalty, squared_norms), None)
        loss = jnp.sum((y - matmul(x, weights)) ** 2, 0) + penalty * jnp.sum(weights**2, 0)
        limited = is_precision_limited(
            origin, weights, rounding * squared_norms, penalty, loss, count
        )
        return conclude(origin, weights, x_mean, y_mean, self.penalty, limited)
