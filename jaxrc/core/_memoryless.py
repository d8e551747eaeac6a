"""Systems without memory: the maps on either side of a model's reservoir."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._checks import ROUNDING
from .._padding import namespace, stop_gradient, to_device
from ..linalg import multiply, per_row
from ._system import AbstractSystem
from ._traits import Traits

# How much of a reservoir's input bound the training rows fill, so that new data has room.
_FILLED = 0.8
IGNORED = 2.0**100
"""The scale of a channel that did not vary in training. No value of it then has any effect."""


class Scaling(AbstractSystem):
    """`y = (u - shift) / scale`, channel by channel."""

    shift: Float[Array, " inputs"]
    scale: Float[Array, " inputs"]

    @property
    def input_size(self) -> int:
        return self.shift.shape[-1]

    @property
    def output_size(self) -> int:
        return self.input_size

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, "inputs *lanes"]
    ) -> tuple[tuple[()], Float[Array, "inputs *lanes"]]:
        u = jnp.asarray(u)
        if u.shape[:1] != (self.input_size,):
            raise ValueError(f"`u` has shape {u.shape}, expected ({self.input_size},).")
        return state, (u - per_row(self.shift, u)) / per_row(self.scale, u)

    def _traits(self) -> Traits:
        return Traits(
            settings=("shift", "scale"), linear=True, step_lanes=lambda x, u: self.step(x, u)
        )

    def apply(self, rows: Float[Any, "rows inputs"]) -> Float[Any, "rows inputs"]:
        """Every row scaled, in NumPy unless something is traced."""
        xp = namespace(self, rows)
        shift, scale = xp.asarray(self.shift), xp.asarray(self.scale)
        with np.errstate(all="ignore"):
            return (xp.asarray(rows) - shift[None]) / scale[None]


def as_scaling(shift: Any, scale: Any, dtype: np.dtype) -> Scaling:
    """A `Scaling` from arrays of any kind."""
    return Scaling(to_device(shift, dtype), to_device(scale, dtype))


def standard_moments(
    rows: Float[Any, "rows channels"],
    bound: float | None,
    known: Bool[Any, "rows channels"] | None = None,
) -> tuple[Float[Any, " channels"], Float[Any, " channels"]]:
    """Mean and standard deviation, safe from overflow. A constant channel is scaled to zero.

    With a `bound`, the range is scaled into that. Entries that are not `known` do not count.
    """
    xp, counted = namespace(rows, known), {} if known is None else {"where": known.T}
    # NumPy is fast and accurate along the last axis.
    columns = np.ascontiguousarray(rows.T, np.float64) if xp is np else jnp.asarray(rows.T)
    low = columns.min(1, initial=np.inf, **counted)
    high = columns.max(1, initial=-np.inf, **counted)
    if bound is None:
        low, high = stop_gradient((low, high))
    varies = has_variation(low, high, rows.dtype)
    centre, reach = low / 2 + high / 2, xp.where(varies, high / 2 - low / 2, IGNORED)
    if bound is not None:
        return centre, xp.where(varies, reach / (_FILLED * bound), IGNORED)
    unit = (columns - centre[:, None]) / reach[:, None]
    deviation = xp.sqrt(xp.where(varies, unit.var(1, **counted), 1))
    return centre + reach * unit.mean(1, **counted), reach * deviation


def has_variation(low: Any, high: Any, dtype: np.dtype) -> Bool[Any, " channels"]:
    """Whether each channel's range is more than rounding."""
    return high - low > ROUNDING.get(dtype, 0) * abs(high)


class LinearReadout(AbstractSystem):
    """`y = x @ weights + intercept`. `penalty` records the one that it was fitted with."""

    weights: Float[Array, "features outputs"]
    intercept: Float[Array, " outputs"]
    penalty: Float[Array, ""]

    @property
    def input_size(self) -> int:
        return self.weights.shape[-2]

    @property
    def output_size(self) -> int:
        return self.weights.shape[-1]

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, "features *lanes"]
    ) -> tuple[tuple[()], Float[Array, "outputs *lanes"]]:
        return state, multiply(self.weights.T, u) + per_row(self.intercept, u)

    def _traits(self) -> Traits:
        return Traits(records=("penalty",), linear=True, step_lanes=lambda x, u: self.step(x, u))


class ModuleReadout(AbstractSystem):
    """`y = module(x)`, for any Equinox module from one vector to another, or to one number."""

    module: Callable[[Array], Array]
    input_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]
    output_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, " features"]
    ) -> tuple[tuple[()], Float[Array, " outputs"]]:
        return state, jnp.atleast_1d(self.module(u))
