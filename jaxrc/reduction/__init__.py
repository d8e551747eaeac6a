"""Reduction of systems to fewer states. The public names are exported from `jaxrc` itself."""

from ._canonical import balanced_truncation, canonicalize
from ._isomorphism import change_basis, isomorphism
from ._projected import ProjectedSystem
from ._projection import balanced_projection
from ._realize import realize, shift_register
from ._reduce import reduce
from ._result import Reduction

__all__ = [
    "ProjectedSystem",
    "Reduction",
    "balanced_projection",
    "balanced_truncation",
    "canonicalize",
    "change_basis",
    "isomorphism",
    "realize",
    "reduce",
    "shift_register",
]
