"""Checks of what a closed loop is given, and of what it gives."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from .._checks import check_values, shape_series, warn
from .._frames import Schema, Spacing, conform, times_of
from .._padding import namespace
from .._programs import is_direct, per_module
from .._times import following, rises, show_time
from ._closed_loop import fed_first, in_input_order, loop_order
from ._data import Dataset
from ._memoryless import IGNORED
from ._recurrence import AbstractRecurrence, State
from ._rollout import run_outputs
from ._system import as_inputs
from ._traits import check_inputs, traits
from ._warnings import warn_if_diverged

# That of `valid_time`: with a larger one-step error, a forecast is wrong from its first row.
_THRESHOLD = 0.4
# In standard deviations: how much a forecast's first row may owe to the initial state.
_MOST_TRANSIENT = 0.1
_SHORT_HISTORY = 1024


def check_closable(model: AbstractRecurrence, remedy: str = "") -> None:
    """Refuse a model that cannot be fed its own outputs."""
    if model.input_size < model.output_size:
        raise ValueError(
            f"{_sizes(model)}; to be fed its outputs it needs at least as many inputs.{remedy}"
        )
    Schema(*traits(model).names).check_loop()


def as_loop(
    model: Any, history: Any, steps: int, known: Any, at: str = ""
) -> tuple[Float[Any, "time inputs"], Float[Any, "steps known"]]:
    """The checked past of a closed loop, and its known channels, of which there may be none.

    `at` says which of several histories this is.
    """
    past, history = times_of(history), as_inputs(model, history, f"history{at}")
    channels, name = model.input_size - model.output_size, f"known{at}"
    if known is None:
        if channels:
            raise ValueError(
                f"{_sizes(model)}, so it needs `{name}`, of shape ({steps}, {channels})."
            )
        return history, np.zeros((steps, 0), history.dtype)
    if not channels:
        raise ValueError(f"{_sizes(model)}, which leaves no channel for `known`; leave it out.")
    order, inputs = loop_order(model), traits(model).names[0]
    names = inputs and tuple(inputs[i] for i in (order or range(len(inputs)))[-channels:])
    rows = _of_the_forecast(name, known, past, steps)
    known = shape_series(name, conform(name, known, names, Spacing.RISING), channels)[rows]
    check_values(name, known, history.dtype)
    if len(known) != steps:
        raise ValueError(f"`{name}` has {len(known)} rows, expected `steps`, which is {steps}.")
    xp, known = namespace(history, known), known.astype(history.dtype)
    # The outputs that will be fed back are not known yet, so the last true ones stand in.
    fed = xp.broadcast_to(_fed(model, history[-1]), (steps, model.output_size))
    check_inputs(model, in_input_order(xp.concatenate([fed, known], 1).T, order).T)
    return history, known


def _sizes(model: AbstractRecurrence) -> str:
    return f"`model` has {model.input_size} inputs and {model.output_size} outputs"


def deviation(targets: Float[np.ndarray, "rows outputs"]) -> Float[np.ndarray, " outputs"]:
    """The unit in which the NRMSE counts each channel's errors."""
    spread = targets.std(axis=0, dtype=np.float64)
    return np.where(np.ptp(targets, axis=0) > 0, spread, np.abs(targets[0]) + (targets[0] == 0))


def check_one_step(
    subject: str,
    series: Any,
    inputs: Any,
    rows: Bool[np.ndarray, " rows"],
    position: Int[np.ndarray, " rows"] | None = None,
) -> None:
    """Refuse a series that, on these rows, is not the first input channels one row later."""
    series, inputs = np.asarray(series), np.asarray(inputs, np.float64)[:, : series.shape[1]]
    within = True if position is None else position[2:] == position[:-2] + 2
    used = np.flatnonzero(rows[: max(len(inputs) - 2, 0)] & within)
    if not used.size:
        return
    spread = deviation(inputs[used + 1])
    one, two = (np.sqrt(np.mean(((series[used] - inputs[used + k]) / spread) ** 2)) for k in (1, 2))
    if not one <= _THRESHOLD or two < one / 2:
        raise ValueError(
            f"{subject} have an NRMSE of {one:.2g} against the next row of `inputs`, and of "
            f"{two:.2g} against the row after. A closed loop needs a one-step forecaster, as from "
            "`fit(reservoir, series[:-1], series[1:])`; judge any other model by its one-step "
            "error, without `horizon`."
        )


def check_history(
    model: AbstractRecurrence, history: Any, state: State | None = None, last: Any = None
) -> None:
    """Warn if a fitted model's output after `history` still depends on the state before it.

    `state` and `last` are those after the history, if they are at hand.
    """
    if not is_direct() or len(history) > _SHORT_HISTORY or traits(model).input_moments is None:
        return
    if state is None:
        state, outputs = run_outputs(model, Dataset(history))
        last = outputs[-1]
    other = run_outputs(model, Dataset(history), state=state)[1][-1]
    moments, past = _fed_moments(model), _fed(model, history)
    # Without the training rows' deviation, a few rows tell only the size of the values.
    unit = np.maximum(past.std(0), np.abs(past).max(0) / 4) if moments is None else moments[1]
    with np.errstate(invalid="ignore"):
        change = np.max(np.abs(other - last) / np.where(unit > 0, unit, np.inf))
    if _MOST_TRANSIENT < change < np.inf:
        warn(
            f"A history of {len(history):,} row{'s' * (len(history) > 1)} is too short for this "
            f"model: its forecast still depends on the initial state, by {change:.2g} standard "
            "deviations. Pass a longer `history`, of at least the washout that it was fitted with."
        )


def check_forecast(model: AbstractRecurrence, history: Any, forecast: Any) -> bool:
    """Warn, and say so, if a direct call's forecast has diverged."""
    return is_direct() and warn_if_diverged(forecast, _fed(model, history), _fed_moments(model))


def _fed(model: AbstractRecurrence, inputs: Any) -> Any:
    return fed_first(inputs, loop_order(model))[..., : model.output_size]


@per_module
def _fed_moments(model: AbstractRecurrence) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and the deviation in training of the channels that are fed back, if it kept them."""
    if (moments := traits(model).input_moments) is None:
        return None
    shift, scale = (_fed(model, np.asarray(a, np.float64)) for a in moments())
    plain = not shift.any() and (scale == 1).all()
    return None if plain else (shift, np.where(scale < IGNORED, scale, 0))


def _of_the_forecast(name: str, known: Any, past: Any, steps: int) -> slice:
    """The rows of `known` that have the forecast's dates, if both frames are dated."""
    times = times_of(known)
    if times is None or not rises(times) or not rises(past) or times.dtype.kind != past.dtype.kind:
        return slice(None)
    if (rows := following(past, times, steps)) is not None:
        return rows
    message = (
        f"`{name}` runs from {show_time(times[0])} to {show_time(times[-1])}, and lacks some of "
        f"the {steps} steps after the history's last date, {show_time(past[-1])}."
    )
    if len(times) != steps:
        raise ValueError(message)
    warn(f"{message} Its rows are taken in order; pass `{name}.to_numpy()` if that is meant.")
    return slice(None)
