"""The closed loop: a model fed its own outputs, and the data that this needs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._checks import check_values, shape_series
from .._padding import namespace, pad_rows
from .._programs import is_direct
from ._data import Dataset, Padded
from ._recurrence import AbstractRecurrence, State, system_dtype
from ._rollout import run_outputs
from ._states import Copies, states_at
from ._system import as_inputs
from ._traits import Step, Traits, check_inputs, step_lanes, step_one

# That of `valid_time`: with a larger one-step error, a forecast is wrong from its first row.
_THRESHOLD = 0.4
_FEW_LOOPS, _MANY_LOOPS = 4, 32


class ClosedLoop(AbstractRecurrence):
    """A model fed its own last output, beside the known channels that are this system's inputs.

    Its state is the model's and that output. A step gives the next output.
    """

    model: AbstractRecurrence

    @property
    def input_size(self) -> int:
        return self.model.input_size - self.model.output_size

    @property
    def output_size(self) -> int:
        return self.model.output_size

    def init_state(self) -> State:
        return self.model.init_state(), jnp.zeros(self.output_size, system_dtype(self.model))

    def step(self, state: State, u: Float[Array, " known"]) -> tuple[State, Array]:
        return self._advance(step_one, state, u)

    def _advance(self, step: Step, state: State, u: Array) -> tuple[State, Array]:
        state = step(self.model, state[0], jnp.concatenate([state[1], u]))
        return state, state[1]

    def _traits(self) -> Traits:
        return Traits(step_lanes=lambda x, u: self._advance(step_lanes, x, u))


class TeacherForced(AbstractRecurrence):
    """A closed loop that returns now and then to the state that the true inputs drive.

    Its inputs are the model's true ones, and then two flags: whether to return before this step,
    and whether to feed the true input at it.
    """

    model: AbstractRecurrence

    @property
    def input_size(self) -> int:
        return self.model.input_size + 2

    @property
    def output_size(self) -> int:
        return self.model.output_size

    def init_state(self) -> State:
        return self.model.init_state(), ClosedLoop(self.model).init_state()

    def step(self, state: State, u: Float[Array, " inputs"]) -> tuple[State, Array]:
        return self._advance(step_one, state, u)

    def _advance(self, step: Step, state: State, u: Array) -> tuple[State, Array]:
        (driven, (free, y)), (u, returns, forced) = state, jnp.split(u, [len(u) - 2, len(u) - 1])

        def choose(flag: Array, a: Array, b: Array) -> Array:
            return jnp.where(jnp.broadcast_to(flag[0] > 0, jnp.shape(b)), a, b)

        free = jax.tree.map(lambda a, b: choose(returns, a, b), driven, free)
        loop = free, choose(forced, u[: len(y)], y)
        loop, y = ClosedLoop(self.model)._advance(step, loop, u[len(y) :])
        return (step(self.model, driven, u)[0], loop), y

    def _traits(self) -> Traits:
        return Traits(step_lanes=lambda x, u: self._advance(step_lanes, x, u))


def run_loop(
    loop: AbstractRecurrence, start: State, first: Float[Any, "..."], known: Dataset | Padded
) -> Float[Any, "steps outputs"]:
    """The forecast of one or many closed loops: `first`, which `start` holds, and what follows."""
    # A closed loop does not forget where it started, so cutting it into lanes would be wasted.
    later = run_outputs(loop, known, state=start, cut=False)[1]
    xp = namespace(first, later)
    return xp.concatenate([xp.asarray(first).reshape(1, -1), later[:-1]])


def forecast_after(
    model: AbstractRecurrence, history: Float[Any, "time inputs"], known: Float[Any, "steps known"]
) -> Float[Any, "steps outputs"]:
    """The forecast that follows one history."""
    state, outputs = run_outputs(model, Dataset(history))
    return run_loop(ClosedLoop(model), (state, outputs[-1]), outputs[-1], Dataset(known))


def forecasts(
    model: AbstractRecurrence,
    data: Dataset | Padded,
    origins: Int[np.ndarray, " origins"],
    known: Float[Any, "origins steps known"],
    *,
    cut: bool = True,
) -> Float[Any, "origins steps outputs"]:
    """The forecasts whose first rows are the outputs at these rows of `data`, side by side."""
    starts, (count, steps, _) = states_at(model, data, origins, cut=cut), known.shape
    width = count if not is_direct() else _FEW_LOOPS if count <= _FEW_LOOPS else _MANY_LOOPS
    loops, results = Copies(ClosedLoop(model), width), []
    for first in range(0, count, width):
        own = pad_rows(np.arange(first, min(first + width, count)), width, first)
        given = known[own].transpose(1, 2, 0).reshape(steps, loops.input_size)
        start = jax.tree.map(lambda a, own=own: a[..., own], starts)
        outputs = run_loop(loops, start, start[1], Dataset(given))
        results.append(outputs.reshape(steps, -1, width).transpose(2, 0, 1))
    return namespace(results).concatenate(results)[:count]


def check_closable(model: AbstractRecurrence, remedy: str = "") -> None:
    """Refuse a model that cannot be fed its own outputs."""
    if model.input_size < model.output_size:
        raise ValueError(
            f"{_sizes(model)}; to be fed its outputs it needs at least as many inputs.{remedy}"
        )


def as_loop(
    model: Any, history: Any, steps: int, known: Any, at: str = ""
) -> tuple[Float[Any, "time inputs"], Float[Any, "steps known"]]:
    """The checked past of a closed loop, and its known channels, of which there may be none.

    `at` says which of several histories this is.
    """
    history = as_inputs(model, history, f"history{at}")
    channels, name = model.input_size - model.output_size, f"known{at}"
    if known is None:
        if channels:
            raise ValueError(
                f"{_sizes(model)}, so it needs `{name}`, of shape ({steps}, {channels})."
            )
        return history, np.zeros((steps, 0), history.dtype)
    if not channels:
        raise ValueError(f"{_sizes(model)}, which leaves no channel for `known`; leave it out.")
    known = shape_series(name, known, channels)
    check_values(name, known, history.dtype)
    if len(known) != steps:
        raise ValueError(f"`{name}` has {len(known)} rows, expected `steps`, which is {steps}.")
    xp, known = namespace(history, known), known.astype(history.dtype)
    # The outputs that will be fed back are not known yet, so the last true ones stand in.
    fed = xp.broadcast_to(history[-1, : model.output_size], (steps, model.output_size))
    check_inputs(model, xp.concatenate([fed, known], 1))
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
