"""A result that cannot be trusted comes with a word, and a sound one without."""

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc.sklearn import ESNClassifier

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
WAVE = np.sin(0.3 * np.arange(401))[:, None] + 0.01 * RNG.normal(size=(401, 1))


def network(channels=1):
    return jaxrc.ESN(channels, 50, spectral_radius=0.5, key=KEY)


def fit(inputs, targets=WAVE[1:], reservoir=None, **options):
    reservoir = reservoir or network(inputs.shape[1])
    return jaxrc.fit(
        reservoir, inputs, targets, **{"readout": jaxrc.Ridge(1e-3), "washout": 20} | options
    )


def with_spare(value):
    return np.column_stack([WAVE[:-1], np.broadcast_to(value, 400)])


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(
    "spare",
    [0.0, 1013.0, 1013.1 * (1 + 4e-16 * RNG.integers(-3, 4, 400))],
    ids=["0", "1013", "rounded"],
)
def test_a_channel_without_variation_has_no_effect(spare, bounded, dtype):
    model = fit(with_spare(spare), reservoir=jaxrc.StateAffine(2, 6, key=KEY) if bounded else None)
    np.testing.assert_allclose(model(with_spare(1020.0)), model(with_spare(spare)), atol=1e-12)
    assert jaxrc.metrics.nrmse(model(with_spare(1020.0))[20:], WAVE[21:]) < 0.1


@pytest.mark.slow
def test_it_has_none_after_a_reduction_or_a_traced_fit():
    rounded = with_spare(1013.1 * (1 + 4e-16 * RNG.integers(-3, 4, 400)))
    small = jaxrc.reduce(
        fit(rounded), rounded, WAVE[1:], washout=20, states=4, neurons=8, tolerance=0.1
    )
    for model in (small.model, jax.jit(fit)(rounded)):
        np.testing.assert_allclose(model(with_spare(1020.0)), model(rounded), atol=1e-9)


def test_a_constant_channel_that_cannot_be_ignored_safely_is_named(float32):
    with pytest.warns(UserWarning, match="channel 1 of `inputs` is 0 throughout"):
        fit(with_spare(0.0), standardize=False)
    assert fit(with_spare(1.0), standardize=False).status == 0
    with pytest.warns(UserWarning, match="cannot resolve channel 1 .* ignored"):
        fit(with_spare(1e7 + (WAVE[1:, 0] > 0)))


def amplified(model, gain):
    return eqx.tree_at(lambda m: m.readout.weights, model, gain * model.readout.weights)


def test_a_forecast_that_diverges():
    model = amplified(
        fit(WAVE[:-1], reservoir=jaxrc.NVAR(1, 2, degree=3), readout=jaxrc.Ridge(1.0)), 9
    )
    forecast = np.asarray(jax.jit(lambda: jaxrc.forecast(model, WAVE, 60))())
    row = np.isfinite(forecast).all(1).argmin()
    for call in (
        lambda: jaxrc.forecast(model, WAVE, 60),
        lambda: jaxrc.forecast(model, [WAVE, WAVE], 60),
        lambda: jaxrc.Ensemble([model]).forecast(WAVE, 60),
    ):
        with pytest.warns(UserWarning, match=f"NaN or infinity at row {row},"):
            call()
    with pytest.warns(UserWarning, match="forecast diverges: channel 0 is"):
        jaxrc.forecast(amplified(fit(WAVE[:-1]), 30), WAVE, 60)
    with pytest.warns(UserWarning, match="NaN or infinity at row 4,"):
        jaxrc.LinearSystem([[1e100]], [[1.0]], [[1.0]])(np.ones(9))


