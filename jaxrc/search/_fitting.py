"""Ridge readouts of many members, each for many penalties, from one run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._status import Status
from ..core import (
    Dataset,
    LinearReadout,
    State,
    has_fit_hook,
    rounding_gain,
)
from ..families import VolterraKernel
from ..readouts import AbstractEstimator, Ridge, RidgeBySVD, RidgePath
from ..training import regress_on_kernel
from ._members import Chosen, Members, over

_BLOCK_NUMBERS = 2**21


class Rows(NamedTuple):
    """Training rows, with the inputs scaled."""

    inputs: Float[Array, "rows inputs"]
    targets: Float[Array, "rows outputs"]
    weight: Float[Array, " rows"]
    position: Int[Array, " rows"] | None


class Fitted(NamedTuple):
    readouts: LinearReadout
    """Its arrays are `(members, penalties, ...)`."""
    status: Int[Array, "members penalties"]


def block_rows(features: int) -> int:
    """The most rows of outputs that a member holds at once."""
    return max(2048, _BLOCK_NUMBERS // max(features, 1))


def fit_members(
    members: Members,
    chosen: Chosen,
    rows: Rows,
    penalties: Float[Array, "members penalties"],
    careful: bool,
) -> tuple[State, Fitted]:
    """The state after the last row, and the readouts.

    Normal equations are summed once and solved for each penalty. With `careful`, the rows are
    factorised instead, once for all penalties: slower, but it holds what the former round away.
    """
    first, dtype = members[0], rows.targets.dtype
    if has_fit_hook(first):
        raise TypeError(
            f"`build` makes a {type(first).__name__}, which this kind of sweep cannot fit; only a "
            "regression of each row's targets can use it."
        )
    (count, outputs), features = rows.targets.shape, first.output_size
    restarts = None if rows.position is None else rows.position == 0
    state, key = members.init_state(rows.inputs[0]), jax.random.key(0)
    shape = penalties.shape
    weights, intercepts = (
        jnp.zeros((*shape, features, outputs), dtype),
        jnp.zeros((*shape, outputs), dtype),
    )
    empty = Fitted(LinearReadout(weights, intercepts, penalties), jnp.zeros(shape, jnp.int32))

    if isinstance(first, VolterraKernel):

        def on_kernel(member: Array, _: Fitted, penalties: Array) -> Fitted:
            kernel: Any = members[member]

            def fit(penalty: Array) -> Any:
                ridge = at_penalty(Ridge(), penalty)
                return regress_on_kernel(kernel, Dataset(*rows), ridge, key)[1:]

            return Fitted(*over(fit, penalties))

        last = members.run(state, rows.inputs, restarts)[0]
        return last, chosen.update(on_kernel, empty, penalties)

    estimator = choose_ridge(features, rows.weight, careful)

    def add(sums: Any, x: Array, y: Array, weight: Array, penalties: Array) -> Any:
        carry, finite = sums
        index, x = jnp.arange(len(weight)), x.astype(dtype)
        carry = at_penalty(estimator, penalties.min()).update(carry, x, y, weight, index)
        return carry, finite & jnp.all(jnp.isfinite(x) | (weight[:, None] == 0))

    def solve(member: Array, sums: Any, penalties: Array) -> Fitted:
        rounding = rounding_gain(members[member])
        readouts, status = finish_each(estimator, sums[0], rounding, penalties)
        return Fitted(
            readouts, jnp.where(sums[1], status, Status.NONFINITE_STATES).astype(jnp.int32)
        )

    start = estimator.init(features, outputs, dtype=dtype, key=key), jnp.array(True)
    if estimator.holds_rows or count <= block_rows(features):
        state, x = members.run(state, rows.inputs, restarts)
        return state, chosen.update(
            lambda i, _, p: solve(i, add(start, x[:, i], *rows[1:3], p), p), empty, penalties
        )

    def consume(sums: Any, x: Array, block: tuple[Array, Array]) -> tuple[Any, None]:
        return chosen.update(lambda i, s, p: add(s, x[:, i], *block, p), sums, penalties), None

    sums = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(members), *a.shape)), start)
    state, sums, _ = scan_blocks(members, state, rows.inputs, restarts, consume, sums, rows[1:3])
    return state, chosen.update(lambda i, _, s, p: solve(i, s, p), empty, sums, penalties)


def scan_blocks(
    members: Members,
    state: State,
    inputs: Float[Array, "rows inputs"],
    restarts: Bool[Array, " rows"] | None,
    consume: Callable[[Any, Array, Any], tuple[Any, Any]],
    carry: Any,
    along: Any,
) -> tuple[State, Any, Any]:
    """Scan `consume(carry, outputs, rows of along)` over blocks of a run, padded with zeros."""
    blocks = -(-len(inputs) // block_rows(members[0].output_size))
    size = -(-len(inputs) // blocks)

    def in_blocks(a: Array) -> Array:
        padding = [(0, blocks * size - len(a))] + [(0, 0)] * (a.ndim - 1)
        return jnp.pad(a, padding).reshape(blocks, size, *a.shape[1:])

    def step(both: tuple[State, Any], block: Any) -> tuple[tuple[State, Any], Any]:
        state, x = members.run(both[0], *block[:3])
        carry, result = consume(both[1], x, block[3])
        return (state, carry), result

    real = jnp.ones(len(inputs), bool) if blocks * size > len(inputs) else None
    data = jax.tree.map(in_blocks, (inputs, restarts, real, along))
    (state, carry), results = lax.scan(step, (state, carry), data)
    return state, carry, results


def finish_each(
    estimator: AbstractEstimator, carry: Any, rounding: Any, penalties: Float[Array, " penalties"]
) -> tuple[LinearReadout, Int[Array, " penalties"]]:
    """A readout and a status for each penalty, from one carry."""
    finish = lambda p: at_penalty(estimator, p).finish(carry, rounding)  # noqa: E731
    # A decomposition that the penalty does not enter is made once under `vmap`.
    return over(finish, penalties) if isinstance(estimator, Ridge) else jax.vmap(finish)(penalties)


def choose_ridge(features: int, weight: Array, careful: bool) -> AbstractEstimator:
    """The form of ridge regression that suits these rows."""
    ridge = Ridge()
    if len(weight) < features:
        return RidgeBySVD(ridge.penalty)
    return RidgePath(ridge.penalty) if careful else ridge


def at_penalty(estimator: AbstractEstimator, penalty: Array) -> AbstractEstimator:
    """`estimator` with another penalty, which may be traced."""
    return eqx.tree_at(lambda e: e.penalty, estimator, penalty)
