"""`auto.classifier` on generated problems, and its readouts against refits in NumPy."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxrc
from jaxrc.auto import _class_readouts as readouts
from jaxrc.auto import _classifier, classifier
from jaxrc.core import as_scaling
from jaxrc.training._classifier import read

pytestmark = pytest.mark.usefixtures("float32")


def tones(count, seed=0, names=("low", "mid", "high")):
    """Waves of any phase and length, whose values are distributed alike in every class."""
    rng, kinds = np.random.default_rng(seed), np.arange(count) % len(names)
    times = [np.arange(rng.integers(30, 60)) for _ in kinds]
    clean = [
        np.sin((0.6 + 0.3 * k) * t + rng.uniform(0, 7)) for k, t in zip(kinds, times, strict=True)
    ]
    return [u + rng.normal(0, 0.7, len(u)) for u in clean], np.array(names)[kinds]


(INPUTS, LABELS), (NEW, TRUTH) = tones(45), tones(90, 1)


def survives_a_file(model, path, inputs):
    jaxrc.save(path / "classifier.npz", model)
    loaded = jaxrc.load(path / "classifier.npz")
    return eqx.tree_equal(loaded, model) and np.array_equal(
        loaded.scores(inputs), model.scores(inputs)
    )


def test_a_reservoir_wins_where_dynamics_decide_and_its_settings_refit_it(tmp_path):
    selection = classifier(INPUTS, LABELS)
    model, settings = selection.model, dict(selection.settings)
    assert selection.error < selection.baseline
    assert len(selection.candidates) == 8
    assert np.mean(model.predict(NEW) != TRUTH) < 0.05
    assert float(model.log_loss(NEW, TRUTH)) < 0.2
    assert survives_a_file(model, tmp_path, NEW)

    assert settings.pop("method").startswith("reservoir")
    penalty, names = settings.pop("penalty"), _classifier._POOLING_SETTINGS
    pooling = jaxrc.Pooling(**{name: settings.pop(name) for name in names})
    network = jaxrc.ESN(1, key=jax.random.key(0), weights=jaxrc.weights.cycle, **settings)
    assert eqx.tree_equal(network, model.model.reservoir)
    again = jaxrc.fit_classifier(network, INPUTS, LABELS, representation=pooling)
    assert float(model.readout.penalty) == pytest.approx(penalty)
    assert np.mean(again.predict(NEW) != model.predict(NEW)) < 0.05


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 100)])
def test_units_do_not_matter(scale, offset):
    expected = classifier(INPUTS, LABELS).model.predict_proba(NEW)
    inputs, new = ([scale * u + offset for u in part] for part in (INPUTS, NEW))
    found = classifier(inputs, LABELS).model.predict_proba(new)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_most_common_class_wins_where_nothing_varies(tmp_path):
    selection = classifier(np.ones((20, 30)), 15 * ["usual"] + 5 * ["rare"], budget=1)
    assert selection.settings["method"] == "most common class"
    assert selection.error == selection.baseline == 0.25
    np.testing.assert_allclose(
        selection.model.predict_proba(np.arange(9.0)), [0.25, 0.75], atol=0.03
    )
    assert survives_a_file(selection.model, tmp_path, NEW)


def test_the_nearest_neighbour_wins_where_labels_can_only_be_remembered(tmp_path):
    rng = np.random.default_rng(0)
    # Each sequence has one near twin, and the labels of all its other neighbours are arbitrary.
    points = np.repeat(np.linspace(0, 1, 100), 2) + rng.normal(0, 1e-3, 200)
    table, labels = points[:, None] * np.ones(4), np.repeat(rng.integers(3, size=100), 2)
    selection = classifier(table, labels, budget=1)
    assert selection.settings["method"] == "nearest neighbour"
    new = rng.uniform(size=(50, 1)) * np.ones(4)
    expected = labels[cdist(new, table).argmin(1)]
    np.testing.assert_array_equal(selection.model.predict(new), expected)
    assert survives_a_file(selection.model, tmp_path, new)


def test_tiny_classes_missing_labels_and_single_steps():
    labels = [*LABELS[:-3], "alone", None, None]
    model = classifier([*INPUTS[:-1], np.ones(1)], labels).model
    assert model.classes == ("alone", "high", "low", "mid")
    assert np.mean(model.predict(NEW) != TRUTH) < 0.1
    assert np.isfinite(model.predict_proba(np.ones(1))).all()
    pair = classifier(INPUTS[:2], LABELS[:2]).model
    assert pair.predict(INPUTS[:2]).tolist() == LABELS[:2].tolist()


def test_a_sample_chooses_and_all_sequences_are_fitted(monkeypatch):
    monkeypatch.setattr(_classifier, "_LEADING", 12)
    monkeypatch.setattr(_classifier, "_SAMPLE", 40)
    inputs, labels = tones(200, 2)
    rare = [np.sin(2.8 * np.arange(n)) for n in (40, 45, 50, 55)]
    model = classifier([*inputs, *rare[:3], inputs[0]], [*labels, *3 * ["rare"], None]).model
    assert np.mean(model.predict(NEW) != TRUTH) < 0.03
    assert model.predict(rare[3]) == "rare"


@pytest.mark.slow
def test_frames_keep_their_names():
    def frames(part):
        return [
            pd.DataFrame({"tone": u, "spare": 0 * u + 7, "ramp": np.arange(len(u))}) for u in part
        ]

    model = classifier(frames(INPUTS), pd.Series(LABELS)).model
    turned = [frame[["ramp", "tone", "spare"]].assign(spare=9) for frame in frames(NEW)]
    np.testing.assert_allclose(model.scores(turned), model.scores(frames(NEW)), atol=1e-5)
    assert np.mean(model.predict(turned) != TRUTH) < 0.1


@pytest.mark.parametrize(
    ("sequences", "labels", "message"),
    [
        (INPUTS, LABELS[:-1], "44 labels, expected one for each of the 45"),
        (INPUTS, 45 * ["a"], "only the class 'a'"),
        ([np.ones(5), np.array([1, np.nan])], [0, 1], r"`sequences\[1\]`.*row 1"),
        ([np.ones((5, 2)), np.ones((5, 3))], [0, 1], r"`sequences\[1\]`"),
        (np.ones((30, 2)), [0, 1], "`sequences` is one series"),
        ([], [], "`sequences`"),
    ],
)
def test_bad_input_is_named(sequences, labels, message):
    with pytest.raises(ValueError, match=message):
        classifier(sequences, labels)


def test_an_array_of_objects_is_told_the_working_call():
    with pytest.raises(TypeError, match=r"for x in sequences\]"):
        classifier(np.array(INPUTS, object), LABELS)


def kernel_ridge(kernel, y, penalty):
    """The dual coefficients and the intercept, from the bordered equations."""
    ones = np.ones((len(y), 1))
    matrix = np.block([[kernel + penalty * np.eye(len(y)), ones], [ones.T, np.zeros((1, 1))]])
    solution = np.linalg.solve(matrix, np.vstack([y, 0 * y[:1]]))
    return solution[:-1], solution[-1]


@pytest.mark.parametrize("gaussian", [False, True])
def test_readouts_are_kernel_ridge_regression(gaussian, dtype):
    rng = np.random.default_rng(0)
    y = np.eye(3)[np.arange(30) % 3]
    raw, new = 3 + 2 * (rng.normal(size=(2, 30, 40)) + y @ rng.normal(size=(3, 40)) / 2)
    x, scaling = (raw - 3) / 2, as_scaling(np.full(40, 3), np.full(40, 2), dtype)
    sample = readouts.Sample(x.astype(dtype), y, scaling, (x[:20] @ x[:20].T).astype(dtype))
    tried = readouts.kernel_ridge(sample, gaussian)
    width = np.median(cdist(x[:20], x[:20], "sqeuclidean")[~np.eye(20, dtype=bool)])

    def predict(known, rows):
        def kernel(a):
            return (
                np.exp(-cdist(a, x[known], "sqeuclidean") / width) if gaussian else a @ x[known].T
            )

        coefficients, intercept = kernel_ridge(kernel(x[known]), y[known], tried.penalty)
        return kernel(rows) @ coefficients + intercept

    close = {"atol": 1e-9 if dtype == np.float64 else 1e-4}
    left_out = [predict(np.delete(np.arange(20), i), x[[i]])[0] for i in range(20)]
    np.testing.assert_allclose(tried.scores, left_out, **close)
    # Rows beyond the sample repeat some of it, so that its span still holds the exact solution.
    batches = [(raw[rows].astype(dtype), y[rows]) for rows in (slice(4), slice(4, 7))]
    for count, readout in ((20, tried.fit(None)), (37, tried.fit(batches))):
        expected = predict(np.arange(count) % 30, (new - 3) / 2)
        np.testing.assert_allclose(read(readout, new.astype(dtype)), expected, **close)


@pytest.mark.parametrize("kind", ["gaussian", "nearest"])
def test_exemplars_under_jit_vmap_and_grad(kind, dtype):
    centres, u = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(dtype)
    members, distances = np.eye(2, dtype=bool)[[0, 1, 0, 1]], cdist(u, centres)
    if kind == "gaussian":
        system, expected = readouts.RadialBasis(centres), np.exp(-(distances**2))
        slopes = -2 * expected[:, :1] * (u - centres[0])
    else:
        system = readouts.NearestNeighbor(centres, members)
        expected = -distances.reshape(4, 2, 2).min(1)
        slopes = (u - centres[2 * distances[:, ::2].argmin(1)]) / expected[:, :1]
    np.testing.assert_allclose(system(u), expected, atol=1e-5)
    found = jax.jit(jax.vmap(jax.grad(lambda u: system.step((), u)[1][0])))(u)
    np.testing.assert_allclose(found, slopes, atol=1e-5)
