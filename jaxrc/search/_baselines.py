"""The plain models that a tuned network has to beat: ridge regression on lags, and the mean."""

import dataclasses
from typing import Any

import numpy as np

from .._blas import one_blas_thread
from .._checks import as_dtype, as_size, require_host, shape_series
from .._frames import Schema
from .._padding import pad_rows, to_device
from .._status import Status
from ..core import (
    Dataset,
    Evaluation,
    LinearReadout,
    Padded,
    as_batch,
    as_dataset,
    as_scaling,
    standard_moments,
)
from ..families import DelayLine, Model
from ..readouts import leave_one_out
from ._data import SweepData, present

_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
_FEW_LAGS = 4
_MOST_FEATURES, _ROWS_PER_FEATURE, _MOST_ROWS = 256, 3, 8192
# So many outputs choose the lags and the penalty for all.
_CHOOSING = 16
_PENALTIES = np.logspace(-12, 3, 16)


def linear_baseline(inputs: Any, targets: Any, *, washout: int = 0) -> Model:
    """Ridge regression on the latest inputs, as a model of a `DelayLine`.

    The lags, up to 64, and the penalty have the least leave-one-out error. It is fitted on at most
    8,192 rows, evenly spread. The arguments are those of `fit`.
    """
    require_host("linear_baseline", "`fit`", inputs, targets)
    channels = shape_series("inputs", as_batch("inputs", inputs)[0]).shape[1]
    layout = as_size("washout", washout, 0), as_dtype(None), Schema().filled(inputs, targets)
    data = as_dataset(inputs, targets, channels, *layout)
    if not data.used.any():
        raise ValueError("`targets` is NaN in every row after the washout.")
    names = {"input_names": layout[2].inputs, "output_names": layout[2].outputs}
    return dataclasses.replace(_on_lags(data), **names)


def baseline_scores(data: SweepData, evaluation: Evaluation, labelled: bool) -> dict[str, float]:
    """Each baseline's score, fitted and scored on the rows that a sweep's members are."""
    targets = data.training.targets
    if labelled:
        counts = np.nansum(targets, 0)
        logits = np.log(counts + 1e-6 * counts.sum())
        truth = np.asarray(evaluation.truth[0])
        return {"the mean": float(evaluation.score(logits + 0 * truth, truth))}
    # The first scored row needs its lags too.
    history = data.held.positions[data.scored & present(data.held)].min() + 1
    history += data.continues * len(data.training.inputs)
    linear = _on_lags(data.training, max(history, _FEW_LAGS), padded=True)
    mean = targets[data.training.used].mean(0, dtype=np.float64)
    zero = np.zeros((linear.reservoir.output_size, len(mean)))
    constant = linear._around(linear.reservoir, _readout(zero, mean, 0, targets.dtype))
    models = {"a linear model": linear, "the mean": constant}
    return {name: score_model(model, data, evaluation) for name, model in models.items()}


def score_model(model: Model, data: SweepData, evaluation: Evaluation) -> float:
    """What a sweep would give a member that was fitted to this model."""
    assert isinstance(evaluation.data, Padded)
    run, before = evaluation.data.data.rows(slice(evaluation.data.length)), 0
    if data.continues:
        before = len(data.training.inputs)
        run = Dataset(np.concatenate([data.training.inputs, run.inputs]))
    whole = dataclasses.replace(evaluation, data=run, rows=evaluation.rows + before)
    with np.errstate(all="ignore"):
        score = np.asarray(whole(model, cut=False))[: evaluation.stretches].mean()
    return np.inf if np.isnan(score) else float(score)


def _on_lags(data: Dataset, most: float = np.inf, padded: bool = False) -> Model:
    """A `padded` model has as many lags as any for its channels, and so shares their programs."""
    dtype, channels = data.inputs.dtype, data.inputs.shape[1]
    scaling = as_scaling(*standard_moments(data.inputs, None), dtype)
    rows = np.flatnonzero(data.used)
    features = min(len(rows) // _ROWS_PER_FEATURE, _MOST_FEATURES)
    # Three quarters of the rows must have a whole history, and only those are fitted.
    reach = min(most, features // channels, np.quantile(data.positions[rows], 0.25) + 1)
    counts = _LAGS[max(reach, 1) >= _LAGS]
    rows = rows[data.positions[rows] >= counts[-1] - 1]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_ROWS).astype(int))]
    x = scaling.apply(data.inputs)[rows[:, None] - np.arange(counts[-1])].reshape(len(rows), -1)
    x, y = x.astype(np.float64), data.targets[rows].astype(np.float64)
    means, fits = x.mean(0), []
    choosing = y[:, :: -(-y.shape[1] // _CHOOSING)]
    choosing = choosing / standard_moments(choosing, None)[1]
    with one_blas_thread():
        for lags in counts:
            size = lags * channels
            left, roots, right = np.linalg.svd(x[:, :size] - means[:size], full_matrices=False)
            used, unit = np.ones(len(rows), bool), np.float64(len(rows))
            found = leave_one_out(roots**2, left, choosing, used, unit, _PENALTIES)
            gains = roots / (roots**2 + found.penalty)
            weights = right.T @ (gains[:, None] * (left.T @ (y - y.mean(0))))
            fits.append(
                (np.mean((found.predictions - choosing) ** 2), lags, weights, found.penalty)
            )
    _, lags, weights, penalty = min(fits, key=lambda fit: fit[0])
    intercept = y.mean(0) - means[: len(weights)] @ weights
    lags = np.clip(_MOST_FEATURES // channels, 1, _LAGS[-1]) if padded else lags
    readout = _readout(pad_rows(weights, lags * channels), intercept, penalty, dtype)
    line = DelayLine(channels, int(lags), dtype=dtype)
    return Model(scaling, line, readout, to_device(Status.SUCCESS, np.int32))


def _readout(weights: Any, intercept: Any, penalty: Any, dtype: np.dtype) -> LinearReadout:
    return LinearReadout(*(to_device(part, dtype) for part in (weights, intercept, penalty)))
