"""Ridge penalties that do not depend on the scale of the features.

The functions compute in NumPy unless they are given a tracer, so a direct call compiles nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._blas import one_blas_thread
from .._checks import ROUNDING
from .._padding import namespace, stop_gradient, to_device
from .._status import Status
from ..core import IGNORED, LinearReadout, Scaling, as_scaling
from ._base import AbstractEstimator
from ._ridge import Ridge
from ._spectral import Spectrum

# As shares of the mean eigenvalue of the rows' kernel matrix.
_PENALTIES = np.logspace(-6, 2, 17)
# No feature is magnified by more than this beyond the typical one.
_MOST_GAIN = 1e3


class LeaveOneOut(NamedTuple):
    """Ridge regression with an intercept, at the penalty that best predicts each row left out."""

    penalty: Float[Any, ""]
    predictions: Float[Any, "rows outputs"]
    """Of each row, by the fit to all others."""
    coefficients: Float[Any, "rows outputs"]
    """Those of the dual form, in the fit to all rows."""


def leave_one_out(
    values: Float[Any, " rank"],
    vectors: Float[Any, "rows rank"],
    y: Float[Any, "rows outputs"],
    used: Bool[Any, " rows"],
    unit: Any,
    shares: np.ndarray = _PENALTIES,
) -> LeaveOneOut:
    """From the eigenpairs of the centred rows' kernel matrix, at penalties of `shares * unit`.

    A row's residual, over one minus its leverage, is its error when it is left out.
    """
    xp, count = namespace(values, y, used), used.sum(dtype=values.dtype)
    centred = xp.where(used[:, None], y - xp.where(used[:, None], y, 0).sum(0)[None] / count, 0)
    penalties = shares.astype(values.dtype) * xp.where(unit > 0, unit, 1)
    kept = values[None] / (values[None] + penalties[:, None])
    residuals = centred[None] - vectors @ (kept[..., None] * (vectors.T @ centred)[None])
    spare = xp.maximum(1 - 1 / count - kept @ (vectors**2).T, xp.finfo(values.dtype).eps)
    errors = xp.where(used[None, :, None], residuals / spare[..., None], 0)
    # The strongest penalty among those that rounding cannot tell from the best.
    losses = (errors**2).sum((1, 2))
    best = len(shares) - 1 - (losses <= (1 + 1e-4) * losses.min())[::-1].argmax()
    return LeaveOneOut(penalties[best], y - errors[best], residuals[best] / penalties[best])


def kernel_spectrum(
    kernel: Float[np.ndarray, "rows rows"],
) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows rows"]]:
    """The eigenpairs of a kernel matrix, once its rows' mean is removed, in float64."""
    means = kernel.mean(0, dtype=np.float64)
    values, vectors = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
    return np.maximum(values, 0), vectors


def choose_penalty(
    x: Float[Any, "rows features"], y: Float[Any, "rows outputs"], used: Bool[Any, " rows"]
) -> Float[Any, ""]:
    """The penalty of `Ridge` with the least leave-one-out error on the rows that are `used`."""
    x, y = stop_gradient((x, y))
    if (xp := namespace(x, y, used)) is np:
        x, y, used = x[used].astype(np.float64), y[used], used[used]
    mean = xp.where(used[:, None], x, 0).sum(0) / used.sum(dtype=x.dtype)
    x = xp.where(used[:, None], x - mean[None], 0)
    if xp is jnp:
        spectrum = Spectrum.of(x)
        values, vectors = spectrum.values[:, 0] ** 2, spectrum.left
    elif not np.isfinite(x).all():
        return np.ones(())  # The fit will tell of it.
    else:
        with one_blas_thread():
            if x.shape[1] >= len(x):
                values, vectors = kernel_spectrum(x @ x.T)
            else:
                vectors, roots, _ = np.linalg.svd(x, full_matrices=False)
                values = roots**2
    return leave_one_out(values, vectors, y, used, values.sum() / used.sum(dtype=x.dtype)).penalty


def feature_scaling(x: Float[Any, "rows features"], used: Bool[Any, " rows"]) -> Scaling:
    """To mean 0 and variance 1 over the `used` rows. A feature that never varies is ignored."""
    xp, count = namespace(x, used), used.sum(dtype=x.dtype)
    rows = x[used] if xp is np else xp.where(used[:, None], x, 0)
    with np.errstate(all="ignore"):
        size = stop_gradient(xp.maximum(rows.max(0), -rows.min(0)))
        size = xp.where(size > 0, size, 1)
        # From one of the rows, so that a constant feature's mean is exact.
        first = xp.asarray(x)[used.argmax()] / size
        unit = rows / size[None] - first[None]
        unit = unit if xp is np else xp.where(used[:, None], unit, 0)
        mean = unit.sum(0) / count
        variance = xp.einsum("ij,ij->j", unit, unit) / count - mean**2
        varies = variance > ROUNDING[x.dtype] ** 2
        deviation = size * xp.sqrt(xp.where(varies, variance, 1))
        least = xp.median(xp.where(varies, deviation, 0)) / _MOST_GAIN
        scale = xp.where(varies, xp.maximum(deviation, least), IGNORED)
        return as_scaling(size * (first + mean), scale, x.dtype)


def unscaled(readout: LinearReadout, scaling: Scaling) -> LinearReadout:
    """The readout of the features themselves, from one of the features after `scaling`."""
    xp = namespace(readout, scaling)
    wide = np.float64 if xp is np else scaling.scale.dtype
    weights, intercept, shift, scale = (
        xp.asarray(a, wide)
        for a in (readout.weights, readout.intercept, scaling.shift, scaling.scale)
    )
    weights, dtype = (
        xp.where(scale[:, None] == IGNORED, 0, weights / scale[:, None]),
        scaling.scale.dtype,
    )
    parts = weights, intercept - (shift[:, None] * weights).sum(0), readout.penalty
    return LinearReadout(*(to_device(a, dtype) for a in parts))


class RelativeRidge(Ridge):
    """`Ridge` whose penalty is in units of the features' mean variance, from a first pass."""

    def __init__(self, penalty: float) -> None:
        super().__init__(penalty)

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> AbstractEstimator:
        variance = stream(_Variance())[0]
        xp = namespace(variance, self)
        return Ridge(xp.asarray(self.penalty) * xp.asarray(variance)).plan(
            features, weight, stream, outputs
        )


class _Variance(AbstractEstimator):
    """Finishes with the mean of the features' variances, or 1 if there is none."""

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> Any:
        return jnp.zeros((), dtype), jnp.zeros(features, dtype), jnp.zeros((), dtype)

    def update(self, carry: Any, x: Array, y: Array, weight: Array, index: Array) -> Any:
        (seen, mean, squares), new, used = carry, weight.sum(), weight[:, None] > 0
        own = (weight[:, None] * jnp.where(used, x, 0)).sum(0) / jnp.where(new > 0, new, 1)
        share = new / jnp.where(new > 0, seen + new, 1)
        squares += jnp.sum(weight[:, None] * jnp.where(used, x - own[None], 0) ** 2)
        squares += seen * share * jnp.sum((own - mean) ** 2)
        return seen + new, mean + share * (own - mean), squares

    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[Array, Int[Array, ""]]:
        seen, mean, squares = carry
        variance = squares / jnp.maximum(seen, 1) / len(mean)
        valid = jnp.isfinite(variance) & (variance > 0)
        return jnp.where(valid, variance, 1), jnp.int32(Status.SUCCESS)
