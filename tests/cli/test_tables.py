import csv
import re
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest

from jaxrc.cli import main
from tests.cli.reading import read

TABLE = np.arange(-8.0, 112).reshape(60, 2) * [0.25, 20]
ROWS = "".join(f"{a},{b}\n" for a, b in TABLE)
CLEAN = f"level,débit\n{ROWS}"
GERMAN = "level;débit\n" + "".join(f"{a};{b:_}\n" for a, b in TABLE)
GERMAN = GERMAN.replace(".", ",").replace("_", ".")
DATES = np.datetime64("2020-01-01") + np.arange(60)


def beside(name, cells):
    return "".join(f"{a},{b}\n" for a, b in zip([name, *cells], CLEAN.splitlines(), strict=True))


@pytest.fixture
def written(tmp_path):
    def write(content, name="t[a]*ble.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaced": CLEAN.replace(",", " , "),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed line ends": CLEAN.replace("\n", "\r", 9),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows at the ends": f",\n{CLEAN},\n,\n",
    "a line of spaces": CLEAN.replace("\n", "\n  \n", 3),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "comments": f"# From the gauge\n#\n{CLEAN}",
}
# Each is refused as it is, with the first option named.
WITH_OPTIONS = {
    "marks": (GERMAN, "--decimal , --thousands ."),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "padded title": (f"Gauge,\n,\n{CLEAN}", "--skip 2"),
    "footer": (f"{CLEAN}\nEnd of the report\n\n", "--footer 1"),
    "wide footer": (f"{CLEAN}1,2,3\n", "--footer 1"),
    "total": (f"{CLEAN}Total,7\n", "--footer 1"),
    "two totals": (f"{CLEAN}Total,7\nMean,3\n", "--footer 2"),
    "index": (beside("", range(60)), "--targets LEVEL,Débit"),
    "text": (beside("site", "x" * 60), "--targets 2 3"),
    "apostrophes": (beside("note", ["'til noon", *"x" * 58, "Smiths'"]), "--targets 2 3"),
    "colons": (CLEAN.replace(",", ":"), "--separator :"),
    "quoted marks": (SAME["quoted"].replace(".", ","), "--decimal , --separator ,"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it(written, name):
    data = read(written(SAME[name]))
    assert data.input_names == data.target_names == ("level", "débit")
    np.testing.assert_array_equal(data.inputs, TABLE)


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_the_error_names_the_option_that_works(written, name):
    content, options = WITH_OPTIONS[name]
    with pytest.raises(ValueError, match=options.split()[0]):
        read(written(content))
    data = read(written(content), *options.split())
    assert data.input_names == ("level", "débit")
    np.testing.assert_array_equal(data.inputs, TABLE)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (f"Gauge 7\n\n{CLEAN}", "Skipped 1 line above the header .* 'Gauge 7'"),
        (
            beside("day,due", [f"{d},{d}" for d in DATES]),
            "Left out the column 'due', which holds d",
        ),
        (beside("notes", [""] * 60), "Left out the column 'notes', which is empty"),
        (CLEAN.replace("\n0.0,", "\n,\n0.0,"), "Left out 1 empty row"),
    ],
    ids=["title", "dates", "empty column", "empty row"],
)
def test_nothing_is_left_out_in_silence(written, content, warning):
    with pytest.warns(UserWarning, match=warning):
        np.testing.assert_array_equal(read(written(content)).inputs, TABLE)


def test_a_blank_line_in_one_column_may_be_a_missing_value(written):
    with pytest.warns(UserWarning, match="Left out 1 blank line"):
        assert read(written("a\n1\n\n3\n\n")).inputs.tolist() == [[1], [3]]


def test_cells_that_plain_numbers_cannot_show(written):
    with pytest.warns(UserWarning, match="Left out 1 blank line"):
        read(written("1\n\n3\n"))
    path = written("1\t2\t\n3\t\t4\n", "gaps.tsv")
    with pytest.warns(UserWarning, match="empty cells .* 1 line .* --separator tab --no-header"):
        read(path)
    data = read(path, "--separator", "tab", "--no-header", "--inputs", "1", "--targets", "3")
    np.testing.assert_array_equal(data.targets, [[np.nan], [4]])


