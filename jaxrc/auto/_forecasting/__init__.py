"""Forecasts of real series. All but the reservoirs works on the host, in float64."""

from ..._calendar import following_dates
from ._backtest import backtest
from ._direct import Direct
from ._loop import Loop
from ._model import Forecaster
from ._search import forecaster

__all__ = ["Direct", "Forecaster", "Loop", "backtest", "following_dates", "forecaster"]
