"""Reduction of systems to fewer states. The public names are exported from `jaxrc` itself."""

from ._projected import ProjectedSystem
from ._projection import balanced_projection
from ._reduce import reduce
from ._result import Reduction

__all__ = ["ProjectedSystem", "Reduction", "balanced_projection", "reduce"]
