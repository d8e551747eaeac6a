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


def test_a_history_of_another_step_is_warned_of():
    daily = pd.Series(np.arange(63.0), dates("D"))
    with pytest.warns(UserWarning, match="step by '7D', but the forecaster was fitted on .* 'D'"):
        forecaster(daily, 2).model.predict(daily[::7])
