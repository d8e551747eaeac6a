"""Forecasts from many origins of a series, in one pass over it."""

from typing import Any

import numpy as np

from ..._checks import as_size, check_values, shape_series, warn
from ..._frames import Spacing, conform, times_of
from ..._memory import require_memory
from ..._padding import namespace, to_device
from ...core import (
    Dataset,
    as_inputs,
    check_closable,
    check_forecast,
    check_history,
    fed_first,
    forecasts,
    in_input_order,
    is_listed,
    loop_order,
    schema_of,
    system_dtype,
)
from ...families import check_working
from ._model import Forecaster
from ._panel import find_dates, is_many, split_series


def backtest(
    model: Any, series: Any, horizon: int, *, start: int, stride: int = 1, known: Any = None
) -> Any:
    """The forecasts that a model would have made at many points of a series, without refitting.

    Origin k forecasts from the rows before `start + k * stride`, and gives what `predict` or
    `forecast` gives on those. Origins go on while a whole horizon remains. The series is run once.

    Args:
        model: That of `auto.forecaster`, or any one-step forecaster that `forecast` takes.
        series: `(time, channels)`, or a list or a stack of series.
        horizon: The rows of each forecast; for a `Forecaster`, at most its own.
        start: The first origin. A negative one counts from the end of each series.
        stride: The rows from one origin to the next.
        known: The covariates, in the rows of `series`. A system's may be columns of `series`
            instead, as in the history of `forecast`.

    Returns:
        `(origins, horizon, channels)`, with the channels in the model's order; a list or a stack of
        those for several series.

    Examples:
        >>> import numpy as np, jaxrc
        >>> ramp = np.arange(40.0)
        >>> model = jaxrc.auto.forecaster(ramp[:30], 2).model
        >>> jaxrc.backtest(model, ramp, 2, start=30, stride=4)[..., 0].tolist()
        [[30.0, 31.0], [34.0, 35.0], [38.0, 39.0]]
    """
    horizon, stride = as_size("horizon", horizon), as_size("stride", stride)
    start = as_size("start", start, -(2**63))

    def origins(label: str, rows: int, channels: int) -> np.ndarray:
        first = start + rows * (start < 0)
        if not 1 <= first <= rows - horizon:
            raise ValueError(
                f"`start` is {start}, but `{label}` has {rows} rows; it must leave at least one "
                f"before it, and the {horizon} of `horizon` from it on."
            )
        found = np.arange(first, rows - horizon + 1, stride)
        job = f"A backtest of {len(found):,} origins and {horizon:,} steps"
        require_memory(32 * len(found) * horizon * channels, job, "raise `stride`")
        return found

    if isinstance(model, Forecaster):
        results = _of_forecaster(model, series, known, horizon, origins)
    else:
        if hasattr(model, "candidates"):
            raise TypeError("`model` is a Selection, expected a forecaster; pass its `.model`.")
        check_working("model", model)
        check_closable(model)
        each = split_series("series", series, known)
        results = [_of_system(model, *own, horizon, origins) for own in each]
    if is_listed("series", series):
        return results
    if not is_many("series", series):
        return results[0]
    stacked = namespace(results).stack(results)
    return stacked if isinstance(model, Forecaster) else to_device(stacked)


def _of_forecaster(
    model: Forecaster, series: Any, known: Any, horizon: int, origins: Any
) -> list[np.ndarray]:
    if horizon > model.horizon:
        raise ValueError(
            f"`horizon` is {horizon}, but the forecaster was fitted for {model.horizon} steps."
        )
    data = model._read("series", series, known, False)
    rows, shifted = [], []
    for first, source in zip(data.panel.starts, data.panel.sources, strict=True):
        own = origins(source.label, len(source.slots), model.channels)
        rows.append(first + source.slots[own - 1] + 1)
        if np.isnan(data.panel.values[first : rows[-1][0]]).all(0).any():
            raise ValueError(f"A channel of `{source.label}` holds only NaN before `start`.")
        if (source.slots[own - 1 + horizon] - source.slots[own - 1] > horizon).any():
            shifted.append(source.label)
    if shifted:
        warn(
            f"`{shifted[0]}` lacks dates after `start`. They are forecast too, so the forecasts do "
            "not line up with its rows. To score them, give it a row of NaN for each, by `asfreq`."
        )
    found = model._forecasts(data, np.concatenate(rows))[:, :horizon]
    return np.split(found, np.cumsum([len(own) for own in rows])[:-1])


def _of_system(
    model: Any, label: str, series: Any, name: str, known: Any, horizon: int, origins: Any
) -> Any:
    order, outputs = loop_order(model), model.output_size
    if known is not None:
        if (channels := model.input_size - outputs) == 0:
            raise ValueError("`model` has no input for `known`; leave it out.")
        inputs = schema_of(model).inputs
        names = inputs and tuple(inputs[i] for i in order or range(len(inputs)))
        dated = all(times_of(own) is not None for own in (series, known))
        found = find_dates(name, known, series) if dated else None
        series = conform(label, series, names and names[:outputs], Spacing.EVEN)
        series = shape_series(label, series, outputs)
        known = shape_series(name, conform(name, known, names and names[outputs:]), channels)
        known = known if found is None else known[found[found >= 0]]
        if len(known) < len(series):
            raise ValueError(
                f"`{name}` has {len(known)} of the {len(series)} rows of `{label}`, expected all."
            )
        check_values(name, known := known[: len(series)], system_dtype(model))
        series = in_input_order(namespace(series, known).hstack([series, known]).T, order).T
    inputs = as_inputs(model, series, label)
    rows = origins(label, len(inputs), outputs)
    future = fed_first(inputs, order)[:, outputs:][rows[:, None] + np.arange(horizon)]
    found = forecasts(model, Dataset(inputs[: rows[-1]]), rows - 1, future)
    check_history(model, inputs[: rows[0]])
    check_forecast(model, inputs, found.reshape(-1, outputs))
    return to_device(found)
