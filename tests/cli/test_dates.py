"""Dated tables, workbooks and MATLAB files."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

import jaxrc
from tests.cli.reading import read
from tests.cli.test_commands import U, by_hand, run  # noqa: F401

DAYS = pd.date_range("2024-08-05", periods=len(U) + 10)
FRAME = pd.DataFrame(U, columns=["a", "b"])


def dated(path, dates, form="%Y-%m-%d", frame=FRAME):
    frame.assign(day=dates[: len(frame)].strftime(form))[["day", *frame]].to_csv(path, index=False)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("freq", "form"),
    [
        ("D", "%Y-%m-%d"),
        ("D", "%d/%m/%Y"),
        ("D", "%m/%d/%Y"),
        ("B", "%d.%m.%Y"),
        ("MS", "%Y-%m"),
        ("ME", "%Y-%m-%d"),
        ("QS", "%Y-%m-%d"),
        ("h", "%Y-%m-%dT%H:%M:%S+00:00"),
    ],
)
def test_clean_dates_are_read_without_a_warning_and_faulty_ones_with(tmp_path, freq, form):
    dates, path = pd.date_range("2024-08-05", periods=len(U) + 1, freq=freq), tmp_path / "a.csv"
    data = read(dated(path, dates, form))
    np.testing.assert_array_equal(data.inputs, U)
    np.testing.assert_array_equal(data.times, dates[:-1])
    with pytest.warns(UserWarning, match="go back in time at 99 rows.*oldest first"):
        read(dated(path, dates[::-1], form))
    with pytest.warns(UserWarning, match="unevenly spaced at 1 row"):
        read(dated(path, dates.delete(7), form))


def test_what_the_reader_cannot_know(tmp_path):
    path = dated(tmp_path / "a.csv", DAYS, "%d %b %Y")
    for options in ([], ["--time", "day"], ["--date-format", "%Y"], ["--date-format", "%Q"]):
        with pytest.raises(ValueError, match="--date-format"):
            read(path, *options)
    assert "no dates found" in read(path, "--targets", "a").time_text
    np.testing.assert_array_equal(read(path, "--date-format", "%d %b %Y").times, DAYS[: len(U)])

    hours = pd.date_range("2024-08-05", periods=len(U), freq="h")
    dated(path, hours, "%d/%m/%Y", FRAME.assign(clock=hours.strftime("%H.%M.%S")))
    data = read(path, "--time", "day", "clock", "--date-format", "%d/%m/%Y %H.%M.%S")
    assert data.input_names == ("a", "b") and (data.times == hours).all()

    FRAME.assign(Date=45_000 + np.arange(len(U))).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="'Date' holds numbers.*--time"):
        read(path)
    FRAME.assign(t=np.delete(np.arange(101) / 10, 4)).to_csv(path, index=False)
    with pytest.warns(UserWarning, match=r"from 0\.3 to 0\.5"):
        assert read(path, "--time", "t").input_names == ("a", "b")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%m/%d/%Y"])
def test_a_plan_is_joined_by_its_dates(run, form):  # noqa: F811
    plan, days = np.linspace(-1, 1, len(DAYS)), DAYS - pd.Timedelta(days=10)
    dated("history.csv", days, form)
    expected = by_hand(U, plan[len(U) :])[len(U) - 1 : -1]
    command = "forecast ahead history.csv --known plan.csv --output out.npy"
    for first, steps in ((0, 5), (0, None), (len(U), 5)):
        rows = slice(first, len(U) + 5 if first else None)
        dated("plan.csv", days[rows], form, pd.DataFrame({"b": plan[rows]}))
        assert "warning" not in run(command + f" --steps {steps}" * bool(steps)).err
        np.testing.assert_allclose(np.load("out.npy"), expected[:steps], rtol=1e-9)
    for rows in (slice(0, 5), slice(len(U) + 1, None)):
        dated("plan.csv", days[rows], form, pd.DataFrame({"b": plan[rows]}))
        assert "after the history's last date, 2024-11-02" in run(f"{command} --steps 5", 1).err


def test_a_forecast_feeds_the_input_of_its_outputs_name(run):  # noqa: F811
    jaxrc.save("second", model := jaxrc.load("plain").with_names(["a", "b"], ["b"]))
    Path("plan.csv").write_text("a\n1\n2\n3\n")
    run("forecast second data.csv --known plan.csv --output out.npy")
    rows = U
    for a in (1, 2, 3):
        rows = np.vstack([rows, [a, model(rows)[-1, 0]]])
    np.testing.assert_allclose(np.load("out.npy")[:, 0], rows[-3:, 1], rtol=1e-9)


def test_a_workbook(tmp_path):
    rows = [
        ["day", "a", "b"],
        *([day, *u] for day, u in zip(DAYS.to_pydatetime(), U, strict=False)),
    ]
    data = read(workbook(path := tmp_path / "a.xlsx", gauge=rows))
    np.testing.assert_allclose(data.inputs, U, rtol=1e-15)
    assert data.times[1] == datetime.datetime(2024, 8, 6)

    workbook(path, notes=[["About the gauge"]], gauge=[["Gauge 7"], [], *rows, ["Total", 1, 2]])
    options = []
    for more in (["--sheet", "gauge"], ["--skip", "2"], ["--footer", "1"]):
        with pytest.raises((ValueError, UserWarning), match=more[0]):
            read(path, *options)
        options += more
    np.testing.assert_array_equal(read(path, *options, "--decimal", ",").inputs, data.inputs)
    with pytest.raises(ValueError, match=r"no sheet 'x'.*\['notes', 'gauge'\]"):
        read(path, "--sheet", "x")
    for name, message in (("b.xlsx", "as an Excel workbook"), ("b.xls", "save it as .xlsx")):
        (tmp_path / name).write_text("a,b\n")
        with pytest.raises(ValueError, match=message):
            read(tmp_path / name)


def test_a_matlab_file(tmp_path):
    scipy.io.savemat(
        path := tmp_path / "a.mat", {"u": U[:, 0], "y": U[:, 1:], "fs": 5.0, "by": "me"}
    )
    data = read(path)
    assert data.input_names == ("u", "y")
    np.testing.assert_array_equal(data.inputs, U)
    scipy.io.savemat(path, {"x": U, "taps": np.arange(3)})
    with pytest.raises(ValueError, match="100 values of 'x_2' and 3 of 'taps'"):
        read(path)
    np.testing.assert_array_equal(
        read(path, "--inputs", "x_1", "--targets", "x_2").targets, U[:, 1:]
    )
    path.write_text("u,y\n" * 99)
    with pytest.raises(ValueError, match="cannot be read as a MATLAB file"):
        read(path)


@pytest.mark.parametrize("row", [1, 40, 100])
def test_a_row_that_is_cut_is_shown_and_a_trailing_comma_is_not_one(tmp_path, row):
    lines = dated(path := tmp_path / "a.csv", DAYS).read_text().splitlines()
    path.write_text(lines[0] + "\n" + "".join(f"{line},\n" for line in lines[1:]))
    np.testing.assert_array_equal(read(path).inputs, U)
    lines[row] = lines[row][:14]
    path.write_text("\n".join(lines))
    with pytest.raises(ValueError, match=rf"has one of 2: \['{DAYS[row - 1].date()}'"):
        read(path, "--targets", "a")
