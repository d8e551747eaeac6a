"""Many sequences of unequal length, run side by side.

Sequences of similar length form a group, whose members are lanes, and a group is cut into blocks of
a few steps. One block's outputs exist at a time. Lanes, groups and blocks are counted up to powers
of two and spare blocks are skipped, so the lengths themselves never enter a compiled program.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._checks import is_traced, shape_series
from .._platform import choices
from ..core import (
    AbstractSystem,
    as_batch,
    join_series,
    settle_state,
    step_lanes,
)
from ..linalg import for_platform

_STEPS = 8
_FEWEST_BLOCKS = 32
_BLOCK_NUMBERS = 2**24


class Sequences(NamedTuple):
    """Checked inputs, laid end to end; in a NumPy array unless they are traced."""

    rows: Float[Any, "rows inputs"]
    lengths: Int[np.ndarray, " sequences"]
    form: Literal["one", "stack", "list"]

    @property
    def starts(self) -> Int[np.ndarray, " sequences"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def owner(self) -> Int[np.ndarray, " rows"]:
        """Each row's sequence."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def position(self) -> Int[np.ndarray, " rows"]:
        """Each row's position in its sequence."""
        return (np.arange(len(self.rows)) - self.starts[self.owner]).astype(np.int32)

    def shaped(self, values: Any, by_step: bool) -> Any:
        """A value for each step, or for each sequence, in the form that the inputs came in."""
        if not by_step:
            return values[0] if self.form == "one" else values
        if self.form == "list":
            return [values[a : a + n] for a, n in zip(self.starts, self.lengths, strict=True)]
        if self.form == "stack":
            return values.reshape(len(self.lengths), -1, *values.shape[1:])
        return values

    def require_steps(self, washout: int, least: int) -> None:
        """Raise unless every sequence has `least` steps after the washout."""
        if (short := np.flatnonzero(self.lengths < washout + least)).size:
            name = "inputs" if self.form == "one" else f"inputs[{short[0]}]"
            why = "; the model space predicts one step from another" if least > 1 else ""
            raise ValueError(
                f"`{name}` has length {self.lengths[short[0]]}, expected at least {least} after "
                f"the `washout` of {washout}{why}."
            )


def as_sequences(inputs: Any, input_size: int, dtype: np.dtype) -> Sequences:
    """Check one sequence, a stack or a list."""
    inputs = (
        np.asarray(inputs) if isinstance(inputs, jax.Array) and not is_traced(inputs) else inputs
    )
    _refuse_ragged(inputs)
    batch = as_batch("inputs", inputs)
    if not isinstance(batch, list):
        length = len(shape_series("inputs[0]", batch[0], input_size))
        form, lengths = "stack", [length] * len(batch)
    else:
        batch = batch if is_traced(batch) else [np.asarray(series) for series in batch]
        listed = isinstance(inputs, list | tuple) and inputs and np.ndim(inputs[0]) == batch[0].ndim
        form = "list" if listed else "one"
        names = [f"inputs[{i}]" for i in range(len(batch))] if listed else ["inputs"]
        if not listed and input_size == 1 and batch[0].ndim == 2 and batch[0].shape[1] > 1:
            raise ValueError(
                f"`inputs` has shape {batch[0].shape}, expected (time, 1) or (batch, time, 1). If "
                "each row is a sequence, pass `inputs[..., None]`."
            )
        lengths = [len(shape_series(*pair, input_size)) for pair in zip(names, batch, strict=True)]
    rows = join_series("inputs", batch, dtype, missing=False)
    return Sequences(rows if is_traced(rows) else np.asarray(rows), np.array(lengths), form)


def _refuse_ragged(inputs: Any) -> None:
    """Name the working call for sequences of unequal length that are not a list of arrays."""
    objects = getattr(inputs, "dtype", None) == np.dtype(object) and inputs.ndim == 1
    if objects and any(np.ndim(x) for x in inputs):
        held = "an array of objects that are sequences"
    elif (
        isinstance(inputs, list | tuple)
        and all(isinstance(x, list | tuple) for x in inputs)
        and len({len(x) for x in inputs}) > 1
        and np.isscalar(next(iter(inputs[0]), 0))
    ):
        held = "a list of plain lists of unequal length"
    else:
        return
    raise TypeError(
        f"`inputs` is {held}, expected a list of arrays; pass [np.asarray(x) for x in inputs]."
    )


class Block(NamedTuple):
    """One block, or all of them along a first axis."""

    inputs: Float[Array, "*blocks steps inputs lanes"]
    """A sequence that has ended repeats its last row."""
    counted: Bool[Array, "*blocks steps lanes"]
    """The steps after the washout and before the end."""
    opens: Bool[Array, "*blocks"]
    closes: Bool[Array, "*blocks"]
    """Whether it is the first block of its group, and whether the last."""
    slot: Int[Array, "*blocks"]
    """Where its result is kept; one past the last slot if it is spare."""


