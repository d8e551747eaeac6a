"""What a search for a whole model returns."""

import dataclasses
from typing import Any

from .._candidates import Candidates
from .._text import outline


@dataclasses.dataclass(frozen=True, repr=False)
class Selection:
    """The chosen model, and what it was chosen from.

    Attributes:
        model: The winner, fitted on all rows. It saves and loads.
        error: Its error on the validation data, before it was fitted on those too.
        baseline: That of the best plain baseline.
        settings: What was chosen.
        candidates: A table of all that was tried, baselines included.
    """

    model: Any
    error: float
    baseline: float
    settings: dict[str, Any]
    candidates: Candidates

    def __repr__(self) -> str:
        rows = {"error": self.error, "baseline": self.baseline} | self.settings
        return outline(f"Selection(from {len(self.candidates)} candidates)", **rows)
