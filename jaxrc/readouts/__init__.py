"""Estimators that fit a readout. The public names are exported from `jaxrc` itself."""

from ._base import AbstractEstimator, as_estimator
from ._constrained import ConstrainedLeastSquares
from ._cv import RidgeCV
from ._held import Held, is_wide, wide_numbers
from ._kernel import KernelRidge, RidgeBySVD
from ._loo import (
    RelativeRidge,
    choose_penalty,
    feature_scaling,
    kernel_spectrum,
    leave_one_out,
    unscaled,
)
from ._loss import Loss, as_loss, at_scale, has_diverged, row_losses, suits, warn_if_blunt
from ._online import LMS, RLS
from ._optax import OptaxReadout, as_optimizer, descend
from ._path import VALUES_AT_ONCE, RegularizationPath, at_value, map_values, path_parameter
from ._representer import Representer
from ._ridge import Ridge
