"""What `auto.forecaster` fits."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Float

from ..._checks import as_names, as_real, require_host, require_precision, warn
from ..._copying import Module
from ..._text import count, outline
from ._direct import Direct, Forecasts, Origins
from ._loop import Loop
from ._panel import Columns, Panel, is_many, read_panel
from ._transforms import Transforms

LEVELS = 1 - np.geomspace(1, 1e-3, 64)
"""Those of a forecaster's `quantiles`."""
_LONGEST_GAP, _FEWEST_VALUES = 10, 3
# By luck, so many of these rows lie on one side of a 90% interval once in 80,000 histories.
_WATCHED_ROWS, _MOST_OUTSIDE = 7, 5


class Forecaster(Module):
    """A forecaster for a fixed horizon, with its transforms and the spread of its backtest errors.

    It keeps no series: each call takes a history, which may be one that it has never seen.
    It works on the host, and gives NumPy's float64 in either of JAX's precisions.

    Attributes:
        horizon: The rows of a forecast.
        period: The rows of a season; 1 if there is none.
        method: How it forecasts, as in the table of candidates.
        names: Those of the channels, or `None`.
        known_names: Those of the covariates, or `None`.
        series_name: The column that names each series in the command line's files, or `None`.
    """

    horizon: int = eqx.field(static=True)
    period: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)
    known_names: tuple[str, ...] | None = eqx.field(static=True)
    series_name: str | None = eqx.field(static=True, default=None, kw_only=True)
    _step: str | None = eqx.field(static=True)
    """That of the training dates, as `Calendar.name` gives it."""
    _members: tuple[Direct | Loop, ...]
    """The forecast is the mean of theirs."""
    _known_moments: Float[np.ndarray, "2 known"]
    _lowest: Float[np.ndarray, " channels"]
    """Zero for a channel that rests there, such as a count, and otherwise minus infinity."""
    _spread: Float[np.ndarray, "horizon channels"]
    """The mean absolute backtest error, over the history's scale."""
    _quantiles: Float[np.ndarray, " levels"]
    """Those of the absolute errors, over their spread."""
    _freedom: float
    """About how many independent errors those come from."""

    @property
    def channels(self) -> int:
        """The channels of a series."""
        return len(self._lowest)

    @property
    def known_channels(self) -> int:
        """The channels of `known`; 0 if it takes none."""
        return self._known_moments.shape[1]

    def with_names(
        self,
        names: Iterable[str],
        known_names: Iterable[str] | None = None,
        series_name: str | None = None,
    ) -> "Forecaster":
        """The same forecaster, with the names by which a frame's or a file's columns are found."""
        if not isinstance(series_name, str | None):
            raise TypeError(f"`series_name` must be a string, but is {series_name!r}.")
        if known_names is not None:
            known_names = as_names("known_names", known_names, self.known_channels) or None
        names = as_names("names", names, self.channels)
        return dataclasses.replace(
            self, names=names, known_names=known_names, series_name=series_name
        )

    def predict(self, history: Any, known: Any = None) -> Any:
        """The `horizon` rows after a history.

        Args:
            history: `(time, channels)` of any length, with NaN where missing, or a pandas object.
                Several come as a list or a stack.
            known: The covariates of the history's rows and then of the forecast's, if it was fitted
                with any. Dated frames are joined by date. With the forecast's rows alone, the past
                is taken as average, with a warning. Histories take one each, or one for all.

        Returns:
            `(horizon, channels)`; for a pandas object, one with the same names and the next dates.
            A list gives a list, and a stack a stack.
        """
        data = self._read("history", history, known, True)
        return self._like(history, data.panel, self._forecasts(data, data.panel.ends))

    def interval(self, history: Any, known: Any = None, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and the upper bound, each like the result of `predict`.

        Each value lies between them with about the probability `level`, if errors stay as they were
        in the backtests, in proportion to how much the history has changed of late.
        """
        if as_real("level", level).ndim or not 0 < level < 1:
            raise ValueError(f"`level` must be one number in (0, 1), such as 0.9, but is {level}.")
        data = self._read("history", history, known, True)
        if (data().seen[data.panel.ends - 1] < _FEWEST_VALUES).any():
            warn(
                f"A history has fewer than {_FEWEST_VALUES} values, which do not tell how much it "
                "varies, so its interval may be far too narrow."
            )
        bounds = self._bounds(data, data.panel.ends, float(level))
        return self._like(history, data.panel, bounds[0]), self._like(
            history, data.panel, bounds[1]
        )

    def __repr__(self) -> str:
        sizes = count(self.horizon, "step"), count(self.channels, "channel")
        known = self.known_names or self.known_channels or None
        rows = {"method": self.method, "period": self.period, "names": self.names, "known": known}
        return outline(f"Forecaster({' of '.join(sizes)})", **rows)

    def _read(self, name: str, series: Any, known: Any, future: bool) -> Transforms:
        require_host("Forecaster", "`forecast`", series, known)
        require_precision(self)
        if (known is None) != (self.known_channels == 0):
            raise ValueError(
                f"The forecaster was fitted with {count(self.known_channels, 'known channel')}, so "
                + ("it needs `known`." if known is None else "leave `known` out.")
            )
        columns = Columns(self.channels, self.names), Columns(self.known_channels, self.known_names)
        panel = read_panel(name, series, known, self.horizon, columns, self._step, future)
        data = Transforms(panel, self.period, *self._known_moments)
        if future:
            _warn_of_gaps(panel)
            self._warn_of_shift(data)
        return data

    def _warn_of_shift(self, data: Transforms) -> None:
        """A tracking signal: the last rows lie on one side of their one-step intervals."""
        panel = data.panel
        watched = np.flatnonzero(panel.lengths >= 3 * _WATCHED_ROWS)
        if not len(watched) or any(isinstance(member, Loop) for member in self._members):
            return
        origins = (panel.ends[watched, None] + np.arange(-_WATCHED_ROWS, 0)).ravel()
        lower, upper = (bound[:, 0] for bound in self._bounds(data, origins, 0.9))
        truth, shape = panel.values[origins], (len(watched), _WATCHED_ROWS, -1)
        outside = np.maximum(*(a.reshape(shape).sum(1) for a in (truth < lower, truth > upper)))
        lags = {1, min(self.period, panel.lengths[watched].min() - _WATCHED_ROWS)}
        guesses = (lower + upper) / 2, *(data().values[origins - lag] for lag in lags)
        own, *naive = (np.nansum(np.abs(truth - a).reshape(shape), 1) for a in guesses)
        rounding = 1e-6 * np.nansum(np.abs(truth).reshape(shape), 1)
        lost = (outside >= _MOST_OUTSIDE) & (own > 2 * np.min(naive, 0) + rounding)
        if lost.any():
            label = panel.sources[watched[lost.any(1).argmax()]].label
            warn(
                f"The level of `{label}` seems to have shifted: on its last {_WATCHED_ROWS} rows "
                "the forecaster misses to one side, and a naive forecast does far better. Leave "
                "out the rows before the shift."
            )

    def _forecasts(self, data: Transforms, origins: Origins) -> Forecasts:
        total: Any = sum(member.forecasts(data, origins) for member in self._members)
        return self._floored(data, origins, total / len(self._members))

    def _bounds(self, data: Transforms, origins: Origins, level: float) -> list[Forecasts]:
        # Beyond the table the tail is normal. Few errors widen it, as in Student's distribution.
        tabled = min(level, LEVELS[-1])
        factor = np.interp(tabled, LEVELS, self._quantiles) / scipy.special.ndtri((1 + tabled) / 2)
        factor *= scipy.special.stdtrit(self._freedom, (1 + level) / 2)
        middle = self._forecasts(data, origins)
        # After a gap, a step is that much further from the last value.
        steps = data.panel.gaps_before(origins)[:, None] + np.arange(self.horizon)[:, None]
        spread = self._spread[steps.clip(max=self.horizon - 1), np.arange(self.channels)]
        spread = spread * np.sqrt(np.maximum((steps + 1) / self.horizon, 1))
        half = factor * spread * data().scale[origins - 1, None]
        return [self._floored(data, origins, middle - half), middle + half]

    def _floored(self, data: Transforms, origins: Origins, values: Forecasts) -> Forecasts:
        if np.isinf(self._lowest).all():
            return values
        holds = data().low[origins - 1, None] >= self._lowest
        return np.maximum(values, np.where(holds, self._lowest, -np.inf))

    def _like(self, history: Any, panel: Panel, forecasts: Forecasts) -> Any:
        if not isinstance(history, list | tuple) and is_many("history", history):
            return forecasts
        pairs = zip(panel.sources, forecasts, strict=True)
        labelled = [source.labelled(own, self.names) for source, own in pairs]
        return labelled if is_many("history", history) else labelled[0]


def _warn_of_gaps(panel: Panel) -> None:
    gaps = panel.gaps_before(panel.ends).max(1)
    if gaps.max() > max(panel.horizon, _LONGEST_GAP):
        warn(
            f"A channel of `{panel.sources[gaps.argmax()].label}` is missing in its last "
            f"{gaps.max():,} rows. Earlier values stand in, and the forecast begins after them; "
            "drop those rows if it should begin at the last value."
        )
    absent: Any = np.isnan(panel.known).any(1)
    if panel.ahead(absent, panel.ends).any():
        warn("`known` lacks a value or a date of the forecast; its last values stand in.")
    if any(absent[start:end].all() for start, end in zip(panel.starts, panel.ends, strict=True)):
        warn(
            "`known` holds nothing for the rows of `history`, so its mean in training stands in. "
            "For a better forecast, give it those rows and then the forecast's."
        )
