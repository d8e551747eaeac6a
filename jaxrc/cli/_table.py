"""Reading a file into named columns of cells."""

import itertools
import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from .._checks import shape_series
from .._extras import needs_extra
from .._text import count

Column = np.ndarray | Sequence[str]

# A bare "#" would drop a row that starts with a spreadsheet's #N/A, and shift time unnoticed.
_COMMENTS = ("# ", "#\n")
_NUMERAL = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_SCHEMA = "select name from parquet_schema(?)"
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

    def changed(self, *options: str) -> list[str]:
        """Those of `options` that the user has set."""
        return [name for name in options if getattr(self, name) != self._field_defaults[name]]


class Table(NamedTuple):
    """Columns of numbers or of text, under the cells of a header if the file has one."""

    path: str
    header: Sequence[str] | None
    columns: Sequence[Column]
    dialect: Dialect


def is_text(path: str) -> bool:
    return Path(path).suffix.lower() not in (".npy", ".parquet")


def read_table(path: str, dialect: Dialect) -> Table:
    """The file's columns, or a `ValueError` that names the file, the cause and the option."""
    suffix = Path(path).suffix.lower()
    layout = dialect.changed("separator", "decimal", "thousands", "header")
    if not is_text(path):
        if unused := layout + dialect.changed("encoding", "skip", "footer"):
            raise ValueError(f"--{unused[0]} is for text files, and `{path}` is not one.")
        return (_read_npy if suffix == ".npy" else _read_parquet)(path, dialect)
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
            return _of_numbers(path, numbers, dialect)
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


def _of_numbers(path: str, numbers: np.ndarray, dialect: Dialect) -> Table:
    if numbers.ndim not in (1, 2):
        raise ValueError(f"`{path}` has shape {numbers.shape}, expected (time, channels).")
    return Table(path, None, list(np.asarray(shape_series(path, numbers)).T), dialect)


def _read_npy(path: str, dialect: Dialect) -> Table:
    with open(path, "rb") as file:
        try:
            numbers = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TokenError) as error:
            raise ValueError(f"`{path}` is not a .npy array of numbers: {error}") from None
    return _of_numbers(path, numbers, dialect)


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


def _duckdb(path: str) -> Any:
    with needs_extra("tables", "duckdb", f"Reading the table `{path}`"):
        import duckdb
    return duckdb


# DuckDB is given a copy under a plain name, since it would take a user's as a pattern or a URL.
def _read_parquet(path: str, dialect: Dialect) -> Table:
    duckdb = _duckdb(path)
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        copy = shutil.copyfile(path, f"{folder}/table.parquet")
        try:
            relation = connection.read_parquet(copy, hive_partitioning=False)
            rows = relation.project("coalesce(columns(*)::varchar, '')").fetchall()
            _, *names = (n for (n,) in connection.execute(_SCHEMA, [copy]).fetchall())
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(copy, path)
            raise ValueError(f"`{path}` cannot be read as Parquet: {cause}") from None
        # DuckDB renames one of two columns that differ only in case. Nested ones add names here.
        header = names if len(names) == len(relation.columns) else relation.columns
        return _of_rows(path, header, rows, dialect)


def _read_csv(path: str, lines: list[str], dialect: Dialect) -> Table:
    cells = _split(path, lines, dialect)
    rows = _even_rows(path, cells)
    if dialect.header is None and any(map(_NUMERAL.fullmatch, rows[0])):
        raise ValueError(
            f"The first full row of `{path}` holds numbers: {rows[0]!r:.100}. Pass --no-header if "
            "it is data, or --header if it names the columns. If it has been split wrongly, pass "
            f"--decimal or --separator, or {_ABOVE_AND_BELOW}."
        )
    # DuckDB passes over blank lines, and over a title where it can tell one.
    text = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    read = len(cells) + sum(cell.count("\n") for row in cells for cell in row if cell)
    if len(text) > read:
        warnings.warn(
            f"Skipped {count(len(text) - read, 'line')} above the header of `{path}`, from "
            f"{text[0]!r:.60}. --skip does so without this warning.",
            stacklevel=1,
        )
    header, body = (None, rows) if dialect.header is False else (rows[0], rows[1:])
    if long := [cell for row in body for cell in row if "\n" in cell]:
        warnings.warn(
            f"Quotes in `{path}` join several lines into {count(len(long), 'cell')}, from "
            f"{long[0]!r:.60}. If those lines are rows, remove the stray quotes.",
            stacklevel=1,
        )
    if len(rows[0]) == 1 and _NUMERAL.fullmatch(rows[-1][0]):
        _warn_of_blank_lines(path, lines)
    return _of_rows(path, header, body, dialect)


def _split(path: str, lines: list[str], dialect: Dialect) -> list[tuple[str | None, ...]]:
    """Every cell as text, the header's too, so that nothing is retyped. None pads a short row."""
    duckdb = _duckdb(path)
    # No cell reads as None, since no line holds a carriage return.
    options: dict[str, Any] = {"header": False, "all_varchar": True, "na_values": "\r"}
    options |= {"comment": "", "sample_size": -1, "hive_partitioning": False}
    # Left to guess, DuckDB would take the rows between two apostrophes for one cell.
    options["quotechar"] = '"'
    usual = "\t" if path.lower().endswith(".tsv") else ";"
    if separator := dialect.separator or (usual if dialect.decimal == "," else None):
        width = 1 + max(line.count(separator) for line in lines)
        options |= {"auto_detect": False, "sep": separator, "escapechar": '"'}
        options |= {"columns": {f"c{place}": "VARCHAR" for place in range(width)}}
        options |= {"null_padding": True, "parallel": False}
    elif dialect.header is not None:
        options["skiprows"] = 0
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        (copy := Path(folder, "table.csv")).write_text("".join(lines), "utf-8", newline="")
        try:
            return connection.read_csv(str(copy), **options).fetchall()
        except duckdb.Error as error:
            raise ValueError(
                f"`{path}` is not a table with equally many cells in each row and its quotes "
                f"closed. Pass {_ABOVE_AND_BELOW}, or name its --separator."
            ) from error


def _even_rows(path: str, rows: list[tuple[str | None, ...]]) -> list[list[str]]:
    """Rows of one width, without the spaces around their cells. Empty cells may trail."""
    given = [[cell.strip() for cell in row if cell is not None] for row in rows]
    given = list(itertools.dropwhile(lambda row: not any(row), given)) or [[""]]
    width = len(given[0])
    for row in given:
        if any(row[width:]) or (len(row) < width and any(row) and any(given[0][len(row) :])):
            raise ValueError(
                f"`{path}` starts with a row of {count(width, 'cell')}, {given[0]!r:.80}, and has "
                f"one of {len(row)}: {row!r:.80}. Mend it, pass {_ABOVE_AND_BELOW}, or "
                "name another --separator."
            )
    return [row[:width] + [""] * (width - len(row)) for row in given]


def _of_rows(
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
