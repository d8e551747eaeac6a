"""The rows that members are fitted on, and those that they are scored on."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from .._checks import as_dtype, as_size
from .._frames import Order, Schema
from .._padding import padded_size
from .._platform import choices
from ..core import Dataset, as_dataset

_FEW_ROWS = 256
# On fewer validation rows than this, the best of hundreds of networks owes much to luck.
_FEW_HELD_ROWS, _FEWEST_IN_BLOCK, _MOST_BLOCKS = 200, 4, 5


class SweepData(NamedTuple):
    """A split, in NumPy arrays. For whole sequences, targets have a row for each."""

    training: Dataset
    held: Dataset
    """The rows that are run for validation, which may include a washout or earlier rows."""
    scored: Bool[np.ndarray, " rows"]
    """Those of them that count, missing targets included."""
    continues: bool
    """Whether `held` goes on from the state that `training` ends in."""
    washout: int
    order: Order = None
    """That of a closed loop's channels, by their names."""

    def capacity(self, rows: int) -> int:
        """The padded size of so many validation rows, which tends to change with the training's."""
        return capacity(max(rows, capacity(len(self.training.inputs)) // 4))


def capacity(rows: int) -> int:
    """The padded size of so many rows. An accelerator runs the padding, so it gets less."""
    return padded_size(rows, _FEW_ROWS, 8 if choices().counted else 1)


def split_data(
    inputs: Any,
    targets: Any,
    validation: Any,
    washout: int,
    input_size: int,
    dtype: np.dtype,
    schema: Schema,
) -> SweepData:
    """Check the data, and hold out a trailing fraction of each series or a pair of its own."""

    def read(inputs: Any, targets: Any) -> Dataset:
        return as_dataset(inputs, targets, input_size, washout, dtype, schema)

    training, held, scored, overlaps = (whole := read(inputs, targets)).split(
        validation, washout, read
    )
    if overlaps:
        kept = np.add.reduceat(~scored, whole.starts, dtype=int)
        for short in np.flatnonzero(kept <= washout)[:1]:
            length = whole.lengths[short]
            raise ValueError(
                f"Of a series' {length} rows, `validation` takes {length - kept[short]} and "
                f"`washout` {washout}, which leaves none to fit."
            )
    rest = washout, schema.order
    if overlaps and whole.position is None:
        return _checked(SweepData(training, held.rows(scored), scored[scored], True, *rest))
    return _checked(SweepData(training, held, scored, False, *rest))


def block_splits(inputs: Any, targets: Any, channels: int, washout: int, share: float) -> list[Any]:
    """Inputs, targets and a validation pair for each block, if a `share` of the rows is too few.

    A block is a consecutive share of every series, from its end, and all other rows are fitted.
    """
    layout = as_size("washout", washout, 0), as_dtype(None), Schema().filled(inputs, targets)
    data = as_dataset(inputs, targets, channels, *layout)
    if share * data.used.sum() >= _FEW_HELD_ROWS:
        return []
    counts = np.repeat(np.add.reduceat(data.used, data.starts, dtype=int), data.lengths)
    later = np.repeat(data.used.cumsum()[data.starts + data.lengths - 1], data.lengths)
    block = (later - data.used.cumsum() + 0.5) // (share * np.maximum(counts, 1))
    held = [data.used & (block == k) for k in range(min(int(1 / share + 1e-9), _MOST_BLOCKS))]
    # A block in which a target is constant has no normalised error.
    sound = [own.sum() >= _FEWEST_IN_BLOCK and np.ptp(data.targets[own], 0).all() for own in held]
    if len(held) < 2 or not all(sound):
        return []

    def only(chosen: np.ndarray) -> list[np.ndarray]:
        return np.split(np.where(chosen[:, None], data.targets, np.nan), data.starts[1:])

    series = np.split(data.inputs, data.starts[1:])
    return [(series, only(~own), (series, only(own))) for own in reversed(held)]


def present(data: Dataset) -> Bool[np.ndarray, " rows"]:
    """The rows whose target is not missing."""
    return np.isnan(data.targets).sum(axis=1) == 0


def _checked(data: SweepData) -> SweepData:
    if not data.training.used.any():
        raise ValueError("`targets` is NaN in every training row after the washout.")
    if (count := np.sum(present(data.held) & data.scored)) < 2:
        raise ValueError(
            f"`validation` leaves {count} rows with a target to score, expected at least 2."
        )
    return data
