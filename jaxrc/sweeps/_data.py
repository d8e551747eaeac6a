"""The rows that members are fitted on, and those that they are scored on."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ..training._series import Timeline, as_timeline, series_lengths
from ..training._validation import as_held_share, checking_pair, is_pair


class Data(NamedTuple):
    """Both timelines hold NumPy arrays. For whole sequences, targets have a row for each."""

    training: Timeline
    held: Timeline
    """The rows that are run for validation, which may include a washout or earlier rows."""
    scored: Bool[np.ndarray, " rows"]
    """Those of them that count, missing targets included."""
    continues: bool
    """Whether `held` goes on from the state that `training` ends in."""
    washout: int


def split_data(
    inputs: Any, targets: Any, validation: Any, washout: int, input_size: int, dtype: np.dtype
) -> Data:
    """Check the data, and hold out a trailing fraction of each series or a pair of its own."""
    whole = _on_host(as_timeline(inputs, targets, input_size, washout, dtype))
    if is_pair(validation):
        with checking_pair():
            held = _on_host(as_timeline(validation[0], validation[1], input_size, washout, dtype))
        if held.targets.shape[1] != whole.targets.shape[1]:
            raise ValueError(
                f"The targets of `validation` have {held.targets.shape[1]} channels and `targets` "
                f"{whole.targets.shape[1]}, expected as many."
            )
        return _checked(Data(whole, held, positions(held) >= washout, False, washout))

    position = positions(whole)
    lengths = series_lengths(position)
    kept = lengths - np.round(as_held_share(validation) * lengths).astype(int)
    if (short := np.flatnonzero(kept <= washout)).size:
        length = lengths[short[0]]
        raise ValueError(
            f"Of a series' {length} rows, `validation` takes {length - kept[short[0]]} and "
            f"`washout` {washout}, which leaves none to fit."
        )
    early = position < np.repeat(kept, lengths)
    if whole.position is not None:
        return _checked(Data(_rows(whole, early), whole, ~early, False, washout))
    late = _rows(whole, ~early)
    return _checked(Data(_rows(whole, early), late, np.ones(len(late.inputs), bool), True, washout))


def positions(timeline: Timeline) -> Int[np.ndarray, " rows"]:
    """Each row's position in its own series."""
    given = timeline.position
    return np.arange(len(timeline.inputs)) if given is None else np.asarray(given)


def present(timeline: Timeline) -> Bool[np.ndarray, " rows"]:
    """The rows whose target is not missing."""
    return np.isnan(timeline.targets).sum(axis=1) == 0


def _on_host(timeline: Timeline) -> Timeline:
    return _rows(timeline, slice(None))


def _rows(timeline: Timeline, chosen: Any) -> Timeline:
    parts: list[Any] = [None if part is None else np.asarray(part)[chosen] for part in timeline]
    return Timeline(*parts)


def _checked(data: Data) -> Data:
    if not (present(data.training) & (positions(data.training) >= data.washout)).any():
        raise ValueError("`targets` is NaN in every training row after the washout.")
    if (count := np.sum(present(data.held) & data.scored)) < 2:
        raise ValueError(
            f"`validation` leaves {count} rows with a target to score, expected at least 2."
        )
    return data
