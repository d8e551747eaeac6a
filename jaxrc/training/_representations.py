"""A sequence of any length as one vector, accumulated chunk by chunk."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from .._checks import as_dtype, as_positive, as_size
from .._copying import Module
from .._platform import choices
from .._programs import program
from ..core import AbstractSystem, LinearReadout
from ..linalg import matmul
from ._groups import Layout, fold_groups
from ._pooling import Pooling


class AbstractSummary(Module):
    """A representation of one sequence's outputs, which arrive a few steps at a time."""

    _name: ClassVar[str]
    _least: ClassVar[int] = 1
    """How many steps it needs."""

    @abc.abstractmethod
    def _start(self, channels: int, dtype: np.dtype) -> Any:
        """The carry before any step, in NumPy."""

    @abc.abstractmethod
    def _add(self, carry: Any, x: Float[Array, "steps channels"], counted: Array) -> Any:
        """The carry after more steps. Those that are not `counted` hold zeros."""

    def _read(self, carries: Any) -> Float[Array, "lanes size"]:
        """The vector of each lane, from carries with the lanes first."""
        return carries[0]

    def _size(self, channels: int) -> int:
        """The length of that vector."""
        return channels


class Last(AbstractSummary):
    _name: ClassVar[str] = "last"

    def _start(self, channels: int, dtype: np.dtype) -> Any:
        return (np.zeros(channels, dtype),)

    def _add(self, carry: Any, x: Array, counted: Bool[Array, " steps"]) -> Any:
        return (_latest(x, counted, carry[0]),)


def _latest(x: Float[Array, "steps channels"], counted: Array, earlier: Array) -> Array:
    """The last row that counts, or else `earlier`."""
    final = counted & ~jnp.append(counted[1:], False)
    return jnp.where(counted.any(), jnp.where(final[:, None], x, 0).sum(0), earlier)


class Mean(AbstractSummary):
    _name: ClassVar[str] = "mean"

    def _start(self, channels: int, dtype: np.dtype) -> Any:
        return np.zeros(channels, dtype), np.zeros((), dtype)

    def _add(self, carry: Any, x: Array, counted: Bool[Array, " steps"]) -> Any:
        mean, count = carry[0], carry[1] + counted.sum(dtype=x.dtype)
        away = jnp.where(counted[:, None], x - mean[None], 0)
        return mean + away.sum(0) / jnp.maximum(count, 1), count


class _Moments(NamedTuple):
    rows: Float[Array, ""]
    mean: Float[Array, " channels"]
    scatter: Float[Array, "channels channels"]
    """The sum of the centred rows' outer products."""

    @staticmethod
    def zero(channels: int, dtype: np.dtype) -> "_Moments":
        zeros: list[Any] = [np.zeros((channels,) * rank, dtype) for rank in range(3)]
        return _Moments(*zeros)

    def add(self, x: Float[Array, "rows channels"], counted: Bool[Array, " rows"]) -> "_Moments":
        """Each piece is centred by itself, so that no large sums cancel."""
        new, used = counted.sum(dtype=x.dtype), counted[:, None]
        mean = jnp.where(used, x, 0).sum(0) / jnp.maximum(new, 1)
        x, move = jnp.where(used, x - mean[None], 0), mean - self.mean
        share = new / jnp.maximum(self.rows + new, 1)
        scatter = self.scatter + matmul(x.T, x) + self.rows * share * jnp.outer(move, move)
        return _Moments(self.rows + new, self.mean + share * move, scatter)


class ModelSpace(AbstractSummary):
    """Represents a sequence by the linear model that predicts its next state from the present one.

    The reservoir's outputs are first projected on their leading principal components, which are
    found over all training steps. A ridge regression with an intercept is then fitted to each
    sequence by itself, and its `components * (components + 1)` coefficients stand for it.

    From Bianchi, Scardapane, Løkse and Jenssen, "Reservoir computing approaches for representation
    and classification of multivariate time series".

    Args:
        components: How many principal components are kept; all, if the reservoir has fewer outputs.
        penalty: The ridge penalty of each sequence's regression; above zero.
    """

    components: int = eqx.field(static=True)
    penalty: Float[Array, ""]
    _name: ClassVar[str] = "model_space"
    _least: ClassVar[int] = 2

    def __init__(self, components: int = 32, *, penalty: Any = 10.0) -> None:
        self.components = as_size("components", components)
        self.penalty = as_positive("penalty", penalty, as_dtype(None))

    def _start(self, channels: int, dtype: np.dtype) -> Any:
        return _Moments.zero(2 * channels, dtype), np.zeros(channels, dtype), np.array(False)

    def _add(self, carry: Any, x: Array, counted: Bool[Array, " steps"]) -> Any:
        moments, last, seen = carry
        pairs = jnp.concatenate([jnp.concatenate([last[None], x[:-1]]), x], 1)
        moments = moments.add(pairs, counted & jnp.append(seen, counted[:-1]))
        return moments, _latest(x, counted, last), seen | counted.any()

    @program
    def _read(self, carries: Any) -> Float[Array, "lanes size"]:
        def one(moments: _Moments) -> Array:
            before, after = jnp.split(moments.mean, 2)
            own, cross = jnp.split(moments.scatter[: len(before)], 2, axis=1)
            ridge = self.penalty.astype(own.dtype) * jnp.eye(len(own), dtype=own.dtype)
            weights = jnp.linalg.solve(own + ridge, cross)
            return jnp.append(weights, after - matmul(before, weights))

        # On a CPU, batches of LAPACK calls in programs that run at once can wait for ever.
        return jax.vmap(one)(carries[0]) if choices().side_by_side else lax.map(one, carries[0])

    def _size(self, channels: int) -> int:
        kept = min(self.components, channels)
        return kept * (kept + 1)


