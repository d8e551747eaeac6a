"""From a file and the options to a model's inputs and targets."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._checks import check_values, warn_of_partial_rows
from .._frames import Spacing
from .._indexing import forward_filled
from .._text import count
from ..core import AbstractSystem, loop_order, schema_of, system_dtype
from ._columns import check_footer, find, is_empty, matches, name_of, numbers, usable
from ._reading import read_table, unused_options
from ._table import Dialect, Table
from ._time import check_times, describe_time, with_time

Series = Float[np.ndarray, "time channels"]


class Data(NamedTuple):
    """Columns of a file, row for row. Inputs have no gaps, and targets have NaN in theirs."""

    inputs: Series
    targets: Series | None
    input_names: tuple[str, ...]
    target_names: tuple[str, ...]
    ahead: bool
    """Whether the targets are predicted a row ahead, as they are if they are the first inputs."""
    named: bool
    """Whether the names are worth saving: the file has a header, or only a part of it is used."""
    columns: list[dict[str, Any]]
    """Each column's name, range and count of gaps, by which a user can see a misreading."""
    dropped: int
    """How many rows were left out for their gaps."""
    times: np.ndarray | None
    time_text: str | None
    """What the report says of them."""

    def pairs(self) -> tuple[Series, Series | None]:
        """Each row of the inputs, with the row that should be predicted from it."""
        if self.targets is None:
            return self.inputs, None
        # `gather` has warned of the rows that lack some targets, by their names.
        targets = np.where(np.isnan(self.targets).any(axis=1, keepdims=True), np.nan, self.targets)
        return (self.inputs[:-1], targets[1:]) if self.ahead else (self.inputs, targets)


def open_table(path: str, options: Namespace, history: Table | None = None) -> Table:
    table = read_table(path, Dialect(*(getattr(options, name) for name in Dialect._fields)))
    check_footer(table)
    return with_time(table, options, history)


def open_known(path: str, options: Namespace, history: Table) -> Table:
    """A second file, spelt as the first is. The sheet and the lines to skip are not shared."""
    unshared = "skip", "footer", "sheet", *unused_options(path)
    own = {name: Dialect._field_defaults[name] for name in unshared}
    try:
        return open_table(path, Namespace(**vars(options) | own), history)
    except ValueError as error:
        if "--skip" not in str(error) and "--footer" not in str(error):
            raise
        raise ValueError(
            f"{error} But --skip and --footer do not apply to --known: delete such lines there."
        ) from None


def for_fitting(table: Table, options: Namespace, dtype: np.dtype) -> Data:
    """Either list of columns stands in for the other, and every usable column for both."""
    check_times(table, Spacing.EVEN)
    inputs = find(table, options.inputs or (), "--inputs")
    targets = find(table, options.targets or (), "--targets") or inputs or usable(table)
    if not inputs or set(targets) <= set(inputs):
        inputs = targets + [place for place in inputs if place not in targets]
    return gather(table, inputs, targets, options.gaps, dtype)


def for_model(table: Table, options: Namespace, model: AbstractSystem, scored: bool = True) -> Data:
    """The columns that a saved model takes, and if `scored` any that hold its targets."""
    check_times(table, schema_of(model).spacing)
    input_names, output_names = (getattr(model, f"{s}_names", None) for s in ("input", "output"))
    if options.inputs:
        inputs = in_order(table, options.inputs, input_names, "--inputs")
    else:
        inputs = by_names(table, input_names, model.input_size)
    require_columns(table, inputs, model.input_size, "input", "--inputs")
    targets = []
    if scored and options.targets:
        targets = in_order(table, options.targets, output_names, "--targets")
        require_columns(table, targets, model.output_size, "output", "--targets")
    elif scored and is_forecaster(model):
        targets = [inputs[place] for place in fed_places(model)]
    elif scored:
        found = [matches(table, name) for name in output_names or ()]
        if all(len(own) == 1 and not is_empty(table.columns[own[0]]) for own in found):
            targets = [own[0] for own in found]
            targets = [] if set(targets) & set(inputs) else targets
    return gather(table, inputs, targets, options.gaps, system_dtype(model), is_forecaster(model))


def in_order(table: Table, given: list[str], names: Sequence[str] | None, option: str) -> list[int]:
    """The columns that an option gives. One that has a name of the model's takes that place."""
    places = find(table, given, option)
    if names is None or len(names) != len(places):
        return places
    own = [found[0] if len(found := matches(table, name)) == 1 else None for name in names]
    rest = (place for place in places if place not in own)
    ordered = [place if place in places else next(rest, None) for place in own]
    if ordered == places or set(ordered) != set(places):
        return places
    # Numbers say where a column is in one file, not what it holds.
    listed = [part for name in [*given, *names] for part in name.split(",")]
    if any(part.isdigit() and part not in (table.header or ()) for part in listed):
        warnings.warn(
            f"{option} is taken in the order given, but the model's order is {list(names)}.",
            stacklevel=1,
        )
        return places
    return sorted(places, key=ordered.index)


