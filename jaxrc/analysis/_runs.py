"""What the analyses that run a system share: inputs, and views of its state."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..core import (
    AbstractRecurrence,
    AbstractSystem,
    Dataset,
    State,
    run_outputs,
    settle_state,
    system_dtype,
    traits,
)
from ..families import Model

Vector = Float[Array, " states"]


class Probe(AbstractRecurrence):
    """`system`, whose output is `measure(state, u, next state, y)`."""

    system: AbstractRecurrence
    measure: Callable[[State, Array, State, Array], Array]
    output_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def input_size(self) -> int:
        return self.system.input_size

    def init_state(self) -> State:
        return self.system.init_state()

    def step(self, state: State, u: Float[Array, " inputs"]) -> tuple[State, Array]:
        after, y = self.system.step(state, u)
        return after, self.measure(state, u, after, y)


def in_sequence(
    system: AbstractRecurrence, inputs: Float[Any, "time inputs"], state: State | None = None
) -> tuple[State, Float[Any, "time outputs"]]:
    """A run without lanes, which need a system that forgets. One program serves every length."""
    return run_outputs(system, Dataset(inputs), state=state, cut=False)


def reservoir_of(system: AbstractSystem) -> AbstractSystem:
    """The reservoir of a model, or else `system`."""
    return system.reservoir if isinstance(system, Model) else system


def flatten(
    system: AbstractRecurrence, state: State, u: Float[Array, " inputs"]
) -> tuple[Vector, Callable[[Vector, Array], tuple[Vector, Float[Array, " outputs"]]]]:
    """`state` as one vector of the precision of `u`, and the step that acts on such vectors."""
    start, unravel = ravel_pytree(settle_state(system, state, u))

    def step(x: Vector, u: Array) -> tuple[Vector, Array]:
        after, y = system.step(unravel(x.astype(start.dtype)), u)
        return ravel_pytree(after)[0].astype(x.dtype), y

    return start.astype(u.dtype), step


def fixed_noise(shape: tuple[int, ...], dtype: Any) -> Float[Array, "..."]:
    """Numbers within ±1 that favour no direction, and are the same at every call."""
    return jax.random.uniform(jax.random.key(0), shape, jnp.float32, -1, 1).astype(dtype)


def hold_raw_channels(system: AbstractSystem, inputs: Float[Array, "*time inputs"]) -> Array:
    """`inputs` with 1 in the channels that are no signal, such as a time step."""
    return inputs.at[..., np.array(traits(system).raw_channels, int)].set(1)


def white_inputs(
    system: AbstractSystem, steps: int, key: PRNGKeyArray
) -> tuple[Float[Array, "steps inputs"], Int[np.ndarray, " drawn"], float]:
    """Independent uniform inputs, the channels that hold them, and their bound."""
    bound = getattr(system, "input_bound", None) or 1.0
    shape = (steps, system.input_size)
    inputs = jax.random.uniform(key, shape, system_dtype(system), -bound, bound)
    drawn = np.delete(np.arange(system.input_size), traits(system).raw_channels)
    return hold_raw_channels(system, inputs), drawn, bound
