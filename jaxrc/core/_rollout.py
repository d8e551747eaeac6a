"""The rollout: a system run over a data set, chunk by chunk, for every recipe.

A direct call loops on the host. It pads each chunk to a size from a short ladder and tells the
program how many rows count, so no program depends on a length. Under a transformation the chunks
are scanned.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._padding import pad_rows, tight_size, to_device
from .._platform import on_device_of
from .._programs import is_direct, program
from .._progress import progress
from ._chunks import chunking, even_chunks, most_scanned_rows
from ._compiled import has_kernel
from ._data import Dataset, Padded
from ._drive import drive, run_chunk
from ._lanes import Tiling, interleave
from ._loops import run_padded
from ._recurrence import AbstractRecurrence, Sizes, State, sizes
from ._restart import as_one_series
from ._scan import settle_state

Carry = TypeVar("Carry")

# Up to this many outputs, LLVM's further passes double a consumer's compilation and gain nothing.
_NARROW = 384
_FEW_STEPS = 32
PADDED_BLOCK = 256
"""The rows of a chunk when a program rolls out padded data."""


class Chunk(NamedTuple):
    """Rows of a run. One of weight zero has zero targets, and its outputs may hold anything."""

    outputs: Float[Array, "rows outputs"]
    targets: Float[Array, "rows targets"] | Any
    weight: Float[Array, " rows"]
    index: Int[Array, " rows"]  # pyright: ignore[reportIncompatibleMethodOverride]
    """Each row's place in the data set."""


def rollout(
    system: AbstractRecurrence | None,
    data: Dataset | Padded,
    consume: Callable[[Carry, Chunk], Carry],
    carry: Carry,
    *,
    state: State | None = None,
    ordered: bool = False,
    cut: bool = True,
    whole: bool = False,
    sums: bool = False,
    cost: int = 0,
) -> tuple[State, Carry]:
    """The last state, and `carry` after `consume` has been given every row.

    Args:
        system: Each series starts from its initial state. With `None`, the inputs are the outputs.
        data: Its targets and weights go with the outputs. Padded data go to `scan_padded`.
        consume: It is compiled apart from the system, so all systems of one width share it. Give it
            its arrays by `jax.tree_util.Partial`; a closure would compile anew in every call.
        carry: A pytree.
        state: Where a single series starts, in place of the initial state.
        ordered: Whether a chunk's rows must be in the order of time, which costs a copy.
        cut: As for `run_outputs`.
        whole: Whether all rows must come as one chunk. Its size is then from a finer ladder.
        sums: Whether `consume` only adds matrix products to `carry`. It then compiles quickly, and
            may overwrite `carry`, which spares a wide run a copy of it.
        cost: As for `chunking`. It keeps chunks short enough for Ctrl-C to be seen.
    """
    if isinstance(data, Padded):
        return scan_padded(system, state, data, PADDED_BLOCK, consume, carry)
    if not is_direct():
        return _scanned(system, data, consume, carry, state, ordered, cut, whole)
    if system is not None:
        system, data = as_one_series(system, data)
    data = Dataset(*jax.tree.map(np.asarray, data))
    if whole:
        state, outputs, times = _all_rows(system, data.inputs, state, ordered, cut)
        return state, _consume(
            consume, carry, _chunk(data, outputs, 0, len(data.inputs), times), False
        )
    for piece in _pieces(system, data.inputs, state, cut, not ordered, cost):
        state, last = piece.state, piece.first + piece.count == len(data.inputs)
        chunk = _chunk(data, piece.outputs, piece.first, piece.count, piece.times())
        narrow = chunk.outputs.size <= _NARROW * len(chunk.index)
        compiled = (_sum_narrow if narrow else _sum_wide) if sums else _consume
        carry = compiled(consume, carry, chunk, piece.tiling is not None)
        # One chunk's outputs are held at a time.
        del chunk, piece
        if not last:
            jax.block_until_ready(carry)
    return state, carry


def _chunk(data: Dataset, outputs: Any, first: int, count: int, times: np.ndarray) -> Chunk:
    index: Any = (first + np.minimum(times, count - 1)).astype(np.int32)
    weight: Any = np.where(times < count, data.weight[index], 0)
    targets = None if data.targets is None else _masked(np, data.targets[index], weight)
    return Chunk(outputs, targets, weight, index)


