"""Random and structured weights, as operators.

Pass a function, or a `functools.partial` of one, as `ESN(weights=...)` or `ESN(input_weights=...)`.
One key gives the same weights in both precisions, and floats may be traced.
"""

from ._inputs import block_input, dense_input, sparse_input
from ._recurrent import (
    banded,
    block_diagonal,
    cycle,
    cycle_with_jumps,
    diagonals,
    orthogonal,
    random,
    small_world,
)

__all__ = [
    "banded",
    "block_diagonal",
    "block_input",
    "cycle",
    "cycle_with_jumps",
    "dense_input",
    "diagonals",
    "orthogonal",
    "random",
    "small_world",
    "sparse_input",
]
