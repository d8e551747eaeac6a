"""The picture that `--plot` draws."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._atomic import atomic_write
from ..reduction import Reduction
from ._panel import Panel

_FORMATS = (".png", ".svg", ".pdf")
_MOST_CHANNELS = 6
_MOST_ROWS = 300


def check(path: str) -> None:
    """Raise now, not after the work, if no picture could be drawn."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"--plot {path} must end in one of {', '.join(_FORMATS)}.")
    from .. import plot  # noqa: F401


def draw(
    path: str,
    title: str,
    predicted: Any,
    truth: Any,
    names: Sequence[str],
    reduction: Reduction | None = None,
    history: Any = None,
) -> None:
    """A panel for each of the first channels, and one for the singular values of a reduction."""
    from .. import plot

    rows = slice(None)
    if history is None and len(predicted) > _MOST_ROWS:
        rows, title = slice(-_MOST_ROWS, None), f"{title}: the last {_MOST_ROWS} rows"
    if len(names) > _MOST_CHANNELS:
        title = f"{title}, in {_MOST_CHANNELS} of {len(names)} channels"
    channels = range(min(len(names), _MOST_CHANNELS))
    values = reduction is not None and reduction.singular_values is not None
    with _axes(path, title, len(channels) + values) as axes:
        for channel in channels:
            own = [None if a is None else a[rows, channel] for a in (predicted, truth, history)]
            plot.forecast(own[0], own[1], history=own[2], names=[names[channel]], ax=axes[channel])
        if values:
            plot.singular_values(reduction, ax=axes[-1])


def draw_forecasts(
    path: str, title: str, names: Sequence[str], panel: Panel, found: Sequence[Sequence[Any]]
) -> None:
    """The first channels of the first series. `found` holds the forecasts, and then any bounds."""
    from .. import plot

    lines = list(itertools.product(enumerate(panel), enumerate(names)))
    if len(lines) > _MOST_CHANNELS:
        title = f"{title}: {_MOST_CHANNELS} of {len(lines):,} lines"
    with _axes(path, title, len(lines[:_MOST_CHANNELS])) as axes:
        for ax, ((place, series), (channel, name)) in zip(axes, lines, strict=False):
            parts = panel[series].dated(), *(part[place] for part in found)
            history, middle, *bounds = (getattr(own, "iloc", own)[:, channel] for own in parts)
            shown = {"history": history[-max(4 * len(middle), 48) :], "ax": ax}
            label = f"{series}: {name}" if series else name
            plot.forecast(middle, interval=tuple(bounds) or None, names=[label], **shown)


@contextlib.contextmanager
def _axes(path: str, title: str, count: int) -> Iterator[Any]:
    """A column of axes, which is then saved."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.6 + 2.4 * count), layout="constrained")
    axes = figure.subplots(count, squeeze=False)[:, 0]
    axes[0].set_title(title)
    yield axes
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())
