"""Reduction of systems to fewer states. The public names are exported from `jaxrc` itself."""

from ..families import ProjectedSystem
from ._canonical import balanced_truncation, canonicalize, restrict_to_leading
from ._isomorphism import change_basis, isomorphism
from ._log import cost_of
from ._projection import balanced_projection, project
from ._realize import realize, shift_register
from ._reduce import reduce
from ._refine import refine, small_network
from ._result import Reduction
