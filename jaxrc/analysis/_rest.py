"""A state that a constant input leaves as it is, and the step's derivative there."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core import AbstractSystem, system_dtype
from ..linalg import DENSE_SIZE, AbstractOperator, safe_norm
from ._runs import Vector, fixed_noise, flatten, hold_raw_channels
from ._stability import radius_of

_MOST_STEPS = 5000
_MOST_NEWTON_STEPS = 40


class Derivative(AbstractOperator):
    """That of a system's next state by its state, under the input of rest."""

    system: AbstractSystem
    state: Vector

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state), len(self.state)

    @property
    def dtype(self) -> np.dtype:
        return self.state.dtype

    def mv(self, x: Float[Array, "states *lanes"]) -> Float[Array, "states *lanes"]:
        if x.ndim > 1:
            return jax.vmap(self.mv, 1, 1)(x)
        return jax.jvp(at_rest(self.system)[1], (self.state,), (x,))[1]

    def as_matrix(self) -> Float[Array, "states states"]:
        return self.mv(jnp.eye(len(self.state), dtype=self.dtype))


def at_rest(system: AbstractSystem) -> tuple[Vector, Callable[[Vector], Vector]]:
    """The initial state, and the step under inputs of zero."""
    u = hold_raw_channels(system, jnp.zeros(system.input_size, system_dtype(system)))
    start, step = flatten(system, system.init_state(), u)
    return start, lambda x: step(x, u)[0]


def rest_radius(system: AbstractSystem) -> Float[Array, ""]:
    """The derivative's spectral radius at a fixed point; NaN if none is found, or at a kink."""
    start, step = at_rest(system)
    if not start.size:
        return jnp.zeros((), start.dtype)
    eps, first = jnp.finfo(start.dtype).eps, safe_norm(start) + safe_norm(step(start))

    def relative(x: Vector, move: Vector) -> Float[Array, ""]:
        length = safe_norm(move)
        ratio = jnp.where(length == 0, 0, length / (first + safe_norm(x)))
        return jnp.where(jnp.isnan(ratio), jnp.inf, ratio)

    def relax(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # Half steps also settle where whole ones would swing ever wider.
        x, move = carry[0], step(carry[0]) - carry[0]
        return x + move / 2, relative(x, move), carry[2] + 1

    def newton(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, error, count = carry
        matrix = jnp.eye(len(x), dtype=x.dtype) - Derivative(system, x).as_matrix()
        shares = 0.5 ** jnp.arange(12, dtype=x.dtype)[:, None]
        tried = x[None] + shares * jnp.linalg.solve(matrix, step(x) - x)[None]
        moves = jax.vmap(step)(tried) - tried
        best = jnp.nan_to_num(safe_norm(moves, 1), nan=jnp.inf).argmin()
        after = relative(tried[best], moves[best])
        stuck = ~(after < error) & (error < eps ** (2 / 3)) | jnp.isinf(after)
        return *_choose(stuck, (x, error), (tried[best], after)), count + 1 + stuck * _MOST_STEPS

    def iterate(method: Any, x: Vector, error: Array, most: int) -> tuple[Array, Array]:
        going = lambda carry: (carry[1] > 4 * eps) & (carry[2] < most)  # noqa: E731
        return lax.while_loop(going, method, (x, error, jnp.int32(0)))[:2]

    initial = relative(start, step(start) - start)
    x, error = iterate(relax, start, initial, _MOST_STEPS)
    if len(x) <= DENSE_SIZE:
        x, error = _choose(error < 0.01, (x, error), (start, initial))
        x, error = iterate(newton, x, error, _MOST_NEWTON_STEPS)
    found = (error < eps ** (2 / 3)) & _is_smooth(system, x)
    return jnp.where(found, radius_of(Derivative(system, x)), jnp.nan)


def _is_smooth(system: AbstractSystem, x: Vector) -> Array:
    """Whether the derivative is the same on either side. At a kink its radius proves nothing."""
    direction = fixed_noise(x.shape, x.dtype)
    nudge = jnp.finfo(x.dtype).eps ** (2 / 3) * (jnp.abs(x) + 1) * direction
    a, b = jax.vmap(lambda y: Derivative(system, y).mv(direction))(
        jnp.stack([x + nudge, x - nudge])
    )
    return safe_norm(a - b) <= 0.01 * (safe_norm(a) + 0.01 * safe_norm(direction))


def _choose(first: Array, a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(jnp.where(first, x, y) for x, y in zip(a, b, strict=True))
