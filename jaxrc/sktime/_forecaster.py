"""The forecaster. sktime converts the data, and runs it over panels and hierarchies."""

from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sktime.datatypes import update_data
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

from ..auto import forecaster


class ReservoirForecaster(BaseForecaster):
    """Chooses among naive forecasts and ridge regressions on lags and reservoirs, by backtests.

    `fit` needs `fh`, whose furthest step is the horizon. `X` holds covariates that are known in
    advance. `update(y, update_params=False)` only lengthens the history, and takes no fit.

    Args:
        sp: The rows of a season. `None` takes a day, a week or a year from the dates, if any.
        budget: The most candidates of each kind to try, as in `auto.forecaster`.
        random_state: Draws the reservoirs: a seed, a `RandomState`, or `None` for NumPy's own.

    Attributes:
        selection_: The `Selection`, with the baselines and the jaxrc model to save.

    Examples:
        >>> import pandas as pd
        >>> from jaxrc.sktime import ReservoirForecaster
        >>> quarters = pd.period_range("2015Q1", periods=40, freq="Q")
        >>> sales = pd.Series([3.0, 5, 4, 9] * 10, quarters)
        >>> ReservoirForecaster().fit(sales, fh=[1, 4]).predict().tolist()
        [3.0, 9.0]
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "jaxrc",
        "maintainers": "jaxrc",
        "y_inner_mtype": "pd.DataFrame",
        "capability:multivariate": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": False,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    _history: Any
    _covariates: Any

    def __init__(self, sp: int | None = None, budget: int = 64, random_state: Any = 0) -> None:
        self.sp, self.budget, self.random_state = sp, budget, random_state
        super().__init__()

    def _fit(self, y: Any, X: Any, fh: Any) -> "ReservoirForecaster":
        self._history, self._covariates = y.copy(), None if X is None else X.copy()
        self._choose(int(self._steps(fh).max()))
        return self

    def _update(self, y: Any, X: Any = None, update_params: bool = True) -> "ReservoirForecaster":
        self._history = update_data(self._history, y.copy())
        if self._covariates is not None:
            self._covariates = update_data(self._covariates, X)
        if update_params:
            self._choose(self.selection_.model.horizon)
        return self

    def _predict(self, fh: Any, X: Any) -> pd.DataFrame:
        return self._at(fh, self.selection_.model.predict(*self._inputs(fh, X)))

    def _predict_interval(self, fh: Any, X: Any, coverage: list[float]) -> pd.DataFrame:  # pyright: ignore
        model, inputs, bounds = self.selection_.model, self._inputs(fh, X), []
        for level in coverage:
            # sktime asks for the median as an interval of no width.
            bounds += model.interval(*inputs, level) if level else [model.predict(*inputs)] * 2
        values = np.stack([self._at(fh, bound) for bound in bounds], axis=2)
        columns = self._get_columns(method="predict_interval", coverage=coverage)
        index = fh.to_absolute_index(self.cutoff)
        return pd.DataFrame(values.reshape(len(index), -1), index, columns)

    def _choose(self, horizon: int) -> None:
        seed = check_random_state(self.random_state).randint(2**31)
        history, known = self._past(self._covariates)
        options = {"period": self.sp, "budget": self.budget, "key": jax.random.key(seed)}
        self.selection_ = forecaster(history, horizon, known=known, **options)

    def _past(self, covariates: Any) -> tuple[Any, Any]:
        """The rows up to the cutoff, which an update may have moved back."""
        history = self._history.loc[: self.cutoff[0]]  # pyright: ignore[reportOptionalSubscript]
        if history.index.dtype.kind in "iu":
            history = history.reindex(range(history.index[0], history.index[-1] + 1))
        known = None if covariates is None else covariates.reindex(history.index).to_numpy(float)
        return history, known

    def _inputs(self, fh: Any, X: Any) -> tuple[Any, Any]:
        if self._covariates is None:
            return self._past(None)
        covariates: Any = update_data(self._covariates, X)
        covariates = covariates[self._covariates.columns]
        steps = ForecastingHorizon(range(1, self.selection_.model.horizon + 1), freq=self.cutoff)
        future, wanted = steps.to_absolute_index(self.cutoff), fh.to_absolute_index(self.cutoff)
        if len(absent := wanted.difference(covariates.index)):
            raise ValueError(f"The fit had `X`, so a forecast needs it too; it lacks {absent[0]}.")
        history, past = self._past(covariates)
        # Steps that `fh` leaves out need not be in `X`.
        return history, np.vstack([past, covariates.reindex(future, method="ffill")])

    def _steps(self, fh: Any) -> np.ndarray:
        return fh.to_relative(self.cutoff).to_numpy().astype(int)

    def _at(self, fh: Any, forecast: Any) -> pd.DataFrame:
        rows = forecast.to_numpy()[self._steps(fh) - 1]
        return pd.DataFrame(rows, fh.to_absolute_index(self.cutoff), self._history.columns)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> Any:
        """Two quick settings, for sktime's checks."""
        return [{"budget": 2}, {"sp": 3, "budget": 0, "random_state": 1}]
