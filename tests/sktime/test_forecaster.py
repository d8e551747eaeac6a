"""The sktime forecaster: sktime's own checks, and its answers beside closed forms."""

import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.base import ForecastingHorizon
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.transformations.hierarchical.aggregate import Aggregator
from sktime.utils import check_estimator

from jaxrc.sktime import ReservoirForecaster

pytestmark = pytest.mark.manual

MONTHS = pd.period_range("2010-01", periods=130, freq="M")
RNG = np.random.default_rng(0)
SEASON = np.resize(RNG.uniform(5, 15, 12), 130)


@pytest.mark.filterwarnings("ignore::UserWarning:sktime")
def test_sktimes_own_checks():
    results = check_estimator(ReservoirForecaster, raise_exceptions=True, verbose=False)
    assert len(results) > 500 and set(results.values()) == {"PASSED"}


@pytest.mark.parametrize("index", [MONTHS, MONTHS.to_timestamp(), pd.RangeIndex(7, 137)])
def test_each_step_of_a_sparse_horizon_gets_its_own_row_also_after_an_update(index):
    y = pd.Series(SEASON + np.arange(130), index, name="sales")
    model = ReservoirForecaster(sp=12, budget=2).fit(y.iloc[:100], fh=[2, 7])
    assert model.predict().to_dict() == pytest.approx(y.iloc[[101, 106]].to_dict())
    chosen = model.selection_
    model.update(y.iloc[100:111], update_params=False)
    assert model.selection_ is chosen
    np.testing.assert_allclose(model.predict(), y.iloc[[112, 117]])


def test_covariates_act_at_their_own_dates():
    X = pd.DataFrame({"price": RNG.normal(size=130), "other": RNG.normal(size=130)}, MONTHS)
    y = 20 - 3 * X["price"] + 0.01 * RNG.normal(size=130)
    fh = ForecastingHorizon(MONTHS[[121, 124]], is_relative=False)
    model = ReservoirForecaster(budget=8).fit(y.iloc[:120], X.iloc[:120], fh)
    for future in (X.iloc[120:, ::-1], X.iloc[[121, 124]]):
        np.testing.assert_allclose(model.predict(X=future), y.iloc[[121, 124]], atol=0.3)
    with pytest.raises(ValueError, match="needs it too; it lacks 2020-02"):
        model.predict()


def test_the_intervals_of_noise_are_its_quantiles_in_each_channel():
    y = pd.DataFrame(RNG.normal([0, 500], [1, 10], (2000, 2)), columns=["a", "b"])
    model = ReservoirForecaster(budget=0).fit(y, fh=[1, 2])
    found = model.predict_quantiles(alpha=[0.05, 0.5, 0.95])
    for name, (mean, deviation) in {"a": (0, 1), "b": (500, 10)}.items():
        np.testing.assert_allclose(
            (found[name] - mean) / deviation, [[-1.645, 0, 1.645]] * 2, atol=0.4
        )


@pytest.mark.filterwarnings("ignore::UserWarning:sktime")
def test_a_hierarchy_is_reconciled():
    index = pd.MultiIndex.from_product([["north", "south"], MONTHS], names=["shop", "month"])
    y = pd.DataFrame({"sales": np.r_[SEASON, 2 * SEASON[::-1]]}, index)
    past = Aggregator().fit_transform(y[index.get_level_values(1) < MONTHS[120]])
    model = ReconcilerForecaster(ReservoirForecaster(budget=0), method="ols").fit(past, fh=[1, 2])
    total = (SEASON + 2 * SEASON[::-1])[120:122]
    np.testing.assert_allclose(model.predict().loc["__total", "sales"], total)
