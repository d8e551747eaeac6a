"""Reading a series from a file."""

import warnings
from tokenize import TokenError

import numpy as np

from .._checks import as_dtype, check_values, shape_series

MIN_ROWS = 50
# A bare "#" would drop a row that starts with a spreadsheet's #N/A, and shift time unnoticed.
_COMMENTS = ("# ", "#\n")


def read_series(path: str) -> np.ndarray:
    """The file's numbers as float64 `(time, channels)`, or a `ValueError` that names the file."""
    numbers = _read_npy(path) if path.lower().endswith(".npy") else _read_text(path)
    if numbers.ndim not in (1, 2):
        raise ValueError(f"`{path}` has shape {numbers.shape}, expected (time, channels).")
    try:
        series = np.asarray(shape_series(path, numbers), np.float64)
    except TypeError as error:
        raise ValueError(str(error)) from None
    rows, channels = series.shape
    if rows < MIN_ROWS:
        hint = "; time must run down the rows" if channels > rows else ""
        raise ValueError(
            f"`{path}` has {rows} rows of {channels}, and needs at least {MIN_ROWS} rows{hint}."
        )
    check_values(path, series, as_dtype(None))
    if (series == series[0]).all():
        raise ValueError(f"Every row of `{path}` is the same: there is nothing to forecast.")
    return series


def _read_npy(path: str) -> np.ndarray:
    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, TokenError) as error:
            raise ValueError(f"`{path}` is not a .npy array of numbers: {error}") from None


def _read_text(path: str) -> np.ndarray:
    # NumPy only warns of an empty file, which the caller refuses.
    with open(path, encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
        try:
            return np.loadtxt(file, comments=_COMMENTS, ndmin=1)
        except ValueError as error:
            cause = str(error).split("; use `usecols`")[0].rstrip(".")
            raise ValueError(
                f"`{path}` cannot be read: {cause}. Expected UTF-8 text with numbers such as "
                "-1234.5 between spaces or tabs, equally many a line, and '# ' before any header."
            ) from None
