"""The estimators, against NumPy and inside scikit-learn's tools."""

import importlib
import pickle
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxrc
from jaxrc.sklearn import ESNClassifier, ESNRegressor, ESNTransformer
from tests.oracles import count_compilations, esn_states, ridge

N, ROWS = 8, 60
# Every fit and every run has 60 rows, so that they share their compiled programs.
SERIES = 5 + 2 * np.random.default_rng(0).normal(size=(3 * ROWS, 2))
TARGETS = np.roll(SERIES[:, 0], 1) - SERIES[:, 1]
X, NEXT, Y = SERIES[:ROWS], SERIES[ROWS : 2 * ROWS], TARGETS[:ROWS]
LABELS = np.where(np.roll(SERIES[:, 0], 1) > 5, "up", "down")
SPLIT = TimeSeriesSplit(2, max_train_size=ROWS, test_size=ROWS)
SETTINGS = {"spectral_radius": 0.5, "leak": 0.8, "input_scale": 0.2, "bias_scale": 0.1, "degree": 3}


def states(series, seed=0, **settings):
    network = jaxrc.ESN(2, N, key=jax.random.key(seed), **SETTINGS | settings)
    return esn_states(network, (series - series[:ROWS].mean(0)) / series[:ROWS].std(0))


def following(series, start, **settings):
    """The states of the training rows, and of the next 60 under this `start`."""
    first = states(series, **settings)[:ROWS]
    if start == "last":
        return first, states(series, **settings)[ROWS : 2 * ROWS]
    network = jaxrc.ESN(2, N, key=jax.random.key(0), **SETTINGS | settings)
    scaled = (series[ROWS : 2 * ROWS] - series[:ROWS].mean(0)) / series[:ROWS].std(0)
    return first, esn_states(network, scaled)


def predicted(series, targets, penalty, washout, start, **settings):
    first, later = following(series, start, **settings)
    weights, intercept = ridge(first[washout:], np.c_[targets[washout:ROWS]], penalty)
    return (later @ weights + intercept).squeeze()


def assert_close(ours, expected):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("start", ["zero", "last"])
def test_regressor_and_transformer_start_where_they_say(start):
    expected = predicted(SERIES, TARGETS, 0.01, 5, start)
    regressor = ESNRegressor(N, **SETTINGS, penalty=0.01, washout=5, start=start).fit(X, Y)
    for _ in range(2):
        assert_close(regressor.predict(NEXT), expected)
    assert_close(regressor.model_(NEXT)[:, 0], expected)
    assert_close(regressor.fit(X, Y[:, None]).predict(NEXT), expected[:, None])

    transformer = ESNTransformer(N, **SETTINGS, start=start)
    first, later = following(SERIES, start)
    assert_close(transformer.fit_transform(X), first)
    assert_close(clone(transformer).fit(X).transform(NEXT), later)
    pipeline = make_pipeline(transformer, Ridge(0.01)).fit(X, Y)
    assert_close(pipeline.predict(NEXT), predicted(SERIES, TARGETS, 0.01, 0, start))


def test_a_search_scores_each_point_and_compiles_nothing_new():
    regressor = ESNRegressor(N, **SETTINGS, washout=5, standardize=False, start="last")
    pipeline = make_pipeline(StandardScaler(), regressor)
    pipeline.fit(X, Y).predict(NEXT)
    grid = {
        "leak": [0.5, 1],
        "penalty": [1e-3, 1.0],
        "spectral_radius": [0.3],
        "input_scale": [0.1],
        "bias_scale": [0.2],
        "washout": [3],
    }
    search = GridSearchCV(
        pipeline, {f"esnregressor__{k}": v for k, v in grid.items()}, cv=SPLIT, refit=False
    )
    assert count_compilations(lambda: search.fit(SERIES, TARGETS)) == 0
    results = search.cv_results_
    for point, score in zip(results["params"], results["split1_test_score"], strict=True):
        point = {name.removeprefix("esnregressor__"): value for name, value in point.items()}
        expected = predicted(SERIES[ROWS:], TARGETS[ROWS:], start="last", **point)
        assert score == pytest.approx(r2_score(TARGETS[2 * ROWS :], expected), abs=1e-9)


