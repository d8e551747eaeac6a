"""A sequence as statistics of a reservoir's outputs, at several time scales.

Each view of each sequence is one lane. A direct call sorts the lanes by length and feeds one
program groups of a fixed shape. Under a transformation, each rate's lanes run as one group.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from .._checks import as_size
from .._copying import Module
from .._padding import namespace, pad_rows, to_device
from .._platform import choices
from .._programs import is_direct, program
from .._progress import progress
from .._text import record
from ..core import (
    Dataset,
    Scaling,
    State,
    as_scaling,
    assemble,
    drive,
    settle_state,
    sizes,
    standard_moments,
    traits,
)
from ..families import Identity, Model

STATISTICS = ("mean", "max", "min", "above", "excess")
_BLOCK, _CHUNK, _FEW_LANES = 16, 256, 128
_LANE_NUMBERS, _BATCH_NUMBERS = 2**18, 2**22
# Levels are the outputs at this many steps of a view, each after a run of at most so many steps.
_SAMPLES, _WARM_UP = 32, 48
_GOLDEN = (5**0.5 - 1) / 2
_MARGIN = 2e-6


class Pooling(Module):
    """Represents a sequence by statistics of each output of the reservoir, at several time scales.

    The reservoir runs on several views of the sequence: averaged over blocks of each of `rates`
    steps, as it is and as its differences, forwards and backwards. Each view is standardised by
    itself. The share of time above a level is from Dempster, Schmidt and Webb, "MiniRocket: a very
    fast (almost) deterministic transform for time series classification".

    Args:
        rates: The steps in a block, for each time scale.
        statistics: Any of "mean", "max", "min", "above" and "excess". The last two are the share
            of time above a level and the mean excess over it. An output's level is its value at
            some step of the training sequences.
        segments: Adds the mean over each of this many equal parts of the sequence, which tells when
            something happens.
        differences: Whether the differences are views too.
        backwards: Whether every view also runs from its end.
    """

    rates: tuple[int, ...] = eqx.field(static=True)
    statistics: tuple[str, ...] = eqx.field(static=True)
    segments: int = eqx.field(static=True)
    differences: bool = eqx.field(static=True)
    backwards: bool = eqx.field(static=True)
    _scaling: Scaling | None
    """Once fitted, that of each view's channels, one view after another."""
    _levels: Float[Array, "views outputs"] | None
    _name: ClassVar[str] = "pooled"
    _least: ClassVar[int] = 1
    __repr__ = record

    def __init__(
        self,
        rates: Sequence[int] = (1, 2, 4, 8, 16),
        *,
        statistics: Sequence[str] = STATISTICS,
        segments: int = 0,
        differences: bool = True,
        backwards: bool = True,
    ) -> None:
        if np.ndim(rates) != 1 or not len(rates):
            raise ValueError(f"`rates` is {rates!r}, expected a list of steps, such as [1, 2, 4].")
        if not isinstance(statistics, list | tuple) or any(x not in STATISTICS for x in statistics):
            raise ValueError(
                f"`statistics` is {statistics!r}, expected a list of some of {list(STATISTICS)}."
            )
        self.rates = tuple(as_size("rates", rate) for rate in rates)
        self.statistics, self.segments = tuple(statistics), as_size("segments", segments, 0)
        if not self.statistics and not self.segments:
            raise ValueError("`statistics` is empty and `segments` is 0, which leaves no feature.")
        self.differences, self.backwards = bool(differences), bool(backwards)
        self._scaling = self._levels = None

    @property
    def _views(self) -> int:
        return len(self.rates) * (1 + self.differences) * (1 + self.backwards)

    def _size(self, outputs: int) -> int:
        return (len(self.statistics) + self.segments) * self._views * outputs

    def _having(self, **fields: Any) -> "Pooling":
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return assemble(Pooling, **own | fields)


class _View(NamedTuple):
    rows: Float[Any, "rows channels"]
    """All sequences end to end."""
    lengths: Int[np.ndarray, " sequences"]
    rate: int


