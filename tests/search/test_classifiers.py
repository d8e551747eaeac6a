"""Sweeps of classifiers score what `fit_classifier` would, and `tune` can follow them."""

import functools

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.search._labelled import error_rate_then_loss
from tests.labelled import COMPONENTS, SIZE, SPACE_PENALTY, classify, one_hot, waves
from tests.search.problems import CPUS

INPUTS, LABELS = waves(70)
# A quarter of each class's 23 or 24 sequences, from the end.
HELD = np.isin(np.arange(70), np.r_[18:24, 41:47, 64:70])
KEY, LEAKS, PENALTIES = jax.random.key(0), [0.6, 1.0], [0.01, 1.0]
BUILD = functools.partial(jaxrc.ESN, 2, SIZE)


def run(kind, labels=LABELS, grid=None, **options):
    kind = jaxrc.ModelSpace(COMPONENTS, penalty=SPACE_PENALTY) if kind == "model_space" else kind
    usual = {"penalties": PENALTIES, "validation": 0.25, "washout": 1, "devices": CPUS[:2]}
    options = usual | {"representation": kind, "key": KEY} | options
    return jaxrc.sweep(BUILD, grid or {"leak": LEAKS}, INPUTS, labels, **options)


def part(mask):
    return [INPUTS[i] for i in np.flatnonzero(mask)], LABELS[mask]


@pytest.mark.parametrize("kind", ["model_space", "steps"])
def test_scores_are_numpys(kind):
    result = run(kind)
    new, truth = part(HELD)
    truth = one_hot(np.repeat(truth, [len(u) - 1 if kind == "steps" else 1 for u in new]))

    def expected(leak, penalty):
        network = BUILD(key=result.keys[0], leak=leak)
        p = classify(network, kind, *part(~HELD), new, penalty, 1)[1]
        return -np.log(p[truth > 0]).mean()

    wanted = [[expected(leak, penalty) for penalty in PENALTIES] for leak in LEAKS]
    np.testing.assert_allclose(result.scores[:, 0], wanted, rtol=1e-7)


def test_a_directory_resumes_and_knows_its_representation(tmp_path, launches):
    options = {"directory": tmp_path}
    first = run("model_space", **options)
    launches.clear()
    np.testing.assert_array_equal(run("model_space", **options).scores, first.scores)
    assert not launches
    with pytest.raises(ValueError, match="in `representation`"):
        run("mean", **options)
    with pytest.raises(ValueError, match="`ensemble` takes no classifiers"):
        first.ensemble(1)


def test_a_member_from_a_bad_value_fails_alone():
    result = run("model_space", grid={"leak": [0.6, 7.0]})
    assert np.all(result.status[1] == jaxrc.Status.NONFINITE_STATES)
    np.testing.assert_array_equal(result.scores[0], run("model_space").scores[0])


def test_the_log_loss_breaks_ties_but_never_outweighs_an_error():
    truth = np.eye(2)[[0, 0, 0, 1]]
    sure, doubtful, one_wrong = 9 * truth, 1e-3 * truth, 9 * truth - np.diag([9.1, 0, 0, 0])[:, :2]
    scores = [float(jax.jit(error_rate_then_loss)(y, truth)) for y in (sure, doubtful, one_wrong)]
    assert scores[0] < scores[1] < 0.25 <= scores[2] < 0.5


def test_tune_gives_a_classifier_that_works_on_new_sequences(monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: jax.local_devices()[:1])
    options = {"size": SIZE, "key": KEY, "budget": 32, "details": True}
    found = jaxrc.tune(INPUTS, LABELS, **options, representation="mean", score="error_rate")
    # Five sequences of each class are held out.
    assert found.baseline == pytest.approx(2 / 3)
    assert 15 * found.error == pytest.approx(round(15 * found.error))
    tuned = found.model
    assert (tuned.classes, tuned.washout) == (("even", "fast", "slow"), 0)
    # Guessing gets two in three wrong.
    assert tuned.error_rate(*waves(70, seed=1)) < 0.45


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("mean", {"horizon": 5}, "a classifier makes no forecast"),
        ("mean", {"score": "nrmse"}, "but a classifier's is one of"),
        (None, {"score": "log_loss"}, "pass a `representation` too"),
        ("mean", {"validation": (INPUTS[:1], ["new"])}, "In `validation`: `labels` holds 'new'"),
        ("mean", {"labels": range(70)}, "leaves no label to score"),
        (
            "steps",
            {"labels": [[*(t % 2 for t in range(len(u) - 1)), "end"] for u in INPUTS]},
            "'end' is only in the trailing steps",
        ),
    ],
)
def test_bad_input(kind, options, message):
    with pytest.raises(ValueError, match=message):
        run(kind, **options)
