"""`auto.forecaster` on series whose best forecast is known."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.auto import forecaster


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def seasonal(rows, seed=0, period=6):
    """A season, and a disturbance that fades by 0.7 a step."""
    from scipy.signal import lfilter

    disturbance = lfilter([0.3], [1, -0.7], noise(rows, seed=seed))
    return 10 + 3 * np.sin(2 * np.pi * np.arange(rows) / period) + disturbance


def windows(series, start, horizon):
    rows = np.arange(start, len(series) - horizon + 1)[:, None] + np.arange(horizon)
    return series.reshape(len(series), -1)[rows]


def error(model, series, start, known=None):
    found = jaxrc.backtest(model, series, model.horizon, start=start, known=known)
    return np.sqrt(np.nanmean((found - windows(series, start, model.horizon)) ** 2))


STEPS = np.arange(34.0)
EXACT = {
    "naive": np.full(34, -7.0),
    "drift": 1e9 - 0.5 * STEPS,
    "drift, logs": 1.1**STEPS,
    "seasonal naive": np.resize([3.0, -1, 4], 34),
    "seasonal drift": np.resize([3.0, -1, 4], 34) + STEPS,
}


@pytest.mark.parametrize("method", EXACT)
def test_a_series_that_a_naive_forecast_continues_gets_that_one(method, float32):
    series = EXACT[method]
    chosen = forecaster(series[:30], 4, period=3)
    assert chosen.model.method == chosen.settings["method"] == method
    np.testing.assert_allclose(chosen.model.predict(series[:30]), series[30:, None], rtol=1e-12)
    assert {"naive", "mean", "drift", "seasonal naive"} < {row.method for row in chosen.candidates}


@pytest.mark.parametrize("draws", [5, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("walk", [False, True])
def test_noise_and_random_walks_are_forecast_as_by_their_naive_forecast(walk, draws):
    squares = []
    for seed in range(draws):
        series = noise(45, seed=seed).cumsum() if walk else noise(45, seed=seed)
        past, future = series[:40], series[40:]
        found = forecaster(past, 5).model.predict(past)[:, 0]
        squares.append([(own - future) ** 2 for own in (found, past[-1] if walk else past.mean())])
    ours, naive = np.sqrt(np.mean(squares, (0, 2)))
    assert ours < 1.05 * naive


@pytest.mark.filterwarnings("ignore:A history has fewer than 3 values")
@pytest.mark.parametrize("rows", [2, 3, 5, 12])
def test_a_horizon_far_beyond_a_few_rows_stays_in_sight(rows):
    series = np.exp(3 * noise(rows))
    model = forecaster(series, 40, period=4).model
    lower, upper = model.interval(series)
    assert (lower <= model.predict(series)).all() and (model.predict(series) <= upper).all()
    assert np.abs([lower, upper]).max() < 1000 * series.max()


def test_the_error_is_the_mase_of_a_backtest_on_the_last_fifth():
    series = seasonal(5000)
    chosen = forecaster(series, 2, period=6, budget=0)
    table = {row.method: row.error for row in chosen.candidates}
    misses = windows(series, 4000, 2) - windows(series[:-6], 3994, 2)
    expected = np.abs(misses).mean() / np.abs(series[6:] - series[:-6]).mean()
    assert table["seasonal naive"] == pytest.approx(expected, rel=1e-6)
    assert chosen.error == chosen.baseline == table[chosen.model.method]


def test_an_autoregression_is_forecast_nearly_as_by_its_own_law_and_its_intervals_cover():
    series = seasonal(3000)
    chosen = forecaster(series[:1000], 3, period=6, budget=8)
    best = 0.3 * np.sqrt(np.mean(np.cumsum(0.49 ** np.arange(3))))
    assert chosen.error < chosen.baseline and error(chosen.model, series, 1000) < 1.08 * best
    histories = [series[:end] for end in range(1000, 2998, 3)]
    for level in (0.5, 0.9):
        lower, upper = map(np.array, chosen.model.interval(histories, level=level))
        truth = windows(series, 1000, 3)[::3]
        assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(level, abs=0.04)
    assert ((upper - lower)[:, 2] > 1.15 * (upper - lower)[:, 0]).all()


def test_units_and_offsets_do_not_matter(float32):
    series = seasonal(200) - 10
    plain, far = (
        forecaster(own, 3, period=6, budget=4).model.predict(own)
        for own in (series, 1e-3 * series - 1e6)
    )
    np.testing.assert_allclose((far + 1e6) * 1e3, plain, atol=1e-4)


def test_a_ragged_panel_serves_a_new_series_of_another_size():
    panel = [10.0**k * seasonal(5 + 60 * k, seed=k) for k in range(5)]
    model = forecaster(panel, 3, period=6, budget=8).model
    assert [own.shape for own in model.predict(panel)] == [(3, 1)] * 5
    assert model.predict(np.stack([panel[3][:50, None]] * 2)).shape == (2, 3, 1)
    assert error(model, 1e7 * seasonal(400, seed=9), 100) < 0.45e7


def test_a_channel_that_follows_another_is_forecast_from_it():
    leader = noise(602)
    series = np.column_stack([leader[2:], 100 * leader[:-2], np.full(600, 5.0)])
    model = forecaster(series[:500], 2, budget=30).model
    found = jaxrc.backtest(model, series, 2, start=500)
    np.testing.assert_allclose(found[..., 1], windows(series, 500, 2)[..., 1], atol=0.5)
    assert (found[..., 2] == 5).all()


@pytest.mark.parametrize("power", [1, 2])
def test_a_covariate_acts_at_its_own_instant(power, monkeypatch):
    monkeypatch.setattr("jaxrc.auto._forecasting._search.is_promising", lambda *_: False)
    known = noise(500, seed=1)
    series = seasonal(500) + 4 * known**power
    model = forecaster(series[:400], 3, period=6, known=known[:400], budget=20).model
    assert error(model, series, 400, known) < 0.6
    with pytest.warns(UserWarning, match="nothing for the rows of `history`"):
        assert model.predict(series[:400], known[400:403]).shape == (3, 1)


def test_gaps_cost_little_and_an_outlier_does_not_spoil_the_fit():
    whole = seasonal(900)
    series = np.where(noise(900, seed=1) > 1, np.nan, whole)
    series[:20], series[200:260], series[300] = np.nan, np.nan, 300
    model = forecaster(series[:700], 3, period=6, budget=8).model
    assert error(model, series[400:], 300) < 0.5


def test_a_gap_at_the_end_widens_the_interval_and_a_long_one_is_warned_of():
    walk = noise(2000).cumsum()
    model = forecaster(walk, 12, budget=0).model
    whole, late = (np.subtract(*model.interval(np.append(walk, [np.nan] * n))) for n in (0, 4))
    np.testing.assert_allclose(late[:8], whole[4:], rtol=0.05)
    with pytest.warns(UserWarning, match="missing in its last 13 rows"):
        assert (model.predict(np.append(walk, [np.nan] * 13)) == walk[-1]).all()


def test_counts_are_not_forecast_below_zero():
    counts = np.random.default_rng(0).poisson(np.resize([0.01, 0.01, 9, 2], 200))
    model = forecaster(counts, 4, period=4, budget=4).model
    assert model.interval(counts)[0].min() == 0 and model.predict(counts).argmax() == 2


@pytest.mark.slow
def test_clean_chaos_gets_the_closed_loop_even_far_beyond_its_valid_time(dtype, tmp_path):
    series = np.asarray(jaxrc.datasets.lorenz(3600, dt=0.05))
    model = forecaster(series[:3000], 600, budget=16).model
    assert model.method == "reservoir in closed loop"
    found = model.predict(series[:3000])
    assert jaxrc.metrics.valid_time(found, series[3000:]) > 120
    assert np.abs(model.predict(1e3 * series[:50])).max() < 2e3 * np.abs(series).max()
    jaxrc.save(tmp_path / "loop.npz", model)
    np.testing.assert_array_equal(jaxrc.load(tmp_path / "loop.npz").predict(series[:3000]), found)


@pytest.mark.slow
def test_a_loop_hears_the_covariate_of_the_row_that_it_forecasts():
    known, series = noise(1500), np.zeros(1500)
    for t in range(1, 1500):
        series[t] = np.sin(series[t - 1] + known[t])
    model = forecaster(series[:1300], 5, known=known[:1300], budget=16).model
    assert model.method == "reservoir in closed loop" and error(model, series, 1300, known) < 0.05


SERIES = seasonal(40)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"horizon": 0}, "`horizon` must be at least 1"),
        ({"horizon": 10**12}, "lower `horizon`"),
        ({"period": 2.5}, "`period` must be a Python integer"),
        ({"series": [1.0]}, "1 values at most"),
        ({"series": np.append(SERIES, np.inf)}, "inf at row 40, channel 0"),
        ({"series": [SERIES, SERIES * np.nan]}, r"Channel 0 of `series\[1\]` holds only NaN"),
        ({"series": [SERIES, noise(9, 2)]}, r"`series\[1\]` has shape \(9, 2\)"),
        ({"known": SERIES[:39]}, "`known` has 39 rows, expected one for each of the 40"),
        ({"known": [SERIES] * 2}, "1 series and `known` 2"),
        ({"known": SERIES * np.nan}, "`known` holds only NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        forecaster(**{"series": SERIES, "horizon": 2} | arguments)


def test_a_table_with_a_series_in_each_row_is_warned_of():
    with pytest.raises(UserWarning, match=r"3 steps of 50 channels.*list\(series\)"):
        forecaster(np.ones((3, 50)), 2)


def test_bad_calls_of_the_model_are_named():
    plain, driven = (forecaster(SERIES, 2, known=k, budget=0).model for k in (None, SERIES))
    calls = {
        "leave `known` out": lambda: plain.predict(SERIES, SERIES),
        "it needs `known`": lambda: driven.predict(SERIES),
        "40 rows, expected .* and for the 2 of the forecast": lambda: driven.predict(
            SERIES, SERIES
        ),
        "`level` must be": lambda: plain.interval(SERIES, level=90),
        "which is 2 channels": lambda: plain.predict(noise(9, 2)),
        "works on the host": lambda: jax.jit(lambda own: plain.predict(own))(SERIES),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("step", [-5, 5])
def test_a_shift_that_the_forecast_ignores_is_warned_of(step):
    noise = 100 + np.random.default_rng(0).normal(size=400)
    model, shifted = forecaster(noise, 3, budget=0).model, noise + step * (np.arange(400) >= 390)
    model.predict([noise[:end] for end in range(30, 400)])
    with pytest.warns(UserWarning, match=r"level of `history\[1\]` seems to have shifted"):
        model.predict([noise, shifted])
    np.testing.assert_allclose(model.predict(shifted[390:]), 100 + step, atol=1)
    with pytest.warns(UserWarning, match="fewer than 3 values"):
        model.interval(noise[:1])


def test_covariates_in_another_unit_for_each_series_are_warned_of():
    prices = np.random.default_rng(0).uniform(0.8, 1.2, (2, 40))
    forecaster(list(3 - 2 * prices), 2, known=list(prices), budget=0)
    with pytest.warns(UserWarning, match="divide it by its mean in each series"):
        forecaster(list(3 - 2 * prices), 2, known=[prices[0], 100 * prices[1]], budget=0)
