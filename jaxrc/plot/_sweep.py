"""The scores of a sweep as a heat map."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LogNorm, Normalize

from .._text import label as one_line
from ..search import Scores
from ._axes import PLAIN, as_axes, spans_decades

_MOST_TICKS = 12
_MARK: dict[str, Any] = {"linestyle": "", "markeredgecolor": "black"}


def sweep(
    result: Scores, x: str | None = None, y: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A sweep's scores over two of its axes, with a star on the best.

    A cell holds the mean over seeds, at the best values of the other axes, ranked as the sweep
    ranks them: fewer failed seeds come first. A cell has a cross if any score behind it failed,
    and is grey if all did.

    Args:
        result: What `jaxrc.sweep` or `Sweep.reduce` returns.
        x: A name in `result.axes`. `None` is the first that has several values, apart from "seed".
        y: Another; `None` is the next.
        ax: Where to draw; `None` makes a figure. The colour bar takes room from it.
    """
    if not isinstance(result, Scores):
        raise TypeError(
            f"`result` must be what jaxrc.sweep returns, but is a {type(result).__name__}."
        )
    x, y = _choose_axes(result, x, y)
    cells, failed, best = _cells(result, x, y)
    sound = cells[np.isfinite(cells)]
    norm = Normalize()
    if spans_decades(sound):
        # A member that nearly diverged would leave all others one colour.
        norm = LogNorm(sound.min(), min(sound.max(), 100 * np.quantile(sound, 0.5, method="lower")))

    ax, rows, columns = as_axes(ax), *cells.shape
    mesh = ax.pcolormesh(
        np.arange(columns + 1) - 0.5,
        np.arange(rows + 1) - 0.5,
        np.ma.masked_invalid(cells),
        cmap=matplotlib.colormaps["viridis_r"].with_extremes(bad="0.85"),
        norm=norm,
    )
    if len(sound):
        extend = "max" if sound.max() > mesh.norm.vmax else "neither"
        ax.figure.colorbar(mesh, ax=ax, label="Score (lower is better)", extend=extend)
        ax.plot(*best[::-1], marker="*", markersize=14, color="white", label="best", **_MARK)
    if failed.any():
        where = np.nonzero(failed)[::-1]
        ax.plot(*where, marker="X", markersize=8, color="tab:red", label="has failures", **_MARK)
    _title(ax.xaxis, x, result.axes[x])
    _title(ax.yaxis, y, result.axes[y])
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax


def _choose_axes(result: Scores, x: str | None, y: str | None) -> tuple[str, str]:
    for name, given in (("x", x), ("y", y)):
        if given is not None and given not in list(result.axes):
            raise ValueError(f"`{name}` is {given!r}, expected one of {list(result.axes)}.")
    if x is not None and x == y:
        raise ValueError(f"`x` and `y` are both {x!r}, expected two of {list(result.axes)}.")
    free = [name for name in result.axes if name not in (x, y)]
    free.sort(key=lambda name: (len(result.axes[name]) == 1, name == "seed"))
    return free.pop(0) if x is None else x, free.pop(0) if y is None else y


def _cells(result: Scores, x: str, y: str) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    """Each cell's score and whether a failure is behind it, as `(y, x)`, and the best cell."""
    names, sound = list(result.axes), np.isfinite(result.scores)
    seeds = () if "seed" in (x, y) else names.index("seed")
    lost = (~sound).sum(seeds, keepdims=True)
    means = np.ma.masked_invalid(result.scores).mean(seeds, keepdims=True).filled(np.inf)

    def by_cell(array: np.ndarray) -> np.ndarray:
        array = np.moveaxis(array, (names.index(y), names.index(x)), (0, 1))
        return array.reshape(*array.shape[:2], -1)

    ties = np.broadcast_to(result._preference(), means.shape)
    ties, means, lost = by_cell(ties), by_cell(means), by_cell(lost)
    cells = np.where(lost == lost.min(2, keepdims=True), means, np.inf).min(2)
    first = np.lexsort((ties.ravel(), means.ravel(), lost.ravel()))[0]
    return cells, lost.max(2) > 0, np.unravel_index(first, means.shape)[:2]


def _title(axis: Axis, name: str, values: tuple[Any, ...]) -> None:
    places = range(0, len(values), -(-len(values) // _MOST_TICKS))
    texts = [one_line(values[place]) for place in places]
    crowded = isinstance(axis, XAxis) and len(texts) * max(map(len, texts)) > 40
    slant = {"rotation": 45, "horizontalalignment": "right"} if crowded else {}
    axis.set_ticks(places, texts, **PLAIN, **slant)
    axis.set_label_text(one_line(name), **PLAIN)
