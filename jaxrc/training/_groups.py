"""Many sequences of unequal length, run side by side.

Sequences of similar length form a group, which is one series for `Copies` of the system. A direct
call rolls out one group after another, so only the number of lanes enters a program. Under a
transformation, blocks of a few steps are scanned, and those that pad the layout are skipped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from .._padding import namespace, pad_rows, padded_size
from .._platform import choices
from .._programs import is_direct, program
from .._progress import progress
from ..core import (
    AbstractSystem,
    Chunk,
    Copies,
    Dataset,
    State,
    as_one_series,
    in_chunks,
    positions_in,
    rollout,
    run_outputs,
    scan_chunks,
    settle_state,
    sizes,
)

_BLOCK_STEPS = 8
_FEW_LANES = 8
_FEW_STEPS = 256
_BLOCK_NUMBERS = 2**24

Carry = TypeVar("Carry")
Add = Callable[[Carry, Float[Array, "steps outputs lanes"], Bool[Array, "steps lanes"]], Carry]


class Layout(NamedTuple):
    """Sequences in groups. Apart from `places`, its sizes are powers of two."""

    groups: Dataset
    """A series for each group, then rows of weight zero. The targets mark the steps that count."""
    slots: int
    """At least as many as there are groups."""
    places: Int[np.ndarray, " sequences"]
    """Each sequence's lane, counted through all groups."""

    @property
    def lanes(self) -> int:
        return self.groups.targets.shape[1]


def lane_width(state_size: int, features: int) -> int:
    """How many numbers one lane of a block holds."""
    return 2 * state_size + _BLOCK_STEPS * features


def lay_out(data: Dataset, width: int, washout: int = 0) -> Layout:
    """The series of `data` in groups, for lanes that each hold `width` numbers."""
    groups, _, places = _group(data, width, washout)
    rows = padded_size(len(groups.inputs), _FEW_STEPS)
    padded = jax.tree.map(lambda a: pad_rows(a, rows), groups)
    return Layout(padded, padded_size(len(groups.starts)), places)


def _group(
    data: Dataset, width: int, washout: int
) -> tuple[Dataset, Int[np.ndarray, " series"], Int[np.ndarray, " series"]]:
    """The groups, and for each series the first row of its group and its place among the lanes."""
    lengths = data.lengths
    order = np.argsort(-lengths, kind="stable")
    steps = -(-lengths[order] // _BLOCK_STEPS) * _BLOCK_STEPS
    lanes = min(choices().lanes, padded_size(len(order), _FEW_LANES if len(order) > 1 else 1))
    # A few long sequences must not drag many lanes of padding along.
    while lanes > 1 and (
        lanes * width > _BLOCK_NUMBERS
        or lanes * steps[::lanes].sum() > max(3 * steps.sum(), lanes * _FEW_STEPS)
    ):
        lanes //= 2
    steps, time = steps[::lanes], positions_in(steps[::lanes])
    time = np.arange(steps[0], dtype=np.int32) if time is None else time

    def by_row(values: np.ndarray, spare: Any) -> np.ndarray:
        by_group = pad_rows(values[order], len(steps) * lanes, spare).reshape(-1, lanes)
        return np.repeat(by_group, steps, 0)

    # A sequence that has ended repeats its last row, and a spare lane a row of the shortest.
    first, length = by_row(data.starts, data.starts[order[-1]]), by_row(lengths, 0)
    rows = first + np.clip(length - 1, 0, time[:, None])
    inputs = namespace(data.inputs).take(data.inputs, rows, 0).swapaxes(1, 2)
    counted = (time[:, None] < length) & (time[:, None] >= washout)
    weight, places = np.ones(len(time), inputs.dtype), np.argsort(order)
    groups = Dataset(inputs.reshape(len(time), -1), counted.astype(np.int8), weight, time)
    return groups, groups.starts[places // lanes], places


def step_outputs(system: AbstractSystem, data: Dataset) -> Float[Any, "rows outputs"]:
    """What `run_outputs` gives. Side by side, many series also keep their lanes under `grad`."""
    if data.position is None:
        return run_outputs(system, data)[1]
    groups, firsts, places = _group(data, lane_width(system.state_size, system.output_size), 0)
    lanes, lengths = groups.targets.shape[1], data.lengths
    copies = Copies(system, lanes)
    outputs = run_outputs(copies, groups, state=_any_state(copies), cut=False)[1]
    rows, lane = np.repeat(firsts, lengths) + data.positions, np.repeat(places % lanes, lengths)
    return outputs.reshape(len(outputs), -1, lanes)[rows, :, lane]


def fold_groups(
    system: AbstractSystem,
    layout: Layout,
    add: Add[Carry],
    carry: Carry,
    finish: Callable[[Carry], tuple[Carry, Float[Any, "lanes size"]]],
) -> tuple[Carry, Float[Any, "sequences size"]]:
    """The last carry, and a row of results for each sequence.

    `add` takes consecutive outputs of one group, which are zero where they do not count. At the end
    of a group, `finish` gives the next carry and the results. Both are `jax.tree_util.Partial`s.
    """
    copies, consume = Copies(system, layout.lanes), Partial(_consume, add)
    if not is_direct():
        carry, kept = _scan_blocks(copies, layout.groups, layout.slots, consume, carry, finish)
        return carry, kept[layout.places]
    groups = jax.tree.map(np.asarray, layout.groups)
    groups, state, results = groups.rows(slice(groups.used.sum())), _any_state(copies), []
    count = len(layout.places)
    with progress(count, "Running", "sequences") as bar:
        for first, steps in zip(groups.starts, groups.lengths, strict=True):
            group = groups.rows(slice(first, first + steps))
            carry = rollout(copies, group, consume, carry, state=state, ordered=True, cut=False)[1]
            carry, result = finish(carry)
            bar.update(min(layout.lanes, count - layout.lanes * len(results)))
            results.append(np.asarray(result))
    return carry, np.concatenate(results)[layout.places]


def _any_state(copies: Copies) -> State:
    """Every group begins with a restart, so no program is needed to make the initial state."""
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), sizes(copies).state)


