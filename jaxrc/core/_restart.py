"""Many series as one: a flag in the inputs returns the system to its initial state."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._padding import namespace
from ..kernels import Network
from ._data import Dataset
from ._recurrence import AbstractRecurrence, State
from ._traits import Traits, network_of, step_lanes


class Restarting(AbstractRecurrence):
    """A system that returns to its initial state where an extra, last input channel is set.

    Many series then run as one, which is cut into lanes like any other and needs no padding.
    """

    system: AbstractRecurrence

    @property
    def input_size(self) -> int:
        return self.system.input_size + 1

    @property
    def output_size(self) -> int:
        return self.system.output_size

    def init_state(self) -> State:
        return self.system.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        state = jax.tree.map(lambda a, x: jnp.where(u[-1] > 0, a, x), self.init_state(), state)
        return self.system.step(state, u[:-1])

    def _traits(self) -> Traits:
        def lanes(state: State, u: Array) -> tuple[State, Array]:
            def restart(first: Array, x: Array) -> Array:
                flag = jnp.broadcast_to(u[-1] > 0, x.shape)
                return jnp.where(flag, jnp.asarray(first)[..., None], x)

            return step_lanes(self.system, jax.tree.map(restart, self.init_state(), state), u[:-1])

        def network() -> Network | None:
            inner = network_of(self.system)
            if inner is None or inner.closed or inner.restart is not None:
                return None
            return inner.having(restart=self.init_state())

        return Traits(step_lanes=lanes, network=network)


def as_one_series(system: Any, data: Dataset) -> tuple[Any, Dataset]:
    """A system and one series that give the outputs of `system` on each series of `data`."""
    if data.position is None:
        return system, data
    flags = (data.position == 0)[:, None].astype(data.inputs.dtype)
    inputs = namespace(data.inputs, flags).concatenate([data.inputs, flags], 1)
    return Restarting(system), data._replace(inputs=inputs, position=None)
