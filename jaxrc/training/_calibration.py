"""Probabilities from class scores, by temperature scaling on held-out rows.

Where that misses the classes' shares, each class gets an offset too, as in Alexandari, Kundaje and
Shrikumar, "Maximum likelihood with bias-corrected calibration is hard-to-beat at label shift
adaptation".

Targets here are one-hot rows, and a row of zeros counts for nothing. Apart from `calibrate`, the
functions compute in NumPy unless they are given a tracer.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Float, Int

from .._padding import namespace, stop_gradient
from .._programs import program

FOLDS = 5
# The logarithm of the scores' standard deviation over the temperature lies between these.
_FLATTEST, _SHARPEST = math.log(1e-2), math.log(1e4)
# Offsets cancel the scores' means, which differ a little from one fit to the next.
_SHARPEST_CORRECTED = math.log(30)
_ROUNDS, _MATCHES = 4, 16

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
def calibrate(scores: Scores, targets: Scores, offsets: bool = True) -> Float[Array, " 1+classes"]:
    """The temperature with the least log loss, and then what to add to each class's score.

    The offsets are zero unless a class's mean probability would miss its share by over a point and
    by over two standard errors of it. With no row to tell by, the temperature is 1.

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

    def mean(rows: Array) -> Float[Array, "1 classes"]:
        return jnp.where(used, rows, 0).sum(0, keepdims=True) / jnp.maximum(count, 1)

    def best_scale(scores: Array, offsets: Array, sharpest: float) -> Float[Array, ""]:
        def projected_gradient(log_scale: Array) -> Array:
            """The loss is convex in the scale, so this changes sign at its bounded minimum."""
            logits = jnp.exp(log_scale) * scores + offsets
            gradient = jnp.sum((jax.nn.softmax(logits) - targets) * scores)
            return jnp.clip(gradient, log_scale - sharpest, log_scale - _FLATTEST)

        middle = jnp.asarray((_FLATTEST + _SHARPEST) / 2, scores.dtype)
        return jnp.exp(lax.custom_root(projected_gradient, middle, _bisect, _solve_tangent))

    shares, scale = mean(targets), best_scale(scores, jnp.zeros_like(scores[:1]), _SHARPEST)
    p = jax.nn.softmax(scale * scores)
    variance = lax.stop_gradient(shares * (1 - shares) / jnp.maximum(count, 1))
    missed = ~flat & jnp.any(jnp.abs(mean(p) - shares) > jnp.maximum(2 * jnp.sqrt(variance), 0.01))
    plain = scale, jnp.zeros_like(shares)

    def corrected() -> tuple[Array, Array]:
        """The scale and the offsets in turn, which centring the scores makes nearly independent."""
        centre = mean(scores)
        centred, wanted = jnp.where(used, scores - centre, 0), jnp.where(missed, shares, 1)

        def improve(_: int, both: tuple[Array, Array]) -> tuple[Array, Array]:
            scale = best_scale(centred, both[1], _SHARPEST_CORRECTED)

            def match_shares(_: int, offsets: Array) -> Array:
                given = mean(jax.nn.softmax(scale * centred + offsets))
                return offsets + jnp.log(wanted / (given + jnp.finfo(given.dtype).eps))

            return scale, lax.fori_loop(0, _MATCHES, match_shares, both[1])

        found, offsets = lax.fori_loop(0, _ROUNDS, improve, (scale, jnp.log(wanted)))
        offsets = (offsets - offsets.mean()) / found - centre
        return jnp.where(missed, found, scale), jnp.where(missed, offsets, 0)

    # One decision for a whole batch, since a batched `cond` would always run both branches.
    scale, added = lax.cond(unvmap_any(missed), corrected, lambda: plain) if offsets else plain
    unit = peak * deviation
    return jnp.concatenate([jnp.where(flat, 1, unit / scale)[None], unit * added[0]])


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
