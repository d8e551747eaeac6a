"""A coordinate search among echo state networks in closed loop."""

import dataclasses
from typing import Any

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

_FIRST = {"spectral_radius": 0.4, "input_scale": 0.3, "bias_scale": 1.0, "leak": 1.0}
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


def closed_loop(
    trials: Trials, rival: Backtested, budget: int, key: PRNGKeyArray
) -> Backtested | None:
    """The best of up to `budget` networks. The search ends early if none comes near the `rival`."""
    search = _LoopSearch(trials, key)
    if not search.feasible or not budget:
        return None
    best, goal = search.scored(_FIRST), _log_error(rival.errors[search.chosen])
    for turn, (name, values) in enumerate([*_OPTIONS.items()] * 2):
        if best[0] > goal + np.log(_HOPELESS[min(turn, 2)]):
            break
        for value in values:
            if len(search.scores) < budget:
                best = min(best, search.scored(best[2] | {name: value}), key=lambda own: own[0])
    _, penalty, settings = best
    errors = trials.validation.of(search.fitted(settings, penalty, search.training))
    whole = search.dataset(trials.data.panel.lengths)
    shown = settings | {"neurons": search.size, "penalty": float(search.penalties[penalty])}
    return trials.add(
        "reservoir in closed loop",
        shown,
        errors,
        lambda: (search.fitted(settings, penalty, whole),),
    )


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
        self.penalties = 10.0 ** np.arange(-10 if self._dtype == np.float32 else -26, 3)
        # Of a large panel, the first series serve.
        early = np.searchsorted(self._validation.origins, 4 * _MOST_ROWS)
        self.chosen = thinned(np.arange(early or len(self._validation.origins)), _ORIGINS)
        self.scores: dict[tuple[float, ...], tuple[float, int, dict[str, float]]] = {}

    def dataset(self, ends: np.ndarray) -> Dataset:
        """The rows before `ends`, with the next as targets. None soon after a gap is used."""
        panel, inputs = self._data.panel, self._units.inputs(self._data).astype(self._dtype)
        rows = np.flatnonzero(panel.position < panel.by_row(ends - 1))
        gaps = np.convolve(np.isnan(panel.values).any(1), np.ones(_AFTER_GAP + 1))[rows + 1]
        washout = panel.by_row(np.minimum(_WASHOUT, panel.lengths // 10))
        weight = ((gaps == 0) & (panel.position >= washout)[rows]).astype(self._dtype)
        targets = inputs[rows + 1, : panel.values.shape[1]]
        return Dataset(inputs[rows], targets, weight, positions_in(ends[ends > 1] - 1))

    def fitted(self, settings: dict[str, float], penalty: int, data: Dataset) -> Loop:
        """With the penalty of this place in `penalties`."""
        inputs = data.inputs.shape[1]
        scale = settings["input_scale"] / max(inputs / 3, 1) ** 0.5
        options: Any = settings | {"input_scale": scale}
        network = ESN(inputs, self.size, key=self._key, **options)
        readout, status = regress(network, data, Ridge(self.penalties[penalty]), self._key)
        scaling = as_scaling(np.zeros(inputs), np.ones(inputs), self._dtype)
        return dataclasses.replace(self._units, model=Model(scaling, network, readout, status))

    def scored(self, settings: dict[str, float]) -> tuple[float, int, dict[str, float]]:
        """The score at the best penalty, which is found downhill from the best network's."""
        if (name := tuple(settings.values())) in self.scores:
            return self.scores[name]
        origins, scores = self._validation.origins[self.chosen], {}
        known, places = self.scores.values(), range(len(self.penalties))
        around = [min(known, key=lambda own: own[0])[1]] if known else places[::2]
        while around := [k for k in around if k in places and k not in scores]:
            for k in around:
                found = self.fitted(settings, k, self.training).forecasts(self._data, origins)
                scores[k] = _log_error(self._validation.errors(found, self.chosen))
            best = min(scores, key=scores.__getitem__)
            around = best - 1, best + 1
        self.scores[name] = (*min((score, k) for k, score in scores.items()), settings)
        return self.scores[name]
