"""Time in parallel: a series is cut into segments, which run side by side as lanes.

A first pass starts every lane from the given state, which is right only for lane 0, and keeps a
checkpoint of each lane after every chunk of steps. A second pass restarts each lane from where
its predecessor ended and overwrites its outputs, until all lanes meet their checkpoints: from
there on the first pass was already right. So the overlap is as long as the reservoir's memory
needs, and no seam is taken on trust. Lanes that do not meet get further passes while those
promise to succeed. Whatever is left unverified is then computed one step after another.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from .._platform import choices

if TYPE_CHECKING:
    from ._base import AbstractSystem, State

_MIN_LANES = 8
_MIN_SEGMENT = 128
_MAX_CHUNKS = 16
_MAX_PASSES = 4
_MAX_BYTES = 2**30

# Indices here are never negative, and each allowance for that is one more kernel to compile.
_take = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def _divmod(number: Int[Array, ""], divisor: int) -> tuple[Int[Array, ""], Int[Array, ""]]:
    by = jnp.asarray(divisor, number.dtype)
    return lax.div(number, by), lax.rem(number, by)


def _counted_loop(
    first: Any, count: int, step: Callable[[Array, Any], Any], carry: Any, unroll: int = 1
) -> Any:
    """`count` steps from index `first`, in a loop whose length the compiler can see."""
    first = jnp.asarray(first, jnp.int32)
    return lax.fori_loop(
        0, count, lambda i, c: step(first + jnp.asarray(i, jnp.int32), c), carry, unroll=unroll
    )


def lane_count(steps: int) -> int:
    """How many lanes a series is cut into; 1 where it is too short to gain from cutting."""
    lanes = min(choices().lanes, 1 << max(steps // _MIN_SEGMENT, 1).bit_length() - 1)
    return lanes if lanes >= _MIN_LANES else 1


def _tiling(steps: int) -> tuple[int, int, int]:
    """Lanes, chunks in a lane and steps in a chunk. Their product is at least `steps`."""
    lanes = lane_count(steps)
    if lanes == 1:
        return 1, 1, steps
    segment = -(-steps // lanes)
    chunks = min(_MAX_CHUNKS, segment // 16)
    return lanes, chunks, -(-segment // chunks)


def lanes_fit(state: "State", steps: int) -> bool:
    """Whether the lanes' checkpoints and working copies of `state` take little enough memory."""
    lanes, chunks, _ = _tiling(steps)
    size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(state))
    return lanes * (chunks + 4) * size <= _MAX_BYTES


def interleave(series: Shaped[Array, "time *channels"]) -> Shaped[Array, "*channels rows"]:
    """Rows in the order that lanes compute them, along the last axis, with zeros as padding."""
    lanes, chunks, length = _tiling(len(series))
    padding = [(0, lanes * chunks * length - len(series))] + [(0, 0)] * (series.ndim - 1)
    by_lane = jnp.pad(series, padding).reshape(lanes, chunks * length, *series.shape[1:])
    return lax.collapse(jnp.moveaxis(by_lane, (0, 1), (-1, -2)), series.ndim - 1)


def deinterleave(rows: Float[Array, "channels rows"], steps: int) -> Float[Array, "time channels"]:
    """The inverse of `interleave`."""
    lanes, chunks, length = _tiling(steps)
    return lax.collapse(rows.reshape(len(rows), chunks * length, lanes).T, 0, 2)[:steps]


class _Progress(NamedTuple):
    done: Int[Array, ""]
    """Chunks run so far, over all passes."""
    state: "State"
    checkpoints: "State"
    """Leaves of shape `(chunks, ..., lanes)`: the state after each chunk."""
    outputs: Float[Array, "outputs segment lanes"]
    mismatch: "State"
    """How wrong the first pass's start was, entry by entry, summed over the lanes."""
    gap: Float[Array, ""]
    """The worst distance of a lane from its last checkpoint; at most 1 means that all met."""
    hopeful: Array


def run_lanes(
    system: "AbstractSystem", start: "State", inputs: Float[Array, "time inputs"]
) -> tuple["State", Float[Array, "outputs rows"]]:
    """The plain scan's last state and interleaved outputs, to rounding. Not differentiable."""
    steps = len(inputs)
    lanes, chunks, length = _tiling(steps)
    # Padding repeats the series, since a reservoir may forget only while it is driven.
    padded = jnp.concatenate([inputs, inputs[: lanes * chunks * length - steps]])
    progress = _passes(system, start, padded.reshape(lanes, chunks, length, -1))

    # After p whole passes the first p lanes are exact, whether or not the others met.
    whole = steps // length
    exact = _divmod(progress.done, chunks)[0] * chunks
    verified = jnp.where(progress.gap <= 1, whole, jnp.minimum(whole, exact))
    lane, chunk = _divmod(verified - 1, chunks)
    state = jax.tree.map(lambda a: _take(_take(a, chunk), lane, a.ndim - 2), progress.checkpoints)

    def step(t: Array, carry: tuple["State", Array]) -> tuple["State", Array]:
        state, y = system.step(carry[0], _take(inputs, t))
        lane, row = _divmod(t, chunks * length)
        return state, lax.dynamic_update_slice(
            carry[1], y[:, None, None], (jnp.zeros_like(t), row, lane), allow_negative_indices=False
        )

    carry = state, progress.outputs
    if choices().counted:
        carry = lax.fori_loop(
            verified, whole, lambda k, c: _counted_loop(k * length, length, step, c), carry
        )
        state, outputs = _counted_loop(whole * length, steps - whole * length, step, carry)
    else:
        state, outputs = lax.fori_loop(verified * length, steps, step, carry)
    return state, lax.collapse(outputs, 1)


