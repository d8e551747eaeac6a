"""Scores of predictions against targets, both `(time, channels)`; a 1-D array is one channel.

Shapes must match: nothing is broadcast. A step with NaN in any target channel is left out. A
prediction that is not finite, at a step that counts, makes an error infinite, so that a diverged
model loses every comparison.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from ._calendar import Calendar
from ._checks import (
    as_scalar,
    as_size,
    check_values,
    is_traced,
    shape_series,
    warn_if_unresolved,
    warn_of_partial_rows,
)
from ._frames import conform, names_of
from ._padding import stop_gradient, to_device
from ._programs import program

__all__ = ["mase", "mse", "nmse", "nrmse", "rmse", "smape", "valid_time"]

_Series = Float[Any, "time channels"]


def mse(predictions: ArrayLike, targets: ArrayLike) -> Float[Array, ""]:
    """Mean squared error over all steps and channels."""
    return _error(*_as_pair(predictions, targets), normalize=False, root=False)


def rmse(predictions: ArrayLike, targets: ArrayLike) -> Float[Array, ""]:
    """The square root of `mse`, in the targets' units."""
    return _error(*_as_pair(predictions, targets), normalize=False, root=True)


def nmse(predictions: ArrayLike, targets: ArrayLike) -> Float[Array, ""]:
    """Each channel's mean squared error over its target's variance, averaged over channels.

    Predicting the targets' mean scores 1, and a channel's units do not matter. A constant channel
    has no variance, so its squared value stands in, or 1 if that is zero.
    """
    return _error(*_as_pair(predictions, targets), normalize=True, root=False)


def nrmse(predictions: ArrayLike, targets: ArrayLike) -> Float[Array, ""]:
    """The square root of `nmse`: for one channel, RMSE over the targets' standard deviation.

    Examples:
        >>> float(nrmse([0.5, 4.5], [0.0, 4.0]))
        0.25
    """
    return _error(*_as_pair(predictions, targets), normalize=True, root=True)


def mase(
    predictions: ArrayLike, targets: ArrayLike, history: ArrayLike, *, period: int = 1
) -> Float[Array, ""]:
    """Mean absolute error, over that of the seasonal naive forecast within `history`.

    The divisor is each channel's mean absolute change over `period` steps, leaving out NaN and
    absent dates. Where that is zero, any error is infinite. From Hyndman and Koehler, *Another look
    at measures of forecast accuracy*.

    Examples:
        >>> float(mase([5.0, 5.0], [6.0, 7.0], history=[1.0, 3.0, 5.0]))
        0.75
    """
    predicted, wanted = _as_pair(predictions, targets)
    past = shape_series("history", _matched(history, predictions), wanted.shape[1])
    check_values("history", past, wanted.dtype, missing=True)
    if calendar := Calendar.of("history", history, None):
        given, past = past, np.full((calendar.slots[-1] + 1, past.shape[1]), np.nan)
        past[calendar.slots] = given
    if len(past) <= (period := as_size("period", period)):
        raise ValueError(f"`history` has {len(past)} rows, expected more than `period`, {period}.")
    past = past.astype(wanted.dtype if is_traced(past) else np.float64)
    changes = past[period:] - past[:-period]
    if not is_traced(changes) and np.isnan(changes).all(axis=0).any():
        raise ValueError(f"A channel of `history` has no two values that are {period} rows apart.")
    return _mase(predicted, wanted, changes)


def smape(predictions: ArrayLike, targets: ArrayLike) -> Float[Array, ""]:
    """Symmetric mean absolute percentage error, from 0 to 200, as in the M4 competition.

    It is the mean of `200 |prediction - target| / (|prediction| + |target|)`, with 0 for 0 / 0.

    Examples:
        >>> float(smape([3.0, 0.0], [1.0, 0.0]))
        50.0
    """
    return _smape(*_as_pair(predictions, targets))


def valid_time(
    predictions: ArrayLike, targets: ArrayLike, *, threshold: ArrayLike = 0.4, dt: ArrayLike = 1.0
) -> Float[Array, ""]:
    """How long a forecast stays right: `dt` times the steps before its error passes `threshold`.

    A step's error is the root mean square over channels, each in standard deviations of its target.
    A forecast that never passes the threshold scores its whole length. For Lyapunov times, give
    `dt` as the sampling interval times the largest Lyapunov exponent.

    Examples:
        >>> float(valid_time([0.0, 1.0, 9.0, 3.0], [0.0, 1.0, 2.0, 3.0], dt=0.5))
        1.0
    """
    predicted, wanted = _as_pair(predictions, targets)
    threshold = as_scalar("threshold", threshold, wanted.dtype, lambda x: x > 0, "positive")
    dt = as_scalar("dt", dt, wanted.dtype, lambda x: x > 0, "positive")
    return _valid_time(predicted, wanted, threshold, dt)


def _as_pair(predictions: ArrayLike, targets: ArrayLike) -> tuple[_Series, _Series]:
    predicted = shape_series("predictions", predictions)
    wanted = shape_series("targets", _matched(targets, predictions))
    if predicted.shape != wanted.shape:
        hint = "; transpose one" if predicted.shape == wanted.shape[::-1] else ""
        raise ValueError(
            f"`predictions` has shape {predicted.shape} and `targets` {wanted.shape}, "
            f"expected the same (time, channels){hint}."
        )
    dtype = jnp.result_type(_precision(predicted), _precision(wanted), jnp.float32)
    check_values("targets", wanted, dtype, missing=True)
    warn_if_unresolved("targets", wanted, dtype)
    if not is_traced(wanted) and np.isnan(np.asarray(wanted)).any(axis=1).all():
        raise ValueError(f"All {len(wanted)} rows of `targets` hold NaN: nothing is left to score.")
    warn_of_partial_rows(wanted, None)
    with np.errstate(over="ignore"):
        return predicted.astype(dtype), wanted.astype(dtype)


