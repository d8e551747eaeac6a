"""What a reduction must reach, in numbers and in words."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._checks import warn
from .._padding import to_device


class Score(NamedTuple):
    """An error on the held-out rows, and on each of a few stretches of them. Lower is better.

    It is the NRMSE, or for a closed loop minus the valid time, with a stretch for each start.
    """

    error: float
    by_stretch: Float[np.ndarray, "*stretches"]
    by_output: Float[np.ndarray, "*outputs"]
    """A closed loop has one valid time for all."""


PERFECT = Score(0.0, np.zeros(()), np.zeros(()))


class Goal(NamedTuple):
    """The original's score, and the tolerance: an NRMSE, or a share of a `closed` loop's time."""

    baseline: Score
    tolerance: float
    closed: bool

    @property
    def allowance(self) -> float:
        """How much a candidate may add to the baseline's score."""
        return self.tolerance * (-self.baseline.error if self.closed else 1)

    def excess(self, score: Score) -> float:
        """The most that `score` adds to the baseline's, on any output."""
        return float(np.max(score.by_output - self.baseline.by_output))

    def allows(self, score: Score, share: float = 1.0) -> bool:
        """Whether `score` adds at most this share of the allowance, on every output."""
        return self.excess(score) <= share * self.allowance

    def describe(self, score: Score) -> str:
        """A score in words."""
        if self.closed:
            return f"the valid time is {max(0, -score.error):.4g} steps"
        if score.by_output.size == 1:
            return f"the error is {score.error:.3g}"
        full = np.broadcast_to(self.baseline.by_output, score.by_output.shape)
        worst = int(np.argmax(score.by_output - full))
        own = score.by_output[worst]
        return f"the error is {own:.3g} on output {worst}, against {full[worst]:.3g}"

    def error(self, score: Score) -> float:
        """The NRMSE, or the share of the valid time that is lost."""
        return 1 - max(0, -score.error) / -self.baseline.error if self.closed else score.error

    @property
    def limit(self) -> str:
        """The limit in words."""
        if self.closed:
            loss = f"{100 * self.tolerance:.3g}%"
            return (
                f"the tolerated loss of {loss} of the original's {-self.baseline.error:.4g} steps"
            )
        value = f" {self.baseline.error:.3g}" if self.baseline.by_output.size == 1 else ""
        return f"the baseline{value} plus the tolerance {self.tolerance:.3g}"

    def measures(self, score: Score, outputs: int, dtype: np.dtype) -> dict[str, Any]:
        """The measured fields of a `Reduction`."""
        fields = {"error": self.error(score), "baseline": self.error(self.baseline)}
        if self.closed:
            fields |= dict(
                valid_time=max(0, -score.error), baseline_valid_time=-self.baseline.error
            )
        else:
            both = (np.broadcast_to(own.by_output, outputs) for own in (score, self.baseline))
            fields |= dict(zip(("errors", "baselines"), both, strict=True))
        return {name: to_device(np.array(value), dtype) for name, value in fields.items()}


def check_baseline(baseline: Score, horizon: int | None) -> None:
    """Raise or warn if the original's score cannot show a loss."""
    if not np.isfinite(baseline.error):
        raise ValueError("`model` has no finite error on these inputs: it diverges on them.")
    if horizon is None:
        return
    if baseline.error == 0:
        raise ValueError(
            "No forecast of `model` in the validation rows is valid for even one step, so "
            "there is no valid time to keep. Errors count in the targets' spread over "
            f"`horizon`, which is {horizon}: raise it, or leave it out."
        )
    capped = int(np.sum(-baseline.by_stretch == horizon))
    if 4 * capped > len(baseline.by_stretch):
        warn(
            f"{capped} of the original's {len(baseline.by_stretch)} forecasts are still valid "
            f"at the `horizon` of {horizon} steps, so a loss of valid time beyond that "
            "goes unseen. Raise `horizon` if later steps matter."
        )
