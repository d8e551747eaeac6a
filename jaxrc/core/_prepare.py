"""What a system's `_prepare` hook takes and gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Int, PRNGKeyArray

from ._data import Dataset


class FitOptions(NamedTuple):
    key: PRNGKeyArray
    standardize: bool = False
    logits: bool = False
    """Whether the readout will give logits, and not estimates of the targets."""


class FitResult(NamedTuple):
    reservoir: Any
    """The system as the model holds it."""
    readout: Any
    status: Int[Array, ""]


Solve = Callable[[Any, Dataset, PRNGKeyArray], FitResult]
"""Runs an ordinary system on scaled training data, and fits a readout to its outputs."""
