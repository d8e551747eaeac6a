"""Products with a matrix in C, which holds it whole or, if most of it is zero, row by row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ..linalg import (
    Banded,
    BlockDiagonal,
    Cycle,
    Diagonal,
    FixedDegree,
    Matrix,
    Scaled,
    Shift,
    Transposed,
    as_dense,
)
from ._c_program import Program, Span

_DENSE = """\
/* y += W x. Four sums run side by side, which is faster than one and rounds less. */
static void @_dense(
    @_real *y, const @_real *w, const @_real *x, size_t rows, size_t columns)
{
    const size_t whole = columns - columns % 4;
    for (size_t i = 0; i < rows; ++i, w += columns) {
        @_real a = 0, b = 0, c = 0, d = 0;
        for (size_t j = 0; j < whole; j += 4) {
            a += w[j] * x[j];
            b += w[j + 1] * x[j + 1];
            c += w[j + 2] * x[j + 2];
            d += w[j + 3] * x[j + 3];
        }
        for (size_t j = whole; j < columns; ++j)
            a += w[j] * x[j];
        y[i] += (a + c) + (b + d);
    }
}"""

_SPARSE = """\
/* y += W x, where row i of W has counts[i] entries. */
static void @_sparse{bits}(
    @_real *y, const @_real *w, const @_real *x, size_t rows,
    const uint_least{bits}_t *counts, const uint_least{bits}_t *columns)
{{
    for (size_t i = 0; i < rows; ++i) {{
        @_real sum = 0;
        for (size_t left = counts[i]; left > 0; --left)
            sum += *w++ * x[*columns++];
        y[i] += sum;
    }}
}}"""


def add_product(program: Program, role: str, y: Span, matrix: Matrix | np.ndarray, x: Span) -> None:
    """Write `y += matrix @ x`."""
    entries = _entries(matrix)
    entries.eliminate_zeros()
    if not entries.nnz:
        return
    bits = 8 * np.min_scalar_type(x.size).itemsize
    size = 8 * program.dtype.itemsize
    sparse = entries.nnz * (size + bits) + y.size * bits
    # An entry of a sparse product takes longer, so it must save more than a little room.
    if sparse > 0.6 * size * y.size * x.size:
        name, source, values, rest = "dense", _DENSE, entries.toarray(), [x.size]
    else:
        name, source, values = f"sparse{bits}", _SPARSE.format(bits=bits), entries.data
        layout = {"counts": np.diff(entries.indptr), "columns": entries.indices}
        kind = f"uint_least{bits}_t"
        rest = [program.indices(f"{role}_{n}", a, kind).pointer for n, a in layout.items()]
    program.functions[name] = source
    arguments = [y.pointer, program.reals(role, values).pointer, x.pointer, y.size, *rest]
    program.statements.append(f"@_{name}({', '.join(map(str, arguments))});")


def _entries(matrix: Matrix | np.ndarray) -> Any:
    """A SciPy array of compressed rows. No operator of ours is made dense on the way."""
    # Looked up by exact type, since a subclass may multiply in another way.
    form = _FORMS.get(type(matrix), lambda other: np.asarray(as_dense(other)))
    return scipy.sparse.csr_array(form(matrix), copy=True)


def _links(values: Any, columns: Any, shape: tuple[int, int]) -> Any:
    """Row i holds `values[k, i]` in column `columns[k, i]`, if there is such a column."""
    values, columns, rows = np.broadcast_arrays(np.asarray(values), columns, np.arange(shape[0]))
    inside = (columns >= 0) & (columns < shape[1])
    return scipy.sparse.coo_array((values[inside], (rows[inside], columns[inside])), shape)


def _banded(operator: Banded) -> Any:
    count, size = operator.diagonals.shape
    columns = np.arange(size) + np.arange(count)[:, None] - count // 2
    return _links(operator.diagonals, columns, operator.shape)


def _blocks(operator: BlockDiagonal) -> Any:
    count = len(operator.blocks)
    layout = np.asarray(operator.blocks), np.arange(count), np.arange(count + 1)
    return scipy.sparse.bsr_array(layout, operator.shape)


_FORMS: dict[type, Callable[[Any], Any]] = {
    Banded: _banded,
    BlockDiagonal: _blocks,
    Cycle: lambda m: _links(m.weights, np.roll(np.arange(m.shape[0]), 1), m.shape),
    Diagonal: lambda m: _links(m.weights, np.arange(m.shape[0]), m.shape),
    FixedDegree: lambda m: _links(m.values, np.asarray(m.indices), m.shape),
    Scaled: lambda m: _entries(m.operator) * np.asarray(m.factor),
    Shift: lambda m: _links(
        np.pad(m.weights, (m.stride, 0)), np.arange(m.shape[0]) - m.stride, m.shape
    ),
    Transposed: lambda m: _entries(m.operator).T,
}
