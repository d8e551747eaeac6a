"""A sweep with another closed-form readout scores what `fit` gives with it."""

import numpy as np
import pytest

import jaxrc
from jaxrc import ConstrainedLeastSquares, KernelRidge, Ridge, RidgeCV
from tests.labelled import waves
from tests.search.problems import INPUTS, TARGETS, WASHOUT, members, network, numpy_nrmse, run

GRID = {"leak": [0.5, 1.0]}
RADII = [ConstrainedLeastSquares(0.3), ConstrainedLeastSquares(3.0)]


def direct_score(reservoir, readout):
    model = jaxrc.fit(reservoir, INPUTS[:240], TARGETS[:240], readout=readout, washout=WASHOUT)
    return numpy_nrmse(np.asarray(model(INPUTS))[240:], TARGETS[240:])


@pytest.mark.parametrize("readout", [RADII, RidgeCV([1e-4, 1e-1, 1e2], folds=3)], ids=repr)
def test_estimators_are_the_last_axis(readout):
    result = run(GRID, seeds=1, readout=readout, penalties=None)
    assert list(result.axes) == ["leak", "seed", "readout"]
    for index, point, key, estimator in members(result):
        expected = direct_score(network(key, **point), estimator)
        assert result.scores[index] == pytest.approx(expected, rel=1e-9)
    best = result.best
    again = jaxrc.fit(
        network(result.keys[0], leak=best["leak"]),
        INPUTS,
        TARGETS,
        readout=best["readout"],
        washout=WASHOUT,
    )
    np.testing.assert_allclose(result.model(INPUTS), again(INPUTS), rtol=1e-9)
    assert repr(best["readout"]) in str(result) and len(result.to_frame()) == result.scores.size


@pytest.mark.parametrize("make", [KernelRidge, lambda p=1.0: Ridge(p, rank=6)])
def test_penalties_replace_that_of_the_estimator(make):
    result = run(GRID, seeds=1, readout=make())
    for index, point, key, penalty in members(result):
        expected = direct_score(network(key, **point), make(penalty))
        assert result.scores[index] == pytest.approx(expected, rel=1e-9)


def test_a_reservoir_that_changes_its_fit_takes_them_too():
    build = lambda key, leak: jaxrc.Noisy(network(key, leak=leak), 0.01)  # noqa: E731
    result = run(GRID, build=build, seeds=1, readout=RADII, penalties=None)
    for index, point, key, estimator in members(result):
        expected = direct_score(build(key, **point), estimator)
        assert result.scores[index] == pytest.approx(expected, rel=1e-9)


def test_classifiers_take_them_too():
    (inputs, labels), held, readout = waves(45), waves(20, seed=1), RidgeCV([1e-3, 1.0], folds=3)
    build = lambda key: jaxrc.ESN(2, 8, key=key)  # noqa: E731
    options = {"representation": "mean", "readout": readout}
    result = jaxrc.sweep(build, {}, inputs, labels, key=None, validation=held, **options)
    classifier = jaxrc.fit_classifier(build(result.keys[0]), inputs, labels, **options)
    right = np.asarray(held[1])[:, None] == np.array(classifier.classes)[None]
    expected = -np.log(np.asarray(classifier.predict_proba(held[0]))[right]).mean()
    assert result.scores.item() == pytest.approx(expected, rel=1e-7)


def test_a_directory_knows_its_readout(tmp_path):
    run(GRID, seeds=1, directory=tmp_path, readout=KernelRidge())
    with pytest.raises(ValueError, match="differs from this one in `readout`"):
        run(GRID, seeds=1, directory=tmp_path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"readout": jaxrc.RLS()}, TypeError, "call `fit` in a loop"),
        ({"readout": []}, TypeError, "or a list of one kind"),
        ({"readout": [Ridge(), KernelRidge()]}, ValueError, "one sweep for each kind"),
        ({"readout": RADII[0]}, ValueError, "`penalties` goes with one Ridge"),
        ({"readout": RidgeCV(folds=250), "penalties": None}, ValueError, "only 240 rows"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)
