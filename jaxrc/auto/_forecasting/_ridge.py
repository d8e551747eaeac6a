"""The weights of a `Direct` forecast: by ridge regression on all steps, or on one and iterated.

Each number of lags and each horizon is a problem of another shape, whose program would take a
hundred times longer to compile than NumPy takes to solve it. So the sums are NumPy's, in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from ._direct import Direct, Features, Origins
from ._transforms import Transforms

Weights = Float[np.ndarray, "*regimes features outputs"]
Path = Callable[[float], Weights | None]
"""The weights at a penalty, or `None` if their forecast would explode."""

_OUTLIER, _LEAST_RESIDUAL = 3, 0.3


def fit_path(
    model: Direct, data: Transforms, origins: Origins, recursive: bool, pilot: Weights | None = None
) -> Path:
    """One pass over the windows at these origins, and one decomposition for all penalties.

    With the weights of a `pilot` fit it is a step of iteratively reweighted least squares, towards
    the least absolute errors.
    """
    panel, regimes = data.panel, 1 if model.thresholds is None else len(model.thresholds) + 1
    steps, channels = 1 if recursive else panel.horizon, panel.values.shape[1]
    width = model.width(channels, data.known.shape[1], steps)
    whole = model.width(channels, data.known.shape[1], panel.horizon)
    gram = np.zeros((regimes, width, width))
    cross = np.zeros((regimes, width, steps * (channels if model.joint else 1)))
    total, count = np.zeros(regimes), np.zeros(regimes)
    for own, features in model.blocks(data, origins, steps):
        targets, weight = _targets(model, data, own, features, pilot)
        for k in np.unique(features.regime):
            rows = (features.regime == k) & (weight > 0)
            root = np.sqrt(weight[rows, None])
            x = root * features.rows[rows]
            gram[k] += x.T @ x
            cross[k] += x.T @ (root * targets[rows])
            total[k] += weight[rows].sum()
            count[k] += len(x)
    spectrum, vectors = np.linalg.eigh(gram)
    spectrum = spectrum.clip(0) + 1e-15 * spectrum[:, -1:]
    projected, unit = vectors.mT @ cross, np.where(count > 0, total / count.clip(1), 1)

    def weights(penalty: float) -> Weights | None:
        found = vectors @ (projected / (spectrum + penalty * unit[:, None])[..., None])
        if not recursive:
            return found
        sizes = whole, data.period, panel.horizon
        each: Any = [_iterated(model, own, *sizes) for own in found]
        return None if any(own is None for own in each) else np.stack(each)

    return weights


def _targets(
    model: Direct, data: Transforms, origins: Origins, features: Features, pilot: Weights | None
) -> tuple[Float[np.ndarray, "rows outputs"], Float[np.ndarray, " rows"]]:
    """What the naive forecast misses, and the weight of each row."""
    panel, series, steps = data.panel, data(model.floor, model.fill), features.base.shape[1]
    unit = np.where(features.scale > 0, features.scale, np.inf)
    targets = ((panel.ahead(series.values, origins, steps) - features.base) / unit).swapaxes(1, 2)
    # A target in a gap is the value that fills it, and counts for less.
    present = 1 - np.isnan(panel.ahead(panel.values, origins, steps)).mean(1)
    own_scale = series.scale[origins - 1] / unit[:, 0]
    usable = (own_scale > 0) & (present >= 0.5)
    own_scale = np.where(usable, own_scale, 1)

    # Errors count in a series' own scale, and large ones in proportion to their size.
    residuals = targets - (0 if pilot is None else features.times(pilot).reshape(targets.shape))
    sizes = np.abs(residuals).mean(2) / own_scale
    least = _LEAST_RESIDUAL
    if pilot is None:
        least = max(_OUTLIER * np.median(sizes[usable]), 1) if usable.any() else 1
    weight = usable * present**4 / own_scale**2 * least / np.maximum(sizes, least)
    if model.joint:
        weight = np.where(usable, weight, np.inf).min(1)
        weight[np.isinf(weight) | (present.mean(1) < 0.5)] = 0
    return targets.reshape(weight.size, -1), weight.ravel()


def _iterated(
    model: Direct, weights: Weights, width: int, period: int, horizon: int
) -> Weights | None:
    """The weights for all steps that feeding back the one-step forecast amounts to.

    The forecast is linear in the features, so the recursion runs on the rows of an identity matrix.
    """
    lags, known_lags, group = model.lags, model.known_lags, weights.shape[1]
    own = group * (lags + 2)
    cycle = period if model.base.startswith("seasonal") else 1
    drifts, eye, each = model.base.endswith("drift"), np.eye(group), np.arange(group)

    # One step, in terms of the lags themselves, with the naive forecast included.
    step = weights[:own].reshape(group, lags + 2, group).copy()
    step[:, :lags] -= step[:, : lags + 1].sum(1, keepdims=True) / lags
    step[:, lags if model.base == "mean" else lags - cycle] += eye
    step[:, -1] += drifts * cycle / lags * eye
    on_lags = step[:, :lags].transpose(2, 1, 0).reshape(group, -1)
    on_known = weights[own:-1].reshape(-1, known_lags + 1, group).transpose(2, 0, 1)

    series = np.zeros((lags + horizon, group, width))
    series[np.arange(lags)[:, None], each, np.arange(lags)[:, None] + each * (lags + 2)] = 1
    constant = np.zeros((group, width))
    constant[:, :own].reshape(group, group, -1)[..., lags:] = step[:, lags:].transpose(2, 0, 1)
    constant[:, -1] = weights[-1]
    largest = np.abs(step).max()
    for h in range(horizon):
        series[lags + h] = row = constant + on_lags @ series[h : lags + h].reshape(-1, width)
        beside = series[lags + h, :, own:-1].reshape(group, -1, known_lags + horizon)
        beside[..., h : h + known_lags + 1] += on_known
        # A trend that is carried on grows in proportion to the step, and a parabola by its square.
        if np.abs(row[:, :own]).max() > (3 + h) ** 2 * largest:
            return None

    ahead = np.arange(horizon)[:, None]
    base = lags if model.base == "mean" else lags - cycle + ahead % cycle
    series = series[lags:]
    series[ahead, each, base + each * (lags + 2)] -= 1
    series[ahead, each, lags + 1 + each * (lags + 2)] -= (
        drifts * cycle * (1 + ahead // cycle) / lags
    )
    return series.transpose(2, 1, 0).reshape(width, -1)
