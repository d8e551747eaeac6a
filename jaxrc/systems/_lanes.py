"""Time in parallel: a series is cut into segments, which run side by side as lanes.

A first pass starts every lane from the given state, which is right only for lane 0, and keeps a
checkpoint of each lane after every chunk of steps. A second pass restarts each lane from where
its predecessor ended and overwrites its outputs, until all lanes meet their checkpoints: from
there on the first pass was already right. So the overlap is as long as the reservoir's memory
needs, and no seam is taken on trust. Lanes that do not meet get further passes while those
promise to succeed. Whatever is left unverified is then computed one step after another.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

if TYPE_CHECKING:
    from ._base import AbstractSystem, State

_MIN_LANES = 8
_MIN_SEGMENT = 128
_MAX_CHUNKS = 16
_MAX_PASSES = 4


def lane_count(steps: int) -> int:
    """How many lanes a series is cut into; 1 where it is too short to gain from cutting."""
    most = 64 if jax.default_backend() == "cpu" else 1024
    lanes = min(most, 1 << max(steps // _MIN_SEGMENT, 1).bit_length() - 1)
    return lanes if lanes >= _MIN_LANES else 1


class _Progress(NamedTuple):
    done: Int[Array, ""]
    """Chunks run so far, over all passes."""
    state: "State"
    checkpoints: "State"
    """Leaves of shape `(chunks, ..., lanes)`: the state after each chunk."""
    outputs: Float[Array, "lanes chunks length outputs"]
    gap: Float[Array, ""]
    """The worst distance of a lane from its last checkpoint; at most 1 means that all met."""
    hopeful: Array


def run_lanes(
    system: "AbstractSystem", start: "State", inputs: Float[Array, "time inputs"]
) -> tuple["State", Float[Array, "time outputs"]]:
    """The plain scan's last state and outputs, to rounding. Not differentiable."""
    steps, lanes = len(inputs), lane_count(len(inputs))
    segment = -(-steps // lanes)
    chunks = min(_MAX_CHUNKS, segment // 16)
    length = -(-segment // chunks)
    # Padding repeats the series, since a reservoir may forget only while it is driven.
    padded = jnp.concatenate([inputs, inputs[: lanes * chunks * length - steps]])
    progress = _passes(system, start, padded.reshape(lanes, chunks, length, -1))

    # After p whole passes the first p lanes are exact, whether or not the others met.
    whole = steps // length
    verified = jnp.where(
        progress.gap <= 1, whole, jnp.minimum(whole, progress.done // chunks * chunks)
    )
    lane, chunk = jnp.divmod(verified - 1, chunks)
    state = jax.tree.map(lambda a: a[chunk, ..., lane], progress.checkpoints)

    def step(t: Array, carry: tuple["State", Array]) -> tuple["State", Array]:
        state, y = system.step(carry[0], inputs[t])
        return state, lax.dynamic_update_index_in_dim(carry[1], y, t, 0)

    outputs = progress.outputs.reshape(len(padded), system.output_size)
    state, outputs = lax.fori_loop(verified * length, steps, step, (state, outputs))
    return state, outputs[:steps]


def _passes(
    system: "AbstractSystem", start: "State", inputs: Float[Array, "lanes chunks length inputs"]
) -> _Progress:
    lanes, chunks, length, _ = inputs.shape
    by_chunk = inputs.transpose(1, 2, 3, 0)

    def hand_over(state: "State") -> "State":
        return jax.tree.map(
            lambda first, a: jnp.concatenate([first[..., None], a[..., :-1]], -1), start, state
        )

    def advance(p: _Progress) -> _Progress:
        passes, chunk = jnp.divmod(p.done, chunks)
        state = lax.cond((chunk == 0) & (passes > 0), hand_over, lambda x: x, p.state)
        state, y = lax.scan(lambda x, u: system._step_lanes(x, u), state, by_chunk[chunk])
        gap = lax.cond(
            passes > 0,
            lambda: _gap(state, jax.tree.map(lambda a: a[chunk], p.checkpoints)),
            lambda: p.gap,
        )
        return _Progress(
            p.done + 1,
            state,
            jax.tree.map(lambda a, x: a.at[chunk].set(x), p.checkpoints, state),
            p.outputs.at[:, chunk].set(y.transpose(2, 0, 1)),
            gap,
            (chunk < chunks - 1) | (passes == 0) | _worth_another_pass(gap, passes + 1, start),
        )

    y = jax.eval_shape(lambda: system.step(start, inputs[0, 0, 0])[1])
    state = jax.tree.map(lambda a: jnp.broadcast_to(a[..., None], (*a.shape, lanes)), start)
    first = _Progress(
        jnp.zeros((), jnp.int32),
        state,
        jax.tree.map(lambda a: jnp.zeros((chunks, *a.shape), a.dtype), state),
        jnp.zeros((lanes, chunks, length, system.output_size), y.dtype),
        jnp.array(jnp.inf, jnp.float32),
        jnp.array(True),
    )
    return lax.while_loop(lambda p: ~(p.gap <= 1) & p.hopeful, advance, first)


def _gap(state: "State", checkpoint: "State") -> Float[Array, ""]:
    """The largest difference, in units of what rounding explains. Infinite if any is NaN.

    Rounding explains 16 ulps of an array's largest entry, but never more than 256 ulps of the
    entry's own largest value, so that a small, slow variable cannot hide beside a large one.
    """
    worst = jnp.zeros((), jnp.float32)
    for a, b in zip(jax.tree.leaves(state), jax.tree.leaves(checkpoint), strict=True):
        size = jnp.abs(a).max(-1)
        allowed = jnp.finfo(a.dtype).eps * jnp.minimum(16 * size.max(initial=0), 256 * size)
        difference = jnp.abs(a - b).sum(-1, where=~jnp.isfinite(a - b)) + jnp.abs(a - b).max(-1)
        ratio = jnp.where(difference == 0, 0, difference / allowed)
        ratio = jnp.where(jnp.isnan(ratio), jnp.inf, ratio)
        worst = jnp.maximum(worst, ratio.max(initial=0).astype(jnp.float32))
    return worst


def _worth_another_pass(gap: Array, passes: Array, start: "State") -> Array:
    """Whether the gap, shrinking as it has so far, closes within the passes that are left."""
    eps = min((jnp.finfo(a.dtype).eps for a in jax.tree.leaves(start)), default=1.0)
    unrelated = 1 / (16 * float(eps))
    return (passes < _MAX_PASSES) & (gap < unrelated ** (1 - (passes - 1) / (_MAX_PASSES - 1)))
