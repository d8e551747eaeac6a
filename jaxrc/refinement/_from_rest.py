"""Runs from rest that begin in mid-series, for a network whose own initial states were fitted."""

import numpy as np

from .._indexing import golden_sequence
from ..core import Dataset
from ._network import SmallNetwork
from ._objective import Objective, Role, free_run

_MOST_ROWS, _RUNS, _REST_STEPS = 8192, 8, 100


def settling_rows(data: Dataset) -> int:
    """How long a run from rest has to join a fit: about half of the longest series."""
    return 2 * (min(int(data.lengths.max()), _MOST_ROWS) // 4)


def gap_from_rest(
    network: SmallNetwork, objective: Objective, starts: list[np.ndarray], data: Dataset
) -> float:
    """The NRMSE between runs from the network's own start, once settled, and those from `starts`.

    The windows of `objective` are rows of `data`.
    """
    fit, runs = np.full(data.targets.shape, np.nan), objective.errors(network, starts).runs
    for windows, run in zip(objective.windows, runs, strict=True):
        for first, z, roles in zip(windows.firsts, run.states, windows.roles, strict=False):
            fit[first + np.flatnonzero(roles)] = network.read(z[roles > 0])
    if not (lead := settling_rows(data)):
        return 0.0
    rows = _firsts(data, 0, lead // 2)[:, None] + np.arange(lead + lead // 2)
    z = free_run(network, np.tile(network.start, (_RUNS, 1)), data.inputs[rows])[:, lead:]
    with np.errstate(all="ignore"):
        late = fit[rows[:, lead:]]
        squares = np.where(np.isnan(late), 0, network.read(z) - late) ** 2
        return float(np.nan_to_num(np.sqrt(squares.mean()), nan=np.inf))


def with_restarts(objective: Objective, data: Dataset, rest: np.ndarray) -> Objective:
    """With other such runs too, after a stretch of the resting input. They get less time."""
    length = settling_rows(data)
    firsts, unheld = _firsts(data, _RUNS, length), np.zeros_like(data.used)
    (own,) = objective._replace(windows=[]).with_rows(data, unheld, firsts, firsts + length).windows
    own.roles[:, : length // 2] = Role.IGNORED
    # The runs overlap, and should not outweigh the record.
    own.roles[np.arange(own.roles.size).reshape(own.roles.shape) % 3 > 0] = Role.IGNORED
    own = own.map(lambda a: np.pad(a, [(0, 0), (_REST_STEPS, 0), (0, 0)][: a.ndim]))
    own.inputs[:, :_REST_STEPS] = rest
    return objective._replace(windows=[*objective.windows, own._replace(firsts=())])


def _firsts(data: Dataset, skipped: int, span: int) -> np.ndarray:
    """Rows among the first `span` of the longest series."""
    shares = golden_sequence(skipped, _RUNS)
    return data.starts[data.lengths.argmax()] + (span * shares).astype(int)
