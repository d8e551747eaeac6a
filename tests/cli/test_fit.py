import json
import subprocess
import sys
from functools import partial

import equinox as eqx
import numpy as np
import pytest

import jaxrc
from jaxrc.cli import main


def table(printed):
    """Each model's states, neurons, test error and microseconds per step."""
    rows = [line.split() for line in printed.splitlines() if line.startswith(("full", "reduced"))]
    return {row[0]: [float(cell) for cell in row[1:5]] for row in rows}


@pytest.fixture
def series():
    """Two noisy channels far from standard units."""
    wave = np.sin(0.3 * np.arange(401)[:, None] + [[0, 1]])
    return 100 + 20 * (wave + 0.05 * np.random.default_rng(0).normal(size=wave.shape))


def test_the_report_describes_the_saved_model_and_test_rows_do_not_shape_it(
    series, tmp_path, capsys, float32
):
    def run(series):
        np.savetxt(tmp_path / "series.txt", series)
        options = ["--size", "40", "--tolerance", "0.05", "--output", str(tmp_path / "model")]
        assert main(["fit", str(tmp_path / "series.txt"), *options]) == 0
        return table(capsys.readouterr().out), (tmp_path / "model").read_bytes()

    report, saved = run(series)
    model = jaxrc.load(tmp_path / "model")
    errors = (model(series[:-1]) - series[1:])[320:] / series[321:].std(axis=0, keepdims=True)
    states, neurons, error, microseconds = report["reduced"]
    assert report["full"][:2] == [40, 40]
    assert (states, neurons) == (model.state_size, model.reservoir.size)
    assert states < 20 and neurons < 20 and microseconds > 0
    assert error == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert error < 0.2

    # The same numbers as a spreadsheet saves them, with the columns in another order.
    rows = [f"day {k};{b!r};{a!r}".replace(".", ",") for k, (a, b) in enumerate(series.tolist())]
    (tmp_path / "table.csv").write_text("\r\n".join(["when;$b$;a", *rows]), "utf-8-sig")
    options = ["--targets", "A", "$b$", "--decimal", ",", "--size", "40", "--tolerance", "0.05"]
    options += ["--output", str(tmp_path / "named"), "--plot", str(tmp_path / "fit.svg")]
    assert main(["fit", str(tmp_path / "table.csv"), *options, "--json", "--quiet"]) == 0
    printed, progress = capsys.readouterr()
    facts, named = json.loads(printed), jaxrc.load(tmp_path / "named")
    assert not progress and facts["reduced"]["test_nrmse"] == pytest.approx(error, rel=1e-3)
    assert facts["columns"][0] == dict(
        name="a", least=series[:, 0].min(), most=series[:, 0].max(), missing=0
    )
    assert eqx.tree_equal(named, model.with_names(["a", "$b$"], ["a", "$b$"]))
    picture = (tmp_path / "fit.svg").read_text()
    assert "<!-- $b$ -->" in picture and f"<!-- {states:.0f} state" in picture

    series[321:] = series[321:][::-1]
    other_report, other_saved = run(series)
    assert other_saved == saved
    assert other_report["reduced"][2] > error


def test_other_targets_are_predicted_for_the_same_row(series, tmp_path, capsys, float32):
    # The shapes of the test above, whose compiled programs then serve.
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    targets = inputs @ [[1.0, 2], [-1, 1]]
    targets[[5, 350], 0] = np.nan
    np.save(tmp_path / "series.npy", np.hstack([targets, inputs]))
    options = ["--inputs", "3,4", "--targets", "1", "2", "--size", "40", "--no-reduce", "--json"]
    assert main(["fit", f"{tmp_path}/series.npy", *options, "--output", f"{tmp_path}/model"]) == 0
    facts, model = json.loads(capsys.readouterr().out), jaxrc.load(tmp_path / "model")
    assert facts["predicts"] == "same row" and "reduced" not in facts
    assert (facts["test_rows"], facts["scored_test_rows"]) == (80, 79)
    assert (model.state_size, model.input_names, model.output_names) == (40, ("3", "4"), ("1", "2"))
    errors, known = (np.delete(a[320:], 30, 0) for a in (model(inputs) - targets, targets))
    error = np.sqrt(np.mean(errors**2 / known.var(axis=0)))
    assert facts["full"]["test_nrmse"] == pytest.approx(error, rel=1e-2) and error < 0.01


