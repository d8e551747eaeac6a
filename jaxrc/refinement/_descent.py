"""Levenberg-Marquardt steps on a free run, and a race between several starts."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool

from .._blas import one_blas_thread
from ._network import SmallNetwork
from ._normal_equations import normal_equations
from ._objective import Errors, Objective, Role

MOST_WEIGHTS = 2500
"""Beyond this many parameters a step costs too much."""
_TRIES, _SETTLED = 8, 0.3
# A weight of 1 costs as much as the errors of so many rows, and at most this share of them.
_DECAY, _DECAY_SHARE = 20, 0.003


class Descent:
    """Minimises the sum of the outputs' NRMSEs, and keeps the network that validates best.

    Eigenvalues of the linear core that pass `most_radius` are drawn back to it. Errors that
    are `correlated` in time, as a plant's are, hold less evidence and get more weight decay.
    """

    def __init__(
        self,
        objective: Objective,
        network: SmallNetwork,
        rng: np.random.Generator,
        label: str = "",
        learning: Bool[np.ndarray, "units features"] | None = None,
        starts: list[np.ndarray] | None = None,
        most_radius: float = np.inf,
        correlated: bool = False,
    ) -> None:
        self.objective, self.label, self._rng = objective, label, rng
        self._learning = network.learning() if learning is None else learning
        self._network, self._starts = network, starts or objective.starts(network)
        self._errors = objective.errors(network, self._starts)
        self._damping, self._rows = 1e-2, objective.count(Role.FITTED)
        share = _DECAY_SHARE * (min(self._errors.correlation_time, 10) if correlated else 1)
        self._most_radius, self._decay = most_radius, min(_DECAY, share * self._rows)
        self.steps, self._improved = 0, 0
        self.converged = not np.isfinite(self._errors.fitted).all()
        self.best, self.starts, self.errors = network, self._starts, self._errors

    @property
    def size(self) -> int:
        """How many weights it fits."""
        return int(self._learning.sum())

    @property
    def score(self) -> float:
        """That of the best network."""
        return self.errors.score

    def advance(
        self, steps: int, patience: int = 30, tick: Callable[[], object] = lambda: None
    ) -> "Descent":
        """Take up to so many steps, and stop `patience` after the last gain of a part in 500."""
        with one_blas_thread():
            for _ in range(steps):
                if self.converged or self.steps - self._improved >= patience:
                    break
                self.converged, self.steps = not self._step(), self.steps + 1
                tick()
                if (score := self._errors.score) < self.score:
                    self._improved = self.steps if score < 0.998 * self.score else self._improved
                    self.best, self.starts, self.errors = self._network, self._starts, self._errors
        return self

    def _step(self) -> bool:
        from scipy.linalg import LinAlgError, cho_factor, cho_solve

        network, learning, objective = self._network, self._learning, self.objective
        weights = 1 / np.sqrt(self._errors.fitted + 1e-20)
        weights /= weights.mean()
        noise = float(np.mean(weights * self._errors.fitted)) + 1e-20
        decay = self._decay * noise

        def loss(table: np.ndarray, starts: list[np.ndarray], errors: Errors) -> float:
            free = (z for z, own in zip(starts, objective.windows, strict=True) if own.free)
            priors = decay * np.sum(table[learning] ** 2) + noise * sum(np.sum(z**2) for z in free)
            return self._rows * float(weights @ errors.fitted) + priors

        given = self._starts, self._errors, weights, noise, self._rng
        with np.errstate(all="ignore"):
            matrix, gradient, shooting = normal_equations(objective, network, learning, *given)
        if not np.isfinite(matrix).all():
            return False
        table = network.table()
        gradient += decay * table[learning]
        before, diagonal = loss(table, self._starts, self._errors), np.diagonal(matrix).copy()
        typical = np.median(diagonal[diagonal > 0]) if diagonal.any() else 1
        # Halfway between Levenberg's equal damping and Marquardt's, which follows the diagonal.
        units = np.sqrt(typical * (typical + diagonal))
        for attempt in range(_TRIES):
            np.fill_diagonal(matrix, diagonal + decay + self._damping * units)
            try:
                step = -cho_solve(
                    cho_factor(matrix, check_finite=False), gradient, check_finite=False
                )
            except LinAlgError:
                self._damping *= 10
                continue
            if not np.isfinite(step).all():
                return False
            moved = table.copy()
            moved[learning] += step
            tried = network.with_table(moved).within(self._most_radius)
            starts = [
                z if own is None else z + 0.5**attempt * own.alone + own.along @ step
                for z, own in zip(self._starts, shooting, strict=True)
            ]
            errors = objective.errors(tried, starts)
            if loss(tried.table(), starts, errors) < before:
                self._network, self._starts, self._errors = tried, starts, errors
                self._damping = max(self._damping / 4, 1e-14)
                self._settle()
                return True
            self._damping *= 2 + attempt
        return False

    def _settle(self) -> None:
        """Start where the resting input has led so far, so that a slow network gets there too."""
        if not (lead := self.objective.lead):
            return
        start = self._errors.runs[0].states[0, lead - 1]
        if np.abs(start - self._network.start).max() > _SETTLED:
            network = self._network._replace(start=start)
            errors = self.objective.errors(network, starts := self.objective.starts(network))
            if np.isfinite(errors.score):
                self._network, self._starts, self._errors = network, starts, errors


def race(
    runners: Sequence[Descent], steps: int, tick: Callable[[], object] = lambda: None
) -> Descent:
    """Successive halving: all take `steps`, the better half twice as many more, and so on."""
    left = list(runners)
    while len(left) > 1:
        for runner in left:
            runner.advance(steps, tick=tick)
        left = sorted(left, key=lambda runner: runner.score)[: math.ceil(len(left) / 2)]
        steps *= 2
    return left[0]


def with_readout(objective: Objective, network: SmallNetwork, penalty: float) -> SmallNetwork:
    """`network` with the ridge readout of its own run, if that is finite. `penalty` is per row."""
    errors = objective.errors(network, objective.starts(network))
    if not np.isfinite(errors.fitted).all():
        return network
    z, y = objective.sample(errors)
    mean = z.mean(0)
    ridge = (penalty * len(z) * max(z.var(0).mean(), 1e-30)) ** 0.5 * np.eye(network.states)
    with one_blas_thread():
        weights = np.linalg.lstsq(
            np.vstack([z - mean, ridge]), np.pad(y, ((0, len(ridge)), (0, 0)))
        )[0]
    return network._replace(readout=np.column_stack([weights.T, y.mean(0) - mean @ weights]))
