"""An earlier import path of names that are now in `search`."""

from .search import Ensemble, Search, Sweep, sweep, tune

__all__ = ["Ensemble", "Search", "Sweep", "sweep", "tune"]
