"""Closed-loop forecasting."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import as_size
from .._memory import require_memory
from ..systems import AbstractSystem, State, check_system, drive, system_dtype
from ..systems._derivatives import batch_first, with_derivatives
from ._closed_loop import as_loop, check_closable
from ._fused import check_fusable, forecast_in_kernel


class _ClosedLoop(AbstractSystem):
    """A model fed its own last output. Its state is the model's, and that output."""

    model: AbstractSystem

    @property
    def input_size(self) -> int:
        return self.model.input_size - self.model.output_size

    @property
    def output_size(self) -> int:
        return self.model.output_size

    def init_state(self) -> State:
        return self.model.init_state(), jnp.zeros(self.output_size, system_dtype(self.model))

    def step(self, state: State, u: Float[Array, " known"]) -> tuple[State, Array]:
        state = self.model.step(state[0], jnp.concatenate([state[1], u]))
        return state, state[1]


def forecast(
    model: AbstractSystem, history: Any, steps: int, *, known: Any = None, fused: bool = False
) -> Float[Array, "steps outputs"]:
    """Continue a series by feeding a one-step forecaster its own outputs.

    Args:
        model: A system whose inputs are its outputs, followed by any known channels.
        history: `(time, input_size)`, the past of both. It drives the model from its initial state.
        steps: How many rows to forecast. Row 0 follows the last row of `history`.
        known: `(steps, input_size - output_size)`, the future of the known channels. Its row k
            belongs to the same instant as output row k, and the two produce row k + 1.
        fused: Run the history and the forecast inside a kernel of our own, which spares a GPU its
            launches for each step. It takes a small fitted ESN, full or reduced, with a linear
            readout. A CPU only interprets the kernel. Derivatives come from the ordinary scan.
    """
    check_system("model", model)
    if fused:
        check_fusable(model)
    check_closable(model)
    steps = as_size("steps", steps)
    require_memory(
        2 * steps * model.output_size * system_dtype(model).itemsize,
        f"A forecast of {steps:,} steps",
        "lower `steps`",
    )
    return (_fused_forecast if fused else _forecast)(model, *as_loop(model, history, steps, known))


@eqx.filter_jit
def _forecast(model: AbstractSystem, history: Array, known: Array) -> Array:
    state, outputs = drive(model, model.init_state(), history)
    # A closed loop does not forget where it started, so cutting it into lanes would be wasted.
    later = drive(_ClosedLoop(model), (state, outputs[-1]), known, cut=False)[1]
    return jnp.concatenate([outputs[-1:], later[:-1]])


@eqx.filter_jit
def _fused_forecast(model: AbstractSystem, history: Array, known: Array) -> Array:
    return with_derivatives(batch_first(forecast_in_kernel), _forecast)(model, history, known)
