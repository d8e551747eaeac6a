"""Arguments of the generators, as values that the host can compute with."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._checks import as_key, as_real, as_size, is_traced
from .._memory import require_memory


def generator(key: PRNGKeyArray | None) -> np.random.Generator:
    """A NumPy generator drawn from `key`. JAX's own floats would depend on its precision."""
    _require_concrete("key", key)
    with jax.ensure_compile_time_eval():
        seed = jax.random.bits(as_key(key), (4,), "uint32")
    return np.random.Generator(np.random.PCG64(np.asarray(seed)))


def as_length(length: Any, channels: int, options: str = "`length`") -> int:
    """`length`, if there is room to compute so many rows in float64 and to cast them."""
    length = as_size("length", length)
    require_memory(
        32 * length * channels,
        f"A series of {length:,} steps and {channels:,} channels",
        f"lower {options}",
    )
    return length


def as_positive_float(name: str, value: Any) -> float:
    """`value` as one finite number above zero."""
    _require_concrete(name, value)
    number = as_real(name, value)
    if number.shape != () or not 0 < float(number) < math.inf:
        raise ValueError(f"`{name}` must be one finite, positive number, but is {value!r}.")
    return float(number)


def as_fraction(name: str, value: Any) -> float:
    """`value` as one number in [0, 1)."""
    _require_concrete(name, value)
    number = as_real(name, value)
    if number.shape != () or not 0 <= float(number) < 1:
        raise ValueError(f"`{name}` must be one number in [0, 1), but is {value!r}.")
    return float(number)


def _require_concrete(name: str, value: Any) -> None:
    if is_traced(value):
        raise TypeError(
            f"`{name}` is traced, but it is needed on the host; "
            "generate series outside jit and vmap, and stack them for a batch."
        )
