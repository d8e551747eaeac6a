"""A state that a constant input leaves as it is, and the step's derivative there."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from .._checks import as_vector, is_traced
from .._memory import require_memory
from .._programs import program
from .._text import brief
from ..core import AbstractSystem, system_dtype
from ..families import LinearSystem, assemble_linear, check_working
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


def _resting_input(system: AbstractSystem) -> Float[Array, " inputs"]:
    return hold_raw_channels(system, jnp.zeros(system.input_size, system_dtype(system)))


def at_rest(system: AbstractSystem) -> tuple[Vector, Callable[[Vector], Vector]]:
    """The initial state, and the step under inputs of zero."""
    u = _resting_input(system)
    start, step = flatten(system, system.init_state(), u)
    return start, lambda x: step(x, u)[0]


def rest_radius(system: AbstractSystem) -> Float[Array, ""]:
    """The derivative's spectral radius at a fixed point; NaN if none is found, or at a kink."""
    start, step = at_rest(system)
    if not start.size:
        return jnp.zeros((), start.dtype)
    x, found = (_implicit if start.size <= DENSE_SIZE else equilibrium)(start, step)
    return jnp.where(found & _is_smooth(system, x), radius_of(Derivative(system, x)), jnp.nan)


def linearize(model: AbstractSystem, u: ArrayLike | None = None) -> LinearSystem:
    """The `LinearSystem` at the equilibrium under the constant input `u`.

    Its input, state and output are deviations from their values there, and it reads the previous
    state, as the control libraries do. Of several equilibria it takes the one that the initial
    state leads to. If none is found, a direct call raises, and a traced one gives NaN.
    Derivatives follow the equilibrium as it moves, and need one that is isolated.

    Args:
        model: Any system. A state of several arrays is flattened.
        u: One number for each input channel; `None` is zero.

    Examples:
        >>> import numpy as np, jaxrc
        >>> neuron = jaxrc.ESN.from_weights([[0.5]], [[2.0]], 0.0)
        >>> linear = jaxrc.linearize(neuron)
        >>> float(linear.A[0, 0]), float(linear.B[0, 0])
        (0.5, 2.0)
    """
    check_working("model", model)
    dtype, size = system_dtype(model), model.state_size
    u = _resting_input(model) if u is None else as_vector("u", u, model.input_size, dtype)
    require_memory(
        4 * size * (size + model.output_size) * dtype.itemsize,
        f"The derivative of {size:,} states",
        "reduce `model` first",
    )
    linear, found = _linearize(model, u)
    if not is_traced(found) and not found:
        raise ValueError(
            f"No equilibrium of `model` was found under the input {brief(u)}: it may drift there, "
            "as an integrator does. Pass a `u` at which it can stand still."
        )
    return linear


@program
def _linearize(model: AbstractSystem, u: Array) -> tuple[LinearSystem, Array]:
    x, step = flatten(model, model.init_state(), u)
    x, found = _implicit(x, lambda x: step(x, u)[0]) if x.size else (x, jnp.array(True))
    slopes = jax.tree.leaves(jax.jacfwd(step, (0, 1))(x, u))
    # A factor of NaN, unlike a choice of it, reaches the derivatives too.
    A, B, C, D = (matrix * jnp.where(found, 1, jnp.nan) for matrix in slopes)
    return assemble_linear(A, B, C, D, "previous"), found


def _implicit(start: Vector, step: Callable[[Vector], Vector]) -> tuple[Vector, Bool[Array, ""]]:
    """`equilibrium`, with its derivatives from the implicit function theorem."""

    def solve(_: Any, x: Vector) -> tuple[Vector, Float[Array, ""]]:
        x, found = equilibrium(x, step)
        return x, found.astype(x.dtype)  # `custom_root` cannot differentiate past a boolean.

    def solve_tangent(linear: Callable[[Vector], Vector], b: Vector) -> Vector:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(b)), b)

    x, found = lax.custom_root(lambda x: step(x) - x, start, solve, solve_tangent, has_aux=True)
    return x, found > 0


def equilibrium(start: Vector, step: Callable[[Vector], Vector]) -> tuple[Vector, Array]:
    """A fixed point of `step` near where `start` leads, and whether one was found."""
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
        matrix = jnp.eye(len(x), dtype=x.dtype) - jax.jacfwd(step)(x)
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
    return x, error < eps ** (2 / 3)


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