def test_stray_quotes_that_join_rows(written):
    with pytest.warns(UserWarning, match="join several lines into 1 cell"):
        read(written(beside("note", ['"', *"x" * 9, '"', *"x" * 49])), "--targets", "level")


def test_a_mark_is_found_in_every_kind_of_file(written, tmp_path):
    np.save(narrow := tmp_path / "narrow.npy", np.float32([1, -99.9, 3]))
    for path, *options in [
        (narrow, "-99.9"),
        (written("a\n1\n-99,9\n3\n"), "-99.9", "--decimal", ","),
        (written("1\nNA\n3\n", "plain.txt"), "NA"),
    ]:
        data = read(path, "--gaps", "hold", "--missing", *options)
        np.testing.assert_array_equal(data.targets, [[1], [np.nan], [3]])


def test_targets_that_another_targets_gaps_leave_out(written):
    with pytest.warns(UserWarning, match="known targets in 2 rows. 'b' is missing"):
        read(written("u,a,b\n1,1,\n2,2,\n3,,\n4,4,4\n"), "--inputs", "u", "--targets", "a", "b")


def test_dates_that_run_backwards(written):
    with pytest.warns(UserWarning, match="go back in time at 59 rows"):
        read(written(beside("day", DATES[::-1])), "--targets", "level")


