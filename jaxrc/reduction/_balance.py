"""The directions of a system's state that inputs reach and that outputs can tell apart."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._memory import require_memory
from ._subspaces import balanced_subspaces

DIVERGED = (
    "The states of `model`, or their sensitivity to earlier states, overflow on these inputs. "
    "Only a system that forgets its past can be reduced; for an ESN, lower the spectral radius."
)

# How many times the rounding noise a singular value must exceed to count towards the order.
_NOISE_MARGIN = 32


class Balancing(NamedTuple):
    """Balanced coordinates z = (x - mean) @ encoder, with x close to mean + decoder @ z.

    Coordinate i has variance `values[i]`. Columns beyond the numerical order are zero.
    """

    encoder: Float[Array, "state kept"]
    decoder: Float[Array, "state kept"]
    mean: Float[Array, " state"]
    values: Float[Array, " values"]
    finite: Bool[Array, ""]


def require_room(rows: int, state_size: int, itemsize: int) -> None:
    """Refuse a run whose states, adjoints and factors cannot be held."""
    require_memory(
        itemsize * state_size * (6 * rows + 8 * min(rows, state_size)),
        f"Balancing {state_size:,} states over {rows:,} steps",
        "pass a shorter stretch of `inputs`",
    )


def sample_run(
    step: Callable[[Any, Array], tuple[Any, Array]],
    start: Any,
    inputs: Float[Array, "time inputs"],
    key: PRNGKeyArray,
) -> tuple[Float[Array, "time+1 state"], Float[Array, "time state"]]:
    """The flat states of a run, `start` first, and the adjoint of the state that each step reads.

    The adjoints are the gradients of the outputs summed with random signs. Cross terms vanish
    on average, so their second moment is the observability Gramian along the run.
    """
    first, unravel = ravel_pytree(start)
    if first.size == 0:
        first = first.astype(inputs.dtype)

    def flat_step(x: Array, u: Array) -> tuple[Array, Array]:
        state, y = step(unravel(x), u)
        return ravel_pytree(state)[0].astype(x.dtype), y

    def forward(x: Array, u: Array) -> tuple[Array, Array]:
        return flat_step(x, u)[0], x

    def backward(adjoint: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        x, u, sign = row
        (adjoint,) = jax.vjp(lambda x: flat_step(x, u), x)[1]((adjoint, sign))
        return adjoint, adjoint

    output = jax.eval_shape(flat_step, first, inputs[0])[1]
    signs = jax.random.rademacher(key, (len(inputs), *output.shape), jnp.int8).astype(output.dtype)
    last, states = jax.lax.scan(forward, first, inputs)
    _, adjoints = jax.lax.scan(
        backward, jnp.zeros_like(first), (states, inputs, signs), reverse=True
    )
    return jnp.concatenate([states, last[None]]), adjoints


def balance(
    states: Float[Array, "rows state"], adjoints: Float[Array, "rows state"], kept: int
) -> Balancing:
    """The `kept` leading balanced coordinates of sampled states and adjoints."""
    if states.shape[1] == 0:
        empty = jnp.zeros((0, 0), states.dtype)
        return Balancing(empty, empty, states[0], states[0], jnp.array(True))
    # Squares are tested, since the factorisation sums them.
    finite = jnp.isfinite(jnp.sum(states**2)) & jnp.isfinite(jnp.sum(adjoints**2))
    states, adjoints = jnp.where(finite, states, 0), jnp.where(finite, adjoints, 0)
    # Measuring from one row first centres a constant state exactly.
    offsets = states - states[-1:]
    shift = offsets.mean(axis=0)
    root = len(states) ** 0.5
    reach, observe = (offsets - shift[None]) / root, adjoints / root

    # Each state is rounded in proportion to its size, and reaches the outputs through its
    # adjoint, so this floor does not depend on the states' units.
    gains = jnp.linalg.norm(states / root, axis=0) * jnp.linalg.norm(observe, axis=0)
    floor = _NOISE_MARGIN * jnp.finfo(states.dtype).eps * jnp.linalg.norm(gains)

    padding = ((0, max(kept - len(states), 0)), (0, 0))
    encoder, decoder, values = balanced_subspaces(
        kept, jnp.pad(reach, padding), jnp.pad(observe, padding), jax.lax.stop_gradient(floor)
    )
    return Balancing(encoder, decoder, states[-1] + shift, values, finite)
