"""The rollout: a system run over a data set, chunk by chunk, for every recipe.

A direct call loops on the host. It pads each chunk to a size from a short ladder and tells the
program how many rows count, so no program depends on a length. Under a transformation the chunks
are scanned.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._padding import pad_rows, to_device
from .._programs import is_direct, program
from .._progress import progress
from ._chunks import chunking, even_chunks, most_rows
from ._data import Dataset
from ._drive import drive, run_chunk
from ._lanes import Tiling, interleave
from ._recurrence import AbstractRecurrence, Sizes, State, sizes
from ._restart import as_one_series
from ._scan import settle_state

Carry = TypeVar("Carry")


class Chunk(NamedTuple):
    """Rows of a run. One of weight zero has zero targets, and its outputs may hold anything."""

    outputs: Float[Array, "rows outputs"]
    targets: Float[Array, "rows targets"] | Any
    weight: Float[Array, " rows"]
    index: Int[Array, " rows"]
    """Each row's place in the data set."""


def rollout(
    system: AbstractRecurrence | None,
    data: Dataset,
    consume: Callable[[Carry, Chunk], Carry],
    carry: Carry,
    *,
    state: State | None = None,
    ordered: bool = False,
    cut: bool = True,
) -> tuple[State, Carry]:
    """The last state, and `carry` after `consume` has been given every row.

    Args:
        system: Each series starts from its initial state. With `None`, the inputs are the outputs.
        data: Its targets and weights go with the outputs.
        consume: It is compiled apart from the system, so all systems of one width share it. Give it
            its arrays by `jax.tree_util.Partial`; a closure would compile anew in every call.
        carry: A pytree.
        state: Where a single series starts, in place of the initial state.
        ordered: Whether a chunk's rows must be in the order of time, which costs a copy.
        cut: As for `run_outputs`.
    """
    if not is_direct():
        return _scanned(system, data, consume, carry, state, ordered, cut)
    if system is not None:
        system, data = as_one_series(system, data)
    data = jax.tree.map(np.asarray, data)
    for piece in _pieces(system, data.inputs, state, cut, not ordered):
        state, times = piece.state, piece.times()
        index = (piece.first + np.minimum(times, piece.count - 1)).astype(np.int32)
        weight = np.where(times < piece.count, data.weight[index], 0)
        targets = None if data.targets is None else _masked(np, data.targets[index], weight)
        chunk = Chunk(piece.outputs, targets, weight, index)  # pyright: ignore[reportArgumentType]
        carry = _consume(consume, carry, chunk, piece.tiling is not None)
        del chunk, piece
        if index.max() + 1 < len(data.inputs):
            jax.block_until_ready(carry)
    return state, carry


def run_outputs(
    system: AbstractRecurrence, data: Dataset, *, state: State | None = None, cut: bool = True
) -> tuple[State, Float[Any, "rows outputs"]]:
    """The last state and every output. A direct call leaves the outputs on the host.

    `cut=False` keeps time in one piece: for a system that does not forget, such as a closed loop,
    or one that runs too few rows to repay the longer compilation of lanes.
    """
    system, data = as_one_series(system, data)
    if not is_direct():
        return _driven(system, state, data.inputs, cut)
    outputs: Any = None
    for piece in _pieces(system, np.asarray(data.inputs), state, cut, False):
        state, rows = piece.state, np.asarray(piece.outputs)[: piece.count]
        if piece.count == len(data.inputs):
            # A view would keep its padding alive.
            return state, rows if 4 * len(rows) > 3 * len(piece.outputs) else _aligned(rows, rows)
        outputs = _aligned(rows, count=len(data.inputs)) if outputs is None else outputs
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
    count: int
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
    system: AbstractRecurrence | None, inputs: np.ndarray, state: Any, cut: bool, interleaved: bool
) -> Iterator[_Piece]:
    rows, width = inputs.shape
    if system is None:
        known = Sizes(inputs.dtype, (), 0, 0)
    else:
        known, width = sizes(system), max(width, system.output_size)
        state = _start(system, np.zeros(inputs.shape[1], inputs.dtype)) if state is None else state
    capacity, most = chunking(known, width, rows, cut)
    with progress(rows, "Running", "rows") if rows > most else contextlib.nullcontext() as bar:
        for first in range(0, rows, most):
            count = min(most, rows - first)
            # The last row pads: zeros may be outside a system's range, such as a time step of zero.
            given = pad_rows(inputs[first : first + count], capacity, inputs[first + count - 1])
            if system is None:
                yield _Piece(first, count, state, given, None)
            else:
                state, *result = _run_chunk(system, state, given, np.int32(count), cut, interleaved)
                yield _Piece(first, count, state, *result)
                del result
            if bar is not None:
                bar.update(count)


@program
def _start(system: AbstractRecurrence, u: Any) -> State:
    return settle_state(system, system.init_state(), u)


_run_chunk = program(run_chunk)


@program
def _consume(consume: Any, carry: Any, chunk: Chunk, transposed: bool) -> Any:
    return consume(carry, chunk._replace(outputs=chunk.outputs.T) if transposed else chunk)


def _masked(xp: Any, targets: Any, weight: Any) -> Any:
    return xp.where(weight[:, None] > 0, targets, 0)


def _aligned(like: np.ndarray, values: Any = None, *, count: int | None = None) -> np.ndarray:
    """Rows like these at an address that XLA's CPU back end takes without a copy."""
    shape = (len(like) if count is None else count, *like.shape[1:])
    size = int(np.prod(shape)) * like.itemsize
    raw = np.empty(size + 64, np.uint8)
    array = raw[-raw.ctypes.data % 64 :][:size].view(like.dtype).reshape(shape)
    if values is not None:
        array[...] = values
    return array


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
) -> tuple[State, Any]:
    rows, width = data.inputs.shape
    if system is not None:
        (system, data), width = as_one_series(system, data), system.output_size
        state = settle_state(
            system, system.init_state() if state is None else state, data.inputs[0]
        )
    size = even_chunks(rows, 2 * most_rows(width, data.inputs.dtype.itemsize))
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
