"""The nonlinear autoregressive moving-average task."""

import math

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_size
from .._padding import to_device
from ._host import as_length, generator

# (a, b, c, d) of the recurrence. The first set has no fixed point much beyond order 10.
_SHORT = (0.3, 0.05, 1.5, 0.1)
_LONG = (0.2, 0.004, 1.5, 0.001)
_MAX_ORDER = 100
_RUNAWAY = 2.0
_REDRAWN_ORDERS = 10


def narma(
    length: int, *, order: int = 10, key: PRNGKeyArray | None = None, dtype: DTypeLike | None = None
) -> tuple[Float[Array, "time 1"], Float[Array, "time 1"]]:
    """Inputs u, uniform on [0, 0.5), and the NARMA targets y that they drive from rest.

    With n the `order`, y_t = a y_{t-1} + b y_{t-1} (y_{t-1} + ... + y_{t-n}) + c u_{t-n+1} u_t + d.
    (a, b, c, d) is (0.3, 0.05, 1.5, 0.1) up to order 10 and (0.2, 0.004, 1.5, 0.001) above.

    At order 10 a run of large inputs now and then sends y to infinity. When y passes 2, the last
    100 inputs are drawn again, so every row obeys the recurrence exactly, and the inputs are
    uniform except that such runs are missing.

    Examples:
        >>> inputs, targets = narma(500)
        >>> inputs.shape, targets.shape
        ((500, 1), (500, 1))
    """
    length, order, dtype = as_length(length, 2), as_size("order", order), as_dtype(dtype)
    if order > _MAX_ORDER:
        raise ValueError(f"`order` must be at most {_MAX_ORDER} to stay bounded, but is {order}.")
    a, b, c, d = _SHORT if order <= 10 else _LONG
    draws, redraws = generator(key).spawn(2)
    u = [0.0] * order + draws.uniform(0, 0.5, length).tolist()
    y = [0.0] * len(u)
    t = order
    while t < len(u):
        memory = math.fsum(y[t - order : t])
        y[t] = a * y[t - 1] + b * y[t - 1] * memory + c * u[t - order + 1] * u[t] + d
        if y[t] > _RUNAWAY:
            start = max(order, t + 1 - _REDRAWN_ORDERS * order)
            u[start : t + 1] = redraws.uniform(0, 0.5, t + 1 - start).tolist()
            t = start
        else:
            t += 1
    inputs, targets = np.array([u, y])[:, order:, None]
    return to_device(inputs, dtype), to_device(targets, dtype)
