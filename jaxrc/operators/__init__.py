"""Matrices that know their structure."""

from ._base import AbstractOperator
from ._dense import Dense
from ._sparse import FixedDegree
from ._structured import Cycle, Diagonal, Shift

__all__ = ["AbstractOperator", "Cycle", "Dense", "Diagonal", "FixedDegree", "Shift"]
