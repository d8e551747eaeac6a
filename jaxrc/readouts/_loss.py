"""A user's choice of loss, applied to rows."""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._checks import is_traced
from .._padding import namespace, stop_gradient, to_device
from ..core import IGNORED, standard_moments
from ..losses import Huber, Quantile

Loss = Callable[[Array, Array], Any]

# A default corner, as a share of the targets' deviation: the range in which it stays, and its
# place otherwise. A sharper one stalls Newton's method, and a blunter one moves a quantile.
_SHARPEST, _BLUNTEST, _USUAL = 1e-4, 1e-2, 1e-3


def _squared(prediction: Array, target: Array) -> Array:
    return (prediction - target) ** 2


def _logistic(logit: Array, label: Array) -> Array:
    return label * jax.nn.softplus(-logit) + (1 - label) * jax.nn.softplus(logit)


def as_loss(loss: Any) -> Loss:
    """The function that `loss` names, or `loss` itself."""
    if isinstance(loss, type):
        raise TypeError(f"`loss` is the class {loss.__name__}; pass {loss.__name__}().")
    if callable(loss):
        return loss
    match loss:
        case "squared":
            return _squared
        case "logistic":
            return _logistic
        case "huber":
            return Huber()
        case "quantile":
            return Quantile()
    raise ValueError(
        '`loss` must be "squared", "huber", "logistic", "quantile" or a function of a prediction '
        f"and a target, but is {loss!r}."
    )


def row_losses(
    loss: Loss, predictions: Float[Array, "outputs rows"], targets: Float[Array, "outputs rows"]
) -> Float[Array, " rows"]:
    """The loss of each row."""
    return jax.vmap(lambda p, y: jnp.sum(loss(p, y)), -1)(predictions, targets).astype(
        targets.dtype
    )


def is_separable(loss: Loss) -> bool:
    """Whether the loss is known to be a sum over the outputs."""
    return loss is _squared or loss is _logistic or type(loss) in (Huber, Quantile)


def at_scale(loss: Any, targets: Float[Any, "rows outputs"], used: Bool[Any, " rows"]) -> Loss:
    """`loss`, with a corner that the user has left at its default moved to suit the targets."""
    if type(loss) not in (Huber, Quantile) or not loss._adapts:
        return loss
    xp = namespace(targets, used)
    known = xp.broadcast_to(xp.asarray(used)[:, None], targets.shape)
    spread = standard_moments(stop_gradient(xp.asarray(targets)), None, known)[1]
    field, bluntest = ("width", _BLUNTEST) if type(loss) is Quantile else ("delta", np.inf)
    corner = getattr(loss, field)
    xp = namespace(corner, spread)
    corner = xp.asarray(corner)
    suits = (spread == IGNORED) | ((corner >= _SHARPEST * spread) & (corner <= bluntest * spread))
    moved = to_device(xp.where(suits, corner, _USUAL * spread), targets.dtype)
    return eqx.tree_at(lambda own: getattr(own, field), loss, moved)


def has_diverged(start: Any, end: Any) -> Any:
    """Whether a search has ended a hundred times worse than it began, though it may be finite."""
    return end > start + 100 * abs(start)


def warn_if_blunt(loss: Any, targets: Any) -> None:
    """Warn the caller's caller if a quantile's rounded corner would move it noticeably."""
    if not isinstance(loss, Quantile) or loss._adapts or is_traced(loss, targets):
        return
    known = np.asarray(targets)[~np.isnan(targets).any(axis=1)]
    spreads = known.std(axis=0, dtype=np.float64) if len(known) else np.zeros(0)
    if (spread := spreads[spreads > 0].min(initial=np.inf)) < 50 * float(loss.width):
        warnings.warn(
            f"The quantile loss is rounded over a `width` of {float(loss.width):.3g}, "
            f"and a channel of `targets` has a deviation of only {spread:.3g}, so the fit may miss "
            "its level. Give jaxrc.losses.Quantile a `width` well below the model's errors.",
            stacklevel=3,
        )


def suits(loss: Loss, targets: Array) -> Bool[Array, ""]:
    """Whether the loss has a minimum for these targets. NaN passes."""
    return ~jnp.any((targets < 0) | (targets > 1)) if loss is _logistic else jnp.array(True)
