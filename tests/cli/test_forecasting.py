"""`fit --horizon` and `forecast`, on series whose continuation is known exactly."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrc
from jaxrc.cli import main

# ruff: noqa: F811
from tests.cli.test_commands import U, run  # noqa: F401

AIRLINE = Path(__file__).parents[3] / "shared/data/airline/Airline.csv"
RAMP = 3.0 + 2 * np.arange(44)


def printed(result):
    return pd.read_csv(io.StringIO(result.out), dtype={"shop": str})


@pytest.mark.parametrize(
    ("first", "step", "form", "options"),
    [
        ("2001-11-01", "MS", "%Y-%m", ""),
        ("2001-11-30", "ME", "%Y-%m-%d", ""),
        ("2024-02-05", "B", "%d %b %Y", "--date-format=%d %b %Y"),
        ("2024-02-27 08:00", "h", "%Y-%m-%dT%H:%M:%S", ""),
        ("2024-02-27 08:00", "15min", "%Y-%m-%dT%H:%M:%SZ", ""),
    ],
)
def test_a_forecast_is_written_under_the_next_dates(run, capsys, first, step, form, options):
    frame = pd.DataFrame({"when": pd.date_range(first, periods=44, freq=step).strftime(form)})
    frame.assign(y=RAMP)[:40].drop(17).to_csv("past.csv", index=False)
    given = ["past.csv", *[options] * bool(options), "--quiet"]
    assert main(["fit", *given, "--horizon", "4", "--output", "model"]) == 0
    assert "baseline" in capsys.readouterr().out
    assert main(["forecast", "model", *given]) == 0
    found = printed(result := capsys.readouterr())
    assert found["when"].tolist() == frame["when"][40:].tolist() and not result.err
    np.testing.assert_allclose(found["y"], RAMP[40:], atol=0.1)


def test_each_named_series_is_continued_from_its_own_end(run):
    days = pd.date_range("2024-01-01", periods=44).strftime("%Y-%m-%d")
    shops = {"=a": (1, 40), "007": (-5, 31)}
    whole = [pd.DataFrame({"day": days, "shop": n, "y": g * RAMP}) for n, (g, _) in shops.items()]
    ends = [end for _, end in shops.values()]
    past = pd.concat([own[:end] for own, end in zip(whole, ends, strict=True)])
    past.sort_values("day", kind="stable").to_csv("past.csv", index=False)
    assert "--series" in run("fit past.csv --targets y --horizon 3", 1).err
    assert (
        "in 2 series of 31 to 40 rows"
        in run("fit past.csv --horizon 3 --series shop --output m").out
    )
    found = printed(run("forecast m past.csv --steps 2 --level 0.8 --plot band.png"))
    expected = pd.concat([own[end : end + 2] for own, end in zip(whole, ends, strict=True)])
    assert list(found) == ["shop", "day", "y", "y lower", "y upper"]
    assert found["shop"].tolist() == ["'=a", "'=a", "007", "007"]
    assert found["day"].tolist() == expected["day"].tolist()
    np.testing.assert_allclose(found.iloc[:, 2:].T, [expected["y"]] * 3, atol=1e-6)
    facts = json.loads(run("forecast m past.csv --steps 1 --json").out)
    assert facts["series"] == ["=a", "007"] and facts["dates"] == [days[40], days[31]]
    assert json.loads(run("info m --json").out)["series_name"] == "shop"

    text = Path("past.csv").read_text()
    for changed, status, message in [
        (text.replace("=a", "=A ", 1), 0, "taken as two series"),
        (text.replace("2024-", "day "), 0, "Found no dates"),
        (text + ",Total,5\n", 1, "'Total' of `odd.csv` has times that are missing"),
    ]:
        Path("odd.csv").write_text(changed)
        assert message in run("forecast m odd.csv", status).err


def test_the_future_of_a_covariate_comes_from_a_file_or_from_the_last_rows(run):
    frame = pd.DataFrame({"year": 1900 + np.arange(100), "y": 5 - 2 * U[:, 0], "price": U[:, 0]})
    frame[:97].to_csv("past.csv", index=False)
    frame[["price", "year"]][90:].to_csv("plan.csv", index=False)
    frame.assign(y=frame["y"][:97]).to_csv("open.csv", index=False)
    run("fit open.csv --time year --inputs price --targets y --horizon 3 --output m")
    assert "needs ['price']" in run("forecast m past.csv --time year", 1).err
    frame[["price", "year"]][97:99].to_csv("short.csv", index=False)
    short = run("forecast m past.csv --known short.csv --time year", 1)
    assert "`short.csv` has 2 rows of their future" in short.err
    for files in ("past.csv --known plan.csv", "open.csv"):
        found = printed(run(f"forecast m {files} --time year"))
        assert found["year"].tolist() == [1997, 1998, 1999]
        np.testing.assert_allclose(found["y"], frame["y"][97:], atol=0.05)


def test_the_interval_and_the_errors_are_the_librarys(run):
    facts = json.loads(
        run("fit data.npy --horizon 2 --period 1 --output m --json --plot f.png").out
    )
    chosen = jaxrc.auto.forecaster(U, 2)
    assert facts["baseline"] == {"method": "mean", "backtest_mase": chosen.baseline}
    run("forecast m data.npy --level 0.5 --output out.npy")
    expected = np.stack([chosen.model.predict(U), *chosen.model.interval(U, level=0.5)], 2)
    np.testing.assert_allclose(np.load("out.npy"), expected.reshape(2, 6))
    for command, message in [
        ("forecast m data.npy --steps 3", "again with --horizon 3"),
        ("forecast m data.npy --known data.npy", "leave out --known"),
        ("export m --output m.c", "only `forecast` and `info`"),
        ("forecast ahead data.csv --steps 1 --level 0.9", "fit --horizon"),
    ]:
        assert message in run(command, 1).err


def test_a_network_writes_dates_only_when_asked(run):
    days = pd.date_range("2024-01-01", periods=102, freq="W").strftime("%Y-%m-%d")
    pd.DataFrame(U, days[:100], ["a", "b"]).to_csv("past.csv", index_label="week")
    Path("plan.csv").write_text("b\n1\n2\n")
    plain, dated = (
        printed(run(f"forecast ahead past.csv --known plan.csv {o}")) for o in ("", "--dates")
    )
    assert list(plain) == ["a"] and dated.drop(columns="week").equals(plain)
    assert dated["week"].tolist() == days[100:].tolist()


@pytest.mark.parametrize("options", ["--period 3", "--series a", "--horizon 2 --size 9"])
def test_options_that_would_do_nothing_are_refused(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", *options.split()])
    assert "--horizon" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.skipif(not AIRLINE.exists(), reason="the airline series is not in ../shared/data")
def test_the_airline_file_as_it_is_beats_the_seasonal_naive_forecast(run):
    Path("past.csv").write_text("".join(AIRLINE.read_text().splitlines(True)[:121]))
    run("fit past.csv --horizon 24 --output m")
    found, whole = printed(run("forecast m past.csv")), pd.read_csv(AIRLINE)
    assert found["Date"].tolist() == whole["Date"][120:].tolist()
    values = whole["Passengers"].to_numpy()
    ours, naive = (
        np.mean(np.abs(f / values[120:] - 1))
        for f in (found["Passengers"], np.tile(values[108:120], 2))
    )
    assert ours < naive


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns"])
@pytest.mark.parametrize("step", ["MS", "B", "D"])
def test_days_with_offsets_are_continued_on_their_own_clocks(run, step, zone):
    dates = pd.date_range(end="2024-11-05", periods=100, freq=step, tz=zone)
    frame = pd.DataFrame({"day": dates, "a": 5 - 2 * U[:, 0], "b": U[:, 0]})
    frame[:90].to_csv("past.csv", index=False)
    frame[["day", "b"]][90:].to_csv("plan.csv", index=False)
    run("fit past.csv --inputs b --targets a --horizon 10 --output m")
    expected = dates[90:].strftime("%Y-%m-%dT%H:%M:%S").tolist()
    found = printed(run("forecast m past.csv --known plan.csv"))
    assert found["day"].tolist() == expected
    np.testing.assert_allclose(found["a"], frame["a"][90:], atol=0.1)
    assert (
        printed(run("forecast ahead past.csv --known plan.csv --dates"))["day"].tolist() == expected
    )
