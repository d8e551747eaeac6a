"""Matrices that know their structure."""

from ._base import AbstractOperator
from ._dense import Dense
from ._sparse import FixedDegree

__all__ = ["AbstractOperator", "Dense", "FixedDegree"]
