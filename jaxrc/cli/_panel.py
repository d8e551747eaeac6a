"""From a table to the series of a `Forecaster`: one, or one for each name in a column."""

import re
import unicodedata
import warnings
from argparse import Namespace
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from .._frames import Spacing
from .._indexing import forward_filled
from .._text import count
from .._times import fault_in
from ._columns import find, matches, name_of
from ._data import Series, open_known, read_columns
from ._table import Table
from ._time import as_dated, check_times, on_local_clocks, rows_after


class History(NamedTuple):
    """One series, with NaN where a value is missing."""

    values: Series
    known: Series
    times: np.ndarray | None

    @property
    def observed(self) -> int:
        """How many rows there are up to the last that has a value."""
        return int(np.flatnonzero(~np.isnan(self.values).all(1))[-1]) + 1

    def rows(self, rows: Any) -> "History":
        return History(*(None if part is None else part[rows] for part in self))  # pyright: ignore

    def dated(self) -> Any:
        """The values, under their dates if they have any."""
        return as_dated(self.values, self.times)


Panel = dict[str, History]
"""By name. A file of one series has the name ""."""


def name_column(table: Table, name: str | None, source: str = "--series") -> Table:
    """With the column that names each series, which is then not data."""
    if name is None:
        return table
    places = find(table, [name], source)
    if len(places) > 1 or (table.time and places[0] in table.time.places):
        raise ValueError(f"{source} must be one column that does not tell the time; see --time.")
    return table._replace(series=places[0])


def read_panel(
    table: Table, targets: list[int], known: list[int], gaps: str | None
) -> tuple[Panel, list[dict[str, Any]]]:
    """Each series, whose rows need not be together, and each column's range and gaps."""
    if table.series in targets + known:
        raise ValueError(f"{name_of(table, table.series)!r} names each series, so it is not data.")
    values, columns = read_columns(table, targets + known, np.dtype(np.float64))
    times = table.time.values if table.time and len(table.time.values) == len(values) else None
    panel = {}
    for name, rows in _rows_by_name(table, len(values)).items():
        own = forward_filled(values[rows]) if gaps == "hold" else values[rows]
        parts = own[:, : len(targets)], own[:, len(targets) :]
        history = History(*parts, None if times is None else times[rows])
        history = history.rows(~np.isnan(own).any(1) if gaps == "drop" else slice(None))
        if (empty := np.isnan(history.values).all(0)).any():
            lacked = name_of(table, targets[empty.argmax()])
            raise ValueError(f"{_title(table.path, name)} has no value of {lacked!r}.")
        if history.times is not None:
            _check_times(table, name, history.times)
        panel[name] = history
    return panel, columns


def _rows_by_name(table: Table, rows: int) -> dict[str, Any]:
    if table.series is None:
        return {"": slice(None)}
    column, found = table.columns[table.series], defaultdict(list)
    names = [f"{x:.15g}" for x in column] if isinstance(column, np.ndarray) else column
    for row, name in enumerate(names):
        found[name].append(row)
    if len(names) != rows or "" in found:
        raise ValueError(
            f"Data row {found.get('', [min(len(names), rows)])[0] + 1} of `{table.path}` has no "
            f"name in {name_of(table, table.series)!r}, expected that of its series in every row."
        )
    first: dict[str, str] = {}
    for name in found:
        letters = re.sub(r"[\s_]|\.$", "", unicodedata.normalize("NFKC", name).casefold())
        if (other := first.setdefault(letters, name)) != name:
            warnings.warn(
                f"{other!a} and {name!a} are taken as two series of `{table.path}`. If they are "
                "one, spell them alike.",
                stacklevel=1,
            )
            break
    return found


def _title(path: str, name: str) -> str:
    return f"The series {name!r} of `{path}`" if name else f"`{path}`"


def _check_times(table: Table, name: str, times: np.ndarray) -> None:
    if fault := "are missing" if np.isnan(times).all() else fault_in(times, even=False):
        raise ValueError(
            f"{_title(table.path, name)} has times that {fault}. Give each row its own, oldest "
            "first. If they are misread, pass --time, --date-format or --footer"
            + ("." if name else "; if it holds several series, name their column with --series.")
        )
    # Absent dates are found and filled in, but absent numbers are not.
    if times.dtype.kind != "M" and table.time:
        check_times(table._replace(time=table.time._replace(values=times)), Spacing.EVEN)


def with_future(
    panel: Panel, table: Table, options: Namespace, names: Any, horizon: int
) -> tuple[Panel, list[Any]]:
    """The histories, and their covariates over their own rows and then the horizon.

    The future is in the file of --known, or else in a history's last rows, which have no targets.
    """
    plans = None if options.known is None else _read_plans(table, options, names)
    histories, covariates = {}, []
    for name, history in panel.items():
        plan = history.rows(slice(history.observed, None))
        if plans is None:
            history = history.rows(slice(history.observed))
        elif (plan := plans.get(name, plans.get(""))) is None:
            raise ValueError(f"`{options.known}` has no rows of the series {name!r}.")
        path = options.known or table.path
        if len(plan.known) < horizon:
            title = _title(path, name if plans is None or name in plans else "")
            advice = "pass --known FILE, or end each series with as many rows without targets"
            raise ValueError(
                f"The model needs {list(names)} for its {count(horizon, 'step')}. {title} has "
                f"{count(len(plan.known), 'row')} of their future: "
                f"{advice if plans is None else 'give it a row for each step'}."
            )
        histories[name] = history
        covariates.append(_joined(path, history, plan, horizon))
    return histories, covariates


def _joined(path: str, history: History, plan: History, horizon: int) -> Any:
    """Dated covariates stay dated, since the forecaster knows which days are closed."""
    past, times = history.times, plan.times
    if past is None or times is None or {past.dtype.kind, times.dtype.kind} != {"M"}:
        future = plan.known[rows_after(path, times, past, horizon)][:horizon]
        return np.vstack([history.known, future])
    later = times > past[-1]
    return as_dated(np.vstack([history.known, plan.known[later]]), np.append(past, times[later]))


def _read_plans(history: Table, options: Namespace, names: Any) -> Panel:
    """A file without the column that names each series holds one future for all."""
    table = on_local_clocks(open_known(options.known, options, history), history)
    if history.series is not None and matches(table, own := name_of(history, history.series)):
        table = name_column(table, own)
    if table.header is None:
        names = [str(place + 1) for place in range(len(names))]
    return read_panel(table, [], find(table, names, "the model"), options.gaps)[0]
