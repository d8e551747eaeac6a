"""Networks with a linear core: several starts race, and the winner is refined on its free run."""

import operator
from collections.abc import Callable

import numpy as np

from ..families import ESN
from ..refinement import (
    MOST_WEIGHTS,
    Descent,
    SmallNetwork,
    count_weights,
    race,
    random_network,
    well_scaled,
    with_readout,
)
from ._basis import Basis
from ._data import ReductionData
from ._neurons import NetworkBuilder
from ._padded import resized_network

ONE_STEP, _RANDOM = "one-step fit", "random weights"
# Beyond this many outputs, their sensitivities cost more than the network's.
_MOST_OUTPUTS = 16
# A size of this many weights gets every step. A larger one gets fewer, and one too large for
# second-order steps is filled with a network of this size.
_USUAL_WEIGHTS = 750
_MOST_RADIUS = 0.995
_STEPS, _HEAT, _FINAL = 130, 5, 70
# A refinement gains about a factor of ten after its race.
HOPELESS = 30
# Ratios of errors: of a finalist that drops out halfway, and over a winner's last steps.
_BEHIND, _GAINING = 1.7, 0.88


_score = operator.attrgetter("score")


class CoreBuilder:
    """Builds networks whose first `states` neurons are linear."""

    def __init__(
        self, builder: NetworkBuilder, basis: Basis, data: ReductionData, seed: int
    ) -> None:
        self._builder, self._basis, self._rng = builder, basis, np.random.default_rng(seed)
        self._data, self._objective, self._restarts = data, data.objective(), False
        self._inputs, self._outputs = data.runs[0].inputs.shape[1], data.targets.shape[1]
        self._winners: dict[tuple[int, int], Descent] = {}

    def weights(self, states: int, neurons: int) -> int:
        return count_weights(states, self._inputs, neurons - states, self._outputs)

    def serves(self, states: int, neurons: int) -> bool:
        """Whether there is room for a core."""
        return 0 < states <= neurons and self._outputs <= _MOST_OUTPUTS

    def use_restarts(self) -> None:
        """Drop the winners so far, and fit in pieces from now on: a network did not forget."""
        if not self._restarts:
            self._objective, self._restarts = self._data.objective(restarts=True), True
            self._winners.clear()

    def has_dropped(self, runner: Descent) -> bool:
        return runner.objective is not self._objective

    def winner(
        self, states: int, neurons: int, rival: ESN | None, tick: Callable[[], object]
    ) -> Descent | None:
        """The best of several starts after a few steps; `None` if it is far behind the `rival`."""
        if (key := (states, neurons)) in self._winners:
            return self._winners[key]
        if self.weights(states, neurons) > MOST_WEIGHTS:
            while self.weights(states, neurons) > _USUAL_WEIGHTS and states > 1:
                states, neurons = states - 1, neurons * (states - 1) // states
            if self.weights(states, neurons) > MOST_WEIGHTS:
                return None
        runners, bar = self._starts(states, neurons - states), np.inf
        if rival is not None:
            network = SmallNetwork.of(rival, np.zeros((self._outputs, rival.output_size + 1)))
            other = self._runner(network, f"{ONE_STEP}, refined", 1e-14)
            bar = other.score
            if network.leak is not None and network.learning().sum() <= 2 * _USUAL_WEIGHTS:
                runners.append(other)
        self._winners[key] = best = race(runners, self._share(states, neurons, _HEAT), tick)
        if not best.score < HOPELESS * bar:
            return None
        # A projection leads early and often stalls, so the best random start gets a longer chance.
        drawn = min((own for own in runners if own.label == _RANDOM), key=_score)
        if rival is not None:
            finalists = [best, drawn if drawn is not best else sorted(runners, key=_score)[1]]
            for steps in (_FINAL // 2, _FINAL):
                for own in finalists:
                    own.advance(self._share(states, neurons, steps) - own.steps, tick=tick)
                bar = _BEHIND * min(map(_score, finalists))
                finalists = [own for own in finalists if not own.score > bar]
            self._winners[key] = best = min(finalists, key=_score)
        return best

    def steps(self, runner: Descent) -> int:
        """How many a winner may take in all."""
        return self._share(runner.best.states, runner.best.states + runner.best.hidden, _STEPS)

    def finish(self, runner: Descent, tick: Callable[[], object]) -> None:
        """Take those steps, and half as many again if the last of them still gained much."""
        if (left := self.steps(runner) - runner.steps) > 0:
            before = runner.advance(left - (last := self.steps(runner) // 3), tick=tick).score
            if runner.advance(min(left, last), tick=tick).score < _GAINING * before:
                runner.advance(self.steps(runner) // 2, tick=tick)

    def network(self, runner: Descent, states: int, neurons: int) -> ESN:
        """Its best network at this size, on well-scaled states, in the original's precision."""
        network = runner.best
        sampled = self._basis.run(network.as_esn(self._basis.dtype))
        if np.isfinite(sampled).all():
            network = well_scaled(network, sampled, self._basis.inputs)
        return resized_network(network.as_esn(self._basis.dtype), states, neurons)

    def _share(self, states: int, neurons: int, steps: int) -> int:
        share = (_USUAL_WEIGHTS / self.weights(states, neurons)) ** 2
        return round(steps * np.clip(share, 0.3, 1))

    def _starts(self, states: int, hidden: int) -> list[Descent]:
        rng, builder = self._rng, self._builder
        linear = builder.linear_core(states, 0, self._outputs).within(_MOST_RADIUS)
        starts = [("projection", builder.linear_core(states, hidden, self._outputs))]
        starts += [("projection, new neurons", linear.grown(states, hidden, rng))]
        sizes = states, self._inputs, hidden, self._outputs, linear.activation
        starts += [(_RANDOM, random_network(*sizes, rng)) for _ in range(2)]
        smaller = [
            runner
            for runner in self._winners.values()
            if runner.best.leak is None
            and runner.best.states <= states
            and runner.best.hidden <= hidden
        ]
        if smaller:
            last = min(smaller, key=_score)
            starts.append((last.label, last.best.grown(states, hidden, rng)))
        return [self._runner(network, label) for label, network in starts]

    def _runner(self, network: SmallNetwork, label: str, penalty: float = 1e-5) -> Descent:
        network = with_readout(self._objective, network, penalty)
        return Descent(self._objective, network, self._rng, label)
