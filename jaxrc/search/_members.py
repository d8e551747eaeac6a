"""Many systems of one structure, run side by side.

Arrays have seeds on their first axis. Those that differ between the points of one seed have the
points on their last, so that a gather by that seed's one pattern moves a whole vector. The others
are computed and held once.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, Int

from ..core import (
    AbstractRecurrence,
    AbstractSystem,
    Padded,
    State,
    as_built_in,
    has_kernel,
    last_state,
    network_of,
    settle_state,
    system_dtype,
)
from ..families import ESN, esn_update
from ..linalg import Dense, FixedDegree, matmul

_SUMMED_IN_LINE = 16


class Members(AbstractRecurrence):
    """A system for each seed and point. Member `seed * points + point` is `members[that]`.

    Together they are one system, which gives all the same input and joins their outputs.
    """

    arrays: list[Array]
    varies: tuple[bool, ...] = eqx.field(static=True)
    """Which arrays have an axis of points."""
    join: Callable[[list[Array]], AbstractSystem] = eqx.field(static=True)
    seeds: int = eqx.field(static=True)
    points: int = eqx.field(static=True)
    sizes: tuple[int, int] = eqx.field(static=True)
    """One member's inputs and outputs."""

    @staticmethod
    def stack(make: Callable[[Any, Any], AbstractSystem], seeds: Any, points: Any) -> "Members":
        """`make(seed, point)` along the first axes of an array and of a pytree of arrays."""
        found: dict[str, Any] = {}

        @custom_vmap
        def note(arrays: list[Array], point: Any) -> list[Array]:
            return arrays

        @note.def_vmap
        def _(size: int, batched: Any, arrays: list[Array], point: Any) -> Any:
            found["varies"] = tuple(batched[0])
            return arrays, batched[0]

        def one(seed: Any, point: Any) -> list[Array]:
            arrays, static = eqx.partition(system := make(seed, point), eqx.is_array)
            found["sizes"] = system.input_size, system.output_size
            leaves, layout = jax.tree.flatten(arrays)
            found["join"] = lambda leaves: eqx.combine(jax.tree.unflatten(layout, leaves), static)
            return note([jnp.asarray(leaf) for leaf in leaves], point)

        def for_seed(seed: Any) -> list[Array]:
            arrays = jax.vmap(functools.partial(one, seed), out_axes=-1)(points)
            return [a if own else a[..., 0] for a, own in zip(arrays, found["varies"], strict=True)]

        # Under `vmap`, keys of other generators do not give the numbers that each gives alone.
        keyed = jnp.issubdtype(seeds.dtype, jax.dtypes.prng_key)
        alone = keyed and str(jax.random.key_impl(seeds)) != "threefry2x32"
        arrays = lax.map(for_seed, seeds) if alone else _over_seeds(for_seed, seeds)
        counts = _length(seeds), _length(points)
        return Members(arrays, found["varies"], found["join"], *counts, found["sizes"])

    def __len__(self) -> int:
        return self.seeds * self.points

    def __getitem__(self, member: Any) -> AbstractSystem:
        seed, point = divmod(member, self.points)
        pairs = zip(self.arrays, self.varies, strict=True)
        return self.join([a[seed][..., point] if own else a[seed] for a, own in pairs])

    @property
    def input_size(self) -> int:
        return self.sizes[0]

    @property
    def output_size(self) -> int:
        return len(self) * self.sizes[1]

    def init_state(self) -> State:
        """Its arrays are `(seeds, ..., points)`."""

        def one(system: AbstractSystem) -> State:
            u = jnp.zeros(system.input_size, system_dtype(system))
            return settle_state(system, system.init_state(), u)

        return self._by_seed(lambda arrays: self._by_point(one, arrays))

    def last_state(self, data: Padded) -> State:
        """Every member's state after a run. Points whose states are alike run once."""
        return self._by_seed(lambda arrays: self._by_point(lambda s: last_state(s, data), arrays))

    @property
    def run_apart(self) -> bool:
        """Whether they are reservoirs that a kernel runs in turn, faster than the scan runs all."""
        network = network_of(first := self[0])
        return network is not None and network.is_plain and has_kernel(first)

    def joined(self, states: Float[Array, "members states"]) -> Float[Array, "seeds states points"]:
        """The state of all, from each one's."""
        return states.reshape(self.seeds, self.points, -1).swapaxes(1, 2)

    def step(self, state: State, u: Float[Array, " inputs"]) -> tuple[State, Array]:
        state, y = self.step_each(state, u[None, :, None])
        # Transposing here, in the cache, is several times faster than after the run.
        return state, y.swapaxes(1, 2).ravel()

    def step_each(
        self, state: State, u: Float[Array, "#seeds inputs #points"]
    ) -> tuple[State, Float[Array, "seeds outputs points"]]:
        """One step of every member, on its own input."""

        def for_seed(arrays: list[Array], state: State, u: Array) -> tuple[State, Array]:
            pairs = list(zip(arrays, self.varies, strict=True))
            network = as_built_in(self.join([a if own else a[..., None] for a, own in pairs]))
            one_pattern = all(eqx.is_inexact_array(a) or not own for a, own in pairs)
            if one_pattern and _is_plain_network(network):
                state = _step_network(network, state, u)
                return state, state
            u = jnp.broadcast_to(u, (len(u), self.points))
            return self._by_point(lambda system, x, v: system.step(x, v), arrays, state, u)

        return self._by_seed(for_seed, state, jnp.broadcast_to(u, (self.seeds, *u.shape[1:])))

    def _by_seed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        numbered = (jnp.arange(self.seeds), self.arrays, *arguments)
        return _over_seeds(lambda parts: function(*parts[1:]), numbered)

    def _by_point(self, function: Callable[..., Any], arrays: list[Array], *arguments: Any) -> Any:
        axes = ([-1 if own else None for own in self.varies], *[-1] * len(arguments))
        return jax.vmap(
            lambda arrays, *rest: function(self.join(arrays), *rest),
            axes,
            -1,
            axis_size=self.points,
        )(arrays, *arguments)


