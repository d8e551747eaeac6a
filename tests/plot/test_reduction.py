import dataclasses

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import plot
from tests.oracles import memory_task
from tests.plot.drawn import assert_points, labelled, legend, reduction, scores, searched


def test_the_cut_follows_the_values_that_a_reduction_keeps(ax):
    values = np.array([4, 2, 1, 0.1, 0])
    plot.singular_values(reduction(2, values=values), ax=ax)
    assert_points(ax.lines[0], [1, 2, 3, 4, 5], values)
    assert list(labelled(ax, "2 states kept").get_xdata()) == [2.5, 2.5]
    assert ax.get_yscale() == "log"


def test_no_cut_where_the_original_came_back_and_no_logarithm_of_zeros(ax):
    missed = dataclasses.replace(reduction(2, values=np.zeros(2)), _coordinates=None)
    assert len(plot.singular_values(missed, ax=ax).lines) == 1
    assert ax.get_yscale() == "linear"


def test_errors_are_sorted_by_size_under_the_baseline(ax):
    found = [reduction(n, error=e, baseline=0.01) for n, e in [(4, 0.02), (2, 0.5), (3, 0.1)]]
    plot.error_against_size(found, ax=ax)
    assert_points(ax.lines[0], [2, 3, 4], [0.5, 0.1, 0.02])
    assert list(labelled(ax, "full model").get_ydata()) == [0.01, 0.01]
    assert (ax.get_ylabel(), ax.get_yscale()) == ("Validation NRMSE", "log")
    plot.error_against_size(found[0], size="neurons", label="one", ax=ax)
    assert_points(labelled(ax, "one"), [12], [0.02])


@pytest.mark.parametrize(
    ("fields", "title", "baselines"),
    [
        ({"bound": 3.0}, "Proved error bound", []),
        ({"error": 3.0, "baseline": 0.0, "bound": 9.0}, "Validation NRMSE", []),
        (
            {"error": -0.5, "valid_time": 3.0, "baseline_valid_time": 2.0},
            "Valid time, in steps",
            [2],
        ),
    ],
)
def test_the_measure_is_named(ax, fields, title, baselines):
    plot.error_against_size(reduction(2, **fields), ax=ax)
    assert_points(ax.lines[0], [2], [3])
    assert ax.get_ylabel() == title
    assert [line.get_ydata()[0] for line in ax.lines[1:]] == baselines


def test_reductions_of_different_models_share_no_baseline(ax):
    found = [reduction(2, error=0.5, baseline=0.1), reduction(3, error=0.4, baseline=0.2)]
    assert len(plot.error_against_size(found, ax=ax).lines) == 1


def test_a_sweep_gives_means_ranges_and_failures(ax):
    table = [[[1, 6], [np.inf, 8]], [[2, 4], [4, 5]]]
    plot.error_against_size(scores({"_leak": [0.5, 1.0]}, "order", [8, 2], table), ax=ax)
    assert legend(ax) == ["_leak=1", "_leak=0.5", "failed"]
    assert_points(labelled(ax, "_leak=0.5"), [2, 8], [7, 1])
    assert_points(labelled(ax, "_leak=1"), [2, 8], [4.5, 3])
    assert list(labelled(ax, "failed").get_xdata()) == [8]
    corners = set(map(tuple, ax.collections[0].get_paths()[0].vertices))
    assert corners == {(2, 4), (2, 5), (8, 2), (8, 4)}


def test_a_large_sweep_says_that_it_shows_its_best(ax):
    result = scores({"n": range(7)}, "order", [2], [3, 9, 1, 2, 8, 5, 4])
    plot.error_against_size(result, ax=ax)
    assert legend(ax) == ["n=2", "n=3", "n=0", "n=6", "n=5"]
    assert "best 5 of 7" in ax.get_ylabel()


def test_bad_sources():
    timed = reduction(2, error=0.1, valid_time=3.0, baseline_valid_time=2.0)
    for source in (reduction(2), [timed, reduction(2, error=0.1, baseline=0.1)]):
        with pytest.raises(ValueError, match="no measure in common"):
            plot.error_against_size(source)
    with pytest.raises(ValueError, match=r"`.reduce\(\[4, 8, 16\]\)`"):
        plot.error_against_size(scores({}, "penalty", [1.0], [1]))
    with pytest.raises(TypeError, match=r"must be a Reduction.*but is \[0.1, 0.2\]"):
        plot.error_against_size([0.1, 0.2])
    with pytest.raises(ValueError, match="`size` must be"):
        plot.error_against_size(timed, size="weights")
    with pytest.raises(ValueError, match="holds a Identity, not an ESN"):
        plot.error_against_size(dataclasses.replace(timed, model=jaxrc.Identity(1)), size="neurons")
    with pytest.raises(ValueError, match=r"`source` has shape \(2, 2\)"):
        plot.singular_values(np.eye(2))
    with pytest.raises(TypeError, match="`reduce` shrinks any system"):
        plot.singular_values(timed.model)


@pytest.mark.manual
def test_real_truncations_against_the_closed_form(ax):
    poles = np.array([0.9, 0.5, 0.1])
    system, values = jaxrc.LinearSystem(np.diag(poles), np.eye(3), np.eye(3)), 1 / (1 - poles**2)
    assert_points(plot.singular_values(system, order=1, ax=ax).lines[0], [1, 2, 3], values)
    plot.error_against_size([jaxrc.balanced_truncation(system, n) for n in (2, 1)], ax=ax)
    assert_points(ax.lines[-1], [1, 2], [2 * values[1:].sum(), 2 * values[2]])


@pytest.mark.manual
def test_a_real_sweep(ax):
    def build(key, **point):
        return jaxrc.LinearSystem.random(1, 8, key=key, **point)

    grid, key = {"spectral_radius": [0.3, 0.8, 50.0]}, jax.random.key(0)
    result = jaxrc.sweep(build, grid, *memory_task(400), key=key, seeds=2, penalties=[1e-3, 1e3])
    plot.sweep(result, ax=ax)
    np.testing.assert_allclose(
        ax.collections[0].get_array().filled(np.inf), result.scores.mean(1).T
    )
    best = [result.axes[name].index(value) for name, value in result.best.items()]
    assert labelled(ax, "best").get_xydata().tolist() == [best]
    orders = result.reduce([2, 4])
    plot.error_against_size(orders, ax=ax)
    assert_points(labelled(ax, "spectral_radius=0.8"), [2, 4], orders.scores[1].mean(0))


def test_the_line_of_a_search_joins_the_candidates_that_no_cheaper_one_beats(ax):
    front, every, chosen, baseline = plot.error_against_cost(searched(), ax=ax).lines
    assert front.get_xydata().tolist() == [[5, 0.5], [20, 0.1], [99, 0.09]]
    assert len(every.get_xdata()) == 4 and chosen.get_xydata().tolist() == [[20, 0.1]]
    assert (chosen.get_label(), baseline.get_ydata()[0]) == ("chosen: 2 states", 0.5)
    with pytest.raises(ValueError, match="lists no candidates"):
        plot.error_against_cost({8: 0.1}, ax=ax)
