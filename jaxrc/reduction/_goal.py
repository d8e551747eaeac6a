"""What a reduction must reach, in numbers and in words."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from .._checks import warn
from .._padding import to_device
from .._progress import progress


class Score(NamedTuple):
    """An error on the held-out rows, and on each of a few stretches of them. Lower is better.

    It is the NRMSE, or for a closed loop minus the valid time, with a stretch for each start.
    """

    error: float
    by_stretch: Float[np.ndarray, "*stretches"]


PERFECT = Score(0.0, np.zeros(()))


class Goal(NamedTuple):
    """The original's score, and the tolerance: an NRMSE, or a share of a `closed` loop's time."""

    baseline: Score
    tolerance: float
    closed: bool

    @property
    def allowance(self) -> float:
        """How much a candidate may add to the baseline's score."""
        return self.tolerance * (-self.baseline.error if self.closed else 1)

    def allows(self, error: float, share: float = 1.0) -> bool:
        """Whether `error` adds at most this share of the allowance."""
        return error <= self.baseline.error + share * self.allowance

    def describe(self, error: float) -> str:
        """A score in words."""
        if self.closed:
            return f"the valid time is {max(0, -error):.4g} steps"
        return f"the error is {error:.3g}"

    @property
    def limit(self) -> str:
        """The limit in words."""
        if self.closed:
            loss = f"{100 * self.tolerance:.3g}%"
            return (
                f"the tolerated loss of {loss} of the original's {-self.baseline.error:.4g} steps"
            )
        return f"the baseline {self.baseline.error:.3g} plus the tolerance {self.tolerance:.3g}"

    def measures(self, error: float, dtype: np.dtype) -> dict[str, Float[Array, ""]]:
        """The measured fields of a `Reduction`."""
        fields = {"error": error, "baseline": self.baseline.error}
        if self.closed:
            kept, whole = max(0, -error), -self.baseline.error
            fields = dict(
                error=1 - kept / whole, baseline=0, valid_time=kept, baseline_valid_time=whole
            )
        return {name: to_device(value, dtype) for name, value in fields.items()}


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


@contextlib.contextmanager
def candidate_bar(goal: Goal) -> Iterator[Callable[[str, float], None]]:
    """A progress bar, and the function that tells it a candidate's size and error."""
    with progress(None, "Reducing", "candidates") as bar:

        def show(size: str, error: float) -> None:
            bar.set_postfix_str(f"{size}: {goal.describe(error)}", refresh=False)
            bar.update()

        yield show
