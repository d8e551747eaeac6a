"""Echo state networks as scikit-learn estimators. They need the `sklearn` extra."""

from .._extras import needs_extra as _needs_extra

with _needs_extra("sklearn", "scikit-learn", "`jaxrc.sklearn`"):
    from ._classifier import ESNClassifier
    from ._regressor import ESNRegressor
    from ._transformer import ESNTransformer

__all__ = ["ESNClassifier", "ESNRegressor", "ESNTransformer"]
