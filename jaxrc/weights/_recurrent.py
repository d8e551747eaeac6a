"""Square operators of a given spectral radius."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_nonnegative, as_size, is_traced
from ..linalg import (
    AbstractOperator,
    Banded,
    BlockDiagonal,
    Cycle,
    Dense,
    Distribution,
    FixedDegree,
    as_uniform,
    distinct_numbers,
    from_bits,
    random_operator,
    require_operator_memory,
    times,
    to_orthogonal,
)
from ..linalg import spectral_radius as radius_of
from ._draw import as_distribution, as_probability, random_bits

# Graphs laid out along a line mix slowly, so their radius takes a longer estimate.
_ROUNDS = 4


def random(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    degree: int = 10,
    distribution: Distribution = "normal",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """`degree` links into each neuron, from any others; `size` or more gives a full matrix.

    Before scaling, the entries are "normal", "uniform" on [-1, 1], or "bernoulli": -1 or 1.
    """
    size, radius = _shared(size, spectral_radius, dtype)
    degree = as_size("degree", degree)
    require_operator_memory(size, degree, radius.dtype)
    return _checked(_random(as_key(key), size, degree, as_distribution(distribution), radius))


def diagonals(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    count: int = 10,
    distribution: Distribution = "normal",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Random weights on `count` wrapped diagonals at random offsets; `size` or more fill it.

    Neuron i reads the neurons i + offset, modulo `size`. The CPU kernels load those in a row, so a
    closed loop runs several times faster than on `random` links.
    """
    size, radius = _shared(size, spectral_radius, dtype)
    count = min(as_size("count", count), size)
    require_operator_memory(size, count, radius.dtype)
    return _checked(_diagonals(as_key(key), size, count, as_distribution(distribution), radius))


