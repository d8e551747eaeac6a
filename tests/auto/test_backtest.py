"""A backtest is the forecasts from its origins, and each sees only the rows before it."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.auto import Direct, Loop, forecaster

RNG = np.random.default_rng(0)
WAVES = np.sin(np.arange(900)[:, None] * [0.3, 0.7]) + 0.1 * RNG.normal(size=(900, 2))
KNOWN = RNG.normal(size=(900, 1))


def one_step(known=False):
    inputs = np.hstack([WAVES, KNOWN]) if known else WAVES
    reservoir = jaxrc.ESN(inputs.shape[1], 20, spectral_radius=0.5, key=jax.random.key(0))
    return jaxrc.fit(reservoir, inputs[:299], WAVES[1:300], readout=jaxrc.Ridge(1.0), washout=20)


def member(kind):
    if kind == "loop":
        return Loop(one_step(True), np.zeros(2), np.ones(2), -np.ones(2), np.ones(2))
    if kind in Direct.BASES:
        return Direct(kind, 5)
    joint = kind == "joint"
    reservoir = jaxrc.ESN(Direct.SIGNALS * (1 + joint), 20, leak=0.01, key=jax.random.key(0))
    parts = {"floor": np.full(2, 0.5), "thresholds": np.array([0.5])} if not joint else {}
    model = Direct("seasonal drift", 5, 12, 3, 2, joint, reservoir=reservoir, **parts)
    shape = 2 - joint, model.width(2, 1, 4), 4 * (1 + joint)
    return dataclasses.replace(model, weights=0.02 * RNG.normal(size=shape))


@pytest.mark.filterwarnings("ignore:The level of")  # These members were not fitted.
@pytest.mark.parametrize("kind", [*Direct.BASES, "shared", "joint", "loop"])
def test_an_origin_is_the_prediction_from_the_rows_before_it(kind):
    model = forecaster(WAVES[:50], 4, period=5, known=KNOWN[:50], budget=0).model
    model = dataclasses.replace(model, _members=(member(kind),))
    series = np.where(np.random.default_rng(1).random(WAVES.shape) < 0.1, np.nan, WAVES)
    series[:2], series[2, 0] = [np.nan, 1], 1
    found = jaxrc.backtest(model, series, 3, start=3, known=KNOWN)
    assert found.shape == (895, 3, 2)
    for end in (3, 4, 5, 6, 11, 13, 41, 511, 512, 513, 896):
        alone = model.predict(series[:end], KNOWN[: end + 4])
        np.testing.assert_allclose(found[end - 3], alone[:3], atol=1e-9)
    both = jaxrc.backtest(model, [series[:99], series], 3, start=3, stride=7, known=KNOWN)
    np.testing.assert_allclose(both[1], found[::7], atol=1e-9)


@pytest.mark.parametrize("known", [False, True])
def test_a_system_is_forecast_from_each_origin(known, dtype):
    model, beside = one_step(known), KNOWN if known else None
    inputs = np.hstack([WAVES, KNOWN]) if known else WAVES
    found = jaxrc.backtest(model, WAVES, 6, start=300, stride=11, known=beside)
    assert found.shape == (55, 6, 2)
    for k in (0, 33, 54):
        end = 300 + 11 * k
        alone = jaxrc.forecast(
            model, inputs[:end], 6, known=KNOWN[end : end + 6] if known else None
        )
        np.testing.assert_allclose(found[k], alone, atol=1e3 * np.finfo(dtype).eps)
    stacked = jaxrc.backtest(model, np.stack([inputs] * 2), 6, start=-600, stride=11)
    np.testing.assert_array_equal(stacked[1], found)


def test_a_system_is_backtested_under_transformations():
    model, series = one_step(), WAVES[:60]

    def total(series):
        return jaxrc.backtest(model, series, 3, start=50, stride=4).sum()

    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(total)))(series[None])
    step = 1e-6 * (np.arange(120).reshape(60, 2) == 2 * 53)
    assert value[0] == pytest.approx(total(series))
    assert gradient[0, 53, 0] == pytest.approx((total(series + step) - total(series - step)) / 2e-6)
    assert not gradient[0, 54:].any()


def test_a_systems_channels_are_found_by_name():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(np.hstack([KNOWN, WAVES]), pd.date_range("2020", periods=900), [*"kab"])
    reservoir = jaxrc.ESN(3, 20, spectral_radius=0.5, key=jax.random.key(0))
    model = jaxrc.fit(reservoir, frame[:299], frame[1:300][["b", "a"]], readout=jaxrc.Ridge(1.0))
    found = jaxrc.backtest(model, frame[100:][["a", "b"]], 4, start=-4, known=frame[["k"]])
    alone = jaxrc.forecast(model, frame[100:-4], 4, known=frame[["k"]])
    np.testing.assert_allclose(found[0], alone, atol=1e-12)


def test_bad_arguments_are_named():
    chosen = forecaster(WAVES[:50], 4, budget=0)
    late = np.where(np.arange(900)[:, None] < 9, np.nan, WAVES)
    for message, model, series, horizon, start in [
        ("pass its `.model`", chosen, WAVES, 4, 9),
        ("fitted for 4 steps", chosen.model, WAVES, 5, 9),
        ("`start` is 897, but `series` has 900 rows", chosen.model, WAVES, 4, 897),
        ("`start` is 0", one_step(), WAVES, 4, 0),
        ("only NaN before `start`", chosen.model, late, 4, 9),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jaxrc.backtest(model, series, horizon, start=start)
