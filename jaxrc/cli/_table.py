"""Tables as named columns of cells, and the reading of text into them."""

import itertools
import operator
import re
import statistics
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._checks import shape_series
from .._extras import needs_extra
from .._text import count

Column = np.ndarray | Sequence[str]

# A bare "#" would drop a row that starts with a spreadsheet's #N/A, and shift time unnoticed.
_COMMENTS = ("# ", "#\n")
_NUMERAL = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_SNIFF = """select Delimiter, Escape from sniff_csv(?, header = false, all_varchar = true,
    quote = '"', comment = '', sample_size = -1, null_padding = true)"""
_ABOVE_AND_BELOW = "--skip N or --footer N for lines above the header or below the table"


class Dialect(NamedTuple):
    """What no reader can know about a file, as the options of the same names give it."""

    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    skip: int = 0
    footer: int = 0
    missing: Sequence[str] = ()
    sheet: str | None = None

    def changed(self, *options: str) -> list[str]:
        """Those of `options` that the user has set."""
        return [name for name in options if getattr(self, name) != self._field_defaults[name]]


class Time(NamedTuple):
    places: list[int]
    """The columns that tell it."""
    values: np.ndarray
    """A date or a number for each row."""
    form: str | None = None
    """The --date-format, if the dates have it."""
    local: bool = False
    """Whether dates that name a zone are held as its clocks showed them, and not in UTC."""


class Table(NamedTuple):
    """Columns of numbers or of text, under the cells of a header if the file has one."""

    path: str
    header: Sequence[str] | None
    columns: Sequence[Column]
    dialect: Dialect
    time: Time | None = None
    series: int | None = None
    """The column that names each row's series."""


def read_text(path: str, dialect: Dialect) -> Table:
    """Plain numbers, or a table with separators."""
    suffix = Path(path).suffix.lower()
    layout = dialect.changed("separator", "decimal", "thousands", "header")
    lines = _read_lines(path, dialect)
    if not layout:
        try:
            # NumPy only warns of a file without numbers, which is refused below.
            with warnings.catch_warnings(action="ignore"):
                numbers = np.loadtxt(_marked(lines, dialect.missing), comments=_COMMENTS, ndmin=1)
        except ValueError as error:
            if suffix not in (".csv", ".tsv"):
                cause = str(error).split("; use `usecols`")[0].rstrip(".")
                raise ValueError(
                    f"`{path}` cannot be read: {cause}. Expected numbers such as -1234.5 between "
                    f"spaces or tabs, equally many a line. Pass {_ABOVE_AND_BELOW}, or --separator "
                    "to read it as a table with a header."
                ) from None
        else:
            if suffix in (".csv", ".tsv"):
                _warn_of_lost_cells(path, lines, numbers.ndim == 1)
            return of_numbers(path, numbers, dialect)
    return _read_csv(path, lines, dialect)


def _marked(lines: list[str], missing: Sequence[str]) -> list[str]:
    """Lines of plain numbers, with nan for each mark of a missing value."""
    if not missing:
        return lines
    return [re.sub(r"\S+", lambda m: "nan" if m[0] in missing else m[0], line) for line in lines]


def _warn_of_lost_cells(path: str, lines: list[str], one_column: bool) -> None:
    """A spreadsheet writes an empty cell as nothing, which plain numbers cannot show."""
    if gapped := sum("\t\t" in f"\t{line.rstrip()}" for line in lines):
        warnings.warn(
            f"Passed over empty cells between tabs in {count(gapped, 'line')} of `{path}`. To keep "
            "them, pass --separator tab --no-header.",
            stacklevel=1,
        )
    if one_column:
        _warn_of_blank_lines(path, lines)


def _warn_of_blank_lines(path: str, lines: list[str]) -> None:
    if blank := lines.count("\n"):
        warnings.warn(
            f"Left out {count(blank, 'blank line')} within `{path}`. In a file of one column, "
            "write nan for a missing value.",
            stacklevel=1,
        )


def of_numbers(path: str, numbers: np.ndarray, dialect: Dialect) -> Table:
    if numbers.ndim not in (1, 2):
        raise ValueError(f"`{path}` has shape {numbers.shape}, expected (time, channels).")
    return Table(path, None, list(np.asarray(shape_series(path, numbers)).T), dialect)


def _read_lines(path: str, dialect: Dialect) -> list[str]:
    try:
        with open(path, encoding=dialect.encoding) as file:
            lines = file.readlines()[dialect.skip :]
    except UnicodeError as error:
        raise ValueError(
            f"`{path}` is not text in {dialect.encoding.upper().removesuffix('-SIG')}: {error}. "
            "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as CSV."
        ) from None
    filled = [place for place, line in enumerate(lines) if line.strip()]
    if len(filled) <= dialect.footer:
        after = "".join(f" after --{name}" for name in dialect.changed("skip", "footer")[-1:])
        raise ValueError(f"`{path}` is empty{after}.")
    kept = lines[filled[0] : filled[-1 - dialect.footer] + 1]
    return ["\n" if line.strip(" ") == "\n" else line for line in kept]


def duckdb_for(path: str) -> Any:
    with needs_extra("tables", "duckdb", f"Reading the table `{path}`"):
        import duckdb
    return duckdb


