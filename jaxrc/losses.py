"""Losses with a setting, for `Representer`, `OptaxReadout` and `train`.

Those also take "squared", "logistic", "huber" and "quantile", the last two at their defaults, and
any function `loss(prediction, target)` of one row. What it returns is summed.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._checks import as_dtype, as_positive, as_scalar
from ._copying import Module

__all__ = ["Huber", "Quantile"]


class _Default(float):
    """A value that the caller has not chosen."""


_DELTA, _WIDTH = _Default(1.0), _Default(1e-3)


class Huber(Module):
    """The squared error up to `delta`, in the targets' units, and its tangent beyond.

    If `delta` is left out and is under 1e-4 of the targets' deviation, a fit takes 1e-3 of that.
    """

    delta: Float[Array, ""]
    _adapts: bool = eqx.field(static=True, repr=False, default=False)
    _holds_weights: ClassVar[bool] = False

    def __init__(self, delta: Any = _DELTA) -> None:
        self._adapts = delta is _DELTA
        self.delta = as_positive("delta", delta, as_dtype(None))

    def __call__(
        self, prediction: Float[Array, "*outputs"], target: Float[Array, "*outputs"]
    ) -> Float[Array, "*outputs"]:
        error = prediction - target
        delta = self.delta.astype(error.dtype)
        return jnp.where(jnp.abs(error) <= delta, error**2, delta * (2 * jnp.abs(error) - delta))


class Quantile(Module):
    """The pinball loss, whose minimum leaves the share `level` of the targets below it.

    Its corner is rounded over `width`, in the targets' units, to give it a derivative. If `width`
    is left out and is not 1e-4 to 1e-2 of the targets' deviation, a fit takes 1e-3 of that.
    """

    level: Float[Array, ""]
    width: Float[Array, ""]
    _adapts: bool = eqx.field(static=True, repr=False, default=False)
    _holds_weights: ClassVar[bool] = False

    def __init__(self, level: Any = 0.5, *, width: Any = _WIDTH) -> None:
        dtype, self._adapts = as_dtype(None), width is _WIDTH
        self.level = as_scalar("level", level, dtype, lambda p: (p > 0) & (p < 1), "in (0, 1)")
        self.width = as_positive("width", width, dtype)

    def __call__(
        self, prediction: Float[Array, "*outputs"], target: Float[Array, "*outputs"]
    ) -> Float[Array, "*outputs"]:
        error = prediction - target
        level, width = self.level.astype(error.dtype), self.width.astype(error.dtype)
        return width * jax.nn.softplus(error / width) - level * error
