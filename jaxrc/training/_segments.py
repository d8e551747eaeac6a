"""One fit on several devices: each takes a segment of the rows, and their sums are merged.

A segment's start is guessed by warming up on the rows before it. After the pass, each guess is
checked against the state in which the previous segment ended. If one fails, every segment restarts
from its predecessor's end, running the reservoir alone, until all boundaries hold: p such rounds
make p more starts exact, whether or not the reservoir forgets. The sums are then taken again.

A program here either computes or communicates, and the host waits between the two. XLA's CPU back
end aborts the process when one device waits too long for another inside a program.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._devices import AXIS, fetch, replicate, shard
from .._memory import require_memory
from .._padding import padded_size
from ..core import (
    AbstractSystem,
    Chunk,
    Dataset,
    State,
    as_one_series,
    boundary_gap,
    even_chunks,
    in_chunks,
    most_scanned_rows,
    rounding_gain,
    scan_chunks,
    settle_state,
)
from ..readouts import AbstractEstimator
from ._regress import Statistics, add_chunk, overall_status

_LEAST_WARM_UP = 512
_WARM_UP_SHARE = 32


class Segments:
    """A data set shared between devices. Calling it makes a pass with an estimator that merges.

    Starts that one pass has verified serve the next.
    """

    def __init__(
        self, mesh: Mesh, reservoir: AbstractSystem, data: Dataset, key: PRNGKeyArray
    ) -> None:
        self.mesh, self.key, self.rounding = mesh, key, jnp.asarray(rounding_gain(reservoir))
        data, rows = jax.tree.map(np.asarray, data), len(data.inputs)
        self.reservoir, series = as_one_series(reservoir, data)
        # Sizes come from a ladder, whose steps are small since the devices also run the padding.
        share = padded_size(-(-rows // mesh.size), per_doubling=4)
        size = even_chunks(share, most_scanned_rows(reservoir.output_size, data.targets.itemsize))
        blocks = -(-share // size)

        # Padding comes last, so that every segment ends where the next one begins.
        chunks = in_chunks(np, series, mesh.size * blocks, size)
        self.data = Chunk(*(a.reshape(mesh.size, blocks, *a.shape[1:]) for a in chunks))
        firsts = np.arange(0, rows, blocks * size)
        self.boundaries = np.flatnonzero(data.positions[firsts] > 0)
        """The segments that begin inside a series, whose start must be found."""
        self.starts: State | None = None

    def __call__(self, estimator: AbstractEstimator) -> tuple[Any, Int[Array, ""]]:
        """What `estimator` finishes with, as ordinary arrays in every process, and a status."""
        self._require_room(estimator)
        mesh, (reservoir, key, data) = self.mesh, self._placed
        estimator = replicate(estimator, mesh)

        def run(starts: State, learn: bool) -> tuple[State, Any, Array]:
            common = (estimator, reservoir, key, replicate(np.array(learn), mesh))
            return _on_each(_run, mesh, common, (shard(starts, mesh), data))

        _, sums, finite = self._first_pass(run) if self.starts is None else run(self.starts, True)
        # In a tree of merges, device 0 ends with the sums of all.
        for stride in (2**level for level in range((mesh.size - 1).bit_length())):
            both = (sums, _on_each(_pass_down, mesh, (stride,), (sums,)))
            sums = _on_each(_merge, mesh, (estimator, replicate(np.int32(stride), mesh)), both)
            del both
        result = _on_each(_finish, mesh, (estimator, replicate(self.rounding, mesh)), (sums,))
        (result, status), finite = fetch((_total(mesh, result), finite))
        return result, overall_status(status, np.all(np.asarray(finite)), self.data.weight.any())

    @cached_property
    def _placed(self) -> tuple[AbstractSystem, PRNGKeyArray, Chunk]:
        return *replicate((self.reservoir, self.key), self.mesh), shard(self.data, self.mesh)

    def _first_pass(self, run: Callable[[State, bool], Any]) -> tuple[State, Any, Array]:
        """A pass from starts that have been verified, and are then kept."""
        inputs = self.data.outputs.reshape(self.mesh.size, -1, self.data.outputs.shape[-1])
        steps = max(_LEAST_WARM_UP, inputs.shape[1] // _WARM_UP_SHARE)
        windows = shard(np.roll(inputs[:, -steps:], 1, 0), self.mesh)
        first, starts, swing = _to_host(_on_each(_warm_up, self.mesh, self._placed[:1], (windows,)))

        def from_first(later: State) -> State:
            return jax.tree.map(lambda a, b: np.concatenate([a[:1], b]), first, later)

        def at_boundaries(state: State) -> State:
            return jax.tree.map(lambda a: np.moveaxis(a[self.boundaries], 0, -1), state)

        def hand_over(ends: State) -> State:
            return from_first(jax.tree.map(lambda a: a[:-1], _to_host(ends)))

        starts = from_first(jax.tree.map(lambda a: a[1:], starts))
        result = run(starts, True)
        reached = hand_over(result[0])
        scales = at_boundaries((first, reached, swing))
        last = self.boundaries.max(initial=0)
        for exact in range(1, last + 1):
            if _hold(*at_boundaries((starts, reached)), *scales):
                break
            starts, result = reached, None
            if exact < last:
                reached = hand_over(run(starts, False)[0])
        self.starts = starts
        return result or run(starts, True)

    def _require_room(self, estimator: AbstractEstimator) -> None:
        features, (*_, rows, outputs) = self.reservoir.output_size, self.data.targets.shape
        dtype, devices = self.data.targets.dtype, self.mesh.local_devices
        sums = jax.eval_shape(lambda: estimator.init(features, outputs, dtype=dtype, key=self.key))
        # The CPU devices of a process draw on one memory.
        count = len(devices) if devices[0].platform == "cpu" else 1
        carry = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(sums))
        require_memory(
            count * (6 * carry + 2 * rows * features * dtype.itemsize),
            f"Merging the sums of {features:,} features from {self.mesh.size} devices",
            "pass fewer `devices`, or lower the reservoir's `size`",
        )


def _to_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, fetch(tree))


def _on_each(function: Callable[..., Any], mesh: Mesh, common: Any, own: Any) -> Any:
    """`function(*common, *own)` on each device, which has one entry of `own` and of the result."""
    return jax.block_until_ready(_map(function, mesh, common, own))


@eqx.filter_jit
def _map(function: Callable[..., Any], mesh: Mesh, common: Any, own: Any) -> Any:
    arrays, static = eqx.partition(common, eqx.is_array)

    def one(arrays: Any, own: Any) -> Any:
        result = function(*eqx.combine(arrays, static), *jax.tree.map(lambda a: a[0], own))
        return jax.tree.map(lambda a: jnp.asarray(a)[None], result)

    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    mapped = jax.shard_map(
        one, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    return mapped(arrays, own)


@eqx.filter_jit
def _total(mesh: Mesh, tree: Any) -> Any:
    """The sum of the devices' entries, on all of them."""
    return jax.shard_map(
        lambda own: jax.tree.map(lambda a: lax.psum(a[0], AXIS), own),
        mesh=mesh,
        in_specs=PartitionSpec(AXIS),
        out_specs=PartitionSpec(),
    )(tree)


