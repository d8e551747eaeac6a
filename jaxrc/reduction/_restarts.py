"""Runs that begin in mid-series, from the initial state.

One run from one state cannot show whether a network forgets. On a periodic record it may learn to
keep time by itself, and then fail on a series of another phase.
"""

import itertools
import math

import numpy as np
from jaxtyping import Bool, Int

from ..core import AbstractSystem, Dataset, deviation, positions_in, run_outputs

# A network forgets if restarts add no more than this share to its error.
_HARMLESS = 0.1
_PIECES, _PROBES = 24, 4
# NRMSEs between two runs: one that never matters, and the most that can be rounding.
_NEGLIGIBLE, _ROUNDING = 1e-5, 1e-3

Rows = Int[np.ndarray, " rows"]


def restarted(data: Dataset, begins: Rows, ends: Rows, lead: int) -> tuple[Dataset, Rows]:
    """Each stretch as a series, after up to `lead` rows without weight, and the rows of `data`."""
    firsts = begins - np.minimum(lead, data.positions[begins])
    lengths = ends - firsts
    position = np.asarray(positions_in(lengths))
    rows = np.repeat(firsts, lengths) + position
    cut = data.rows(rows)._replace(position=position)
    return cut.only(rows >= np.repeat(begins, lengths)), rows


def in_pieces(data: Dataset, chosen: Bool[np.ndarray, " rows"], lead: int) -> tuple[Dataset, Rows]:
    """The chosen rows, `restarted` in about two dozen pieces, or in more if they have gaps."""
    # No shorter period divides a prime, so the runs meet a cycle in different phases.
    length = _prime_from(max(int(chosen.sum()) // _PIECES, 2))
    cuts = (data.positions % length == 0) & (data.positions > lead)
    edges = np.flatnonzero(cuts | (data.positions == 0) | (chosen != np.roll(chosen, 1)))
    ends = np.append(edges[1:], len(chosen))
    return restarted(data, edges[chosen[edges]], ends[chosen[edges]], lead)


def is_unharmed(restarted: np.ndarray, whole: np.ndarray) -> bool:
    """Whether the errors after restarts are about those of whole runs."""
    return bool(np.all(restarted <= whole + _HARMLESS * np.abs(whole) + _NEGLIGIBLE))


def forgetting_time(model: AbstractSystem, data: Dataset, washout: int) -> int | None:
    """After how many rows, at least `washout`, the state that `model` began in no longer matters.

    It is `None` if that takes too long to tell, or if the series are many, and so restarts already.
    """
    start, length = data.starts[data.lengths.argmax()], int(data.lengths.max())
    if len(data.starts) >= _PIECES or (steps := length // 2) < 2 * _PROBES:
        return None
    rows = start + np.arange(length)
    spread, inputs = deviation(data.targets[data.used]), data.inputs[rows]
    whole = run_outputs(model, Dataset(inputs), cut=False)[1]
    # A probe has the length of the whole series, so that both share a program.
    shifts = _prime_from(steps // (2 * _PROBES)) * np.arange(1, _PROBES + 1)
    probes = (run_outputs(model, Dataset(np.roll(inputs, -k, 0)), cut=False)[1] for k in shifts)
    with np.errstate(all="ignore"):
        gaps = [own[:steps] - whole[k : k + steps] for own, k in zip(probes, shifts, strict=True)]
        gaps = np.sqrt(np.mean((np.array(gaps) / spread) ** 2, 0)).max(1)
        misses = ((whole - data.targets[rows]) / spread)[data.used[rows]]
        error = np.sqrt(np.sum(misses**2, 0) / max(len(misses), 1)).min()
    level = max(error / 10, min(2 * gaps[steps // 2 :].max(), _ROUNDING), _NEGLIGIBLE)
    time = int(np.flatnonzero(~(gaps <= level)).max(initial=-1)) + 1
    return max(time, washout, 1) if 2 * time <= steps else None


def _prime_from(least: int) -> int:
    return next(
        n for n in itertools.count(least) if all(n % d for d in range(2, math.isqrt(n) + 1))
    )
