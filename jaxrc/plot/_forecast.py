"""A forecast beside the truth."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from .._checks import as_names, as_real, require_host, shape_series
from .._frames import names_of, times_of
from .._text import label as one_line
from ._axes import GUIDE, PLAIN, as_axes, count_along_x, name_line, show_legend

# With more channels the colours repeat, and a legend could not tell them apart.
_COLOURS = 10
_BAND: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}


def forecast(
    predicted: Any,
    truth: Any = None,
    *,
    history: Any = None,
    interval: tuple[Any, Any] | None = None,
    names: Iterable[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forecast or any prediction as thin lines, over the truth as broad, pale ones.

    Each channel has a colour. NaN and infinity leave gaps, and a forecast that diverges leaves
    the picture, which keeps to the scale of the truth and the history.

    Args:
        predicted: `(steps, channels)`, drawn from step 0, or at its dates if it and any
            `history` are dated pandas objects.
        truth: The same shape.
        history: The rows before step 0. Channels beyond those of `predicted` are not drawn, so the
            `history` of `jaxrc.forecast` will do.
        interval: A lower and an upper bound, as from a forecaster's `interval`, drawn as a band.
        names: One for each channel of `predicted`, such as a model's `output_names`. `None` takes
            the names of its columns, if it has any.
        ax: Where to draw; `None` makes a figure.
    """
    own, dates = names_of(predicted), (_dates(predicted), _dates(history))
    if own and len(own) > 1:
        truth, history = (_by_name(own, frame) for frame in (truth, history))
    predicted = _as_rows("predicted", predicted)
    steps, channels = predicted.shape
    bounds = _as_bounds(interval, predicted.shape)
    if truth is not None and (truth := _as_rows("truth", truth, channels)).shape[0] != steps:
        raise ValueError(
            f"`truth` has {len(truth)} rows and `predicted` {steps}, expected as many; "
            "use NaN where the truth is not known."
        )
    if history is not None and (history := _as_rows("history", history)).shape[1] < channels:
        raise ValueError(
            f"`history` has {history.shape[1]} channels, expected at least the {channels} "
            "of `predicted`."
        )
    titles = own if names is None else as_names("names", names, channels)
    dated = dates[0] is not None and (history is None or dates[1] is not None)
    past = np.arange(0 if history is None else -len(history), 0)
    ahead, past = dates if dated else (np.arange(steps), past)

    ax = as_axes(ax)
    lines = ax.plot(ahead, predicted, linewidth=1.2)
    behind = [] if history is None else [(past, history)]
    behind += [] if truth is None else [(ahead, truth)]
    pale: dict[str, Any] = {"linewidth": 3.5, "alpha": 0.3, "zorder": 1.9}
    for channel, line in enumerate(lines):
        line.set(**_lone_points(predicted[:, channel], "."))
        if bounds:
            low, high = (bound[:, channel] for bound in bounds)
            ax.fill_between(ahead, low, high, color=line.get_color(), **_BAND)
        for times, rows in behind:
            marks = _lone_points(rows[:, channel], "o")
            ax.plot(times, rows[:, channel], color=line.get_color(), **pale, **marks)
    if history is not None:
        ax.axvline(past[-1] + (ahead[0] - past[-1]) / 2, **GUIDE)
    if behind:
        _keep_in_view(ax, np.concatenate([rows[:, :channels] for _, rows in behind]), predicted)
    if dated:
        ax.xaxis.set_major_formatter(
            ConciseDateFormatter(ax.xaxis.get_major_locator(), ahead[0].tzinfo)
        )
    else:
        count_along_x(ax, "Step")

    colour = "0.2"
    if channels == 1:
        colour = lines[0].get_color()
        if titles:
            ax.set_ylabel(one_line(titles[0]), **PLAIN)
    elif channels <= _COLOURS:
        for channel, line in enumerate(lines):
            name_line(line, titles[channel] if titles else f"channel {channel}")
    if behind:
        ax.plot([], [], color=colour, linewidth=1.2, label="predicted")
        ax.plot([], [], color=colour, label="history" if truth is None else "truth", **pale)
    if bounds:
        ax.fill_between([], [], color=colour, label="interval", **_BAND)
    # A search for the best place would visit every point of a long series.
    show_legend(ax, "upper left")
    return ax


def _as_rows(name: str, value: Any, channels: int | None = None) -> Float[np.ndarray, "time _"]:
    require_host("plot", "", value)
    rows = np.asarray(shape_series(name, value, channels), float)
    # Near the largest float, matplotlib's own sums overflow.
    return np.where(np.abs(rows) < 1e300, rows, np.nan)


def _as_bounds(interval: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    if interval is None:
        return []
    pair = isinstance(interval, tuple | list) and len(interval) == 2
    bounds = [_as_rows("interval", bound) for bound in interval] if pair else []
    if [bound.shape for bound in bounds] != [shape, shape]:
        raise ValueError(f"`interval` must be a lower and an upper bound, each of shape {shape}.")
    return bounds


def _dates(value: Any) -> Any:
    """Those of a pandas object, as Python's, which keep their time zone."""
    if (times := times_of(value)) is None or times.dtype.kind != "M":
        return None
    zoned = getattr(value.index, "tz", None) is not None
    return value.index.to_pydatetime() if zoned else times.astype("datetime64[us]").astype(object)


def _by_name(names: tuple[str, ...], frame: Any) -> Any:
    """These columns of a frame that has them all; anything else as it is."""
    if not set(names) <= set(own := names_of(frame) or ()):
        return frame
    return as_real("history", frame)[:, [own.index(name) for name in names]]


def _lone_points(values: Float[np.ndarray, " time"], marker: str) -> dict[str, Any]:
    """Markers for the values between two gaps, which a line would not show."""
    absent = np.pad(np.isnan(values), 1, constant_values=True)
    lone = absent[:-2] & ~absent[1:-1] & absent[2:]
    return {"marker": marker, "markevery": lone} if lone.any() else {}


def _keep_in_view(ax: Axes, known: np.ndarray, predicted: np.ndarray) -> None:
    low, high = np.nanmin(known, initial=np.inf), np.nanmax(known, initial=-np.inf)
    reach = high - low or max(abs(high), 1.0)
    if reach > 0 and (np.abs(predicted - (low + high) / 2) > 100 * reach).any():
        ax.set_ylim(low - reach, high + reach)
