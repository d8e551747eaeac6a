"""Systems with the same shapes as the real ones, whose steps cost nothing to trace.

The real steps build tables of indices on the host, as large as a static field says, or trace a
solver of differential equations.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import assemble
from ..families import NVAR, ContinuousESN, Parallel, Squares


class _NVAR(NVAR):
    def _features(self, gather: Callable[[np.ndarray], Array]) -> Array:
        return jnp.broadcast_to(gather(np.zeros(1, np.int32)), (self.output_size,))


class _Squares(Squares):
    def _square(self, u: Array, axis: int) -> Array:
        return u if self.alternate else super()._square(u, axis)


class _Parallel(Parallel):
    def _windows(self, field: Array) -> Array:
        window = self.input_size // self.groups + 2 * self.overlap
        return jnp.zeros((self.groups, window, *field.shape[1:]), field.dtype)


class _ContinuousESN(ContinuousESN):
    def step(self, state: Array, u: Array) -> tuple[Array, Array]:
        target = self.network.step(state, u[:-1])[0]
        state = target / self.time_constant + jnp.broadcast_to(self.tolerance, ())
        return state, state


_STAND_INS = {cls.__base__: cls for cls in (_NVAR, _Squares, _Parallel, _ContinuousESN)}


def with_stand_ins(tree: Any) -> Any:
    """`tree` with a stand-in for each such system. Only the shapes of its results are right."""

    def replace(part: Any) -> Any:
        if type(part) not in _STAND_INS:
            return part
        return assemble(_STAND_INS[type(part)], **with_stand_ins(vars(part)))

    return jax.tree.map(replace, tree, is_leaf=lambda part: type(part) in _STAND_INS)
