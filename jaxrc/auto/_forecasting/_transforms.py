"""Logarithms, filled gaps and running summaries. No row depends on a later one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..._indexing import forward_filled
from ._panel import Panel

Rows = Float[np.ndarray, "rows channels"]

_SCALE_ROWS, _SCALE_PERIODS = 64, 7


def to_logs(values: np.ndarray, floor: np.ndarray | None) -> np.ndarray:
    """Logarithms, continued as a straight line below `floor`, so that any value has one."""
    if floor is None:
        return values
    return np.log(np.maximum(values, floor) / floor) + np.minimum(values / floor - 1, 0)


def from_logs(logs: np.ndarray, floor: np.ndarray | None) -> np.ndarray:
    """The inverse of `to_logs`."""
    if floor is None:
        return logs
    return floor * (np.exp(np.clip(logs, 0, 700)) + np.minimum(logs, 0))


class Transformed(NamedTuple):
    """A panel without gaps, and what each series has shown up to and including each row."""

    values: Rows
    seen: Int[np.ndarray, "rows channels"]
    """How many values were not missing."""
    mean: Rows
    deviation: Rows
    """The mean distance of the values from `mean`."""
    slope: Rows
    """The mean change in a step, over whole periods once there is one."""
    scale: Rows
    """The mean absolute change over a period, mostly of late. It is zero while nothing changes."""
    low: Rows
    high: Rows

    def roughness(self, rows: np.ndarray) -> Rows:
        """The logarithm of `scale` over `deviation`: low where a series is smooth or repeats."""
        deviation = self.deviation[rows]
        return np.log(self.scale[rows] / np.where(deviation > 0, deviation, np.inf) + 1e-4)


class Transforms:
    """A panel's transformed copies, each made once, and its standardised covariates."""

    def __init__(self, panel: Panel, period: int, shift: np.ndarray, scale: np.ndarray) -> None:
        self.panel, self.period, self._made = panel, period, dict[tuple, Transformed]()
        self._has_gaps = np.isnan(panel.values).any(1).sum() > len(panel.lengths) * panel.horizon
        self.known = (panel.known - shift) / scale
        for start, end in zip(panel.starts, panel.ends + panel.horizon, strict=True):
            own = self.known[start:end]
            # Before a covariate is first given, it has its mean.
            own[0] = np.nan_to_num(own[0])
            own[:] = forward_filled(own)

    def __call__(self, floor: np.ndarray | None = None, lag: int = 1) -> Transformed:
        """In logarithms, given a `floor`, and with gaps filled from `lag` rows before."""
        lag = lag if self._has_gaps else 1
        if (name := (floor is not None and floor.tobytes(), lag)) not in self._made:
            panel = self.panel
            made = Transformed(*(np.empty_like(panel.values) for _ in Transformed._fields))
            for start, end in zip(panel.starts, panel.ends + panel.horizon, strict=True):
                own = _summarise(to_logs(panel.values[start:end], floor), self.period, lag)
                for whole, part in zip(made, own, strict=True):
                    whole[start:end] = part
            self._made[name] = made
        return self._made[name]


def _summarise(rows: Rows, period: int, lag: int) -> Transformed:
    present, values = ~np.isnan(rows), forward_filled(rows, lag)
    seen, window = present.cumsum(0), max(_SCALE_ROWS, _SCALE_PERIODS * period)
    age = np.maximum.accumulate(present).cumsum(0) - 1

    def running(terms: Rows, counted: np.ndarray, window: int = len(rows)) -> Rows:
        totals, counts = np.where(counted, terms, 0).cumsum(0), counted.cumsum(0)
        return (totals - _before(totals, window, 0)) / (counts - _before(counts, window, 0)).clip(1)

    def changes(back: int) -> tuple[Rows, Rows]:
        change, counted = values - _before(values, back, np.nan), age >= back
        sizes = np.abs(change), counted & present
        scale = 0.9 * running(*sizes, window) + 0.1 * running(*sizes)
        return running(change, counted) / back, scale

    mean = values[0] + running(values - values[0], present)
    slope, scale = changes(1)
    if period > 1:
        seasonal = changes(period)
        slope = np.where(age >= period, seasonal[0], slope)
        scale = np.where(age >= period + 3, np.maximum(seasonal[1], 1e-3 * scale), scale)
    bounds = np.minimum.accumulate(values), np.maximum.accumulate(values)
    deviation = running(np.abs(values - mean), present)
    return Transformed(values, seen, mean, deviation, slope, scale, *bounds)


def _before(rows: np.ndarray, back: int, first: float) -> np.ndarray:
    """Each row's predecessor at this distance."""
    return np.concatenate([np.full_like(rows[:back], first), rows[:-back]])
