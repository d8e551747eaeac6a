"""The benchmarks run at a small size, and refuse answers that disagree."""

import dataclasses
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

ARGUMENTS = ["--links", "10", "--sizes", "20", "--steps", "400", "--patience", "0"]


def test_speed_prints_without_peers_and_catches_disagreement(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    for package in ("reservoirpy", "orc"):
        monkeypatch.setitem(sys.modules, package, None)
    speed = importlib.import_module("speed")
    isolated, results = speed.isolated, []

    def record(*call):
        results.append(isolated(*call))
        return results[-1]

    monkeypatch.setattr(speed, "isolated", record)
    speed.main(ARGUMENTS)
    printed = capsys.readouterr().out
    assert "Not installed: ReservoirPy, NumPy" in printed
    assert "| jaxrc, float32 |" in printed
    assert "| predict, float32 | - |" in printed

    # Replay the run with one float32 answer spoiled at a time.
    problem, double, single = results
    spoiled = {
        "fit": {"test_error": 1.03 * double.test_error},
        "predict": {"outputs": single.outputs | {"predict": single.outputs["predict"] + 0.1}},
        "forecast": {"outputs": single.outputs | {"forecast": single.outputs["forecast"] * np.nan}},
    }
    for operation, change in spoiled.items():
        replay = iter([problem, double, dataclasses.replace(single, **change)])
        monkeypatch.setattr(speed, "isolated", lambda *_, replay=replay: next(replay))
        with pytest.raises(SystemExit, match=f"jaxrc, float32, {operation}, 20 neurons"):
            speed.main(ARGUMENTS)


def test_a_backtest_agrees_with_reservoirpy_and_compiles_in_its_first_round(monkeypatch, capsys):
    pytest.importorskip("reservoirpy")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    options = ["--size", "20", "--rounds", "5", "--only", "backtest"]
    importlib.import_module("loops").main(options)
    assert " + 0 |" in capsys.readouterr().out


def test_two_checkouts_are_timed_in_turn(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend((root := Path(__file__).parents[1]) / "benchmarks")
    against, options = importlib.import_module("against"), ["--only", "speed", "--sizes", "10"]
    monkeypatch.setattr(against, "DTYPES", ["float32"])
    against.main([str(root), *options, "--patience", "0"])
    assert "| 10 neurons, 10 links, float32 | forecast |" in capsys.readouterr().out
    with pytest.raises(ValueError, match="holds no jaxrc package"):
        against.main([str(tmp_path), *options])
