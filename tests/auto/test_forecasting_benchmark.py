"""The forecasting benchmark runs, and its plain forecast has the published error."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_airline_row_beats_seasonal_naive(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    script = importlib.import_module("forecasting")
    if not (script.DATA / "airline").exists():
        pytest.skip("the airline series is not in ../shared/data")
    script.main(["--only", "airline", "--keys", "0"])
    [row] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| MAPE")]
    ours, _, plain = map(float, row.split("|")[2:5])
    assert plain == 15.5 and ours < 10
