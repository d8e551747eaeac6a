"""Rows chosen by arithmetic on their indices, in NumPy."""

import numpy as np
from jaxtyping import Float, Int

_GOLDEN = (5**0.5 - 1) / 2


def places_in_groups(lengths: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " rows"]:
    """Each row's place in its own group, for groups of these lengths end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def golden_sequence(first: int, count: int) -> Float[np.ndarray, " count"]:
    """Multiples of the golden ratio modulo 1: spread evenly, and in step with no cycle."""
    return np.arange(first, first + count) * _GOLDEN % 1


def forward_filled(
    rows: Float[np.ndarray, "rows channels"], lag: int = 1
) -> Float[np.ndarray, "rows channels"]:
    """Each NaN as the last value a multiple of `lag` before, or else the last, or the first."""
    for back in dict.fromkeys((min(lag, len(rows)), 1)):
        if not np.isnan(rows).any():
            return rows
        cycles = np.pad(rows, ((0, -len(rows) % back), (0, 0))).reshape(-1, back, rows.shape[1])
        last = np.where(np.isnan(cycles), 0, np.arange(len(cycles))[:, None, None])
        cycles = np.take_along_axis(cycles, np.maximum.accumulate(last), 0)
        rows = cycles.reshape(-1, rows.shape[1])[: len(rows)]
    first = np.take_along_axis(rows, np.isnan(rows).argmin(0)[None], 0)
    return np.where(np.isnan(rows), first, rows)