def test_random_state():
    def drawn(random_state):
        return ESNTransformer(N, **SETTINGS, random_state=random_state).fit_transform(X)

    assert_close(drawn(np.int64(7)), states(X, 7))
    assert_close(drawn(np.random.RandomState(1)), drawn(np.random.RandomState(1)))
    generator = np.random.RandomState(1)
    for source in (generator, None):
        assert np.abs(drawn(source) - drawn(source)).max() > 0.01


def test_names_reach_the_features_and_the_model():
    table = pd.DataFrame(X, columns=["flow", "level"], index=np.arange(ROWS) + 100)
    transformer = ESNTransformer(N, **SETTINGS).set_output(transform="pandas")
    for features in (transformer.fit_transform(table), transformer.transform(table)):
        assert list(features) == [f"esntransformer{i}" for i in range(N)]
        assert features.index.equals(table.index)
    regressor = ESNRegressor(N, **SETTINGS)
    for y, name in [(pd.Series(Y, name="out"), "out"), (pd.DataFrame({"a": Y}), "a"), (Y, "y0")]:
        model = regressor.fit(table, y).model_
        assert (model.input_names, model.output_names) == (("flow", "level"), (name,))
    with pytest.raises(ValueError, match="same order"):
        regressor.predict(table[["level", "flow"]])


def test_precision_and_activation_survive_another_process(tmp_path):
    """A search's worker starts in float32, whatever its parent has set."""
    regressor = ESNRegressor(N, **SETTINGS, start="last").fit(X, Y)
    expected, pickled = regressor.predict(NEXT), pickle.dumps(regressor)
    with jax.enable_x64(False):
        restored = pickle.loads(pickled)
        assert count_compilations(lambda: restored.predict(NEXT)) == 0
        np.testing.assert_array_equal(restored.predict(NEXT), expected)
        refitted = clone(regressor).set_params(dtype="float64").fit(X, Y)
        np.testing.assert_array_equal(refitted.predict(NEXT), expected)
        assert not jax.config.jax_enable_x64
        narrow = ESNTransformer(N, **SETTINGS).fit(X)
    jaxrc.save(tmp_path / "model.npz", restored.model_)
    assert (narrow.dtype_, narrow.model_.reservoir.bias.dtype) == (np.float32, np.float32)
    relu = pickle.loads(pickle.dumps(ESNTransformer(N, **SETTINGS, activation="relu").fit(X)))
    assert relu.model_.reservoir.activation is jax.nn.relu


@pytest.mark.parametrize("start", ["zero", "last"])
def test_classifier_of_steps(start):
    classifier = ESNClassifier(N, **SETTINGS, penalty=0.01, washout=5, start=start)
    classifier = pickle.loads(pickle.dumps(classifier.fit(list(X), LABELS[:ROWS])))
    scores = predicted(SERIES, LABELS[:, None] == [["down", "up"]], 0.01, 5, start)
    odds = np.exp(scores / float(classifier.model_.temperature))
    assert_close(classifier.predict_proba(NEXT), odds / odds.sum(1, keepdims=True))
    assert list(classifier.predict(NEXT)) == [["down", "up"][i] for i in scores.argmax(1)]


