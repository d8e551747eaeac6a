"""An echo state network in closed loop, for series that a few nonlinear equations govern."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ..._copying import Module
from ...core import Dataset, forecasts, system_dtype
from ...families import Model
from ._direct import Forecasts, Origins
from ._transforms import Transforms

# A forecast stays within the range of the training rows and the history, and this share of it.
_REACH = 0.25


class Loop(Module):
    """`model` takes a standardised row and the next row's covariates, and gives the next row."""

    model: Model | Any
    shift: Float[np.ndarray, " channels"]
    scale: Float[np.ndarray, " channels"]
    low: Float[np.ndarray, " channels"]
    high: Float[np.ndarray, " channels"]

    def inputs(self, data: Transforms) -> Float[np.ndarray, "rows inputs"]:
        """Those of the model in each row of a panel."""
        return np.hstack([(data().values - self.shift) / self.scale, np.roll(data.known, -1, 0)])

    def forecasts(self, data: Transforms, origins: Origins) -> Forecasts:
        """Those of the horizon from each origin."""
        panel, series = data.panel, data()
        inputs = self.inputs(data).clip(-1e6, 1e6).astype(system_dtype(self.model))
        known = panel.ahead(inputs[:, len(self.shift) :], origins)
        run = Dataset(inputs[: origins[-1]], position=panel.position[: origins[-1]])
        run = run if len(panel.lengths) > 1 else Dataset(run.inputs)
        found = np.nan_to_num(forecasts(self.model, run, origins - 1, known))
        low = np.minimum(series.low[origins - 1, None], self.low)
        high = np.maximum(series.high[origins - 1, None], self.high)
        reach = _REACH * (high - low)
        scale = np.where(self.high > self.low, self.scale, 0)
        return np.clip(self.shift + scale * found, low - reach, high + reach)
