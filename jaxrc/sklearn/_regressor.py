"""Regression at every step of a series."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..families import Model
from ..readouts import Ridge
from ..training import fit
from ._base import FLOATS, ESNEstimator


@dataclass(kw_only=True, repr=False, eq=False)
class ESNRegressor(MultiOutputMixin, RegressorMixin, ESNEstimator):
    """An echo state network with a ridge readout. Rows are consecutive steps in time.

    It takes the parameters of `ESNTransformer`, and these.

    Args:
        penalty: The ridge penalty, which scikit-learn's `Ridge` calls `alpha`.
        washout: Rows at the start of the training data that drive the network but are not fitted.

    Attributes:
        model_: The `jaxrc.Model` whose outputs `predict` returns. It has the names of the columns
            if `X` had them.
        dtype_: The precision in which it computes.
    """

    penalty: float = 1e-6
    washout: int = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the readout to `y`, `(time,)` or `(time, outputs)`, from a state of zero."""
        with self._begin_fit(X):
            options: Any = {"dtype": FLOATS, "multi_output": True, "y_numeric": True}
            X, targets = validate_data(self, X, y, **options)
            model = fit(
                self._draw(X.shape[1]),
                X,
                targets,
                readout=Ridge(self.penalty),
                washout=self.washout,
                standardize=self.standardize,
            )
            self._flat = np.ndim(targets) == 1
            self.model_ = self._named(self._started(model, X), y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The output at each row, which depends on that row and those before it."""
        check_is_fitted(self)
        outputs = self._run(X, self.dtype_)
        return outputs[:, 0] if self._flat else outputs

    def _named(self, model: Model, y: Any) -> Model:
        """The model with the names of its columns, where those of `X` tell them apart."""
        inputs = getattr(self, "feature_names_in_", ())
        if len(set(inputs)) < model.input_size:
            return model
        outputs = list(getattr(y, "columns", [getattr(y, "name", None)]))
        if len({name for name in outputs if isinstance(name, str)}) < model.output_size:
            outputs = [f"y{i}" for i in range(model.output_size)]
        return model.with_names(inputs, outputs)