def _consume(add: Add[Carry], carry: Carry, chunk: Chunk) -> Carry:
    counted = chunk.targets > 0
    outputs = chunk.outputs.reshape(len(counted), -1, counted.shape[1])
    return add(carry, jnp.where(counted[:, None], outputs, 0).astype(chunk.weight.dtype), counted)


@program
def _scan_blocks(
    copies: Copies, groups: Dataset, slots: int, consume: Any, carry: Carry, finish: Any
) -> tuple[Carry, Float[Array, "places size"]]:
    opens = groups.positions[::_BLOCK_STEPS] == 0
    closes, spare = jnp.append(opens[1:], True), groups.weight[::_BLOCK_STEPS] == 0
    system, series = as_one_series(copies, groups)
    state = settle_state(system, system.init_state(), series.inputs[0])
    nothing = jnp.zeros_like(jax.eval_shape(finish, carry)[1])

    def run(both: tuple[State, Carry], block: Chunk, closes: Array) -> tuple[Any, Array]:
        block = jax.tree.map(lambda a: a[None], block)
        state, carry = scan_chunks(system, both[0], block, consume, both[1], True, False)
        carry, result = lax.cond(closes, finish, lambda carry: (carry, nothing), carry)
        return (state, carry), result

    def unless_spare(spare: Array, *arguments: Any) -> tuple[Any, Array]:
        return lax.cond(spare, lambda both, *_: (both, nothing), run, *arguments)

    unless_spare = jax.checkpoint(unless_spare, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]

    # The results stay outside the conditional, which would copy them in every block.
    def advance(everything: Any, row: Any) -> tuple[Any, None]:
        (both, kept), (block, closes, spare, slot) = everything, row
        both, result = unless_spare(spare, both, block, closes)
        return (both, kept.at[slot].set(result)), None

    kept = jnp.zeros((slots + 1, *nothing.shape), nothing.dtype)
    slot = jnp.where(spare, slots, jnp.cumsum(opens) - 1)
    rows = in_chunks(jnp, series, len(opens), _BLOCK_STEPS), closes, spare, slot
    (_, carry), kept = lax.scan(advance, ((state, carry), kept), rows)[0]
    return carry, lax.collapse(kept, 0, 2)
