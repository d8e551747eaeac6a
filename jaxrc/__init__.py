"""Reservoir computing in JAX: train a large reservoir fast, then reduce it."""

from . import datasets, metrics, operators
from ._status import Status
from .readouts import Ridge
from .reduction import Reduction, balanced_projection, reduce
from .storage import load, register, save
from .systems import ESN, AbstractSystem, Model
from .training import fit, forecast

__all__ = [
    "ESN",
    "AbstractSystem",
    "Model",
    "Reduction",
    "Ridge",
    "Status",
    "balanced_projection",
    "datasets",
    "fit",
    "forecast",
    "load",
    "metrics",
    "operators",
    "reduce",
    "register",
    "save",
]
