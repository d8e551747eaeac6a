"""Operators from the input to the neurons."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_scales, as_size
from .._memory import require_memory
from ..linalg import (
    AbstractOperator,
    Dense,
    Distribution,
    FixedDegree,
    as_uniform,
    from_bits,
    random_columns,
)
from ._draw import as_distribution, as_probability, random_bits


def dense_input(
    size: int,
    input_size: int,
    *,
    key: PRNGKeyArray | None,
    scale: Any = 0.5,
    distribution: Distribution = "uniform",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Every neuron reads every channel.

    The entries are "uniform" on [-1, 1], "normal", or "bernoulli" (-1 or 1), times `scale`, which
    is one number or one for each channel.
    """
    return _dense(*_shared(size, input_size, key, scale, distribution, dtype))


def sparse_input(
    size: int,
    input_size: int,
    *,
    key: PRNGKeyArray | None,
    scale: Any = 0.5,
    degree: int = 1,
    fraction: Any = 1.0,
    distribution: Distribution = "uniform",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """With probability `fraction` a neuron reads `degree` random channels, and otherwise none."""
    shared = _shared(size, input_size, key, scale, distribution, dtype)
    degree = min(as_size("degree", degree), input_size)
    return _sparse(*shared, degree, as_probability("fraction", fraction, as_dtype(dtype)))


def block_input(
    size: int,
    input_size: int,
    *,
    key: PRNGKeyArray | None,
    scale: Any = 0.5,
    distribution: Distribution = "uniform",
    dtype: DTypeLike | None = None,
) -> AbstractOperator:
    """Each channel drives its own run of neurons. The runs differ in length by at most one."""
    shared = _shared(size, input_size, key, scale, distribution, dtype)
    if size < input_size:
        raise ValueError(f"`size` is {size}, which leaves some of {input_size} channels unread.")
    return _block(*shared)


def _shared(
    size: int, input_size: int, key: Any, scale: Any, distribution: Any, dtype: DTypeLike | None
) -> tuple[PRNGKeyArray, int, Float[Array, " inputs"], Distribution]:
    size, input_size = as_size("size", size), as_size("input_size", input_size)
    require_memory(
        24 * (size + input_size),
        f"Linking {input_size:,} inputs to {size:,} neurons",
        "lower `size` or `input_size`",
    )
    scales = jnp.broadcast_to(as_scales("scale", scale, input_size, as_dtype(dtype)), input_size)
    return as_key(key), size, scales, as_distribution(distribution)


@eqx.filter_jit
def _dense(key: Array, size: int, scales: Array, law: Distribution) -> AbstractOperator:
    entries = from_bits(random_bits(key, len(scales), size), law, scales.dtype)
    return Dense(scales[None] * entries.T)


@eqx.filter_jit
def _sparse(
    key: Array, size: int, scales: Array, law: Distribution, degree: int, fraction: Array
) -> AbstractOperator:
    bits = random_bits(key, 2 * degree + 2, size)
    indices = random_columns(bits[degree:-1], len(scales))
    # The last term carries the NaN of a bad traced `fraction`.
    reads = (as_uniform(bits[-1:]) < 2 * fraction - 1) + 0 * fraction
    values = reads * scales[indices] * from_bits(bits[:degree], law, scales.dtype)
    return FixedDegree(indices, values, len(scales))


@eqx.filter_jit
def _block(key: Array, size: int, scales: Array, law: Distribution) -> AbstractOperator:
    indices = jnp.asarray(np.arange(size)[None] * len(scales) // size, jnp.int32)
    values = scales[indices] * from_bits(random_bits(key, 1, size), law, scales.dtype)
    return FixedDegree(indices, values, len(scales))
