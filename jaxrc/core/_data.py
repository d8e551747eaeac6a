"""The data set: series in any accepted form, checked and laid end to end."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._checks import (
    as_real,
    as_washout,
    check_values,
    is_traced,
    shape_series,
    warn_if_unresolved,
    warn_of_partial_rows,
)
from .._frames import Schema, Spacing, conform, times_of
from .._indexing import places_in_groups
from .._padding import namespace, pad_rows

_VALIDATION = "a fraction in (0, 1) or an (inputs, targets) pair"
_USUAL_STRETCH, _STRETCHES = 64, (4, 10)


class Dataset(NamedTuple):
    """Series laid end to end. Values that are known are NumPy arrays, and copies of the user's."""

    inputs: Float[Any, "rows inputs"]
    targets: Float[Any, "rows outputs"] | Any = None
    """As given: in the washout too, and NaN where missing."""
    weight: Float[Any, " rows"] | Any = None
    """Zero for the rows that are run but not used, such as a washout or a missing target."""
    position: Int[Any, " rows"] | None = None
    """Each row's position in its own series; `None` where there is only one series."""

    @property
    def positions(self) -> Int[Any, " rows"]:
        """Each row's position in its own series."""
        one = self.position is None
        return np.arange(len(self.inputs), dtype=np.int32) if one else self.position

    @property
    def starts(self) -> Int[np.ndarray, " series"]:
        """The first row of each series."""
        return np.flatnonzero(np.asarray(self.positions) == 0)

    @property
    def lengths(self) -> Int[np.ndarray, " series"]:
        return np.diff(self.starts, append=len(self.inputs))

    @property
    def used(self) -> Bool[Any, " rows"]:
        return self.weight > 0

    def rows(self, chosen: Any) -> "Dataset":
        """Some rows: whole series, or the beginnings of series."""
        return Dataset(*(None if part is None else part[chosen] for part in self))

    def only(self, chosen: Bool[Any, " rows"]) -> "Dataset":
        """The same rows, of which only the chosen keep their weight."""
        return self._replace(weight=namespace(self.weight, chosen).where(chosen, self.weight, 0))

    def padded(self, size: int) -> "Padded":
        """Filled up to `size` rows that repeat the last input, and have no target or weight."""
        fills = self.inputs[-1], np.nan, 0, 1
        parts = (a if a is None else pad_rows(a, size, b) for a, b in zip(self, fills, strict=True))
        return Padded(Dataset(*parts), np.int32(len(self.inputs)))

    def leading(self, share: float) -> Bool[np.ndarray, " rows"]:
        """The rows before the last `share` of each series."""
        lengths = self.lengths
        return self.positions < np.repeat(lengths - np.round(share * lengths), lengths)

    def stretches(self, share: float, shortest: int = 1) -> Bool[np.ndarray, " rows"]:
        """A `share` of the used rows, in stretches at even intervals, with any gaps among them.

        Of several such combs it takes the one that leaves the targets' variance most alike on both
        sides, and a finer one if a record is so uneven that none does. Stretches are of at least
        `shortest` rows, if the share has that many.
        """
        targets, used = self.targets[self.used], np.asarray(self.used)
        most = max(int(share * len(targets)) // max(shortest, 2), 1)
        usual = int(np.clip(share * len(targets) // _USUAL_STRETCH, *_STRETCHES))
        squares = (targets - targets.mean(0, dtype=np.float64)) ** 2

        def unevenness(held: np.ndarray) -> float:
            if held.all() or not held.any():
                return np.inf
            floor = 1e-9 * squares.mean(0) + np.finfo(float).tiny
            ratios = (squares[held].mean(0) + floor) / (squares[~held].mean(0) + floor)
            return float(np.abs(np.log(ratios)).max())

        for count in (usual, 4 * usual, 16 * usual):
            phase = (np.arange(len(targets)) + 0.5) * min(count, most) / len(targets) % 1
            firsts = np.linspace(1 - share, 0, 5, endpoint=False)
            held = min(((a <= phase) & (phase < a + share) for a in firsts), key=unevenness)
            if unevenness(held) < np.log(2):
                break
        last_used = np.maximum.accumulate(np.where(used, np.arange(len(used)), -1))
        inside = last_used >= np.arange(len(used)) - self.positions
        return inside & held[used.cumsum() - 1]

    def split(
        self,
        validation: Any,
        washout: int,
        read: Callable[[Any, Any], "Dataset"],
        stretch: int | None = None,
    ) -> "Split":
        """Hold out the last fraction of each series, or a pair that `read` checks.

        With the least length of a `stretch`, a fraction is spread through the data instead.
        """
        if not is_pair(validation) and stretch is not None:
            share = as_share(validation)
            held = self.stretches(share, stretch) if self.used.any() else self.used
            return Split(self.only(~held), self.only(held), held, True)
        if not is_pair(validation):
            early = self.leading(as_share(validation))
            return Split(self.rows(early), self.only(~early), ~early, True)
        with checking_pair():
            held = read(*validation)
        if held.targets.shape[1:] != self.targets.shape[1:]:
            raise ValueError(
                f"The targets of `validation` have {held.targets.shape[1]} channels and `targets` "
                f"{self.targets.shape[1]}, expected as many."
            )
        return Split(self, held, held.positions >= washout, False)

    def windows(
        self, length: int | None, stride: int | None = None
    ) -> tuple[Int[np.ndarray, " windows"], Int[np.ndarray, " windows"]]:
        """The first row of each window that holds a used row, and the end of its series' used rows.

        A window of `length` rows begins every `stride`, from a series' first used row. With no
        `length`, each series is one window.
        """
        firsts, ends, used = [], [], np.asarray(self.used)
        for start, count in zip(self.starts, self.lengths, strict=True):
            rows = start + np.flatnonzero(used[start : start + count])
            if not rows.size:
                continue
            own = np.array([start])
            if length is not None:
                own = np.arange(rows[0], rows[-1] + 1, stride or length)
                own = own[rows[np.searchsorted(rows, own)] < own + length]
            firsts.append(own)
            ends.append(np.full(len(own), rows[-1] + 1))
        return np.concatenate(firsts), np.concatenate(ends)


class Padded(NamedTuple):
    """A data set for a program that must not depend on its length."""

    data: Dataset
    length: Int[Any, ""]
    """How many of the rows are not padding."""


class Split(NamedTuple):
    training: Dataset
    validation: Dataset
    """Run from the start of each series; only its held-out rows have weight."""
    held: Bool[np.ndarray, " rows"]
    """The held-out rows of `validation`, including those whose target is missing."""
    overlaps: bool
    """Whether each validation series begins with the rows of a training series."""


def is_pair(validation: Any) -> bool:
    """Whether `validation` brings its own inputs and targets."""
    return isinstance(validation, tuple | list) and len(validation) == 2


@contextlib.contextmanager
def checking_pair() -> Iterator[None]:
    """Say that a fault in `inputs` or `targets` is in those of the pair."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In `validation`: {error}") from None


def as_share(validation: Any) -> float:
    """`validation`, if it is not a pair."""
    if isinstance(validation, tuple | list) or as_real("validation", validation).ndim:
        raise ValueError(f"`validation` must be {_VALIDATION}, but has {len(validation)} entries.")
    if not 0 < (share := float(validation)) < 1:
        raise ValueError(f"`validation` must be {_VALIDATION}, but holds {share}.")
    return share


def as_dataset(
    inputs: Any,
    targets: Any,
    input_size: int,
    washout: int,
    dtype: np.dtype,
    schema: Schema,
    name: str = "targets",
) -> Dataset:
    """One series, a stack or a list of series, with their targets, which messages call `name`."""
    schema = schema.filled(inputs, targets)
    # Dates that the two share are warned of once.
    apart = not np.array_equal(times_of(inputs), times_of(targets))  # pyright: ignore
    spacing = min(schema.spacing, Spacing.RISING) if apart else Spacing.ANY
    inputs = as_batch("inputs", conform("inputs", inputs, schema.inputs, schema.spacing))
    targets = as_batch(name, conform(name, targets, schema.outputs, spacing))
    if len(inputs) != len(targets):
        raise ValueError(
            f"`inputs` holds {len(inputs)} series and `{name}` {len(targets)}, expected as many. "
            "A stack is (batch, time, channels), and a ragged batch is a list of arrays."
        )
    lengths, others = _lengths("inputs", inputs, input_size), _lengths(name, targets, None)
    for i in np.flatnonzero(lengths != others)[:1]:
        at = f"[{i}]" if len(inputs) > 1 else ""
        hint = f"; pass `{name}{at}.T`" if targets[i].shape[1:] == (lengths[i],) else ""
        raise ValueError(
            f"`inputs{at}` has {lengths[i]} rows and `{name}{at}` {others[i]}, "
            f"expected as many{hint}."
        )
    data = _joined("inputs", inputs, lengths, washout, dtype)
    joined = join_series(name, targets, dtype, missing=True)
    warn_of_partial_rows(joined, schema.outputs)
    return data._replace(targets=joined).only(~namespace(joined).isnan(joined).any(1))


def as_unlabelled(
    name: str, inputs: Any, input_size: int, washout: int, dtype: np.dtype, schema: Schema
) -> Dataset:
    """One series, a stack or a list of series, without targets."""
    batch = as_batch(name, conform(name, inputs, schema.filled(inputs).inputs, schema.spacing))
    return _joined(name, batch, _lengths(name, batch, input_size), washout, dtype)


def positions_in(lengths: Int[np.ndarray, " series"]) -> Int[np.ndarray, " rows"] | None:
    """The `position` of a data set whose series have these lengths."""
    return None if len(lengths) == 1 else places_in_groups(lengths).astype(np.int32)


def _lengths(name: str, batch: Any, channels: int | None) -> Int[np.ndarray, " series"]:
    """The length of each series, once all are seen to have the same channels."""
    lengths = []
    # The series of a stack share their shapes, so the first speaks for all.
    for i in range(len(batch) if isinstance(batch, list) else 1):
        label = f"{name}[{i}]" if len(batch) > 1 else name
        rows, channels = shape_series(label, batch[i], channels).shape
        lengths.append(rows)
    return np.resize(lengths, len(batch))


def _joined(name: str, batch: Any, lengths: np.ndarray, washout: int, dtype: np.dtype) -> Dataset:
    for i in np.flatnonzero(lengths <= washout)[:1]:
        as_washout(washout, int(lengths[i]), f"rows of `{name}{f'[{i}]' * (len(batch) > 1)}`")
    data = Dataset(join_series(name, batch, dtype, missing=False), position=positions_in(lengths))
    return data._replace(weight=(data.positions >= washout).astype(dtype))


def is_listed(name: str, value: Any) -> bool:
    """Whether `value` is a list of series. Plain nested lists of numbers count as one array."""
    first = value[0] if isinstance(value, list | tuple) and value else None
    return getattr(first, "ndim", 0) > 0 or as_real(name, [] if first is None else first).ndim > 1


def as_batch(name: str, value: Any) -> Any:
    """A list of series or a stack."""
    if is_listed(name, value):
        batch = [_off_device(f"{name}[{i}]", series) for i, series in enumerate(value)]
        if len(batch) > 1 and all(series.shape == (1,) for series in batch):
            raise ValueError(
                f"`{name}` is a list of {len(batch)} arrays of one number, and each would count as "
                f"a series. For one series, pass np.stack({name})."
            )
        return batch
    array = _off_device(name, value)
    if array.ndim > 3 or (array.ndim == 3 and not len(array)):
        raise ValueError(
            f"`{name}` has shape {array.shape}, expected (time, channels) or "
            "(batch, time, channels) with at least one series."
        )
    return array if array.ndim == 3 else [array]


def _off_device(name: str, value: Any) -> Any:
    array = as_real(name, value)
    return namespace(array).asarray(array)


def join_series(
    name: str, batch: Any, dtype: np.dtype, *, missing: bool
) -> Float[Any, "rows channels"]:
    """The series of `as_batch` end to end, with their values checked. `missing` allows NaN."""
    if isinstance(batch, list):
        joined = namespace(batch).concatenate([s.reshape(len(s), -1) for s in batch])
    else:
        joined = batch.reshape(-1, batch.shape[-1])
    if not is_traced(batch):
        for i, series in enumerate(batch):
            label = f"{name}[{i}]" if len(batch) > 1 else name
            check_values(label, series.reshape(len(series), -1), dtype, missing=missing)
        warn_if_unresolved(name, joined, dtype)
    return joined.astype(dtype)
