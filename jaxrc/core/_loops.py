"""Loops over time steps, in the form that each platform runs best.

A GPU tells the host after every turn of a loop of unknown length whether to go on. So there the
steps run in blocks of a fixed length, and only the number of blocks is left open.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._padding import pad_rows
from .._platform import choices
from ._compiled import has_kernel, run_compiled
from ._recurrence import AbstractRecurrence, State
from ._traits import Count

_BLOCK = 128
# From this many bytes of state a step takes far longer than a turn of its loop.
_HEAVY_STATE = 2**21

Advance = Callable[[State, Any], tuple[State, Any]]

# Indices here are never negative, and each allowance for that is one more kernel to compile.
take = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
put = partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def divide(number: Int[Array, ""], divisor: Count) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The quotient and remainder of numbers that are not negative."""
    by = jnp.asarray(divisor, number.dtype)
    return lax.div(number, by), lax.rem(number, by)


def _steps_per_turn(state: State, steps: int, most: int) -> int:
    size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(state))
    unroll = min(choices().unroll, most, 2 if size >= _HEAVY_STATE else most)
    # Steps that fill no turn would be compiled once more.
    return next((n for n in range(unroll, (unroll - 1) // 2, -1) if steps % n == 0), unroll)


def _named(steps_per_turn: int) -> Any:
    """A profile shows this name, and `benchmarks/cards` finds the loops by it."""
    return jax.named_scope(f"time_steps_by_{steps_per_turn}")


def scan_steps(step: Advance, state: State, inputs: Any) -> tuple[State, Any]:
    """`lax.scan`, with as many steps in a turn as the platform gains from."""
    unroll = _steps_per_turn(state, len(jax.tree.leaves(inputs)[0]), _BLOCK)
    with _named(unroll):
        return lax.scan(lambda x, u: step(x, u), state, inputs, unroll=unroll)


def _scan_until(
    step: Advance, state: State, inputs: Array, count: Count, most: int = _BLOCK
) -> tuple[State, Array]:
    """`scan_steps`, with the state after `count` rows. The later ones run, and are discarded."""
    size = _steps_per_turn(state, len(inputs), most)
    turns = -(-len(inputs) // size)
    rows = pad_rows(inputs, turns * size, inputs[-1]).reshape(turns, size, *inputs.shape[1:])
    taken = jnp.clip(count - size * lax.iota(jnp.int32, turns), 0, size)

    def kept(state: State, u: Array) -> tuple[State, tuple[State, Array]]:
        state, y = step(state, u)
        return state, (state, y)

    # A choice after every step would be repeated in the kernels of all later ones.
    def turn(state: State, own: tuple[Array, Array]) -> tuple[State, Array]:
        states, outputs = lax.scan(kept, state, own[0], unroll=True)[1]
        return jax.tree.map(lambda a, b: lax.select_n(own[1], a, *b), state, states), outputs

    with _named(size):
        state, outputs = lax.scan(turn, state, (rows, taken))
    return state, lax.collapse(outputs, 0, 2)[: len(inputs)]


def resume(
    step: Advance,
    carry: tuple[State, Array],
    inputs: Float[Array, "time inputs"],
    first: Count,
    count: Count,
    store: Callable[[Array, Array, Array], Array],
    block: Count,
    most: int = _BLOCK,
) -> tuple[State, Array]:
    """The state and the buffer of outputs in `carry`, after the steps from `first` up to `count`.

    `store(buffer, outputs, t)` writes the outputs of steps from `t` on: of one, or of a whole
    `block`, for which the buffer must have room. `first` is a multiple of `block`.
    """
    first, count = jnp.asarray(first, jnp.int32), jnp.asarray(count, jnp.int32)
    if not choices().counted:

        def one(t: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, y = step(carry[0], take(inputs, t))
            return state, store(carry[1], y[None], t)

        return lax.fori_loop(first, count, one, carry)

    assert isinstance(block, int)
    rows = pad_rows(inputs, -(-len(inputs) // block) * block, inputs[-1])

    def several(both: tuple[Array, tuple[State, Array]]) -> tuple[Array, tuple[State, Array]]:
        t, (state, buffer) = both
        given = lax.dynamic_slice_in_dim(rows, t, block, allow_negative_indices=False)
        state, outputs = _scan_until(step, state, given, count - t, most)
        return t + block, (state, store(buffer, outputs, t))

    return lax.while_loop(lambda both: both[0] < count, several, (first, carry))[1]


def run_steps(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    count: Count,
    shape: tuple[int, ...] | None = None,
) -> tuple[State, Float[Array, "time *outputs"]]:
    """The first `count` steps, one after another. Later outputs may hold anything.

    Each output is stored in `shape`, if one is given. It has no derivative in reverse mode.
    """
    like = jax.eval_shape(lambda: system.step(state, inputs[0])[1])
    stored, block = shape or like.shape, min(len(inputs), _BLOCK)
    room = -(-len(inputs) // block) * block if choices().counted else len(inputs)

    def step(state: State, u: Array) -> tuple[State, Array]:
        state, y = system.step(state, u)
        return state, y.reshape(stored)

    if choices().counted and len(inputs) == block:
        return _scan_until(step, state, inputs, count)
    store = partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)
    carry = state, jnp.zeros((room, *stored), like.dtype)
    state, outputs = resume(step, carry, inputs, 0, count, store, block)
    return state, outputs[: len(inputs)]


def run_padded(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    count: Array,
    shape: tuple[int, ...] | None,
) -> tuple[State, Float[Array, "time *outputs"]]:
    """`run_steps`, for a chunk that is mostly not padding."""
    if shape is None and has_kernel(system, state, inputs):
        return run_compiled(system, state, inputs, jnp.asarray(count, jnp.int32), True, run_steps)
    if not choices().counted:
        return run_steps(system, state, inputs, count, shape)
    # Running the padding costs an accelerator less than a loop whose length it does not know.
    state, outputs = _scan_until(system.step, state, inputs, count)
    return state, outputs.reshape(len(inputs), *(shape or outputs.shape[1:]))
