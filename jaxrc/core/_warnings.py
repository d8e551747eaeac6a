"""What a direct call says of data, or of a result, that cannot be trusted."""

from typing import Any

import numpy as np
from jaxtyping import Float

from .._checks import is_traced, warn

# Testing every number of a wide run would slow it, and a state that is lost stays lost.
_MOST_TESTED_OUTPUTS = 64
# A forecast may leave the range of the data by this many times that range.
_MOST_RANGES = 2
_LEAST_ROWS_FOR_A_RANGE = 32


def warn_if_nonfinite(outputs: Float[Any, "time outputs"]) -> bool:
    """Warn, and say so, if a run or a forecast has reached NaN or infinity."""
    if is_traced(outputs):
        return False
    outputs = np.asarray(outputs)
    if np.isfinite(outputs if outputs.shape[1] <= _MOST_TESTED_OUTPUTS else outputs[-1]).all():
        return False
    warn(
        f"The model reaches NaN or infinity at row {np.isfinite(outputs).all(1).argmin()}, counted "
        "from 0: it diverges. Fit it with a stronger penalty, a lower spectral radius or a bounded "
        "activation."
    )
    return True


def warn_if_diverged(
    forecast: Float[Any, "steps outputs"],
    past: Float[Any, "time outputs"],
    moments: tuple[np.ndarray, np.ndarray] | None,
) -> bool:
    """Warn, and say so, if a forecast leaves the range of its history and of the training rows."""
    if is_traced(forecast, past):
        return False
    if warn_if_nonfinite(forecast):
        return True
    if moments is None and len(past) < _LEAST_ROWS_FOR_A_RANGE:
        return False
    forecast, past = np.asarray(forecast).T, np.array(past.T, np.float64, order="C")
    low, high = past.min(1), past.max(1)
    if moments is not None:
        mean, reach = moments[0], 2 * moments[1]
        low, high = np.minimum(low, mean - reach), np.maximum(high, mean + reach)
    # A trend may go on at its pace, which a short history does not show.
    pace = forecast.shape[1] / past.shape[1] if past.shape[1] >= _LEAST_ROWS_FOR_A_RANGE else 0
    room = np.where(high > low, (high - low) * (_MOST_RANGES + min(pace, 10)), np.inf)
    forecast = np.ascontiguousarray(forecast)
    outside = (forecast < (low - room)[:, None]) | (forecast > (high + room)[:, None])
    if not outside.any():
        return False
    row, channel = np.argwhere(outside.T)[0]
    warn(
        f"The forecast diverges: channel {channel} is {forecast[channel, row]:.4g} at row {row}, "
        f"counted from 0, and the data lie between about {low[channel]:.4g} and "
        f"{high[channel]:.4g}. Fit with a stronger penalty or with `Noisy`, and to the differences "
        "of a series that has a trend."
    )
    return True


def warn_if_transposed(name: str, steps: int, channels: int, ratio: int) -> None:
    """Warn if sequences of at most `steps` rows have over `ratio` times as many channels."""
    if channels > ratio * steps:
        warn(
            f"`{name}` is read as sequences of {steps} step{'s' * (steps > 1)} and {channels} "
            "channels. If it is (cases, channels, time), as in sktime and aeon, transpose it: pass "
            f"`{name}.transpose(0, 2, 1)`."
        )
