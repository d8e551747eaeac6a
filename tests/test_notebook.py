from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np


def run(name, monkeypatch):
    """The names that a notebook defines."""
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", plt.close)
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    names = {}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs, "clear the outputs before committing"
            exec(compile(cell.source, cell.id, "exec"), names)
    return names


def test_train_and_reduce_shows_what_it_says(float32, monkeypatch):
    names = run("train_and_reduce", monkeypatch)
    assert names["small"].state_size <= names["model"].state_size / 10
    assert names["held_out_error"](names["small"]) < 0.01
    assert names["horizon"] > 1


def test_exact_reduction_shows_what_it_says(monkeypatch):
    names = run("exact_reduction", monkeypatch)
    assert names["order"] < 100 and names["change"] < 1e-8
    assert names["error"].max() <= names["truncated"].bound < np.abs(names["full"]).min() / 10
    assert names["curve"].sum() < 30