def _matched(targets: Any, predictions: Any) -> Any:
    """One column is often named for what it is, such as "forecast", and has no order to match."""
    names = names_of(predictions)
    return conform("targets", targets, names) if names and len(names) > 1 else targets


def _precision(series: np.ndarray | Array) -> np.dtype:
    floating = jnp.issubdtype(series.dtype, jnp.floating)
    return jax.dtypes.canonicalize_dtype(series.dtype if floating else float)


def _on_host_unless_traced(score: Callable[..., Any]) -> Callable[..., Float[Array, ""]]:
    """`score(xp, ...)` in NumPy's float64, where a new length compiles nothing, or else in JAX."""
    traced = program(functools.wraps(score)(lambda *a, **k: score(jnp, *a, **k)))

    def call(*arrays: Any, **options: bool) -> Float[Array, ""]:
        if is_traced(arrays):
            return traced(*arrays, **options)  # pyright: ignore[reportCallIssue]
        # NumPy reduces the columns of a tall array quickly only if each is contiguous.
        columns = (np.array(a, np.float64, order="F") for a in arrays)
        with np.errstate(all="ignore"):
            return to_device(score(np, *columns, **options), arrays[0].dtype)

    return call


class _Comparison(NamedTuple):
    errors: _Series
    """Zero wherever a step is left out or has diverged, which keeps derivatives finite."""
    counted: Bool[Any, " time"]
    diverged: Bool[Any, " time"]
    meaningless: Bool[Any, ""]
    """Whether the targets are of a kind that a direct call refuses."""


def _compare(xp: Any, predictions: _Series, targets: _Series, normalize: bool) -> _Comparison:
    counted = ~xp.isnan(targets).any(axis=1)
    meaningless = xp.isinf(targets).any() | ~counted.any()
    targets = xp.where(counted[:, None], targets, 0)
    diverged = counted & ~xp.isfinite(predictions - targets).all(axis=1)
    errors = xp.where((counted & ~diverged)[:, None], predictions - targets, 0)
    if normalize:
        errors = errors / _deviation(xp, targets, counted[:, None])
    return _Comparison(errors, counted, diverged, meaningless)


def _deviation(xp: Any, targets: _Series, rows: Bool[Any, "time 1"]) -> Float[Any, "1 channels"]:
    """Each channel's standard deviation, taken on a unit range so that no square overflows."""
    fixed = stop_gradient(targets)
    low = fixed.min(axis=0, keepdims=True, where=rows, initial=np.inf)
    span = fixed.max(axis=0, keepdims=True, where=rows, initial=-np.inf) - low
    varies = span > 0
    span = xp.where(varies, span, xp.where(low == 0, 1, xp.abs(low)))
    variance = xp.where(rows, (targets - low) / span, 0).var(axis=0, keepdims=True, where=rows)
    return span * xp.sqrt(xp.where(varies, variance, 1))


@_on_host_unless_traced
def _error(xp: Any, predictions: _Series, targets: _Series, normalize: bool, root: bool) -> Any:
    errors, counted, diverged, meaningless = _compare(xp, predictions, targets, normalize)
    largest = stop_gradient(xp.abs(errors).max())
    unit = xp.where(largest > 0, largest, 1)
    mean = xp.mean((errors / unit) ** 2, where=counted[:, None])
    # The square root has no derivative at zero; a perfect fit gets a zero one.
    score = largest * xp.sqrt(xp.where(largest > 0, mean, 1)) if root else unit * (unit * mean)
    score = xp.where(diverged.any() | xp.isinf(largest), np.inf, score)
    return xp.where(meaningless, np.nan, score)


@_on_host_unless_traced
def _mase(xp: Any, predictions: _Series, targets: _Series, changes: _Series) -> Any:
    errors, counted, diverged, meaningless = _compare(xp, predictions, targets, normalize=False)
    sizes, met = xp.mean(xp.abs(errors), axis=0, where=counted[:, None]), ~xp.isnan(changes)
    unit = xp.mean(xp.abs(xp.where(met, changes, 0)), axis=0, where=met)
    score = xp.mean(sizes / xp.where(unit == 0, 1, unit))
    score = xp.where(diverged.any() | ((unit == 0) & (sizes > 0)).any(), np.inf, score)
    return xp.where(meaningless, np.nan, score)


@_on_host_unless_traced
def _smape(xp: Any, predictions: _Series, targets: _Series) -> Any:
    errors, counted, diverged, meaningless = _compare(xp, predictions, targets, normalize=False)
    wanted = xp.where(counted[:, None], targets, 0)
    sizes = xp.abs(wanted + errors) / 2 + xp.abs(wanted) / 2
    score = 100 * xp.mean(xp.abs(errors) / xp.where(sizes > 0, sizes, 1), where=counted[:, None])
    return xp.where(meaningless, np.nan, xp.where(diverged.any(), np.inf, score))


@_on_host_unless_traced
def _valid_time(xp: Any, predictions: _Series, targets: _Series, threshold: Any, dt: Any) -> Any:
    errors, _, diverged, meaningless = _compare(xp, predictions, targets, normalize=True)
    failed = diverged | (xp.sqrt(xp.mean(errors**2, axis=1)) > threshold)
    steps = xp.where(failed.any(), xp.argmax(failed), len(failed)).astype(errors.dtype)
    return xp.where(meaningless | xp.isnan(threshold), np.nan, steps) * dt
