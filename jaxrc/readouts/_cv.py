"""Ridge regression that chooses its penalty by cross-validation on blocks of time."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_bounded, as_dtype, as_size
from .._memory import require_memory
from ..core import LinearReadout
from ..linalg import matmul
from ._base import AbstractEstimator
from ._held import AbstractHoldingEstimator, Held, is_wide
from ._qr import add_rows, heavier_first, join_factors, solve_factor, split_factor
from ._rows import Origin, find_origin, fold_rows, sample_rows
from ._spectral import Spectrum


class _Carry(NamedTuple):
    origin: Origin
    r_factors: Float[Array, "folds columns columns"]
    """For each block, a matrix with the same Gram matrix as its columns [1, x, y]."""


class RidgeCV(AbstractEstimator):
    """`Ridge` with the penalty that does best on blocks of time that it was not fitted on.

    The rows are cut into `folds` consecutive blocks of equal length, and each is predicted from
    the others, for all penalties from one decomposition. The errors count in each output's
    variance. The readout is fitted on all rows, and its `penalty` is the one chosen.

    Args:
        penalties: The candidates; `None` is two for each power of ten from 1e-10 to 1e4.
        folds: How many blocks, at least 2.
    """

    penalties: Float[Array, " penalties"]
    folds: int
    _ends: Int[Array, " folds"] | None = eqx.field(repr=False)
    """The first row after each block, once the rows are known."""
    ordered: ClassVar[bool] = True
    merges: ClassVar[bool] = True

    def __init__(self, penalties: Any = None, *, folds: int = 5) -> None:
        penalties = np.logspace(-10, 4, 29) if penalties is None else penalties
        expected = "finite and not negative"
        self.penalties = as_bounded("penalties", penalties, as_dtype(None), _valid, expected)
        if self.penalties.ndim != 1 or not self.penalties.size:
            raise ValueError(
                f"`penalties` has shape {self.penalties.shape}, expected a list of numbers, "
                "such as [1e-6, 1e-4, 1e-2]."
            )
        self.folds, self._ends = as_size("folds", folds, 2), None

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> AbstractEstimator:
        if is_wide(features, outputs):
            return _FromRows(self.penalties, self.folds)
        ends = _block_ends(weight, self.folds)
        return eqx.tree_at(lambda cv: cv._ends, self, ends, is_leaf=lambda x: x is None)

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> _Carry:
        columns = 1 + features + outputs
        r_factors = jnp.zeros((self.folds, columns, columns), dtype)
        return _Carry(Origin.zero(features, outputs, dtype), r_factors)

    def update(
        self,
        carry: _Carry,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> _Carry:
        assert self._ends is not None
        x, y = x.T, y.T
        origin = lax.cond(
            jnp.any(carry.r_factors[:, 0, 0] != 0),
            lambda: carry.origin,
            lambda: find_origin(*sample_rows(x, y, weight, 256)),
        )
        block = jnp.sum(index[None] >= self._ends[:, None], 0).astype(y.dtype)

        def add(r_factors: Array, x: Array, labelled: Array, weight: Array) -> Array:
            def add_to(fold: tuple[Array, Array]) -> Array:
                r_factor, own = fold[0], jnp.where(labelled[0] == fold[1], weight, 0)
                grown = lambda: add_rows(r_factor, origin, x, labelled[1:], own)  # noqa: E731
                return lax.cond(jnp.any(own > 0), grown, lambda: r_factor)

            return lax.map(add_to, (r_factors, jnp.arange(self.folds, dtype=y.dtype)))

        # Rows come in order, so a short piece touches two blocks at most, and skips the others.
        most = max(-(-len(weight) // (2 * self.folds)), len(x), 256)
        labelled = jnp.concatenate([block[None], y])
        return _Carry(origin, fold_rows(add, carry.r_factors, x, labelled, weight, most))

    def merge(self, a: _Carry, b: _Carry) -> _Carry:
        a, b = heavier_first(a, b, *(jnp.sum(c.r_factors[:, 0, 0] ** 2) for c in (a, b)))
        r_factors = lax.map(
            lambda r: join_factors(r[0], a.origin, r[1], b.origin), (a.r_factors, b.r_factors)
        )
        return _Carry(a.origin, r_factors)

    def finish(self, carry: _Carry, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, r_factors = carry
        best = _best_penalty(r_factors, self.penalties, len(origin.x))
        return solve_factor(origin, lax.collapse(r_factors, 0, 2), best, rounding)

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        if rows < self.folds:
            raise ValueError(f"`folds` is {self.folds}, but there are only {rows} rows.")
        height = rows if is_wide(features, outputs) else features + outputs
        require_memory(
            (8 + 5 * self.folds) * height * (features + outputs) * dtype.itemsize,
            f"Cross-validation in {self.folds} blocks of {features:,} features in {dtype}",
            "lower `folds` or the reservoir's `size`",
        )


class _FromRows(AbstractHoldingEstimator):
    """The same for many outputs. Each block's own rows stand in the place of their R factor."""

    penalties: Float[Array, " penalties"]
    folds: int
    ordered: ClassVar[bool] = True

    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, ends = lax.stop_gradient(rows.origin()), _block_ends(rows.weight, self.folds)
        table = jnp.concatenate(origin.centre(*rows)).T
        block = jnp.sum(jnp.arange(len(table))[None] >= ends[:, None], 0)
        own = block[None, :, None] == jnp.arange(self.folds)[:, None, None]
        best = _best_penalty(jnp.where(own, table[None], 0), self.penalties, len(origin.x))
        return solve_factor(origin, table, best, rounding)


