"""Systems that show the state of another, or run many copies of it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from .._padding import namespace, padded_size
from .._programs import is_direct
from ..kernels import Network
from ._data import Dataset, Padded
from ._recurrence import AbstractRecurrence, State, sizes
from ._rollout import Chunk, rollout
from ._traits import Traits, network_of, step_lanes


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
        def network() -> Network | None:
            inner = network_of(self.system)
            return inner.having(shows_state=True) if inner and inner.is_model else None

        lanes = lambda x, u: _shown(*step_lanes(self.system, x, u))  # noqa: E731
        return Traits(step_lanes=lanes, network=network)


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
        if self.count == 1:
            state, y = self.system.step(jax.tree.map(lambda a: a[..., 0], state), u)
            return jax.tree.map(lambda a: a[..., None], state), y
        state, y = step_lanes(self.system, state, u.reshape(self.system.input_size, self.count))
        return state, y.ravel()

    def _traits(self) -> Traits:
        def network() -> Network | None:
            inner = network_of(self.system)
            alone = inner is not None and inner.closed and inner.copies is None
            return inner.having(copies=self.count) if inner and alone else None

        return Traits(network=network)


def states_at(
    system: AbstractRecurrence,
    data: Dataset | Padded,
    rows: Int[Any, " chosen"],
    *,
    state: State | None = None,
    cut: bool = True,
) -> tuple[State, Float[Any, "outputs chosen"]]:
    """The state and the output after each of these rows, along a last axis, from one run."""
    shown, known, run = WithState(system), sizes(system), data if type(data) is Dataset else data[0]
    # Only the chosen rows have weight, and the target of each is its slot in the result.
    slots = np.full(len(run.inputs), -1, np.int32)
    if namespace(rows) is np:
        slots[rows] = np.arange(len(rows))
    else:
        slots = jnp.asarray(slots).at[rows].set(jnp.arange(len(rows), dtype=slots.dtype))
    run = run._replace(targets=slots[:, None], weight=(slots >= 0).astype(known.dtype))
    marked = run if type(data) is Dataset else Padded(run, data[1])
    room = padded_size(len(rows), 32) if is_direct() else len(rows)
    kept: Any = np.zeros((room, shown.output_size), known.dtype)
    kept = rollout(shown, marked, Partial(_keep), kept, state=state, cut=cut)[1]
    columns, first = namespace(kept).asarray(kept)[slots[rows]].T, system.output_size

    def take(like: Any) -> Any:
        nonlocal first
        first += like.size
        return columns[first - like.size : first].reshape(*like.shape, len(rows))

    return jax.tree.map(take, known.state), columns[: system.output_size]


def _keep(kept: Float[Array, "slots outputs"], chunk: Chunk) -> Float[Array, "slots outputs"]:
    slots = jnp.where(chunk.weight > 0, chunk.targets[:, 0], len(kept))
    found = jnp.full(len(kept), -1).at[slots].set(jnp.arange(len(slots)), mode="drop")
    return jnp.where(found[:, None] >= 0, chunk.outputs[found].astype(kept.dtype), kept)
