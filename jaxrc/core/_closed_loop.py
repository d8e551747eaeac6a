"""The closed loop: a model fed its own outputs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._frames import Order, Schema
from .._padding import namespace, pad_rows
from .._programs import is_direct, per_module
from ..kernels import Network
from ._data import Dataset, Padded
from ._recurrence import AbstractRecurrence, State, system_dtype
from ._rollout import run_outputs
from ._states import Copies, states_at
from ._traits import Step, Traits, network_of, step_lanes, step_one, traits

_FEW_LOOPS, _MANY_LOOPS = 4, 32


@per_module
def loop_order(model: AbstractRecurrence) -> Order:
    """Which inputs the outputs are fed to: those of the same names, or else the first."""
    return Schema(*traits(model).names).order


def fed_first(inputs: Float[Any, "... inputs"], order: Order) -> Float[Any, "... inputs"]:
    """The channels that are fed back, in the order of the outputs, and then the known ones."""
    return inputs if order is None else inputs[..., np.array(order)]


def in_input_order(u: Float[Any, "inputs ..."], order: Order) -> Float[Any, "inputs ..."]:
    """The inverse of `fed_first`, along the first axis."""
    return u if order is None else u[np.argsort(order)]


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
        u = in_input_order(jnp.concatenate([state[1], u]), loop_order(self.model))
        state = step(self.model, state[0], u)
        return state, state[1]

    def _traits(self) -> Traits:
        def network() -> Network | None:
            if (inner := network_of(self.model)) is None or not inner.is_model:
                return None
            order, own = loop_order(self.model), vars(inner)
            inputs = {name: fed_first(own[name], order) for name in ("B", "shift", "scale")}
            return inner.having(**inputs, closed=True)

        return Traits(step_lanes=lambda x, u: self._advance(step_lanes, x, u), network=network)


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
        true, known = jnp.split(fed_first(u.T, loop_order(self.model)).T, [len(y)])
        loop, y = ClosedLoop(self.model)._advance(step, (free, choose(forced, true, y)), known)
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
    model: AbstractRecurrence,
    history: Float[Any, "time inputs"],
    known: Float[Any, "steps known"],
    inspect: Callable[[State, Any], None] = lambda *_: None,
) -> Float[Any, "steps outputs"]:
    """The forecast after one history. `inspect` gets the history's last state and output."""
    state, outputs = run_outputs(model, Dataset(history))
    inspect(state, outputs[-1])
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