def as_summary(representation: Any) -> AbstractSummary | Pooling | None:
    """What `representation` names, or `None` where each step is classified by itself."""
    if isinstance(representation, ModelSpace | Pooling):
        return representation
    kinds = Last, Mean, ModelSpace, Pooling
    named = {kind._name: kind for kind in kinds} | {"steps": lambda: None}
    if not isinstance(representation, str) or representation not in named:
        raise ValueError(
            f"`representation` is {representation!r}, expected one of {list(named)}, a "
            "jaxrc.ModelSpace(...) or a jaxrc.Pooling(...)."
        )
    return named[representation]()


def summarise(
    system: AbstractSystem, summary: AbstractSummary, layout: Layout
) -> Float[Any, "sequences size"]:
    """The vector of each sequence. A direct call leaves them on the host."""
    start = summary._start(system.output_size, layout.groups.inputs.dtype)
    start = jax.tree.map(lambda a: np.repeat(a[None], layout.lanes, 0), start)
    add, finish = Partial(_add_to_lanes, summary), Partial(_read_lanes, summary, start)
    return fold_groups(system, layout, add, start, finish)[1]


def _add_to_lanes(summary: AbstractSummary, carries: Any, x: Array, counted: Array) -> Any:
    return jax.vmap(summary._add, (0, -1, -1))(carries, x, counted)


def _read_lanes(summary: AbstractSummary, start: Any, carries: Any) -> tuple[Any, Array]:
    return start, summary._read(carries)


def principal_components(system: AbstractSystem, count: int, layout: Layout) -> LinearReadout:
    """The map from the system's outputs to their leading components, over all counted steps."""
    dtype = layout.groups.inputs.dtype
    zero, nothing = _Moments.zero(system.output_size, dtype), np.zeros((layout.lanes, 0), dtype)
    moments = fold_groups(system, layout, Partial(_pool), zero, Partial(_go_on, nothing))[0]
    return _projection(moments, min(count, system.output_size))


def _pool(moments: _Moments, x: Float[Array, "steps outputs lanes"], counted: Array) -> _Moments:
    return moments.add(lax.collapse(x.swapaxes(1, 2), 0, 2), counted.ravel())


def _go_on(nothing: Array, moments: _Moments) -> tuple[_Moments, Array]:
    return moments, nothing


@program
def _projection(moments: _Moments, count: int) -> LinearReadout:
    axes = _leading(moments.scatter, count)
    return LinearReadout(axes, -matmul(moments.mean, axes), jnp.zeros((), axes.dtype))


def _leading(matrix: Float[Array, "n n"], count: int) -> Float[Array, "n count"]:
    """The leading eigenvectors, each with its largest entry positive."""
    # LAPACK need not return from a matrix that holds NaN.
    finite, fixed = jnp.isfinite(matrix).all(), lax.stop_gradient(matrix)
    values, vectors = (a[..., ::-1] for a in jnp.linalg.eigh(jnp.where(finite, fixed, 0)))
    kept = vectors[:, :count]
    kept *= jnp.sign(jnp.take_along_axis(kept, jnp.abs(kept).argmax(0)[None], 0))
    # A first-order perturbation, zero in value, gives the derivative: `eigh`'s is NaN at any tie.
    gaps = values[None, :count] - values[:, None]
    apart = jnp.abs(gaps) > 16 * jnp.finfo(gaps.dtype).eps * values[0]
    rotation = matmul(vectors.T, matmul(matrix - fixed, kept)) / jnp.where(apart, gaps, jnp.inf)
    return kept + matmul(vectors, rotation)
