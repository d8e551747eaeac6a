"""Arrays whose length varies from call to call. They stay in NumPy, or are padded to few sizes.

Every JAX operation compiles for each new shape, and NumPy's do not.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import DTypeLike
from jaxtyping import Array


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is traced, and otherwise NumPy."""
    return jnp if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees)) else np


def to_device(array: Any, dtype: DTypeLike | None = None) -> Array:
    """A JAX array, without compiling. It may share the memory of a NumPy array."""
    if isinstance(array, Tracer):
        return jnp.asarray(array, dtype)
    return jax.device_put(np.asarray(array, dtype))  # pyright: ignore[reportArgumentType]


def stop_gradient(tree: Any) -> Any:
    """`jax.lax.stop_gradient`, which leaves NumPy arrays on the host."""
    return jax.lax.stop_gradient(tree) if namespace(tree) is jnp else tree


def padded_size(count: int, least: int = 1, per_doubling: int = 1) -> int:
    """The first size from `count` on a ladder that starts at `least`, a power of two.

    With `per_doubling` sizes from each power of two to the next, the padding is under one part in
    `per_doubling`.
    """
    stride = max((1 << max(count - 1, 0).bit_length()) // (2 * per_doubling), 1)
    return max(least, -(-count // stride) * stride)


def tight_size(count: int) -> int:
    """A padded size for work that grows faster than `count`: at most 256 more, or a sixteenth."""
    power = padded_size(count, 64)
    stride = max(power // 32, min(power, 256))
    return -(-count // stride) * stride


def pad_rows(array: Any, size: int, fill: Any = 0) -> Any:
    """A copy of `array` whose first axis is filled up to `size`, with one number or one row."""
    if isinstance(array, Tracer):
        shape = size - len(array), *array.shape[1:]
        if np.ndim(fill):
            return jnp.concatenate([array, jnp.broadcast_to(fill, shape)])
        return jnp.pad(array, [(0, shape[0])] + [(0, 0)] * (array.ndim - 1), constant_values=fill)
    array = np.asarray(array)
    padded = np.empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)], padded[len(array) :] = array, fill
    return padded
