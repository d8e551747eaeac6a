"""A coordinate search among echo state networks in closed loop."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from ..._checks import as_dtype
from ...core import Dataset, as_scaling, positions_in, standard_moments
from ...families import ESN, Model
from ...readouts import Ridge
from ...training import regress
from ._loop import Loop
from ._trials import Backtested, Trials
from ._validation import Errors, mase, thinned


class _Network(NamedTuple):
    spectral_radius: float = 0.4
    input_scale: float = 0.3
    bias_scale: float = 1.0
    leak: float = 1.0


class _Point(NamedTuple):
    network: _Network
    power: int
    """The penalty's, of ten."""


class _Score(NamedTuple):
    log_error: float
    error: float


_METHOD = "reservoir in closed loop"
_OPTIONS = {
    "spectral_radius": (0.1, 0.4, 0.8, 1.1),
    "input_scale": (0.03, 0.1, 0.3, 0.6, 1.2),
    "leak": (1.0, 0.5, 0.2),
    "bias_scale": (0.3, 1.0, 2.0),
}
_FEWEST_ROWS, _MOST_ROWS, _MOST_CHANNELS, _ORIGINS = 200, 16_384, 256, 64
# The ratio to the rival's error at which the search ends, after 0, 1 and more settings.
_HOPELESS = 10, 2, 1.2
_WASHOUT, _AFTER_GAP = 100, 4


def is_promising(trials: Trials, linear: float, nonlinear: float) -> bool:
    """Whether one-step errors show a series to be smooth or nonlinear, or it has covariates."""
    naive = min(mase(trial.errors[:, :1]) for trial in trials.naive)
    return linear < 0.3 * naive or nonlinear < 0.8 * linear or trials.data.known.shape[1] > 0


def closed_loops(
    trials: Trials, rival: Backtested, budget: int, key: PRNGKeyArray
) -> list[Backtested]:
    """Of up to `budget` networks, the one that stays right longest, and the one of least error.

    The search ends early if none comes near the `rival`.
    """
    search = _LoopSearch(trials, key)
    if not search.feasible or not budget:
        return []
    search.add(_Network())
    goal = _log_error(rival.errors[search.chosen])
    for turn, (name, values) in enumerate([*_OPTIONS.items()] * 2):
        best = search.best()
        if search.scores[best].log_error > goal + np.log(_HOPELESS[min(turn, 2)]):
            break
        for value in values:
            if len({point.network for point in search.scores}) < budget:
                search.add(best.network._replace(**{name: value}))

    def backtested(point: _Point) -> Backtested:
        errors = trials.validation.of(search.fitted(point, search.training))
        whole = search.dataset(trials.data.panel.lengths)
        settings = point.network._asdict() | {"neurons": search.size, "penalty": 10.0**point.power}
        return trials.add(_METHOD, settings, errors, lambda: (search.fitted(point, whole),))

    least = min(search.scores, key=lambda point: search.scores[point].error)
    return [*map(backtested, dict.fromkeys([search.best(), least]))]


def _log_error(errors: Errors) -> float:
    """Chaos multiplies errors, so their mean logarithm follows the valid time, and is smoother."""
    met = ~np.isnan(errors).all(2)
    # Late steps depend more on luck.
    weights = 1 / (10 + np.nonzero(met)[1])
    return float(np.average(np.log(np.nanmean(np.abs(errors[met]), 1) + 1e-30), weights=weights))


class _LoopSearch:
    def __init__(self, trials: Trials, key: PRNGKeyArray) -> None:
        self._data, self._validation, self._key = trials.data, trials.validation, key
        values, self._dtype = self._data.panel.values, as_dtype(None)
        moments = standard_moments(np.nan_to_num(values), None, ~np.isnan(values))
        self._units = Loop(None, *moments, np.nanmin(values, 0), np.nanmax(values, 0))
        self.training = self.dataset(self._validation.folds[0].ends).rows(slice(_MOST_ROWS))
        rows, channels = self.training.used.sum(), values.shape[1]
        self.feasible = rows >= _FEWEST_ROWS and channels <= _MOST_CHANNELS
        self.size = 100 if rows < 500 else 400 if channels < 6 or rows < 4000 else 1000
        self._powers = range(-10 if self._dtype == np.float32 else -26, 3)
        # Of a large panel, the first series serve.
        early = np.searchsorted(self._validation.origins, 4 * _MOST_ROWS)
        self.chosen = thinned(np.arange(early or len(self._validation.origins)), _ORIGINS)
        self.scores: dict[_Point, _Score] = {}

    def dataset(self, ends: np.ndarray) -> Dataset:
        """The rows before `ends`, with the next as targets. None soon after a gap is used."""
        panel, inputs = self._data.panel, self._units.inputs(self._data).astype(self._dtype)
        rows = np.flatnonzero(panel.position < panel.by_row(ends - 1))
        gaps = np.convolve(np.isnan(panel.values).any(1), np.ones(_AFTER_GAP + 1))[rows + 1]
        washout = panel.by_row(np.minimum(_WASHOUT, panel.lengths // 10))
        weight = ((gaps == 0) & (panel.position >= washout)[rows]).astype(self._dtype)
        targets = inputs[rows + 1, : panel.values.shape[1]]
        return Dataset(inputs[rows], targets, weight, positions_in(ends[ends > 1] - 1))

    def fitted(self, point: _Point, data: Dataset) -> Loop:
        inputs, settings = data.inputs.shape[1], point.network._asdict()
        settings["input_scale"] /= max(inputs / 3, 1) ** 0.5
        network = ESN(inputs, self.size, key=self._key, **settings)
        readout, status = regress(network, data, Ridge(10.0**point.power), self._key)
        scaling = as_scaling(np.zeros(inputs), np.ones(inputs), self._dtype)
        return dataclasses.replace(self._units, model=Model(scaling, network, readout, status))

    def best(self, network: _Network | None = None) -> _Point:
        """Of all points, or of one network's."""
        points = (point for point in self.scores if network in (None, point.network))
        return min(points, key=self.scores.__getitem__)

    def add(self, network: _Network) -> None:
        """Score its penalties, downhill from the best network's."""
        origins = self._validation.origins[self.chosen]
        around = [self.best().power] if self.scores else self._powers[::2]
        while new := {_Point(network, k) for k in around if k in self._powers} - self.scores.keys():
            for point in sorted(new):
                found = self.fitted(point, self.training).forecasts(self._data, origins)
                errors = self._validation.errors(found, self.chosen)
                self.scores[point] = _Score(_log_error(errors), mase(errors))
            around = [self.best(network).power + step for step in (-1, 1)]
