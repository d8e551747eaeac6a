"""A forecaster's dates and names."""

import numpy as np
import pytest

import jaxrc
from jaxrc.auto import forecaster

pd = pytest.importorskip("pandas")


def dates(freq, start="2021-01-31", **options):
    return pd.date_range(start, periods=63, freq=freq, **options)


INDEXES = {
    "hours over a change of the clocks": (dates("h", "2021-03-27", tz="Europe/Paris"), 24),
    "days over a change of the clocks": (dates("D", tz="Europe/Paris"), 7),
    "quarter hours": (dates("15min"), 96),
    "business days": (dates("B"), 5),
    "weeks": (dates("W-WED"), 52),
    "month starts": (dates("MS"), 12),
    "month ends": (dates("ME"), 12),
    "mid-months": (dates(pd.DateOffset(months=1), "2021-01-15"), 12),
    "the 30th": (
        pd.Index([pd.Timestamp("2021-01-30") + pd.DateOffset(months=n) for n in range(63)]),
        12,
    ),
    "half months": (dates("SMS"), 24),
    "Monday to Saturday": (dates(pd.offsets.CDay(weekmask="1111110")), 6),
    "Sunday to Thursday": (dates(pd.offsets.CDay(weekmask="1111001")), 5),
    "quarters": (dates("QE"), 4),
    "years": (dates("YS", "1900"), 1),
    "periods": (pd.period_range("1949-01", periods=63, freq="M"), 12),
    "durations": (pd.timedelta_range(0, periods=63, freq="s"), 60),
}


@pytest.mark.parametrize("absent", [[], [1, 20, 21, 58]], ids=["whole", "gaps"])
@pytest.mark.parametrize("kind", INDEXES)
def test_dates_give_the_period_their_gaps_and_the_dates_that_follow(kind, absent):
    index, period = INDEXES[kind]
    ramp = pd.Series(np.arange(63.0), type(index)(list(index), name="when"), name="load")
    history = ramp[:60].drop(ramp.index[absent])
    model = forecaster(history, 3, budget=0).model
    found = model.predict(history)
    assert model.period == period and list(found.index) == list(index[60:])
    assert (found.name, found.index.name, model.names) == ("load", "when", ("load",))
    np.testing.assert_array_equal(
        found, model.predict(history.reindex(ramp.index[:60]).values)[:, 0]
    )
    assert list(model.predict(ramp[56:60]).index) == list(index[60:])


def test_a_logger_with_jitter_keeps_its_period():
    late = pd.to_timedelta(np.random.default_rng(0).uniform(-20, 20, 63), "s")
    series = pd.Series(np.arange(63.0), dates("h") + late)
    assert forecaster(series.drop(series.index[9]), 3, budget=0).model.period == 24


def test_dates_that_fall_are_refused_and_irregular_ones_warned_of():
    with pytest.raises(ValueError, match="go back in time"):
        forecaster(pd.Series(np.arange(63.0), dates("D")[::-1]), 3)
    irregular = pd.to_datetime(np.random.default_rng(0).exponential(1e5, 40).cumsum(), unit="s")
    with pytest.warns(UserWarning, match="no even step"):
        assert forecaster(pd.Series(np.arange(40.0), irregular), 3).model.period == 1


def test_columns_are_found_by_name_and_covariates_by_date():
    rng, index = np.random.default_rng(0), pd.date_range("2020", periods=130)
    known = pd.DataFrame(rng.normal(size=(130, 2)), index, ["price", "rain"])
    frame = pd.DataFrame({"a": 3 * known.price, "b": 50 - known.rain})[10:].drop(index[40])
    history, truth = frame[:-12], frame[-12:-10]
    model = forecaster(history, 2, known=known, budget=30).model
    assert (model.names, model.known_names) == (("a", "b"), ("price", "rain"))
    found = model.predict([history[["b", "a"]]], known[["rain", "price"]])[0]
    pd.testing.assert_frame_equal(found, truth[["b", "a"]], atol=0.05, check_freq=False)
    first = jaxrc.backtest(model, frame[["b", "a"]], 2, start=-12, known=known)[0]
    np.testing.assert_allclose(first, found[["a", "b"]])
    assert all(bound.index.equals(found.index) for bound in model.interval(history, known))
    with pytest.raises(ValueError, match="lacks 2020-04-29, a date of the forecast"):
        model.predict(history, known[:-11])


