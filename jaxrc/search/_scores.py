"""Scores and statuses along named axes, as arrays, a table and a frame."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .._status import Status
from .._text import label
from ._grid import Grid

_SHOWN = 10


class Scores:
    """A score for each point, seed and column. Lower is better, and a failure is infinite.

    Attributes:
        axes: Each axis's name and values, in order: the grid's, then "seed", then the columns'.
        scores: A NumPy array with those axes.
        status: The same, of `Status` codes.
    """

    def __init__(
        self,
        grid: Grid,
        column: str,
        values: tuple[Any, ...],
        scores: Float[np.ndarray, "members columns"],
        status: Int[np.ndarray, "members columns"],
    ) -> None:
        self._grid, self._column = grid, column
        self.axes = grid.axes | {"seed": tuple(range(len(scores) // len(grid))), column: values}
        shape = [len(values) for values in self.axes.values()]
        self.scores, self.status = scores.reshape(shape), status.reshape(shape)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each score: its point, seed, column, score and status."""
        try:
            import pandas  # pyright: ignore[reportMissingImports]
        except ImportError:
            raise ImportError("`to_frame` needs pandas; run: pip install pandas") from None
        point, seed, column = np.indices(self._by_point().shape).reshape(3, -1)

        def pick(values: tuple[Any, ...], index: np.ndarray) -> Any:
            return (
                pandas.Series([label(v) if callable(v) else v for v in values])
                .take(index)
                .reset_index(drop=True)
            )

        columns = {"point": point} if "point" in self.axes else {}
        columns |= {n: pick(c.values, c.picks[point]) for n, c in self._grid.columns.items()}
        columns |= {"seed": seed, self._column: pick(self.axes[self._column], column)}
        names = {code.value: code.name for code in Status}
        status = pandas.Series(self.status.ravel()).map(names)
        return pandas.DataFrame(columns | {"score": self.scores.ravel(), "status": status})

    def table(self, rows: int | None = _SHOWN) -> str:
        """The best `rows` points, or all for `None`, with the mean of each column over seeds."""
        means = self._means()
        header = [f"{self._column} {label(value)}" for value in self.axes[self._column]]
        return self._table(header, lambda point, _: [f"{m:.4g}" for m in means[point]], rows)

    def __repr__(self) -> str:
        return self.table()

    def _by_point(self) -> Float[np.ndarray, "points seeds columns"]:
        return self.scores.reshape(len(self._grid), *self.scores.shape[-2:])

    def _means(self) -> Float[np.ndarray, "points columns"]:
        return self._by_point().mean(axis=1)

    def _ranking(self) -> tuple[Int[np.ndarray, " points"], Int[np.ndarray, " points"]]:
        """Points from the best, with each one's best column.

        Fewer failed seeds come first, and then the lower mean of the others.
        """
        scores = self._by_point()
        sound = np.isfinite(scores)
        means = np.where(sound, scores, 0).sum(1) / np.maximum(sound.sum(1), 1)
        ties = np.broadcast_to(self._preference(), means.shape)
        order = np.lexsort((ties.ravel(), means.ravel(), -sound.sum(1).ravel()))
        points, columns = np.divmod(order, sound.shape[2])
        firsts = np.sort(np.unique(points, return_index=True)[1])
        return points[firsts], columns[firsts]

    def _preference(self) -> Float[np.ndarray, " #columns"]:
        """Among equal scores, the column with the least of this wins."""
        return np.zeros(1)

    def _table(self, header: list[str], cells: Any, rows: int | None) -> str:
        ranked = list(zip(*self._ranking(), strict=True))
        shown = ranked if rows is None else ranked[: max(rows, 0)]
        lines = [[*map(label, self._grid.columns), *header]]
        lines += [[*map(label, self._grid.point(p).values()), *cells(p, c)] for p, c in shown]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.rjust, line, widths)) for line in lines]
        if len(shown) < len(ranked):
            text.append(f"... and {len(ranked) - len(shown):,} more points")
        if failed := int(np.isinf(self.scores).sum()):
            text.append(
                f"{failed:,} of {math.prod(self.scores.shape):,} scores failed; see .status"
            )
        return "\n".join(text)
