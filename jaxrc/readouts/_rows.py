"""What both ridge solvers do with rows: sample, centre and fold them, and judge the result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._status import Status
from ..operators._dense import matmul
from ..systems import LinearReadout

_NOISE_SHARE = 0.01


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
        """The weighted columns for the intercept, the features and the targets."""
        used = weight[:, None] > 0
        root = jnp.where(used, jnp.sqrt(jnp.where(used, weight[:, None], 1)), 0)
        x = jnp.where(used, x - self.x[None], 0)
        y = jnp.where(used, y - self.y[None], 0) / self.y_scale[None]
        return root, root * x, root * y


def sample_rows(x: Array, y: Array, weight: Array, count: int) -> tuple[Array, Array, Array]:
    """`count` rows spread evenly over those that have weight, cut off from differentiation."""
    seen = jnp.cumsum(weight > 0)
    wanted = jnp.floor(jnp.arange(count) * (seen[-1] / count))
    rows = jnp.minimum(jnp.searchsorted(seen, wanted, side="right"), len(x) - 1)
    return lax.stop_gradient((x[rows], y[rows], (weight[rows] > 0).astype(x.dtype)))


def find_origin(x: Array, y: Array, weight: Array) -> Origin:
    """The origin for a sample of rows. A constant column gets exactly its own value."""
    used = weight[:, None] > 0
    x, y = jnp.where(used, x, 0), jnp.where(used, y, 0)
    x_mean, y_mean = (a[0] + jnp.sum((a - a[:1]) / len(a), 0) for a in (x, y))
    spread = jnp.abs(y - y_mean[None]).max(0)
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
    pieces = -(-len(x) // most)
    size = -(-len(x) // pieces)

    def add_piece(total: Any, first: Array) -> tuple[Any, None]:
        # The last piece is moved back to fit, and the rows that it repeats lose their weight.
        start = jnp.minimum(first, len(x) - size)
        xs, ys, ws = (lax.dynamic_slice_in_dim(a, start, size) for a in (x, y, weight))
        return add(total, xs, ys, jnp.where(start + jnp.arange(size) >= first, ws, 0)), None

    add_piece = jax.checkpoint(add_piece, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(add_piece, total, size * jnp.arange(pieces))[0]


def floor_penalty(penalty: Array, energy: Float[Array, " features"]) -> Float[Array, ""]:
    """`penalty`, raised to what the features' rounding amounts to. A penalty of zero is then safe.

    `energy` is each feature's sum of squares.
    """
    info = jnp.finfo(energy.dtype)
    floor = lax.stop_gradient(info.eps**2 * energy.mean()) + info.tiny**0.5
    return jnp.where(penalty < floor, floor, penalty).astype(energy.dtype)


def conclude(
    origin: Origin,
    weights: Float[Array, "features outputs"],
    x_mean: Float[Array, " features"],
    y_mean: Float[Array, " outputs"],
    penalty: Array,
    energy: Float[Array, " features"],
    loss: Float[Array, " outputs"],
) -> tuple[LinearReadout, Int[Array, ""]]:
    """The readout in the user's units and its status, from a solution relative to `origin`."""
    scaled = weights * origin.y_scale[None]
    intercept = origin.y + y_mean * origin.y_scale - matmul(origin.x + x_mean, scaled)
    status = jnp.int32(Status.SUCCESS)
    if weights.dtype != np.float64:
        # What the states' own rounding adds to the loss once these weights amplify it.
        noise = matmul(energy, (jnp.finfo(weights.dtype).eps * weights) ** 2)
        status = jnp.where(jnp.any(noise > _NOISE_SHARE * loss), Status.LOW_PRECISION, status)
    finite = jnp.isfinite(scaled).all() & jnp.isfinite(intercept).all()
    status = jnp.where(finite, status, Status.SOLVE_FAILED)
    status = jnp.where(penalty >= 0, status, Status.INVALID_PENALTY)
    return LinearReadout(scaled, intercept, penalty.astype(weights.dtype)), status
