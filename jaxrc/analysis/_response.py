"""The response of a linear system to an impulse and to sinusoids."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Complex, Float

from .._checks import as_size, as_weights
from .._memory import require_memory
from ..core import AbstractSystem
from ..families import LinearSystem
from ..linalg import as_dense, matmul, wrap
from ._view import as_linear


def impulse_response(system: AbstractSystem, length: int) -> Float[Array, "length outputs inputs"]:
    """Row k is what a unit input adds to the output k steps later.

    That is C Aᵏ B, plus D in row 0. A system that reads its previous state has D, then C Aᵏ⁻¹ B.
    """
    return respond(as_linear(system), as_size("length", length))[0]


@eqx.filter_jit
def respond(
    system: LinearSystem, length: int
) -> tuple[Float[Array, "length outputs inputs"], Float[Array, "states inputs"]]:
    """The impulse response, and the states X from which it goes on as C Aᵏ X."""
    require_memory(
        2 * length * system.D.size * system.D.dtype.itemsize,
        f"An impulse response of {length:,} steps and {system.D.size:,} channel pairs",
        "lower `length`",
    )
    A, C, delayed = wrap(system.A), wrap(system.C), system.reads == "previous"
    start = as_dense(system.B)
    last, rows = lax.scan(lambda x, _: (A.mv(x), C.mv(x)), start, length=length - delayed)
    return jnp.concatenate([system.D[None], rows]) if delayed else rows.at[0].add(system.D), last


def frequency_response(
    system: AbstractSystem, frequencies: Any
) -> Complex[Array, "*frequencies outputs inputs"]:
    """The complex gain at each frequency, in radians per step, from 0 to π."""
    linear = as_linear(system)
    return gain(linear, as_weights("frequencies", frequencies, linear.D.dtype))


@eqx.filter_jit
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
