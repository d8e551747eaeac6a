"""Time in parallel: a series is cut into segments, which run side by side as lanes.

A first pass starts every lane from the given state, which is right only for lane 0, and keeps a
checkpoint of each lane after every stretch of steps. A second pass restarts each lane from where
its predecessor ended and overwrites its outputs, until all lanes meet their checkpoints: from
there on the first pass was already right. So the overlap is as long as the reservoir's memory
needs, and no segment boundary is taken on trust. Lanes that do not meet get further passes while
those promise to succeed. Whatever is left unverified is then computed one step after another.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from .._platform import CPU, choices
from ._loops import divide, put, resume, scan_steps, take
from ._recurrence import AbstractRecurrence, State
from ._traits import Count, step_lanes

_MIN_LANES = 8
_MAX_STRETCHES = 16
_FEW_PASSES = 4
_MAX_BYTES = 2**30

SEQUENTIAL_ROWS = _MIN_LANES * CPU.segment
"""A padded chunk of up to this many rows runs one step after another."""

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def lane_count(steps: int) -> int:
    """How many lanes a series is cut into; 1 where it is too short to gain from cutting."""
    lanes = min(choices().lanes, 1 << max(steps // choices().segment, 1).bit_length() - 1)
    return lanes if lanes >= _MIN_LANES else 1


class Tiling(NamedTuple):
    """How rows are dealt to lanes. Each lane's segment is `stretches` stretches of equal length."""

    lanes: int
    stretches: int
    longest: int
    """The most steps in a stretch, for which there is room."""
    shortest: int

    @staticmethod
    def of(steps: int, padded: bool = False) -> "Tiling":
        """For a series of `steps` rows. If some are padding, segments shrink to skip them."""
        elastic = padded and not choices().counted
        lanes = lane_count(steps // 2 if elastic else steps)
        if lanes == 1 or (padded and steps <= SEQUENTIAL_ROWS):
            return Tiling(1, 1, steps, steps)
        segment = -(-steps // lanes)
        stretches = min(_MAX_STRETCHES, segment // 16)
        longest = -(-segment // stretches)
        shortest = choices().segment // stretches if elastic else longest
        return Tiling(lanes, stretches, longest, shortest)

    @property
    def room(self) -> int:
        """The most steps in a segment."""
        return self.stretches * self.longest

    def length(self, count: Any) -> Any:
        """The steps in a stretch, when `count` rows are run."""
        if self.shortest == self.longest:
            return self.longest
        tiles = self.lanes * self.stretches
        if isinstance(count, int):
            return max(-(-count // tiles), self.shortest)
        return lax.max(divide(count + (tiles - 1), tiles)[0], np.int32(self.shortest))

    def times(self, count: int) -> Int[np.ndarray, " rows"]:
        """The step of each interleaved row. That of padding is at least `count`."""
        segment, steps = self.stretches * self.length(count), np.arange(self.room)[:, None]
        return np.where(steps < segment, steps + segment * np.arange(self.lanes), count).ravel()

    def fits(self, state: State) -> bool:
        """Whether the lanes' checkpoints and working copies of `state` are small enough."""
        size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(state))
        return self.lanes * (self.stretches + 4) * size <= _MAX_BYTES

    def deinterleave(
        self, rows: Float[Array, "channels rows"], steps: int, count: Count
    ) -> Float[Array, "steps channels"]:
        """Interleaved rows in the order of time."""
        by_lane = lax.collapse(rows.reshape(len(rows), self.room, self.lanes).T, 0, 2)
        if self.shortest == self.longest:
            return by_lane[:steps]
        lane, step = divide(jnp.arange(steps, dtype=jnp.int32), self.stretches * self.length(count))
        index = lax.min(lane, np.int32(self.lanes - 1)) * self.room + step
        # Fused into the gather, the transposition would read one number from each cache line.
        return lax.optimization_barrier(by_lane).at[index].get(**_IN_BOUNDS)


def interleave(series: Shaped[Array, "time *channels"]) -> Shaped[Array, "*channels rows"]:
    """Rows in the order that lanes compute them, along the last axis, with zeros as padding."""
    tiling = Tiling.of(len(series))
    padding = [(0, tiling.lanes * tiling.room - len(series))] + [(0, 0)] * (series.ndim - 1)
    by_lane = jnp.pad(series, padding).reshape(tiling.lanes, tiling.room, *series.shape[1:])
    return lax.collapse(jnp.moveaxis(by_lane, (0, 1), (-1, -2)), series.ndim - 1)


class _Progress(NamedTuple):
    done: Int[Array, ""]
    """Stretches run so far, over all passes."""
    state: State
    checkpoints: State
    """Leaves of shape `(stretches, ..., lanes)`: the state after each stretch."""
    outputs: Float[Array, "outputs segment lanes"]
    mismatch: State
    """How wrong the first pass's start was, entry by entry, summed over the lanes."""
    gap: Float[Array, ""]
    """The worst distance of a lane from its last checkpoint; at most 1 means that all met."""
    hopeful: Array


def run_lanes(
    system: AbstractRecurrence,
    start: State,
    inputs: Float[Array, "time inputs"],
    tiling: Tiling,
    count: Count,
) -> tuple[State, Float[Array, "outputs rows"]]:
    """The state after `count` rows and the interleaved outputs, to rounding. Not differentiable."""
    stretches, length = tiling.stretches, tiling.length(count)
    progress = _passes(system, start, inputs, tiling, count)

    # After p whole passes the first p lanes are exact, whether or not the others met.
    whole = divide(jnp.asarray(count, jnp.int32), length)[0]
    exact = divide(progress.done, stretches)[0] * stretches
    verified = jnp.where(progress.gap <= 1, whole, jnp.minimum(whole, exact))
    lane, stretch = divide(verified - 1, stretches)
    state = jax.tree.map(lambda a: take(take(a, stretch), lane, a.ndim - 2), progress.checkpoints)

    def store(outputs: Array, rows: Array, t: Array) -> Array:
        lane, row = divide(t, stretches * length)
        at = jnp.zeros_like(t), row, lane
        return lax.dynamic_update_slice(
            outputs, rows.T[..., None], at, allow_negative_indices=False
        )

    # This loop usually takes a few steps, which do not repay compiling many to a turn.
    carry = state, progress.outputs
    state, outputs = resume(system.step, carry, inputs, verified * length, count, store, length, 2)
    return state, lax.collapse(outputs, 1)


def _passes(
    system: AbstractRecurrence,
    start: State,
    inputs: Float[Array, "time inputs"],
    tiling: Tiling,
    count: Count,
) -> _Progress:
    lanes, stretches, length = tiling.lanes, tiling.stretches, tiling.length(count)
    steps, lane = (lax.broadcasted_iota(jnp.int32, (tiling.room, lanes), axis) for axis in (0, 1))
    # Padding repeats the series, since a reservoir may forget only while it is driven.
    times = divide(steps + lane * (stretches * length), count)[1]
    by_step = inputs.at[times].get(**_IN_BOUNDS).swapaxes(1, 2)

    # Many passes are tried only where together they take an eighth of the series' steps.
    most = min(choices().passes, max(lanes // 8, _FEW_PASSES))

    def hand_over(p: _Progress) -> tuple[State, State]:
        state = jax.tree.map(
            lambda first, a: jnp.concatenate([first[..., None], a[..., :-1]], -1), start, p.state
        )

        def measure(first: Array, a: Array, earlier: Array) -> Array:
            return jnp.where(p.done == stretches, jnp.abs(a - first[..., None]).sum(-1), earlier)

        return state, jax.tree.map(measure, start, state, p.mismatch)

    def advance(p: _Progress) -> _Progress:
        passes, stretch = divide(p.done, stretches)
        state, mismatch = lax.cond(
            (stretch == 0) & (passes > 0), lambda: hand_over(p), lambda: (p.state, p.mismatch)
        )
        state, outputs = _stretch(system, (state, p.outputs), by_step, stretch * length, length)

        def measure() -> Array:
            before = jax.tree.map(lambda a: take(a, stretch), p.checkpoints)
            lately = jax.tree.map(lambda a: _recent_sizes(a, stretch), p.checkpoints)
            return boundary_gap(state, before, mismatch, lately)

        gap = lax.cond(passes > 0, measure, lambda: p.gap)
        return _Progress(
            p.done + 1,
            state,
            jax.tree.map(lambda a, x: put(a, x, stretch, 0), p.checkpoints, state),
            outputs,
            mismatch,
            gap,
            (stretch < stretches - 1) | (passes == 0) | _may_close(gap, passes + 1, most, start),
        )

    y = jax.eval_shape(lambda: system.step(start, inputs[0])[1])
    state = jax.tree.map(lambda a: jnp.broadcast_to(a[..., None], (*a.shape, lanes)), start)
    first = _Progress(
        jnp.zeros((), jnp.int32),
        state,
        jax.tree.map(lambda a: jnp.zeros((stretches, *a.shape), a.dtype), state),
        jnp.zeros((system.output_size, tiling.room, lanes), y.dtype),
        jax.tree.map(jnp.zeros_like, start),
        jnp.array(jnp.inf, jnp.float32),
        jnp.array(True),
    )
    return lax.while_loop(lambda p: ~(p.gap <= 1) & p.hopeful, advance, first)


def _stretch(
    system: AbstractRecurrence,
    carry: tuple[State, Float[Array, "outputs segment lanes"]],
    by_step: Float[Array, "segment inputs lanes"],
    first: Array,
    length: Count,
) -> tuple[State, Float[Array, "outputs segment lanes"]]:
    """The state and outputs of every lane, after `length` more steps from step `first`."""
    if choices().counted:
        assert isinstance(length, int)
        given = lax.dynamic_slice_in_dim(by_step, first, length, allow_negative_indices=False)
        state, y = scan_steps(partial(step_lanes, system), carry[0], given)
        return state, put(carry[1], y.swapaxes(0, 1), first, 1)

    def step(t: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, y = step_lanes(system, carry[0], take(by_step, t))
        return state, put(carry[1], y, t, 1)

    return lax.fori_loop(first, first + length, step, carry)


def _recent_sizes(checkpoints: Float[Array, "stretches *state lanes"], stretch: Array) -> Array:
    """Each entry's largest size at the two checkpoints before this stretch's, in order of time."""

    def earlier(lag: int) -> Array:
        sizes = jnp.abs(take(checkpoints, divide(stretch + (count - lag), count)[1]))
        return jnp.where(stretch < lag, jnp.roll(sizes, 1, -1), sizes)

    count = len(checkpoints)
    return jnp.maximum(earlier(1), earlier(2))


def boundary_gap(
    state: State, checkpoint: State, mismatch: State, lately: State
) -> Float[Array, ""]:
    """The largest difference, in units of what rounding explains. Infinite if any is NaN.

    Each lane is judged at its own scale, so that a loud one cannot excuse a quiet one. An entry's
    size is the larger of its present one and that which it had `lately`, since it may be crossing
    zero. Rounding explains 16 ulps of the lane's largest size, but never more than 256 ulps of the
    entry's own, so that a small, slow variable cannot hide beside a large one; nor of the lane's
    largest present entry, so that a burst excuses nothing once it has faded.
    A difference must also have shrunk to a quarter of the first `mismatch`: an entry that never
    forgets would otherwise lose a drift of a few ulps in every lane.
    """
    worst = jnp.zeros((), jnp.float32)
    trees = state, checkpoint, mismatch, lately
    for a, b, first, recent in zip(*map(jax.tree.leaves, trees), strict=True):
        largest = partial(jnp.max, axis=range(a.ndim - 1), keepdims=True, initial=0)
        size = jnp.fmax(jnp.abs(a), recent)
        ulps = jnp.minimum(16 * largest(size), 256 * jnp.minimum(size, largest(jnp.abs(a))))
        # Unlike a maximum, a sum keeps NaN on every back end.
        apart, total = jnp.abs(a - b), jnp.abs(a - b).sum(-1)
        excess = jnp.where(apart == 0, 0, apart / ulps).max(-1) / jnp.finfo(a.dtype).eps
        ratio = jnp.where(total == 0, 0, jnp.maximum(excess, 4 * total / first))
        ratio = jnp.where(jnp.isnan(ratio) | jnp.isnan(total), jnp.inf, ratio)
        worst = jnp.maximum(worst, ratio.max(initial=0).astype(jnp.float32))
    return worst


def _may_close(gap: Array, passes: Array, most: int, start: State) -> Array:
    """Whether the gap, shrinking as it has so far, closes within the passes that are left."""
    eps = min((jnp.finfo(a.dtype).eps for a in jax.tree.leaves(start)), default=1.0)
    unrelated = 1 / (16 * float(eps))
    # Where many passes are allowed, the first few may be spent before the gap starts to shrink.
    grace = 1 + (most - _FEW_PASSES) // 3
    return (passes < most) & (gap < unrelated ** (1 - (passes - grace) / (most - grace)))