def orthogonal(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """A dense matrix, uniform among the orthogonal ones, times `spectral_radius`."""
    return _orthogonal(as_key(key), *_shared(size, spectral_radius, dtype))


def cycle(
    size: int,
    *,
    key: PRNGKeyArray | None = None,
    spectral_radius: Any = 0.9,
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """A ring of equal weights (Rodan and Tiňo, "Minimum complexity echo state network").

    Nothing is drawn, so `key` has no effect.
    """
    size, radius = _shared(size, spectral_radius, dtype)
    require_operator_memory(size, 1, radius.dtype)
    return Cycle(jnp.broadcast_to(radius, (size,)))


def cycle_with_jumps(
    size: int,
    *,
    key: PRNGKeyArray | None = None,
    spectral_radius: Any = 0.9,
    jump: int = 5,
    jump_weight: Any = 0.5,
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """A ring, with links both ways between neurons 0, `jump`, 2 `jump` and so on.

    Those weigh `jump_weight` times a link of the ring, and close a ring of their own if `jump`
    divides `size`. Nothing is drawn, so `key` has no effect. From Rodan and Tiňo, "Simple
    deterministically constructed cycle reservoirs with regular jumps".
    """
    size, radius = _shared(size, spectral_radius, dtype)
    if (jump := as_size("jump", jump, 2)) >= size / 2:
        raise ValueError(f"`jump` is {jump}, expected less than half of `size`, which is {size}.")
    require_operator_memory(size, 3, radius.dtype)
    return _jumps(size, jump, as_nonnegative("jump_weight", jump_weight, radius.dtype), radius)


def banded(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    reach: int = 5,
    distribution: Distribution = "normal",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Links into each neuron from itself and from those up to `reach` places to either side."""
    size, radius = _shared(size, spectral_radius, dtype)
    reach = min(as_size("reach", reach), size - 1)
    return _checked(_banded(as_key(key), size, reach, as_distribution(distribution), radius))


def block_diagonal(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    block_size: int = 10,
    distribution: Distribution = "normal",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Fully linked groups of `block_size` neurons, with no link between groups."""
    size, radius = _shared(size, spectral_radius, dtype)
    if size % (block_size := as_size("block_size", block_size)):
        raise ValueError(f"`block_size` is {block_size}, expected a divisor of `size`, {size}.")
    return _checked(_blocks(as_key(key), size, block_size, as_distribution(distribution), radius))


def small_world(
    size: int,
    *,
    key: PRNGKeyArray | None,
    spectral_radius: Any = 0.9,
    degree: int = 10,
    rewiring: Any = 0.1,
    distribution: Distribution = "normal",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Links from the `degree` nearest neurons on a ring, some of them moved to distant ones.

    Each moves with probability `rewiring`. This is a directed form of the graph in Watts and
    Strogatz, "Collective dynamics of 'small-world' networks".
    """
    size, radius = _shared(size, spectral_radius, dtype)
    if (degree := as_size("degree", degree, 2)) % 2 or 2 * degree >= size:
        raise ValueError(
            f"`degree` is {degree}, expected an even number under half of `size`, which is {size}."
        )
    options = as_probability("rewiring", rewiring, radius.dtype), as_distribution(distribution)
    return _checked(_small_world(as_key(key), size, degree, *options, radius))


def _shared(size: int, radius: Any, dtype: DTypeLike | None) -> tuple[int, Float[Array, ""]]:
    return as_size("size", size), as_nonnegative("spectral_radius", radius, as_dtype(dtype))


def _checked(A: AbstractOperator) -> AbstractOperator:
    if not is_traced(A) and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(A)):
        raise ValueError(
            "Every eigenvalue of these weights is zero, so they cannot be scaled to "
            "`spectral_radius`; pass another `key` or `distribution`."
        )
    return A


@eqx.filter_jit
def _random(key: Array, size: int, degree: int, law: Distribution, radius: Array) -> Any:
    bits = random_bits(key, size if degree >= size else 2 * degree + 1, size)
    return random_operator(bits, degree, radius, 1, law)


@eqx.filter_jit
def _diagonals(key: Array, size: int, count: int, law: Distribution, radius: Array) -> Any:
    bits = random_bits(key, count + 1, size)
    offsets = jnp.argsort(bits[-1])[:count].astype(jnp.int32)
    indices = (jnp.arange(size, dtype=jnp.int32)[None] + offsets[:, None]) % size
    A = FixedDegree(indices, from_bits(bits[:-1], law, radius.dtype), size)
    return times(A, radius / radius_of(A, max(1, 16 // count**2)))


@eqx.filter_jit
def _orthogonal(key: Array, size: int, radius: Array) -> AbstractOperator:
    normal = from_bits(random_bits(key, size, size), "normal", radius.dtype)
    return Dense(radius * to_orthogonal(normal))


@eqx.filter_jit
def _jumps(size: int, jump: int, weight: Array, radius: Array) -> AbstractOperator:
    rows = np.arange(size)
    forward = (rows % jump == 0) & (rows + jump <= size)
    indices = np.stack([rows - 1, rows + jump, rows - jump]) % size
    jumps = weight * np.stack([forward, np.roll(forward, jump)])
    A = FixedDegree(
        jnp.asarray(indices, jnp.int32), jnp.vstack([jnp.ones_like(jumps[0]), jumps]), size
    )
    return times(A, radius / radius_of(A, _ROUNDS))


@eqx.filter_jit
def _banded(key: Array, size: int, reach: int, law: Distribution, radius: Array) -> Any:
    A = Banded(from_bits(random_bits(key, 2 * reach + 1, size), law, radius.dtype))
    return times(A, radius / radius_of(A, _ROUNDS))


@eqx.filter_jit
def _blocks(key: Array, size: int, width: int, law: Distribution, radius: Array) -> Any:
    blocks = from_bits(random_bits(key, width, size), law, radius.dtype)
    blocks = blocks.reshape(-1, width, width)
    return BlockDiagonal(radius / jax.vmap(lambda b: radius_of(Dense(b)))(blocks).max() * blocks)


@eqx.filter_jit
def _small_world(
    key: Array, size: int, degree: int, rewiring: Array, law: Distribution, radius: Array
) -> AbstractOperator:
    entries, coins, places = jnp.split(random_bits(key, 3 * degree, size), 3)
    near = np.delete(np.arange(-degree // 2, degree // 2 + 1, dtype=np.int32), degree // 2)[:, None]
    far = degree // 2 + 1 + distinct_numbers(places, size - degree - 1)
    offsets = jnp.where(as_uniform(coins) < 2 * rewiring - 1, far, near)
    indices = (jnp.arange(size, dtype=jnp.int32)[None] + offsets) % size
    A = FixedDegree(indices, from_bits(entries, law, radius.dtype), size)
    # Adding nothing but NaN shows a bad traced `rewiring`.
    return times(A, radius / radius_of(A, _ROUNDS) + 0 * rewiring)
