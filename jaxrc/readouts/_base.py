"""The estimator interface. It is private: it may change as estimators are added."""

import abc
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..systems import AbstractSystem


class AbstractEstimator(eqx.Module):
    """Fits a readout from rows that arrive in chunks, so that they are never all held."""

    @abc.abstractmethod
    def init(
        self, features: int, outputs: int, *, rows: int, dtype: np.dtype, key: PRNGKeyArray
    ) -> Any:
        """The carry before any of the `rows` rows has been seen."""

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

    @abc.abstractmethod
    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[AbstractSystem, Int[Array, ""]]:
        """The readout, a system without memory, and a `Status` code.

        `rounding` is the variance of the features' own errors, in squared ulps.
        """

    def fallback(self) -> "AbstractEstimator | None":
        """A slower, safer estimator of the same readout, for when this one's solve fails."""
        return None

    def check_memory(self, features: int, outputs: int, dtype: np.dtype) -> None:
        """Refuse a problem that cannot fit in the device's memory."""
