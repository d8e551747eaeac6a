"""Estimators that fit a readout. The public names are exported from `jaxrc` itself."""

from ._base import AbstractEstimator
from ._ridge import Ridge

__all__ = ["AbstractEstimator", "Ridge"]
