"""A regularisation path: readouts at many penalties or radii, from one pass over the rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._platform import choices
from ..core import LinearReadout
from ..linalg import matmul
from ._base import AbstractEstimator
from ._held import is_wide
from ._kernel import KernelRidge, RidgeBySVD
from ._qr import RidgeByQR, split_factor
from ._rank import WithinSpan
from ._ridge import Ridge
from ._rows import conclude, floor_penalty, is_precision_limited
from ._spectral import shrink

VALUES_AT_ONCE = 8
"""How many values of a path an accelerator solves for in one batch."""


def path_parameter(estimator: AbstractEstimator) -> str | None:
    """The field that a path varies; `None` for an estimator that chooses its own penalty."""
    return next((name for name in ("penalty", "radius") if hasattr(estimator, name)), None)


def at_value(estimator: AbstractEstimator, value: Any) -> AbstractEstimator:
    """`estimator` with another penalty or radius, which may be traced."""
    if isinstance(estimator, WithinSpan):
        return WithinSpan(estimator.basis, at_value(estimator.inner, value))
    name = path_parameter(estimator)
    return eqx.tree_at(lambda e: getattr(e, name), estimator, value) if name else estimator


def map_values(function: Callable[[Array], Any], values: Float[Array, " values"]) -> Any:
    """As `map_solves`, but a long path holds no more factors at a time than a short one."""
    if not choices().side_by_side:
        return lax.map(function, values)
    if (groups := -(-len(values) // VALUES_AT_ONCE)) == 1:
        return jax.vmap(function)(values)
    filled = jnp.pad(values, (0, -len(values) % groups), "edge").reshape(groups, -1)
    found = lax.map(jax.vmap(function), filled)
    return jax.tree.map(lambda a: lax.collapse(a, 0, 2)[: len(values)], found)


class RegularizationPath(AbstractEstimator):
    """Finishes with a stack of readouts and of statuses, one for each value.

    With `use_qr`, ridge regression factorises the rows in place of summing normal equations. That
    is slower, but holds what they round away. Without it, an accelerator uses Cholesky factors for
    every shape of problem, since it would decompose a batch's matrices one after another. A path
    has no fallback: whoever sees a solve fail comes again with `use_qr`.
    """

    estimator: AbstractEstimator
    values: Float[Array, " *values"]
    """With a single number, it finishes with one readout."""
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
        solver = self._solver(planned, len(weight), features, outputs)
        return dataclasses.replace(self, estimator=solver)

    def _solver(
        self, estimator: AbstractEstimator, rows: int, features: int, outputs: int
    ) -> AbstractEstimator:
        if isinstance(estimator, WithinSpan):
            inner = self._solver(estimator.inner, rows, estimator.basis.shape[1], outputs)
            return WithinSpan(estimator.basis, inner)
        batched = choices().side_by_side and not self.use_qr
        if batched and isinstance(estimator, KernelRidge | RidgeBySVD):
            # Whichever has the smaller matrix.
            columns = features + is_wide(features, outputs) * outputs
            return (KernelRidge if rows < columns else Ridge)(estimator.penalty)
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
    ) -> tuple[LinearReadout, Int[Array, " *values"]]:
        def finish(value: Array) -> tuple[LinearReadout, Int[Array, ""]]:
            return at_value(self.estimator, value).finish(carry, rounding)

        if not self.values.ndim:
            return finish(self.values)
        if isinstance(getattr(self.estimator, "inner", self.estimator), Ridge | KernelRidge):
            return map_values(finish, self.values)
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
