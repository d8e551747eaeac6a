"""The search for the smallest size whose free run stays within an error limit."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import equinox as eqx
import numpy as np

from ..core import AbstractSystem
from ..families import ESN
from ._basis import Basis
from ._cores import HOPELESS, ONE_STEP, CoreBuilder
from ._goal import Goal, Score
from ._log import Log, cost_of
from ._neurons import NetworkBuilder
from ._result import Coordinates
from ._validator import Validator

# The first level of jitter serves the search; the chosen size then tries them all.
_JITTERS = (0.3, 0.0)
_SEARCH_ROUNDS, _FINAL_ROUNDS, _GIVEN_ROUNDS = 2, 4, 8
_PROJECTION, _WITH_OUTPUTS = "projection of all neurons", f"{ONE_STEP}, with output states"
_ON_SAMPLES = _PROJECTION, ONE_STEP, _WITH_OUTPUTS
_JUDGED_EVERY = 15


class Trial(NamedTuple):
    reservoir: AbstractSystem
    states: int
    neurons: int | None
    """`None` for a projection, which evaluates the whole original."""
    score: Score
    typical_excess: float
    """The median, over stretches of the held-out rows, of what it adds to the baseline."""
    method: str
    safe: bool
    """Whether its outputs at rest lie within the targets' range."""

    @property
    def error(self) -> float:
        return self.score.error

    @property
    def holds_outputs(self) -> bool:
        """Whether its last states are the outputs."""
        return self.method == _WITH_OUTPUTS

    @property
    def is_refined(self) -> bool:
        """Whether its states have left the balanced coordinates."""
        return self.method not in _ON_SAMPLES


