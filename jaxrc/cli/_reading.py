"""From a path to a table, by the reader that its suffix asks for."""

from pathlib import Path

from ._binary import read_matlab, read_npy, read_parquet, read_workbook
from ._table import Dialect, Table, read_text

_FOR_TEXT = ("separator", "decimal", "thousands", "header", "encoding", "skip", "footer")
# Each suffix's reader, and the options that it takes.
_READERS = {
    ".npy": (read_npy, ()),
    ".parquet": (read_parquet, ()),
    ".mat": (read_matlab, ()),
    ".xlsx": (read_workbook, ("decimal", "thousands", "header", "skip", "footer", "sheet")),
}
_READERS[".xlsm"] = _READERS[".xlsx"]


def unused_options(path: str) -> list[str]:
    """The options that mean nothing for this kind of file."""
    taken = _READERS.get(Path(path).suffix.lower(), (None, _FOR_TEXT))[1]
    return [name for name in (*_FOR_TEXT, "sheet") if name not in taken]


def read_table(path: str, dialect: Dialect) -> Table:
    """The file's columns, or a `ValueError` that names the file, the cause and the option."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"`{path}` is a kind of workbook that is not read; save it as .xlsx.")
    if unused := dialect.changed(*unused_options(path)):
        kind = "workbooks" if unused[0] == "sheet" else "text files"
        raise ValueError(f"--{unused[0]} is for {kind}, and `{path}` is not one.")
    return _READERS.get(suffix, (read_text,))[0](path, dialect)
