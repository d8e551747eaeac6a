"""Ridge regression at many penalties from one factorisation."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from ..core import LinearReadout
from ..linalg import matmul
from ._qr import RidgeByQR, split_factor
from ._rows import conclude, floor_penalty, is_precision_limited
from ._spectral import shrink


class RidgePath(RidgeByQR):
    """Finishes by a decomposition that the penalty does not enter, so `vmap` makes it only once."""

    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, r_factor = carry
        x, y, x_mean, y_mean, count = split_factor(r_factor, len(origin.x))
        squared_norms = jnp.sum(x**2, 0) + count * (origin.x + x_mean) ** 2
        weights, penalty = shrink(x, y, floor_penalty(self.penalty, squared_norms), None)
        loss = jnp.sum((y - matmul(x, weights)) ** 2, 0) + penalty * jnp.sum(weights**2, 0)
        limited = is_precision_limited(
            origin, weights, rounding * squared_norms, penalty, loss, count
        )
        return conclude(origin, weights, x_mean, y_mean, self.penalty, limited)
