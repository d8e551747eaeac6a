"""Which estimator fits the readouts of a reduction's candidates."""

from typing import Any

import numpy as np

from ..core import AbstractSystem, LinearReadout
from ..families import Model, Parallel, VolterraKernel
from ..readouts import AbstractEstimator, Ridge, RidgeCV, as_estimator, as_loss
from ._validator import Validator

_FOLDS = 5


def choose_estimator(
    model: AbstractSystem, readout: Any, needed: bool, imitating: bool
) -> AbstractEstimator | None:
    """The user's estimator or the default. `None` keeps the model's readout, if it has one."""
    if readout is None:
        if not (needed and isinstance(model, Model)):
            return None
        if (penalty := _penalty(model.readout)) is None:
            return None
        if isinstance(model.reservoir, VolterraKernel):
            # Its penalty is on the kernel's norm, and would be far stronger on the kernel's values.
            return Ridge(0)
        # A model's own outputs are already shrunk, and a strong penalty would shrink them again.
        return Ridge(min(penalty, float(Ridge().penalty)) if imitating else penalty)
    readout = as_estimator(readout)
    if not isinstance(model, Model):
        raise ValueError(
            f"`readout` is given, but `model` is a {type(model).__name__}, which has no readout to "
            "refit; pass what `fit` returns, or leave `readout` out."
        )
    if getattr(readout, "loss", None) is as_loss("logistic"):
        raise ValueError(
            "`readout` has the logistic loss, whose logits an NRMSE cannot compare with labels. "
            "Leave out `readout` and `targets`: the reduced model then keeps the logits."
        )
    return readout


def settle_penalty(validator: Validator, reservoir: AbstractSystem) -> Validator:
    """`validator` with a penalty cross-validated on the training rows, if it has none.

    Readouts learnt step by step record a penalty of zero, though stopping early restrained them.
    """
    ridge, rows = validator.estimator, validator.data.training.sum()
    if not isinstance(ridge, Ridge) or float(ridge.penalty) > 0 or rows < 2 * _FOLDS:
        return validator
    chooser = RidgeCV([0, *np.logspace(-14, 4, 19)], folds=_FOLDS)
    penalty = _penalty(validator._replace(estimator=chooser, horizon=None).examine(reservoir)[1])
    return validator if penalty is None else validator._replace(estimator=Ridge(penalty))


def _penalty(readout: AbstractSystem | None) -> float | None:
    """That of a linear readout, or the median of those of a `Parallel`'s groups."""
    if isinstance(readout, Parallel) and isinstance(readout.local, LinearReadout):
        return float(np.median(np.asarray(readout.local.penalty)))
    return float(readout.penalty) if isinstance(readout, LinearReadout) else None
