"""Systems and the driver that runs them. The public names are exported from `jaxrc` itself."""

from ._base import AbstractSystem, State, check_system, system_dtype
from ._drive import drive
from ._esn import ESN, assemble_esn
from ._model import Model
from ._scan import scan
from ._static import LinearReadout, Scaling

__all__ = [
    "ESN",
    "AbstractSystem",
    "LinearReadout",
    "Model",
    "Scaling",
    "State",
    "assemble_esn",
    "check_system",
    "drive",
    "scan",
    "system_dtype",
]
