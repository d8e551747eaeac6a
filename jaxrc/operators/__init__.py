"""Matrices that know their structure."""

from ..linalg import (
    AbstractOperator,
    Banded,
    BlockDiagonal,
    Cycle,
    Dense,
    Diagonal,
    FixedDegree,
    Shift,
)

__all__ = [
    "AbstractOperator",
    "Banded",
    "BlockDiagonal",
    "Cycle",
    "Dense",
    "Diagonal",
    "FixedDegree",
    "Shift",
]