class _Lanes(NamedTuple):
    """Runs on stretches of a table of rows."""

    first: Int[np.ndarray, " lanes"]
    edges: Int[np.ndarray, "lanes edges"]
    """The first step of each segment, and then the length. Earlier steps are the washout."""
    view: Int[np.ndarray, " lanes"]

    def some(self, chosen: np.ndarray) -> "_Lanes":
        return _Lanes(*(part[chosen] for part in self))


def fit_pooling(
    pooling: Pooling, bare: Model, data: Dataset, standardize: bool = True
) -> tuple[Pooling, Model]:
    """With the scaling and the levels that suit these sequences, and the model that it pools."""
    reservoir, dtype = bare.reservoir, data.inputs.dtype
    model = bare._around(reservoir, Identity(reservoir.output_size))
    if traits(reservoir).raw_channels and (pooling._views > 1 or pooling.rates != (1,)):
        raise ValueError(
            f"`reservoir` is a {type(reservoir).__name__} with a channel of time steps, which "
            "cannot be averaged, differenced or reversed; pass "
            "jaxrc.Pooling([1], differences=False, backwards=False)."
        )
    rescales = standardize and not traits(reservoir).raw_channels
    plain = np.zeros(model.input_size), np.ones(model.input_size)
    moments, tables, lanes = [], [], []
    for number, view in enumerate(_views(pooling, model, data)):
        bound = getattr(reservoir, "input_bound", None)
        moments.append(standard_moments(view.rows, bound) if rescales else plain)
        shares = (np.arange(_SAMPLES) + 1 + _SAMPLES * number) * _GOLDEN % 1
        last = (shares * len(view.rows)).astype(int)
        length = np.minimum(_positions(view.lengths)[last] + 1, _WARM_UP)
        taken = np.repeat(last + 1 - length, length) + _positions(length)
        tables.append(_View(view.rows[taken], length, view.rate))
        lanes.append(length - 1)
    xp = namespace(moments)
    scaling = as_scaling(*(xp.concatenate(own) for own in zip(*moments, strict=True)), dtype)
    zero = np.zeros((pooling._views, model.output_size), dtype)
    sampled = _pool_views(pooling._having(_scaling=scaling, _levels=zero), model, tables, lanes)
    # With one step counted, the greatest output is that step's.
    values = sampled[STATISTICS.index("max")]
    xp, outputs = namespace(values), np.arange(model.output_size)
    values = xp.where(xp.isfinite(values), values, 0)
    # Off the value itself, which a plateau repeats, so that rounding does not decide what is above.
    margin = _MARGIN * xp.abs(values).max(1)
    levels = values[:, outputs % _SAMPLES, outputs] + margin
    return pooling._having(_scaling=scaling, _levels=to_device(levels, dtype)), model


