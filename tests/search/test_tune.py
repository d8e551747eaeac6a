"""`tune` beats a plain grid, keeps to its budget, and follows the slope of its score."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.search import Search, _tune
from tests.oracles import central_difference, memory_task
from tests.search.problems import INPUTS, TARGETS, WASHOUT, numpy_nrmse, numpy_score

KEY = jax.random.key(0)


def test_tune_keeps_its_budget_and_beats_a_grid_on_new_data(launches):
    model = jaxrc.tune(INPUTS, TARGETS, size=24, key=KEY, budget=130, washout=WASHOUT)
    assert 96 < sum(count for count, use_qr, _ in launches if not use_qr) <= 130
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
    model = jaxrc.tune(noisy[:499], noisy[1:500], size=24, key=KEY, budget=64, score="valid_time")
    assert jaxrc.metrics.valid_time(jaxrc.forecast(model, noisy[:500], 200), series[500:]) >= 50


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
