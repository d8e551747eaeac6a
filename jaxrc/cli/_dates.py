"""A table's column of times. DuckDB parses the dates."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ._table import Column, duckdb_for

# Forms of ISO 8601 that DuckDB does not look for.
_SHORT_ISO = ["%Y-%m", "%Y-%m-%dT%H", "%G-W%V-%u"]
_READ = """read_csv($file, header = false, sep = e'\\x1f', quote = '"', sample_size = -1,
    hive_partitioning = false, names = ['cell'], all_varchar = $text,
    auto_type_candidates = ['date', 'timestamp', 'timestamptz', 'varchar'])"""


def parse_dates(path: str, cells: Column, form: str | None = None) -> np.ndarray | None:
    """The dates in UTC, with NaT for empty cells; `None` unless all the others are dates.

    `form` is a format of `strptime`. Without it, DuckDB finds one that suits every cell.
    """
    if isinstance(cells, np.ndarray) or not (filled := [cell for cell in cells if cell]):
        return None
    if form is None and not all(cell[0].isdigit() for cell in filled):
        return None
    found = _microseconds(path, filled, form)
    if None in found:
        return None
    dates = np.full(len(cells), np.datetime64("NaT", "us"))
    dates[[bool(cell) for cell in cells]] = np.array(found, np.int64).astype(dates.dtype)
    return dates


def _microseconds(path: str, cells: Sequence[str], form: str | None) -> list[int | None]:
    duckdb = duckdb_for(path)
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        quoted = "".join('"{}"\n'.format(cell.replace('"', "'")) for cell in cells)
        (file := Path(folder, "dates.csv")).write_text(quoted, "utf-8")
        given = {"file": str(file), "text": form is not None}
        connection.execute("set TimeZone = 'UTC'")
        connection.execute(f"create table dates as from {_READ}", given)
        if connection.execute("select typeof(cell) from dates limit 1").fetchall() != [
            ("VARCHAR",)
        ]:
            rows = connection.execute("select epoch_us(cell) from dates").fetchall()
            return [row[0] for row in rows]
        try:
            query = "select epoch_us(try_strptime(cell, ?)) from dates"
            rows = connection.execute(query, [_SHORT_ISO if form is None else form]).fetchall()
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"--date-format {form!r} is not one of strptime's: {cause}") from None
        return [row[0] for row in rows]
