"""The response of a linear system to an impulse and to sinusoids."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from .._checks import as_size, as_weights
from .._memory import require_memory
from .._padding import namespace, to_device
from .._programs import program
from ..core import AbstractRecurrence, AbstractSystem
from ..families import LinearSystem
from ..linalg import as_dense, matmul, wrap
from ._runs import in_sequence
from ._view import as_linear


def impulse_response(system: AbstractSystem, length: int) -> Float[Array, "length outputs inputs"]:
    """Row k is what a unit input adds to the output k steps later.

    That is C Aᵏ B, plus D in row 0. A system that reads its previous state has D, then C Aᵏ⁻¹ B.

    Examples:
        >>> import jaxrc
        >>> system = jaxrc.LinearSystem([[0.5]], [[1.0]], [[2.0]])
        >>> jaxrc.impulse_response(system, 3)[:, 0, 0].tolist()
        [2.0, 1.0, 0.5]
    """
    return to_device(respond(as_linear(system), as_size("length", length))[0])


def respond(
    system: LinearSystem, length: int
) -> tuple[Float[Any, "length outputs inputs"], Float[Array, "states inputs"]]:
    """The impulse response, and the states X from which it goes on as C Aᵏ X."""
    require_memory(
        2 * length * system.D.size * system.D.dtype.itemsize,
        f"An impulse response of {length:,} steps and {system.D.size:,} channel pairs",
        "lower `length`",
    )
    D, delayed = system.D, system.reads == "previous"
    if delayed and length == 1:
        return D[None], as_dense(system.B)
    last, rows = in_sequence(_MarkovParameters(system), np.zeros((length - delayed, 0), D.dtype))
    xp, rows = namespace(rows, D), rows.reshape(len(rows), *D.shape)
    first = xp.asarray(D)[None]
    return xp.concatenate([first, rows] if delayed else [first + rows[:1], rows[1:]]), last


class _MarkovParameters(AbstractRecurrence):
    """A system without inputs, whose outputs are C B, C A B, C A² B and so on."""

    system: LinearSystem

    @property
    def input_size(self) -> int:
        return 0

    @property
    def output_size(self) -> int:
        return self.system.D.size

    def init_state(self) -> Float[Array, "states inputs"]:
        return as_dense(self.system.B)

    def step(self, state: Float[Array, "states inputs"], u: Array) -> tuple[Array, Array]:
        return wrap(self.system.A).mv(state), wrap(self.system.C).mv(state).ravel()


def frequency_response(
    system: AbstractSystem, frequencies: Any
) -> Complex[Array, "*frequencies outputs inputs"]:
    """The complex gain at each frequency, in radians per step, from 0 to π."""
    linear = as_linear(system)
    return gain(linear, as_weights("frequencies", frequencies, linear.D.dtype))


@program
def gain(
    system: LinearSystem, frequencies: Float[Array, "*frequencies"]
) -> Complex[Array, "*frequencies outputs inputs"]:
    """The frequency response, by one dense solve per frequency."""
    A, B, C, D = system._matrices()

    def at(frequency: Array) -> Array:
        delay = jnp.exp(-1j * frequency)
        states = jnp.linalg.solve(jnp.eye(len(A), dtype=A.dtype) - delay * A, B.astype(delay.dtype))
        return D + matmul(C, states) * (delay if system.reads == "previous" else 1)

    batch = max(min(2**20 // max(A.size, 1), frequencies.size), 1)
    return jax.lax.map(at, frequencies.ravel(), batch_size=batch).reshape(
        *frequencies.shape, *D.shape
    )
