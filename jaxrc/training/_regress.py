"""The streaming core of `fit`: run the reservoir block by block, and feed an estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._checks import is_traced
from .._status import Status
from ..readouts import AbstractEstimator
from ..systems import AbstractSystem, State, drive
from ..systems._lanes import interleave, lane_count
from ..systems._scan import settle_state
from ._programs import jit_recent
from ._series import Restarting, with_restarts

_BLOCK_BYTES = 2**27
_LONG_BLOCK_BYTES = 2**29


class Blocks(NamedTuple):
    inputs: Float[Array, "blocks rows inputs"]
    targets: Float[Array, "blocks rows outputs"]
    weight: Float[Array, "blocks rows"]
    time: Int[Array, "blocks rows"]


def regress(
    reservoir: AbstractSystem | None,
    inputs: Float[Array, "rows inputs"],
    targets: Float[Array, "rows outputs"],
    weight: Float[Array, " rows"],
    estimator: AbstractEstimator,
    key: PRNGKeyArray,
    position: Int[Array, " rows"] | None = None,
    shared: Callable[[AbstractEstimator], Any] | None = None,
) -> tuple[AbstractSystem, Int[Array, ""]]:
    """A readout from the reservoir's outputs to the targets, and a status. No value is checked.

    Without a reservoir, `inputs` are the features themselves.
    `position` is each row's position in its series, where several are laid end to end.
    `shared` makes a pass over the same rows on several devices, for estimators that merge.
    """
    features = inputs.shape[1] if reservoir is None else reservoir.output_size
    estimator.check(features, targets.shape[1], len(targets), targets.dtype)
    problem = (reservoir, inputs, targets, weight, position, key)

    def stream(e: AbstractEstimator) -> Any:
        return shared(e) if shared is not None and e.merges else stream_rows(e, *problem)

    estimator = estimator.plan(features, weight, stream)
    readout, status = stream(estimator)
    fallback = estimator.fallback()
    if fallback is None:
        return readout, status
    if is_traced(status):
        return _retry((readout, status), fallback, problem)
    # Deciding here spares most fits the fallback's compilation.
    return stream(fallback) if int(status) == Status.SOLVE_FAILED else (readout, status)


@eqx.filter_jit
def _retry(first: Any, fallback: AbstractEstimator, problem: Any) -> Any:
    failed = first[1] == Status.SOLVE_FAILED

    def again() -> Any:
        return jax.tree.map(
            lambda a, b: jnp.where(failed, a, b), stream_rows(fallback, *problem), first
        )

    # One decision for a whole batch, since a batched `cond` would always run both branches.
    return lax.cond(unvmap_any(failed), again, lambda: first)


@jit_recent
def stream_rows(
    estimator: AbstractEstimator,
    reservoir: AbstractSystem | None,
    inputs: Array,
    targets: Array,
    weight: Array,
    position: Array | None,
    key: PRNGKeyArray,
) -> tuple[AbstractSystem, Int[Array, ""]]:
    """One pass over the rows, and what `estimator` finishes with."""
    (rows, features), dtype, rounding, state = inputs.shape, targets.dtype, 1.0, ()
    if reservoir is not None:
        features, rounding = reservoir.output_size, reservoir._rounding_gain()
        if position is not None:
            reservoir, inputs = Restarting(reservoir), with_restarts(inputs, position)
        state = settle_state(reservoir, reservoir.init_state(), inputs[0])
    blocks, size = (1, rows) if estimator.holds_rows else blocking(rows, features, dtype)

    def in_blocks(a: Array) -> Array:
        return jnp.concatenate([a, a[: blocks * size - rows]]).reshape(blocks, size, *a.shape[1:])

    weight = jnp.pad(weight.astype(dtype), (0, blocks * size - rows)).reshape(blocks, size)
    index = in_blocks(jnp.arange(rows, dtype=jnp.int32))
    data = Blocks(in_blocks(inputs), in_blocks(targets), weight, index)
    sums = estimator.init(features, targets.shape[1], rows=rows, dtype=dtype, key=key)
    _, sums, finite = feed(estimator.update, sums, reservoir, state, data, estimator.ordered)
    readout, status = estimator.finish(sums, rounding)
    return readout, overall_status(status, finite, jnp.any(weight > 0))


def blocking(rows: int, features: int, dtype: np.dtype) -> tuple[int, int]:
    """How many blocks the rows are cut into, and the rows in each."""
    row_bytes = max(features, 1) * dtype.itemsize
    # Lanes and products gain from long blocks. Where too few rows fit for that, memory comes first.
    long = min(4096, _LONG_BLOCK_BYTES // row_bytes)
    most = max(long if lane_count(long) > 1 else 1, _BLOCK_BYTES // row_bytes)
    blocks = -(-rows // most)
    return blocks, -(-rows // blocks)


def feed(
    update: Callable[[Any, Array, Array, Array, Array], Any],
    sums: Any,
    reservoir: AbstractSystem | None,
    state: State,
    data: Blocks,
    ordered: bool,
) -> tuple[State, Any, Bool[Array, ""]]:
    """The last state, `sums` after each block's `update`, and whether all used rows were finite."""
    interleaved = reservoir is not None and not ordered

    def consume(carry: Any, block: Blocks) -> tuple[Any, None]:
        (state, sums, finite), x = carry, block.inputs
        if reservoir is not None:
            state, x = drive(reservoir, state, x, interleaved=interleaved)
        x = x if interleaved else x.T
        y, w, t = map(interleave if interleaved else jnp.transpose, block[1:])
        finite &= jnp.all(jnp.isfinite(x) | (w[None] == 0))
        return (state, update(sums, x.T.astype(y.dtype), y.T, w, t), finite), None

    start = (state, sums, jnp.array(True))
    if len(data.weight) == 1:
        return consume(start, Blocks(*(a[0] for a in data)))[0]
    consume = jax.checkpoint(consume, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(consume, start, data)[0]


def overall_status(status: Array, finite: Any, any_rows: Any) -> Int[Array, ""]:
    """An estimator's status, unless it was given no rows, or some that were not finite."""
    status = jnp.where(finite, status, Status.NONFINITE_STATES)
    return jnp.where(any_rows, status, Status.NO_ROWS).astype(jnp.int32)
