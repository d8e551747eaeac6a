"""Models from ReservoirPy and OpenReservoirComputing; linear systems from and to control and SciPy.

A conversion is exact up to rounding, or it is refused. The original is never changed.
"""

from ._linear import from_control, from_scipy, to_control, to_scipy
from ._orc import from_orc
from ._reservoirpy import from_reservoirpy

__all__ = ["from_control", "from_orc", "from_reservoirpy", "from_scipy", "to_control", "to_scipy"]
