"""The search for a plant's model: linear orders first, and then neurons and states as they pay."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ..core import Dataset
from ..refinement import (
    MOST_WEIGHTS,
    Descent,
    Objective,
    Role,
    SmallNetwork,
    at_rest,
    free_run,
    gap_from_rest,
    race,
    random_network,
    settling_rows,
    well_scaled,
    with_readout,
    with_restarts,
)
from ._committee import with_surrogates
from ._linear import leading, modal

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_HIDDEN = (0, 4, 8, 16, 24)
# Above this many states, a modal basis saves the weights that a change of basis would repeat.
_DENSE_STATES = 12
# Up to this order every linear model is refined, and may become an integrator.
_SHORT_ORDER = 4
# The lengths of multiple shooting's windows.
_WINDOWS = (64, 512, 4096)
# A start whose NRMSE is below this follows the record already.
_SHOT = 0.02
# A larger model must lower the error by this share, or the search turns elsewhere.
_GAIN = 0.03
NEGLIGIBLE = 3e-4
"""A difference in NRMSE that is not worth a larger model."""
# With fewer rows than this for each weight, a committee of networks teaches the winner.
_ROWS_PER_WEIGHT, _MEMBERS = 40, 8
# In the targets' deviations.
_RUNAWAY = 10
# A run from rest may begin this many of the targets' deviations away from a fit.
_SPAN = 3
# Work is counted in multiply-adds. A step on a long record uses only as many rows as this allows.
_STEP_WORK, _ROW_WORK, _FIXED_WORK = 2e10, 2e4, 2e8


class Fitted(NamedTuple):
    """A network for standardised targets, with the initial states of the whole series."""

    method: str
    network: SmallNetwork
    starts: list[np.ndarray]
    errors: np.ndarray | float = math.nan
    """The NRMSE of each output, or one for all."""

    @property
    def error(self) -> float:
        return float(np.mean(self.errors))

    def is_near(self, other: "Fitted", share: float) -> bool:
        """Whether no output is worse by more than this share. A noisy one must not hide another."""
        return bool(np.all(self.errors <= (1 + share) * np.asarray(other.errors) + NEGLIGIBLE))

    @property
    def size(self) -> tuple[int, int]:
        return self.network.states, self.network.hidden


class Growth:
    """Refines networks while a budget of candidates and of work lasts. `fitted` holds them all."""

    def __init__(
        self,
        objective: Objective,
        data: Dataset,
        rest: np.ndarray,
        most_states: int,
        candidates: int,
        work: float,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> None:
        self._objective, self._orders = objective, [n for n in ORDERS if n < most_states]
        self._orders.append(most_states)
        self._candidates, self._work, self._spent = candidates, work, 0.0
        self._data, self._rest, self._rng, self._tick = data, rest, rng, tick
        self._longest = max(own.roles.shape[1] for own in objective.windows if own.free)
        self._neutral = 1 + 1 / (objective.count(Role.FITTED) + objective.count(Role.HELD_OUT))
        """The spectral radius of an integrator: it may grow e-fold over the whole record."""
        self.fitted: list[Fitted] = []

    def has_room(self, share: float = 1.0) -> bool:
        return len(self.fitted) < share * self._candidates and self._spent < share * self._work

    @property
    def best(self) -> Fitted:
        return min(self.fitted, key=_error)

    def start(
        self, method: str, network: SmallNetwork, starts: list[np.ndarray] | None = None
    ) -> Fitted:
        """A network as it is."""
        starts = starts or self._objective.starts(network)
        errors = _suited(self._objective, network).errors(network, starts)
        return Fitted(method, network, starts, errors.scores)

    def _run_through(self, method: str, network: SmallNetwork) -> Fitted:
        """A linear model as it is. If that helps, each window begins where the record leads it."""
        data, starts = self._data, self._objective.starts(network)
        plain = self.start(method, network, starts)
        if network.radius >= 1:
            return plain
        z = free_run(network, network.start[None], data.inputs[None])[0]
        z = np.where(data.positions[:, None] > 0, np.roll(z, 1, 0), network.start)
        pairs = zip(self._objective.windows, starts, strict=True)
        led = [z[list(own.firsts)] if own.firsts else start for own, start in pairs]
        return min(plain, self.start(method, network, led), key=_error)

    def try_orders(self, models: list[tuple[str, SmallNetwork, bool]]) -> None:
        """Refine the best linear model of each order. Those that are flagged may be cut to it."""
        least = min((self._run_through(method, own) for method, own, _ in models), key=_error)
        given = {own.states for _, own, cut in models if not cut and own.states <= self._orders[-1]}
        for n in sorted({*self._orders, *given}):
            before = self.best if self.fitted else least._replace(errors=math.inf)
            short = [
                self.start(method, own)
                for method, own, cut in models
                if not cut and own.states == n
            ]
            start = self.start if n <= _SHORT_ORDER else self._run_through
            longer = (
                start(method, leading(own, n))
                for method, own, cut in models
                if cut and own.states >= n
            )
            # A short ARX model may be unstable as it is, and the best after multiple shooting.
            starts = [*short, *sorted(longer, key=_error)[:1]]
            if n > _SHORT_ORDER:
                # A high order is worth its refinement only if it is about to be the best.
                starts = [own for own in starts if own.is_near(least, 2)]
                starts = [own for own in starts if own.error < 1.5 * before.error]
            # The last of a small budget is kept for an order far better than the others.
            far_better = not before.is_near(least, 1) and any(a.is_near(least, 1) for a in starts)
            if not self.fitted or self.has_room(1 if far_better else 0.5):
                self.refine(starts, 20)
            if n > 2 and before.is_near(self.best, _GAIN) and before.is_near(least, _GAIN):
                break

    def grow(self) -> None:
        """Add neurons or states to the best small network, until neither pays."""
        current = smallest_near(self.fitted, 0.1)
        failures = 0
        while self.has_room() and failures < 2:
            (n, k), found = current.size, []
            sizes = [(n, next((more for more in _HIDDEN if more > k), k))]
            sizes += [(more, k) for more in self._orders if more > n and k][:1]
            for size in sizes:
                if size != current.size and self.has_room():
                    found += self.refine(
                        self._grown(current, *size, 3 if size[0] <= _DENSE_STATES else 1), 60
                    )
            if not any(map(math.isfinite, map(_error, found))):
                return
            best, current = self.best, min(found, key=_error)
            earlier = min(self.fitted[: -len(found)], key=_error)
            failures = failures + 1 if earlier.is_near(best, _GAIN) else 0

    def refine(self, starts: list[Fitted], steps: int) -> list[Fitted]:
        """Race these starts of one size, and keep the winner after up to so many steps."""
        runners = [self._runner(self._shot(start)) for start in starts]
        runners = [runner for runner in runners if runner.size <= MOST_WEIGHTS]
        if not runners:
            return []
        winner = race(runners, 5, self._tick)
        self._spent += sum(
            runner.steps * self._cost(runner.objective, runner.best) for runner in runners
        )
        cost, before = self._cost(winner.objective, winner.best), winner.steps
        winner.advance(min(steps, max(int((self._work - self._spent) / cost), 3)), 12, self._tick)
        self._spent += (winner.steps - before) * cost
        found = self.start(winner.label, winner.best, winner.starts)
        if found.network.hidden and not self._is_tame(found.network, found.starts, self._objective):
            found = found._replace(errors=math.inf)
        self.fitted.append(found)
        return [found]

    def linear_on_all_rows(self, whole: Objective, rival: Fitted, share: float) -> Fitted | None:
        """A linear model of low order that, fitted on all rows, is as good as `rival`.

        A record may show its plant's dynamics only once, as a step test does, and that may be in
        the held-out rows. The errors are raised by Akaike's final prediction error.
        """
        rows = whole.count(Role.FITTED) * len(whole.shift)
        for own in self.fitted:
            if own.network.hidden or own.network.states > _SHORT_ORDER:
                continue
            start = own._replace(starts=_moved(own.starts, self._objective, whole))
            descent = self._runner(start, whole)
            descent.advance(self._final_steps(whole, own.network, 30), 3, self._tick)
            free = descent.size + sum(z.size for z in descent.starts)
            errors = descent.errors.scores * ((rows + free) / max(rows - free, 1)) ** 0.5
            starts = _moved(descent.starts, whole, self._objective)
            if (found := Fitted(own.method, descent.best, starts, errors)).is_near(rival, share):
                return found
        return None

    def _final_steps(self, whole: Objective, network: SmallNetwork, most: int) -> int:
        return int(np.clip(0.15 * self._work / self._cost(whole, network), 3, most))

    def finish(self, fitted: Fitted, whole: Objective) -> tuple[Fitted, SmallNetwork]:
        """The candidate, and its network after further steps on `whole`, at rest and well scaled.

        Where rows are few, it also learns what several networks of its size agree on. One that
        from rest does worse than a linear model, or far worse than the next best, gives way.
        """
        descent, (n, k) = self._refit(fitted, whole), fitted.size
        few = whole.count(Role.FITTED) * len(whole.shift) < _ROWS_PER_WEIGHT * descent.size
        linear = [own for own in self.fitted if not own.network.hidden and own.size[0] <= n]
        if few and k and linear and not self._is_slow(parent := min(linear, key=_error)):
            runners = (
                self._runner(self._grown(parent, n, k, 1)[0]).advance(40) for _ in range(_MEMBERS)
            )
            members = [self._refit(self.start("", own.best, own.starts), whole) for own in runners]
            bar = 1.5 * np.median([own.score for own in members])
            committee = [own.best for own in (descent, *members) if own.score <= bar]
            taught = with_surrogates(whole, committee, self._data.inputs, self._rng)
            starts = [*descent.starts, np.zeros((len(taught.windows[-1].roles), n))]
            student = Fitted("", descent.best, starts)
            descent = self._runner(student, taught).advance(40, 10, self._tick)
        if k:
            plain = smallest_near([own for own in self.fitted if not own.network.hidden], _GAIN)
            # A repair has no validation, so it is not worth a gap within the error.
            allowed = fitted.error + NEGLIGIBLE + self._transient(plain, descent.best)
            repaired, gap = self._from_rest(descent, whole, allowed)
            if gap or repaired is not descent:
                # A repair can close the gap by giving up the fit.
                error = math.hypot(max(fitted.error, repaired.score), gap)
                self.fitted = [own for own in self.fitted if own is not fitted]
                other = smallest_near(self.fitted, _GAIN)
                if not error <= min(plain.error, 2 * other.error):
                    return self.finish(other, whole)
                descent, fitted = repaired, fitted._replace(errors=error)
        network = self._at_rest(descent.best)
        if network.radius > 2 - self._neutral:
            # An integrator rests anywhere, so it starts where the first series did.
            network = network._replace(start=_by_row(whole, descent.starts)[0])
        if n > _DENSE_STATES:  # A modal core keeps its zeros.
            return fitted, network
        return fitted, well_scaled(network, *descent.objective.visited(descent.errors))

    def _refit(self, fitted: Fitted, whole: Objective) -> Descent:
        """A few steps on `whole`, or none if they end worse than the network's validation."""
        start = fitted._replace(starts=_moved(fitted.starts, self._objective, whole))
        steps = self._final_steps(whole, fitted.network, 10)
        descent = self._runner(start, whole).advance(steps, 5, self._tick)
        sound = descent.score <= 2 * fitted.error + NEGLIGIBLE
        if sound and self._is_tame(descent.best, descent.starts, whole):
            return descent
        return self._runner(start, whole)

    def order_after(self, states: int) -> int:
        """The next order of the search, if there is one."""
        return next((order for order in self._orders if order > states), self._orders[-1])

    def _from_rest(
        self, descent: Descent, whole: Objective, allowed: float
    ) -> tuple[Descent, float]:
        """The fit, repaired if runs from rest do not join it, and by how much they still miss it.

        A fitted initial state can hide a second attractor, or a network that keeps time by itself.
        """

        def gap(own: Descent) -> float:
            start, starts = self._at_rest(own.best), own.starts[: len(whole.windows)]
            return max(gap_from_rest(start, whole, starts, self._data) - allowed, 0)

        if not (before := gap(descent)):
            return descent, 0
        objective = with_restarts(descent.objective, self._data, self._rest)
        start = np.tile(self._at_rest(descent.best).start, (len(objective.windows[-1].roles), 1))
        fitted = Fitted("", descent.best, [*descent.starts, start])
        other = self._runner(fitted, objective).advance(40, 10, self._tick)
        tame = self._is_tame(other.best, other.starts, objective)
        better = tame and math.hypot(other.score, gap(other)) < math.hypot(descent.score, before)
        return (other, gap(other)) if better else (descent, before)

    def _transient(self, linear: Fitted, network: SmallNetwork) -> float:
        """What the plant itself keeps of its initial state, in its outputs' deviations.

        That is a mode of the linear model that drifts, or one that rings in the network's core too.
        """
        rows, core = settling_rows(self._data), linear.network.core
        poles = np.linalg.eigvals(core[:, : len(core)])
        drifting = np.abs(poles[rows * np.abs(np.angle(poles)) < np.pi]).max(initial=0)
        radius = max(drifting, min(linear.network.radius, network.radius))
        return _SPAN * min(radius, 1) ** rows

    def _at_rest(self, network: SmallNetwork) -> SmallNetwork:
        return at_rest(network._replace(start=np.zeros(network.states)), self._rest)

    @staticmethod
    def _is_tame(network: SmallNetwork, starts: list[np.ndarray], objective: Objective) -> bool:
        """Whether it survives other inputs. A fit can balance on the very edge of a runaway."""
        nudged = [
            own._replace(inputs=own.inputs + 0.2 * own.inputs[:, ::-1]) for own in objective.windows
        ]
        errors = objective._replace(windows=nudged).ignoring(Role.BOUNDED).errors(network, starts)
        return bool(errors.fitted.max() < _RUNAWAY**2)

    def _grown(self, fitted: Fitted, states: int, hidden: int, count: int) -> list[Fitted]:
        """Starts of a larger size: this network with new weights, and as a third a random one."""
        network, starts, _ = self._prepared(fitted, self._objective)
        starts = [np.pad(z, ((0, 0), (0, states - network.states))) for z in starts]
        grown = [network.grown(states, hidden, self._rng) for _ in range(min(count, 2))]
        found = [Fitted(fitted.method, own, starts, fitted.errors) for own in grown]
        if count > 2:
            fresh = random_network(
                states, network.inputs, hidden, len(network.readout), jnp.tanh, self._rng
            )
            found.append(self.start("random weights", with_readout(self._objective, fresh, 1e-5)))
        return found

    def _prepared(
        self, fitted: Fitted, objective: Objective
    ) -> tuple[SmallNetwork, list[np.ndarray], np.ndarray]:
        """The network in a basis that suits its steps, its starts there, and its parameters."""
        network, n = fitted.network, fitted.network.states
        errors = objective.errors(network, fitted.starts)
        if not np.isfinite(errors.fitted).all():
            return network, fitted.starts, network.learning()
        z, learning = objective.sample(errors)[0], network.learning()
        if n > _DENSE_STATES and (form := modal(network)) is not None:
            basis, learning[:n, :n] = form
            basis = basis * np.maximum((z @ np.linalg.inv(basis).T).std(0), 1e-9)
        else:
            variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
            basis = directions * np.sqrt(np.maximum(variances, 1e-10 * variances.max() + 1e-18))
        starts = [np.linalg.solve(basis, (own - z.mean(0)).T).T for own in fitted.starts]
        return network.in_basis(basis, z.mean(0)), starts, learning

    def _runner(self, start: Fitted, objective: Objective | None = None) -> Descent:
        network, starts, learning = self._prepared(start, objective or self._objective)
        objective = _suited(objective, network) if objective else self._affordable(network)
        # With a stable core and bounded neurons, no bounded input can make the state run away.
        free = self._is_slow(start) or (not network.hidden and network.states <= _SHORT_ORDER)
        steps = max(own.roles.shape[1] for own in objective.windows if own.free)
        most = self._neutral if free else max(network.radius, 1 - 2 / min(steps, self._longest))
        network = network.within(most)
        return Descent(
            objective, network, self._rng, start.method, learning, starts, most, network.hidden > 0
        )

    def _is_slow(self, fitted: Fitted) -> bool:
        """Whether a mode outlasts every run, as that of an integrator does."""
        linear = min(
            (own for own in self.fitted if not own.network.hidden), key=_error, default=fitted
        )
        judged = (fitted, linear) if fitted.network.hidden else (fitted,)
        return all(own.network.radius > 1 - 1 / self._longest for own in judged)

    def _affordable(self, network: SmallNetwork) -> Objective:
        objective = self._objective.leading(_STEP_WORK / self._cost(self._objective, network))
        return _suited(objective, network)

    def _shot(self, start: Fitted) -> Fitted:
        """A start with a slow or unstable mode, after multiple shooting in ever longer windows."""
        lengths = [length for length in _WINDOWS if 2 * length < self._longest]
        if not lengths or not self._is_slow(start) or start.error < _SHOT:
            return start
        network, starts, learning = self._prepared(start, self._objective)
        whole = self._affordable(network).ignoring(Role.HELD_OUT)
        errors = whole.errors(network, starts)
        before = whole.states_before(starts, errors)
        for length in lengths:
            objective, own = whole.cut(length, before)
            network = network.within(self._neutral)
            descent = Descent(objective, network, self._rng, "", learning, own, self._neutral)
            descent.advance(15, 5, self._tick)
            self._spent += descent.steps * self._cost(objective, network)
            network, before = descent.best, whole.states_before(descent.starts, descent.errors)
        return Fitted(start.method, network, [z[:, 0] for z in before])

    @staticmethod
    def _cost(objective: Objective, network: SmallNetwork) -> float:
        """The work of a step."""
        n, weights = network.states, float(network.learning().sum())
        weights -= n * (n - 8) * (n > _DENSE_STATES)
        rows = sum(windows.roles.size for windows in objective.windows)
        size = n + len(network.readout)
        return rows * (size * n * (weights + 100) + _ROW_WORK) + 3 * weights**3 + _FIXED_WORK


def smallest_near(fitted: list[Fitted], share: float) -> Fitted:
    """The one of fewest states, and then neurons, within this share of the best in each output."""
    best = min(fitted, key=_error)
    return min((own for own in fitted if own.is_near(best, share)), key=lambda own: own.size)


def _by_row(objective: Objective, starts: list[np.ndarray]) -> dict[int, np.ndarray]:
    """Each window's initial state, by the row at which it begins; the run at rest has -1."""
    pairs = zip(objective.windows, starts, strict=False)
    return {row: z for own, zs in pairs for row, z in zip(own.firsts or (-1,), zs, strict=True)}


def _moved(starts: list[np.ndarray], source: Objective, target: Objective) -> list[np.ndarray]:
    """The initial states for other windows of the same rows; zero where none began."""
    known, zero = _by_row(source, starts), np.zeros(starts[0].shape[1])
    return [
        np.array([known.get(row, zero) for row in own.firsts or (-1,)]) for own in target.windows
    ]


def _suited(objective: Objective, network: SmallNetwork) -> Objective:
    """A linear model is not bounded at rest, since it could not be without a loss elsewhere."""
    return objective if network.hidden else objective.ignoring(Role.BOUNDED)


def _error(fitted: Fitted) -> float:
    return fitted.error