class SizeSearch:
    """Builds and judges candidates, and remembers the best of each size.

    Without a `builder`, only projections are available, and without `cores` no refinements.
    """

    def __init__(
        self,
        validator: Validator,
        basis: Basis,
        builder: NetworkBuilder | None,
        cores: CoreBuilder | None,
        goal: Goal,
        log: Log,
    ) -> None:
        self._validator, self._basis, self._builder, self._log = validator, basis, builder, log
        self.cores = cores
        self._goal, self._fitted, self._tried_with_outputs = goal, set(), set()
        self._best: dict[tuple[int, int | None], Trial] = {}

    def meets(self, candidate: Trial, share: float = 1.0) -> bool:
        """Whether a candidate adds at most this share of the tolerance to the baseline."""
        return self._goal.allows(candidate.score, share)

    def passes(self, candidate: Trial, share: float = 1.0) -> bool:
        """Whether it does so on a typical stretch too.

        Where a few events make up most of the error, luck on those can hide a loss on all other
        rows, and a search through many candidates would find that luck.
        """
        typical = candidate.typical_excess <= share * self._goal.allowance
        return typical and self.meets(candidate, share)

    def acceptable(self) -> list[Trial]:
        """The candidates so far that meet the tolerance."""
        return [candidate for candidate in self._best.values() if self.meets(candidate)]

    def closest(self) -> Trial | None:
        """The candidate of least error so far."""
        return min(self._best.values(), key=lambda c: c.error, default=None)

    def projection(self, states: int) -> Trial:
        """The original on `states` coordinates."""
        if (states, None) not in self._best:
            self._judge((self._builder or self._basis).projected(states), states, None, _PROJECTION)
        return self._best[states, None]

    def smallest_projection(self, most: int, share: float = 1.0) -> Trial | None:
        """The passing projection of fewest states, if any of up to `most` passes."""
        most = min(most, self._basis.order)
        if most == 0:
            return constant if self.passes(constant := self.projection(0), share) else None
        states = smallest(lambda r: self.passes(self.projection(r), share), 8, most, 1 / 12)
        return None if states is None else self.projection(states)

    def network(self, states: int, neurons: int, most_rounds: int = _SEARCH_ROUNDS) -> Trial:
        """A network of this size, polished until it passes or shows little promise."""
        assert self._builder is not None
        if (states, neurons) not in self._fitted:
            self._fitted.add((states, neurons))
            rounds = self._builder.rounds(states, neurons, _JITTERS[0])
            for reservoir in itertools.islice(rounds, most_rounds):
                candidate = self._judge(reservoir, states, neurons)
                if self.passes(candidate) or not self.passes(candidate, 5):
                    break
        return self._best[states, neurons]

    def best_network(self, states: int, neurons: int, *, given: bool = False) -> Trial:
        """The best network of this size that a full effort finds. A `given` size gets longer."""
        assert self._builder is not None
        for jitter in _JITTERS:
            rounds = self._builder.rounds(states, neurons, jitter)
            for reservoir in itertools.islice(rounds, _GIVEN_ROUNDS if given else _FINAL_ROUNDS):
                self._judge(reservoir, states, neurons)
        if given and self.has_room_for_outputs(states):
            self.with_outputs(states, neurons)
        return self._best[states, neurons]

    def refined(self, states: int, neurons: int, *, fully: bool = False) -> Trial | None:
        """The best network of this size after a race, and a refinement until it passes or stalls.

        One that is refined `fully` goes on, and has the best of this size so far for a rival.
        """
        known, cores = self._best.get((states, neurons)), self.cores
        if cores is None or not cores.serves(states, neurons):
            return known
        rival = known.reservoir if known is not None and fully else None
        runner = cores.winner(states, neurons, cast(ESN | None, rival), self._log.tick)
        if runner is None:
            return known
        while True:
            before, left = runner.score, cores.steps(runner) - runner.steps
            if fully:
                cores.finish(runner, self._log.tick)
            else:
                runner.advance(min(left, _JUDGED_EVERY), tick=self._log.tick)
            trial = self._judge(
                cores.network(runner, states, neurons), states, neurons, runner.label
            )
            if cores.has_dropped(runner):
                return self.refined(states, neurons, fully=fully)
            # A search goes on only if the present rate of progress would get there in time.
            limit = self._goal.baseline.error + self._goal.allowance
            rate = (runner.score / before) ** (left / _JUDGED_EVERY) if 0 < before < np.inf else 1
            slow = rate > 0.9 if self._goal.closed else rate * trial.error > limit or rate == 1
            if fully or slow or self.passes(trial, 0.5):
                return trial

    def lacks_precision(self, trial: Trial) -> bool:
        """Whether the original is many times more exact, as on data without noise."""
        return self._goal.closed or trial.error > 5 * self._goal.baseline.error

    def is_hopeless(self, trial: Trial) -> bool:
        """Whether it is so far from passing that no refinement of a few more states would."""
        if self._goal.closed:
            return self._goal.error(trial.score) > 0.5 + self._goal.tolerance / 2
        return trial.error > HOPELESS * (self._goal.baseline.error + self._goal.allowance)

    def has_room_for_outputs(self, states: int) -> bool:
        """Whether so many states can hold the outputs, and a memory besides."""
        return 0 < self._basis.outputs < states

    def with_outputs(self, states: int, neurons: int) -> Trial:
        """The best network of this size, once one that holds its outputs has been tried."""
        assert self._builder is not None
        if (states, neurons) not in self._tried_with_outputs:
            self._tried_with_outputs.add((states, neurons))
            reservoir = self._builder.with_outputs(states, neurons, _JITTERS[0])
            self._judge(reservoir, states, neurons, _WITH_OUTPUTS)
        return self._best[states, neurons]

    def smallest_with_outputs(
        self, states: int | None, neurons: int | None, most_states: int, most_neurons: int
    ) -> Trial | None:
        """A passing network that holds its outputs, as small as may be in the sizes left open."""
        outputs = self._basis.outputs
        if not self.has_room_for_outputs(states or most_states):
            return None

        def suited(neurons: int) -> int:
            return states or min(outputs + max(1, neurons // 3), most_states)

        def passes(states: int, neurons: int) -> bool:
            return self.passes(self.with_outputs(states, neurons))

        count = neurons or smallest(lambda m: passes(suited(m), m), 64, most_neurons, 1 / 6)
        if count is None or not passes(enough := suited(count), count):
            return None
        if states is None:
            most = enough - outputs
            enough = outputs + (
                smallest(lambda r: passes(outputs + r, count), 4, most, 1 / 4) or most
            )
        return self.with_outputs(enough, count)

    def started(self, candidate: Trial) -> tuple[AbstractSystem, Coordinates]:
        """A candidate, and the maps between the original's states and its own.

        If the original was left in the middle of a series, as an imported model is, so is it.
        """
        if candidate.is_refined:
            maps = self._basis.regressed(cast(ESN, candidate.reservoir))
        else:
            maps = self._basis.coordinates(candidate.states, candidate.holds_outputs)
        original, reservoir = self._basis.reservoir, cast(Any, candidate.reservoir)
        if isinstance(original, ESN) and original.x0 is not None and original.E is None:
            return eqx.tree_at(lambda own: own.x0, reservoir, maps.project(original.x0)), maps
        return reservoir, self._basis.starting_at(maps, np.asarray(reservoir.x0))

    def fewest_neurons(self, states: int, most: int) -> Trial | None:
        """The passing network of fewest neurons, if any of up to `most` passes."""
        neurons = smallest(lambda m: self.passes(self.network(states, m)), 2 * states, most, 1 / 6)
        return None if neurons is None else self.network(states, neurons)

    def fitting_states(self, neurons: int, guess: int, most: int) -> Trial | None:
        """A passing network of `guess` states, or else of a size near it.

        More states do not always help, since the same neurons must then reproduce more.
        """
        options = (guess, 1.25 * guess, 0.8 * guess, 1.6 * guess, 0.6 * guess)
        sizes = (max(1, min(round(option), most)) for option in options)
        return next((c for r in sizes if self.passes(c := self.network(r, neurons))), None)

    def _judge(
        self, reservoir: AbstractSystem, states: int, neurons: int | None, method: str = ONE_STEP
    ) -> Trial:
        """Score a candidate from rest, and give the best of its size."""
        validator = self._validator
        if self._builder is not None and validator.needs_lift:
            validator = validator.lifting(self._basis.coordinates(states, method == _WITH_OUTPUTS))
        # A projection keeps an initial state that is scored, for want of a washout, or was chosen.
        chosen = isinstance(original := self._basis.reservoir, ESN) and original.x0 is not None
        rests = method != _PROJECTION or not (validator.data.sampled.used[0] or chosen)
        moving, reservoir = reservoir, validator.at_rest(reservoir) if rests else reservoir
        score, readout, forgets = validator.judge(reservoir)
        safe = validator.starts_in_range(reservoir, readout)
        doubted = not self._goal.allows(score, float(method == _PROJECTION))
        if rests and method in _ON_SAMPLES and doubted:
            # What was fitted on the sampled states alone may not find its way there from rest.
            other = validator.judge(moving)[0]
            if other.error < score.error - abs(other.error) / 10:
                reservoir, score = moving, other
        excess = float(np.median(score.by_stretch - self._goal.baseline.by_stretch))
        trial = Trial(reservoir, states, neurons, score, excess, method, safe)
        if self.cores is not None and trial.is_refined and not forgets:
            self.cores.use_restarts()
        self._best[states, neurons] = best = min(
            self._best.get((states, neurons), trial),
            trial,
            key=lambda c: (
                not self.meets(c),
                not c.safe and self.meets(c),
                not self.passes(c),
                c.error + c.typical_excess,
            ),
        )
        cost = cost_of(best.reservoir, validator.data.targets.shape[1])
        self._log.add(best.method, states, neurons, cost, best.score)
        return best


def smallest(passes: Callable[[int], bool], first: int, most: int, step: float) -> int | None:
    """A passing size from 1 to `most` within the fraction `step` of one that fails.

    Doubles from `first`, then bisects.
    """
    if most < 1:
        return None
    low, high = 0, min(first, most)
    while not passes(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > max(1, step * high):
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
