"""The step of a pandas index: which dates it lacks, which follow it, and what period it implies."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ._checks import warn
from ._frames import times_of
from ._times import fault_in

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86_400, 365.25 * 86_400
_DAYS_IN_MONTH = 365.25 / 12
_LONGEST_PERIOD, _FEW_DATES = 400, 8
# A weekday that is absent for so many weeks is a closed day, and no gap.
_FEWEST_WEEKS = 3
_WEEKS = {"1111111": "D", "1111100": "B"}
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
            return Calendar(index, index.freq, np.arange(len(index)))._on_weekdays_of(usual)
        for step in _steps(index, usual):
            if (slots := _slots(index, step)) is not None:
                return Calendar(index, step, slots)._on_weekdays_of(usual)
        if len(index) == 1:
            return None
        warn(
            f"The dates of `{name}` keep to no even step, so its rows are taken as steps. Resample "
            f"it, or pass `{name}.reset_index(drop=True)` if that is meant."
        )
        step = pd.tseries.frequencies.to_offset(index.to_series().diff().median())
        return Calendar(index, step, np.arange(len(index)))

    def _on_weekdays_of(self, usual: str | None) -> "Calendar":
        """Days that are closed here and open in the `usual` week are gaps, so seasons agree."""
        if usual is None or usual == self.name or not _weekdays(self.step):
            return self
        slots = _slots(self.index, step) if _weekdays(step := _as_step(usual)) else None
        return self if slots is None else Calendar(self.index, step, slots)

    def following(self, steps: int) -> Any:
        """The dates after the last."""
        return _range(self.index, -1, self.step, steps + 1)[1:]

    def filled(self, steps: int) -> Any:
        """A date for every step, and for `steps` more."""
        if self.slots[-1] < len(self.index):
            return self.index.append(self.following(steps))
        return _range(self.index, 0, self.step, self.slots[-1] + 1 + steps)

    @property
    def name(self) -> str | None:
        """The step as pandas names it, if it does. A working week is a mask, such as "1111110"."""
        if mask := _weekdays(self.step):
            return _WEEKS.get(mask, mask)
        return self.step.freqstr if self.step.freqstr.replace("-", "").isalnum() else None

    def warn_unless(self, name: str, usual: str) -> bool:
        """Warn, and say so, if the step is not about as long as the `usual` one."""
        if self.name == usual:
            return False
        if other := not 0.9 < _seconds(self.step) / _seconds(_as_step(usual)) < 1.1:
            warn(
                f"The dates of `{name}` step by {self.name or self.step.freqstr!r}, but the "
                f"forecaster is fitted on steps of {usual!r}. Its rows are taken as such steps; "
                "resample it."
            )
        return other

    @property
    def period(self) -> int:
        """The steps in a day, for steps shorter than that; in a week, for days; or in a year."""
        import pandas as pd

        if mask := _weekdays(self.step):
            return mask.count("1")
        if isinstance(self.step, pd.offsets.BusinessHour):
            return int(self.following(48).normalize().value_counts().max())
        if (seconds := _seconds(self.step)) > _DAY:
            return max(round(_YEAR / seconds), 1) if seconds >= 7 * _DAY else 1
        counts = (cycle / seconds for cycle in (_DAY, _HOUR, _MINUTE))
        return next((int(n) for n in counts if n.is_integer() and n <= _LONGEST_PERIOD), 1)


def shared_step(calendars: Sequence[Calendar]) -> str | None:
    """The longest series' step. If that is a day, its week has the open days of all the series."""
    longest = max(calendars, key=lambda calendar: calendar.slots[-1], default=None)
    if longest is None or not _weekdays(longest.step):
        return longest and longest.name
    masks = filter(None, (_weekdays(calendar.step) for calendar in calendars))
    mask = "".join(map(max, zip(*masks, strict=True)))
    return _WEEKS.get(mask, mask)


def following_dates(series: Any, steps: int) -> Any:
    """The index of the `steps` rows after a pandas object; `None` if its dates do not tell."""
    calendar = Calendar.of("series", series, None)
    return calendar and calendar.following(steps)


def _as_step(name: str) -> Any:
    import pandas as pd

    if name.isdigit():
        return pd.offsets.CustomBusinessDay(weekmask=name)
    return pd.tseries.frequencies.to_offset(name)