def pool(
    pooling: Pooling, model: Model, data: Dataset, washout: int = 0
) -> Iterator[Float[Any, "sequences size"]]:
    """The vectors of a few sequences at a time, in order: statistics first, and then segments."""
    lengths, ends = data.lengths, np.cumsum(data.lengths)
    numbers = pooling._size(model.output_size) + 8 * model.input_size * lengths
    batch = np.cumsum(numbers) // _BATCH_NUMBERS * is_direct()
    edges = [0, *np.flatnonzero(np.diff(batch)) + 1, len(lengths)]
    kept = [*map(STATISTICS.index, pooling.statistics)]
    kept += range(len(STATISTICS), len(STATISTICS) + pooling.segments)
    with progress(len(lengths), "Running", "sequences") as bar:
        for first, end in itertools.pairwise(edges):
            own = data.rows(slice(ends[first] - lengths[first], ends[end - 1]))
            views = list(_views(pooling, model, own))
            washouts = [np.full(end - first, washout // view.rate) for view in views]
            pooled = _pool_views(pooling, model, views, washouts)
            stacked = namespace(pooled).stack([pooled[i].swapaxes(0, 1) for i in kept], 1)
            yield stacked.reshape(end - first, -1)
            bar.update(end - first)


def _positions(lengths: Int[np.ndarray, " sequences"]) -> Int[np.ndarray, " rows"]:
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _views(pooling: Pooling, model: Model, data: Dataset) -> Iterator[_View]:
    scaled, positions = model.scaling.apply(data.inputs), np.asarray(data.positions)
    xp = namespace(scaled)
    for rate in pooling.rates:
        firsts, lengths = np.flatnonzero(positions % rate == 0), -(-data.lengths // rate)
        counts = np.diff(firsts, append=len(scaled))
        if xp is np:
            sums = np.add.reduceat(scaled, firsts) if rate > 1 else scaled
        else:
            sums = jax.ops.segment_sum(
                scaled, np.repeat(np.arange(len(firsts)), counts), len(firsts)
            )
        means, steps = sums / counts[:, None].astype(scaled.dtype), _positions(lengths)
        rows = np.arange(len(steps))
        mirrored = rows - 2 * steps + np.repeat(lengths - 1, lengths)
        for series in [means, *[xp.take(means, mirrored, 0)] * pooling.backwards]:
            yield _View(series, lengths, rate)
            if pooling.differences:
                yield _View(series - xp.take(series, rows - (steps > 0), 0), lengths, rate)


def _pool_views(
    pooling: Pooling, model: Model, views: list[_View], washouts: list[np.ndarray]
) -> Float[Any, "features views sequences outputs"]:
    """Every statistic, and then every segment's mean."""
    assert pooling._scaling is not None and pooling._levels is not None
    xp, count = namespace(pooling, views), len(views[0].lengths)
    shifts, scales = (
        xp.asarray(a).reshape(len(views), 1, -1)
        for a in (pooling._scaling.shift, pooling._scaling.scale)
    )
    table = xp.concatenate(
        [(v.rows - a) / b for v, a, b in zip(views, shifts, scales, strict=True)]
    )
    length = np.concatenate([view.lengths for view in views])
    washout, segments = np.concatenate(washouts)[:, None], max(pooling.segments, 1)
    edges = washout - (-np.arange(segments + 1) * (length[:, None] - washout) // segments)
    view = np.repeat(np.arange(len(views)), count)
    lanes = _Lanes(np.cumsum(length) - length, edges.astype(np.int32), view)
    problem = model, table, xp.asarray(pooling._levels)
    if is_direct() and type(model.reservoir) is type(model.readout) is Identity:
        pooled = _of_inputs(*problem[1:], lanes)
    elif is_direct():
        pooled = _in_groups(*problem, lanes)
    else:
        rates = np.split(np.arange(len(length)), len(pooling.rates))
        pooled = jnp.concatenate([_at_once(*problem, lanes.some(own)) for own in rates], 1)
    return pooled.reshape(len(pooled), len(views), count, -1)


def _of_inputs(
    table: np.ndarray, levels: np.ndarray, lanes: _Lanes
) -> Float[np.ndarray, "features lanes outputs"]:
    """Without a reservoir there is nothing to run, or to compile."""
    edges, table = lanes.first[:, None] + lanes.edges, pad_rows(table, len(table) + 1)
    away = table - pad_rows(np.repeat(levels[lanes.view], lanes.edges[:, -1], 0), len(table))

    def over(edges: np.ndarray, function: np.ufunc, rows: np.ndarray) -> np.ndarray:
        found = function.reduceat(rows, edges.ravel(), dtype=table.dtype)
        return found.reshape(*edges.shape, -1)[:, :-1]

    steps = [(np.maximum, table), (np.minimum, table), (np.add, away > 0), (np.add, away.clip(0))]
    whole = [over(edges[:, [0, -1]], *step)[:, 0] for step in steps]
    parts = np.where(np.diff(edges)[..., None] > 0, over(edges, np.add, table), 0)
    return _Sums(*whole, parts).features(lanes.edges)  # pyright: ignore[reportCallIssue]


def _in_groups(
    model: Model, table: np.ndarray, levels: np.ndarray, lanes: _Lanes
) -> Float[np.ndarray, "features lanes outputs"]:
    width = max(model.state_size, model.output_size, _BLOCK * model.input_size)
    size = int(np.clip(_LANE_NUMBERS // width, 1, max(choices().lanes, _FEW_LANES)))
    order, results = np.argsort(-lanes.edges[:, -1], kind="stable"), []
    # A lane that has ended runs on through the rows that follow it, which do not count.
    padded = pad_rows(table, len(table) + _CHUNK, table[-1])
    chunks = sliding_window_view(padded, _CHUNK, 0).swapaxes(1, 2)
    start = _start(model, size, lanes, table.dtype)
    for first in range(0, len(order), size):
        group = lanes.some(pad_rows(order[first : first + size], size, order[-1]))
        carry, longest = start, int(group.edges[0, -1])
        for time in range(0, longest, _CHUNK):
            inputs = chunks[np.minimum(group.first + time, len(table))]
            blocks = np.int32(-(-min(_CHUNK, longest - time) // _BLOCK))
            chunk = inputs, group.edges, levels[group.view], np.int32(time), blocks
            carry = _advance(model, jax.block_until_ready(carry), *chunk)
        results.append(carry[1])
    places = np.argsort(order)
    sums = _Sums(*(np.concatenate(own)[places] for own in zip(*results, strict=True)))
    return sums.features(lanes.edges)


def _at_once(model: Model, table: Any, levels: Any, lanes: _Lanes) -> Array:
    blocks = -(-int(lanes.edges.max()) // _BLOCK)
    steps = np.minimum(np.arange(blocks * _BLOCK), lanes.edges[:, -1:] - 1)
    chunk = table[lanes.first[:, None] + steps], lanes.edges, levels[lanes.view], 0, blocks
    start = _start(model, len(steps), lanes, table.dtype)
    return _advance(model, start, *chunk)[1].features(lanes.edges)


def _start(model: Model, size: int, lanes: _Lanes, dtype: np.dtype) -> tuple[State, "_Sums"]:
    """Any state serves, since the first step restarts."""
    state = jax.tree.map(lambda a: np.zeros((size, *a.shape), a.dtype), sizes(model).state)
    whole = [np.full((size, model.output_size), value, dtype) for value in (-np.inf, np.inf, 0, 0)]
    parts = np.zeros((size, lanes.edges.shape[1] - 1, model.output_size), dtype)
    return state, _Sums(*whole, parts)  # pyright: ignore[reportCallIssue]


class _Sums(NamedTuple):
    high: Float[Any, "lanes outputs"]
    low: Float[Any, "lanes outputs"]
    above: Float[Any, "lanes outputs"]
    excess: Float[Any, "lanes outputs"]
    parts: Float[Any, "lanes segments outputs"]

    def features(self, edges: np.ndarray) -> Float[Any, "features lanes outputs"]:
        xp, counts = namespace(self), np.diff(edges).astype(self.high.dtype)
        # A segment that holds no step takes the last one that does.
        taken = np.maximum.accumulate(np.where(counts > 0, np.arange(counts.shape[1]), 0), 1)
        chosen, steps = (np.arange(len(counts))[None], taken.T), counts.sum(1, keepdims=True)
        whole = self.parts.sum(1) / steps, *self[:2], self.above / steps, self.excess / steps
        return xp.concatenate([xp.stack(whole), self.parts[chosen] / counts[chosen][..., None]])


@program
def _advance(
    model: Model,
    carry: tuple[State, _Sums],
    inputs: Float[Array, "lanes steps inputs"],
    edges: Int[Array, "lanes edges"],
    levels: Float[Array, "lanes outputs"],
    time: Any,
    blocks: Any,
) -> tuple[State, _Sums]:
    """The states and the sums after this many blocks from `time`. The inputs are already scaled."""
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
    return state, _Sums(*new[:2], *map(jnp.add, new[2:], sums[2:]))