def test_a_plain_index_goes_on():
    series = pd.Series(np.arange(20.0), range(1900, 2000, 5))
    assert forecaster(series, 2).model.predict(series).to_dict() == {2000: 20, 2005: 21}
    for other in series.drop(1950), series.set_axis(series.index.astype(float)):
        assert list(forecaster(other, 2).model.predict(other).index) == [2000, 2005]


def test_a_history_of_another_step_is_warned_of():
    daily = pd.Series(np.arange(63.0), dates("D"))
    with pytest.warns(UserWarning, match="step by '7D', but the forecaster is fitted on .* 'D'"):
        forecaster(daily, 2).model.predict(daily[::7])
    with pytest.warns(UserWarning, match=r"`series\[1\]` step by '7D'"):
        forecaster([daily, daily[::7]], 2, budget=0)


def test_business_hours_and_a_skipped_midnight():
    assert forecaster(pd.Series(np.arange(63.0), dates("bh")), 2, budget=0).model.period == 8
    days = dates("D", "2024-07-09").tz_localize("America/Santiago", nonexistent="shift_forward")
    ramp = pd.Series(np.arange(63.0), days)
    assert list(forecaster(ramp[:60], 3, budget=0).model.predict(ramp[:60]).index) == list(
        days[60:]
    )


def weekly(index):
    return pd.Series(10.0 * index.day_of_week, index)


def test_a_closed_weekday_is_no_step_unless_another_series_is_open_on_it(tmp_path):
    always = weekly(dates("D"))
    shop = always[always.index.day_of_week < 6]
    jaxrc.save(tmp_path / "m", forecaster(shop[:36], 9, budget=0).model)
    model = jaxrc.load(tmp_path / "m")
    found = jaxrc.backtest(model, shop, 9, start=36, stride=9)
    np.testing.assert_allclose(found.ravel(), shop[36:], atol=1e-9)
    assert list(model.predict(shop[-15:-9]).index) == list(shop.index[-9:])

    both = forecaster([shop[:-6], always[:28]], 7, budget=0).model
    found = both.predict(shop[:-6]).reindex(shop.index[-6:])
    assert both.period == 7
    np.testing.assert_allclose(found, shop[-6:], atol=1e-9)


def test_absent_dates_are_warned_of_in_a_backtest_and_counted_in_mase():
    whole = weekly(dates("D")) + np.arange(63)
    gappy, model = whole.drop(whole.index[[10, 50]]), forecaster(whole, 3, budget=0).model
    jaxrc.backtest(model, gappy, 3, start=-9)
    with pytest.warns(UserWarning, match="do not line up with its rows"):
        jaxrc.backtest(model, gappy, 3, start=40)
    assert jaxrc.metrics.mase([0.0], [14.0], gappy, period=7) == pytest.approx(2)


def test_covariates_are_joined_by_number_and_over_holidays_but_not_across_zones_or_months():
    x = pd.Series(np.random.default_rng(0).normal(size=63))
    y = 10 * x
    model = forecaster(y[5:60], 3, known=x, budget=8).model
    pd.testing.assert_series_equal(model.predict(y[20:60], x), y[60:], atol=0.1)

    x.index = y.index = dates("B")
    with pytest.warns(UserWarning, match="lacks a value or a date of the forecast"):
        found = model.predict(y[:60], x.drop(x.index[61]))
    np.testing.assert_allclose(found, y.iloc[[60, 60, 62]], atol=0.1)
    with pytest.raises(ValueError, match="only one has a time zone"):
        model.predict(y[:60].tz_localize("Europe/Berlin"), x)
    with pytest.raises(ValueError, match="lacks 2021-02-01, a date of `series`"):
        forecaster(y.set_axis(dates("MS")), 3, known=x.set_axis(dates("ME")))


def test_a_long_frame_is_refused():
    long = pd.concat({name: weekly(dates("D")) for name in "ab"})
    with pytest.raises(ValueError, match="index of several levels"):
        forecaster(long, 3)
    assert forecaster([own.droplevel(0) for _, own in long.groupby(level=0)], 3).model.period == 7
