import csv
import io
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.cli import main
from jaxrc.core import LinearReadout, Scaling

RNG = np.random.default_rng(0)
# The third state is not read, so two are enough.
A, B, W = np.diag([0.5, -0.3, 0.2]), RNG.normal(size=(3, 2)), np.array([[0.3], [-0.2], [0.0]])
U = RNG.normal(size=(100, 2))


def by_hand(inputs, known=()):
    """The outputs for `inputs`, and then in closed loop for each of `known`."""
    x, outputs = np.zeros(3), []
    for u in [*inputs, *known]:
        x = A @ x + B @ (u if np.ndim(u) else [outputs[-1][0], u])
        outputs.append(x @ W)
    return np.array(outputs)


def write(name, **columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(name, rows, delimiter=",", header=",".join(columns), comments="")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command, in a folder of models and files."""
    monkeypatch.chdir(tmp_path)
    model = jaxrc.Model(
        Scaling(jnp.zeros(2), jnp.ones(2)),
        jaxrc.LinearSystem(A, B, np.eye(3)),
        LinearReadout(jnp.array(W), jnp.zeros(1), jnp.array(1e-9)),
        jnp.int32(0),
    )
    jaxrc.save("plain", model)
    jaxrc.save("named", model.with_names(["a", "b"], ["=y"]))
    jaxrc.save("ahead", model.with_names(["a", "b"], ["a"]))
    jaxrc.save("stack", jax.tree.map(lambda a: np.stack([a, a]), model))
    jaxrc.save("labels", jaxrc.Classifier(model, None, jnp.array(1.0), None, ("x",), "steps", 0))
    write("data.csv", B=U[:, 1], other=U[:, 0] + 1, a=U[:, 0])
    write("scored.csv", **{"=y": by_hand(U)[:, 0] + 0.1, "b": U[:, 1], "a": U[:, 0]})
    np.save("data.npy", U)

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_predict_finds_columns_by_name_and_writes_each_format(run):
    printed, report = run("predict named data.csv")
    header, *rows = csv.reader(io.StringIO(printed))
    assert header == ["'=y"] and "b (input)" in report.lower() and "NRMSE" not in report
    np.testing.assert_allclose(np.array(rows, float), by_hand(U), atol=1e-14)
    assert run("predict named data.csv --quiet") == (printed, "")
    for name, load in [
        ("out.npy", np.load),
        ("out.txt", lambda name: np.loadtxt(name, ndmin=2)),
        ("out.tsv", lambda name: np.loadtxt(name, ndmin=2, skiprows=1)),
    ]:
        assert name in run(f"predict plain data.npy --output {name}").out
        np.testing.assert_array_equal(load(name), np.array(rows, float))
    assert "taken as ['a', 'b']" in run("predict named data.npy").err
    assert run("predict plain data.csv --inputs a b").out.splitlines()[1:] == printed.split()[1:]


def test_predict_scores_the_targets_that_the_file_has(run):
    facts = json.loads(run("predict named scored.csv --json --plot out.png").out)
    assert facts["nrmse"] == pytest.approx(0.1 / by_hand(U)[10:].std())
    np.testing.assert_allclose(facts["predictions"], by_hand(U), atol=1e-14)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    facts = json.loads(run("predict ahead data.csv --json --washout 0").out)
    errors = by_hand(U)[:-1, 0] - U[1:, 0]
    assert facts["nrmse"] == pytest.approx(np.sqrt(np.mean(errors**2)) / U[1:, 0].std())


def test_columns_with_the_models_names_take_its_order(run):
    def predicted(options):
        return json.loads(run(f"predict ahead {options} --json").out)

    write("renamed.csv", b=U[:, 1], level=U[:, 0])
    for options in ("data.csv --inputs b a --targets a", "renamed.csv --inputs b,level"):
        np.testing.assert_allclose(predicted(options)["predictions"], by_hand(U), atol=1e-14)
    by_number = predicted("data.csv --inputs 1 3")
    np.testing.assert_allclose(by_number["predictions"], by_hand(U[:, ::-1]), atol=1e-14)
    assert "the model's order is ['a', 'b']" in by_number["warnings"][0]


def test_a_forecaster_is_scored_a_row_ahead_on_any_column(run):
    facts = json.loads(run("predict ahead data.csv --targets other --washout 0 --json").out)
    errors = by_hand(U)[:-1, 0] - U[1:, 0] - 1
    assert facts["nrmse"] == pytest.approx(np.sqrt(np.mean(errors**2)) / U[1:, 0].std())
    assert "no names to find them by" in run("predict plain data.npy").err


def test_dropped_rows_are_told_of(run):
    write("gaps.csv", a=[1, np.nan, 3], b=[1, 2, 3])
    assert "--gaps drop left out 1 row" in run("predict named gaps.csv --gaps drop").err


def test_the_known_future_loses_no_row(run):
    Path("titled.csv").write_text(f"Gauge\n{Path('data.csv').read_text()}Total,1,1\n")
    np.savetxt("future.txt", [1, 2, 3])
    np.save("future.npy", [1, 2, 3])
    command = "forecast ahead titled.csv --skip 1 --footer 1 --json --known"
    for name in ("future.txt", "future.npy"):
        facts = json.loads(run(f"{command} {name}").out)
        np.testing.assert_allclose(facts["forecast"], by_hand(U, [1, 2])[-3:], atol=1e-14)
        assert facts["known_columns"] == [dict(name="1", least=1, most=3, missing=0)]
    write("gaps.csv", b=[1, np.nan, 3])
    assert "would shift the future" in run(f"{command} gaps.csv --gaps drop", 1).err
    assert "do not apply to --known" in run(f"{command} titled.csv", 1).err


def test_names_that_are_numbers_are_found_in_our_own_output(run):
    jaxrc.save("bands", jaxrc.load("plain").with_names(["400", "b"], ["400"]))
    run("predict bands data.npy --output bands.csv")
    assert Path("bands.csv").read_text().startswith("column 400\n")
    write("again.csv", **{"b": U[:, 1], "column 400": U[:, 0]})
    facts = json.loads(run("predict bands again.csv --json").out)
    np.testing.assert_allclose(facts["predictions"], by_hand(U), atol=1e-14)


def test_a_disk_that_fills_is_an_error_on_an_unbuffered_stream(run, monkeypatch):
    class Disk(io.RawIOBase):
        room = 100

        def writable(self):
            return True

        def write(self, data):
            if not self.room:
                raise OSError("No space left")
            taken, self.room = min(len(data), self.room), max(self.room - len(data), 0)
            return taken

    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(Disk(), write_through=True))
    assert "No space left" in run("predict named data.csv", 1).err


def test_a_float64_model_runs_in_float64(run):
    with jax.enable_x64(False):
        facts = json.loads(run("predict named data.csv --json").out)
    np.testing.assert_allclose(facts["predictions"], by_hand(U), atol=1e-14)


def test_forecast(run):
    write("future.csv", a=[9, 9, 9], b=[1, 2, 3])
    facts = json.loads(run("forecast ahead data.csv --known future.csv --json --plot f.pdf").out)
    assert facts["output_names"] == ["a"]
    np.testing.assert_allclose(facts["forecast"], by_hand(U, [1, 2])[-3:], atol=1e-14)
    assert "has 3 rows" in run("forecast ahead data.csv --known future.csv --steps 4", 1).err


def test_reduce(run):
    facts = json.loads(run("reduce named data.csv --tolerance 1e-6 --output small --json").out)
    small = jaxrc.load("small")
    assert (facts["full"]["states"], facts["reduced"]["states"], small.state_size) == (3, 2, 2)
    assert facts["against"] == "the model's own outputs" and facts["status"] == "SUCCESS"
    assert (small.input_names, small.output_names) == (("a", "b"), ("=y",))
    np.testing.assert_allclose(small(U), by_hand(U), atol=1e-7)


def test_info(run):
    assert "Inputs    'a', 'b'\n" in run("info named").out
    assert json.loads(run("info named --json").out) == dict(
        file="named",
        bytes=Path("named").stat().st_size,
        kind="Model",
        input_names=["a", "b"],
        output_names=["=y"],
        input_size=2,
        output_size=1,
        state_size=3,
        neurons=None,
        dtype="float64",
        status="SUCCESS",
        warnings=[],
    )
    assert json.loads(run("info stack --json").out)["stack"] == [2]
    assert json.loads(run("info labels --json").out)["classes"] == ["x"]


def test_export(run):
    run("export named --output model.c --name gauge")
    assert Path("model.c").read_text() == jaxrc.export.to_c(jaxrc.load("named"), name="gauge")
    run("export named --output step.bin --format jax --function step")
    step = jax.export.deserialize(bytearray(Path("step.bin").read_bytes()))
    np.testing.assert_allclose(step.call(np.zeros(3), U[0])[1], by_hand(U)[0], atol=1e-14)


def test_a_classifier_gives_probabilities(run):
    assert run("predict labels data.npy").out.split() == ["x"] + ["1.0"] * 100


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict data.npy named", "not a jaxrc model file"),
        ("predict named absent.csv", "No such file"),
        ("predict plain data.csv", "2 inputs, but `data.csv` gives 3 columns"),
        ("predict named data.csv --targets a b", "1 output, but"),
        ("predict named data.csv --washout 100", "leaves none"),
        ("predict named data.csv --output data.csv", "is the input file"),
        ("predict named data.csv --output out.xlsx", "must end in"),
        ("predict named data.csv --plot out.doc", "must end in"),
        ("predict stack data.npy", "stack of models"),
        ("forecast named data.csv --steps 3", "does not predict its own inputs"),
        ("forecast ahead data.csv --steps 3", "['b']. Pass --known"),
        ("reduce named data.csv --output named", "is the input file"),
        ("reduce named data.csv --output a.png --plot a.png", "are both"),
        ("reduce named data.csv --output small --horizon 5", "is for forecasters"),
        ("export labels --output model.c", "holds a classifier"),
        ("export named --output model.c --name a;b", "a;b"),
        ("fit --targets a data.csv", "need a FILE"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(run, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed, error = run(command, 1)
    assert not printed and error.startswith("jaxrc: error: ") and error.count("\n") == 1
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_files_names_cannot_drive_the_terminal(run):
    Path("odd.csv").write_text("\x1b[2J,b\n1,2\n3,4\n")
    for command, status in (("predict plain odd.csv", 0), ("predict named odd.csv", 1)):
        error = run(command, status).err
        assert r"\x1b[2J" in error and "\x1b" not in error
