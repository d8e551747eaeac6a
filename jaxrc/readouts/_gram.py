"""A Gram matrix kept as its upper blocks, which saves nearly half of the products."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._padding import padded_size
from .._platform import choices
from ..linalg import matmul
from ._orthonormal import orthonormal

RUN = 1024
"""How many rows a product sums at a time."""
_MAX_PANELS = 6

Gram = list[list[Array]]
"""Entry [i][j] is the product of panels i and i + j."""


def strong_directions(
    sample: Float[Array, "rows channels"], count: int
) -> Float[Array, "channels count"]:
    """Orthonormal directions that hold most of a sample, by subspace iteration, strongest first."""
    # The iteration needs at least as many rows as directions.
    x = jnp.pad(sample, ((0, max(count - len(sample), 0)), (0, 0)))
    probe = np.random.default_rng(0).standard_normal((len(x), count)).astype(x.dtype)

    def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        V = orthonormal(matmul(x.T, carry[1]))
        return V, orthonormal(matmul(x, V))

    return lax.fori_loop(0, 2, iterate, (jnp.zeros((x.shape[1], count), x.dtype), probe))[0]


def panels(channels: int) -> list[int]:
    """Nearly equal shares of the channels, large enough to multiply at full speed."""
    count = min(_MAX_PANELS, -(-channels // choices().panel))
    edges = [channels * i // count // 16 * 16 for i in range(count)] + [channels]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def zero_gram(sizes: Sequence[int], dtype: np.dtype) -> Gram:
    """The Gram matrix of no rows, for panels of these sizes."""
    return [[jnp.zeros((a, b), dtype) for b in sizes[i:]] for i, a in enumerate(sizes)]


def add_gram(gram: Gram, head: Float[Array, "head rows"], rest: Float[Array, "rest rows"]) -> Gram:
    """`gram` plus the blocks of `chunk @ chunk.T`. The chunk's first panel is `head`."""
    edges = [0, *itertools.accumulate(len(row[0]) for row in gram[1:])]
    parts = [head, *(rest[start:stop] for start, stop in itertools.pairwise(edges))]
    return [
        [block + _product(parts[i], other) for block, other in zip(row, parts[i:], strict=True)]
        for i, row in enumerate(gram)
    ]


def _product(a: Float[Array, "a rows"], b: Float[Array, "b rows"]) -> Float[Array, "a b"]:
    """`a @ b.T`. Many rows are summed in runs, as one batched product, and then over the runs.

    A product may add its terms one after another, and a long sum of that kind rounds too much.
    Runs are no shorter than a panel is wide, so their sums take no more room than the factors.
    """
    rows = a.shape[1]
    runs = -(-rows // max(RUN, padded_size(min(len(a), len(b)))))
    if runs <= 1:
        return matmul(a, b.T)
    a, b = (jnp.pad(m, ((0, 0), (0, -rows % runs))).reshape(len(m), runs, -1) for m in (a, b))
    return jnp.einsum("arn,brn->rab", a, b, precision=choices().precision).sum(0)


def assemble_gram(gram: Gram) -> Float[Array, "channels channels"]:
    """The whole symmetric matrix."""
    # Mirroring by a triangular mask stalls or crashes XLA's compiler at some sizes, such as 900.
    return jnp.block([[*(gram[j][i - j].T for j in range(i)), *row] for i, row in enumerate(gram)])
