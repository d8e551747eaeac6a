"""Probabilities from class scores, by temperature scaling on held-out rows.

Targets here are one-hot rows, and a row of zeros counts for nothing. Apart from `temperature`, the
functions compute in NumPy unless they are given a tracer.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._padding import namespace, stop_gradient
from .._programs import program

FOLDS = 5
# The logarithm of the scores' standard deviation over the temperature lies between these.
_FLATTEST, _SHARPEST = math.log(1e-2), math.log(1e4)

Scores = Float[Any, "rows classes"]


def _ranks(targets: Scores) -> tuple[Int[Any, " rows"], Int[Any, " rows"]]:
    """How many later rows share each row's class, and how many have it in all."""
    member = (namespace(targets).asarray(targets) > 0).astype(np.int32)
    count = member.sum(0, keepdims=True)
    return (member * (count - member.cumsum(0))).sum(1), (member * count).sum(1)


def fold_of(targets: Scores) -> Int[Any, " rows"]:
    """Each class's rows in consecutive fifths, from the last. The only row of a class gets -1."""
    xp, (later, count) = namespace(targets), _ranks(targets)
    return xp.where(count > 1, FOLDS * later // xp.maximum(count, 1), -1)


def interleaving(targets: Scores) -> Int[Any, " rows"]:
    """An order of the rows that spreads every class evenly."""
    xp, (later, count) = namespace(targets), _ranks(targets)
    return xp.argsort(-(later + 0.5) / xp.maximum(count, 1), stable=True)


@program
def temperature(scores: Scores, targets: Scores) -> Float[Array, ""]:
    """The temperature with the least log loss, or 1 if there is no row to tell.

    Of n rows, each gives its own class (n + 1) / (n + 2) and the others the rest, by Laplace's rule
    of succession. Rows that are all classified rightly would otherwise ask for certainty.
    """
    used = targets.sum(1, keepdims=True) > 0
    count, classes = used.sum(dtype=scores.dtype), targets.shape[1]
    targets = jnp.where(targets > 0, count + 1, 1 / (classes - 1)) / (count + 2)
    scores = jnp.where(used, scores - scores.mean(1, keepdims=True), 0)
    peak = lax.stop_gradient(jnp.abs(scores).max())
    flat = peak == 0
    scores = jnp.where(flat, 1, scores / jnp.where(flat, 1, peak))
    deviation = jnp.sqrt(jnp.sum(scores**2) / (classes * jnp.maximum(count, 1)))
    scores = scores / deviation

    def projected_gradient(log_scale: Array) -> Array:
        """The loss is convex in the scale, so this changes sign once, at the bounded minimum."""
        gradient = jnp.sum((jax.nn.softmax(jnp.exp(log_scale) * scores) - targets) * scores)
        return jnp.clip(gradient, log_scale - _SHARPEST, log_scale - _FLATTEST)

    middle = jnp.asarray((_FLATTEST + _SHARPEST) / 2, scores.dtype)
    log_scale = lax.custom_root(projected_gradient, middle, _bisect, _solve_tangent)
    return jnp.where(flat, 1, peak * deviation / jnp.exp(log_scale))


def _bisect(function: Any, middle: Array) -> Array:
    import optimistix  # Here, since `import jaxrc` would take longer for every user.

    steps = math.ceil(0.85 * jnp.finfo(middle.dtype).nmant) + 4
    solver = optimistix.Bisection(rtol=0, atol=0, flip=False)
    bounds = {"lower": _FLATTEST, "upper": _SHARPEST}
    return optimistix.root_find(
        lambda x, _: function(x), solver, middle, options=bounds, max_steps=steps, throw=False
    ).value


def _solve_tangent(linear: Any, right: Array) -> Array:
    """In place of Optimistix's own derivative, which raises if one member of a batch is NaN."""
    curvature = linear(jnp.ones_like(right))
    return right / jnp.where(curvature > 0, curvature, jnp.inf)


def softmax(logits: Scores) -> Scores:
    """The probability of each class."""
    odds = namespace(logits).exp(_below_largest(logits))
    return odds / odds.sum(1, keepdims=True)


def log_loss(logits: Scores, targets: Scores) -> Float[Any, ""]:
    """The mean of minus the logarithm of the true class's probability."""
    xp, logits = namespace(logits, targets), _below_largest(logits)
    losses = xp.log(xp.exp(logits).sum(1, keepdims=True)) - logits
    return xp.where(targets > 0, losses, 0).sum() / targets.sum()


def _below_largest(logits: Scores) -> Scores:
    # NumPy reduces the short rows of a tall array quickly only if each column is contiguous.
    logits = np.asfortranarray(logits) if namespace(logits) is np else logits
    return logits - stop_gradient(logits.max(1, keepdims=True))


def error_rate(logits: Scores, targets: Scores) -> Float[Any, ""]:
    """The share of rows whose most probable class is wrong; NaN if any has no probabilities."""
    xp = namespace(logits, targets)
    wrong = xp.where(logits.argmax(1) == targets.argmax(1), 0, targets.sum(1))
    return xp.where(xp.isfinite(logits).all(), wrong.sum() / targets.sum(), np.nan)
