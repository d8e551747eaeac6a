"""Classifiers against NumPy, their probabilities, their labels, and what they refuse."""

import datetime

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrc
from jaxrc._frames import Schema
from jaxrc.training._calibration import calibrate
from jaxrc.training._groups import lay_out
from jaxrc.training._labels import as_array, as_labels
from jaxrc.training._representations import _leading
from jaxrc.training._sequences import as_sequences
from tests.labelled import COMPONENTS, SIZE, SPACE_PENALTY, classify, features, one_hot, waves
from tests.oracles import central_difference, count_compilations

# More than one group of lanes, so that a lane starts a second sequence.
(INPUTS, LABELS), (NEW, TRUTH) = waves(70), waves(70, seed=1)
WASHOUT = 2


def network(**settings):
    return jaxrc.ESN(2, SIZE, key=jax.random.key(0), **settings)


def blank(*lengths):
    return as_sequences([np.zeros((n, 1)) for n in lengths], 1, np.dtype(float), Schema())


def fit(kind="mean", inputs=INPUTS, labels=LABELS, reservoir=None, **options):
    kind = jaxrc.ModelSpace(COMPONENTS, penalty=SPACE_PENALTY) if kind == "model_space" else kind
    options = {"representation": kind, "washout": WASHOUT} | options
    return jaxrc.fit_classifier(reservoir or network(), inputs, labels, **options)


@pytest.mark.parametrize("kind", ["last", "mean", "model_space", "steps"])
def test_results_are_numpys_and_survive_a_file(kind, tmp_path):
    classifier = fit(kind, readout=jaxrc.Ridge(1.0))
    scores, probabilities = classify(network(), kind, INPUTS, LABELS, NEW, 1.0, WASHOUT)

    def flat(results):
        return np.concatenate([np.asarray(r)[WASHOUT:] for r in results]) if steps else results

    steps = kind == "steps"
    truth = np.repeat(TRUTH, [len(u) - WASHOUT for u in NEW]) if steps else TRUTH
    predicted = np.array(["even", "fast", "slow"])[scores.argmax(1)]
    np.testing.assert_allclose(flat(classifier.scores(NEW)), scores, atol=1e-9)
    np.testing.assert_allclose(flat(classifier.predict_proba(NEW)), probabilities, atol=1e-8)
    np.testing.assert_array_equal(flat(classifier.predict(NEW)), predicted)
    assert float(classifier.error_rate(NEW, TRUTH)) == pytest.approx(np.mean(predicted != truth))
    loss = -np.log(probabilities[one_hot(truth) > 0]).mean()
    assert float(classifier.log_loss(NEW, TRUTH)) == pytest.approx(loss)

    jaxrc.save(tmp_path / "classifier.npz", classifier)
    assert eqx.tree_equal(jaxrc.load(tmp_path / "classifier.npz"), classifier)


def test_new_lengths_compile_nothing_and_a_sequence_alone_scores_the_same():
    classifier = fit()
    together, alone = np.asarray(classifier.scores(NEW)), [classifier.scores(NEW[0])]
    assert count_compilations(lambda: alone.extend(map(classifier.scores, NEW[1:]))) == 0
    np.testing.assert_allclose(alone, together, atol=1e-12)
    assert classifier.predict(NEW[0]) == classifier.predict(NEW)[0]
    others = waves(77, seed=2, lengths=(3, 90))[0]
    assert count_compilations(lambda: classifier.predict_proba(others)) == 0


def test_one_long_sequence_does_not_pad_the_short_ones():
    lengths = np.array([5] * 63 + [20_000])
    groups = lay_out(blank(*lengths).data, 100).groups
    assert groups.targets.sum() == lengths.sum()
    assert groups.inputs.size < 6 * lengths.sum()


def temperature(scores, targets):
    return calibrate(scores, targets)[0]


def test_the_temperature_recovers_a_true_one_and_stops_short_of_certainty():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 3))
    drawn = np.eye(3)[np.argmax(logits + rng.gumbel(size=logits.shape), 1)]
    assert float(temperature(0.1 * logits, drawn)) == pytest.approx(0.1, rel=0.03)
    perfect = drawn * (np.arange(len(drawn)) < 18)[:, None]
    found = float(temperature(perfect, perfect))
    assert 1 / (1 + 2 * np.exp(-1 / found)) == pytest.approx(19 / 20)


def test_a_missing_label_leaves_its_step_out():
    pairs = zip(INPUTS, LABELS, strict=True)
    labels = [[None if t < WASHOUT else y for t in range(len(u))] for u, y in pairs]
    expected = fit("steps").model.readout.weights
    np.testing.assert_allclose(
        fit("steps", labels=labels, washout=0).model.readout.weights, expected
    )


def test_an_online_readout_does_not_forget_the_first_of_sorted_classes():
    classifier = fit(readout=jaxrc.RLS(forgetting=0.8))
    x = features(network(), "mean", INPUTS, INPUTS, WASHOUT)[0]
    linear = classifier.model.readout
    scores = x @ np.asarray(linear.weights) + np.asarray(linear.intercept)
    np.testing.assert_allclose(classifier.scores(INPUTS), scores, atol=1e-9)
    assert np.all(np.abs(scores.mean(0) - 1 / 3) < 0.15)