def test_classifier_of_sequences():
    rng, labels = np.random.default_rng(0), np.tile([3, 8], 8)
    table = labels[:, None] + rng.normal(size=(16, 7))
    ragged = [row[: 4 + i // 2 % 4, None] for i, row in enumerate(table)]
    classifier = ESNClassifier(N, **SETTINGS, representation="mean", penalty=0.01)
    for inputs in (ragged, pd.Series(ragged, range(5, 21)), [a[:, 0].tolist() for a in ragged]):
        assert list(cross_val_score(classifier, inputs, labels, cv=2)) == [1, 1]

    expected = classifier.fit(table[:8, :, None], labels[:8]).predict_proba(list(table[8:]))
    assert classifier.model_.classes == (3, 8)
    assert log_loss(labels[8:], expected) < 0.5
    with pytest.raises(ValueError, match=r"pass `\[X\]`"):
        classifier.predict(ragged[0])
    assert_close(classifier.fit(table[:8], labels[:8]).predict_proba(table[8:]), expected)


@pytest.mark.parametrize(
    ("estimator", "inputs", "message"),
    [
        (ESNRegressor(N, start="first"), X, "`start` must be one of"),
        (ESNRegressor(N, activation=np.tanh), X, "`activation` must be one of"),
        (ESNRegressor(N, leak=2), X, "`leak` must be in"),
        (ESNRegressor(N, **SETTINGS, penalty=-1), X, "`penalty` must be"),
        (ESNRegressor(N, **SETTINGS, washout=ROWS), X, "`washout` is 60"),
        (ESNRegressor(N, random_state=-1), X, "Seed must be between"),
        (ESNClassifier(N, representation="sum"), X, "`representation` must be one of"),
        (ESNClassifier(N, representation="mean", start="last"), X, "whole sequences all start"),
        (ESNClassifier(N), X[..., None], 'pass representation="mean"'),
    ],
)
def test_a_refused_fit_leaves_nothing_to_predict_with(estimator, inputs, message):
    estimator = clone(estimator)
    estimator.model_ = "of an earlier fit"
    with pytest.raises(ValueError, match=message):
        estimator.fit(inputs, Y > 0)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_a_diverging_network_is_an_error():
    with pytest.raises(ValueError, match="NaN or infinity at row"):
        ESNTransformer(N, degree=3, spectral_radius=1e9, activation="identity").fit_transform(X)


def test_a_missing_extra_names_its_command(monkeypatch):
    for name in list(sys.modules):
        if name.startswith("jaxrc.sklearn"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"pip install scikit-learn.*\[sklearn\]"):
        importlib.import_module("jaxrc.sklearn")


def test_sequences_that_are_data_frames_keep_their_columns():
    frames = [pd.DataFrame(rows, columns=["a", "b"]) for rows in X.reshape(6, 10, 2)]
    labels, swapped = [0, 1] * 3, [frame[["b", "a"]] for frame in frames]
    classifier = ESNClassifier(N, representation="mean").fit(frames, labels)
    assert classifier.feature_names_in_.tolist() == ["a", "b"]
    plain = clone(classifier).fit(X.reshape(6, 10, 2), labels).predict_proba(X.reshape(6, 10, 2))
    np.testing.assert_allclose(classifier.predict_proba(frames), plain, atol=1e-10)
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(swapped)
    with pytest.raises(ValueError, match="same order"):
        classifier.fit(frames[:3] + swapped[3:], labels)


def test_plain_lists_are_sequences_whether_or_not_a_fold_has_equal_lengths():
    even = Y.reshape(6, 10).tolist()
    ragged, labels = [even[0][:7], *even[1:]], [0, 1] * 3
    for fitted, given in ((ragged, even), (even, ragged)):
        classifier = ESNClassifier(N, representation="mean").fit(fitted, labels)
        expected = classifier.model_.predict_proba([np.array(one)[:, None] for one in given])
        np.testing.assert_allclose(classifier.predict_proba(given), expected, atol=1e-12)


def test_a_float64_regressor_is_not_rounded_to_its_inputs():
    narrow = X.astype(np.float32)
    regressor = ESNRegressor(N, dtype="float64").fit(narrow, Y + 1e8)
    np.testing.assert_allclose(regressor.predict(narrow), regressor.predict(X), rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match="`standardize` must be True or False"):
        ESNRegressor(N, standardize="no").fit(X, Y)
