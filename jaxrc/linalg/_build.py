"""Operators from a key or from a user's matrix, stored in whichever form multiplies faster."""

import functools
from typing import Any, Literal, TypeVar, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from .._checks import as_weights
from .._memory import require_memory
from .._platform import CPU, Choices, choices
from .._programs import program
from ._base import AbstractOperator
from ._dense import Dense
from ._matrix import DENSE_SIZE
from ._radius import spectral_radius
from ._sparse import FixedDegree

T = TypeVar("T")
Distribution = Literal["normal", "uniform", "bernoulli"]
DISTRIBUTIONS = get_args(Distribution)


def _prefers_dense(columns: int, degree: int, rule: Choices = CPU) -> bool:
    """Whether a dense product is the faster.

    Operators are stored by the CPU's rule everywhere, so that a key gives the same leaves, the same
    file and the same trainable links on every platform.
    """
    return degree > rule.gathered_links and (columns <= 32 or rule.link_cost * degree > columns)


class _Filled(FixedDegree):
    """A sparse matrix that multiplies by a dense copy. A user's step can still read its fields."""

    dense: Dense

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        return self.dense.mv(x)


def for_platform(tree: T) -> T:
    """`tree` for the length of one time loop, with operators in this platform's faster form."""

    def convert(node: Any) -> Any:
        if type(node) is not FixedDegree or node.values.ndim > 2 or max(node.shape) > DENSE_SIZE:
            return node
        sizes = node.columns, len(node.values)
        if _prefers_dense(*sizes) or not _prefers_dense(*sizes, choices()):
            return node
        return _Filled(node.indices, node.values, node.columns, Dense(node.as_matrix()))

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, FixedDegree))


def require_operator_memory(size: int, degree: int, dtype: np.dtype) -> None:
    """Refuse a random operator that cannot be drawn in the device's memory."""
    entries = size * (size if _prefers_dense(size, degree) else degree)
    require_memory(
        3 * entries * (dtype.itemsize + 8),
        f"A reservoir of {size:,} neurons with {min(degree, size):,} links each",
        "lower `size` or `degree`" if degree > 3 else "lower `size`",
    )


def require_input_memory(size: int, input_size: int) -> None:
    """Refuse dense input weights that cannot be drawn in the device's memory."""
    require_memory(
        24 * size * input_size,
        f"Linking {input_size:,} inputs to {size:,} neurons",
        "lower `size` or `input_size`",
    )


def as_uniform(bits: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Random bits as float32 numbers, uniform strictly between -1 and 1."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1


def from_bits(
    bits: UInt32[Array, "*shape"], distribution: Distribution, dtype: np.dtype
) -> Float[Array, "*shape"]:
    """Entries made in float32, so that the same bits give the same ones in both precisions."""
    uniform = as_uniform(bits)
    if distribution == "normal":
        return (2**0.5 * lax.erf_inv(uniform)).astype(dtype)
    return (uniform if distribution == "uniform" else jnp.sign(uniform)).astype(dtype)


def distinct_numbers(bits: UInt32[Array, "draws size"], count: int) -> Int[Array, "draws size"]:
    """Numbers below `count` that rise down each column: sorted draws, plus their rank."""
    gaps = (bits % (count - len(bits) + 1)).astype(jnp.int32)
    return jnp.sort(gaps, axis=0) + jnp.arange(len(bits), dtype=jnp.int32)[:, None]


def random_columns(bits: UInt32[Array, "links+1 rows"], columns: int) -> Int[Array, "links rows"]:
    """Distinct columns for each row. A random turn makes all of them equally likely."""
    turn = (bits[-1:] % columns).astype(jnp.int32)
    return (distinct_numbers(bits[:-1], columns) + turn) % columns


def to_orthogonal(normal: Float[Array, "*batch size size"]) -> Float[Array, "*batch size size"]:
    """Matrices that are uniform among the orthogonal ones, from ones with normal entries."""
    q, r = jnp.linalg.qr(normal)
    return q * jnp.where(jnp.diagonal(r, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def times(operator: AbstractOperator, factor: Float[Array, ""]) -> AbstractOperator:
    """An operator whose floating arrays are its entries, times a number."""
    return jax.tree.map(lambda a: a * factor if eqx.is_inexact_array(a) else a, operator)


@functools.partial(program, quick=2)
def random_weights(
    key: PRNGKeyArray,
    input_size: int,
    size: int,
    degree: int,
    radius: Array,
    input_scale: Array,
    bias_scale: Array,
    rounds: int = 1,
) -> tuple[AbstractOperator, Float[Array, "size inputs"], Float[Array, " size"]]:
    """A reservoir's A, B and bias. `rounds` lengthens the estimate of the spectral radius."""
    draws = size if degree >= size else 2 * degree + 1
    bits = jax.random.bits(key, (draws + 1 + input_size, size), jnp.uint32)
    uniform = as_uniform(bits[draws:]).astype(radius.dtype)
    A = random_operator(bits[:draws], degree, radius, rounds)
    return A, input_scale.reshape(1, -1) * uniform[1:].T, bias_scale * uniform[0]


def random_operator(
    bits: UInt32[Array, "draws size"],
    degree: int,
    radius: Float[Array, ""],
    rounds: int,
    distribution: Distribution = "normal",
) -> AbstractOperator:
    """A square operator with `degree` random entries per row, scaled to a spectral radius.

    It takes bits, not a key, because every separate draw adds a generator to compile.
    """
    size = bits.shape[1]
    degree = min(degree, size)
    values = from_bits(bits[:degree], distribution, radius.dtype)
    if degree == size:
        operator = Dense(values)
    else:
        operator = FixedDegree(random_columns(bits[degree:], size), values, size)
        if _prefers_dense(size, degree):
            operator = Dense(operator.as_matrix())
    return times(operator, radius / spectral_radius(operator, max(rounds, 16 // degree**2)))


def as_operator(name: str, matrix: Any, dtype: np.dtype) -> AbstractOperator:
    """An array, a SciPy sparse matrix or an operator, as an operator of `dtype`."""
    if isinstance(matrix, AbstractOperator):
        return jax.tree.map(
            lambda a: as_weights(name, a, dtype) if eqx.is_inexact_array(a) else a, matrix
        )
    if scipy.sparse.issparse(matrix):
        return _from_sparse(name, scipy.sparse.csr_array(matrix), dtype)
    matrix = as_weights(name, matrix, dtype)
    if matrix.ndim != 2:
        raise ValueError(f"`{name}` has shape {matrix.shape}, expected a matrix.")
    return Dense(matrix)


def _from_sparse(name: str, matrix: Any, dtype: np.dtype) -> AbstractOperator:
    rows, columns = matrix.shape
    counts = np.diff(matrix.indptr)
    degree = counts.max(initial=1)
    dense = _prefers_dense(columns, degree)
    require_memory(
        2 * rows * (columns if dense else 2 * degree) * dtype.itemsize,
        f"`{name}`, with {rows:,} rows and {degree:,} links in the fullest,",
        "thin out its fullest rows, since every row is padded to that length",
    )
    if dense:
        return Dense(as_weights(name, matrix.toarray(), dtype))
    row = np.repeat(np.arange(rows), counts)
    link = np.arange(len(row)) - matrix.indptr[row]
    indices = np.zeros((degree, rows), np.int32)
    values = np.zeros((degree, rows), matrix.dtype)
    indices[link, row], values[link, row] = matrix.indices, matrix.data
    return FixedDegree(jnp.asarray(indices), as_weights(name, values, dtype), columns)
