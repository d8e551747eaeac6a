"""Fits, predictions and full-size forecasts of each library, against the CPU's in float64."""

from collections.abc import Iterator

from _contenders import Contender, Jaxrc64
from _problem import Problem, make_problem
from _trial import Effort, Trial, difference, disagreements, run_trial

from .journal import Row
from .tasks import since_start

_PENALTY = 1e-4


def prepare_trial(size: int, steps: int) -> tuple[Problem, Trial]:
    problem = make_problem(size, 10, steps, _PENALTY)
    return problem, run_trial(Jaxrc64, problem, None, Effort(1, 0, False))


def known_limit(kind: type[Contender]) -> bool:
    """Whether its fits solve normal equations in float32, which often fails."""
    return kind.dtype == "float32" and kind.package != "jaxrc"


def time_trial(
    kind: type[Contender], effort: Effort, prepared: tuple[Problem, Trial]
) -> Iterator[Row]:
    problem, reference = prepared
    start = since_start()
    trial = run_trial(kind, problem, reference.readout, effort)
    wrong = disagreements(trial, reference)
    for operation in ("fit", "predict", "forecast"):
        timing = trial.timings[operation]
        yield Row(
            f"{operation}, {problem.size:,} neurons, {problem.steps:,} steps",
            trial.label,
            difference(trial, reference, operation),
            right=operation not in wrong,
            excused=operation == "fit" and known_limit(kind),
            start=start + trial.loading,
            first=timing.first,
            best=timing.best,
            steps=problem.steps,
        )
