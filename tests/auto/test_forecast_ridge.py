"""The parts of a forecast on lags, against plain loops and least squares."""

import dataclasses

import numpy as np
import pytest

from jaxrc._indexing import forward_filled
from jaxrc.auto._forecasting import Direct, _direct
from jaxrc.auto._forecasting._panel import Columns, read_panel
from jaxrc.auto._forecasting._ridge import fit_path
from jaxrc.auto._forecasting._transforms import Transforms, from_logs, to_logs

RNG = np.random.default_rng(0)
SERIES, KNOWN = RNG.normal(size=(120, 2)).cumsum(0), RNG.normal(size=(120, 2))


def prepared(series, known, horizon):
    panel = read_panel("series", series, known, horizon, [Columns()] * 2)
    count = panel.known.shape[1]
    return Transforms(panel, 3, np.zeros(count), np.ones(count))


def test_gaps_are_filled_from_the_past_alone():
    rows = np.array([np.nan, 1, np.nan, 3, np.nan, np.nan, np.nan, 7])[:, None]
    assert forward_filled(rows)[:, 0].tolist() == [1, 1, 1, 3, 3, 3, 3, 7]
    assert forward_filled(rows, 3)[:, 0].tolist() == [1, 1, 1, 3, 1, 1, 3, 7]


def test_logarithms_go_on_below_their_floor_and_come_back():
    values, floor = np.array([-5.0, 0, 2, 2 * np.e]), np.array(2.0)
    np.testing.assert_allclose(to_logs(values, floor), [-3.5, -1, 0, 1])
    np.testing.assert_allclose(from_logs(to_logs(values, floor), floor), values)


def test_seasonal_smoothing_is_the_mean_season_at_a_smoothed_level():
    past = SERIES[2:14, 0]
    season = past.reshape(4, 3).mean(0)
    level = np.average(past - np.tile(season, 4), weights=0.6 ** np.arange(12)[::-1])
    found = Direct("seasonal smoothing").forecasts(prepared(SERIES, None, 5), np.array([14, 99]))
    np.testing.assert_allclose(found[0, :, 0], np.resize(season + level, 5))


def test_the_weights_solve_the_ridge_problem_in_blocks_of_any_size(monkeypatch):
    # Steps of one size keep the scale, and so the rows' weights, constant.
    walk, origins = RNG.choice([-1.0, 1.0], 120).cumsum(), np.arange(8, 119)
    data = prepared(walk, None, 2)
    data.period = 1
    lags = np.array([walk[o - 4 : o] for o in origins])
    centre = lags.mean(1, keepdims=True)
    rest = [[walk[:o].mean(), 4 * (walk[o - 1] - walk[0]) / (o - 1), 1] for o in origins]
    x = np.hstack([lags - centre, rest - centre * [1, 0, 0]])
    y = np.array([walk[o : o + 2] - walk[o - 1] for o in origins])
    expected = np.linalg.lstsq(np.vstack([x, 3 * np.eye(7)]), np.vstack([y, np.zeros((7, 2))]))[0]
    for numbers in (2**21, 500):
        monkeypatch.setattr(_direct, "_BLOCK_NUMBERS", numbers)
        found = fit_path(Direct("naive", lags=4), data, origins, False)(9.0)
        np.testing.assert_allclose(found[0], expected, atol=1e-10)


@pytest.mark.parametrize("base", Direct.BASES[:5])
@pytest.mark.parametrize("joint", [False, True])
def test_a_recursive_forecast_is_the_one_step_model_fed_its_own_outputs(base, joint):
    model = Direct(base, 1, 5, 2, 2, joint, scale=np.array([1.0, 3.0]))
    origins, whole = np.arange(8, 100), prepared(SERIES, KNOWN, 7)
    fitted = dataclasses.replace(model, weights=fit_path(model, whole, origins, True)(1.0))
    one = fit_path(model, prepared(SERIES, KNOWN, 1), origins, False)(1.0)
    series, held = SERIES[:100], whole()
    for row in range(100, 107):
        data = prepared(series, KNOWN, 1)
        # The series' mean and slope stay those of the history.
        data().mean[row - 1], data().slope[row - 1] = held.mean[99], held.slope[99]
        step = dataclasses.replace(model, weights=one).forecasts(data, np.array([row]))
        series = np.vstack([series, step[0]])
    np.testing.assert_allclose(fitted.forecasts(whole, np.array([100]))[0], series[100:], atol=1e-9)


def test_a_recursion_that_explodes_is_refused():
    path = fit_path(
        Direct("naive", lags=2), prepared(1.5 ** np.arange(30), None, 60), np.arange(3, 30), True
    )
    assert path(1e-8) is None and not path(np.inf).any()