def test_a_trend_may_go_on():
    line = np.arange(101.0)[:, None]
    model = fit(line[:-1], line[1:], jaxrc.DelayLine(1, 1), readout=jaxrc.Ridge(1e-9))
    np.testing.assert_allclose(
        jaxrc.forecast(model, line, 900)[:, 0], np.arange(101, 1001), rtol=1e-4
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_a_history_that_is_too_short(standardize):
    for reservoir in (network(), jaxrc.NVAR(1, 4)):
        model = fit(WAVE[:-1], reservoir=reservoir, standardize=standardize)
        for history in (WAVE[4:6], [WAVE, WAVE[4:6]]):
            with pytest.warns(UserWarning, match="history of 2 rows is too short"):
                jaxrc.forecast(model, history, 2)
        np.testing.assert_allclose(jaxrc.forecast(model, WAVE[:20], 5), WAVE[20:25], atol=0.1)


def test_a_sparse_target_that_costs_the_others_their_rows():
    targets = np.column_stack([WAVE[1:], np.where(np.arange(400) % 30, np.nan, WAVE[1:, 0])])
    with pytest.warns(UserWarning, match="known targets in 386 rows. Channel 1 is missing"):
        fit(WAVE[:-1], targets)
    with pytest.warns(UserWarning, match="known targets in 386 rows"):
        jaxrc.metrics.nrmse(np.ones((400, 2)), targets)
    assert fit(WAVE[:-1], targets[:, 1]).status == 0
    halves = np.where(RNG.random((400, 1)) < 0.7, np.nan, WAVE[1:])
    with pytest.warns(UserWarning, match="With a Feedback, a row needs"):
        fit(WAVE[:-1], halves, jaxrc.Feedback(network(2), 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_sequences_with_time_last(channels):
    cases, labels = RNG.normal(size=(20, channels, 40)), np.arange(20) % 2
    with pytest.warns(UserWarning, match=r"\(cases, channels, time\).*transpose\(0, 2, 1\)"):
        ESNClassifier(10, representation="mean").fit(cases, labels)
    assert (
        ESNClassifier(10, representation="mean")
        .fit(cases.transpose(0, 2, 1), labels)
        .n_features_in_
        == channels
    )


def rare_classes(rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.85, 0.14, 0.01])
    return rng.normal(size=(rows, 1)) + 0.3 * labels[:, None], labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", [1e-3, 1.0, 1e7])
def test_mean_probabilities_are_the_classes_shares(seed, penalty, dtype):
    inputs, labels = rare_classes(2000, seed)
    shares, options = np.bincount(labels) / 2000, dict(readout=jaxrc.Ridge(penalty))
    for representation, given in (("steps", inputs), ("mean", np.repeat(inputs[:, None], 2, 1))):
        classifier = jaxrc.fit_classifier(
            network(), given, labels, representation=representation, **options
        )
        np.testing.assert_allclose(classifier.predict_proba(given).mean(0), shares, atol=0.025)


@pytest.mark.slow
def test_offsets_reach_other_readouts_and_sweeps(tmp_path):
    inputs, labels = rare_classes(2000, 0)
    module = eqx.nn.Linear(50, 3, key=KEY)
    readout = jaxrc.OptaxReadout(optax.adam(1e-2), "squared", 300, module=module)
    classifier = jaxrc.fit_classifier(
        network(), inputs, labels, representation="steps", readout=readout
    )
    np.testing.assert_allclose(
        classifier.predict_proba(inputs).mean(0), [0.85, 0.14, 0.01], atol=0.025
    )
    for representation, given in (("steps", inputs), ("mean", np.repeat(inputs[:, None], 2, 1))):
        options = dict(representation=representation, validation=(given, labels), penalties=[1.0])
        result = jaxrc.sweep(lambda key: network(), {}, given, labels, key=KEY, **options)
        assert result.scores.item() == pytest.approx(
            float(result.model.log_loss(given, labels)), rel=1e-6
        )


def test_weight_decay_leaves_records_alone():
    model, optimizer = fit(WAVE[:-1]), optax.adamw(1e-3, weight_decay=1.0)
    trained = jaxrc.train(
        model, WAVE[:-1], WAVE[1:], optimizer=optimizer, steps=2, trainable=lambda m: m.readout
    )[0]
    assert trained.readout.penalty == model.readout.penalty
    assert (trained.readout.weights != model.readout.weights).all()
    noisy = jaxrc.Noisy(jaxrc.ESN(1, 1, key=KEY), 0.1)
    trained = jaxrc.train(
        noisy, WAVE[:-1], WAVE[1:], optimizer=optimizer, steps=2, trainable=lambda m: m
    )[0]
    assert trained.scale == noisy.scale and trained.system.B != noisy.system.B


@pytest.mark.slow
def test_a_search_says_when_float32_has_set_its_result(float32):
    clean = np.asarray(jaxrc.datasets.lorenz(3001))
    noisy, options = (
        clean + 0.05 * RNG.normal(size=clean.shape),
        dict(size=100, budget=48, score="valid_time", horizon=300),
    )
    with pytest.warns(UserWarning, match="float32.*jax_enable_x64"):
        jaxrc.tune(clean[:-1], clean[1:], key=jax.random.key(2), **options)
    assert jaxrc.tune(noisy[:-1], noisy[1:], key=jax.random.key(2), **options).status == 0
