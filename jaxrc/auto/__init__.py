"""One call for a whole task. Each tries plain baselines and reservoirs, and chooses among them."""

from ..search import Selection
from ._classifier import classifier

# What `__all__` leaves out is for the packages above, and is not public.
from ._forecasting import Direct as Direct
from ._forecasting import Forecaster, forecaster
from ._forecasting import Loop as Loop
from ._forecasting import backtest as backtest
from ._forecasting import following_dates as following_dates
from ._simulator import simulator

__all__ = ["Forecaster", "Selection", "classifier", "forecaster", "simulator"]
