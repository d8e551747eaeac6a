"""Hyperparameters of an echo state network, from sweeps that narrow and then from gradients."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from .. import metrics
from .._checks import USE_FLOAT64, as_dtype, as_key, as_size, require_host, shape_series, warn
from .._platform import choices
from .._status import Status
from ..core import as_batch, is_pair, warn_if_transposed
from ..families import ESN
from ..readouts import Ridge
from ..training import ModelSpace
from ._grid import Grid
from ._labelled import error_rate_then_loss
from ._readouts import as_penalties
from ._result import Refit
from ._scoring import Score, lost_time_and_margin
from ._study import ScoreTable, Study
from ._sweep import prepare, split_key

_ROUND = 16
_NEAR_PENALTIES = 101
# The step of a central difference, which is wide enough for the rounding of float32 not to count.
_PROBE = 0.01
_LONGEST_DEFAULT_WASHOUT = 200
# The search runs in the unit cube. Each dimension has a range, which may be logarithmic.
# A leak stops at 1, so that the end of its range stands for a network without one.
_RANGES = {
    "spectral_radius": (0.05, 1.5, False),
    "leak": (0.04, 1.0, True),
    "input_scale": (0.001, 4.0, True),
    "bias_scale": (0.02, 3.0, True),
}


class Trial(NamedTuple):
    score: float
    point: Float[np.ndarray, " dimensions"]
    penalty: float
    key: PRNGKeyArray

    @property
    def place(self) -> Float[np.ndarray, " dimensions"]:
        """Another name for `point`."""
        return self.point

    @property
    def settings(self) -> dict[str, float]:
        """The keywords of `ESN`."""
        return _settings(self.point)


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
        A `Model`, or with a `representation` a `Classifier`. It warns if float32 has limited it.

    Examples:
        >>> import jaxrc
        >>> inputs, targets = jaxrc.datasets.narma(300)
        >>> jaxrc.tune(inputs, targets, size=20, key=None, budget=16).state_size
        20
    """
    require_host("tune", "`fit`", inputs, targets, key, validation, representation)
    search = Search(
        inputs, targets, size, washout, validation, score, horizon, False, representation
    )
    best = search.run(as_key(key), as_size("budget", budget, _ROUND))
    reservoir = search.build(key=best.key, **best.settings)
    refit = Refit(inputs, targets, search.washout, True)
    model = refit(reservoir, Ridge(best.penalty), representation)
    # The fit has warned if it is itself at the limit.
    if search.limited and int(model.status) != Status.LOW_PRECISION:
        warn(
            "float32 has set the result of this search: the best networks ask for weaker penalties "
            f"than it resolves, as on data without noise. For a better model, {USE_FLOAT64}."
        )
    return model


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
        weights: Callable[..., Any] | None = None,
    ) -> None:
        series = [shape_series("inputs", one) for one in as_batch("inputs", inputs)]
        channels = series[0].shape[1]
        if representation is not None and (steps := max(map(len, series))) > 1:
            warn_if_transposed("inputs", steps, channels, 4)
        self.build: Any = functools.partial(ESN, channels, as_size("size", size), weights=weights)
        if is_pair(validation):
            held = as_batch("validation[0]", validation[0])
            series = [*series, *(shape_series("validation[0]", one) for one in held)]
        usual = min(_LONGEST_DEFAULT_WASHOUT, min(map(len, series)) // 10)
        usual = usual if representation in (None, "steps") else 0
        self.washout = usual if washout is None else washout
        self._representation, self._labelled = representation, representation is not None
        self._data, self._resolved = (inputs, targets), resolved
        untied = error_rate_then_loss if self._labelled else lost_time_and_margin
        ranking = untied if score == ("error_rate" if self._labelled else "valid_time") else score
        self._options = self.washout, validation, ranking, horizon, True
        self._bar = tqdm(disable=True)
        self.limited = False
        """Whether a round's leaders could not resolve their penalty, or the next weaker ones."""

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
            trials = self._try(_latin_hypercube(coarse * _ROUND, rng), next(keys), path)
            best, elite = trials[0], trials[: max(len(trials) // 8, 4)]
            if not np.isfinite(best.score):
                raise ValueError(
                    "Every network that `tune` tried failed, or had no finite `score`; fit one "
                    "with `fit` to see why."
                )
            points = np.array([trial.point for trial in elite])
            spread = np.cov(points.T) + 0.05**2 * np.eye(len(_RANGES))
            centre = _centre(points)
            # Each round draws a new network, and moves by its own ranking alone, so that one lucky
            # draw cannot hold the search in place.
            for _ in range(rounds - coarse - polishing):
                half = rng.multivariate_normal(0 * centre, spread, _ROUND // 2, method="cholesky")
                trials = self._try(centre + np.vstack([half, -half]), next(keys), _near(best))
                points = np.array([trial.point for trial in trials[: _ROUND // 4]])
                steps = points - centre
                spread = 0.5 * spread + 0.5 * steps.T @ steps / len(steps)
                centre, best = _centre(points), min(best, trials[0], key=_score)
            return self._polish(best, polishing)

    def _polish(self, best: Trial, rounds: int) -> Trial:
        """BFGS steps. Half of a round is the line search, which also chooses the penalty."""
        from scipy.optimize import BFGS  # Only those who need it wait for its import.

        inverse, before = BFGS(), None
        inverse.initialize(len(_RANGES), "inv_hess")
        for _ in range(rounds):
            gradient = self._gradient(best)
            if not np.isfinite(gradient).all():
                break
            # A coordinate that pushes against its bound stays there.
            free = np.where(gradient > 0, best.point > 0, best.point < 1)
            if before is not None:
                step, change = best.point - before[0], free * (gradient - before[1])
                if step @ change > 0:
                    inverse.update(step, change)
            direction = -(free * inverse.dot(free * gradient))
            if not 0 < (length := np.linalg.norm(direction)) < np.inf:
                break
            strides = np.geomspace(0.004, 0.3, _ROUND // 2)[:, None] / length
            found = self._try(best.point + strides * direction, best.key, _near(best))[0]
            if found.score >= best.score:
                break
            before, best = (best.point, gradient), found
        return best

    def _gradient(self, at: Trial) -> Float[np.ndarray, " dimensions"]:
        """By central differences, which the sweep's program gives with no other to compile.

        A valid time is a count, and has no derivative. The logarithm of the forecasts' error over
        half of that time stands in.
        """
        steps = _PROBE * np.eye(len(_RANGES))
        above, below = (np.clip(at.point + step, 0, 1) for step in (steps, -steps))
        study = self._study(np.vstack([above, below]), at.key)
        if (job := study.parts[0].job).evaluation.metric is lost_time_and_margin:
            early = job.evaluation.shortened(_log_error, max(int(-at.score) // 2, 2))
            job = dataclasses.replace(job, evaluation=early)
            study = study._replace(parts=[study.parts[0]._replace(job=job)])
        path = np.full_like(_near(at), at.penalty)
        higher, lower = np.split(self._table(study, 2 * len(steps), path).scores[:, 0], 2)
        with np.errstate(invalid="ignore"):
            return (higher - lower) / np.diagonal(above - below)

    def _table(self, study: Study, points: int, path: np.ndarray) -> ScoreTable:
        table = ScoreTable.pending(points, len(path))
        penalties = np.broadcast_to(path, table.scores.shape)
        study.fill(table, penalties, lambda members: self._bar.update(len(members)), None)
        return table

    def _study(self, points: Float[np.ndarray, "points dimensions"], key: PRNGKeyArray) -> Study:
        grid = Grid([_settings(point) for point in points])
        # On a CPU, two batches to a round keep two cores busy.
        batch_size = None if choices().side_by_side else _ROUND // 2
        options = *self._options, None, batch_size, None, self._representation
        study = prepare(self.build, grid, *self._data, key, 1, Ridge(), *options)
        return study._replace(keys=key[None])

    def _try(self, points: np.ndarray, key: PRNGKeyArray, path: np.ndarray) -> list[Trial]:
        """A trial for each point, at its best penalty, from the best."""
        points = points.clip(0, 1)
        table = self._table(self._study(points, key), len(points), path)
        sound = table.status == Status.SUCCESS
        scores = np.where(sound | (not self._resolved or not sound.any()), table.scores, np.inf)
        chosen = path[scores.argmin(1)]
        near = (path <= chosen[:, None]) & (path >= chosen[:, None] / _NEAR_PENALTIES)
        leading = np.argsort(scores.min(1))[: _ROUND // 4]
        self.limited |= bool((near & (table.status == Status.LOW_PRECISION))[leading].any())
        rows = zip(scores.min(1).tolist(), points, chosen.tolist(), strict=True)
        return sorted((Trial(*row, key) for row in rows), key=_score)


def _score(trial: Trial) -> float:
    return trial.score


def _settings(point: Float[np.ndarray, " dimensions"]) -> dict[str, float]:
    return {
        name: float(high * (low / high) ** (1 - at) if log else low + (high - low) * at)
        for (name, (low, high, log)), at in zip(_RANGES.items(), point, strict=True)
    }


def _log_error(predictions: Array, targets: Array) -> Array:
    return jnp.log(metrics.rmse(predictions, targets))


def _latin_hypercube(count: int, rng: np.random.Generator) -> Float[np.ndarray, "count dimensions"]:
    """A quarter of the points lie beyond the end of the leak's range."""
    from scipy.stats import qmc  # Only those who need it wait for its import.

    reach = np.array([4 / 3 if name == "leak" else 1 for name in _RANGES])
    return reach * qmc.LatinHypercube(len(_RANGES), rng=rng).random(count)


def _centre(ranked: Float[np.ndarray, "points dimensions"]) -> Float[np.ndarray, " dimensions"]:
    weights = np.log(len(ranked) + 0.5) - np.log(1 + np.arange(len(ranked)))
    return np.average(ranked, 0, weights)


def _near(trial: Trial) -> Float[np.ndarray, " penalties"]:
    """Eight penalties around a trial's, closest together there."""
    # Without a floor, the penalty could drift down without end on clean data.
    middle = max(trial.penalty, 10 * float(np.finfo(as_dtype(None)).eps))  # pyright: ignore
    return middle * 10 ** np.array([-2, -1, -0.5, 0, 0.5, 1.25, 2.25, 4])
