"""Series with gaps and known covariates, on even steps and laid end to end."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int

from ..._calendar import Calendar
from ..._checks import check_values, shape_series
from ..._frames import Names, conform, names_of, times_of
from ..._indexing import places_in_groups
from ..._times import show_time
from ...core import as_batch, is_listed

# The end of one month must not pass for the start of the next.
_MOST_LEEWAY = np.timedelta64(6, "h")


class Columns(NamedTuple):
    """What the channels of a series are checked against. `None` allows any."""

    count: int | None = None  # pyright: ignore[reportIncompatibleMethodOverride]
    names: Names = None


class Source(NamedTuple):
    """One series as it was given."""

    label: str
    given: Any
    calendar: Calendar | None
    slots: Int[np.ndarray, " rows"]
    """The step of each given row."""

    def labelled(self, forecast: Float[np.ndarray, "horizon channels"], names: Names) -> Any:
        """A forecast of this series: for a pandas object one of its kind, with the next dates."""
        if not hasattr(self.given, "iloc"):
            return forecast
        import pandas as pd  # The series is one of its objects.

        steps, own = len(forecast), self.given.index
        index = pd.RangeIndex(len(own), len(own) + steps)
        if self.calendar is not None:
            index = self.calendar.following(steps)
        elif own.dtype.kind in "iuf" and (own.is_monotonic_increasing or own.dtype.kind == "i"):
            step = np.quantile(np.diff(own), 0.5, method="lower") if len(own) > 1 else 1
            later = own[-1] + (step or 1) * np.arange(1, steps + 1, dtype=own.to_numpy().dtype)
            index = pd.Index(later, name=own.name)
        if self.given.ndim == 1:
            return pd.Series(forecast[:, 0], index, name=self.given.name)
        if names and set(own := names_of(self.given) or ()) == set(names):
            forecast = forecast[:, [names.index(name) for name in own]]
        return pd.DataFrame(forecast, index, self.given.columns)


class Panel(NamedTuple):
    """Each series is followed by `horizon` rows without values, so no forecast meets the next."""

    values: Float[np.ndarray, "rows channels"]
    """NaN where missing."""
    known: Float[np.ndarray, "rows known"]
    lengths: Int[np.ndarray, " series"]
    horizon: int
    position: Int[np.ndarray, " rows"]
    sources: list[Source]

    @property
    def ends(self) -> Int[np.ndarray, " series"]:
        """The row after each series, which is the origin of its forecast."""
        return np.cumsum(self.lengths + self.horizon) - self.horizon

    @property
    def starts(self) -> Int[np.ndarray, " series"]:
        return self.ends - self.lengths

    @property
    def calendars(self) -> list[Calendar]:
        """Those of the series that have dates."""
        return [source.calendar for source in self.sources if source.calendar]

    def by_row(self, each: np.ndarray) -> np.ndarray:
        """A value of each series, in each of its rows."""
        return np.repeat(each, self.lengths + self.horizon, 0)

    def gaps_before(self, origins: np.ndarray) -> Int[np.ndarray, "origins channels"]:
        """How many rows before each origin are missing, back to the last value."""
        rows = np.arange(len(self.values))[:, None]
        last = np.maximum.accumulate(np.where(np.isnan(self.values), 0, rows))
        return (rows - last)[origins - 1]

    def ahead(self, rows: np.ndarray, origins: np.ndarray, steps: int | None = None) -> np.ndarray:
        """`(origins, steps, ...)` of an array with an entry for each row."""
        return rows[origins[:, None] + np.arange(steps or self.horizon)]


def is_many(name: str, series: Any) -> bool:
    """Whether this is a list or a stack of series."""
    return is_listed(name, series) or getattr(series, "ndim", 0) == 3


def read_panel(
    name: str,
    series: Any,
    known: Any,
    horizon: int,
    columns: Sequence[Columns],
    step: str | None = None,
    future: bool = False,
) -> Panel:
    """One series, a stack or a list. With `future`, `known` must reach over the horizon."""
    (own, others), parts, sources = columns, [], []
    for label, one, known_label, covariates in split_series(name, series, known):
        if getattr(getattr(one, "index", None), "nlevels", 1) > 1:
            raise ValueError(
                f"`{label}` has an index of several levels. If one names each series, pass a list, "
                f"as in `[own.droplevel(0) for _, own in {label}.groupby(level=0)]`; otherwise "
                "`reset_index(drop=True)`."
            )
        rows = _rows(label, one, own)
        if np.isnan(rows).all(0).any():
            channel = np.isnan(rows).all(0).argmax()
            raise ValueError(f"Channel {channel} of `{label}` holds only NaN, expected a value.")
        calendar = Calendar.of(label, one, step)
        source = Source(label, one, calendar, calendar.slots if calendar else np.arange(len(rows)))
        values = np.full((source.slots[-1] + 1 + horizon, rows.shape[1]), np.nan)
        values[source.slots], beside = rows, values[:, :0]
        if known is not None:
            beside = _aligned(known_label, covariates, others, source, horizon, future)
            others = others._replace(count=beside.shape[1])
        own = own._replace(count=rows.shape[1])
        parts.append((values, beside))
        sources.append(source)
    if step:
        any(own.calendar.warn_unless(own.label, step) for own in sources if own.calendar)
    sizes = np.array([len(values) for values, _ in parts])
    position = places_in_groups(sizes)
    values, beside = map(np.concatenate, zip(*parts, strict=True))
    return Panel(values, beside, sizes - horizon, horizon, np.asarray(position), sources)


def split_series(name: str, series: Any, known: Any) -> list[tuple[str, Any, str, Any]]:
    """Each series and its covariates, after their names in messages. Frames stay whole."""

    def each(name: str, value: Any) -> list[tuple[str, Any]]:
        batch = as_batch(name, value)
        batch = value if is_listed(name, value) else batch
        return [(f"{name}[{i}]", one) for i, one in enumerate(batch)]

    given = each(name, series) if is_many(name, series) else [(name, series)]
    shared = known is None or not is_many("known", known)
    beside = [("known", known)] * len(given) if shared else each("known", known)
    if len(beside) != len(given):
        raise ValueError(
            f"`{name}` holds {len(given)} series and `known` {len(beside)}, expected as many, or "
            "one `known` for all."
        )
    return [(*a, *b) for a, b in zip(given, beside, strict=True)]


def _rows(label: str, value: Any, columns: Columns) -> Float[np.ndarray, "rows channels"]:
    # A single column is often named after its series, and has no order to confuse.
    names = columns.names if len(columns.names or ()) > 1 else None
    rows = shape_series(label, conform(label, value, names), columns.count)
    check_values(label, rows, np.float64, missing=True)
    return np.asarray(rows, np.float64)


def _aligned(
    label: str, known: Any, columns: Columns, source: Source, horizon: int, future: bool
) -> Float[np.ndarray, "steps known"]:
    """The covariates of each step of a series and of its horizon, by date or else by position."""
    rows, given, calendar = _rows(label, known, columns), len(source.slots), source.calendar
    aligned = np.full((source.slots[-1] + 1 + horizon, rows.shape[1]), np.nan)
    if calendar is not None and (times := times_of(known)) is not None:
        dates = calendar.filled(horizon).to_series()
        wanted: Any = times_of(dates)
        found = find_dates(label, known, dates)
        lacking = (found < 0).all(keepdims=True)
        if future:
            # A date between two that are given, such as a holiday, is a gap.
            lacking, ahead = found[-horizon:] < 0, wanted[-horizon:]
            lacking &= lacking.all() | (ahead < times[0]) | (ahead > times[-1])
        if lacking.any():
            first, what = (-horizon, "the forecast") if future else (0, f"`{source.label}`")
            raise ValueError(
                f"`{label}` runs from {show_time(times[0])} to {show_time(times[-1])}, and lacks "
                f"{show_time(wanted[first + lacking.argmax()])}, a date of {what}."
            )
        aligned[found >= 0] = rows[found[found >= 0]]
        return aligned
    rows = rows[_first_row(known, source.given) :]
    if future and len(rows) == horizon:
        aligned[-horizon:] = rows
    elif len(rows) >= given + future * horizon:
        after = rows[given : given + horizon]
        aligned[source.slots] = rows[:given]
        aligned[len(aligned) - horizon :][: len(after)] = after
    else:
        more = f" and for the {horizon} of the forecast" * future
        raise ValueError(
            f"`{label}` has {len(rows)} rows, expected one for each of the {given} of "
            f"`{source.label}`{more}."
        )
    return aligned


def _first_row(known: Any, series: Any) -> int:
    """Where the series' rows begin in `known`, if both are numbered by pandas; otherwise 0."""
    if not all(hasattr(own, "iloc") and own.index.dtype.kind in "iu" for own in (known, series)):
        return 0
    first = int(np.argmax(known.index == series.index[0]))
    return first if known.index[first : first + len(series)].equals(series.index) else 0


def find_dates(label: str, known: Any, series: Any) -> Int[np.ndarray, " rows"]:
    """The row of `known` at each date of `series`, or -1. A clock may be a little off."""
    times, wanted = cast(list[np.ndarray], [times_of(known), times_of(series)])
    if times.dtype.kind != wanted.dtype.kind or not (times[1:] > times[:-1]).all():
        raise ValueError(
            f"The dates of `{label}` must rise, and be of the series' kind; sort them, or pass "
            f"`{label}.to_numpy()` to join the rows by position."
        )
    if sum(getattr(own.index, "tz", None) is None for own in (known, series)) == 1:
        raise ValueError(
            f"Of `{label}` and its series, only one has a time zone; give the other its own, with "
            "`tz_localize`."
        )
    leeway = min(np.diff(wanted).min() / 4, _MOST_LEEWAY)
    rows = np.minimum(np.searchsorted(times, wanted - leeway), len(times) - 1)
    return np.where(np.abs(times[rows] - wanted) <= leeway, rows, -1)
