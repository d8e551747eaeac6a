"""Hyperparameters of an echo state network, from sweeps that narrow and then from gradients."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from tqdm import tqdm

from .._checks import as_dtype, as_key, as_size, require_host, shape_series
from .._platform import choices
from .._status import Status
from ..core import as_batch, is_pair
from ..families import ESN
from ..readouts import Ridge
from ..training import ModelSpace
from ._grid import Grid
from ._labelled import errors_and_doubt
from ._result import Refit
from ._scoring import Score, lost_time_and_margin
from ._slopes import slopes
from ._study import Study, Table
from ._sweep import as_penalties, prepare, split_key

_ROUND = 16
_LONGEST_DEFAULT_WASHOUT = 200
# The search runs in the unit cube. Each side is a range, and whether it is spread by logarithm.
# A leak stops at 1, so that the end of its side stands for a network without one.
_SIDES = {
    "spectral_radius": (0.05, 1.5, False),
    "leak": (0.04, 1.0, True),
    "input_scale": (0.001, 4.0, True),
    "bias_scale": (0.02, 3.0, True),
}


class Trial(NamedTuple):
    score: float
    place: Float[np.ndarray, " sides"]
    penalty: float
    key: PRNGKeyArray

    @property
    def settings(self) -> dict[str, float]:
        """The keywords of `ESN`."""
        return _settings(self.place)


def tune(
    inputs: Any,
    targets: Any,
    *,
    size: int,
    key: PRNGKeyArray | None,
    budget: int = 256,
    washout: int | None = None,
    validation: Any = 0.2,
    score: str | Score | None = None,
    horizon: int | None = None,
    representation: str | ModelSpace | None = None,
) -> Any:
    """An echo state network with every hyperparameter chosen on validation rows, fitted on all.

    The search covers the spectral radius, the leak, the scales of the input and of the bias, the
    ridge penalty and the random draw of the weights.

    Args:
        inputs: As for `fit`: one series, a stack or a list.
        targets: The same rows; NaN where missing. With a `representation`, labels.
        size: Neurons.
        key: Draws the networks and the points that are tried.
        budget: The most networks to try, each with eight penalties; at least 16.
        washout: Steps at the start of each series that are neither fitted nor scored. `None` is a
            tenth of the shortest series, and at most 200; for a classifier of whole sequences, 0.
        validation: As for `sweep`.
        score: As for `sweep`; "valid_time" tunes a forecaster in closed loop. The log loss
            breaks the ties of "error_rate".
        horizon: As for `sweep`.
        representation: Tunes a classifier, as for `fit_classifier`.

    Returns:
        A `Model`, or with a `representation` a `Classifier`.
    """
    require_host("tune", "`fit`", inputs, targets, key, validation, representation)
    search = Search(
        inputs, targets, size, washout, validation, score, horizon, False, representation
    )
    best = search.run(as_key(key), as_size("budget", budget, _ROUND))
    reservoir = search.build(key=best.key, **best.settings)
    refit = Refit(inputs, targets, search.washout, True)
    return refit(reservoir, Ridge(best.penalty), representation)


class Search:
    """With `resolved`, fits that the precision cannot resolve count only if no other is left."""

    def __init__(
        self,
        inputs: Any,
        targets: Any,
        size: int,
        washout: int | None,
        validation: Any = 0.2,
        score: str | Score | None = None,
        horizon: int | None = None,
        resolved: bool = False,
        representation: str | ModelSpace | None = None,
    ) -> None:
        series = [shape_series("inputs", one) for one in as_batch("inputs", inputs)]
        channels = series[0].shape[1]
        self.build: Any = functools.partial(ESN, channels, as_size("size", size))
        if is_pair(validation):
            held = as_batch("validation[0]", validation[0])
            series = [*series, *(shape_series("validation[0]", one) for one in held)]
        usual = min(_LONGEST_DEFAULT_WASHOUT, min(map(len, series)) // 10)
        usual = usual if representation in (None, "steps") else 0
        self.washout = usual if washout is None else washout
        self._representation, self._labelled = representation, representation is not None
        self._data, self._resolved = (inputs, targets), resolved
        if score == ("error_rate" if self._labelled else "valid_time"):
            score = errors_and_doubt if self._labelled else lost_time_and_margin
        self._options = self.washout, validation, score, horizon, True
        self._bar = tqdm(disable=True)

    def run(self, key: PRNGKeyArray, budget: int) -> Trial:
        """The best trial. A quarter of the rounds each are coarse and by gradient.

        A classifier takes no gradient steps, which would follow the noise of a few labels.
        """
        rounds = budget // _ROUND
        coarse, polishing = max(rounds // 4, 1), 0 if self._labelled else rounds // 4
        keys = iter(split_key(key, rounds + 1))
        rng = np.random.default_rng(np.asarray(jax.random.key_data(next(keys))))
        self._bar = tqdm(None, "Tuning", rounds * _ROUND, unit="member", leave=False, disable=None)
        with self._bar:
            path = as_penalties(None, as_dtype(None), self._labelled)
            trials = self._try(_spread(coarse * _ROUND, rng), next(keys), path)
            best, elite = trials[0], trials[: max(len(trials) // 8, 4)]
            if not np.isfinite(best.score):
                raise ValueError(
                    "Every network that `tune` tried failed, or had no finite `score`; fit one "
                    "with `fit` to see why."
                )
            places = np.array([trial.place for trial in elite])
            spread = np.cov(places.T) + 0.05**2 * np.eye(len(_SIDES))
            centre = _centre(places)
            # Each round draws a new network, and moves by its own ranking alone, so that one lucky
            # draw cannot hold the search in place.
            for _ in range(rounds - coarse - polishing):
                half = rng.multivariate_normal(0 * centre, spread, _ROUND // 2, method="cholesky")
                trials = self._try(centre + np.vstack([half, -half]), next(keys), _near(best))
                places = np.array([trial.place for trial in trials[: _ROUND // 4]])
                steps = places - centre
                spread = 0.5 * spread + 0.5 * steps.T @ steps / len(steps)
                centre, best = _centre(places), min(best, trials[0], key=_score)
            return self._polish(best, polishing)

    def _polish(self, best: Trial, rounds: int) -> Trial:
        """Quasi-Newton steps. Each line search is one sweep, which also chooses the penalty."""
        inverse, before = np.eye(len(_SIDES)), None
        for _ in range(rounds):
            by_value = slopes(self._study(best.place[None], best.key), best.penalty, best.score)
            slope = by_value * _stretch(best.place)
            # A side that pushes against its end stays there.
            free = np.where(slope > 0, best.place > 0, best.place < 1)
            if before is not None:
                step, change = best.place - before[0], free * (slope - before[1])
                if (curvature := step @ change) > 0:
                    turn = np.eye(len(step)) - np.outer(step, change) / curvature
                    inverse = turn @ inverse @ turn.T * (curvature / (change @ inverse @ change))
                    inverse += np.outer(step, step) / curvature
            direction = -(free * (inverse @ (free * slope)))
            if not 0 < (length := np.linalg.norm(direction)) < np.inf:
                break
            strides = np.geomspace(0.002, 0.4, _ROUND)[:, None] / length
            found = self._try(best.place + strides * direction, best.key, _near(best))[0]
            if found.score >= best.score:
                break
            before, best = (best.place, slope), found
        return best

    def _study(self, places: Float[np.ndarray, "points sides"], key: PRNGKeyArray) -> Study:
        grid = Grid([_settings(place) for place in places])
        # On a CPU, two batches to a round keep two cores busy.
        batch_size = None if choices().side_by_side else _ROUND // 2
        options = *self._options, None, batch_size, None, self._representation
        study = prepare(self.build, grid, *self._data, key, 1, *options)
        return study._replace(keys=key[None])

    def _try(self, places: np.ndarray, key: PRNGKeyArray, path: np.ndarray) -> list[Trial]:
        """A trial for each place, at its best penalty, from the best."""
        places, table = places.clip(0, 1), Table.pending(len(places), len(path))
        penalties = np.broadcast_to(path, table.scores.shape)
        self._study(places, key).fill(table, penalties, lambda m: self._bar.update(len(m)), None)
        sound = table.status == Status.SUCCESS
        scores = np.where(sound | (not self._resolved or not sound.any()), table.scores, np.inf)
        rows = zip(scores.min(1).tolist(), places, path[scores.argmin(1)].tolist(), strict=True)
        return sorted((Trial(*row, key) for row in rows), key=_score)


def _score(trial: Trial) -> float:
    return trial.score


def _settings(place: Float[np.ndarray, " sides"]) -> dict[str, float]:
    return {
        name: float(high * (low / high) ** (1 - at) if log else low + (high - low) * at)
        for (name, (low, high, log)), at in zip(_SIDES.items(), place, strict=True)
    }


def _stretch(place: Float[np.ndarray, " sides"]) -> Float[np.ndarray, " sides"]:
    """The derivative of each setting along its side."""
    pairs = zip(_SIDES.values(), _settings(place).values(), strict=True)
    return np.array(
        [v * np.log(high / low) if log else high - low for (low, high, log), v in pairs]
    )


def _spread(count: int, rng: np.random.Generator) -> Float[np.ndarray, "count sides"]:
    """A Latin hypercube, a quarter of which lies beyond the end of the leak's side."""
    strata = rng.permuted(np.tile(np.arange(count), (len(_SIDES), 1)), axis=1).T
    reach = np.array([4 / 3 if name == "leak" else 1 for name in _SIDES])
    return reach * (strata + rng.random(strata.shape)) / count


def _centre(ranked: Float[np.ndarray, "points sides"]) -> Float[np.ndarray, " sides"]:
    weights = np.log(len(ranked) + 0.5) - np.log(1 + np.arange(len(ranked)))
    return np.average(ranked, 0, weights)


def _near(trial: Trial) -> Float[np.ndarray, " penalties"]:
    """Eight penalties around a trial's, closest together there."""
    # Without a floor, the penalty could drift down without end on clean data.
    middle = max(trial.penalty, 10 * float(np.finfo(as_dtype(None)).eps))  # pyright: ignore
    return middle * 10 ** np.array([-2, -1, -0.5, 0, 0.5, 1.25, 2.25, 4])
