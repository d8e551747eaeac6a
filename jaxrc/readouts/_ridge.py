"""Ridge regression by normal equations that float32 can hold.

Reservoir states lie close to a few directions. Squaring them buries the weak directions, which
the fit needs, under the rounding of the strong ones. So the strong directions V are found from a
sample, and each centred row x is split into p = xV and the small remainder z = x - pVᵀ. Products
of [p, z] round in proportion to each column's own size, and the weights are Va + (I - VVᵀ)b for
the solution [a, b]. The rounding that is left is estimated after the solve; where it matters, the
status sends `fit` to streamed QR.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .. import kernels
from .._checks import as_dtype, as_nonnegative, as_size
from .._memory import require_memory
from .._padding import pad_rows, padded_size
from .._platform import choices
from .._status import Status
from ..core import LinearReadout, assemble
from ..linalg import matmul
from ._base import AbstractEstimator
from ._gram import RUN, Gram, add_gram, assemble_gram, panels, strong_directions, zero_gram
from ._held import is_wide, wide_numbers
from ._kernel import KernelRidge, RidgeBySVD
from ._qr import RidgeByQR, heavier_first
from ._rank import Sketch, WithinSpan
from ._rows import (
    Origin,
    conclude,
    find_origin,
    floor_penalty,
    fold_rows,
    is_precision_limited,
    sample_rows,
)

_PROBES = 8


class _Frame(NamedTuple):
    """Coordinates that keep the sums small. The solution does not depend on them."""

    origin: Origin
    directions: Float[Array, "features strong"]
    guess: Float[Array, "strong outputs"]
    """A rough solution, taken off the targets so that only what it misses is accumulated."""


class _Carry(NamedTuple):
    frame: _Frame
    gram: Gram
    """Of the channels [1, y - p guess, p, z]."""
    updates: Float[Array, ""]
    seen: Float[Array, ""]
    """The weight so far. The Gram matrix holds it too, but differs between a `vmap`'s members."""


