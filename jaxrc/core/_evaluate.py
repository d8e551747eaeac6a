"""The evaluation: a model's score on a data set, one step ahead or in closed loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from .._frames import Order
from .._padding import namespace, pad_rows
from ._closed_loop import fed_first, forecasts
from ._data import Dataset, Padded
from ._recurrence import AbstractRecurrence
from ._rollout import run_outputs

Metric = Callable[..., Any]
"""From predictions and targets, both `(time, outputs)`, to a number."""

ORIGINS = 20


class Evaluation(eqx.Module):
    """The rows that a model is run on, and the stretches of targets that it is compared with.

    One step ahead there is one stretch. In closed loop there is one for each origin.
    """

    metric: Metric
    data: Dataset | Padded
    rows: Int[Any, " rows"]
    """The compared rows of `data`, or the origins."""
    truth: Float[Any, "stretches time outputs"]
    known: Float[Any, "stretches time known"] | None
    """The known channels of each forecast; `None` for one step ahead."""
    stretches: Int[Any, ""]
    length: Int[Any, ""]
    """How many stretches, and how many rows of each, are not padding."""
    order: Order = None
    """That of the closed loop's channels."""
    timed: bool = False
    """Whether the metric takes `length` as a third argument."""

    @staticmethod
    def of(
        data: Dataset,
        metric: Metric,
        horizon: int | None = None,
        rows: Int[np.ndarray, " rows"] | None = None,
        order: Order = None,
    ) -> "Evaluation":
        """Without `rows`, the used ones are compared, or the origins are spread over them."""
        if horizon is None:
            rows = np.flatnonzero(data.used) if rows is None else rows
            truth, known = data.targets[rows][None], None
        else:
            rows = spread_origins(data, data.used, horizon) if rows is None else rows
            windows = rows[:, None] + np.arange(horizon)
            # The step after the last output is taken but not used.
            following = np.minimum(windows + 1, windows[:, -1:])
            truth, inputs = data.targets[windows], fed_first(data.inputs[following], order)
            known = inputs[..., truth.shape[2] :]
        run, (stretches, length) = data._replace(targets=None), map(np.int32, truth.shape[:2])
        return Evaluation(metric, run, rows, truth, known, stretches, length, order)

    def padded(self, rows: int, time: int, ignored: float) -> "Evaluation":
        """For a program: so many rows to run, and to compare. The metric leaves out `ignored`."""
        assert isinstance(self.data, Dataset)
        steps = np.minimum(np.arange(time), self.length - 1)
        truth = np.where((steps == np.arange(time))[:, None], self.truth[:, steps], ignored)
        if self.known is None:
            parts = {"rows": self.rows[steps], "truth": truth}
        else:
            own = pad_rows(np.arange(self.stretches), ORIGINS)
            parts = {
                "rows": self.rows[own],
                "truth": truth[own],
                "known": self.known[own][:, steps],
            }
        return dataclasses.replace(self, data=self.data.padded(rows), **parts)

    def shortened(self, metric: Metric, horizon: int) -> "Evaluation":
        """Of the first steps alone, by another metric, which leaves out targets of NaN."""
        truth = np.where(np.arange(self.truth.shape[1])[:, None] < horizon, self.truth, np.nan)
        length = np.minimum(np.int32(horizon), self.length)
        return dataclasses.replace(self, metric=metric, truth=truth, length=length, timed=False)

    @property
    def example(self) -> Float[Any, "time outputs"]:
        """Targets such as the metric is given, without padding."""
        return self.truth[0, : self.length]

    def __call__(self, model: AbstractRecurrence, *, cut: bool = True) -> Float[Any, " stretches"]:
        """The score of one model on each stretch. `cut` is that of `run_outputs`."""
        if self.known is None:
            predictions = run_outputs(model, self.data, cut=cut)[1][self.rows][None]
        else:
            predictions = forecasts(model, self.data, self.rows, self.known, cut=cut)
        scores = [self.score(*pair) for pair in zip(predictions, self.truth, strict=True)]
        return namespace(scores).stack(scores)

    def score(
        self, predictions: Float[Any, "*models time outputs"], truth: Float[Any, "time outputs"]
    ) -> Float[Any, "*models"]:
        """The metric of each model's predictions of one stretch, in the targets' precision."""
        if predictions.ndim > 2:
            return jax.vmap(lambda own: self.score(own, truth))(predictions)
        length = [self.length.astype(truth.dtype)] * self.timed
        score = self.metric(predictions.astype(truth.dtype), truth, *length)
        return namespace(score).asarray(score, truth.dtype)


def rows_ahead(data: Dataset, allowed: Bool[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """The longest forecast that may start at each row: to the end of its series, or none."""
    return np.where(allowed, np.repeat(data.lengths, data.lengths) - data.positions, 0)


def spread_origins(
    data: Dataset, allowed: Bool[np.ndarray, " rows"], horizon: int
) -> Int[np.ndarray, " origins"]:
    """Up to `ORIGINS` of the allowed rows, evenly spread, whose forecasts meet two targets."""
    room = rows_ahead(data, allowed)
    if horizon > room.max():
        raise ValueError(
            f"`horizon` is {horizon}, but the longest stretch of validation rows has "
            f"{room.max()}; lower it, or give `validation` more rows."
        )
    seen = np.append(0, np.cumsum(~np.isnan(data.targets).any(axis=1)))
    possible = np.flatnonzero(room >= horizon)
    possible = possible[seen[possible + horizon] - seen[possible] >= 2]
    if not possible.size:
        raise ValueError(
            f"No forecast of {horizon} steps in the validation rows meets two targets that are "
            "not NaN; raise `horizon`."
        )
    return possible[np.unique(np.linspace(0, len(possible) - 1, ORIGINS).round().astype(int))]
