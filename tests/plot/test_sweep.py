import itertools

import numpy as np
import pytest

from jaxrc import plot
from tests.plot.drawn import NAMES, labelled, legend, scores

GRID = {"size": [10], "leak": [0.25, 0.5, 1.0], NAMES[0]: NAMES}


def planted():
    table = np.random.default_rng(0).uniform(1, 2, (1, 3, 2, 2, 3))
    table[0, 0, 1] = np.inf
    # The lowest score of all, but its other seed failed.
    table[0, 1, 0, :, 2] = 0.5, np.inf
    table[0, 2, 0, 0] = np.inf
    return scores(GRID, "penalty", [1e-6, 1e-3, 1.0], table)


@pytest.mark.parametrize(("x", "y"), [(None, None), ("penalty", "leak"), (None, "leak")])
def test_cells_rank_as_the_sweep_does(ax, x, y):
    result = planted()
    plot.sweep(result, x, y, ax=ax)
    x, y = x or (NAMES[0] if y else "leak"), y or NAMES[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == (x, y)
    ranks = {}
    for i, j, k in itertools.product(range(3), range(2), range(3)):
        sound = [s for s in result.scores[0, i, j, :, k] if s < np.inf]
        place = {"leak": i, NAMES[0]: j, "penalty": k}
        rank = 2 - len(sound), sum(sound) / len(sound) if sound else np.inf
        ranks.setdefault((place[x], place[y]), []).append(rank)
    drawn = ax.collections[0].get_array().filled(np.inf)
    assert dict(np.ndenumerate(drawn.T)) == {cell: min(own)[1] for cell, own in ranks.items()}
    crosses = set(map(tuple, labelled(ax, "has failures").get_xydata()))
    assert crosses == {cell for cell, own in ranks.items() if max(own)[0]}
    assert tuple(labelled(ax, "best").get_xydata()[0]) == min(ranks, key=lambda c: min(ranks[c]))


def test_names_and_values_stay_text(ax):
    plot.sweep(planted(), ax=ax).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_xticklabels()] == ["0.25", "0.5", "1"]
    assert [text.get_text() for text in ax.get_yticklabels()] == NAMES


def test_seeds_can_be_an_axis(ax):
    plot.sweep(scores({}, "penalty", [1.0, 2.0], [[1, 2], [3, 4], [5, 6]]), ax=ax)
    assert ax.collections[0].get_array().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert (ax.get_ylabel(), legend(ax)) == ("seed", ["best"])


def test_one_huge_score_does_not_take_the_whole_colour_scale(ax):
    plot.sweep(scores({"n": range(3)}, "penalty", [1.0], [0.1, 0.2, 1e30]), ax=ax)
    mesh = ax.collections[0]
    assert (mesh.norm.vmin, mesh.norm.vmax, mesh.colorbar.extend) == (0.1, 20, "max")


def test_a_sweep_in_which_all_failed_has_no_best(ax):
    plot.sweep(scores({"n": range(2)}, "penalty", [1.0], [np.inf] * 2), ax=ax)
    assert ax.collections[0].get_array().mask.all()
    assert legend(ax) == ["has failures"]
    ax.figure.draw_without_rendering()


def test_bad_axes():
    with pytest.raises(ValueError, match=r"`y` is 'lake', expected one of .*'leak'"):
        plot.sweep(planted(), y="lake")
    with pytest.raises(ValueError, match="both 'leak'"):
        plot.sweep(planted(), "leak", "leak")
