"""One sweep by jaxrc, by a plain scan under `vmap`, and by a peer's loop over its members."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from _contenders import Contender, Jaxrc64
from _harness import Timing, clock, repeat, start_jax
from _problem import WASHOUT, Problem, Readout, as_problem, noisy_lorenz
from _trial import FLOAT32_MARGIN, Effort
from _turns import alone

from . import plain
from .journal import Row
from .tasks import since_start
from .trials import known_limit


class Grid(NamedTuple):
    size: int
    steps: int
    axes: tuple[int, int, int, int]
    """How many spectral radii, input scales, seeds and penalties it has."""

    def points(self) -> dict[str, list[float]]:
        return {
            "spectral_radius": np.linspace(0.3, 1, self.axes[0]).tolist(),
            "input_scale": np.geomspace(0.1, 1, self.axes[1]).tolist(),
        }

    def penalties(self) -> np.ndarray:
        return np.geomspace(1e-4, 10, self.axes[3])


class Member(NamedTuple):
    """One model, by its place among the flattened scores, as the CPU fits it in float64."""

    index: int
    problem: Problem
    readout: Readout
    score: float


class Study(NamedTuple):
    grid: Grid
    reservoirs: list[Problem]
    sampled: list[Member]


def prepare_sweep(grid: Grid, sample: int) -> Study:
    """Every reservoir of the sweep, and `sample` fitted models from all over it."""
    start_jax("float64")
    import jaxrc

    train, test = np.split(noisy_lorenz(grid.steps + 2), [grid.steps * 4 // 5 + 1])
    keys, penalties = jax.random.split(jax.random.key(0), grid.axes[2]), grid.penalties()
    build = partial(jaxrc.ESN, 1, grid.size)
    reservoirs = [
        as_problem(build(spectral_radius=radius, input_scale=scale, key=key), train, test, 0)
        for radius, scale, key in itertools.product(*grid.points().values(), keys)
    ]
    sampled = []
    for index in np.random.default_rng(0).permutation(math.prod(grid.axes))[:sample]:
        which, penalty = divmod(index, len(penalties))
        problem = dataclasses.replace(reservoirs[which], penalty=float(penalties[penalty]))
        readout, score, _ = _fit_and_score(Jaxrc64, problem, None)
        sampled.append(Member(int(index), problem, Readout(*map(np.asarray, readout)), score))
    return Study(grid, reservoirs, sampled)


def _fit_and_score(
    kind: type[Contender], problem: Problem, reference: Readout | None
) -> tuple[Readout, float, float]:
    """The readout, its test NRMSE, and the seconds for both. Making the reservoir is not timed."""
    contender = kind(problem, reference)
    readout, fitting = clock(contender.fit)
    outputs, predicting = clock(contender.calls(readout)["predict"])
    targets = problem.test[1 + WASHOUT :]
    error = np.sqrt(np.mean((np.asarray(outputs)[WASHOUT:] - targets) ** 2)) / targets.std()
    return readout, float(error), fitting + predicting


def _row(study: Study, label: str, scores: Any, start: float, timing: Timing) -> Row:
    grid, expected = study.grid, [member.score for member in study.sampled]
    gap = float(np.abs(np.asarray(scores) / expected - 1).max())
    case = f"{math.prod(grid.axes):,} models, {grid.size:,} neurons, {grid.steps:,} steps"
    return Row(case, label, gap, gap <= FLOAT32_MARGIN, False, start, timing.first, timing.best)


def _time_all(study: Study, label: str, sweep: Callable[[], Any], effort: Effort) -> Row:
    start = since_start()
    scores, timing = repeat(sweep, effort.repeats, effort.patience)
    chosen = np.asarray(scores).ravel()[[member.index for member in study.sampled]]
    return _row(study, label, chosen, start, timing)


def time_sweep(effort: Effort, study: Study) -> Iterator[Row]:
    """jaxrc alone is charged for drawing the reservoirs."""
    import jaxrc

    grid, train, test = study.grid, study.reservoirs[0].train, study.reservoirs[0].test
    options: dict[str, Any] = {"key": jax.random.key(0), "seeds": grid.axes[2], "washout": WASHOUT}
    options |= {"penalties": grid.penalties(), "validation": (test[:-1], test[1:])}
    data = partial(jaxrc.ESN, 1, grid.size), grid.points(), train[:-1], train[1:]

    def sweep() -> Any:
        return jaxrc.sweep(*data, standardize=False, **options).scores

    yield _time_all(study, "jaxrc, float32", sweep, effort)


def time_plain_sweep(kind: type[Contender], effort: Effort, study: Study) -> Iterator[Row]:
    problems = study.reservoirs
    links = max(np.diff(problem.A.indptr).max() for problem in problems)
    networks = jax.tree.map(lambda *a: np.stack(a), *(plain.as_network(p, links) for p in problems))
    data = jax.device_put((networks, problems[0].train, problems[0].test, study.grid.penalties()))
    row = _time_all(study, f"{kind.name}, {kind.dtype}", partial(plain.sweep, *data), effort)
    yield row._replace(excused=known_limit(kind))


def time_loop(kind: type[Contender], study: Study) -> Iterator[Row]:
    """Each model that is not timed counts at the median warm time of those that are."""
    sampled, models = study.sampled, math.prod(study.grid.axes)
    kind(sampled[0].problem, sampled[0].readout)  # It imports the library.
    start = since_start()
    fits = (_fit_and_score(kind, member.problem, member.readout) for member in sampled)
    first = next(fits)
    with alone():
        _, scores, seconds = zip(first, *fits, strict=True)
    usual = float(np.median(seconds[1:]))
    timing = Timing(sum(seconds) + usual * (models - len(sampled)), usual * models)
    label = f"{kind.name}, {kind.dtype}, from {len(sampled)} models"
    yield _row(study, label, scores, start, timing)._replace(excused=known_limit(kind))