class Ridge(AbstractEstimator):
    """Minimises `‖Y - XW - c‖² + penalty ‖W‖²`.

    The sum is not divided by the number of rows, and the intercept `c` is not penalised. With
    fewer rows than features, the same readout is found in the dual form, as by `KernelRidge`.

    Args:
        penalty: At least zero.
        rank: Confines W to this many directions in the span of the rows, which a first pass draws
            with the `key` of `fit`. A row then costs features times rank, not features squared.
    """

    penalty: Float[Array, ""]
    rank: int | None = eqx.field(static=True)
    merges: ClassVar[bool] = True

    def __init__(self, penalty: Any = 1e-6, *, rank: int | None = None) -> None:
        self.penalty = as_nonnegative("penalty", penalty, as_dtype(None))
        self.rank = None if rank is None else as_size("rank", rank)

    @property
    def span(self) -> int | None:
        return self.rank

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> _Carry:
        strong = min(features, 32 if dtype == np.float64 else max(32, features // 16))
        frame = _Frame(
            Origin.zero(features, outputs, dtype),
            jnp.zeros((features, strong), dtype),
            jnp.zeros((strong, outputs), dtype),
        )
        sizes = [1 + outputs + strong, *panels(features)]
        return _Carry(frame, zero_gram(sizes, dtype), jnp.zeros((), dtype), jnp.zeros((), dtype))

    def update(
        self,
        carry: _Carry,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> _Carry:
        frame = _frame_for(carry, x, y, weight, self.penalty)
        # A chunk is summed by itself first, so that a long series does not round away its rows.
        sizes = [len(row[0]) for row in carry.gram]
        gram = jax.tree.map(jnp.add, carry.gram, _chunk_gram(sizes, frame, x, y, weight))
        return _Carry(frame, gram, carry.updates + 1, carry.seen + weight.sum().astype(x.dtype))

    def merge(self, a: _Carry, b: _Carry) -> _Carry:
        a, b = heavier_first(a, b, a.seen, b.seen)
        convert = _change_of_frame(b.frame, a.frame)
        moved = convert(convert(assemble_gram(b.gram)).T)
        edges = np.cumsum([len(row[0]) for row in a.gram])[:-1]
        gram = [
            [own + other for own, other in zip(row, jnp.split(band, edges, 1)[i:], strict=True)]
            for i, (row, band) in enumerate(zip(a.gram, jnp.split(moved, edges), strict=True))
        ]
        return _Carry(a.frame, gram, a.updates + b.updates, a.seen + b.seen)

    def finish(self, carry: _Carry, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, V, guess = carry.frame
        features, strong = V.shape
        outputs = guess.shape[1]
        head = jnp.concatenate([block[: 1 + outputs] for block in carry.gram[0]], 1)
        count, means = head[0, 0], head[0, 1:] / head[0, 0]
        diagonal = jnp.concatenate([jnp.diagonal(row[0]) for row in carry.gram])
        y_squares, squares = jnp.split(diagonal[1:], [outputs])
        miss, p_mean, z_mean = jnp.split(means, [outputs, outputs + strong])
        x_mean, y_mean = matmul(V, p_mean) + z_mean, matmul(p_mean, guess) + miss
        squared_norms = (
            matmul(V * V, squares[:strong]) + squares[strong:] + count * (origin.x + x_mean) ** 2
        )
        penalty = floor_penalty(self.penalty, squared_norms)

        right = head[1:, 1 + outputs :].T - count * jnp.outer(means[outputs:], miss)
        right -= penalty * jnp.pad(guess, ((0, features), (0, 0)))
        norms = jnp.sqrt(lax.stop_gradient(squares))
        solution, gain, factored = _solve_normal_equations(
            carry, count, means[outputs:], norms, right, penalty
        )

        a, b = solution[:strong] + guess, solution[strong:]
        weights = b + matmul(V, a - matmul(V.T, b))
        loss = y_squares - count * miss**2 + penalty * jnp.sum(guess**2, 0)
        loss = loss - jnp.sum(right * solution, 0)
        excess = _excess_loss(gain, norms, solution, carry.updates)
        trusted = factored & jnp.all(excess <= 4 * jnp.finfo(V.dtype).eps ** 0.5 * loss)
        limited = is_precision_limited(
            origin, weights, rounding * squared_norms, penalty, loss, count
        )
        readout, status = conclude(origin, weights, x_mean, y_mean, self.penalty, limited)
        trusted |= status == Status.INVALID_PENALTY
        return readout, jnp.where(trusted, status, Status.SOLVE_FAILED)

    def fallback(self) -> RidgeByQR:
        return RidgeByQR(self.penalty)

    def plan(
        self,
        features: int,
        weight: Float[Array, " rows"],
        stream: Callable[[Any], Any],
        outputs: int = 1,
    ) -> AbstractEstimator:
        if self.rank is not None and self.rank < min(features, len(weight)):
            used = pad_rows(weight > 0, padded_size(len(weight), 8192))
            inner = self._dual(RidgeBySVD) if is_wide(self.rank, outputs) else self
            return WithinSpan(stream(Sketch(self.rank, used.cumsum(dtype=np.int32)))[0], inner)
        if len(weight) < features:
            return self._dual(KernelRidge)
        return self._dual(RidgeBySVD) if is_wide(features, outputs) else self

    def _dual(self, kind: Any) -> AbstractEstimator:
        return assemble(kind, penalty=self.penalty)

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        if self.rank is not None and self.rank < min(features, rows):
            numbers = features * (5 * self.rank + 2 * outputs) + 8 * self.rank**2
            numbers += is_wide(self.rank, outputs) * wide_numbers(features, outputs, rows)
        elif rows < features:
            numbers = 2 * rows * features + 6 * rows**2
        elif is_wide(features, outputs):
            numbers = wide_numbers(features, outputs, rows)
        else:
            numbers = 6 * (1.1 * features + outputs) ** 2
        require_memory(
            numbers * dtype.itemsize,
            f"A ridge readout from {features:,} features to {outputs:,} outputs in {dtype}",
            "lower the reservoir's `size`, or give `Ridge` a low `rank`",
        )


def _by_kernel(kernel: Any, plain: Any, suits: Any, *trees: Any) -> Sequence[Array]:
    """`plain` of the arrays of these trees, by `kernel` if that suits and can."""
    arrays = jax.tree.leaves(trees)
    takes = suits and kernels.is_available() and kernels.takes(arrays)
    return (kernels.Call(kernel, plain) if takes else plain)(*arrays)


def _frame_for(carry: _Carry, x: Array, y: Array, weight: Array, penalty: Array) -> _Frame:
    """That of the rows so far, or if there are none, one for these."""
    layout, strong = jax.tree.structure(carry.frame), carry.frame.directions.shape[1]

    def plain(x: Array, y: Array, weight: Array, *rest: Array) -> list[Array]:
        *old, seen, penalty = rest

        def find() -> list[Array]:
            found = _find_frame(*sample_rows(x.T, y.T, weight, 8 * max(strong, 1)), strong, penalty)
            return lax.cond(seen > 0, lambda: old, lambda: jax.tree.leaves(found))

        # One decision serves a whole batch, whose `cond` would find frames in every chunk.
        return lax.cond(unvmap_any(seen <= 0), find, lambda: old)

    given = lax.stop_gradient((x, y, weight, carry.frame, carry.seen, penalty.astype(x.dtype)))
    return layout.unflatten(_by_kernel(kernels.ridge_frame, plain, strong, *given))


def _chunk_gram(sizes: list[int], frame: _Frame, x: Array, y: Array, weight: Array) -> Gram:
    """The Gram matrix of these rows alone, in panels of these sizes."""

    def plain(x: Array, y: Array, weight: Array, *parts: Array) -> list[Array]:
        origin, (directions, guess) = Origin(*parts[:3]), parts[3:]
        across = directions.T

        def add(gram: Gram, x: Array, y: Array, weight: Array) -> Gram:
            one, x, y = origin.centre(x, y, weight)
            p = matmul(across, x)
            head = jnp.concatenate([one, y - matmul(guess.T, p), p])
            return add_gram(gram, head, x - matmul(directions, p))

        most = RUN if choices().chunks_in_memory is None else len(weight)
        return jax.tree.leaves(fold_rows(add, zero_gram(sizes, x.dtype), x.T, y.T, weight, most))

    kernel = functools.partial(kernels.ridge_sums, sizes)
    blocks = iter(_by_kernel(kernel, plain, frame.directions.size, x, y, weight, frame))
    return [[next(blocks) for _ in sizes[i:]] for i in range(len(sizes))]


def _find_frame(x: Array, y: Array, weight: Array, strong: int, penalty: Array) -> _Frame:
    """A frame for a sample of rows."""
    origin = find_origin(x, y, weight)
    _, x, y = (a.T for a in origin.centre(x, y, weight))
    V = strong_directions(x, strong)
    p = matmul(x, V)
    normal = matmul(p.T, p)
    # The damping keeps the guess no larger than the solution, which must cancel any excess.
    damping = lax.stop_gradient(penalty).astype(x.dtype) + 1e-4 * jnp.trace(normal) / strong
    guess = _solve(normal + damping * jnp.eye(strong, dtype=x.dtype), matmul(p.T, y))[0]
    return _Frame(origin, V, jnp.where(jnp.isfinite(guess), guess, 0))


def _change_of_frame(old: _Frame, new: _Frame) -> Callable[[Array], Array]:
    """The linear map from a row's channels [1, y - p guess, p, z] in one frame to those in another.

    It never forms x itself, whose rounding would bury the small channels.
    """
    V, outputs, scale = new.directions, len(new.origin.y), new.origin.y_scale
    # What the channels [1, p] of the old frame stand for, and their parts in the new one.
    x = jnp.column_stack([old.origin.x - new.origin.x, old.directions])
    y = jnp.column_stack([old.origin.y - new.origin.y, old.origin.y_scale[:, None] * old.guess.T])
    to_p = matmul(V.T, x)
    to_z, to_y = x - matmul(V, to_p), y / scale[:, None] - matmul(new.guess.T, to_p)

    def convert(channels: Array) -> Array:
        one, miss, p, z = jnp.split(channels, [1, 1 + outputs, 1 + outputs + V.shape[1]])
        strong, along = jnp.concatenate([one, p]), matmul(V.T, z)
        miss = miss * old.origin.y_scale[:, None] / scale[:, None]
        miss += matmul(to_y, strong) - matmul(new.guess.T, along)
        z += matmul(to_z, strong) - matmul(V, along)
        return jnp.concatenate([one, miss, matmul(to_p, strong) + along, z])

    return convert


def _solve_normal_equations(
    carry: _Carry, count: Array, means: Array, norms: Array, right: Array, penalty: Array
) -> tuple[Array, Array, Array]:
    """The solution, the gain of `_excess_loss`, and whether the matrix has a Cholesky factor."""
    sizes, V = [len(row[0]) for row in carry.gram], carry.frame.directions
    layout, strong = jax.tree.structure(carry.gram), V.shape[1]

    def plain(V: Array, means: Array, right: Array, probes: Array, *rest: Array) -> list[Array]:
        count, pin, penalty, *blocks = rest
        gram = assemble_gram(layout.unflatten(blocks))[1 + right.shape[1] :, 1 + right.shape[1] :]
        normal = gram - count * jnp.outer(means, means) + jnp.pad(pin * matmul(V, V.T), (strong, 0))
        solution, factor, factored = _solve(
            normal + penalty * jnp.eye(len(gram), dtype=V.dtype), right
        )
        gain = jnp.sum(linalg.solve_triangular(factor, probes, lower=True) ** 2)
        return [solution, gain, factored.astype(V.dtype)]

    # z has no part along V. Giving that part a typical weight keeps the matrix definite.
    pin = jnp.mean(norms[strong:] ** 2)
    signs = np.random.default_rng(0).choice([-1, 1], (len(norms), _PROBES)).astype(V.dtype)
    arrays = V, means, right, norms[:, None] * signs, count, pin, penalty, carry.gram
    kernel = functools.partial(kernels.ridge_solution, sizes)
    # The kernel takes one right-hand side at a time, which is slower than LAPACK for many.
    solution, gain, factored = _by_kernel(kernel, plain, strong and right.shape[1] <= 16, *arrays)
    return solution, gain / _PROBES, factored > 0


def _solve(normal: Array, right: Array) -> tuple[Array, Array, Array]:
    """The solution, the Cholesky factor and whether that exists.

    If not, the solution is zero, which keeps NaN out of the derivative of whatever replaces it.
    """
    factor = lax.linalg.cholesky(lax.stop_gradient(normal), symmetrize_input=False)
    factored = jnp.isfinite(jnp.diagonal(factor)).all()
    factor = jnp.where(factored, factor, jnp.eye(len(factor), dtype=factor.dtype))

    def refined(product: Callable[[Array], Array], b: Array) -> Array:
        # In float32 the factor rounds more than the sums do, and one correction takes that back.
        w = linalg.cho_solve((factor, True), b)
        if b.dtype == np.float64:
            return w
        return w + linalg.cho_solve((factor, True), jnp.where(factored, b - product(w), 0))

    solution = lax.custom_linear_solve(
        lambda w: matmul(normal, w),
        jnp.where(factored, right, 0),
        refined,
        symmetric=True,
    )
    return solution, factor, factored


def _excess_loss(gain: Array, norms: Array, solution: Array, updates: Array) -> Array:
    """How far above its minimum the Gram matrix's rounding leaves each output's loss.

    Entry (i, j) is off by about eps times the norms of columns i and j, with a random sign. An
    error G in the matrix costs ‖factor⁻¹ G solution‖², so `gain` is the mean of
    ‖factor⁻¹ probe‖² over probes that are `norms` with random signs.
    """
    gain, solution = lax.stop_gradient((gain, solution))
    error = jnp.finfo(norms.dtype).eps * jnp.linalg.norm(norms[:, None] * solution, axis=0)
    return (1 + updates / 16) * gain * error**2
