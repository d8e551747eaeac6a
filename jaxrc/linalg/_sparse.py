"""Sparse matrices with the same number of links in every row."""

import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Integer

from .._checks import as_real, as_size, is_traced
from .._padding import to_device
from .._platform import platform
from ._base import AbstractOperator, as_floating, check_operand, per_row, require_dense
from ._dense import FUSED_COLUMNS

_UNROLLED_LINKS = 16
_CACHED_ROWS = 2**16


def _as_indices(indices: Any) -> Any:
    indices = as_real("indices", indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"`indices` must hold integers, but holds {indices.dtype}.")
    # An index that JAX's integers cannot hold must stay out of range.
    most = np.iinfo(np.int32).max
    wide = isinstance(indices, np.ndarray)
    return to_device(indices.astype(np.int64).clip(-1, most), np.int32) if wide else indices


class FixedDegree(AbstractOperator):
    """A sparse matrix: row i holds `values[k, i]` in column `indices[k, i]`, for every link k.

    Links that share a column add up. A row with fewer links is padded with values of zero.
    """

    indices: Integer[Array, "degree rows"] = eqx.field(converter=_as_indices)
    values: Float[Array, "degree rows"] = eqx.field(converter=lambda a: as_floating("values", a))
    columns: int = eqx.field(static=True, converter=lambda n: as_size("columns", n))

    def __check_init__(self) -> None:
        if self.indices.shape != self.values.shape or self.values.ndim < 2 or not self.values.size:
            raise ValueError(
                f"`indices` has shape {self.indices.shape} and `values` {self.values.shape}, "
                "expected the same (degree, rows), with at least one link."
            )
        if not is_traced(self.indices):
            indices = np.asarray(self.indices)
            if indices.min() < 0 or indices.max() >= self.columns:
                raise ValueError(
                    f"`indices` spans {indices.min()} to {indices.max()}, "
                    f"expected 0 to {self.columns - 1}."
                )

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-1], self.columns

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def mv(self, x: Float[Array, "columns *lanes"]) -> Float[Array, "rows *lanes"]:
        check_operand(self, x)
        x = jnp.asarray(x)
        degree, rows = self.values.shape
        if x.ndim == 1 and rows > _CACHED_ROWS and platform() == "cpu":
            # Beyond the cache, reading one link's arrays at a time is twice as fast as fusing all.
            links = self.indices[:, None], self.values[:, None]
            add = lambda total, link: (total + _sum_links(link[0], link[1], x), None)  # noqa: E731
            return lax.scan(add, jnp.zeros(rows, jnp.result_type(self.values, x)), links)[0]
        if x.ndim == 1 and degree > _UNROLLED_LINKS:
            # Enough work for XLA to share one gather between its threads.
            return _sum_at_once(self.indices, self.values, x)
        # The first links are summed in line and the rest in equal groups, so that compile time
        # does not grow with the degree.
        first = (degree - 1) % _UNROLLED_LINKS + 1
        total = _sum_links(self.indices[:first], self.values[:first], x)
        if first == degree:
            return total
        groups = [a[first:].reshape(-1, _UNROLLED_LINKS, rows) for a in (self.indices, self.values)]
        return lax.scan(lambda s, g: (s + _sum_links(g[0], g[1], x), None), total, groups)[0]

    def as_matrix(self) -> Float[Array, "rows columns"]:
        require_dense(self)
        rows = jnp.arange(self.shape[0])[None]
        return jnp.zeros(self.shape, self.dtype).at[rows, self.indices].add(self.values)


def is_bound_by_gathers(tree: Any, inputs: int) -> bool:
    """Whether most of a system's numbers are one matrix's links, which fuse with its inputs."""
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, FixedDegree))
    sparse = [leaf.values for leaf in leaves if isinstance(leaf, FixedDegree)]
    if len(sparse) != 1 or inputs > FUSED_COLUMNS or not 8 <= len(sparse[0]) <= _UNROLLED_LINKS:
        return False
    return sparse[0].size >= sum(leaf.size for leaf in leaves if eqx.is_array(leaf))


@jax.custom_jvp
def _sum_links(
    indices: Integer[Array, "links rows"],
    values: Float[Array, "links rows"],
    x: Float[Array, "columns *lanes"],
) -> Float[Array, "rows *lanes"]:
    """One gather per link: XLA fuses these into one loop, unlike one gather and a sum."""
    terms = (per_row(values[k], x) * gather(x, indices[k]) for k in range(len(values)))
    return functools.reduce(operator.add, terms)


def _sum_at_once(indices: Array, values: Array, x: Array) -> Array:
    return jnp.sum(per_row(values, x[None]) * gather(x, indices), 0)


# Left to itself, a backward pass stores every gather of every step. With this it stores x alone.
tangent_of_values = jax.checkpoint(_sum_at_once, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]


def _sum_flat(indices: Array, values: Array, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
    """The product in the form whose transpose is fastest: one flat product and one scatter.

    A scatter per link makes over eight kernels ready at once, and XLA then hands them between
    threads at every step, which costs more than they do. A reshape in place of the split would
    transpose to a product that is not vectorised.
    """
    terms = values.ravel() * gather(x, indices.ravel())
    return functools.reduce(operator.add, jnp.split(terms, len(values)))


@functools.partial(_sum_links.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (indices, values, x), (_, d_values, dx) = primals, tangents
    product = _sum_flat if x.ndim == 1 else _sum_links.fun
    terms = [] if isinstance(dx, SymbolicZero) else [product(indices, values, dx)]
    if not isinstance(d_values, SymbolicZero):
        terms.append(tangent_of_values(indices, d_values, x))
    return _sum_links(*primals), functools.reduce(operator.add, terms)


def gather(x: Array, indices: Array) -> Array:
    """`x[indices]`, for indices that are known to be in range."""
    return jnp.asarray(x).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
