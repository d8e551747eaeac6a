import io
import sys

import numpy as np
import pytest

from jaxrc.cli import main
from tests.cli.reading import read

TABLE = np.arange(120.0).reshape(60, 2) / 4
TEXT = "".join(f"{a} {b}\n" for a, b in TABLE)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("plain.txt", TEXT.encode(), TABLE),
        ("windows.txt", TEXT.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"), TABLE),
        ("commented.dat", f"# x y\n#\n\n{TEXT}\n".encode(), TABLE),
        ("one_line.txt", TEXT.replace("\n", " ").encode(), TABLE.reshape(-1, 1)),
        ("spaces.csv", TEXT.encode(), TABLE),
        ("table.NPY", npy(np.asfortranarray(TABLE, ">f4")), TABLE),
        ("bytes.npy", npy(np.arange(60, dtype=np.uint8)), np.arange(60.0)[:, None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_good_files_need_no_extra(tmp_path, monkeypatch, name, content, expected):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    (tmp_path / name).write_bytes(content)
    np.testing.assert_array_equal(read(tmp_path / name).inputs, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "No such file"),
        ("empty.txt", b"", "is empty"),
        ("header.txt", f"x y\n{TEXT}".encode(), "string 'x'"),
        ("commas.txt", TEXT.replace(" ", ",").encode(), "between spaces or tabs"),
        ("ragged.txt", f"{TEXT}1\n".encode(), "from 2 to 1 at row 61"),
        ("wide_characters.txt", TEXT.encode("utf-16"), "UTF-8"),
        ("gap.txt", f"{TEXT}1 nan\n".encode(), "no value in 1 row, from data row 61"),
        ("infinite.txt", f"{TEXT}1 inf\n".encode(), "inf at row 60, channel 1"),
        ("comments.txt", b"# x y\n", "is empty"),
        ("spreadsheet.txt", f"{TEXT}#N/A 1\n{TEXT}".encode(), "'#N/A'"),
        ("short.txt", b"1 2 3", "at least 50 rows"),
        ("constant.txt", b"7\n" * 60, "nothing to forecast"),
        ("transposed.npy", npy(TABLE.T), "time must run down the rows"),
        ("cube.npy", npy(np.ones((60, 2, 2))), "(60, 2, 2)"),
        ("complex.npy", npy(TABLE + 1j), "real numbers"),
        ("objects.npy", npy(TABLE.astype(object)), "not a .npy array of numbers"),
        ("truncated.npy", npy(TABLE)[:-9], "not a .npy array of numbers"),
        ("text.npy", TEXT.encode(), "not a .npy array of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_one_line(tmp_path, capsys, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert main(["fit", str(tmp_path / name)]) == 1
    printed, error = capsys.readouterr()
    assert not printed
    assert error.startswith("jaxrc: error: ") and error.count("\n") == 1
    assert name in error and message in error
