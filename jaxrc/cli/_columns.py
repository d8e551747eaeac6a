"""Finding a table's columns, and reading their cells as numbers."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from .._text import count
from ._dates import parse_dates
from ._table import Column, Dialect, Table

_CHOOSE = "name the columns to use with --inputs and --targets"
_MOST_NAMED = 20
# A spreadsheet may write dates as counts of days, which no reader can tell from data.
_TIMES = ("date", "time", "datetime", "timestamp")


def name_of(table: Table, place: int) -> str:
    """A column's name, or its number from 1 if it has none."""
    return table.header[place] if table.header and table.header[place] else str(place + 1)


def matches(table: Table, name: str) -> list[int]:
    """The columns of that name, or else of that name in another case, or else of that number."""
    header = table.header or ()
    numbers = [str(place + 1) for place in range(len(table.columns))]
    for names, wanted in ((header, name), (map(_plain, header), _plain(name)), (numbers, name)):
        if name and (found := [place for place, own in enumerate(names) if own == wanted]):
            return found
    return []


def find(table: Table, names: Iterable[str], source: str) -> list[int]:
    """The columns that `source` asks for. A name that no column has may list several by commas."""
    places = []
    for given in names:
        parts = given.split(",")
        listed = not matches(table, given) and all(matches(table, part) for part in parts)
        for name in parts if listed else [given]:
            if len(found := matches(table, name)) != 1:
                raise ValueError(
                    f"`{table.path}` has {count(len(found), 'column') if found else 'no column'} "
                    f"named {name!r}, which {source} asks for. {_listing(table)}"
                )
            if found[0] in places:
                raise ValueError(f"{source} asks twice for the column {name!r}.")
            places += found
    return places


def usable(table: Table) -> list[int]:
    """Every column but the time and the series' names. It warns of empty or dated ones."""
    places = []
    for place, column in enumerate(table.columns):
        if place == table.series or (table.time and place in table.time.places):
            continue
        named = table.header is None or table.header[place]
        if (
            kind := "is empty"
            if is_empty(column)
            else _holds_dates(table, column) and "holds dates"
        ):
            if named or not is_empty(column):
                message = f"Left out the column {name_of(table, place)!r}, which {kind}."
                warnings.warn(message, stacklevel=1)
        elif not named:
            raise ValueError(
                f"Column {place + 1} of `{table.path}` has no name. If it is an index, {_CHOOSE}. "
                + _listing(table)
            )
        else:
            places.append(place)
            if _plain(name := name_of(table, place)) in _TIMES and is_numeric(table, place):
                warnings.warn(
                    f"The column {name!r} holds numbers, and is taken as data. If it tells the "
                    f"time, pass --time; otherwise {_CHOOSE}.",
                    stacklevel=1,
                )
    if not places:
        raise ValueError(f"`{table.path}` has no column of numbers. {_listing(table)}")
    return places


def is_empty(column: Column) -> bool:
    return not isinstance(column, np.ndarray) and not any(column)


def is_numeric(table: Table, place: int) -> bool:
    """Whether a column's first value is a number, or it has none."""
    if isinstance(column := table.columns[place], np.ndarray):
        return True
    absent = _absent(table.dialect)
    first = next((cell for cell in column if cell not in absent), "0")
    return _numeral(table.dialect).fullmatch(first) is not None


def check_footer(table: Table) -> None:
    """Rows are taken as steps, so refuse those of totals."""
    first, numeral = table.columns[0], _numeral(table.dialect)
    if not isinstance(first, np.ndarray):
        absent = _absent(table.dialect)
        given = [(row, cell) for row, cell in enumerate(first) if cell not in absent]
        times = [cell for _, cell in given]
        while times and not numeral.fullmatch(times[-1]) and not times[-1][0].isdigit():
            times.pop()
        if 0 < len(times) < len(given) and (
            all(map(numeral.fullmatch, times)) or _holds_dates(table, times)
        ):
            row, word = given[len(times)]
            raise ValueError(
                f"Data row {row + 1} of `{table.path}` starts with {word!r:.60}, unlike those "
                f"above it. Pass --footer {len(first) - row} to end the table before it, or "
                "--missing if that stands for no value."
            )


