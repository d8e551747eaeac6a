from pathlib import Path

import matplotlib.pyplot as plt
import nbformat

NOTEBOOK = Path(__file__).parents[1] / "notebooks/train_and_reduce.ipynb"


def test_the_notebook_runs_and_shows_what_it_says(float32, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", plt.close)
    notebook, names = nbformat.read(NOTEBOOK, as_version=4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs, "clear the outputs before committing"
            exec(compile(cell.source, cell.id, "exec"), names)
    assert names["small"].state_size <= names["model"].state_size / 10
    assert names["held_out_error"](names["small"]) < 0.01
    assert names["horizon"] > 1
