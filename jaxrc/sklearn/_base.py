"""What the estimators share: a network drawn from their parameters, and its precision."""

import numbers
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import equinox as eqx
import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import as_dtype
from .._frames import Spacing, conform
from ..core import as_inputs, run
from ..families import ESN, Model

FLOATS = [np.float64, np.float32]
_ACTIVATIONS = ("tanh", "sigmoid", "relu", "softplus", "identity")


@dataclass(repr=False, eq=False)
class ESNEstimator(BaseEstimator):
    """The parameters that `ESNTransformer` describes, stored as they are given."""

    size: int = 100
    _: KW_ONLY
    spectral_radius: float = 0.9
    leak: Any = 1.0
    input_scale: Any = 0.5
    bias_scale: float = 0.5
    degree: int = 10
    activation: str = "tanh"
    standardize: bool = True
    start: str = "zero"
    dtype: Any = None
    random_state: Any = 0
    model_: Any = field(init=False)
    dtype_: np.dtype = field(init=False)

    def _begin_fit(self, X: Any) -> Any:
        """Forget any earlier fit, and give the context in which this one runs."""
        vars(self).pop("model_", None)
        require_choice("activation", self.activation, _ACTIVATIONS)
        require_choice("start", self.start, ("zero", "last"))
        if self.standardize not in (True, False):
            raise ValueError(f"`standardize` must be True or False, not {self.standardize!r:.80}.")
        self._check_times(X)
        with jax.enable_x64(self.dtype is not None or jax.config.values["jax_enable_x64"]):
            self.dtype_ = as_dtype(self.dtype)
        return self._precision()

    def _check_times(self, X: Any) -> None:
        # The rows of a table of whole sequences are not steps.
        if getattr(self, "representation", "steps") == "steps" or isinstance(X, list):
            conform("X", X, None, Spacing.EVEN)

    def _precision(self) -> Any:
        # Set for this thread and this call alone. A search's worker processes start in float32.
        return jax.enable_x64(bool(self.dtype_ == np.float64))

    def _draw(self, channels: int) -> ESN:
        seed, generator = self.random_state, check_random_state(self.random_state)
        if not isinstance(seed, numbers.Integral):
            seed = generator.randint(2**31 - 1)
        return ESN(
            channels,
            self.size,
            key=jax.random.key(np.uint32(seed)),  # pyright: ignore[reportArgumentType]
            spectral_radius=self.spectral_radius,
            leak=self.leak,
            input_scale=self.input_scale,
            bias_scale=self.bias_scale,
            degree=self.degree,
            activation=getattr(jax.nn, self.activation),
        )

    def _started(self, model: Model, X: np.ndarray) -> Model:
        """A model that was fitted on `X`, at the state from which it is to predict."""
        return model if self.start == "zero" else starting_at(model, model.run(X)[0])

    def _rows(self, X: Any) -> np.ndarray:
        """`X` for a fitted estimator, with the columns that it was fitted on."""
        check_is_fitted(self)
        self._check_times(X)
        return validate_data(self, X, dtype=FLOATS, reset=False)  # pyright: ignore

    def _run(self, X: Any, least: Any = np.float32) -> np.ndarray:
        """The outputs in the precision of `X`, or in `least` if that is finer."""
        X = self._rows(X)
        with self._precision():
            outputs = run(self.model_, as_inputs(self.model_, X))[1]
            return as_result(outputs, np.promote_types(X.dtype, least))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Raise unless a parameter is one of these strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}, but is {value!r:.80}.")


def starting_at(model: Model, state: Any) -> Model:
    """The model with another initial state."""
    return eqx.tree_at(lambda m: m.reservoir.x0, model, state, is_leaf=lambda leaf: leaf is None)


def as_result(outputs: Any, dtype: np.dtype) -> np.ndarray:
    """A model's outputs as a writable NumPy array."""
    outputs = np.array(outputs, dtype)
    if not (finite := np.isfinite(outputs).all(1)).all():
        raise ValueError(
            f"The network reached NaN or infinity at row {finite.argmin()} of `X`; lower "
            '`spectral_radius` or `input_scale`, or use `activation="tanh"`.'
        )
    return outputs
