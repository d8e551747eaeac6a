"""Backtests on the last rows of the training series, and what their errors prove."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from ..._indexing import golden_sequence
from ._direct import Direct, Forecasts, Origins
from ._loop import Loop
from ._model import LEVELS
from ._transforms import Transforms

Errors = Float[np.ndarray, "origins horizon channels"]
"""Forecasts less the truth, over each series' mean change in a period; NaN without a truth."""

_LEAST_SHARE, _MOST_SHARE = 0.2, 0.4
# With fewer rows than this, a model is refitted as the origins advance.
_FEW_ROWS, _FOLDS = 4000, 4
_MOST_FORECASTS, _MOST_NUMBERS, _FEWEST_ORIGINS = 8192, 2**19, 32
# One model is clearly better than another if it gains this share, and luck would do so this rarely.
_LEAST_GAIN, LUCK = 0.01, 0.005


class Fold(NamedTuple):
    ends: Int[np.ndarray, " series"]
    """How many rows of each series a model may be fitted on."""
    chosen: Bool[np.ndarray, " origins"]


class Validation:
    """Origins in the last fifth of each series, or with `early` in nearly all of a short one."""

    def __init__(self, data: Transforms, early: bool = False) -> None:
        panel, series = data.panel, data()
        lengths, (horizon, channels) = panel.lengths, (panel.horizon, panel.values.shape[1])
        self.data, few = data, lengths.sum() * channels < _FEW_ROWS
        held = np.maximum(_LEAST_SHARE * lengths, 2 * horizon + data.period).clip(few * lengths)
        held = np.ceil(np.minimum(held, _MOST_SHARE * lengths)).astype(int)
        if early and few:
            held = np.maximum(held, lengths - np.maximum(lengths // 8, data.period + 2))
        # Each origin has a whole horizon ahead of it, if half of the held rows allow that.
        first, last = lengths - held, lengths - np.clip(held // 2, 1, horizon)
        inside = (panel.position >= panel.by_row(first.clip(1))) & (
            panel.position <= panel.by_row(last)
        )
        origins = np.flatnonzero(inside & ~np.isnan(panel.values).all(1))
        origins = origins[(series.seen[origins - 1] > 0).any(1)]
        if not len(origins):
            raise ValueError(
                f"`series` has {int(series.seen[panel.ends - 1].max())} values at most, and none "
                "to validate on among its last rows; give it more, or drop the NaN at its end."
            )
        most = min(_MOST_FORECASTS, _MOST_NUMBERS // horizon) // channels
        self.origins = origins = thinned(origins, max(most, _FEWEST_ORIGINS))
        self._series = owner = np.searchsorted(panel.ends, origins)

        change = np.abs(panel.values - np.roll(series.values, data.period, 0))
        counted = ~np.isnan(change) & (panel.position >= data.period)[:, None]
        sums = (np.add.reduceat(a, panel.starts) for a in (np.where(counted, change, 0), counted))
        unit, last_scale = next(sums) / next(sums).clip(1), series.scale[panel.ends - 1]
        unit = np.where(unit > 1e-3 * last_scale, unit, last_scale)
        self._unit = np.where(unit > 0, unit, 1)[owner, None]
        begun = series.seen[origins - 1, None] > 0
        self._truth = np.where(begun, panel.ahead(panel.values, origins), np.nan)

        count, span = _FOLDS if few else 1, last + 1 - first
        fold = (panel.position[origins] - first[owner]) * count // span[owner]
        self.folds = [Fold(first - (-k * span // count), fold == k) for k in np.unique(fold)]

    def errors(self, forecasts: Forecasts, chosen: np.ndarray | slice = slice(None)) -> Errors:
        """Those of forecasts from the chosen origins."""
        errors = (forecasts - self._truth[chosen]) / self._unit[chosen]
        return errors.clip(-1e30, 1e30).astype(np.float32)

    def of(self, model: Direct | Loop) -> Errors:
        """Those of one model, from all origins."""
        return self.errors(model.forecasts(self.data, self.origins))

    def joined(self, errors: list[Errors]) -> Errors:
        """Those of the folds, in the order of the origins."""
        places = np.concatenate([np.flatnonzero(fold.chosen) for fold in self.folds])
        return errors[0] if len(errors) == 1 else np.concatenate(errors)[places.argsort()]

    def is_clearly_better(self, errors: Errors, other: Errors) -> bool:
        """Whether the error is lower, by more than luck over the horizon or in its first step."""
        if not mase(errors) < (1 - _LEAST_GAIN) * mase(other) - 1e-9:
            return False
        gains = np.abs(other) - np.abs(errors)
        return any(self._is_positive(gains[:, :steps]) for steps in {1, gains.shape[1]})

    def _is_positive(self, gains: Errors) -> bool:
        """A t-test on the means of batches of origins, each as long as the forecasts overlap."""
        batch = self._batches(gains.shape[1])
        counts = np.bincount(batch, (~np.isnan(gains)).sum((1, 2)))
        means = np.bincount(batch, np.nansum(gains, (1, 2)))[counts > 0] / counts[counts > 0]
        if len(means) < 3:
            return False
        # One wild batch must not hide a steady gain.
        most = np.quantile(np.abs(means), 0.95, method="higher")
        means = means.clip(-most, most) if most else means
        limit = scipy.special.stdtrit(len(means) - 1, 1 - LUCK)
        return bool(means.mean() > limit * means.std(ddof=1) / len(means) ** 0.5)

    def _batches(self, steps: int) -> Int[np.ndarray, " origins"]:
        batch = (self.origins - self.origins[np.searchsorted(self._series, self._series)]) // steps
        return np.append(0, np.cumsum((np.diff(batch) != 0) | (np.diff(self._series) != 0)))

    def valid_time(self, errors: Errors) -> float:
        """The mean steps before the error passes 0.4 of the series' deviation."""
        deviation = 1.25 * self.data().deviation[self.origins - 1, None]
        relative = np.nan_to_num(errors) * self._unit / np.where(deviation > 0, deviation, np.inf)
        return float(np.cumprod(np.mean(relative**2, 2) <= 0.4**2, 1).sum(1).mean())

    def spread(self, errors: Errors) -> tuple[np.ndarray, np.ndarray, float]:
        """For intervals: the mean error at each step, the quantiles over it, and their freedom."""
        from scipy.optimize import isotonic_regression  # Its import is slow.

        scale = self.data().scale[self.origins - 1, None]
        sizes = np.abs(errors) * self._unit / np.where(scale > 0, scale, np.nan)
        steps, spread = np.arange(1, sizes.shape[1] + 1), np.empty(sizes.shape[1:])
        for channel, own in enumerate(sizes.transpose(2, 0, 1)):
            counts = (~np.isnan(own)).sum(0)
            if not (met := counts > 0).any():
                spread[:, channel] = steps**0.5
                continue
            own = own.clip(max=np.nanquantile(own, 0.99, method="higher") or np.inf)
            rising = isotonic_regression(
                np.nansum(own, 0)[met] / counts[met], weights=counts[met]
            ).x
            # Beyond the steps that the backtests reach, errors grow as those of a random walk.
            growth = np.maximum(steps / steps[met][-1], 1) ** 0.5
            spread[:, channel] = np.interp(steps, steps[met], rising) * growth
        ratios = sizes / np.where(spread > 0, spread, np.nan)
        ratios = ratios[~np.isnan(ratios)]
        quantiles = np.quantile(ratios, LEVELS) if len(ratios) else -np.log1p(-LEVELS)
        return spread, quantiles, 2.0 + int(self._batches(len(steps))[-1])


def mase(errors: Errors) -> float:
    """The mean absolute scaled error."""
    return float(np.nanmean(np.abs(errors), dtype=np.float64))


def thinned(origins: Origins, most: int) -> Origins:
    """At most so many, spread evenly, but not at a fixed stride that a season could match."""
    if len(origins) <= most:
        return origins
    places = np.arange(most) + golden_sequence(0, most)
    return np.unique(origins[(places * len(origins) / most).astype(int)])
