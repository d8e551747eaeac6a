"""What the solvers do with rows: sample, centre and fold them, and judge the result.

Chunks are held transposed, as `(channels, rows)`. That is how lanes produce them, and XLA's fastest
product sums along the last axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._platform import choices
from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul

_NOISE_SHARE = 0.01
# 2³² over the golden ratio: its multiples, modulo 2³², spread any run of rows evenly.
_GOLDEN = 0x9E3779B9


class Origin(NamedTuple):
    """Rough means and a rough scale of the targets, so that sums neither cancel nor overflow."""

    x: Float[Array, " features"]
    y: Float[Array, " outputs"]
    y_scale: Float[Array, " outputs"]

    @staticmethod
    def zero(features: int, outputs: int, dtype: np.dtype) -> "Origin":
        return Origin(
            jnp.zeros(features, dtype), jnp.zeros(outputs, dtype), jnp.ones(outputs, dtype)
        )

    def centre(self, x: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
        """The weighted channels for the intercept, the features and the targets."""
        used = weight[None] > 0
        root = jnp.where(used, jnp.sqrt(jnp.where(used, weight[None], 1)), 0)
        x = jnp.where(used, x - self.x[:, None], 0)
        y = jnp.where(used, y - self.y[:, None], 0) / self.y_scale[:, None]
        return root, root * x, root * y


def sample_rows(x: Array, y: Array, weight: Array, count: int) -> tuple[Array, Array, Array]:
    """Up to `count` scattered rows, those with weight first, cut off from differentiation."""
    pick = _by_counting if choices().side_by_side else _by_ranking
    rows, found = pick(weight > 0, min(count, len(weight)))
    x, y = (a.at[:, rows].get(mode="promise_in_bounds") for a in (x, y))
    return lax.stop_gradient((x, y, found.astype(x.dtype)))


def _by_ranking(used: Bool[Array, " rows"], count: int) -> tuple[Array, Array]:
    scattered = (jnp.arange(len(used), dtype=jnp.uint32) * np.uint32(_GOLDEN)).astype(jnp.float32)
    rank, rows = lax.top_k(jnp.where(used, scattered, -1), count)
    return rows, rank >= 0


def _by_counting(used: Bool[Array, " rows"], count: int) -> tuple[Array, Array]:
    """One from each of `count` equal shares. A GPU ranks by a sort, which is slow to compile."""
    seen, shares = used.cumsum(dtype=jnp.int32), np.arange(count)
    places = (shares + 0.9 * (shares * (_GOLDEN / 2**32) % 1)).astype(np.float32)
    before = (places * jnp.maximum(seen[-1].astype(np.float32) / count, 1)).astype(jnp.int32)
    return (seen[None, :-1] <= before[:, None]).sum(1), seen[-1] > before


def find_origin(x: Array, y: Array, weight: Array) -> Origin:
    """The origin for a sample of rows. A constant column gets exactly its own value."""
    both = jnp.where(weight[None] > 0, jnp.concatenate([x, y]), 0)
    shares = weight / jnp.maximum(weight.sum(), 1)
    x_mean, y_mean = jnp.split(both[:, 0] + matmul(both - both[:, :1], shares), [len(x)])
    spread = (weight[None] * jnp.abs(both[len(x) :] - y_mean[:, None])).max(1)
    return Origin(x_mean, y_mean, jnp.where(spread > 0, spread, 1))


def fold_rows(
    add: Callable[[Any, Array, Array, Array], Any],
    total: Any,
    x: Array,
    y: Array,
    weight: Array,
    most: int,
) -> Any:
    """Apply `add` to pieces of at most `most` rows, so that its work stays in the cache."""
    rows = len(weight)
    pieces = -(-rows // most)
    size = -(-rows // pieces)
    if pieces == 1 and choices().counted:
        # To skip a piece, an accelerator would have to wait for the host.
        return jax.checkpoint(add)(total, x, y, weight)  # pyright: ignore[reportPrivateImportUsage]

    def add_piece(total: Any, first: Array) -> tuple[Any, None]:
        # The last piece is moved back to fit, and the rows that it repeats lose their weight.
        start = jnp.minimum(first, rows - size)

        def piece(a: Array) -> Array:
            return lax.dynamic_slice_in_dim(a, start, size, -1, allow_negative_indices=False)

        ws = jnp.where(start + jnp.arange(size) >= first, piece(weight), 0)
        # Padding is skipped. One decision serves a whole batch, whose `cond` would run both sides.
        needed = unvmap_any(jnp.any(ws > 0))
        return lax.cond(needed, lambda: add(total, piece(x), piece(y), ws), lambda: total), None

    add_piece = jax.checkpoint(add_piece, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(add_piece, total, size * jnp.arange(pieces))[0]


def floor_penalty(penalty: Array, squared_norms: Float[Array, " features"]) -> Float[Array, ""]:
    """`penalty`, raised to what the features' rounding amounts to. A penalty of zero is then safe.

    `squared_norms` is each feature's sum of squares.
    """
    info = jnp.finfo(squared_norms.dtype)
    floor = lax.stop_gradient(info.eps**2 * squared_norms.mean()) + info.tiny**0.5
    return jnp.where(penalty < floor, floor, penalty).astype(squared_norms.dtype)


def is_precision_limited(
    origin: Origin,
    weights: Float[Array, "features outputs"],
    squared_norms: Float[Array, " features"],
    penalty: Array,
    loss: Float[Array, " outputs"],
    count: Float[Array, ""],
) -> Bool[Array, ""]:
    """Whether float32's rounding is a noticeable part of some output's error.

    It enters through the features, amplified by the weights, and in the outputs themselves: two
    ulps of their swing, and half of one of their offset.
    """
    if weights.dtype == np.float64:
        return jnp.array(False)
    amplified = matmul(squared_norms, weights**2)
    direct = count * (4 + (origin.y / origin.y_scale) ** 2 / 4)
    noise = jnp.finfo(weights.dtype).eps ** 2 * (amplified + direct)
    # With fewer rows than features, the residual says nothing of the error on new rows.
    error = jnp.where(count > len(weights), loss - penalty * jnp.sum(weights**2, 0), loss)
    return jnp.any((amplified > 0) & (noise > _NOISE_SHARE * error))


def conclude(
    origin: Origin,
    weights: Float[Array, "features outputs"],
    x_mean: Float[Array, " features"],
    y_mean: Float[Array, " outputs"],
    penalty: Array,
    limited: Bool[Array, ""],
) -> tuple[LinearReadout, Int[Array, ""]]:
    """The readout in the user's units and its status, from a solution relative to `origin`."""
    scaled = weights * origin.y_scale[None]
    intercept = origin.y + y_mean * origin.y_scale - matmul(origin.x + x_mean, scaled)
    status = jnp.where(limited, Status.LOW_PRECISION, jnp.int32(Status.SUCCESS))
    finite = jnp.isfinite(scaled).all() & jnp.isfinite(intercept).all()
    status = jnp.where(finite, status, Status.SOLVE_FAILED)
    status = jnp.where(penalty >= 0, status, Status.INVALID_PENALTY)
    return LinearReadout(scaled, intercept, penalty.astype(weights.dtype)), status