def test_a_simulator_is_shown_beside_the_linear_model_and_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        "jaxrc.cli._fit.simulator", partial(jaxrc.auto.simulator, states=1, budget=3)
    )
    pump = np.random.default_rng(0).normal(size=(600, 1))
    level = jaxrc.LinearSystem([[0.7]], [[1.0]], [[1.0]])(np.tanh(2 * pump))
    np.save(path := str(tmp_path / "plant.npy"), np.hstack([pump, level]))
    options = ["--simulator", "--json", "--output", saved := str(tmp_path / "model.npz")]
    assert main(["fit", path, "--inputs", "1", "--targets", "2", *options]) == 0
    facts = json.loads(capsys.readouterr().out)
    error = jaxrc.metrics.nrmse(jaxrc.load(saved)(pump)[480:], level[480:])
    assert facts["simulator"]["test_nrmse"] == pytest.approx(error) and error < 0.05
    assert 0.3 < facts["linear"]["test_nrmse"] < 0.6
    assert main(["fit", path, *options]) == 1 and "--simulator gives" in capsys.readouterr().err


def test_targets_that_end_early(series, tmp_path, capsys):
    series[250:, 1] = np.nan
    np.save(path := tmp_path / "series.npy", series)
    assert main(["fit", str(path), "--inputs", "1", "--targets", "2"]) == 1
    assert "Rows 258 to 321 of" in (error := capsys.readouterr().err) and "to validate on" in error


def test_a_generated_series_with_a_tolerance_that_nothing_meets(capsys):
    assert main(["fit", "--size", "1", "--tolerance", "0"]) == 0
    printed, error = capsys.readouterr()
    assert "generated" in printed and "float64" in printed
    assert table(printed)["reduced"][:3] == table(printed)["full"][:3]
    *progress, warning, beaten = error.splitlines()
    assert progress == [
        "jaxrc: tuning 48 networks of 1 neuron",
        "jaxrc: fitting the best",
        "jaxrc: reducing it",
    ]
    assert warning.startswith("jaxrc: warning: No smaller model")
    linear = next(line.split()[3] for line in printed.splitlines() if line.startswith("linear"))
    assert "loses to a linear model" in beaten and f"against {linear}. For a real" in beaten


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("series.npy", "is the input file"),
        ("link", "is the input file"),
        ("absent/model.npz", "No such file"),
        (".", "Is a directory"),
    ],
)
def test_a_bad_output_stops_the_job_at_once(series, tmp_path, monkeypatch, capsys, output, message):
    monkeypatch.chdir(tmp_path)
    np.save("series.npy", series)
    (tmp_path / "link").symlink_to("series.npy")
    assert main(["fit", "series.npy", "--output", output]) == 1
    printed, error = capsys.readouterr()
    assert not printed and message in error
    np.testing.assert_array_equal(np.load("series.npy"), series)


@pytest.mark.parametrize(
    "option",
    [
        *("--size=0", "--size=1.5", "--tolerance=-1", "--tolerance=nan", "--seed=-1", "--skip=-1"),
        *("--separator=ab", "--thousands=1", "--encoding=klingon", "--encoding=base64"),
    ],
)
def test_bad_options(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", option])
    assert f"argument {option.partition('=')[0]}: expected" in capsys.readouterr().err


def test_python_m_passes_on_the_exit_status(tmp_path):
    command = [sys.executable, "-m", "jaxrc", "fit", str(tmp_path / "absent.txt")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "absent.txt: No such file" in result.stderr and "Traceback" not in result.stderr