def test_a_first_row_of_numbers_is_not_guessed_at(written):
    with pytest.raises(ValueError, match=r"--no-header.*--header"):
        read(path := written(ROWS))
    np.testing.assert_array_equal(read(path, "--no-header").inputs, TABLE)
    np.testing.assert_array_equal(read(path, "--header").inputs, TABLE[1:])

    one = "".join(f"{a}\n" for a in TABLE[:, 0]).replace(".", ",")
    for content, options in ((one, ["--no-header"]), (f"level\n{one}", [])):
        with pytest.raises(ValueError, match="--decimal"):
            read(written(content))
        data = read(written(content), "--decimal", ",", *options)
        np.testing.assert_array_equal(data.inputs, TABLE[:, :1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"{CLEAN}7\n{ROWS}", "--separator ,", r"has one of 1: \['7'\]"),
        (f"{CLEAN}1,234.5,6\n", "--separator ,", r"has one of 3: \['1', '234.5', '6'\]"),
        (f"{CLEAN}#N/A,1\n{ROWS}", "", "data row 61: '#N/A'"),
        (f"{CLEAN}1,1_0\n", "", "'1_0'"),
        (beside("t", range(60)) + "Sum,1,2\n", "--targets level", "'Sum'.*--footer 1"),
        (beside("day", DATES) + "Sum,1,2\n", "--targets level", "'Sum'.*--footer 1"),
        (beside("t", ["", *range(59)]) + "Sum,1,2\nMean,1,2\n", "--targets level", "--footer 2"),
        (f"{CLEAN}1e999,1\n", "", "inf"),
        (GERMAN, "--decimal ,", r"'1\.020,0'"),
        ("a;b\n1.5;2\n", "--decimal , --thousands .", r"'1\.5'"),
        (f"a,a\n{ROWS}", "", "2 columns named 'a'"),
        (CLEAN, "--targets flow", "no column named 'flow'.* has 'level', 'débit'"),
        (CLEAN, "--targets level 1", "asks twice"),
        (beside("c", range(60)), "--inputs 1 2 --targets 2 3", "both the inputs and the targets"),
        ("a,b\n", "", "no rows of data"),
        (CLEAN, "--skip 61", "empty after --skip"),
        ('a\n1\n""\n3\n', "", "no value in 1 row, from data row 2"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_refusals(written, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(written(content), *options.split())


def test_gaps(written):
    path = written("u,y\n,1\n2,-99.0\nn/a,3\n4,4\n")
    options = ["--missing", "n/a", "-99", "--inputs", "u", "--targets", "y"]
    with pytest.raises(ValueError, match=r"'u' .* 2 rows, from data row 1\. Pass --gaps"):
        read(path, *options)
    held = np.hstack(read(path, *options, "--gaps", "hold").pairs())
    np.testing.assert_array_equal(held, [[2, 1], [2, np.nan], [2, 3], [4, 4]])
    dropped = np.hstack(read(path, *options, "--gaps", "drop").pairs())
    np.testing.assert_array_equal(dropped, [[2, np.nan], [4, 4]])
    # A value that was filled in drives a forecaster, but is no target.
    ahead = np.hstack(read(path, *options[:3], "--targets", "y", "--gaps", "hold").pairs())
    np.testing.assert_array_equal(ahead, [[1, np.nan], [1, 3], [3, 4]])


def test_a_forecasters_targets_come_first(written):
    data = read(written(CLEAN), "--inputs", "level", "débit", "--targets", "débit")
    inputs, targets = data.pairs()
    np.testing.assert_array_equal(inputs, TABLE[:-1, ::-1])
    np.testing.assert_array_equal(targets, TABLE[1:, 1:])


@pytest.mark.filterwarnings("ignore:A row that lacks any target")
def test_parquet(written, tmp_path):
    query = (
        "select date '2020-01-01' + i::int as day, i / 3 as x, nullif(i, 2) as n from range(4) t(i)"
    )
    duckdb.sql(query).write_parquet(str(tmp_path / "plain.parquet"))
    path = written((tmp_path / "plain.parquet").read_bytes(), "a[b].parquet")
    data = read(path, "--gaps", "hold")
    np.testing.assert_array_equal(data.times, DATES[:4])
    assert data.input_names == ("x", "n")
    np.testing.assert_array_equal(data.inputs.T, [np.arange(4) / 3, [0, 1, 1, 3]])
    with pytest.raises(ValueError, match="--skip is for text files"):
        read(path, "--skip", "1")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read(written(CLEAN, "text.parquet"))


def test_parquet_names_that_differ_only_in_case(written, tmp_path):
    duckdb.sql("select 1 as Temp, 2 as xemp").write_parquet(str(tmp_path / "plain.parquet"))
    path = written((tmp_path / "plain.parquet").read_bytes().replace(b"xemp", b"temp"), "a.parquet")
    assert read(path, "--targets", "temp").inputs.tolist() == [[2]]


def test_a_missing_extra(written, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert main(["fit", str(written(CLEAN))]) == 1
    assert "pip install duckdb" in capsys.readouterr().err


@pytest.mark.filterwarnings(
    "ignore:The dates in 'Date' (are unevenly spaced at 2|repeat)", "ignore:A row that lacks any"
)
@pytest.mark.parametrize(
    ("name", "separator", "rows", "places", "options", "absent"),
    [
        ("cascaded_tanks/dataBenchmark.csv", ",", 1024, range(4), ["--targets 1,2,3,4"], ()),
        ("messy/co2_mm_mlo.csv", ",", 786, range(8), [], ()),
        (
            "messy/daily-minimum-temperatures-in-me.csv",
            *(";", 3650, [1], ["--footer 1", "--missing ?0.2 ?0.8 ?0.1", "--gaps hold"]),
            ("?0.2", "?0.8", "?0.1"),
        ),
        (
            "messy/AirQualityUCI_first600.csv",
            *(";", 599, [2, 12], ["--targets CO(GT) T", "--decimal , --missing -200 --gaps hold"]),
            ("-200", "-200,0"),
        ),
    ],
    ids=["tanks", "co2", "melbourne", "air"],
)
def test_real_files(name, separator, rows, places, options, absent):
    if not (path := Path(__file__).parents[3] / "shared/data" / name).exists():
        pytest.skip(f"{name} is not in ../shared/data")
    given = []
    for option in options:
        with pytest.raises(ValueError, match=option.split()[0]):
            read(path, *given)
        given += option.split()
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    header, *cells = list(csv.reader(lines, delimiter=separator))[: rows + 1]
    expected = [
        [np.nan if row[k] in absent else float(row[k].replace(",", ".")) for k in places]
        for row in cells
    ]
    data = read(path, *given)
    assert list(data.target_names) == [header[k] for k in places]
    np.testing.assert_array_equal(data.targets, expected)
