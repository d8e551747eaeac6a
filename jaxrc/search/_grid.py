"""The points of a sweep, and which of them can share a compiled program."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from .._memory import require_memory

# The argument that `build` always gets, and the other axes and columns of a result.
_RESERVED = ("key", "point", "seed", "penalty", "order", "score", "status")


class Column(NamedTuple):
    """What one name is at each point."""

    values: tuple[Any, ...]
    picks: Int[np.ndarray, " points"]

    @property
    def traced(self) -> bool:
        return all(isinstance(value, float) for value in self.values)


class Group(NamedTuple):
    """Points that differ only in floats."""

    points: Int[np.ndarray, " points"]
    fixed: dict[str, Any]
    floats: dict[str, Float[np.ndarray, " points"]]


class Grid:
    """A mapping of names to values, or a list of points. Points are counted in C order."""

    def __init__(self, grid: Any) -> None:
        self.columns: dict[str, Column]
        self.axes: dict[str, tuple[Any, ...]]
        if isinstance(grid, Mapping):
            self.axes = {name: _as_values(name, values) for name, values in grid.items()}
            shape = [len(values) for values in self.axes.values()]
            require_members(math.prod(shape))
            indices = np.indices(shape).reshape(len(shape), math.prod(shape))
            self.columns = dict(
                zip(self.axes, map(Column, self.axes.values(), indices), strict=True)
            )
        else:
            points = _as_points(grid)
            self.axes = {"point": tuple(range(len(points)))}
            self.columns = {name: _as_column(name, [p[name] for p in points]) for name in points[0]}

    def __len__(self) -> int:
        return math.prod(len(values) for values in self.axes.values())

    def point(self, number: int) -> dict[str, Any]:
        """The keywords that `build` gets."""
        return {name: values[picks[number]] for name, (values, picks) in self.columns.items()}

    def groups(self) -> Iterator[Group]:
        """One group for each combination of the values that are not traced."""
        floats = {n: np.array(c.values)[c.picks] for n, c in self.columns.items() if c.traced}
        fixed = [column.picks for column in self.columns.values() if not column.traced]
        kinds = np.column_stack([np.zeros(len(self), int), *fixed])
        labels = np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
        for label in range(labels.max() + 1):
            points = np.flatnonzero(labels == label)
            yield Group(
                points,
                {name: v for name, v in self.point(points[0]).items() if name not in floats},
                {name: values[points] for name, values in floats.items()},
            )


def require_members(count: int) -> None:
    """Refuse a sweep whose points, keys and scores cannot be held."""
    require_memory(
        128 * count, f"A sweep of {count:,} members", "thin out `grid`, or lower `seeds`"
    )


def _as_values(name: Any, values: Any) -> tuple[Any, ...]:
    """Python's own numbers in place of NumPy's and JAX's; all floats if one of them is."""
    if not isinstance(name, str) or name in _RESERVED:
        hint = {"penalty": "; pass `penalties`", "seed": "; pass `seeds`"}.get(name, "")
        raise ValueError(
            f"`grid` has the name {name!r}, expected a string other than {_RESERVED}{hint}."
        )
    values = np.asarray(values) if isinstance(values, jax.Array) else values
    unordered = isinstance(values, str | bytes | Mapping | set | frozenset)
    if unordered or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"`grid[{name!r}]` is {values!r}, expected a list of values to try.")
    values = [v.item() if getattr(v, "shape", None) == () else v for v in values]
    if not values:
        raise ValueError(f"`grid[{name!r}]` is empty, expected at least one value.")
    if {type(value) for value in values} == {int, float}:
        values = [float(value) for value in values]
    return tuple(values)


def _as_points(grid: Any) -> Sequence[Mapping[str, Any]]:
    if not isinstance(grid, Sequence) or not all(isinstance(point, Mapping) for point in grid):
        raise TypeError(
            "`grid` must map names to values, as {'leak': [0.5, 1.0]} does, or be a list of "
            f"points, such as [{{'leak': 0.5}}], but is a {type(grid).__name__} of neither kind."
        )
    if not grid:
        raise ValueError("`grid` is an empty list, expected at least one point.")
    for number, point in enumerate(grid):
        if set(point) != set(grid[0]):
            raise ValueError(
                f"`grid[{number}]` has the names {list(point)} and `grid[0]` {list(grid[0])}, "
                "expected the same in every point."
            )
    return grid


def _as_column(name: str, given: list[Any]) -> Column:
    column = Column(_as_values(name, given), np.arange(len(given)))
    if column.traced:
        return column
    # Points with equal values share a program. A value that cannot be hashed equals only itself.
    marks = [(type(v), v) if _hashable(v) else id(v) for v in column.values]
    firsts: dict[Any, int] = {}
    return Column(column.values, np.array([firsts.setdefault(m, i) for i, m in enumerate(marks)]))


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