def test_components_and_temperature_have_true_derivatives():
    # Two dead channels give equal eigenvalues, where the derivative of `eigh` is NaN.
    x, move = np.random.default_rng(0).normal(size=(2, 70, 6)) * [[[1, 1, 1, 1, 0, 0]]]
    y = one_hot(LABELS)

    @jax.jit
    @jax.value_and_grad
    def both(t):
        rows = x + t * move
        return temperature(2 * y + rows @ _leading(rows.T @ rows, 3), y)

    expected = central_difference(lambda t: float(both(t)[0]), 0.0, 1e-5)
    assert float(both(0.0)[1]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "classes", "dtype"),
    [
        (["b", "a", None, "b"], ("a", "b"), "U1"),
        (np.array([7, -1, 7, 2**40]), (-1, 7, 2**40), int),
        (np.array([[True], [False], [True], [True]]), (False, True), bool),
        ([(1, "x"), (0, "y"), (np.int8(1), "x"), (0, "y")], ((0, "y"), (1, "x")), object),
        (["1", 1, 2.5, np.nan], ("1", 1, 2.5), object),
        (pd.Series([3, pd.NA, 1, 3], [9, 8, 7, 6], "Int64"), (1, 3), int),
        (pd.Series(["u", "v", None, "u"], dtype="category"), ("u", "v"), "U1"),
    ],
)
def test_labels_come_back_as_they_were_given(labels, classes, dtype):
    known = as_labels(labels, blank(2, 2, 2, 2), False)
    assert repr(known.classes) == repr(classes)
    assert as_array(classes).dtype == dtype
    given = labels.ravel() if isinstance(labels, np.ndarray) else labels
    for label, code in zip(given, known.codes, strict=True):
        assert as_array(classes)[code] == label if code >= 0 else pd.isna(label)


def test_steps_take_a_column_with_one_label_for_each_series():
    sequences = blank(2, 3)
    for labels in (np.array([["b"], ["a"]]), pd.DataFrame({"kind": ["b", "a"]})):
        assert as_labels(labels, sequences, True).of_steps(sequences).codes.tolist() == [
            1,
            1,
            0,
            0,
            0,
        ]
    assert as_labels([range(2), range(3)], sequences, True).codes.tolist() == [0, 1, 0, 1, 2]
    assert as_labels([(0, 1), (1, 0)], sequences, True).classes == ((0, 1), (1, 0))


def test_a_label_that_cannot_be_saved_is_named_before_writing(tmp_path):
    dates = [datetime.date(2020, 1, 1 + len(u) % 3) for u in INPUTS]
    classifier = fit(labels=dates)
    assert set(classifier.predict(NEW)) <= set(dates)
    with pytest.raises(TypeError, match=r"The label datetime.date\(2020, 1, 1\) cannot be saved"):
        jaxrc.save(tmp_path / "classifier.npz", classifier)
    assert not list(tmp_path.iterdir())


def test_a_reservoir_that_diverges_gives_no_label():
    classifier = fit()
    broken = eqx.tree_at(lambda m: m.reservoir.bias, classifier.model, jnp.full(SIZE, np.nan))
    with pytest.raises(ValueError, match=r"NaN or infinity on `inputs\[0\]`"):
        classifier.with_model(broken).predict(NEW)
    with pytest.raises(ValueError, match="reached NaN or infinity"):
        fit(reservoir=broken.reservoir)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"labels": ["a"] * 69 + [None]}, ValueError, "only the class 'a'"),
        ({"labels": LABELS[1:]}, ValueError, "69 labels, expected one for each of the 70"),
        ({"labels": one_hot(LABELS)}, ValueError, "pass their arg max"),
        ({"labels": np.linspace(0, 1, 70)}, ValueError, "Use `fit` for a regression"),
        ({"labels": [[0, 1]] * 70}, TypeError, "hashable values"),
        ({"labels": "ab" * 35}, TypeError, "must be a list or an array"),
        ({"labels": [[0, 1]] * 70, "kind": "steps"}, ValueError, r"`labels\[0\]` has 2 labels"),
        ({"labels": [(*(u[:, 0] > 0),) for u in INPUTS], "kind": "steps"}, ValueError, "one label"),
        ({"inputs": pd.Series(INPUTS)}, TypeError, r"pass \[np.asarray"),
        ({"inputs": [u[:, 0].tolist() for u in INPUTS]}, TypeError, r"pass \[np.asarray"),
        ({"classes": ["slow", "fast"]}, ValueError, "holds 'even', expected one of"),
        ({"inputs": INPUTS[0]}, ValueError, "is one series"),
        (
            {"inputs": [*INPUTS[1:], np.full((5, 2), np.nan)]},
            ValueError,
            r"inputs\[69\]` holds nan",
        ),
        ({"washout": 4}, ValueError, "has length 4, expected at least 1 after"),
        ({"washout": 3, "kind": "model_space"}, ValueError, "predicts one step from another"),
        ({"kind": "max"}, ValueError, "`representation` is 'max'"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        fit(**options)