def _is_plain_network(system: Any) -> bool:
    if type(system) is not ESN or type(system.A) not in (Dense, FixedDegree):
        return False
    return eqx.is_array(system.B) and system.E is None and system.e is None


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _over_seeds(function: Callable[[Any], Any], seeds: Any) -> Any:
    """`vmap`, except that one seed keeps the plain gathers that XLA runs fastest."""
    if _length(seeds) > 1:
        return jax.vmap(function)(seeds)
    return jax.tree.map(lambda a: a[None], function(jax.tree.map(lambda a: a[0], seeds)))


def _step_network(
    network: Any, state: Float[Array, "states points"], u: Float[Array, "inputs #points"]
) -> Float[Array, "states points"]:
    """`ESN.step` on arrays with a last axis of points, or of one, which `vmap` would move."""
    if isinstance(network.A, Dense):
        total = products(network.A.matrix, state)
    else:
        indices, values = network.A.indices[..., 0], network.A.values

        def link(k: Any) -> Array:
            rows = state.at[indices[k]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return values[k] * rows

        first = min(len(values), _SUMMED_IN_LINE)
        total = functools.reduce(operator.add, map(link, range(first)))
        if first < len(values):
            total = lax.fori_loop(first, len(values), lambda k, s: s + link(k), total)
    preactivation = total + products(network.B, u) + network.bias
    return esn_update(state, preactivation, jnp.atleast_2d(network.leak), network.activation)


def products(
    matrices: Float[Array, "rows columns #points"], x: Float[Array, "columns #points"]
) -> Float[Array, "rows #points"]:
    """Each point's matrix times its vector."""
    if len(x) <= 4:
        return functools.reduce(operator.add, (matrices[:, j] * x[j, None] for j in range(len(x))))
    if matrices.shape[-1] == 1:
        return matmul(matrices[..., 0], x)
    return jnp.sum(matrices * x[None], 1)


class Chosen(eqx.Module):
    """The members that a batch is for. The others only fill its shape, or are already done."""

    order: Int[Array, " members"]
    """All members, the chosen first."""
    count: Int[Array, ""]
    at_once: bool = eqx.field(static=True, default=False)
    """Whether all members are computed as one batch, or the chosen ones in turn."""

    def update(self, function: Callable[..., Any], results: Any, *arguments: Any) -> Any:
        """`results`, with each chosen member's part replaced by `function(member, part, ...)`.

        All arrays have members on their first axis. Other members' parts may hold anything.
        """
        if self.at_once:
            return jax.vmap(function)(jnp.arange(len(self.order)), results, *arguments)

        def one(turn: Array, results: Any) -> Any:
            member = lax.dynamic_index_in_dim(
                self.order, turn, 0, False, allow_negative_indices=False
            )
            own = dict(index=member, axis=0, allow_negative_indices=False)
            parts = jax.tree.map(
                lambda a: lax.dynamic_index_in_dim(a, keepdims=False, **own), (results, *arguments)
            )
            return jax.tree.map(
                lambda a, part: lax.dynamic_update_index_in_dim(a, part, **own),
                results,
                function(member, *parts),
            )

        return lax.fori_loop(0, self.count, one, results)