def _read_csv(path: str, lines: list[str], dialect: Dialect) -> Table:
    usual = "\t" if path.lower().endswith(".tsv") else ";"
    separator = dialect.separator or (usual if dialect.decimal == "," else None)
    cells = _split(path, lines, separator)
    above = _title_rows(cells) if separator is None and dialect.header is None else 0
    rows = _even_rows(path, cells[above:])
    table = of_cells(path, rows, dialect)
    if title := [row for row in cells[:above] if any(row) and not row[0].startswith("#")]:
        warnings.warn(
            f"Skipped {count(len(title), 'line')} above the header of `{path}`, from "
            f"{', '.join(title[0])!r:.60}. --skip does so without this warning.",
            stacklevel=1,
        )
    if long := [
        cell for row in rows[dialect.header is not False :] for cell in row if "\n" in cell
    ]:
        warnings.warn(
            f"Quotes in `{path}` join several lines into {count(len(long), 'cell')}, from "
            f"{long[0]!r:.60}. If those lines are rows, remove the stray quotes.",
            stacklevel=1,
        )
    if len(rows[0]) == 1 and _NUMERAL.fullmatch(rows[-1][0]):
        _warn_of_blank_lines(path, lines)
    return table


def _split(path: str, lines: list[str], separator: str | None) -> list[list[str]]:
    """Every cell as text, the header's too, so that nothing is retyped, without spaces around."""
    duckdb, escape = duckdb_for(path), '"'
    # DuckDB is given a copy under a plain name, since it would take a user's as a pattern or a URL.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        (copy := Path(folder, "table.csv")).write_text("".join(lines), "utf-8", newline="")
        try:
            if separator is None:
                [(separator, found)] = connection.execute(_SNIFF, [str(copy)]).fetchall()
                escape = found if found == "\\" else escape
            width = 1 + max(line.count(str(separator)) for line in lines)
            # None pads a short row. No cell reads as None, since no line holds a carriage return.
            options = {"na_values": "\r", "null_padding": True, "parallel": False, "comment": ""}
            options |= {"header": False, "auto_detect": False, "hive_partitioning": False}
            options |= {"sep": separator, "quotechar": '"', "escapechar": escape}
            columns = {f"c{place}": "VARCHAR" for place in range(width)}
            rows = connection.read_csv(str(copy), columns=columns, **options).fetchall()
        except duckdb.Error as error:
            raise ValueError(
                f"`{path}` is not a table with equally many cells in each row and its quotes "
                f"closed. Pass {_ABOVE_AND_BELOW}, or name its --separator."
            ) from error
    return [[cell.strip() for cell in row if cell is not None] for row in rows]


def _title_rows(rows: list[list[str]]) -> int:
    """How many of the first rows have fewer or more cells than most rows have."""
    lengths = [(len(row), len(list(itertools.dropwhile(operator.not_, row[::-1])))) for row in rows]
    cells, filled = statistics.mode(lengths[::-1])
    return next(place for place, own in enumerate(lengths) if own[0] >= filled and own[1] <= cells)


def of_cells(path: str, rows: list[list[str]], dialect: Dialect) -> Table:
    """From rows of one width, of which the first is the header unless --no-header says not."""
    if dialect.header is None and any(map(_NUMERAL.fullmatch, rows[0])):
        raise ValueError(
            f"The first full row of `{path}` holds numbers: {rows[0]!r:.100}. Pass --no-header if "
            "it is data, or --header if it names the columns. If it has been split wrongly, pass "
            f"--decimal or --separator, or {_ABOVE_AND_BELOW}."
        )
    header, body = (None, rows) if dialect.header is False else (rows[0], rows[1:])
    return of_rows(path, header, body, dialect)


def _even_rows(path: str, rows: list[list[str]]) -> list[list[str]]:
    """Rows of one width. Empty cells may trail."""
    given = list(itertools.dropwhile(lambda row: not any(row), rows)) or [[""]]
    width = len(given[0])
    for row in given:
        if any(row[width:]) or (len(row) < width and any(row) and any(given[0][len(row) :])):
            raise ValueError(
                f"`{path}` starts with a row of {count(width, 'cell')}, {given[0]!r:.80}, and has "
                f"one of {len(row)}: {row!r:.80}. Mend it, pass {_ABOVE_AND_BELOW}, or "
                "name another --separator."
            )
    return [row[:width] + [""] * (width - len(row)) for row in given]


def of_rows(
    path: str, header: Sequence[str] | None, rows: Sequence[Sequence[str]], dialect: Dialect
) -> Table:
    if not (filled := [place for place, row in enumerate(rows) if any(row)]):
        raise ValueError(f"`{path}` has no rows of data.")
    rows = rows[filled[0] : filled[-1] + 1]
    # In a single column, an empty row is how a missing value is written.
    if len(rows[0]) > 1 and (empty := len(rows) - len(filled)):
        warnings.warn(f"Left out {count(empty, 'empty row')} within `{path}`.", stacklevel=1)
        rows = list(filter(any, rows))
    return Table(path, header, list(zip(*rows, strict=True)), dialect)