def is_forecaster(model: AbstractSystem) -> bool | None:
    """Whether the model's outputs are among its inputs, or `None` without names to tell by."""
    inputs, outputs = getattr(model, "input_names", None), getattr(model, "output_names", None)
    return None if inputs is None or outputs is None else set(outputs) <= set(inputs)


def fed_places(model: AbstractSystem) -> list[int]:
    """The inputs that a closed loop feeds the outputs to."""
    return list((loop_order(model) or range(model.input_size))[: model.output_size])


def by_names(table: Table, names: Sequence[str] | None, size: int) -> list[int]:
    """The columns of a model's `names`. Where either side has no names, all of them in order."""
    if names is None:
        return usable(table)
    if table.header is None and not all(matches(table, name) for name in names):
        if len(places := usable(table)) == size > 1:
            warnings.warn(
                f"`{table.path}` has no header, so its columns are taken as {list(names)}.",
                stacklevel=1,
            )
        return places
    return find(table, names, "the model")


def require_columns(table: Table, places: list[int], size: int, what: str, option: str) -> None:
    if len(places) != size:
        raise ValueError(
            f"The model has {count(size, what)}, but `{table.path}` gives "
            f"{count(len(places), 'column')}. Name them in the model's order with {option}."
        )


def gather(
    table: Table,
    inputs: list[int],
    targets: list[int],
    gaps: str | None,
    dtype: np.dtype,
    ahead: bool | None = None,
) -> Data:
    """Read the columns at those places, and deal with the gaps in the inputs.

    `ahead` is whether the targets are predicted a row ahead, where a model already knows.
    """
    places = list(dict.fromkeys(inputs + targets))
    names = {place: name_of(table, place) for place in places}
    ahead = bool(targets) and (inputs[: len(targets)] == targets if ahead is None else ahead)
    if not ahead and (both := [names[place] for place in targets if place in inputs]):
        raise ValueError(
            f"{both[0]!r} is among both the inputs and the targets. To forecast the next row, "
            "every target must be an input, and come first; to predict the same row, none may be."
        )
    values, columns = read_columns(table, places, dtype)
    rows, kept = len(values), _kept_rows(table, values[:, : len(inputs)], columns, gaps)
    values = values[kept]
    wanted = values[:, [places.index(place) for place in targets]]
    warn_of_partial_rows(wanted, [names[place] for place in targets], few=True)
    whole = inputs == targets == list(range(len(table.columns)))
    return Data(
        forward_filled(values[:, : len(inputs)]),
        wanted if targets else None,
        tuple(names[place] for place in inputs),
        tuple(names[place] for place in targets),
        ahead,
        table.header is not None or not whole,
        columns,
        rows - len(values),
        table.time.values[kept] if table.time and len(table.time.values) == rows else None,
        describe_time(table),
    )


def read_columns(
    table: Table, places: list[int], dtype: np.dtype
) -> tuple[Series, list[dict[str, Any]]]:
    """Their numbers, with NaN in the gaps, and each one's name, range and count of gaps."""
    names = {place: name_of(table, place) for place in places}
    if len(set(names.values())) < len(names):
        find(table, names.values(), "the command")
    if len(lengths := {len(table.columns[place]): names[place] for place in places}) > 1:
        (rows, name), (others, other), *_ = lengths.items()
        raise ValueError(
            f"`{table.path}` has {rows} values of {name!r} and {others} of {other!r}; name "
            "variables of one length with --inputs and --targets."
        )
    values = np.stack([numbers(table, place) for place in places], axis=1)
    check_values(table.path, values, dtype, missing=True)
    return values, [_describe(table, *pair) for pair in zip(names.values(), values.T, strict=True)]


def _describe(table: Table, name: str, values: Float[np.ndarray, " time"]) -> dict[str, Any]:
    if not len(known := values[~np.isnan(values)]):
        raise ValueError(f"The column {name!r} of `{table.path}` has no values.")
    missing = len(values) - len(known)
    return {"name": name, "least": known.min(), "most": known.max(), "missing": missing}


def _kept_rows(
    table: Table, inputs: Series, columns: list[dict[str, Any]], gaps: str | None
) -> Any:
    absent = np.isnan(inputs)
    if not absent.any() or gaps == "hold":
        return slice(None)
    if gaps is None or absent.any(axis=1).all():
        row, place = np.argwhere(absent)[0]
        raise ValueError(
            f"The column {columns[place]['name']!r} of `{table.path}` has no value in "
            f"{count(columns[place]['missing'], 'row')}, from data row {row + 1}. Pass --gaps hold "
            f"to repeat the last value{', --gaps drop to leave such rows out' * (gaps is None)}, "
            "or name other columns with --inputs and --targets."
        )
    return ~absent.any(axis=1)
