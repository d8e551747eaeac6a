"""Results with planted values, and what a picture holds."""

import numpy as np

import jaxrc
from jaxrc._candidates import Candidate, Candidates
from jaxrc.reduction._result import Coordinates
from jaxrc.search._grid import Grid
from jaxrc.search._scores import Scores
from tests.export.models import Draw

# Mathtext would fail on the first, and matplotlib would leave the second out of a legend.
NAMES = [r"$\nonsense{$", "_hidden"]


def reduction(states, *, values=None, error=None, baseline=None, bound=None, **times):
    draw = Draw()
    model, maps = draw.model(draw.reduced(states, 3 * states)), Coordinates(*[None] * 4)
    return jaxrc.Reduction(model, model.status, values, error, baseline, bound, maps, **times)


def scores(grid, column, values, table):
    table = np.reshape(table, (-1, len(values))).astype(float)
    return Scores(Grid(grid), column, tuple(values), table, 4 * np.isinf(table))


def labelled(ax, label):
    (line,) = (line for line in ax.get_lines() if line.get_label() == label)
    return line


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_points(line, x, y):
    np.testing.assert_allclose(np.array(line.get_data(), float), [x, y], rtol=1e-10, atol=1e-14)


def searched():
    """What a search gives, with a candidate that is beaten and one that failed."""
    rows = [(1, 5, 0.5), (2, 20, 0.1), (3, 30, 0.2), (4, 70, np.inf), (9, 99, 0.09)]
    model = jaxrc.LinearSystem(np.eye(2) / 2, np.ones((2, 1)), np.ones((1, 2)))
    table = Candidates(Candidate("linear", n, None, cost, error) for n, cost, error in rows)
    return jaxrc.auto.Selection(model, 0.1, 0.5, {}, table)
