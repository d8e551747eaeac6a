"""The reservoir families and their compositions. The public names are exported from `jaxrc`."""

from ._affine import StateAffine
from ._barron import BarronReservoir
from ._compose import Chain, Concat, least_bound
from ._delay import DelayLine
from ._diagonal import DiagonalReservoir
from ._ensemble import Ensemble
from ._es2n import ES2N
from ._esn import ESN, Activation, assemble_esn, esn_update
from ._exact import exact_form, linear_form
from ._exemplars import NearestNeighbor, RadialBasis
from ._features import RandomFeatures
from ._feedback import Feedback
from ._flow import ContinuousESN
from ._linear import LinearSystem, Reads, as_reads, assemble_linear
from ._linear_core import LinearCore, split_activation
from ._model import Model, check_fitted, check_working
from ._noisy import Noisy
from ._nvar import NVAR
from ._parallel import Parallel
from ._plain import Identity, Squares
from ._projected import ProjectedSystem
from ._signature import SigSAS
from ._volterra import VolterraKernel
