"""The last axis of a sweep: the readouts that each reservoir is fitted with."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from .._checks import as_real
from ..readouts import (
    AbstractEstimator,
    ConstrainedLeastSquares,
    KernelRidge,
    Ridge,
    RidgeCV,
    at_value,
    path_parameter,
)

_CLOSED_FORM = Ridge, KernelRidge, RidgeCV, ConstrainedLeastSquares


class Readouts(NamedTuple):
    """One estimator at several penalties or radii."""

    estimator: AbstractEstimator
    values: Float[np.ndarray, " values"]
    listed: tuple[AbstractEstimator, ...] | None = None
    """The estimators, if the user gave those in place of penalties."""

    @property
    def axis(self) -> tuple[str, tuple[Any, ...]]:
        """The name and the values of the axis."""
        return ("readout", self.listed) if self.listed else ("penalty", tuple(self.values.tolist()))

    def at(self, column: int) -> AbstractEstimator:
        """The estimator of one column."""
        if self.listed:
            return self.listed[column]
        return at_value(self.estimator, Ridge(self.values[column]).penalty)

    def describe(self) -> list[Any] | None:
        """The kind and its settings apart from `values`; `None` for plain ridge regression."""
        settings = [getattr(self.estimator, name, None) for name in ("rank", "folds", "penalties")]
        plain = isinstance(self.estimator, Ridge) and settings[0] is None
        return None if plain else [type(self.estimator).__name__, *settings]


def as_estimators(readout: Any) -> tuple[AbstractEstimator, ...]:
    """One closed-form estimator, or several that differ in their penalty or radius alone."""
    listed = (
        tuple(readout)
        if isinstance(readout, list | tuple)
        else (Ridge() if readout is None else readout,)
    )
    if not listed or not all(isinstance(one, _CLOSED_FORM) for one in listed):
        raise TypeError(
            f"`readout` is {readout!r:.80}, expected a Ridge, KernelRidge, RidgeCV or "
            "ConstrainedLeastSquares, or a list of one kind; for any other, call `fit` in a loop."
        )
    if not eqx.tree_equal(*(at_value(one, 1.0) for one in listed)):
        raise ValueError(
            f"`readout` holds {listed!r:.160}, expected estimators that differ only in their "
            "penalty or radius; make one sweep for each kind."
        )
    return listed


def as_readouts(readout: Any, penalties: Any, dtype: np.dtype, labelled: bool) -> Readouts:
    """What the arguments of `sweep` ask for."""
    listed = as_estimators(readout)
    name = path_parameter(first := listed[0])
    if readout is not None and penalties is None:
        values = [float(getattr(one, name)) if name else 0.0 for one in listed]
        return Readouts(first, np.array(values), listed)
    if len(listed) > 1 or name != "penalty":
        raise ValueError(
            "`penalties` goes with one Ridge or KernelRidge, but `readout` is "
            f"{readout!r:.80}; leave it out, and list the estimators to compare in `readout`."
        )
    return Readouts(first, as_penalties(penalties, dtype, labelled))


def as_penalties(
    penalties: Any, dtype: np.dtype, labelled: bool = False
) -> Float[np.ndarray, " penalties"]:
    """The given ones, or eight that span what the precision resolves, or what labels need."""
    if penalties is None:
        powers = range(-12, 3, 2) if dtype == np.float64 else range(-5, 3)
        powers = range(-4, 4) if labelled else powers
        return np.array([float(f"1e{power}") for power in powers])
    path = np.atleast_1d(np.asarray(as_real("penalties", penalties), np.float64))
    if path.ndim != 1 or not path.size:
        raise ValueError(
            f"`penalties` has shape {path.shape}, expected a list of numbers, "
            "such as [1e-6, 1e-4, 1e-2]."
        )
    if (bad := ~((path >= 0) & (path <= np.finfo(dtype).max))).any():  # pyright: ignore
        raise ValueError(f"`penalties` must be finite and not negative, but holds {path[bad][0]}.")
    return path
