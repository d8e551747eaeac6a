"""What all plots share: their axes, their numbers, and text that stays text."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .._checks import as_real, require_host
from .._text import label as one_line

# Keywords of a `Text`, without which a name such as "$US" or "x_1" would be read as TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1}
_MOST_IN_LEGEND = 12


def as_axes(ax: Axes | None) -> Axes:
    """`ax`, or a new figure's. Call it after all checks, so that an error leaves no figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one matplotlib Axes, but is a {type(ax).__name__}.")
    return ax


def as_curve(name: str, value: Any, source: str) -> Float[np.ndarray, " points"]:
    """`value` as a vector on the host. `source` is the call that gives one."""
    require_host("plot", "", value)
    if not np.iterable(value) or isinstance(value, str):
        raise TypeError(f"`{name}` is a {type(value).__name__}, expected what {source} returns.")
    curve = np.asarray(as_real(name, value), float)
    if curve.ndim != 1 or not len(curve):
        raise ValueError(f"`{name}` has shape {curve.shape}, expected a vector, as from {source}.")
    return curve


def count_along_x(ax: Axes, title: str) -> None:
    """Title a horizontal axis of whole numbers."""
    ax.set_xlabel(title)
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def log_along_y(ax: Axes, values: Any) -> None:
    """Use a logarithmic scale if any value shows on one. Zeros are then left out."""
    values = np.asarray(values)
    if (np.isfinite(values) & (values > 0)).any():
        ax.set_yscale("log", nonpositive="mask")


def spans_decades(values: np.ndarray) -> bool:
    """Whether the finite values are all positive, and far enough apart for a logarithmic scale."""
    sound = values[np.isfinite(values)]
    return bool(len(sound)) and 0 < sound.min() < sound.max() / 10


def name_line(line: Line2D, name: Any) -> None:
    """Give a line a name that `show_legend` shows as it is."""
    if name is not None:
        line.set_label(one_line(name))
        vars(line)["_jaxrc_named"] = True


def show_legend(ax: Axes, place: Any = "best") -> None:
    """A legend of all that has a name on the axes, unless it would hide the picture."""
    named = [line for line in ax.get_lines() if hasattr(line, "_jaxrc_named")]
    others = [artist for artist in ax.get_legend_handles_labels()[0] if artist not in named]
    if not 0 < len(named) + len(others) <= _MOST_IN_LEGEND:
        return
    # Names go in afterwards, since matplotlib drops those that start with an underscore.
    labels = ["name"] * len(named) + [str(artist.get_label()) for artist in others]
    legend = ax.legend([*named, *others], labels, loc=place)
    for line, text in zip(named, legend.get_texts(), strict=False):
        text.set(text=line.get_label(), **PLAIN)
