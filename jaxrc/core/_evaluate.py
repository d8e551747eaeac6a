"""A model's score on a data set, one step ahead or in closed loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from .._padding import namespace
from ._closed_loop import forecasts
from ._data import Dataset
from ._recurrence import AbstractRecurrence
from ._rollout import run_outputs

Metric = Callable[[Any, Any], Any]
"""From predictions and targets, both `(time, outputs)`, to a number."""

ORIGINS = 20


def evaluate(
    model: AbstractRecurrence,
    data: Dataset,
    metric: Metric,
    horizon: int | None = None,
    *,
    origins: Int[np.ndarray, " origins"] | None = None,
    cut: bool = True,
) -> Float[Any, " scores"]:
    """One score of the used rows; or with a `horizon`, that of the forecast from each origin.

    `origins=None` spreads them over the used rows. `cut` is that of `run_outputs`.
    """
    if horizon is None:
        rows = np.flatnonzero(data.used)
        pairs = [(run_outputs(model, data, cut=cut)[1][rows], data.targets[rows])]
    else:
        origins = spread_origins(data, data.used, horizon) if origins is None else origins
        known, truth = forecast_windows(data, origins, horizon)
        pairs = zip(forecasts(model, data, origins, known, cut=cut), truth, strict=True)
    scores = [metric(predictions, targets) for predictions, targets in pairs]
    xp = namespace(scores)
    return xp.stack([xp.asarray(score) for score in scores])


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


def forecast_windows(
    data: Dataset, origins: Int[np.ndarray, " origins"], horizon: int
) -> tuple[Float[Any, "origins horizon known"], Float[Any, "origins horizon outputs"]]:
    """The known channels that each forecast is given, and its targets."""
    windows = origins[:, None] + np.arange(horizon)
    # The step after the last output is taken but not used.
    following = np.minimum(windows + 1, windows[:, -1:])
    return data.inputs[following, data.targets.shape[1] :], data.targets[windows]
