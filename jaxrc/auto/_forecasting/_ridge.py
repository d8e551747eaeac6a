"""The weights of a `Direct` forecast: by ridge regression on all steps, or on one and iterated.

Each number of lags and each horizon is a problem of another shape, whose program would take a
hundred times longer to compile than NumPy takes to solve it. So the sums are NumPy's, in float64.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ._direct import Direct, Origins
from ._transforms import Transforms

Weights = Float[np.ndarray, "features outputs"]
Path = Callable[[float], Weights | None]
"""The weights at a penalty, or `None` if their forecast would explode."""

OPTIONS = {"robust": 1.0}


def fit_path(model: Direct, data: Transforms, origins: Origins, recursive: bool) -> Path:
    """One pass over the windows at these origins, and one decomposition for all penalties."""
    panel, series = data.panel, data(model.floor, model.fill)
    steps, channels = 1 if recursive else panel.horizon, panel.values.shape[1]
    gram, cross, total, count = 0, 0, 0.0, 0
    for own, (x, base, scale, _, _) in model.blocks(data, origins, steps):
        unit, typical = np.where(scale > 0, scale, np.inf), series.scale[own - 1]
        y = ((panel.ahead(series.values, own, steps) - base) / unit).swapaxes(1, 2)
        # A target in a gap is the value that fills it, and counts for less.
        present = 1 - np.isnan(panel.ahead(panel.values, own, steps)).mean(1)
        usable = (typical > 0) & (series.seen[own - 1] > 1) & (present >= 0.5)
        # Errors count in a series' own scale, and windows with very large ones count for less.
        size = np.maximum(typical / unit[:, 0], OPTIONS["robust"] * np.abs(y).mean(2))
        size = size * np.where(usable, typical / unit[:, 0], 1)
        weight = np.where(usable, present / np.where(size > 0, size, np.inf), 0)
        if model.joint:
            counted = (scale[:, 0] > 0) & (series.deviation[own - 1] > 0)
            weight = np.where(counted, weight, np.inf).min(1)
            weight[np.isinf(weight)] = 0
        root = np.sqrt(weight).reshape(-1, 1)
        x *= root
        gram, cross = gram + x.T @ x, cross + x.T @ (root * y.reshape(len(x), -1))
        total, count = total + weight.sum(), count + np.count_nonzero(weight)
    spectrum, vectors = np.linalg.eigh(gram)
    spectrum = spectrum.clip(0) + 1e-15 * spectrum[-1]
    projected, unit = vectors.T @ cross, total / count if count else 1

    def weights(penalty: float) -> Weights | None:
        found = vectors @ (projected / (spectrum + penalty * unit)[:, None])
        if not recursive:
            return found
        return _iterated(model, found, channels, data.known.shape[1], data.period, panel.horizon)

    return weights


def _iterated(
    model: Direct, weights: Weights, channels: int, known: int, period: int, horizon: int
) -> Weights | None:
    """The weights for all steps that feeding back the one-step forecast amounts to.

    The forecast is linear in the features, so the recursion runs on the rows of an identity matrix.
    """
    lags, group = model.lags, channels if model.joint else 1
    width, own = model.width(channels, known, horizon), group * (lags + 2)
    cycle = period if model.base.startswith("seasonal") else 1
    drifts, eye, each = model.base.endswith("drift"), np.eye(group), np.arange(group)

    # One step, in terms of the lags themselves, with the naive forecast included.
    step = weights[:own].reshape(group, lags + 2, group).copy()
    step[:, :lags] -= step[:, : lags + 1].sum(1, keepdims=True) / lags
    step[:, lags if model.base == "mean" else lags - cycle] += eye
    step[:, -1] += drifts * cycle / lags * eye
    on_lags = step[:, :lags].transpose(2, 1, 0).reshape(group, -1)
    on_known = weights[own:-1].reshape(known, model.known_lags + 1, group).transpose(2, 0, 1)

    series = np.zeros((lags + horizon, group, width))
    series[np.arange(lags)[:, None], each, np.arange(lags)[:, None] + each * (lags + 2)] = 1
    constant = np.zeros((group, width))
    constant[:, :own].reshape(group, group, -1)[..., lags:] = step[:, lags:].transpose(2, 0, 1)
    constant[:, -1] = weights[-1]
    for h in range(horizon):
        series[lags + h] = row = constant + on_lags @ series[h : lags + h].reshape(-1, width)
        beside = series[lags + h, :, own:-1].reshape(group, known, model.known_lags + horizon)
        beside[..., h : h + model.known_lags + 1] += on_known
        # A trend that is carried on grows in proportion to the step, and a parabola by its square.
        if np.abs(row[:, :own]).max() > (3 + h) ** 2 * np.abs(step).max():
            return None

    ahead = np.arange(horizon)[:, None]
    base = lags if model.base == "mean" else lags - cycle + ahead % cycle
    series = series[lags:]
    series[ahead, each, base + each * (lags + 2)] -= 1
    series[ahead, each, lags + 1 + each * (lags + 2)] -= (
        drifts * cycle * (1 + ahead // cycle) / lags
    )
    return series.transpose(2, 1, 0).reshape(width, -1)
