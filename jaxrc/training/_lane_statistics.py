"""Statistics of a model's outputs over many runs, each of which is a lane.

A direct call sorts the lanes by length, and feeds one program groups of a fixed shape. Under a
transformation, a few large groups each run in one call.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from .._padding import namespace, pad_rows
from .._platform import choices
from .._programs import is_direct, program
from ..core import State, drive, settle_state, sizes
from ..families import Identity, Model

STATISTICS = ("mean", "max", "min", "above", "excess")
"""The leading features of a lane. Each segment's mean follows them."""

_BLOCK, _CHUNK = 16, 256
_FEW_LANES, _LANE_NUMBERS = 128, 2**18
# Up to this many segments share a program.
_FEW_SEGMENTS = 6


class Lanes(NamedTuple):
    """Runs on consecutive stretches of a table: all sequences in one view, and then in the next."""

    first: Int[Any, " lanes"]
    edges: Int[Any, "lanes edges"]
    """The first step of each segment, and then the length. Earlier steps are the washout."""
    taken: Int[Any, "lanes segments"]
    """Each segment, or if it holds no step, the last that does."""
    view: Int[Any, " lanes"]

    @staticmethod
    def of(lengths: np.ndarray, washouts: np.ndarray, views: int, segments: int) -> "Lanes":
        steps, count = (lengths - washouts)[:, None], max(segments, 1)
        ends = -(-np.arange(max(count, _FEW_SEGMENTS) + 1).clip(0, count) * steps // count)
        view = np.repeat(np.arange(views), len(lengths) // views)
        small = washouts[:, None] + ends, (ends[:, 1:] - 1) * count // steps, view
        return Lanes(np.cumsum(lengths) - lengths, *(a.astype(np.int32) for a in small))

    def some(self, chosen: np.ndarray) -> "Lanes":
        return Lanes(*(part[chosen] for part in self))


class _Sums(NamedTuple):
    high: Float[Any, "lanes outputs"]
    low: Float[Any, "lanes outputs"]
    above: Float[Any, "lanes outputs"]
    excess: Float[Any, "lanes outputs"]
    parts: Float[Any, "lanes segments outputs"]

    def features(self, lanes: Lanes) -> Float[Any, "lanes features outputs"]:
        xp, taken = namespace(self), lanes.taken[..., None]
        counts = xp.diff(lanes.edges).astype(self.high.dtype)[..., None]
        steps = counts.sum(1)
        mean = self.parts.sum(1) / steps
        # Comparisons skip NaN, which the mean keeps for all to show.
        rest = (a + 0 * mean for a in (*self[:2], self.above / steps, self.excess / steps))
        parts = xp.take_along_axis(self.parts / xp.maximum(counts, 1), taken, 1)
        return xp.concatenate([xp.stack([mean, *rest], 1), parts], 1)


def lane_statistics(
    model: Model,
    table: Float[Any, "rows inputs"],
    levels: Float[Any, "views outputs"],
    lanes: Lanes,
    kept: Int[np.ndarray, " kept"],
    groups: int,
) -> Float[Any, "sequences kept views outputs"]:
    """The `kept` features, on inputs that are already scaled.

    The lanes fall into `groups` equal shares, within which their lengths are alike.
    """
    if not is_direct():
        shares = np.split(np.arange(len(lanes.view)), groups)
        found = jnp.concatenate([_at_once(model, table, levels, lanes.some(own)) for own in shares])
    elif type(model.reservoir) is type(model.readout) is Identity:
        found = _of_inputs(table, levels, lanes)
    else:
        return _in_groups(model, table, levels, lanes, kept)
    return found[:, kept].reshape(len(levels), -1, len(kept), levels.shape[1]).transpose(1, 2, 0, 3)


def _of_inputs(table: np.ndarray, levels: np.ndarray, lanes: Lanes) -> np.ndarray:
    """Without a reservoir there is nothing to run, or to compile."""
    edges, table = lanes.first[:, None] + lanes.edges, pad_rows(table, len(table) + 1)
    away = table - pad_rows(np.repeat(levels[lanes.view], lanes.edges[:, -1], 0), len(table))

    def over(edges: np.ndarray, function: np.ufunc, rows: np.ndarray) -> np.ndarray:
        found = function.reduceat(rows, edges.ravel(), dtype=table.dtype)
        return found.reshape(*edges.shape, -1)[:, :-1]

    steps = [(np.maximum, table), (np.minimum, table), (np.add, away > 0), (np.add, away.clip(0))]
    whole = [over(edges[:, [0, -1]], *step)[:, 0] for step in steps]
    parts = np.where(np.diff(edges)[..., None] > 0, over(edges, np.add, table), 0)
    return _Sums(*whole, parts).features(lanes)  # pyright: ignore[reportCallIssue]


def _in_groups(
    model: Model, table: np.ndarray, levels: np.ndarray, lanes: Lanes, kept: np.ndarray
) -> Float[np.ndarray, "sequences kept views outputs"]:
    width = max(model.state_size, model.output_size, _BLOCK * model.input_size)
    size = int(np.clip(_LANE_NUMBERS // width, 1, max(choices().lanes, _FEW_LANES)))
    order, count = np.argsort(-lanes.edges[:, -1], kind="stable"), len(lanes.view) // len(levels)
    # A lane that has ended runs on through the rows that follow it, which do not count.
    padded = pad_rows(table, len(table) + _CHUNK, table[-1])
    chunks = sliding_window_view(padded, _CHUNK, 0).swapaxes(1, 2)
    start, pending = jax.device_put(_start(model, size, lanes, table.dtype)), []
    found = np.empty((count, len(kept), *levels.shape), table.dtype)
    for first in range(0, len(order), size):
        group = lanes.some(own := pad_rows(order[first : first + size], size, order[-1]))
        carry, longest, features = start, int(group.edges[0, -1]), None
        for time in range(0, longest, _CHUNK):
            inputs = chunks[np.minimum(group.first + time, len(table))]
            blocks = np.int32(-(-min(_CHUNK, longest - time) // _BLOCK))
            chunk = inputs, group._replace(first=None), levels, np.int32(time), blocks
            carry, features = _advance(model, jax.block_until_ready(carry), *chunk)
        pending.append((own, features))
        # One group is stored while the next one runs.
        while len(pending) > (first + size < len(order)):
            own, features = pending.pop(0)
            found[own % count, :, own // count] = np.asarray(features)[:, kept]
    return found


def _at_once(model: Model, table: Any, levels: Any, lanes: Lanes) -> Array:
    blocks = -(-int(lanes.edges.max()) // _BLOCK)
    steps = np.minimum(np.arange(blocks * _BLOCK), lanes.edges[:, -1:] - 1)
    chunk = table[lanes.first[:, None] + steps], lanes._replace(first=None), levels, 0, blocks
    return _advance(model, _start(model, len(steps), lanes, table.dtype), *chunk)[1]


def _start(model: Model, size: int, lanes: Lanes, dtype: np.dtype) -> tuple[State, _Sums]:
    """Any state serves, since the first step restarts."""
    state = jax.tree.map(lambda a: np.zeros((size, *a.shape), a.dtype), sizes(model).state)
    whole = [np.full((size, model.output_size), value, dtype) for value in (-np.inf, np.inf, 0, 0)]
    parts = np.zeros((size, lanes.taken.shape[1], model.output_size), dtype)
    return state, _Sums(*whole, parts)  # pyright: ignore[reportCallIssue]


@program
def _advance(
    model: Model,
    carry: tuple[State, _Sums],
    inputs: Float[Any, "lanes steps inputs"],
    lanes: Lanes,
    levels: Float[Any, "views outputs"],
    time: Any,
    blocks: Any,
) -> tuple[tuple[State, _Sums], Float[Array, "lanes features outputs"]]:
    """The carry after this many blocks from `time`, and the features so far."""
    levels, edges = levels[lanes.view], lanes.edges
    reservoir, (state, sums) = model.reservoir, carry
    start = settle_state(reservoir, reservoir.init_state(), inputs[0, 0])
    state = jax.tree.map(lambda a, x: jnp.where(time == 0, a[None], x), start, state)

    def add_block(block: Array, carry: tuple[State, _Sums]) -> tuple[State, _Sums]:
        state, (high, low, above, excess, parts) = carry
        u = lax.dynamic_slice_in_dim(
            inputs, block * _BLOCK, _BLOCK, 1, allow_negative_indices=False
        )
        state, x = jax.vmap(lambda x, u: drive(reservoir, x, u, cut=False))(state, u)
        x = jax.vmap(jax.vmap(lambda x: model.readout.step((), x)[1]))(x).astype(levels.dtype)
        steps = time + block * _BLOCK + jnp.arange(_BLOCK)
        part = jnp.sum(steps[None, None] >= edges[..., None], 1) - 1
        # NaN fails every comparison, so it stands for a step that does not count.
        counted = (part >= 0) & (part < parts.shape[1])
        marks = lax.optimization_barrier(jnp.where(counted, 0, np.nan).astype(x.dtype))
        # On a CPU, steps written out are several times as fast as a loop or a reduction.
        for y in (x[:, step] + marks[:, step, None] for step in range(_BLOCK)):
            high, low = jnp.where(y > high, y, high), jnp.where(y < low, y, low)
            above += jnp.where(y > levels, 1, 0)
            excess += jnp.where(y > levels, y - levels, 0)
        own = parts.at[np.arange(len(x))[:, None], part]
        parts = own.add(x, mode="drop", wrap_negative_indices=False)
        return state, _Sums(high, low, above, excess, parts)

    # Each chunk is summed by itself first, so that a long sequence does not round away its steps.
    fresh = _Sums(*sums[:2], *map(jnp.zeros_like, sums[2:]))
    state, new = lax.fori_loop(0, blocks, jax.checkpoint(add_block), (state, fresh))  # pyright: ignore
    sums = _Sums(*new[:2], *map(jnp.add, new[2:], sums[2:]))
    return (state, sums), sums.features(lanes)
