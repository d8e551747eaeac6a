"""`auto.forecaster` as an sktime forecaster. It needs the `sktime` extra."""

from .._extras import needs_extra as _needs_extra

with _needs_extra("sktime", "sktime", "`jaxrc.sktime`"):
    from ._forecaster import ReservoirForecaster

__all__ = ["ReservoirForecaster"]