def _weekdays(step: Any) -> str | None:
    """For a step of one day, which days count, from Monday, as 0 and 1."""
    if step.freqstr == "C":
        return "".join("01"[int(counts)] for counts in step.calendar.weekmask)
    return {"D": "1111111", "24h": "1111111", "B": "1111100"}.get(step.freqstr)


def _months(step: Any) -> int:
    """Those of a step from any day of a month, which pandas cannot count from a short month."""
    return step.kwds.get("months", 0)


def _seconds(step: Any) -> float:
    """The mean length of a step."""
    import pandas as pd

    if mask := _weekdays(step):
        return 7 * _DAY / mask.count("1")
    # Two years of half months even out their lengths.
    count = 49 if isinstance(step, pd.offsets.SemiMonthBegin | pd.offsets.SemiMonthEnd) else 5
    dates: Any = pd.date_range("1900", periods=count, freq=step)
    return (dates[-1] - dates[0]).total_seconds() / (len(dates) - 1)


def _range(like: Any, row: int, step: Any, count: int) -> Any:
    """So many dates, from that of a row of `like`."""
    import pandas as pd

    first = like[row]
    if isinstance(like, pd.PeriodIndex):
        return pd.PeriodIndex(first + np.arange(count) * step.n, name=like.name)
    if isinstance(like, pd.TimedeltaIndex):
        return pd.timedelta_range(first, periods=count, freq=step, name=like.name)
    if _months(step):
        usual = np.flatnonzero(like.day == np.bincount(like.day).argmax())[-1]
        start = round((first - like[usual]).days / _DAYS_IN_MONTH)
        months = (start + _months(step) * np.arange(count)).tolist()
        dates = [like[usual] + pd.DateOffset(months=n) for n in months]
        return pd.DatetimeIndex(dates, name=like.name)
    if like.tz is None or isinstance(step, pd.offsets.Tick):
        return pd.date_range(first, periods=count, freq=step, name=like.name)
    # A change of the clocks may skip or repeat the time of day.
    dates = pd.date_range(first.tz_localize(None), periods=count, freq=step, name=like.name)
    return dates.tz_localize(like.tz, np.ones(count, bool), "shift_forward")


def _steps(index: Any, usual: str | None) -> Iterator[Any]:
    """The steps that these dates may have, the most likely first."""
    import pandas as pd

    offsets, as_offset = pd.offsets, pd.tseries.frequencies.to_offset
    dated = index.dtype.kind == "M"
    # A few weekdays look like days, and two dates with a gap like a longer step.
    if usual is not None and len(index) < _FEW_DATES:
        yield _as_step(usual)
    if len(index) >= 3 and (inferred := type(index)(index, freq="infer").freq) is not None:
        yield inferred
    if len(index) < 2:
        return
    gaps = (index[1:] - index[:-1]).sort_values()
    short = gaps[len(gaps) // 4]
    days = round(short / pd.Timedelta(days=1))
    if dated and days >= 28:
        months = round(days / _DAYS_IN_MONTH)
        kinds = offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd
        yield from (kind(months) for kind in kinds)
        yield offsets.DateOffset(months=months)
    if dated and 13 <= days <= 16 and index.day.nunique() <= 5 < len(index):
        yield from (offsets.SemiMonthBegin(), offsets.SemiMonthEnd())
    if dated and 1 <= days <= 3:
        mask = "".join("01"[day in index.day_of_week] for day in range(7))
        if mask not in _WEEKS and (index[-1] - index[0]).days >= 7 * _FEWEST_WEEKS:
            yield offsets.CustomBusinessDay(weekmask=mask)
        if days == 1 and mask.endswith("00"):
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
    if getattr(index, "tz", None) is not None and _weekdays(step) and step.freqstr != "24h":
        index = index.tz_localize(None)
    if isinstance(step, pd.offsets.Tick) or _months(step):
        length = pd.Timedelta(days=_months(step) * _DAYS_IN_MONTH) or pd.Timedelta(step)
        exact = np.asarray((index - index[0]) / length)
        slots = exact.round().astype(int)
        sound = np.ptp(exact - slots) <= 2 * _JITTER and slots[-1] < most
    elif isinstance(index, pd.DatetimeIndex) and index[0] + most * step > index[-1]:
        slots = pd.date_range(index[0], index[-1], freq=step).get_indexer(index)
        sound = slots[0] == 0
    else:
        return None
    return slots if sound and (np.diff(slots) > 0).all() else None