def _best_penalty(r_factors: Array, penalties: Array, features: int) -> Float[Array, ""]:
    penalties = penalties.astype(r_factors.dtype)
    errors = _held_out_errors(*lax.stop_gradient((r_factors, penalties)), features)
    best = penalties[jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))]
    return jnp.where(jnp.isnan(penalties).any(), jnp.nan, best)


def _valid(penalties: Any) -> Any:
    return penalties >= 0


def _block_ends(weight: Float[Array, " rows"], folds: int) -> Int[Array, " folds"]:
    """Ends that share out the rows that have weight."""
    seen, shares = (weight > 0).cumsum(), np.arange(1, folds + 1)
    quotas = seen[-1] // folds * shares + seen[-1] % folds * shares // folds
    return (seen[None] <= quotas[:, None]).sum(1)


def _held_out_errors(
    r_factors: Float[Array, "folds columns columns"], penalties: Array, features: int
) -> Float[Array, " penalties"]:
    folds = len(r_factors)
    variance = jnp.sum(split_factor(lax.collapse(r_factors, 0, 2), features)[1] ** 2, 0)
    shares = jnp.where(variance > 0, 1 / variance, 0)

    def errors(fold: Array) -> Array:
        others = lax.collapse(r_factors[(fold + 1 + jnp.arange(folds - 1)) % folds], 0, 2)
        # Below its first row, the triangular factor is that of the centred columns.
        if is_wide(features, others.shape[1] - 1 - features):
            r_factor = matmul(jnp.linalg.qr(others[:, : 1 + features])[0].T, others)
        else:
            r_factor = jnp.linalg.qr(others, mode="r")
        own = r_factors[fold]
        means = r_factor[0, 1:] / r_factor[0, 0]
        x, y = jnp.split(own[:, 1:] - jnp.outer(own[:, 0], means), [features], axis=1)
        spectrum = Spectrum.of(r_factor[1 : 1 + features, 1 : 1 + features])
        correlation = spectrum.values * matmul(
            spectrum.left.T, r_factor[1 : 1 + features, 1 + features :]
        )
        x = matmul(x, spectrum.right.T)

        def error(penalty: Array) -> Array:
            return jnp.sum(
                shares[None] * (y - matmul(x, spectrum.gains(penalty) * correlation)) ** 2
            )

        return lax.map(error, penalties)

    return lax.map(errors, jnp.arange(folds)).sum(0)
