"""The search for the smallest size whose free run stays within an error limit."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import AbstractSystem
from ._basis import Basis
from ._goal import Goal
from ._neurons import NetworkBuilder
from ._result import Coordinates
from ._validator import Validator

# The first level of jitter serves the search; the chosen size then tries them all.
_JITTERS = (0.3, 0.0)
_SEARCH_ROUNDS, _FINAL_ROUNDS, _GIVEN_ROUNDS = 2, 4, 8


class Candidate(NamedTuple):
    reservoir: AbstractSystem
    states: int
    neurons: int | None
    """`None` for a projection, which evaluates the whole original."""
    error: float
    typical_excess: float
    """The median, over stretches of the held-out rows, of what it adds to the baseline."""
    holds_outputs: bool
    """Whether its last states are the outputs."""


class SizeSearch:
    """Builds and judges candidates, and remembers the best of each size.

    Without a `builder`, only projections are available.
    """

    def __init__(
        self,
        validator: Validator,
        basis: Basis,
        builder: NetworkBuilder | None,
        goal: Goal,
        show: Callable[[str, float], None],
    ) -> None:
        self._validator, self._basis, self._builder, self._show = validator, basis, builder, show
        self._goal, self._tried_with_outputs = goal, set()
        self._best: dict[tuple[int, int | None], Candidate] = {}

    def meets(self, candidate: Candidate, share: float = 1.0) -> bool:
        """Whether a candidate adds at most this share of the tolerance to the baseline."""
        return self._goal.allows(candidate.error, share)

    def passes(self, candidate: Candidate, share: float = 1.0) -> bool:
        """Whether it does so on a typical stretch too.

        Where a few events make up most of the error, luck on those can hide a loss on all other
        rows, and a search through many candidates would find that luck.
        """
        typical = candidate.typical_excess <= share * self._goal.allowance
        return typical and self.meets(candidate, share)

    def acceptable(self) -> list[Candidate]:
        """The candidates so far that meet the tolerance."""
        return [candidate for candidate in self._best.values() if self.meets(candidate)]

    def closest(self) -> Candidate | None:
        """The candidate of least error so far."""
        return min(self._best.values(), key=lambda c: c.error, default=None)

    def projection(self, states: int) -> Candidate:
        """The original on `states` coordinates."""
        if (states, None) not in self._best:
            self._judge((self._builder or self._basis).projected(states), states, None)
        return self._best[states, None]

    def smallest_projection(self, most: int, share: float = 1.0) -> Candidate | None:
        """The passing projection of fewest states, if any of up to `most` passes."""
        most = min(most, self._basis.order)
        if most == 0:
            return constant if self.passes(constant := self.projection(0), share) else None
        states = smallest(lambda r: self.passes(self.projection(r), share), 8, most, 1 / 12)
        return None if states is None else self.projection(states)

    def network(self, states: int, neurons: int) -> Candidate:
        """A network of this size, polished until it passes or shows little promise."""
        assert self._builder is not None
        if (states, neurons) not in self._best:
            rounds = self._builder.rounds(states, neurons, _JITTERS[0])
            for reservoir in itertools.islice(rounds, _SEARCH_ROUNDS):
                candidate = self._judge(reservoir, states, neurons)
                if self.passes(candidate) or not self.passes(candidate, 5):
                    break
        return self._best[states, neurons]

    def best_network(self, states: int, neurons: int, *, given: bool = False) -> Candidate:
        """The best network of this size that a full effort finds. A `given` size gets longer."""
        assert self._builder is not None
        for jitter in _JITTERS:
            rounds = self._builder.rounds(states, neurons, jitter)
            for reservoir in itertools.islice(rounds, _GIVEN_ROUNDS if given else _FINAL_ROUNDS):
                self._judge(reservoir, states, neurons)
        if given and self.has_room_for_outputs(states):
            self.with_outputs(states, neurons)
        return self._best[states, neurons]

    def has_room_for_outputs(self, states: int) -> bool:
        """Whether so many states can hold the outputs, and a memory besides."""
        return 0 < self._basis.outputs < states

    def with_outputs(self, states: int, neurons: int) -> Candidate:
        """The best network of this size, once one that holds its outputs has been tried."""
        assert self._builder is not None
        if (states, neurons) not in self._tried_with_outputs:
            self._tried_with_outputs.add((states, neurons))
            reservoir = self._builder.with_outputs(states, neurons, _JITTERS[0])
            self._judge(reservoir, states, neurons, holds_outputs=True)
        return self._best[states, neurons]

    def smallest_with_outputs(
        self, states: int | None, neurons: int | None, most_states: int, most_neurons: int
    ) -> Candidate | None:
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

    def coordinates(self, candidate: Candidate) -> Coordinates:
        """The maps between the original's states and a candidate's."""
        return self._basis.coordinates(candidate.states, candidate.holds_outputs)

    def fewest_neurons(self, states: int, most: int) -> Candidate | None:
        """The passing network of fewest neurons, if any of up to `most` passes."""
        neurons = smallest(lambda m: self.passes(self.network(states, m)), 2 * states, most, 1 / 6)
        return None if neurons is None else self.network(states, neurons)

    def fitting_states(self, neurons: int, guess: int, most: int) -> Candidate | None:
        """A passing network of `guess` states, or else of a size near it.

        More states do not always help, since the same neurons must then reproduce more.
        """
        options = (guess, 1.25 * guess, 0.8 * guess, 1.6 * guess, 0.6 * guess)
        sizes = (max(1, min(round(option), most)) for option in options)
        return next((c for r in sizes if self.passes(c := self.network(r, neurons))), None)

    def _judge(
        self,
        reservoir: AbstractSystem,
        states: int,
        neurons: int | None,
        holds_outputs: bool = False,
    ) -> Candidate:
        validator = self._validator
        if self._builder is not None and validator.needs_lift:
            validator = validator.lifting(self._basis.coordinates(states, holds_outputs))
        error, by_stretch = validator.examine(reservoir)[0]
        excess = float(np.median(by_stretch - self._goal.baseline.by_stretch))
        candidate = Candidate(reservoir, states, neurons, error, excess, holds_outputs)
        self._best[states, neurons] = min(
            self._best.get((states, neurons), candidate),
            candidate,
            key=lambda c: (not self.meets(c), not self.passes(c), c.error + c.typical_excess),
        )
        self._show(describe(candidate), error)
        return candidate


def describe(candidate: Candidate) -> str:
    """A candidate's size in words."""
    neurons = "" if candidate.neurons is None else f" and {candidate.neurons} neurons"
    return f"{candidate.states} states{neurons}"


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