def _all_rows(
    system: AbstractRecurrence | None, inputs: np.ndarray, state: Any, ordered: bool, cut: bool
) -> tuple[State, np.ndarray, np.ndarray]:
    """The last state, the padded outputs, and the step of each of their rows."""
    rows, outputs = len(inputs), None
    # The order is that of a traced call, so that a key draws the same minibatches in both.
    times = np.arange(rows) if ordered or system is None else Tiling.of(rows).times(rows)
    times = times[times < rows]
    slots = np.argsort(times)
    for piece in _pieces(system, inputs, state, cut, False):
        state, own = piece.state, np.asarray(piece.outputs)[: piece.count]
        outputs = _aligned(own, tight_size(rows)) if outputs is None else outputs
        outputs[slots[piece.first : piece.first + piece.count]] = own
    assert outputs is not None
    return state, outputs, pad_rows(times, len(outputs), rows)


def run_outputs(
    system: AbstractRecurrence,
    data: Dataset | Padded,
    *,
    state: State | None = None,
    cut: bool = True,
) -> tuple[State, Float[Any, "rows outputs"]]:
    """The last state and every output. A direct call leaves the outputs on the host.

    `cut=False` keeps time in one piece: for a system that does not forget, such as a closed loop,
    or one that runs too few rows to repay the longer compilation of lanes.
    """
    if isinstance(data, Padded):
        return scan_padded(system, state, data, len(data.data.inputs), lambda _, c: c.outputs, None)
    system, data = as_one_series(system, data)
    if not is_direct():
        return _driven(system, state, data.inputs, cut)
    outputs: Any = None
    for piece in _pieces(system, np.asarray(data.inputs), state, cut, False):
        state, rows = piece.state, np.asarray(piece.outputs)[: piece.count]
        # A view keeps its padding alive, so it serves only where that is little.
        if piece.count == len(data.inputs) and 4 * len(rows) > 3 * len(piece.outputs):
            return state, rows
        outputs = _aligned(rows, len(data.inputs)) if outputs is None else outputs
        outputs[piece.first : piece.first + piece.count] = rows
    return state, outputs


def run(
    system: AbstractRecurrence, inputs: Any, state: State | None = None, *, cut: bool = True
) -> tuple[State, Float[Array, "time outputs"]]:
    """`run_outputs` on one series, with the outputs as a JAX array."""
    state, outputs = run_outputs(system, Dataset(inputs), state=state, cut=cut)
    return state, to_device(outputs) if isinstance(outputs, np.ndarray) else outputs


class _Piece(NamedTuple):
    first: int
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    state: State
    outputs: Any
    """`(capacity, outputs)`; or with a `tiling`, interleaved as `(outputs, capacity)`."""
    tiling: Tiling | None

    def times(self) -> Int[np.ndarray, " capacity"]:
        """The step of each row within the chunk. That of padding is at least `count`."""
        return (
            np.arange(len(self.outputs)) if self.tiling is None else self.tiling.times(self.count)
        )


def _pieces(
    system: AbstractRecurrence | None,
    inputs: np.ndarray,
    state: Any,
    cut: bool,
    interleaved: bool,
    cost: int = 0,
) -> Iterator[_Piece]:
    rows, width = inputs.shape
    if system is None:
        known = Sizes(inputs.dtype, (), 0, 0)
    else:
        known, width = sizes(system), max(width, system.output_size)
        state = _start(system, np.zeros(inputs.shape[1], inputs.dtype)) if state is None else state
    with on_device_of(system):
        capacity, most = chunking(known, width, rows, cut, cost)
    advance = _run_quickly if known.gathers or capacity <= _FEW_STEPS else _run_chunk
    with progress(rows, "Running", "rows") if rows > most else contextlib.nullcontext() as bar:
        for first in range(0, rows, most):
            count = min(most, rows - first)
            # The last row pads: zeros may be outside a system's range, such as a time step of zero.
            given = pad_rows(inputs[first : first + count], capacity, inputs[first + count - 1])
            if system is None:
                yield _Piece(first, count, state, given, None)
            else:
                state, *result = advance(system, state, given, np.int32(count), cut, interleaved)
                yield _Piece(first, count, state, *result)
                del result
            if bar is not None:
                bar.update(count)


@functools.partial(program, quick=0)
def _start(system: AbstractRecurrence, u: Any) -> State:
    return settle_state(system, system.init_state(), u)


_run_chunk: Any = program(run_chunk)
_run_quickly: Any = program(run_chunk, quick=2)


def consume_chunk(consume: Any, carry: Any, chunk: Chunk, transposed: bool) -> Any:
    return consume(carry, chunk._replace(outputs=chunk.outputs.T) if transposed else chunk)


_consume, _sum_narrow = program(consume_chunk), program(consume_chunk, quick=1)
_sum_wide = program(consume_chunk, quick=2, donated=1)


