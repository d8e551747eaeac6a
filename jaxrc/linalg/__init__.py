"""Structured matrices, products and spectral radii. `jaxrc.operators` is the public part."""

from ._base import AbstractOperator, Scaled, Transposed, per_row
from ._blocks import Banded, BlockDiagonal
from ._build import (
    DISTRIBUTIONS,
    Distribution,
    as_operator,
    as_uniform,
    distinct_numbers,
    for_platform,
    from_bits,
    random_columns,
    random_operator,
    random_weights,
    require_input_memory,
    require_operator_memory,
    times,
    to_orthogonal,
)
from ._dense import Dense, compress, matmul, multiply, safe_norm, singular_values
from ._matrix import DENSE_SIZE, Matrix, as_dense, fixed_point, is_large, wrap
from ._radius import moduli, spectral_radius
from ._sparse import FixedDegree, is_bound_by_gathers
from ._structured import Cycle, Diagonal, Shift
from ._transposed_links import with_transposed_links
