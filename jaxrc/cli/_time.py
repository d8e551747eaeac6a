"""Which of a table's columns tell the time, and what is done with them."""

import re
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from .._extras import needs_extra
from .._frames import Spacing
from .._times import fault_in, following, rises, show_time
from ._columns import find, is_numeric, matches, name_of, numbers
from ._dates import parse_dates
from ._table import Table, Time

_REREAD = "If they are misread, pass --time COLUMN or --date-format, such as '%m/%d/%Y'."
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|([+-])(\d\d):?(\d\d)?)$")


def with_time(table: Table, options: Namespace, history: Table | None = None) -> Table:
    """With the times in the columns of --time, or else in the first that holds dates.

    A second file need not have them. Its dates are read in the format of its `history`.
    """
    form, named = options.date_format, options.time or ()
    if named and (history is None or all(matches(table, name) for name in named)):
        places = find(table, named, "--time")
        if form is None and len(places) == 1 and is_numeric(table, places[0]):
            return table._replace(time=Time(places, numbers(table, places[0])))
        if (time := _dated(table, places, form, history)) is None:
            raise ValueError(
                f"The column {_title(table, places)} of `{table.path}`, which starts with "
                f"{_cells(table, places)[0]!r:.60}, cannot all be read as dates"
                f"{f' of the form {form!r}' * bool(form)}. Pass --date-format, such as "
                "'%d.%m.%Y %H:%M'."
            )
        return table._replace(time=time)
    for place in range(len(table.columns)):
        if (form or not is_numeric(table, place)) and (
            time := _dated(table, [place], form, history)
        ):
            return table._replace(time=time)
    if form is not None and history is None:
        raise ValueError(
            f"No column of `{table.path}` has only dates of the --date-format {form!r}."
        )
    return table


def _cells(table: Table, places: list[int]) -> list[str]:
    """The cells of several columns, such as a date and a time of day, joined by spaces."""
    columns = [table.columns[place] for place in places]
    texts = [[f"{x:.15g}" for x in c] if isinstance(c, np.ndarray) else c for c in columns]
    absent = {"", *table.dialect.missing}
    return ["" if absent & set(row) else " ".join(row) for row in zip(*texts, strict=True)]


def _dated(table: Table, places: list[int], form: str | None, history: Table | None) -> Time | None:
    if not any(cells := _cells(table, places)):
        return None
    # 01/02/2024 could be either of two dates, and the longer file tells which.
    earlier = _cells(history, history.time.places) if history and history.time else []
    # A workbook's own dates come in ISO 8601, whatever the form of another file's.
    tries = [(earlier, form), ([], form)] + [([], None)] * bool(history and form)
    for before, own in tries[not earlier :]:
        if (dates := parse_dates(table.path, before + cells, own)) is not None:
            return Time(places, dates[len(before) :], own)
    return None


def _title(table: Table, places: list[int]) -> str:
    return " ".join(repr(name_of(table, place)) for place in places)


def on_local_clocks(table: Table, history: Table | None = None) -> Table:
    """With dates as they are written, if each is at the same time of day in its own zone.

    In UTC such days and months would begin on another date, and move as the clocks change. A second
    file follows its `history`.
    """
    time = table.time
    if time is None or time.values.dtype.kind != "M":
        return table
    found = [_OFFSET.search(cell) for cell in _cells(table, time.places)]
    minutes = [_minutes(*offset.groups("0")) if offset else 0 for offset in found]
    local = time.values + np.array(minutes, "m8[m]")
    of_day = np.unique((local - local.astype("M8[D]"))[~np.isnan(local)])
    wanted = history.time.local if history and history.time else any(minutes) and len(of_day) == 1
    return table._replace(time=time._replace(values=local, local=True)) if wanted else table


def _minutes(sign: str, hours: str, minutes: str) -> int:
    return (-1 if sign == "-" else 1) * (60 * int(hours) + int(minutes))


def check_times(table: Table, spacing: Spacing) -> None:
    """Rows are taken as steps, so warn unless their times are spaced as the model assumes."""
    if table.time is None or spacing == Spacing.ANY:
        return
    if fault := fault_in(table.time.values, spacing == Spacing.EVEN):
        warnings.warn(
            f"The dates in {_title(table, table.time.places)} {fault}. Rows are taken as steps, in "
            f"the order of `{table.path}`: sort it, oldest first, with one row for each step. "
            + _REREAD,
            stacklevel=1,
        )


def describe_time(table: Table) -> str | None:
    """For the report, which so shows a misreading. `None` if no column could hold dates."""
    if table.time is not None:
        times = table.time.values if table.series is None else np.sort(table.time.values)
        first, last = map(show_time, times[[0, -1]])
        return f"{_title(table, table.time.places)}: {first} to {last}"
    if all(is_numeric(table, place) for place in range(len(table.columns))):
        return None
    return "no dates found, so the rows' order is not checked; see --time and --date-format"


def rows_after(
    path: str, times: np.ndarray | None, past: np.ndarray | None, steps: int | None
) -> slice:
    """The rows of the forecast's dates. Where either file has no usable times, all of them."""
    if times is None or past is None or times.dtype.kind != past.dtype.kind or not rises(past):
        return slice(None)
    if not rises(times) or (rows := following(past, times, steps)) is None:
        raise ValueError(
            f"`{path}` runs from {show_time(times[0])} to {show_time(times[-1])}, and needs "
            f"one row for each {f'of the {steps} steps' if steps else 'step'} after the history's "
            f"last date, {show_time(past[-1])}, oldest first. {_REREAD}"
        )
    return rows


def as_dated(values: np.ndarray, times: np.ndarray | None) -> Any:
    """A frame under these times, if they are dates."""
    if times is None or times.dtype.kind != "M":
        return values
    with needs_extra("tables", "pandas", "Continuing dates"):
        import pandas as pd
    return pd.DataFrame(values, pd.DatetimeIndex(times))


def times_after(table: Table, pasts: list[Any], forecasts: list[Any]) -> tuple[str, list[Any]]:
    """The name of the table's times, and those of the forecasts' rows, one series after another.

    Dates are in the --date-format, or else in ISO 8601 and no finer than they need to be.
    """
    assert table.time is not None
    name = " ".join(name_of(table, place) for place in table.time.places)
    if table.time.values.dtype.kind != "M":
        steps = (np.median(np.diff(past)) if len(past) > 1 else 1 for past in pasts)
        counts = (np.arange(1, len(own) + 1) for own in forecasts)
        later = np.concatenate(
            [p[-1] + s * n for p, s, n in zip(pasts, steps, counts, strict=True)]
        )
        return name, [int(x) if x.is_integer() else float(f"{x:.15g}") for x in later.tolist()]
    index = forecasts[0].index.append([own.index for own in forecasts[1:]])
    if form := table.time.form:
        return name, index.tz_localize(None if table.time.local else "UTC").strftime(form).tolist()
    last, dates = _cells(table, table.time.places)[-1], index.to_numpy()
    units = ["M"] * bool(re.fullmatch(r"\d{4}-\d\d", last)) + ["D"] * (":" not in last) + ["s"]
    unit: Any = next((u for u in units if (dates.astype(f"M8[{u}]") == dates).all()), "us")
    zone = "UTC" if _OFFSET.search(last) and not table.time.local else "naive"
    return name, np.datetime_as_string(dates, unit, zone).tolist()