def _masked(xp: Any, targets: Any, weight: Any) -> Any:
    return xp.where(weight[:, None] > 0, targets, 0)


def _aligned(like: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of zeros, at an address that XLA's CPU back end takes without a copy."""
    size = count * like.shape[1] * like.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(like.dtype).reshape(count, like.shape[1])


@program
def _driven(system: Any, state: State | None, inputs: Array, cut: bool) -> tuple[State, Array]:
    return drive(system, system.init_state() if state is None else state, inputs, cut=cut)


@program
def _scanned(
    system: Any,
    data: Dataset,
    consume: Any,
    carry: Any,
    state: State | None,
    ordered: bool,
    cut: bool,
    whole: bool,
) -> tuple[State, Any]:
    rows, width = data.inputs.shape
    if system is not None:
        (system, data), width = as_one_series(system, data), system.output_size
        state = settle_state(
            system, system.init_state() if state is None else state, data.inputs[0]
        )
        # A kernel gives its rows in order. All of them at once keep one order on every path.
        ordered = ordered or (not whole and has_kernel(system, state, data.inputs))
    size = (
        rows if whole else even_chunks(rows, most_scanned_rows(width, data.inputs.dtype.itemsize))
    )
    return scan_chunks(
        system, state, in_chunks(jnp, data, -(-rows // size), size), consume, carry, ordered, cut
    )


def in_chunks(xp: Any, data: Dataset, chunks: int, size: int) -> Chunk:
    """One series as `(chunks, size, ...)` arrays, with its inputs in the place of the outputs.

    Padding comes last, and repeats the first rows without their weight.
    """
    rows = len(data.inputs)
    index = xp.arange(chunks * size, dtype=np.int32).reshape(chunks, size)
    weight = pad_rows(data.weight, chunks * size).reshape(chunks, size)

    def repeated(a: Any) -> Any:
        whole = xp.concatenate([a] * -(-chunks * size // rows))
        return whole[: chunks * size].reshape(chunks, size, *a.shape[1:])

    targets = None if data.targets is None else repeated(_masked(xp, data.targets, data.weight))
    return Chunk(repeated(data.inputs), targets, weight, index % rows)


def scan_chunks(
    system: Any,
    state: State,
    chunks: Chunk,
    consume: Any,
    carry: Any,
    ordered: bool,
    cut: bool = True,
) -> tuple[State, Any]:
    """`rollout` on the result of `in_chunks`, inside a program."""
    interleaved = system is not None and not ordered

    def advance(both: tuple[State, Any], chunk: Chunk) -> tuple[tuple[State, Any], None]:
        state, x = both[0], chunk.outputs
        if system is not None:
            state, x = drive(system, state, x, cut=cut, interleaved=interleaved)
        rest = chunk[1:]
        if interleaved:
            x, rest = x.T, jax.tree.map(lambda a: interleave(a).T, rest)
        return (state, consume(both[1], Chunk(x, *rest))), None

    if len(chunks.weight) == 1:
        return advance((state, carry), jax.tree.map(lambda a: a[0], chunks))[0]
    again = jax.checkpoint(advance, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(again, (state, carry), chunks)[0]


def scan_padded(
    system: Any,
    state: State | None,
    padded: Padded,
    size: int,
    consume: Any,
    carry: Any,
    shape: tuple[int, ...] | None = None,
) -> tuple[State, Any]:
    """`rollout` inside a program, in order and in chunks of `size` rows, skipping the padding.

    Outputs that are a flattened matrix are stored faster in its `shape`. Derivatives are in forward
    mode only.
    """
    system, data = as_one_series(system, padded.data)
    size, state = min(size, len(data.inputs)), system.init_state() if state is None else state
    data = data._replace(weight=jnp.ones(len(data.inputs))) if data.weight is None else data
    chunks = in_chunks(jnp, data, -(-len(data.inputs) // size), size)

    def advance(k: Any, both: tuple[State, Any]) -> tuple[State, Any]:
        chunk, count = jax.tree.map(lambda a: a[k], chunks), padded.length - k * size
        state, x = run_padded(system, both[0], chunk.outputs, jnp.minimum(count, size), shape)
        return state, consume(both[1], chunk._replace(outputs=x))

    both = settle_state(system, state, data.inputs[0]), carry
    if len(chunks.weight) == 1:
        return advance(0, both)
    return lax.fori_loop(np.int32(0), -(-padded.length // size), advance, both)


def last_state(system: Any, padded: Padded) -> State:
    """The state after the last row, inside a program."""
    return rollout(system, padded, lambda *_: None, None)[0]
