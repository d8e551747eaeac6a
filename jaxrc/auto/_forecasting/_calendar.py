"""The step of a pandas index: which dates it lacks, which follow it, and what period it implies."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ..._checks import warn
from ..._frames import times_of
from ..._times import fault_in

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86_400, 365.25 * 86_400
_LONGEST_PERIOD, _FEW_DATES = 400, 8
# In steps: how far a logger's clock may be off. And the most steps for each row that is given.
_JITTER, _SPARSEST = 0.25, 2.5


class Calendar(NamedTuple):
    """Where the rows of a dated series lie among even steps."""

    index: Any
    step: Any
    """A pandas offset."""
    slots: Int[np.ndarray, " rows"]

    @staticmethod
    def of(name: str, series: Any, usual: str | None) -> "Calendar | None":
        """`None` for a series without dates. The `usual` step is tried before any is inferred."""
        if (times := times_of(series)) is None:
            return None
        import pandas as pd  # The series is one of its objects.

        if fault := fault_in(times, even=False):
            raise ValueError(
                f"The dates of `{name}` {fault}, expected them to rise. Sort the rows, and keep "
                "one for each date; several series come as a list."
            )
        if isinstance(index := series.index, pd.PeriodIndex):
            ordinals = np.asarray(index.astype("int64"))
            step: Any = index.freq
            count = int(np.gcd.reduce([*np.diff(ordinals), step.n * (len(index) < _FEW_DATES)]))
            return Calendar(index, step.base * count, (ordinals - ordinals[0]) // count)
        index: Any = pd.DatetimeIndex(index) if index.dtype == object else index
        if index.freq is not None:
            return Calendar(index, index.freq, np.arange(len(index)))
        for step in _steps(index, usual):
            if (slots := _slots(index, step)) is not None:
                return Calendar(index, step, slots)
        if len(index) == 1:
            return None
        warn(
            f"The dates of `{name}` keep to no even step, so its rows are taken as steps. Resample "
            f"it, or pass `{name}.reset_index(drop=True)` if that is meant."
        )
        step = pd.tseries.frequencies.to_offset(index.to_series().diff().median())
        return Calendar(index, step, np.arange(len(index)))

    def following(self, steps: int) -> Any:
        """The dates after the last."""
        return _range(self.index, self.index[-1], self.step, steps + 1)[1:]

    def filled(self, steps: int) -> Any:
        """A date for every step, and for `steps` more."""
        if self.slots[-1] < len(self.index):
            return self.index.append(self.following(steps))
        return _range(self.index, self.index[0], self.step, self.slots[-1] + 1 + steps)

    @property
    def name(self) -> str | None:
        """The step as text that pandas can read back, if there is such a text."""
        return self.step.freqstr if self.step.freqstr.replace("-", "").isalnum() else None

    def warn_unless(self, name: str, usual: str) -> bool:
        """Warn, and say so, if the step is not about as long as the `usual` one."""
        if other := self.name != usual and not 0.8 < _seconds(self.step) / _seconds(usual) < 1.25:
            warn(
                f"The dates of `{name}` step by {self.step.freqstr!r}, but the forecaster was "
                f"fitted on steps of {usual!r}. Its rows are taken as such steps; resample it."
            )
        return other

    @property
    def period(self) -> int:
        """The steps in a day, for steps shorter than that; in a week, for days; or in a year."""
        if (seconds := _seconds(self.step)) == _DAY:
            return 5 if self.name in ("B", "C") else 7
        if seconds > _DAY:
            return max(round(_YEAR / seconds), 1) if seconds >= 7 * _DAY else 1
        counts = (cycle / seconds for cycle in (_DAY, _HOUR, _MINUTE))
        return next((int(n) for n in counts if n.is_integer() and n <= _LONGEST_PERIOD), 1)


def following_dates(series: Any, steps: int) -> Any:
    """The index of the `steps` rows after a pandas object; `None` if its dates do not tell."""
    calendar = Calendar.of("series", series, None)
    return calendar and calendar.following(steps)


def _seconds(step: Any) -> float:
    """The usual length of a step."""
    import pandas as pd

    dates = pd.date_range("1900", periods=4, freq=step).to_numpy()
    return float(np.median(np.diff(dates) / np.timedelta64(1, "s")))


def _range(like: Any, first: Any, step: Any, count: int) -> Any:
    import pandas as pd

    if isinstance(like, pd.PeriodIndex):
        return pd.PeriodIndex(first + np.arange(count) * step.n, name=like.name)
    if isinstance(like, pd.TimedeltaIndex):
        return pd.timedelta_range(first, periods=count, freq=step, name=like.name)
    return pd.date_range(first, periods=count, freq=step, name=like.name)


def _steps(index: Any, usual: str | None) -> Iterator[Any]:
    """The steps that these dates may have, the most likely first."""
    import pandas as pd

    offsets, as_offset = pd.offsets, pd.tseries.frequencies.to_offset
    dated = isinstance(index, pd.DatetimeIndex)
    # A few weekdays look like days, and two dates with a gap like a longer step.
    if usual is not None and len(index) < _FEW_DATES:
        yield as_offset(usual)
    if len(index) >= 3 and (inferred := type(index)(index, freq="infer").freq) is not None:
        yield inferred
    if len(index) < 2:
        return
    gaps = (index[1:] - index[:-1]).sort_values()
    short = gaps[len(gaps) // 4]
    days = round(short / pd.Timedelta(days=1))
    if dated and days >= 28:
        months = round(days / 30.44)
        kinds = offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd
        yield from (kind(months) for kind in kinds)
        yield offsets.DateOffset(months=months)
    if dated and days == 1 and (index.day_of_week < 5).all():
        yield offsets.BusinessDay()
    if dated and days:
        yield offsets.Day(days)
    if (gaps == short).mean() > 0.2:
        yield as_offset(short)
    # With jitter, the step is the mean of those that skip no date, in round figures.
    single: Any = pd.Timedelta(gaps[gaps < 1.5 * short].to_numpy().mean())
    rounded = (single.round(unit) for unit in ("h", "min", "s", "ms", "us"))
    yield from (as_offset(step) for step in rounded if abs(step - single) < single / 100)
    yield as_offset(single)


def _slots(index: Any, step: Any) -> Int[np.ndarray, " rows"] | None:
    """Each date's number of steps from the first, unless they keep to another step."""
    import pandas as pd

    most = int(_SPARSEST * len(index))
    if isinstance(step, pd.offsets.Tick):
        exact = np.asarray((index - index[0]) / pd.Timedelta(step))
        slots = exact.round().astype(int)
        sound = np.ptp(exact - slots) <= 2 * _JITTER and slots[-1] < most
    elif isinstance(index, pd.DatetimeIndex) and index[0] + most * step > index[-1]:
        slots = pd.date_range(index[0], index[-1], freq=step).get_indexer(index)
        sound = slots[0] == 0
    else:
        return None
    return slots if sound and (np.diff(slots) > 0).all() else None
