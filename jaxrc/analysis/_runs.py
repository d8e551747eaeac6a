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
    AbstractSystem,
    AbstractWrapper,
    State,
    Traits,
    settle_state,
    step_lanes,
    system_dtype,
    traits,
)
from ..families import Model

Vector = Float[Array, " states"]


class Viewed(AbstractWrapper):
    """`system` less its way of training. With `states`, its output is its state as one vector."""

    system: AbstractSystem
    states: bool = eqx.field(static=True)

    @property
    def output_size(self) -> int:
        return self.system.state_size if self.states else self.system.output_size

    def step(self, state: State, u: Float[Array, " inputs"]) -> tuple[State, Array]:
        return self._show(*self.system.step(state, u))

    def _traits(self) -> Traits:
        lanes = lambda x, u: self._show(*step_lanes(self.system, x, u))  # noqa: E731
        return super()._traits()._replace(step_lanes=lanes)

    def _show(self, state: State, y: Array) -> tuple[State, Array]:
        if self.states:
            y = jnp.concatenate([a.reshape(-1, *y.shape[1:]) for a in jax.tree.leaves(state)])
        return state, y


def reservoir_of(system: AbstractSystem) -> AbstractSystem:
    """The reservoir of a model, or else `system`."""
    return system.reservoir if isinstance(system, Model) else system


def flatten(
    system: AbstractSystem, state: State, u: Float[Array, " inputs"]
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


def centre(rows: Float[Array, "time columns"]) -> Float[Array, "time columns"]:
    """`rows` less their mean. A constant column becomes exactly zero."""
    rows = rows - rows[-1:]
    return rows - rows.mean(0, keepdims=True)
