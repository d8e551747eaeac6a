"""Pooled statistics against a NumPy loop, and the default penalty against refits."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from jaxrc._frames import Schema
from jaxrc.readouts import choose_penalty
from jaxrc.training import Pooling, as_sequences, bare_model, fit_pooling, pool
from tests.labelled import SIZE, features, one_hot, waves
from tests.oracles import central_difference, count_compilations, esn_states, ridge

(INPUTS, LABELS), (NEW, TRUTH) = waves(40), waves(40, seed=1)
POOLING = Pooling([1, 3], segments=4)


def network(**settings):
    return jaxrc.ESN(2, SIZE, key=jax.random.key(0), **settings)


def views(u):
    for rate in POOLING.rates:
        means = np.array([u[t : t + rate].mean(0) for t in range(0, len(u), rate)])
        for series in (means, means[::-1]):
            yield rate, series
            yield rate, np.diff(series, axis=0, prepend=series[:1])


def pooled(run, sequences, levels, washout):
    each = [list(views(u)) for u in sequences]
    rows = [np.concatenate([own[v][1] for own in each]) for v in range(len(levels))]

    def statistics(v, rate, series):
        x, level = run((series - rows[v].mean(0)) / rows[v].std(0))[washout // rate :], levels[v]
        whole = x.mean(0), x.max(0), x.min(0), (x > level).mean(0), (x - level).clip(0).mean(0)
        part = np.arange(len(x)) * 4 // len(x)
        return [*whole, *(x[part == part[part <= k].max()].mean(0) for k in range(4))]

    found = [[statistics(v, *view) for v, view in enumerate(own)] for own in each]
    return np.swapaxes(found, 1, 2).reshape(len(sequences), -1)


@pytest.mark.parametrize("kind", ["network", "inputs"])
def test_pooled_statistics_are_numpys(kind, dtype):
    # More lanes than a group has, one sequence longer than a chunk, and some without four steps.
    sequences = [*INPUTS, waves(1, lengths=(300, 301))[0][0]]
    system = network() if kind == "network" else jaxrc.Identity(2)
    data = as_sequences(sequences, 2, dtype, Schema()).data
    fitted, model = fit_pooling(POOLING, bare_model(system, data, True), data)
    found = np.concatenate(list(pool(fitted, model, data, 3)))
    run = (lambda u: esn_states(system, u)) if kind == "network" else (lambda u: u)
    expected = pooled(run, sequences, np.asarray(fitted._levels), 3)
    np.testing.assert_allclose(found, expected, atol=1e-10 if dtype == np.float64 else 1e-5)
    shares = found.reshape(len(found), 9, -1)[:, 3]
    assert 0.3 < shares.mean() < 0.7


def test_a_pooled_classifier_survives_a_file_and_compiles_for_no_length(tmp_path):
    classifier = jaxrc.fit_classifier(network(), INPUTS, LABELS, representation=POOLING)
    assert float(classifier.error_rate(NEW, TRUTH)) < 0.15
    together, alone = np.asarray(classifier.scores(NEW)), []
    longer = waves(3, lengths=(500, 900))[0]
    assert count_compilations(lambda: alone.extend(map(classifier.scores, NEW + longer))) == 0
    np.testing.assert_allclose(alone[: len(NEW)], together, atol=1e-12)
    jaxrc.save(tmp_path / "pooled.npz", classifier)
    assert eqx.tree_equal(jaxrc.load(tmp_path / "pooled.npz"), classifier)


@pytest.mark.slow
def test_pooling_under_jit_vmap_and_grad(dtype):
    # A share of time has no derivative, and its steps would spoil the central difference.
    pooling = Pooling([2], statistics=["mean", "max", "min", "excess"], segments=2)

    def total(scale):
        inputs, system = [u * scale**i for i, u in enumerate(INPUTS[::9])], network(leak=scale)
        data = as_sequences(inputs, 2, system.bias.dtype, Schema()).data
        (x,) = pool(*fit_pooling(pooling, bare_model(system, data, True), data), data, 1)
        return (x * np.sin(np.arange(x.size)).reshape(x.shape)).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(np.array([0.8, 0.9], dtype))
    close = 1e-7 if dtype == np.float64 else 1e-3
    np.testing.assert_allclose(values, [total(0.8), total(0.9)], close)
    with jax.enable_x64(True):
        expected = central_difference(lambda scale: float(total(scale)), 0.8, 1e-6)
    assert float(slopes[0]) == pytest.approx(expected, rel=10 * close)


@pytest.mark.slow
def test_a_pooled_fit_with_the_default_penalty_under_jit():
    def loss(system):
        fitted = jaxrc.fit_classifier(system, INPUTS, LABELS, representation=Pooling([2]))
        return fitted.log_loss(NEW, TRUTH)

    assert float(eqx.filter_jit(loss)(network())) == pytest.approx(float(loss(network())))


def test_a_run_that_diverges_is_not_hidden_by_the_comparisons():
    growing = jaxrc.LinearSystem([[-3.0, 3], [3, 3]], np.eye(2), np.eye(2))
    pooling = Pooling([1], statistics=["above"], differences=False, backwards=False)
    classifier = jaxrc.fit_classifier(growing, INPUTS, LABELS, representation=pooling)
    with pytest.raises(ValueError, match="NaN or infinity"):
        classifier.predict(np.ones((900, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": 2}, "`rates` is 2, expected a list"),
        ({"rates": [0]}, "`rates`"),
        ({"statistics": "mean"}, "`statistics` is 'mean', expected a list"),
        ({"statistics": []}, "leaves no feature"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Pooling(**options)


def test_time_steps_and_sweeps_are_refused():
    flow = jaxrc.ContinuousESN(2, SIZE, key=jax.random.key(0))
    with pytest.raises(ValueError, match="channel of time steps"):
        jaxrc.fit_classifier(flow, [abs(u) for u in INPUTS], LABELS, representation="pooled")
    with pytest.raises(ValueError, match=r"auto\.classifier"):
        jaxrc.tune(INPUTS, LABELS, size=SIZE, key=None, representation="pooled")


def best_by_refitting(x, y):
    def error(penalty):
        fits = (ridge(np.delete(x, i, 0), np.delete(y, i, 0), penalty) for i in range(len(x)))
        return sum(np.sum((x[i] @ w + c - y[i]) ** 2) for i, (w, c) in enumerate(fits))

    return min(np.logspace(-6, 2, 17) * x.var(0).sum(), key=error)


@pytest.mark.parametrize("size", [5, 60])
def test_the_penalty_is_the_one_that_refitting_finds(size):
    rng, y = np.random.default_rng(0), one_hot(LABELS)
    x = rng.normal(size=(len(y), size)) + y @ rng.normal(size=(3, size)) / size**0.3
    used = np.arange(len(y)) % 7 > 0
    expected = best_by_refitting(x[used], y[used])
    assert count_compilations(lambda: choose_penalty(x, y, used)) == 0
    assert choose_penalty(x, y, used) == pytest.approx(expected)
    assert float(jax.jit(choose_penalty)(x, y, used)) == pytest.approx(expected)


def test_the_default_is_ridge_on_standardised_features():
    (x, new), y = features(network(), "mean", INPUTS, NEW, 0), one_hot(LABELS)
    x, new = ((a - x.mean(0)) / x.std(0) for a in (x, new))
    weights, intercept = ridge(x, y, best_by_refitting(x, y))
    found = jaxrc.fit_classifier(network(), INPUTS, LABELS).scores(NEW)
    np.testing.assert_allclose(found, new @ weights + intercept, atol=1e-9)


@pytest.mark.parametrize("kind", ["last", "steps"])
def test_the_default_penalty_follows_the_features_scale(kind):
    def scores(scale):
        inputs, new = ([scale * u for u in part] for part in (INPUTS, NEW))
        options = {"representation": kind, "standardize": False}
        return np.vstack(
            jaxrc.fit_classifier(jaxrc.DelayLine(2, 3), inputs, LABELS, **options).scores(new)
        )

    np.testing.assert_allclose(scores(1e-6), scores(1e6), atol=1e-8)
    if kind == "steps":
        x = np.concatenate([np.asarray(jaxrc.DelayLine(2, 3)(u)) for u in INPUTS])
        options = {"representation": kind, "standardize": False}
        fitted = jaxrc.fit_classifier(jaxrc.DelayLine(2, 3), INPUTS, LABELS, **options)
        assert float(fitted.model.readout.penalty) == pytest.approx(10 * x.var(0).mean())
