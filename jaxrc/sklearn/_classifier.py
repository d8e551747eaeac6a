"""Classification of the steps of a series, or of whole sequences."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import shape_series
from ..core import warn_if_transposed
from ..readouts import Ridge
from ..training import fit_classifier
from ._base import FLOATS, ESNEstimator, require_choice

_REPRESENTATIONS = ("steps", "mean", "last", "model_space", "pooled")


@dataclass(kw_only=True, repr=False, eq=False)
class ESNClassifier(ClassifierMixin, ESNEstimator):
    """An echo state network that labels each step of a series, or whole sequences.

    It takes the parameters of `ESNTransformer`, and these.

    Args:
        representation: With "steps", rows are consecutive steps in time, and each has a label.
            With "mean", "last", "model_space" or "pooled", as for `jaxrc.fit_classifier`, each
            sample is a sequence that starts from zero. `X` is then a list of `(time, channels)`
            arrays, a stack `(samples, time, channels)`, or for one channel `(samples, time)`.
        penalty: The ridge penalty, which scikit-learn's `Ridge` calls `alpha`. `None` is the
            default of `jaxrc.fit_classifier`, which does not depend on the features' scale.
        washout: Steps at the start of the training rows, or of every sequence, that are not used.

    Attributes:
        classes_: The labels, sorted.
        model_: The `jaxrc.Classifier` that gives the probabilities.
        dtype_: The precision in which it computes.
    """

    representation: str = "steps"
    penalty: float | None = None
    washout: int = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the readout and the probabilities' temperature to one label for each sample."""
        with self._begin_fit(X):
            inputs, channels, y = self._examples(X, y)
            check_classification_targets(y)
            self.classes_ = np.unique(y)
            if len(self.classes_) < 2:
                raise ValueError(f"`y` holds only one class, {y[0]}, expected at least two.")
            fitted = fit_classifier(
                self._draw(channels),
                inputs,
                y,
                representation=self.representation,
                readout=None if self.penalty is None else Ridge(self.penalty),
                washout=self.washout,
                standardize=self.standardize,
                classes=self.classes_,
            )
            self.model_ = fitted.with_model(self._started(fitted.model, inputs))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each sample."""
        check_is_fitted(self)
        if self.model_.representation == "steps":
            X = self._rows(X)
        elif (sequences := self._sequences(X, reset=False)) is not None:
            self._check_times(X)
            X = sequences
        elif self._tabular:
            X = self._rows(X)[..., None]
        elif self.n_features_in_ == 1 and np.ndim(X) == 2 and np.shape(X)[1] > 1:
            # Some of the sequences, such as a fold's, may happen to be equally long.
            X = np.asarray(X)[..., None]
        else:
            raise ValueError(
                "`X` is not a list of arrays or a stack (samples, time, channels), as it was in "
                "`fit`; for one sequence, pass `[X]`."
            )
        with self._precision():
            probabilities = np.array(self.model_.predict_proba(X), np.float64)
        # scikit-learn's metrics want sums of 1 to the precision of the array.
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each sample."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _examples(self, X: Any, y: Any) -> tuple[Any, int, np.ndarray]:
        """The inputs of `fit_classifier`, their number of channels, and the labels."""
        require_choice("representation", self.representation, _REPRESENTATIONS)
        by_step = self.representation == "steps"
        if not by_step and self.start != "zero":
            raise ValueError(
                f'`start` is {self.start!r}, but whole sequences all start from "zero"; leave it '
                'out, or pass representation="steps".'
            )
        sequences = _as_sequences(X)
        # For steps, a list of vectors is the rows of a table.
        self._tabular = sequences is None or (by_step and np.ndim(sequences[0]) == 1)
        if sequences is None or self._tabular:
            X, y = validate_data(self, X, y, dtype=FLOATS)  # pyright: ignore[reportArgumentType]
            return (X, X.shape[1], y) if by_step else (X[..., None], 1, y)
        if by_step:
            raise ValueError(
                '`X` holds several sequences, but with representation="steps" it is one series, '
                '(time, channels). To label whole sequences, pass representation="mean".'
            )
        y, sequences = validate_data(self, y=y), self._sequences(X, reset=True)
        self.n_features_in_ = shape_series("X[0]", sequences[0]).shape[1]
        if (steps := max(map(len, sequences))) > 1:
            warn_if_transposed("X", steps, self.n_features_in_, 4)
        return sequences, self.n_features_in_, y  # pyright: ignore[reportReturnType]

    def _sequences(self, X: Any, reset: bool) -> Any:
        """As `_as_sequences`, as arrays. Data frames must all have the columns of the first."""
        if not isinstance(sequences := _as_sequences(X), list):
            return sequences
        for place, frame in enumerate(one for one in sequences if hasattr(one, "columns")):
            validate_data(self, frame, skip_check_array=True, reset=reset and place == 0)
        return list(map(np.asarray, sequences))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = self.representation != "steps"
        return tags


def _as_sequences(X: Any) -> Any:
    """A stack or a list of sequences, or `None` for a table, as lists of as many numbers are."""
    if getattr(X, "ndim", 0) == 1 and X.dtype == object:
        X = list(X)
    if isinstance(X, list | tuple) and X:
        plain = isinstance(X[0], list | tuple) and np.ndim(X[0]) == 1
        table = np.ndim(X[0]) == 0 or (plain and len(set(map(np.shape, X))) == 1)
        return None if table else list(X)
    return X if getattr(X, "ndim", 0) == 3 and len(X) else None