def _warm_up(
    reservoir: AbstractSystem, inputs: Float[Array, "time inputs"]
) -> tuple[State, State, State]:
    """The initial state, that after `inputs`, and the size that each entry has lately reached."""
    first = settle_state(reservoir, reservoir.init_state(), inputs[0])

    def step(carry: tuple[State, State], u: Array) -> tuple[tuple[State, State], None]:
        state = reservoir.step(carry[0], u)[0]
        swing = jax.tree.map(lambda a, x: jnp.maximum(0.95 * a, jnp.abs(x)), carry[1], state)
        return (state, swing), None

    return first, *lax.scan(step, (first, jax.tree.map(jnp.zeros_like, first)), inputs)[0]


@jax.jit
def _hold(starts: State, reached: State, first: State, once: State, swing: State) -> Array:
    """Whether every start is the state that its predecessor reached, to rounding.

    The boundaries lie along the last axis. `first` is the initial state, and `once` what the first
    pass reached. `swing` is the size that each entry had lately in the warm-up.
    """
    mismatch = jax.tree.map(lambda a, b: jnp.abs(a - b).sum(-1), once, first)
    return boundary_gap(reached, starts, mismatch, swing) <= 1


def _run(
    estimator: AbstractEstimator,
    reservoir: AbstractSystem,
    key: PRNGKeyArray,
    learn: Bool[Array, ""],
    start: State,
    data: Chunk,
) -> tuple[State, Any, Bool[Array, ""]]:
    # One program serves with and without `learn`, so that both end in the same state, bit for bit.
    def consume(statistics: Statistics, chunk: Chunk) -> Statistics:
        return lax.cond(learn, lambda: add_chunk(estimator, statistics, chunk), lambda: statistics)

    features, outputs, dtype = reservoir.output_size, data.targets.shape[-1], data.targets.dtype
    empty = Statistics(
        estimator.init(features, outputs, dtype=dtype, key=key), jnp.array(True), None
    )
    state, found = scan_chunks(reservoir, start, data, consume, empty, estimator.ordered)
    return state, found.sums, found.finite


def _pass_down(stride: int, sums: Any) -> Any:
    """The sums of the device `stride` places on, for those devices that merge at this stride."""
    senders = range(stride, lax.axis_size(AXIS), 2 * stride)
    return lax.ppermute(sums, AXIS, [(sender, sender - stride) for sender in senders])


def _merge(estimator: AbstractEstimator, stride: Int[Array, ""], sums: Any, others: Any) -> Any:
    place = lax.axis_index(AXIS)
    received = (place % (2 * stride) == 0) & (place + stride < lax.axis_size(AXIS))
    return lax.cond(received, lambda: estimator.merge(sums, others), lambda: sums)


def _finish(estimator: AbstractEstimator, rounding: Array, sums: Any) -> Any:
    """What the estimator finishes with on device 0, and zeros on the others."""

    def finish() -> Any:
        return estimator.finish(sums, rounding)

    zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(finish))
    return lax.cond(lax.axis_index(AXIS) == 0, finish, lambda: zeros)
