"""A sequence as statistics of a reservoir's outputs, at several time scales."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .._checks import as_size
from .._copying import Module
from .._indexing import golden_sequence, places_in_groups
from .._padding import namespace, to_device
from .._programs import is_direct
from .._progress import progress
from .._text import record
from ..core import (
    Dataset,
    Scaling,
    as_scaling,
    assemble,
    standard_moments,
    traits,
)
from ..families import Identity, Model
from ._lane_statistics import STATISTICS, Lanes, lane_statistics

_BATCH_NUMBERS = 2**22
# Levels are the outputs at this many steps of a view, each after a run of at most so many steps.
_SAMPLES, _WARM_UP = 32, 48
# A plateau repeats a value. A level lies just above it, so that rounding does not decide the share.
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
        return assemble(Pooling, **own | fields)  # pyright: ignore[reportArgumentType]


class _View(NamedTuple):
    rows: Float[Any, "rows channels"]
    """All sequences end to end."""
    lengths: Int[np.ndarray, " sequences"]
    washout: Int[Any, "*sequences"]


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
    bound = getattr(reservoir, "input_bound", None)
    plain, moments, stretches = (np.zeros(model.input_size), np.ones(model.input_size)), [], []
    for number, view in enumerate(_views(pooling, model, data, 0)):
        moments.append(standard_moments(view.rows, bound) if rescales else plain)
        shares = golden_sequence(1 + _SAMPLES * number, _SAMPLES)
        last, starts = (shares * len(view.rows)).astype(int), view.lengths.cumsum() - view.lengths
        lengths = np.minimum(last + 1 - starts[starts.searchsorted(last, "right") - 1], _WARM_UP)
        taken = np.repeat(last + 1 - lengths, lengths) + places_in_groups(lengths)
        stretches.append(_View(view.rows[taken], lengths, lengths - 1))
    xp = namespace(moments)
    shift, scale = (xp.concatenate(own) for own in zip(*moments, strict=True))
    scaling = as_scaling(shift, scale, dtype)
    levels = np.zeros((pooling._views, model.output_size), dtype)
    if pooling.statistics:
        # With one step counted, the greatest output is that step's.
        greatest = pooling._having(statistics=("max",), _scaling=scaling, _levels=levels)
        values = _pool_views(greatest, model, stretches)[:, 0]
        xp, outputs = namespace(values), np.arange(model.output_size)
        values = xp.where(xp.isfinite(values), values, 0)
        levels = values[outputs % _SAMPLES, :, outputs].T + _MARGIN * xp.abs(values).max(0)
    return pooling._having(_scaling=scaling, _levels=to_device(levels, dtype)), model


def pool(
    pooling: Pooling, model: Model, data: Dataset, washout: int = 0
) -> Iterator[Float[Any, "sequences size"]]:
    """The vectors of a few sequences at a time, in order: statistics first, and then segments."""
    lengths, ends = data.lengths, np.cumsum(data.lengths)
    numbers = pooling._size(model.output_size) + 8 * model.input_size * lengths
    batch = np.cumsum(numbers) // _BATCH_NUMBERS * is_direct()
    edges = [0, *np.flatnonzero(np.diff(batch)) + 1, len(lengths)]
    with progress(len(lengths), "Running", "sequences") as bar:
        for first, end in itertools.pairwise(edges):
            own = data.rows(slice(ends[first] - lengths[first], ends[end - 1]))
            views = list(_views(pooling, model, own, washout))
            yield _pool_views(pooling, model, views).reshape(end - first, -1)
            bar.update(end - first)


def _views(pooling: Pooling, model: Model, data: Dataset, washout: int) -> Iterator[_View]:
    scaled, starts, whole = model.scaling.apply(data.inputs), data.starts, data.lengths
    xp = namespace(scaled)
    for rate in pooling.rates:
        lengths = -(-whole // rate)
        steps = places_in_groups(lengths)
        firsts = np.repeat(starts, lengths) + rate * steps
        counts = np.diff(firsts, append=len(scaled))
        if xp is np:
            sums = np.add.reduceat(scaled, firsts) if rate > 1 else scaled
        else:
            blocks = np.repeat(np.arange(len(firsts)), counts)
            sums = jax.ops.segment_sum(scaled, blocks, len(firsts))
        means, rows = sums / counts[:, None].astype(scaled.dtype), np.arange(len(steps))
        mirrored = rows - 2 * steps + np.repeat(lengths - 1, lengths)
        for series in [means, *[xp.take(means, mirrored, 0)] * pooling.backwards]:
            yield _View(series, lengths, washout // rate)
            if pooling.differences:
                yield _View(
                    series - xp.take(series, rows - (steps > 0), 0), lengths, washout // rate
                )


def _pool_views(
    pooling: Pooling, model: Model, views: list[_View]
) -> Float[Any, "sequences features views outputs"]:
    assert pooling._scaling is not None and pooling._levels is not None
    xp, scaling = namespace(pooling, views), pooling._scaling
    moments = (xp.asarray(a).reshape(len(views), 1, -1) for a in (scaling.shift, scaling.scale))
    table = xp.concatenate([(v.rows - a) / b for v, a, b in zip(views, *moments, strict=True)])
    lengths = np.concatenate([view.lengths for view in views])
    washouts = np.concatenate([np.broadcast_to(v.washout, v.lengths.shape) for v in views])
    lanes = Lanes.of(lengths, washouts, len(views), pooling.segments)
    kept = [*map(STATISTICS.index, pooling.statistics)]
    kept += range(len(STATISTICS), len(STATISTICS) + pooling.segments)
    levels = xp.asarray(pooling._levels)
    return lane_statistics(model, table, levels, lanes, np.array(kept), len(pooling.rates))
