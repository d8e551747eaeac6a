"""The names and dates that come with data. Frames are known by their attributes, not by import."""

import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from ._checks import as_real, warn
from ._times import fault_in

Names = tuple[str, ...] | None
Order = tuple[int, ...] | None
"""The input channels that a model's outputs are fed to, and then the rest; `None` if in order."""


class Spacing(enum.IntEnum):
    """What a system assumes of the times of its rows."""

    ANY = 0
    RISING = 1
    EVEN = 2


class Schema(NamedTuple):
    """What the names and dates of data are checked against."""

    inputs: Names = None
    outputs: Names = None
    spacing: Spacing = Spacing.EVEN

    def filled(self, inputs: Any, targets: Any = None) -> "Schema":
        """With the data's own names where it has none."""
        names = self.inputs or names_of(inputs), self.outputs or names_of(targets)
        return Schema(*names, self.spacing)

    @property
    def order(self) -> Order:
        inputs, outputs = self.inputs or (), self.outputs or ()
        if inputs[: len(outputs)] == outputs or not set(outputs) <= set(inputs):
            return None
        return tuple(map(inputs.index, (*outputs, *(n for n in inputs if n not in outputs))))

    def check_loop(self) -> None:
        """Warn if the names do not tell which inputs the outputs are fed to."""
        if self.inputs and self.outputs and not set(self.outputs) <= set(self.inputs):
            warn(
                f"The outputs {_shown(self.outputs)} are not all among the inputs "
                f"{_shown(self.inputs)}, so the loop feeds them to "
                f"{_shown(self.inputs[: len(self.outputs)])}. If that is meant, give the targets "
                "those names, or call `with_names`."
            )


def names_of(value: Any) -> Names:
    """The column names of a frame, or of a list's first. pandas' default numbers are no names."""
    if isinstance(value, list | tuple):
        found = [names for names in map(_columns, value) if names]
        # Single columns are often named after their series, and have no order to confuse.
        several = len(set(found)) > 1 and len(found[0]) == 1
        return None if several or not found else found[0]
    return _columns(value)


def _columns(value: Any) -> Names:
    if hasattr(type(value), "columns"):
        return _as_names(value.columns)
    # Other libraries' arrays have names too, such as a path in a file.
    series = hasattr(value, "to_frame") and getattr(value, "ndim", 1) == 1
    return (value.name,) if series and isinstance(value.name, str) and value.name else None


def _as_names(labels: Any) -> Names:
    labels = list(labels)
    if not all(isinstance(label, str | int | np.integer | tuple) for label in labels):
        return None
    names = tuple(map(str, labels))
    return names if len(set(names)) == len(names) and labels != [*range(len(labels))] else None


def times_of(value: Any) -> np.ndarray | None:
    """The dates or durations in a pandas object's index. Those with a time zone come in UTC."""
    index = getattr(value, "index", None)
    kind = getattr(index, "inferred_type", None)
    if index is None or kind not in ("datetime64", "timedelta64", "period", "date"):
        return None
    index = index if getattr(index, "tz", None) is None else index.tz_convert(None)
    times = (index.to_timestamp() if kind == "period" else index).values
    return times.astype("datetime64[D]") if kind == "date" else times


def conform(name: str, value: Any, names: Names, spacing: Spacing = Spacing.ANY) -> Any:
    """One series or a list, with each frame's dates checked and its columns in the given order.

    Of a list, only the first fault of each kind is warned of.
    """
    if isinstance(value, np.ndarray | jax.Array):
        return value
    listed = isinstance(value, list | tuple) and any(hasattr(x, "to_numpy") for x in value)
    labelled = [(f"{name}[{i}]", x) for i, x in enumerate(value)] if listed else [(name, value)]
    any(_warn_if_renamed(label, _columns(series), names) for label, series in labelled)
    any(check_times(label, series, spacing) for label, series in labelled)
    ordered = [_ordered(label, series, _columns(series), names) for label, series in labelled]
    return ordered if listed else ordered[0]


def as_row(name: str, value: Any, names: Names) -> Any:
    """The input of one step. A row of a frame holds its names in its index."""
    own = _as_names(value.index) if hasattr(getattr(value, "index", None), "dtype") else None
    _warn_if_renamed(name, own, names)
    return as_real(name, _ordered(name, value, own, names))


def check_times(name: str, value: Any, spacing: Spacing) -> bool:
    """Warn, and say so, if a frame's dates are not spaced like this."""
    if spacing == Spacing.ANY or (times := times_of(value)) is None:
        return False
    # An index with a frequency follows a calendar of its own, such as one with holidays.
    calendar = getattr(value.index, "freq", None) is not None and times.size > 0
    calendar = calendar and value.index.inferred_type != "period"
    if fault := fault_in(times, spacing == Spacing.EVEN and not calendar):
        warn(
            f"The dates of `{name}` {fault}. Rows are taken as steps, in the order given: sort "
            f"them and fill any gaps, or pass `{name}.reset_index(drop=True)` if that is meant."
        )
    return bool(fault)


def warn_if_reordered(name: str, own: Names, other: str, names: Names) -> None:
    """For two parts of a system, which are joined by position."""
    if own and names and own != names and set(own) == set(names):
        warn(
            f"`{name}` has the channels {_shown(own)} and `{other}` {_shown(names)}, but they are "
            "joined by position; fit both with the columns in one order."
        )


def _warn_if_renamed(name: str, own: Names, names: Names) -> bool:
    if not own or not names or len(own) != len(names) or set(own) == set(names):
        return False
    warn(
        f"`{name}` has the columns {_shown(own)}, expected {_shown(names)}. They are taken in the "
        f"order given; rename them, or pass `{name}.to_numpy()` if that is meant."
    )
    return True


def _ordered(name: str, value: Any, own: Names, names: Names) -> Any:
    if not own or not names or own == names or set(own) != set(names):
        return value
    return as_real(name, value)[..., [own.index(wanted) for wanted in names]]


def _shown(names: tuple[str, ...]) -> str:
    return f"{list(names)!r:.200}"
