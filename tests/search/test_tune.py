"""`tune` beats a plain grid, keeps to its budget, and follows the slope of its score."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.search import Search, _tune, linear_baseline
from tests.oracles import central_difference, esn_states, memory_task, ridge
from tests.search.problems import INPUTS, TARGETS, WASHOUT, numpy_nrmse, numpy_score

KEY = jax.random.key(0)


def test_tune_keeps_its_budget_and_beats_a_grid_on_new_data(launches):
    model = jaxrc.tune(INPUTS, TARGETS, size=24, key=KEY, budget=130, washout=WASHOUT)
    # Each network is fitted once for each of five blocks.
    assert 96 < sum(count for count, use_qr, _ in launches if not use_qr) / 5 <= 130
    new = memory_task(500, seed=1)

    def error(model):
        return numpy_nrmse(np.asarray(model(new[0]))[WASHOUT:], new[1][WASHOUT:])

    networks = [
        jaxrc.ESN(1, 24, spectral_radius=radius, input_scale=scale, key=KEY)
        for radius in (0.5, 0.9)
        for scale in (0.1, 0.5, 2.0)
    ]
    others = [jaxrc.fit(network, INPUTS, TARGETS, washout=WASHOUT) for network in networks]
    assert error(model) < min(map(error, others))


def test_the_gradient_is_that_of_the_validation_score_and_leads_downhill():
    search, place = Search(INPUTS, TARGETS, 24, WASHOUT), np.array([0.5, 0.8, 0.6, 0.5])

    def score(place):
        return numpy_score(jaxrc.ESN(1, 24, key=KEY, **_tune._settings(place)), 1e-3)

    found = search._gradient(_tune.Trial(score(place), place, 1e-3, KEY))
    expected = [central_difference(lambda t, e=e: score(place + t * e), 0, 0.01) for e in np.eye(4)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    polished = search._polish(_tune.Trial(score(place), place, 1e-3, KEY), 3)
    network = jaxrc.ESN(1, 24, key=KEY, **polished.settings)
    assert polished.score == pytest.approx(numpy_score(network, polished.penalty))
    assert polished.score < 0.7 * score(place)


def test_a_tuned_forecaster_holds_a_long_closed_loop(float32):
    time = np.arange(700)[:, None]
    series = np.sin(0.4 * time) + 0.5 * np.sin(0.23 * time)
    noisy = series + 0.002 * np.random.default_rng(0).normal(size=series.shape)
    options = {"size": 24, "key": KEY, "budget": 64, "score": "valid_time", "details": True}
    found = jaxrc.tune(noisy[:499], noisy[1:500], **options)
    # Both are valid for the whole horizon, which is a tie and no reason to warn.
    assert found.error == found.baseline == -50
    forecast = jaxrc.forecast(found.model, noisy[:500], 200)
    assert jaxrc.metrics.valid_time(forecast, series[500:]) >= 50


def test_few_rows_are_cross_validated_and_the_details_are_the_winners():
    found = jaxrc.tune(INPUTS, TARGETS, size=24, key=KEY, budget=16, washout=WASHOUT, details=True)
    assert isinstance(found, jaxrc.auto.Selection)
    settings, network = found.settings, found.model.reservoir
    assert float(network.leak) == pytest.approx(settings["leak"])
    assert float(found.model.readout.penalty) == pytest.approx(settings["penalty"])
    x = esn_states(network, (INPUTS - INPUTS.mean(0)) / INPUTS.std(0))
    rows = WASHOUT + np.flatnonzero(~np.isnan(TARGETS[WASHOUT:, 0]))
    errors, of_mean = [], []
    for held in np.split(rows, np.round(len(rows) * np.arange(1, 5) / 5).astype(int)):
        rest = np.setdiff1d(rows, held)
        weights, intercept = ridge(x[rest], TARGETS[rest], settings["penalty"])
        errors.append(numpy_nrmse(x[held] @ weights + intercept, TARGETS[held]))
        of_mean.append(numpy_nrmse(TARGETS[rest].mean(), TARGETS[held]))
    assert found.error == pytest.approx(np.mean(errors))
    table = {row.method: row.error for row in found.candidates}
    assert table["the mean"] == pytest.approx(np.mean(of_mean))
    assert found.error < found.baseline == table["a linear model"] < table["the mean"]


@pytest.mark.parametrize("options", [{}, {"horizon": 20}])
def test_a_winner_that_loses_to_a_linear_model_is_warned_of(options):
    time = np.arange(301.0)[:, None]
    series = 0.05 * time + np.sin(0.5 * time)
    with pytest.warns(UserWarning, match="loses to a linear model") as caught:
        found = jaxrc.tune(
            series[:-1], series[1:], size=24, key=KEY, budget=16, details=True, **options
        )
    assert f"{found.error:.4g}, against {found.baseline:.4g}" in str(caught[0].message)
    # A ramp and a wave obey a linear recurrence, so the baseline is exact, also in closed loop.
    assert found.baseline < 1e-6


def test_the_linear_baseline_finds_the_lags_within_each_series():
    inputs = list(np.random.default_rng(0).normal(5, 3, (2, 150, 2)))
    targets = [u[:, 0] - 2 * np.roll(u[:, 1], 5) for u in inputs]
    model = linear_baseline(inputs, targets, washout=5)
    assert model.reservoir.delays >= 6
    np.testing.assert_allclose(model(inputs[1])[5:, 0], targets[1][5:], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 15}, "`budget` must be at least 16"),
        ({"size": 0}, "`size` must be at least 1"),
        ({"washout": 300}, "leaves none"),
        ({"score": "valid_time"}, "needs a one-step forecaster"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        jaxrc.tune(INPUTS, TARGETS, **{"size": 24, "key": KEY} | options)
