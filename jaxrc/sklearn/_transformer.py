"""A reservoir's states as features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._frames import Schema
from ..core import as_inputs, run
from ..training import as_sequences, bare_model
from ._base import FLOATS, ESNEstimator, as_result, starting_at


@dataclass(repr=False, eq=False)
class ESNTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ESNEstimator):
    """Turns each row, which is a step in time, into the state of an echo state network.

    Args:
        size: Neurons.
        spectral_radius: Largest absolute eigenvalue of the recurrent weights.
        leak: In (0, 1], one number or one for each neuron; 1 is no leak.
        input_scale: Bounds the input weights: one number, or one for each column.
        bias_scale: Bounds the biases.
        degree: Links into each neuron.
        activation: "tanh", "sigmoid", "relu", "softplus" or "identity".
        standardize: Whether columns are scaled to mean 0 and variance 1 over the training rows.
        start: The state in which every call after `fit` begins: "zero", or the "last" one of the
            training rows, for rows that follow them. No such call changes the estimator.
        dtype: float32 or float64, whatever JAX's setting; `None` follows that setting.
        random_state: An integer gives the weights of `jax.random.key(random_state)`. A NumPy
            `RandomState` draws that integer, and `None` draws it from NumPy's global one.

    Attributes:
        model_: The `jaxrc.Model` whose outputs `transform` returns.
        dtype_: The precision in which it computes.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the network, and find the scaling of `X`, which is `(time, channels)`."""
        with self._begin_fit(X):
            X, model = self._prepare(X)
            self.model_ = self._started(model, X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Fit, and return the states of the training rows, which always begin at zero."""
        with self._begin_fit(X):
            X, model = self._prepare(X)
            last, states = run(model, as_inputs(model, X))
            states = as_result(states, X.dtype)
            self.model_ = model if self.start == "zero" else starting_at(model, last)
        return states

    def transform(self, X: Any) -> np.ndarray:
        """The state after each row, `(time, size)`."""
        return self._run(X)

    def _prepare(self, X: Any) -> tuple[np.ndarray, Any]:
        X = validate_data(self, X, dtype=FLOATS)  # pyright: ignore[reportArgumentType]
        data = as_sequences(X, X.shape[1], self.dtype_, Schema()).data
        return X, bare_model(self._draw(X.shape[1]), data, bool(self.standardize))

    @property
    def _n_features_out(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.model_.output_size

    def __sklearn_tags__(self) -> Tags:
        tags: Any = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
