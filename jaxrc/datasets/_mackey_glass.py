"""The Mackey-Glass delay equation."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype
from .._memory import require_memory
from .._padding import to_device
from ._host import as_length, as_positive_float, generator

_MAX_STEP = 0.1
_TRANSIENT = 1000.0


def mackey_glass(
    length: int,
    *,
    tau: float = 17.0,
    dt: float = 1.0,
    initial: float | None = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Array, "time 1"]:
    """dx/dt = 0.2 x(t - tau) / (1 + x(t - tau)^10) - 0.1 x(t), sampled every `dt`.

    The series starts on the attractor, at a point that `key` chooses. Given `initial`, it starts
    from that constant history instead, which is row 0. It is chaotic from about `tau` = 17.

    Examples:
        >>> mackey_glass(500).shape
        (500, 1)
    """
    length, dtype = as_length(length, 1), as_dtype(dtype)
    tau, dt = as_positive_float("tau", tau), as_positive_float("dt", dt)
    require_memory(200 * tau / _MAX_STEP, f"A delay of {tau:g}", "lower `tau`")
    if initial is None:
        start, skipped = generator(key).uniform(0.5, 1.3), math.ceil(_TRANSIENT / dt)
    else:
        start, skipped = as_positive_float("initial", initial), 0
    series = np.fromiter(islice(_samples(start, tau, dt), skipped, None), float, length)
    return to_device(series[:, None], dtype)


def _samples(x: float, tau: float, dt: float) -> Iterator[float]:
    """Classical Runge-Kutta on a grid that divides the delay, so no step straddles a kink."""
    lag = math.ceil(tau / _MAX_STEP)
    h = tau / lag
    # The delayed term at the middle and at the end of each of the next `lag` steps.
    first = _feedback(x)
    delayed = deque([(first, first)] * lag)
    step = sample = 0
    while True:
        middle, last = delayed.popleft()
        k1 = first - 0.1 * x
        k2 = middle - 0.1 * (x + h / 2 * k1)
        k3 = middle - 0.1 * (x + h / 2 * k2)
        k4 = last - 0.1 * (x + h * k3)
        after = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        ends = (x, after, h * k1, h * (last - 0.1 * after))
        delayed.append((_feedback(_hermite(0.5, *ends)), _feedback(after)))
        while (fraction := sample * dt / h - step) < 1:
            yield _hermite(fraction, *ends)
            sample += 1
        x, first, step = after, last, step + 1


def _feedback(x: float) -> float:
    # Products round alike on every machine; a power need not, and chaos would show it.
    fifth = x * x * x * x * x
    return 0.2 * x / (1 + fifth * fifth)


def _hermite(s: float, start: float, end: float, start_slope: float, end_slope: float) -> float:
    """The cubic on [0, 1] with these values and slopes at its ends."""
    curvature = (1 - 2 * s) * (end - start) + (s - 1) * start_slope + s * end_slope
    return start + s * (end - start) + s * (s - 1) * curvature
