"""A linear run as a few matrix products: blocks of steps, joined by an associative scan.

Unlike lanes, this does not wait for the system to forget. It relies on powers of A, which lose
digits where they grow large, so such a system is run one step after another.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ..core import Count, resume
from ..linalg import AbstractOperator, Dense, FixedDegree, matmul, multiply

_SQUARINGS = 5
_BLOCK = 2**_SQUARINGS
_MOST_GROWTH = 8


def worth_blocks(A: AbstractOperator, inputs: int, outputs: int, steps: int) -> bool:
    """Whether blocks take less work than lanes, counted in entries of a dense product."""
    size, levels = A.shape[0], steps.bit_length()
    links = A.values.shape[-2] if isinstance(A, FixedDegree) else 1
    by_lanes = size * (size if isinstance(A, Dense) else 6 * links) + 24 * (size + outputs) + 200
    by_blocks = _BLOCK * inputs * outputs + size * (inputs + outputs) + size**2 * levels / _BLOCK
    preparing = size**2 * (levels * size + _BLOCK * outputs)
    return size > 0 and preparing + steps * by_blocks < steps * by_lanes


def run_blocks(
    A: Float[Array, "states states"],
    B: Float[Array, "states inputs"],
    C: Float[Array, "outputs states"],
    D: Float[Array, "outputs inputs"],
    bias: Float[Array, " states"] | None,
    offset: Float[Array, " outputs"] | None,
    state: Float[Array, " states"],
    inputs: Float[Array, "time inputs"],
    count: Count,
) -> tuple[Float[Array, " states"], Float[Array, "time outputs"]]:
    """The state after `count` rows, and the outputs, of a system that reads its previous state."""
    if bias is not None:
        B, D = jnp.concatenate([B, bias[:, None]], 1), jnp.pad(D, ((0, 0), (0, 1)))
        inputs = jnp.pad(inputs, ((0, 0), (0, 1)), constant_values=1)
    steps, blocks = len(inputs), len(inputs) // _BLOCK
    rows = inputs[: blocks * _BLOCK].reshape(blocks, -1)

    def powers(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        return (matmul(A, carry[0]), matmul(carry[1], A)), (*carry, matmul(C, carry[0]))

    _, (reach, observe, response) = lax.scan(powers, (B, C), length=_BLOCK)
    drives = matmul(rows, lax.collapse(reach[::-1].transpose(0, 2, 1), 0, 2))
    starts, tame = _join(A, jnp.concatenate([state[None], drives]))
    # A product with zero would carry NaN from an input back to the rows before it.
    tame &= jnp.isfinite(inputs).all()

    # Entry (s, t) is what input s of a block adds to its output t.
    taps = jnp.concatenate([jnp.zeros_like(D)[None], D[None], response])
    lags = np.maximum(np.arange(_BLOCK)[None] - np.arange(_BLOCK)[:, None] + 1, 0)
    within = taps[lags].transpose(0, 3, 1, 2).reshape(rows.shape[1], -1)
    maps = jnp.concatenate([within, lax.collapse(observe, 0, 2).T])
    padded = jnp.pad(inputs, ((0, (blocks + 1) * _BLOCK - steps), (0, 0))).reshape(blocks + 1, -1)
    outputs = matmul(jnp.concatenate([padded, starts], 1), maps).reshape(-1, len(C))

    def step(x: Array, u: Array) -> tuple[Array, Array]:
        return multiply(A, x) + multiply(B, u), multiply(C, x) + multiply(D, u)

    done = jnp.where(tame, count // _BLOCK, 0)
    carry = jnp.where(tame, starts[done], state), outputs
    store = functools.partial(lax.dynamic_update_slice_in_dim, axis=0)
    state, outputs = resume(step, carry, inputs, done * _BLOCK, count, store, _BLOCK)
    return state, outputs[:steps] if offset is None else outputs[:steps] + offset[None]


def _join(
    A: Float[Array, "states states"], drives: Float[Array, "blocks states"]
) -> tuple[Float[Array, "blocks states"], Bool[Array, ""]]:
    """All x_j = A^block x_{j-1} + drives[j] by recursive doubling, and whether to trust them."""

    def square(power: Array, tame: Array) -> tuple[Array, Array]:
        return matmul(power, power), tame & (jnp.sum(power**2) <= _MOST_GROWTH**2 * len(A))

    def double(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, span, power, tame = carry
        earlier = jnp.where(jnp.arange(len(x))[:, None] >= span, jnp.roll(x, span, 0), 0)
        return x + matmul(earlier, power.T), 2 * span, *square(power, tame)

    power, tame = lax.fori_loop(0, _SQUARINGS, lambda _, c: square(*c), (A, jnp.array(True)))
    x, _, _, tame = lax.while_loop(
        lambda c: (c[1] < len(drives)) & c[2].any() & c[3],
        double,
        (drives, jnp.int32(1), power, tame),
    )
    return x, tame
