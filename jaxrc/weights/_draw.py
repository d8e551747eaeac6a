"""What the functions that draw weights share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from .._checks import as_scalar
from .._memory import require_memory
from ..linalg import DISTRIBUTIONS, Distribution


def as_distribution(distribution: Any) -> Distribution:
    """`distribution`, if it names one."""
    if distribution not in DISTRIBUTIONS:
        raise ValueError(f"`distribution` is {distribution!r}, expected one of {DISTRIBUTIONS}.")
    return distribution


def as_probability(name: str, value: Any, dtype: np.dtype) -> Float[Array, ""]:
    """One number from 0 to 1."""
    return as_scalar(name, value, dtype, lambda p: (p >= 0) & (p <= 1), "in [0, 1]")


def random_bits(key: PRNGKeyArray, rows: int, size: int) -> UInt32[Array, "rows size"]:
    """All that one matrix needs, since every separate draw adds a generator to compile."""
    require_memory(
        24 * rows * size,
        f"Drawing {rows:,} numbers for each of {size:,} neurons",
        "lower `size`, or choose sparser weights",
    )
    return jax.random.bits(key, (rows, size), jnp.uint32)
