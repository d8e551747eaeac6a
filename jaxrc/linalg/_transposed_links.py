"""The transpose of a sparse product by gathers, for platforms on which a scatter is a poor way.

On a GPU a scatter adds atomically, in an order that differs between runs. Here each column looks
its links up in a table instead. The table's width cannot depend on the indices, which may be
traced, so a column with more links than that holds sums of groups of them, or sums of those.
"""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int, Integer

from .._platform import choices
from ._base import per_row
from ._sparse import FixedDegree, gather, tangent_of_values

T = TypeVar("T")
Tables = tuple[Int[Array, "width _sums"], ...]
"""Entry (k, j) is the kth term of sum j, counted through the links and then the earlier tables'
sums. One beyond those adds nothing. The last table has a sum for each column."""

_LEAST_WIDTH = 32
_NOTHING = 2**31 - 1


class _Tabled(FixedDegree):
    """A sparse matrix that knows the links of each column."""

    tables: Tables

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        return _product(self, jnp.asarray(x))


def with_transposed_links(tree: T) -> T:
    """`tree` for the length of one time loop that may be differentiated."""
    if not choices().transposed_links:
        return tree

    def convert(node: Any) -> Any:
        if type(node) is not FixedDegree or node.values.ndim > 2:
            return node
        return _Tabled(node.indices, node.values, node.columns, _tables(node.indices, node.columns))

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, FixedDegree))


def _tables(indices: Integer[Array, "degree rows"], columns: int) -> Tables:
    links = indices.size
    width = min(max(_LEAST_WIDTH, 2 * -(-links // columns)), links)
    column, order = lax.sort_key_val(indices.ravel().astype(jnp.int32), lax.iota(jnp.int32, links))
    edges = _search(column, lax.iota(jnp.int32, columns + 1), "left")
    # Each column's terms are `count` in a row from `first`: links in sorted order, or later sums.
    first, count = edges[:-1], jnp.diff(edges)

    def table(first: Array, count: Array, size: int) -> Array:
        slot = lax.iota(jnp.int32, size)[:, None]
        term = jnp.where(slot < count[None], first[None] + slot, _NOTHING)
        return jnp.where(term < links, order.at[term].get(mode="clip"), term)

    tables, known, most, terms = [], links, links, links
    while most > width:
        # Groups that are a little larger can spare a table, and so a kernel in every step.
        size = max(enough, width) if (enough := -(-most // width)) <= 8 * width else width
        groups = jnp.where(count > width, (count + size - 1) // size, 0)
        # A column of more than `width` terms has at most one group that is not full.
        ends, terms = jnp.cumsum(groups, dtype=jnp.int32), terms // size + terms // (width + 1)
        group = lax.iota(jnp.int32, terms)
        owner = jnp.minimum(_search(ends, group, "right"), columns - 1)
        skipped = (group - (ends - groups)[owner]) * size
        left = jnp.where(group < ends[-1], count[owner] - skipped, 0)
        tables.append(table(first[owner] + skipped, left, size))
        first = jnp.where(groups > 0, known + ends - groups, first)
        count, known, most = jnp.where(groups > 0, groups, count), known + terms, -(-most // size)
    return *tables, table(first, count, width)


def _search(rising: Array, values: Array, side: str) -> Array:
    return jnp.searchsorted(rising, values, side).astype(jnp.int32)


@jax.custom_jvp
def _product(matrix: _Tabled, x: Array) -> Array:
    return FixedDegree.mv(matrix, x)


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _(primals: tuple[_Tabled, Array], tangents: tuple[_Tabled, Array]) -> tuple[Array, Array]:
    (matrix, x), (d_matrix, dx) = primals, tangents
    terms = []
    if not isinstance(dx, SymbolicZero):
        read = _read_p.bind(dx, matrix.indices, *matrix.tables, transposed=False, batched=0)
        terms.append(jnp.sum(per_row(matrix.values, read) * read, 0))
    if not isinstance(d_matrix.values, SymbolicZero):
        terms.append(tangent_of_values(matrix.indices, d_matrix.values, x))
    return _product(matrix, x), sum(terms[1:], terms[0])


def _read(operand: Array, indices: Array, *tables: Array, transposed: bool, batched: int) -> Array:
    """`operand[indices]`, or the transpose of that. All arrays have `batched` leading axes."""
    if batched:
        inner = functools.partial(_read, transposed=transposed, batched=batched - 1)
        return jax.vmap(inner)(operand, indices, *tables)
    if not transposed:
        return gather(operand, indices)
    terms = sums = lax.collapse(operand, 0, 2)
    for table in tables:
        sums = terms.at[table].get(mode="fill", fill_value=0, wrap_negative_indices=False).sum(0)
        terms = jnp.concatenate([terms, sums])
    return sums


def _shape(*arrays: Any, **options: Any) -> Any:
    like = jax.eval_shape(functools.partial(_read, **options), *arrays)
    return arrays[0].update(shape=like.shape, sharding=None)


def _jvp(primals: Any, tangents: Any, **options: Any) -> tuple[Array, Array]:
    tangent = ad.instantiate_zeros(tangents[0])
    return _read_p.bind(*primals, **options), _read_p.bind(tangent, *primals[1:], **options)


def _transpose(cotangent: Any, _: Any, *known: Array, transposed: bool, batched: int) -> list[Any]:
    cotangent = ad.instantiate_zeros(cotangent)
    back = _read_p.bind(cotangent, *known, transposed=not transposed, batched=batched)
    return [back, *(None for _ in known)]


def _batch(arrays: Any, axes: Any, *, transposed: bool, batched: int) -> tuple[Array, int]:
    if all(axis is None for axis in axes[1:]):
        lanes = jnp.moveaxis(arrays[0], axes[0], -1)
        result = _read_p.bind(lanes, *arrays[1:], transposed=transposed, batched=batched)
        return result, result.ndim - 1
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    leading = (
        jnp.broadcast_to(a, (size, *a.shape)) if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(arrays, axes, strict=True)
    )
    return _read_p.bind(*leading, transposed=transposed, batched=batched + 1), 0


# `linear_call`, JAX's own way to give a linear function its transpose, has no rule for `vmap`.
_read_p = Primitive("read_links")
_read_p.def_impl(_read)
_read_p.def_abstract_eval(_shape)
mlir.register_lowering(_read_p, mlir.lower_fun(_read, multiple_results=False))
ad.primitive_jvps[_read_p] = _jvp
ad.primitive_transposes[_read_p] = _transpose
batching.primitive_batchers[_read_p] = _batch
