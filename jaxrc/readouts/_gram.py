"""A Gram matrix kept as its upper block rows, which saves nearly half of the products."""

import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..operators._dense import matmul

_BLOCK = 192
_MAX_BLOCKS = 8


def zero_gram(columns: int, dtype: np.dtype) -> tuple[Array, ...]:
    """Block rows, each from the diagonal to the right edge."""
    blocks = min(_MAX_BLOCKS, -(-columns // _BLOCK))
    edges = [columns * i // blocks // 16 * 16 for i in range(blocks)] + [columns]
    return tuple(jnp.zeros((b - a, columns - a), dtype) for a, b in itertools.pairwise(edges))


def add_gram(gram: tuple[Array, ...], rows: Float[Array, "rows columns"]) -> tuple[Array, ...]:
    """`gram` plus the blocks of `rows.T @ rows`."""
    rests = (rows[:, -block.shape[1] :] for block in gram)
    return tuple(
        block + matmul(rest[:, : len(block)].T, rest)
        for block, rest in zip(gram, rests, strict=True)
    )


def assemble_gram(gram: tuple[Array, ...]) -> Float[Array, "columns columns"]:
    """The whole symmetric matrix."""
    columns = gram[0].shape[1]
    upper = jnp.concatenate([jnp.pad(b, ((0, 0), (columns - b.shape[1], 0))) for b in gram])
    return jnp.where(jnp.tri(columns, dtype=bool), upper.T, upper)
