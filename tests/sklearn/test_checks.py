"""scikit-learn's own checks of estimators."""

import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxrc.sklearn import ESNClassifier, ESNRegressor, ESNTransformer

pytestmark = pytest.mark.manual

OF_STEPS = [ESNRegressor(), ESNClassifier(), ESNTransformer()]
ASSUME_INDEPENDENT_ROWS = {
    "check_methods_sample_order_invariance": "Shuffled rows give each row another past",
    "check_methods_subset_invariance": "A row that is passed alone has lost its past",
}


def excused(estimator):
    whole = getattr(estimator, "representation", "steps") != "steps"
    return {} if whole else ASSUME_INDEPENDENT_ROWS


@parametrize_with_checks([*OF_STEPS, ESNClassifier(representation="mean")])
def test_check(estimator, check):
    if getattr(check.func, "__name__", None) not in excused(estimator):
        check(estimator)
        return
    with pytest.raises(AssertionError, match="is not invariant"):
        check(estimator)
    # Memory is the only cause: the same estimator passes without its recurrent weights.
    check(clone(estimator).set_params(spectral_radius=0.0))
