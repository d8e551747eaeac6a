"""Every notebook runs, and its numbers bear out its text."""

import equinox as eqx
import nbformat
import numpy as np
import pytest

from tests.manual.examples import ROOT, Block, run_python

pytestmark = pytest.mark.manual

NOTEBOOKS = {path.stem: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}


def check_train_and_reduce(names):
    assert names["small"].state_size <= names["model"].state_size / 10
    assert names["held_out_error"](names["small"]) < 0.01
    assert names["horizon"] > 1


def check_plant_to_c(names):
    assert names["error"] < 0.05 and names["found"].error < names["found"].baseline / 2
    assert names["poles"][0] < names["poles"][1] < 1
    assert "tank_step" in names["source"]


def check_exact_reduction(names):
    assert names["order"] < 100 and names["change"] < 1e-8
    assert names["error"].max() <= names["truncated"].bound < np.abs(names["full"]).min() / 10
    assert names["curve"].sum() < 30


def check_barron_rates(names):
    slope, by_size = names["slope"], names["by_size"]
    assert all(slope([32, 128, 512], errors) < -0.5 for errors in by_size.values())
    assert by_size[1][-1] < 0.005
    errors = np.array([by_size[channels] for channels in (1, 4, 16)])
    assert (np.diff(errors, axis=0) > 0).all() and (np.diff(errors, axis=1) < 0).all()
    assert names["by_steps"][-1] < 0.6 * names["by_steps"][0]
    assert (names["static"] < names["bound"]).all()
    assert slope(names["counts"], names["static"]) == pytest.approx(-0.5, abs=0.03)


def check_implicit_reduction(names):
    error = names["held_out_error"]
    assert error(names["model"]) < 0.02 and error(names["volterra"]) < 0.02
    assert error(names["robust"]) < error(names["squared"]) / 3
    assert np.abs(names["future"] - names["series"][400:520])[:20].max() < 0.05


def check_differentiable_pipeline(names):
    assert names["error"] < names["direct_error"] / 2
    assert names["source_weights"][0] > 10 * names["source_weights"][1:].max()
    assert eqx.tree_equal(names["pipeline"].reservoir, names["reservoir"])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook(name, names, request):
    if name in ("barron_rates", "differentiable_pipeline"):
        request.getfixturevalue("optimised")
    notebook = nbformat.read(NOTEBOOKS[name], as_version=4)
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs, "clear the outputs before committing"
            run_python(Block(f"notebooks/{name}.ipynb, {cell.id}", 1, "python", cell.source), names)
    # A new notebook fails here until it has a check of its own.
    globals()[f"check_{name}"](names)
