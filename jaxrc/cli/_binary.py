"""Reading the files that are not text: NumPy, Parquet, Excel and MATLAB."""

import datetime
import shutil
import tempfile
import warnings
from tokenize import TokenError
from typing import Any

import numpy as np
import scipy

from .._extras import needs_extra
from ._table import Dialect, Table, duckdb_for, of_cells, of_numbers, of_rows

_SCHEMA = "select name from parquet_schema(?)"


def read_npy(path: str, dialect: Dialect) -> Table:
    with open(path, "rb") as file:
        try:
            numbers = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TokenError) as error:
            raise ValueError(f"`{path}` is not a .npy array of numbers: {error}") from None
    return of_numbers(path, numbers, dialect)


def read_parquet(path: str, dialect: Dialect) -> Table:
    duckdb = duckdb_for(path)
    # DuckDB is given a copy under a plain name, since it would take a user's as a pattern or a URL.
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
        return of_rows(path, header, rows, dialect)


def read_workbook(path: str, dialect: Dialect) -> Table:
    """One sheet, with the values that its formulas had when it was saved."""
    with needs_extra("tables", "openpyxl", f"Reading the workbook `{path}`"):
        import openpyxl
    # openpyxl warns of each feature of Excel's that it leaves out, such as a style.
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(file, data_only=True)
        except Exception as error:  # Zip and XML each meet foreign bytes in their own ways.
            raise ValueError(f"`{path}` cannot be read as an Excel workbook: {error}") from None
    sheets = {sheet.title: list(sheet.values) for sheet in book.worksheets}
    filled = [name for name, rows in sheets.items() if any(c is not None for r in rows for c in r)]
    if not filled:
        raise ValueError(f"`{path}` is empty.")
    if (name := dialect.sheet or filled[0]) not in filled:
        raise ValueError(
            f"`{path}` has no sheet {name!r} with data; --sheet takes one of {filled}."
        )
    if dialect.sheet is None and len(filled) > 1:
        warnings.warn(f"Read the first of the sheets {filled}; --sheet names one.", stacklevel=1)
    rows = [[_as_text(cell, dialect) for cell in row] for row in sheets[name][dialect.skip :]]
    places = [place for place, row in enumerate(rows) if any(row)]
    if len(places) <= dialect.footer:
        raise ValueError(f"`{path}` is empty after --skip and --footer.")
    return of_cells(path, rows[places[0] : places[-1 - dialect.footer] + 1], dialect)


def _as_text(cell: Any, dialect: Dialect) -> str:
    if isinstance(cell, int | float):
        return repr(cell + 0).replace(".", dialect.decimal)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell).strip()


def read_matlab(path: str, dialect: Dialect) -> Table:
    """Each real vector is a column, and each column of a matrix `x` is one named `x_1`, `x_2`..."""
    with open(path, "rb") as file:
        try:
            variables = scipy.io.loadmat(file, squeeze_me=True)
        except Exception as error:  # SciPy meets foreign bytes with many kinds of exception.
            raise ValueError(
                f"`{path}` cannot be read as a MATLAB file: {str(error).rstrip('.')}. "
                "Save it with -v7."
            ) from None
    columns = {}
    for name, x in variables.items():
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.size and x.ndim == 1:
            columns[name] = x
        elif isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.size and x.ndim == 2:
            columns |= {f"{name}_{place + 1}": column for place, column in enumerate(x.T)}
    if not columns:
        raise ValueError(
            f"`{path}` has no vector or matrix of real numbers. Save a struct's fields as "
            "variables, with save -struct."
        )
    return Table(path, list(columns), list(columns.values()), dialect)