class Layout(NamedTuple):
    blocks: Block
    slots: int
    places: Int[np.ndarray, " results"]
    """For each sequence or each step, its row among the results of all slots."""


def lay_out(sequences: Sequences, width: int, washout: int = 0, by_step: bool = False) -> Layout:
    """Blocks for lanes that each hold `width` numbers.

    A slot keeps a row for each lane of a group, or with `by_step` each step and lane of a block.
    """
    order = np.argsort(-sequences.lengths, kind="stable")
    ranked = -(-sequences.lengths[order] // _STEPS)
    lanes = min(choices().lanes, _power_of_two(len(order)))
    # A few long sequences must not drag many lanes of padding along.
    while lanes > 1 and (
        lanes * width > _BLOCK_NUMBERS
        or lanes * ranked[::lanes].sum() > max(3 * ranked.sum(), lanes * _FEWEST_BLOCKS)
    ):
        lanes //= 2
    sizes = ranked[::lanes]
    firsts, used = np.cumsum(sizes) - sizes, sizes.sum()
    count = max(_power_of_two(used), _FEWEST_BLOCKS)
    number = np.arange(count)
    group = np.searchsorted(firsts, number, "right") - 1
    within = number - firsts[group]

    seat = group[:, None, None] * lanes + np.arange(lanes)[None, None]
    member = order[np.minimum(seat, len(order) - 1)]
    time = within[:, None, None] * _STEPS + np.arange(_STEPS)[None, :, None]
    real = (seat < len(order)) & (time < sequences.lengths[member])
    rows = sequences.starts[member] + np.minimum(time, sequences.lengths[member] - 1)
    if by_step:
        slots, slot, places = count, number, np.empty(len(sequences.rows), int)
        places[rows[real]] = np.flatnonzero(real)
    else:
        slots, slot, places = _power_of_two(len(sizes)), group, np.argsort(order)
    parts: list[Any] = [
        sequences.rows[rows].swapaxes(2, 3),
        real & (time >= washout),
        within == 0,
        within == sizes[group] - 1,
        np.where(number < used, slot, slots).astype(np.int32),
    ]
    return Layout(Block(*parts), slots, places)


def lane_width(state_size: int, features: int) -> int:
    """How many numbers one lane of a block holds."""
    return 2 * state_size + _STEPS * features


def _power_of_two(count: Any) -> int:
    return 1 << (int(count) - 1).bit_length()


def scan_sequences(
    system: AbstractSystem,
    blocks: Block,
    slots: int,
    consume: Callable[[Any, Float[Array, "steps outputs lanes"], Block], tuple[Any, Any]],
    carry: Any,
) -> tuple[Any, Any]:
    """Scan `carry, result = consume(carry, outputs, block)`, with outputs zero where not counted.

    Returns the last carry, and the rows of each slot's last result, one slot after another.
    """
    system, like = for_platform(system), jax.tree.map(lambda a: a[0], blocks)
    first = jax.tree.map(
        lambda a: jnp.broadcast_to(a[..., None], (*a.shape, like.inputs.shape[-1])),
        settle_state(system, system.init_state(), like.inputs[0, :, 0]),
    )

    def work(both: Any, block: Block) -> tuple[Any, Any]:
        state = jax.tree.map(lambda a, x: jnp.where(block.opens, a, x), first, both[0])
        state, x = lax.scan(
            lambda x, u: step_lanes(system, x, u), state, block.inputs, unroll=choices().unroll
        )
        carry, result = consume(
            both[1], jnp.where(block.counted[:, None], x, 0).astype(block.inputs.dtype), block
        )
        return (state, carry), result

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, (first, carry), like)[1])

    def unless_spare(both: Any, block: Block) -> tuple[Any, Any]:
        return lax.cond(block.slot < slots, work, lambda both, _: (both, nothing), both, block)

    unless_spare = jax.checkpoint(unless_spare, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]

    def step(everything: Any, block: Block) -> tuple[Any, None]:
        both, result = unless_spare(everything[0], block)
        return (
            both,
            jax.tree.map(lambda a, b: a.at[block.slot].set(b), everything[1], result),
        ), None

    kept = jax.tree.map(lambda a: jnp.zeros((slots + 1, *a.shape), a.dtype), nothing)
    (_, carry), kept = lax.scan(step, ((first, carry), kept), blocks)[0]
    return carry, jax.tree.map(lambda a: lax.collapse(a[:slots], 0, 2), kept)