def _passes(
    system: "AbstractSystem", start: "State", inputs: Float[Array, "lanes chunks length inputs"]
) -> _Progress:
    lanes, chunks, length, _ = inputs.shape
    by_step = lax.collapse(inputs.transpose(1, 2, 3, 0), 0, 2)

    def step(t: Array, carry: tuple["State", Array]) -> tuple["State", Array]:
        state, y = system._step_lanes(carry[0], _take(by_step, t))
        return state, _put(carry[1], y, t, 1)

    def hand_over(p: _Progress) -> tuple["State", "State"]:
        state = jax.tree.map(
            lambda first, a: jnp.concatenate([first[..., None], a[..., :-1]], -1), start, p.state
        )

        def measure(first: Array, a: Array, earlier: Array) -> Array:
            return jnp.where(p.done == chunks, jnp.abs(a - first[..., None]).sum(-1), earlier)

        return state, jax.tree.map(measure, start, state, p.mismatch)

    def advance(p: _Progress) -> _Progress:
        passes, chunk = _divmod(p.done, chunks)
        state, mismatch = lax.cond(
            (chunk == 0) & (passes > 0), lambda: hand_over(p), lambda: (p.state, p.mismatch)
        )
        carry = state, p.outputs
        if choices().counted:
            state, outputs = _counted_loop(chunk * length, length, step, carry, choices().unroll)
        else:
            state, outputs = lax.fori_loop(chunk * length, (chunk + 1) * length, step, carry)
        gap = lax.cond(
            passes > 0,
            lambda: seam_gap(
                state, jax.tree.map(lambda a: _take(a, chunk), p.checkpoints), mismatch
            ),
            lambda: p.gap,
        )
        return _Progress(
            p.done + 1,
            state,
            jax.tree.map(lambda a, x: _put(a, x, chunk, 0), p.checkpoints, state),
            outputs,
            mismatch,
            gap,
            (chunk < chunks - 1) | (passes == 0) | _worth_another_pass(gap, passes + 1, start),
        )

    y = jax.eval_shape(lambda: system.step(start, inputs[0, 0, 0])[1])
    state = jax.tree.map(lambda a: jnp.broadcast_to(a[..., None], (*a.shape, lanes)), start)
    first = _Progress(
        jnp.zeros((), jnp.int32),
        state,
        jax.tree.map(lambda a: jnp.zeros((chunks, *a.shape), a.dtype), state),
        jnp.zeros((system.output_size, chunks * length, lanes), y.dtype),
        jax.tree.map(jnp.zeros_like, start),
        jnp.array(jnp.inf, jnp.float32),
        jnp.array(True),
    )
    return lax.while_loop(lambda p: ~(p.gap <= 1) & p.hopeful, advance, first)


def seam_gap(state: "State", checkpoint: "State", mismatch: "State") -> Float[Array, ""]:
    """The largest difference, in units of what rounding explains. Infinite if any is NaN.

    Rounding explains 16 ulps of an array's largest entry, but never more than 256 ulps of the
    entry's own largest value, so that a small, slow variable cannot hide beside a large one.
    A difference must also have shrunk to a quarter of the first `mismatch`: an entry that never
    forgets would otherwise lose a drift of a few ulps in every lane.
    """
    worst = jnp.zeros((), jnp.float32)
    for a, b, first in zip(*map(jax.tree.leaves, (state, checkpoint, mismatch)), strict=True):
        size = jnp.abs(a).max(-1)
        allowed = jnp.finfo(a.dtype).eps * jnp.minimum(16 * size.max(initial=0), 256 * size)
        # Unlike a maximum, a sum keeps NaN on every back end.
        largest, total = jnp.abs(a - b).max(-1), jnp.abs(a - b).sum(-1)
        ratio = jnp.where(total == 0, 0, jnp.maximum(largest / allowed, 4 * total / first))
        ratio = jnp.where(jnp.isnan(ratio) | jnp.isnan(total), jnp.inf, ratio)
        worst = jnp.maximum(worst, ratio.max(initial=0).astype(jnp.float32))
    return worst


def _worth_another_pass(gap: Array, passes: Array, start: "State") -> Array:
    """Whether the gap, shrinking as it has so far, closes within the passes that are left."""
    eps = min((jnp.finfo(a.dtype).eps for a in jax.tree.leaves(start)), default=1.0)
    unrelated = 1 / (16 * float(eps))
    return (passes < _MAX_PASSES) & (gap < unrelated ** (1 - (passes - 1) / (_MAX_PASSES - 1)))
