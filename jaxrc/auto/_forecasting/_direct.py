"""A naive forecast, corrected in all its steps by a linear map of lags and reservoir states."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from ..._copying import Module
from ...core import Dataset, positions_in, run_outputs, system_dtype
from ...families import ESN
from ._transforms import Transformed, Transforms, from_logs

Origins = Int[np.ndarray, " origins"]
"""Rows of a panel. Each is the first of a forecast, which may use only those before it."""
Forecasts = Float[np.ndarray, "origins horizon channels"]

_WASHOUT = 256
_BLOCK_NUMBERS = 2**21
# A forecast stays within the history's range, widened by this many times itself and its trend.
_REACH = 2
# States vary less than lags do, and share their penalty.
_GAIN = 4
_CYCLES, _SMOOTHING = 8, 0.4


class Features(NamedTuple):
    rows: Float[np.ndarray, "rows features"]
    """One for each origin, or unless the channels are joint, for each origin and channel."""
    regime: Int[np.ndarray, " rows"]
    base: Forecasts
    scale: Float[np.ndarray, "origins 1 channels"]
    low: Float[np.ndarray, "origins 1 channels"]
    high: Float[np.ndarray, "origins 1 channels"]
    floor: Float[np.ndarray, " channels"] | None

    def forecasts(self, weights: np.ndarray | None) -> Forecasts:
        """Those that these weights give."""
        if weights is None:
            return from_logs(self.base, self.floor)
        change = self.times(weights).reshape(*self.scale.shape[::2], -1).swapaxes(1, 2)
        return from_logs(np.clip(self.base + self.scale * change, self.low, self.high), self.floor)

    def times(self, weights: Float[np.ndarray, "regimes features outputs"]) -> np.ndarray:
        """Each row times the weights of its regime."""
        if len(weights) == 1:
            return self.rows @ weights[0]
        products = np.empty((len(self.rows), weights.shape[2]))
        for regime, own in enumerate(weights):
            products[self.regime == regime] = self.rows[self.regime == regime] @ own
        return products


class Direct(Module):
    """`base + scale * (features @ weights)`, in logarithms if there is a `floor`.

    The features are: for each channel its `lags` last values less their mean, the series' mean less
    that, and its slope, all over `scale`; the covariates of `known_lags` rows and of the horizon;
    the reservoir's state; and 1. Without weights the forecast is `base`.
    """

    BASES: ClassVar = (
        *("naive", "mean", "drift", "seasonal naive", "seasonal drift"),
        *("seasonal smoothing", "seasonal smoothing with drift"),
    )
    SIGNALS: ClassVar = 5
    """The reservoir's inputs for each channel."""

    base: str = eqx.field(static=True)
    fill: int = eqx.field(static=True, default=1)
    """From how many rows before a gap is filled."""
    lags: int = eqx.field(static=True, default=0)
    known_lags: int = eqx.field(static=True, default=0)
    degree: int = eqx.field(static=True, default=1)
    """The highest power of the covariates."""
    joint: bool = eqx.field(static=True, default=False)
    """Whether the channels see each other. If not, each is a series, and all share the weights."""
    floor: Float[np.ndarray, " channels"] | None = None
    scale: Float[np.ndarray, " channels"] | None = None
    """`None` takes each history's own."""
    reservoir: ESN | None = None
    thresholds: Float[np.ndarray, " regimes-1"] | None = None
    """The roughness at which each regime but the first begins."""
    weights: Float[np.ndarray, "regimes features outputs"] | None = None

    def forecasts(self, data: Transforms, origins: Origins) -> Forecasts:
        """Those of the horizon from each origin."""
        blocks = self.blocks(data, origins, data.panel.horizon)
        return np.concatenate([own.forecasts(self.weights) for _, own in blocks])

    def width(self, channels: int, known: int, steps: int) -> int:
        """The number of features."""
        states = 0 if self.reservoir is None else self.reservoir.size
        own = (self.lags + 2) * (channels if self.joint else 1)
        return own + known * self.degree * (self.known_lags + steps) + states + 1

    def blocks(
        self, data: Transforms, origins: Origins, steps: int
    ) -> Iterator[tuple[Origins, Features]]:
        """The features of rising origins, a bounded number at a time."""
        channels, known = data.panel.values.shape[1], data.known.shape[1]
        numbers = self.width(channels, known, steps) * (1 if self.joint else channels)
        cost = np.full(len(origins), numbers + 4 * (steps + data.period) * channels)
        if self.reservoir is not None:
            run = 2 * np.diff(origins, prepend=-_WASHOUT).clip(max=_WASHOUT)
            cost += run * self.reservoir.size * (1 if self.joint else channels) // 4
        for own in np.split(origins, np.flatnonzero(np.diff(cost.cumsum() // _BLOCK_NUMBERS)) + 1):
            yield own, self._features(data, own, steps)

    def _features(self, data: Transforms, origins: Origins, steps: int) -> Features:
        series, last = data(self.floor, self.fill), origins - 1
        length, period = data.panel.position[origins, None], data.period

        def past(rows: np.ndarray, count: int) -> np.ndarray:
            """`(origins, channels, count)`. Before a series begins, its first period repeats."""
            short = length[:, 0] < count
            if short.all():
                found = np.empty((len(origins), rows.shape[1], count))
            else:
                found = sliding_window_view(rows, count, 0)[np.maximum(origins - count, 0)]
            at = length[short] + np.arange(-count, 0)
            at = np.where(at < 0, at % np.where(length[short] >= period, period, 1), at)
            found[short] = rows[(origins[:, None] - length)[short] + at].swapaxes(1, 2)
            return found

        ahead, slope = np.arange(steps), series.slope[last, :, None]
        cycle = period if self.base.startswith("seasonal") else 1
        base = past(series.values, min(cycle, length.max()))
        base = base[..., ahead % base.shape[2]]
        if cycle > 1:
            base = np.where(length[..., None] >= cycle, base, series.values[last, :, None])
        if "smoothing" in self.base and (cycles := min(_CYCLES, length.max() // cycle)):
            trend = slope * self.base.endswith("drift")
            smooth = _smoothed(past(series.values, cycles * cycle), length // cycle, cycle, trend)
            base = np.where(length[..., None] >= cycle, smooth[..., ahead % cycle], base)
        if self.base == "mean":
            base = np.broadcast_to(series.mean[last, :, None], base.shape)
        elif self.base.endswith("drift"):
            base = base + slope * cycle * (1 + ahead // cycle)

        scale = series.scale[last]
        scale = scale if self.scale is None else np.broadcast_to(self.scale, scale.shape)
        low, high = series.low[last], series.high[last]
        reach = _REACH * (high - low) * (1 + steps / length)
        count = len(origins) * (1 if self.joint else scale.shape[1])
        rows = np.empty((count, 0))
        if self.lags:
            lags = past(series.values, self.lags)
            own = np.concatenate([lags, series.mean[last, :, None], slope * self.lags], 2)
            own[..., :-1] -= lags.mean(2, keepdims=True)
            own /= _positive(scale)[..., None]
            known = (
                past(data.known, self.known_lags),
                data.panel.ahead(data.known, origins, steps).swapaxes(1, 2),
            )
            known = np.concatenate(known, 2).reshape(len(origins), -1)
            known = np.hstack([known, known**2 - 1]) if self.degree > 1 else known
            # A covariate may take a series where it has never been.
            reach = reach + 10 * scale * np.abs(known).max(1, keepdims=True, initial=0)
            parts = [own.reshape(count, -1), known.repeat(count // len(origins), 0)]
            if self.reservoir is not None:
                states = self._states(self.reservoir, data, series, origins)
                parts.append(_GAIN * states.reshape(count, -1))
            rows = np.concatenate([*parts, np.ones((count, 1))], 1)
        columns = scale[:, None], (low - reach)[:, None], (high + reach)[:, None]
        regime = np.zeros(count, int)
        if self.thresholds is not None:
            regime = np.searchsorted(self.thresholds, series.roughness(last).ravel())
        return Features(rows, regime, base.swapaxes(1, 2), *columns, self.floor)

    def _states(
        self, reservoir: ESN, data: Transforms, series: Transformed, origins: Origins
    ) -> Float[np.ndarray, "origins networks states"]:
        """Each run starts at a multiple of the washout, between one and two before its origin.

        So a state does not depend on which other origins there are, and origins share their runs.
        """
        position = data.panel.position[origins]
        starts = origins - position + (position // _WASHOUT - 1).clip(0) * _WASHOUT
        firsts, piece = np.unique(starts, return_inverse=True)
        lengths = origins[np.searchsorted(starts, firsts, "right") - 1] - firsts
        rows = np.concatenate([a + np.arange(n) for a, n in zip(firsts, lengths, strict=True)])
        values, deviation = series.values[rows], _positive(series.deviation[rows])

        def change(back: int) -> np.ndarray:
            return values - series.values[rows - back * (data.panel.position[rows] >= back)]

        level = (values - series.mean[rows]) / deviation
        seasonal = (change(n * data.period) / _positive(series.scale[rows]) for n in (1, 7))
        signals = level, change(1) / deviation, *seasonal, series.roughness(rows) + 1
        inputs = np.stack(signals, 2).clip(-10, 10)
        inputs = inputs.reshape(len(rows), -1, reservoir.input_size).swapaxes(0, 1)
        position = positions_in(np.tile(lengths, len(inputs)))
        joined = inputs.reshape(-1, reservoir.input_size).astype(system_dtype(reservoir))
        states = run_outputs(reservoir, Dataset(joined, position=position))[1]
        states = states.reshape(len(inputs), len(rows), -1)
        return states[:, (lengths.cumsum() - lengths)[piece] + origins - starts - 1].swapaxes(0, 1)


def _smoothed(
    lags: Float[np.ndarray, "origins channels lags"], whole: np.ndarray, period: int, slope: Any
) -> Float[np.ndarray, "origins channels period"]:
    """The last period without its noise: the mean season, at an exponentially smoothed level.

    `whole` is how many periods each history has.
    """
    back = np.arange(lags.shape[2])[::-1]
    real = (back < whole.clip(1) * period)[:, None]
    cycles = (real * (lags + slope * back)).reshape(*lags.shape[:2], -1, period)
    season = cycles.sum(2) / (real.sum(2, keepdims=True) // period)
    weights = real * (1 - _SMOOTHING) ** back
    rest = (cycles - season[:, :, None]).reshape(lags.shape)
    level = (weights * rest).sum(2, keepdims=True) / weights.sum(2, keepdims=True)
    return season + level - slope * back[-period:]


def _positive(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1)
