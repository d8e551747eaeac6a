"""One call for a whole task. Each tries plain baselines and reservoirs, and chooses among them."""

from ._forecasting import Forecaster, forecaster
from ._selection import Selection
from ._simulator import simulator

__all__ = ["Forecaster", "Selection", "forecaster", "simulator"]
