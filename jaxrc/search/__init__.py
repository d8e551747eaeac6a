"""Sweeps and `tune`. The public names are exported from `jaxrc` itself."""

from ..families import Ensemble
from ._baselines import linear_baseline
from ._result import Sweep
from ._scores import Scores
from ._selection import Selection
from ._sweep import sweep
from ._tune import Search, tune
