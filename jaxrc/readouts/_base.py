"""The estimator interface. It is private: it may change as estimators are added."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import USE_FLOAT64
from .._copying import Module
from .._memory import require_memory
from .._text import record


class AbstractEstimator(Module):
    """Fits a readout from rows that arrive in chunks."""

    ordered: ClassVar[bool] = False
    """Whether the rows of one carry must arrive in the order of time."""
    merges: ClassVar[bool] = False
    """Whether it has a `merge`, so that devices can share the rows."""
    holds_rows: ClassVar[bool] = False
    """Whether the carry grows with every chunk. All rows then come as one."""
    advice: ClassVar[str] = (
        "The readout has no finite solution in this precision; scale down the reservoir's "
        f"outputs, raise the penalty, or {USE_FLOAT64}."
    )
    """What to tell a user whose solve has failed."""

    _holds_weights: ClassVar[bool] = False
    __repr__ = record

    @abc.abstractmethod
    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> Any:
        """The carry before any row has been seen."""

    @abc.abstractmethod
    def update(
        self,
        carry: Any,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> Any:
        """The carry after one more chunk. `index` is each row's position in time.

        A row of weight zero (washout, padding, a missing target) counts for nothing.
        """

    def merge(self, a: Any, b: Any) -> Any:
        """The carry of the rows of two, which began from the same `init`. Either may hold none."""
        raise NotImplementedError(f"{type(self).__name__} cannot join two sets of rows.")

    @abc.abstractmethod
    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[Any, Int[Array, ""]]:
        """The readout, a system without memory, and a `Status` code.

        `rounding` is the variance of the features' own errors, in squared ulps.
        """

    @property
    def linear(self) -> bool:
        """Whether the readout will be a `LinearReadout`."""
        return True

    @property
    def span(self) -> int | None:
        """How many directions the weights are confined to, which takes a first pass to draw."""
        return None

    def row_cost(self, features: int, outputs: int) -> int:
        """How many numbers each row updates, if the rows are learnt one by one."""
        return 0

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> "AbstractEstimator":
        """The estimator that does the work, once the problem is known.

        `stream` makes a pass over the rows with another estimator, and gives what that finishes.
        """
        return self

    def fallback(self) -> "AbstractEstimator | None":
        """A slower, safer estimator of the same readout, for when this one's solve fails."""
        return None

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        """Refuse a problem that does not suit the estimator, or cannot fit in memory."""
        require_memory(
            4 * features * outputs * dtype.itemsize,
            f"A readout from {features:,} features to {outputs:,} outputs in {dtype}",
            "lower the reservoir's `size`, or fit fewer targets at once",
        )


def as_estimator(readout: Any) -> AbstractEstimator:
    """`readout`, if it is an estimator."""
    if not isinstance(readout, AbstractEstimator):
        raise TypeError(f"`readout` must be an estimator, such as Ridge(1e-6), but is {readout!r}.")
    return readout
