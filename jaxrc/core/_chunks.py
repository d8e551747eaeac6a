"""How many rows a compiled program takes at once, and how a series is divided among its calls."""

from typing import NamedTuple

from .._memory import device_bytes
from .._padding import padded_size
from .._platform import choices
from ._lanes import SEQUENTIAL_ROWS, lane_count
from ._recurrence import Sizes

_FEW_ROWS = 32
# Larger buffers come fresh from the system in every call, and their pages then fault one by one.
_CHUNK_BYTES = 2**25 - 2**12
_LONG_CHUNK_BYTES = 2**29
_LONG_ROWS = 4096
_MOST_ROWS = 2**20
# Weights times rows in one call: about a second on a CPU, after which Ctrl-C is seen.
_MOST_WORK = 2**33
# An accelerator does about this many times as much in that second.
_ACCELERATION = 2**7
# Below this many numbers in a system, one compilation costs as much as hundreds of padded runs.
_SMALL_SYSTEM = 2**14
_SMALL_LADDER = (_FEW_ROWS, SEQUENTIAL_ROWS, 8192)
_LOOP_NUMBERS = 2**14


class Chunking(NamedTuple):
    capacity: int
    """The rows that the program is compiled for."""
    rows: int
    """The rows that each call is given, of which the last may get fewer. The rest is padding."""


def most_rows(width: int, itemsize: int, budget: int | None = None) -> int:
    """The rows of `width` numbers that a chunk may hold."""
    # Lanes and products gain from long chunks. Where too few rows fit for that, memory comes first.
    row_bytes = max(width, 1) * itemsize
    if (chunks := choices().chunks_in_memory) is not None:
        return max(min(int(device_bytes()) // chunks // row_bytes, _MOST_ROWS), 1)
    long = min(_LONG_ROWS, _LONG_CHUNK_BYTES // row_bytes)
    return max(long if lane_count(long) > 1 else 1, (budget or _CHUNK_BYTES) // row_bytes)


def most_scanned_rows(width: int, itemsize: int) -> int:
    """The same inside one program, which allocates its buffers once."""
    return most_rows(width, itemsize, 4 * _CHUNK_BYTES)


def even_chunks(rows: int, most: int) -> int:
    """The rows in each of the fewest chunks of nearly equal length."""
    return -(-rows // -(-rows // most))


def chunking(system: Sizes, width: int, rows: int, cut: bool, cost: int = 0) -> Chunking:
    """For a direct call on `rows` rows, whose inputs and outputs are at most `width` wide.

    A run that is not `cut` into lanes stops at its last row, so one capacity serves every length.
    `cost` is how many numbers a consumer goes through for each row, if it takes them one by one.
    """
    work = max(system.weights + system.states + width, 1)
    on_cpu = choices().chunks_in_memory is None
    most_work = _MOST_WORK if on_cpu else _MOST_WORK * _ACCELERATION
    if not cut:
        capacity = max(_power_below(_LOOP_NUMBERS // max(width, 1)), _FEW_ROWS)
        capacity = capacity if on_cpu else min(max(capacity, _LONG_ROWS), most_rows(width, 8))
        return Chunking(capacity, min(capacity, max(most_work // (8 * work), 1)))
    timely = max(_power_below(most_work // work), _LONG_ROWS)
    most = min(_power_below(most_rows(width, system.dtype.itemsize)), timely, _MOST_ROWS)
    most = min(most, max(_power_below(_MOST_WORK // (4 * cost)), _FEW_ROWS)) if cost else most
    count = even_chunks(rows, most)
    coarse = [size for size in _SMALL_LADDER if size >= count and work < _SMALL_SYSTEM]
    # Padding is not run, but it is allocated, which a long chunk notices.
    fine = padded_size(count, _FEW_ROWS, 2 if count > 4 * _LONG_ROWS else 1)
    return Chunking(min(coarse[0] if coarse else fine, most), count)


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
