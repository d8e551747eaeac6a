"""Hyperparameters of an echo state network, from sweeps that narrow and then from gradients."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tqdm import tqdm

from .. import metrics
from .._candidates import Candidate, Candidates
from .._checks import USE_FLOAT64, as_dtype, as_key, as_size, require_host, shape_series, warn
from .._platform import choices
from .._status import Status
from ..core import as_batch, as_share, is_pair, warn_if_transposed
from ..families import ESN, Model
from ..readouts import Ridge
from ..training import ModelSpace, error_rate, fit_readout, scale_inputs
from ._baselines import baseline_scores, score_model
from ._data import block_splits
from ._grid import Grid
from ._labelled import error_rate_then_loss
from ._readouts import as_penalties
from ._result import Refit
from ._scoring import SCORES, Score, lost_time_and_margin
from ._selection import Selection
from ._study import ScoreTable, Study
from ._sweep import prepare, split_key

_ROUND = 16
_NEAR_PENALTIES = 101
# The step of a central difference, which is wide enough for the rounding of float32 not to count.
_PROBE = 0.01
_LONGEST_DEFAULT_WASHOUT = 200
# On few rows, the strongest penalty wins whose score is within this share of a network's best.
_CLOSE = 0.02
_UNTIED = (error_rate_then_loss, error_rate), (lost_time_and_margin, SCORES["valid_time"])
_ADVICE = (
    "Raise `size` or `budget`, or fit a `DelayLine`; for a series with a trend or seasons, use "
    "jaxrc.auto.forecaster.",
    "Try another `representation`, or jaxrc.auto.classifier.",
)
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
    details: bool = False,
) -> Any:
    """An echo state network with every hyperparameter chosen on validation rows, fitted on all.

    The search covers the spectral radius, the leak, the scales of the input and of the bias, the
    ridge penalty and the random draw of the weights. It warns if the winner loses to ridge
    regression on lags, or to the mean, on the validation rows.

    Args:
        inputs: As for `fit`: one series, a stack or a list.
        targets: The same rows; NaN where missing. With a `representation`, labels.
        size: Neurons.
        key: Draws the networks and the points that are tried.
        budget: The most networks to try, each with eight penalties; at least 16.
        washout: Steps at the start of each series that are neither fitted nor scored. `None` is a
            tenth of the shortest series, and at most 200; for a classifier of whole sequences, 0.
        validation: As for `sweep`. If a fraction is under 200 rows, a regression that is scored one
            step ahead is cross-validated on up to five blocks of that size.
        score: As for `sweep`; "valid_time" tunes a forecaster in closed loop. The log loss
            breaks the ties of "error_rate".
        horizon: As for `sweep`.
        representation: Tunes a classifier, as for `fit_classifier`.
        details: Returns a `Selection`, with the model, its settings, its validation score and those
            of the baselines.

    Returns:
        A `Model`, or with a `representation` a `Classifier`. It warns if float32 has limited it.

    Examples:
        >>> import numpy as np, jaxrc
        >>> inputs = np.random.default_rng(0).uniform(-1, 1, 300)
        >>> jaxrc.tune(inputs, inputs**2, size=20, key=None, budget=16).state_size
        20
    """
    require_host("tune", "`fit`", inputs, targets, key, validation, representation)
    options = washout, validation, score, horizon, False, representation
    search = Search(inputs, targets, size, *options, cross_validate=True)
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
    error, baselines = search.scores(best)
    name, least = min(baselines.items(), key=lambda pair: pair[1])
    if least < error - 1e-6 * abs(error):
        warn(
            f"The tuned network loses to {name} on the validation rows: its `score` is "
            f"{error:.4g}, against {least:.4g}. {_ADVICE[representation is not None]}"
        )
    if not details:
        return model
    rows = [Candidate(name, None, None, None, own) for name, own in baselines.items()]
    rows.append(Candidate("the tuned network", None, size, None, error))
    settings = best.settings | {"penalty": best.penalty, "washout": search.washout}
    return Selection(model, error, least, settings, Candidates(rows))


class Search:
    """With `resolved`, fits that the precision cannot resolve count only if no other is left.

    With `cross_validate`, few validation rows give way to blocks, as in `tune`.
    """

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
        *,
        cross_validate: bool = False,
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
        self._splits, self._resolved = [(inputs, targets, validation)], resolved
        untied = error_rate_then_loss if self._labelled else lost_time_and_margin
        ranking = untied if score == ("error_rate" if self._labelled else "valid_time") else score
        self._options = ranking, horizon, True
        closed = horizon is not None or ranking is lost_time_and_margin
        if cross_validate and not (self._labelled or closed or is_pair(validation)):
            blocks = block_splits(inputs, targets, channels, self.washout, as_share(validation))
            self._splits = blocks or self._splits
        self._upper = np.ones(len(_RANGES))
        if len(self._splits) > 1:
            # A network that does not forget can drift with the noise of a short series.
            low, high, _ = _RANGES["spectral_radius"]
            self._upper[0] = (1 - low) / (high - low)
        self._bar = tqdm(disable=True)
        self.limited = False
        """Whether a round's leaders could not resolve their penalty, or the next weaker ones."""

    def run(self, key: PRNGKeyArray, budget: int) -> Trial:
        """The best trial. A quarter of the rounds each are coarse and by gradient.

        A classifier or a cross-validation takes no gradient steps, which would follow the noise of
        a few rows.
        """
        rounds = budget // _ROUND
        few = self._labelled or len(self._splits) > 1
        coarse, polishing = max(rounds // 4, 1), 0 if few else rounds // 4
        keys = iter(split_key(key, rounds + 1))
        rng = np.random.default_rng(np.asarray(jax.random.key_data(next(keys))))
        self._bar = tqdm(None, "Tuning", rounds * _ROUND, unit="member", leave=False, disable=None)
        with self._bar:
            path = as_penalties(None, as_dtype(None), self._labelled)
            trials = self._try(
                self._upper * _latin_hypercube(coarse * _ROUND, rng), next(keys), path
            )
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

    def scores(self, trial: Trial) -> tuple[float, dict[str, float]]:
        """A trial's score without what broke its ties, and each baseline's on the same rows."""
        parts = [study.parts[0] for study in self._studies(trial.point[None], trial.key)]
        data, evaluation, score = parts[0].data, parts[0].job.evaluation, trial.score
        plain = next((own for ranking, own in _UNTIED if ranking is self._options[0]), None)
        untied = {} if plain is None else {"metric": plain}
        evaluations = [dataclasses.replace(own.job.evaluation, **untied) for own in parts]
        if plain is error_rate:
            labels = float(np.sum(evaluation.truth))
            score = math.floor(score * labels + 0.25) / labels
        elif plain is not None:
            network = self.build(key=trial.key, **trial.settings)
            scaling, scaled = scale_inputs(network, data.training, True)
            fitted = fit_readout(Ridge(trial.penalty), network, scaled, trial.key)
            score = score_model(Model(scaling, *fitted), data, evaluations[0])
        pairs = zip(parts, evaluations, strict=True)
        each = [baseline_scores(own.data, scoring, self._labelled) for own, scoring in pairs]
        return score, {name: float(np.mean([own[name] for own in each])) for name in each[0]}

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
        (study,) = self._studies(np.vstack([above, below]), at.key)
        if (job := study.parts[0].job).evaluation.metric is lost_time_and_margin:
            early = job.evaluation.shortened(_log_error, max(int(-at.score) // 2, 2))
            job = dataclasses.replace(job, evaluation=early)
            study = study._replace(parts=[study.parts[0]._replace(job=job)])
        path = np.full_like(_near(at), at.penalty)
        higher, lower = np.split(self._table([study], 2 * len(steps), path).scores[:, 0], 2)
        with np.errstate(invalid="ignore"):
            return (higher - lower) / np.diagonal(above - below)

    def _table(self, studies: list[Study], points: int, path: np.ndarray) -> ScoreTable:
        """The mean scores of the splits, and a status that is 0 only if all of theirs are."""
        tables = [ScoreTable.pending(points, len(path)) for _ in studies]
        penalties = np.broadcast_to(path, tables[0].scores.shape)
        for study, table in zip(studies, tables, strict=True):
            shown = study is studies[-1]
            study.fill(table, penalties, lambda own, n=shown: self._bar.update(n * len(own)), None)
        scores, status = zip(*tables, strict=True)
        return ScoreTable(np.mean(scores, 0), np.max(status, 0))

    def _studies(self, points: Float[np.ndarray, "points 4"], key: PRNGKeyArray) -> list[Study]:
        grid = Grid([_settings(point) for point in points])
        # On a CPU, two batches to a round keep two cores busy.
        batch_size = None if choices().side_by_side else _ROUND // 2
        options = *self._options, None, batch_size, None, self._representation
        studies = [
            prepare(
                self.build, grid, inputs, targets, key, 1, Ridge(), self.washout, held, *options
            )
            for inputs, targets, held in self._splits
        ]
        return [study._replace(keys=key[None]) for study in studies]

    def _try(self, points: np.ndarray, key: PRNGKeyArray, path: np.ndarray) -> list[Trial]:
        """A trial for each point, at its best penalty, from the best."""
        points = points.clip(0, self._upper)
        table = self._table(self._studies(points, key), len(points), path)
        sound = table.status == Status.SUCCESS
        scores = np.where(sound | (not self._resolved or not sound.any()), table.scores, np.inf)
        if len(self._splits) > 1:
            least = scores.min(1, keepdims=True)
            close = np.where(scores <= least + _CLOSE * np.abs(least), path, 0)
            scores = np.where(path == close.max(1, keepdims=True), scores, np.inf)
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
