"""What every closed loop needs: a model that can be fed its outputs, and a forecaster's data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._checks import as_series
from ..systems import AbstractSystem
from ..systems._base import as_inputs

# That of `valid_time`: with a larger one-step error, a forecast is wrong from its first row.
_THRESHOLD = 0.4


def check_closable(model: AbstractSystem, remedy: str = "") -> None:
    """Refuse a model that cannot be fed its own outputs."""
    if model.input_size < model.output_size:
        raise ValueError(
            f"{_sizes(model)}; to be fed its outputs it needs at least as many inputs.{remedy}"
        )


def as_loop(
    model: AbstractSystem, history: Any, steps: int, known: Any
) -> tuple[Float[Array, "time inputs"], Float[Array, "steps known"]]:
    """The checked past of a closed loop, and its known channels, of which there may be none."""
    history, channels = as_inputs(model, history, "history"), model.input_size - model.output_size
    if known is None:
        if channels:
            raise ValueError(
                f"{_sizes(model)}, so it needs `known`, of shape ({steps}, {channels})."
            )
        return history, jnp.zeros((steps, 0), history.dtype)
    if not channels:
        raise ValueError(f"{_sizes(model)}, which leaves no channel for `known`; leave it out.")
    known = as_series("known", known, history.dtype, channels)
    if len(known) != steps:
        raise ValueError(f"`known` has {len(known)} rows, expected `steps`, which is {steps}.")
    # The outputs that will be fed back are not known yet, so the last true ones stand in.
    fed = jnp.broadcast_to(history[-1, : model.output_size], (steps, model.output_size))
    model._warn_beyond_bound(jnp.concatenate([fed, known], 1))
    return history, known


def _sizes(model: AbstractSystem) -> str:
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
