"""Systems that show the state of another, or run many copies of it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from .._padding import namespace, padded_size
from ._data import Dataset
from ._recurrence import AbstractRecurrence, State, sizes
from ._rollout import Chunk, rollout
from ._traits import Traits, step_lanes


class WithState(AbstractRecurrence):
    """A system whose outputs are followed by its flattened state."""

    system: AbstractRecurrence

    @property
    def input_size(self) -> int:
        return self.system.input_size

    @property
    def output_size(self) -> int:
        return self.system.output_size + sizes(self.system).states

    def init_state(self) -> State:
        return self.system.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        return _shown(*self.system.step(state, u))

    def _traits(self) -> Traits:
        return Traits(step_lanes=lambda x, u: _shown(*step_lanes(self.system, x, u)))


def _shown(state: State, y: Array) -> tuple[State, Array]:
    flat = [a.reshape(a.size // y[:1].size, *y.shape[1:]) for a in jax.tree.leaves(state)]
    return state, jnp.concatenate([y, *flat])


class Copies(AbstractRecurrence):
    """Copies of a system side by side. States, inputs and outputs hold them along a last axis.

    Inputs and outputs are then flattened, since those of a system are vectors.
    """

    system: AbstractRecurrence
    count: int = eqx.field(static=True)

    @property
    def input_size(self) -> int:
        return self.count * self.system.input_size

    @property
    def output_size(self) -> int:
        return self.count * self.system.output_size

    def init_state(self) -> State:
        first = self.system.init_state()
        return jax.tree.map(lambda a: jnp.repeat(jnp.asarray(a)[..., None], self.count, -1), first)

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        state, y = step_lanes(self.system, state, u.reshape(self.system.input_size, self.count))
        return state, y.ravel()


def states_at(
    system: AbstractRecurrence, data: Dataset, rows: Int[np.ndarray, " chosen"], *, cut: bool = True
) -> tuple[State, Float[Any, "outputs chosen"]]:
    """The state and the output after each of these rows, along a last axis, from one run."""
    distinct, slots = np.unique(rows, return_inverse=True)
    shown, known = WithState(system), sizes(system)
    kept: Any = np.zeros((padded_size(len(distinct), 32), shown.output_size), known.dtype)
    kept = rollout(shown, mark_rows(data, distinct), Partial(keep_rows), kept, cut=cut)[1]
    columns, first = namespace(kept).asarray(kept)[slots].T, system.output_size

    def take(like: Any) -> Any:
        nonlocal first
        first += like.size
        return columns[first - like.size : first].reshape(*like.shape, len(rows))

    return jax.tree.map(take, known.state), columns[: system.output_size]


def mark_rows(data: Dataset, rows: Int[np.ndarray, " chosen"]) -> Dataset:
    """For `keep_rows`: only these distinct rows have weight, with their slots as targets."""
    slot, weight = np.zeros((2, len(data.inputs)), data.inputs.dtype)
    slot[rows], weight[rows] = np.arange(len(rows)), 1
    return data._replace(targets=slot[:, None], weight=weight)


def keep_rows(kept: Float[Array, "slots outputs"], chunk: Chunk) -> Float[Array, "slots outputs"]:
    """The consumer of a rollout that keeps the outputs of the marked rows."""
    slots = jnp.where(chunk.weight > 0, chunk.targets[:, 0].astype(jnp.int32), len(kept))
    found = jnp.full(len(kept), -1).at[slots].set(jnp.arange(len(slots)), mode="drop")
    return jnp.where(found[:, None] >= 0, chunk.outputs[found].astype(kept.dtype), kept)
