import subprocess
import sys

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

    series[321:] = series[321:][::-1]
    other_report, other_saved = run(series)
    assert other_saved == saved
    assert other_report["reduced"][2] > error


def test_a_generated_series_with_a_tolerance_that_nothing_meets(capsys):
    assert main(["fit", "--size", "1", "--tolerance", "0"]) == 0
    printed, error = capsys.readouterr()
    assert "generated" in printed and "float64" in printed
    assert table(printed)["reduced"][:3] == table(printed)["full"][:3]
    assert error.startswith("jaxrc: warning: No smaller model") and error.count("\n") == 1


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
    "option", ["--size=0", "--size=1.5", "--tolerance=-1", "--tolerance=nan", "--seed=-1"]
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