def numbers(table: Table, place: int) -> Float[np.ndarray, " time"]:
    """A column in float64, with NaN where a cell is empty, NaN or marked as missing."""
    column, dialect = table.columns[place], table.dialect
    numeral = _numeral(dialect)
    marks = str.maketrans({dialect.thousands or "_": None, dialect.decimal: "."})
    if isinstance(column, np.ndarray):
        values = column
    else:
        cells = _absent(dialect)
        if odd := [cell for cell in column if cell not in cells and not numeral.fullmatch(cell)]:
            raise ValueError(_not_numbers(table, place, odd))
        values = np.array([np.nan if c in cells else float(c.translate(marks)) for c in column])
    own = [m.translate(marks) if numeral.fullmatch(m) else m for m in dialect.missing]
    markers = np.array([float(m) for m in own if _numeral(Dialect()).fullmatch(m)])
    if values.dtype.kind == "f":
        # -999.9 in a float32 file is not the float64 of that name.
        with np.errstate(over="ignore"):
            markers = markers.astype(values.dtype)
    return np.where(np.isin(values, markers), np.nan, values.astype(np.float64))


def _absent(dialect: Dialect) -> set[str]:
    return {"", "nan", "NaN", "NAN", *dialect.missing}


def _numeral(dialect: Dialect) -> re.Pattern[str]:
    point, whole = re.escape(dialect.decimal), r"\d+"
    if dialect.thousands is not None:
        whole = rf"(\d+|[1-9]\d{{0,2}}({re.escape(dialect.thousands)}\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?")


def _not_numbers(table: Table, place: int, odd: list[str]) -> str:
    row, kinds = list(table.columns[place]).index(odd[0]) + 1, list(dict.fromkeys(odd))
    return (
        f"The column {name_of(table, place)!r:.80} of `{table.path}` has "
        f"{count(len(odd), 'cell')} that cannot be read as a number, from data row {row}: "
        f"{', '.join(f'{cell!r:.40}' for cell in kinds[:3])}{' and others' * (len(kinds) > 3)}. "
        f"If it is not data, {_CHOOSE}; if it holds dates, pass --time and --date-format. "
        "Otherwise pass --decimal or --thousands for its marks, "
        "--missing for each text or number that stands for no value, --separator if the row was "
        "not split, or --skip N or --footer N for lines that are not the table's."
    )


def _listing(table: Table) -> str:
    if table.header is None:
        return f"It has no header, so its columns go by number, from 1 to {len(table.columns)}."
    names = ", ".join(f"{name!r:.80}" for name in table.header[:_MOST_NAMED] if name)
    return (
        f"Its header has {names or 'no names'}{' and more' * (len(table.header) > _MOST_NAMED)}; "
        "a column also goes by its number, from 1. If that is not the header, pass --skip N, "
        "--separator or --encoding."
    )


def _plain(name: str) -> str:
    # An apostrophe is how a spreadsheet, and our own writer, keep a name from being a formula.
    # That writer also puts "column" before a name that is a number.
    return re.sub(r"^'+|^column (?=\d+$)", "", " ".join(name.casefold().split()))


def _holds_dates(table: Table, column: Column) -> bool:
    """20240131 counts as a number."""
    if isinstance(column, np.ndarray) or _numeral(table.dialect).fullmatch(max(column)):
        return False
    return parse_dates(table.path, column) is not None


def as_header(names: Iterable[str]) -> tuple[str, ...]:
    """Names for a written file, in which one that is a number would be read as data."""
    return tuple(f"column {name}" if name.isdigit() else name for name in names)
