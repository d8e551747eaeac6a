"""The picture that `--plot` draws."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._atomic import atomic_write
from ..reduction import Reduction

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
    from matplotlib.figure import Figure

    from .. import plot

    rows = slice(None)
    if history is None and len(predicted) > _MOST_ROWS:
        rows, title = slice(-_MOST_ROWS, None), f"{title}: the last {_MOST_ROWS} rows"
    if len(names) > _MOST_CHANNELS:
        title = f"{title}, in {_MOST_CHANNELS} of {len(names)} channels"
    channels = range(min(len(names), _MOST_CHANNELS))
    values = reduction is not None and reduction.singular_values is not None
    panels = len(channels) + values
    figure = Figure(figsize=(9, 0.6 + 2.4 * panels), layout="constrained")
    axes = figure.subplots(panels, squeeze=False)[:, 0]
    axes[0].set_title(title)
    for channel in channels:
        own = [None if a is None else a[rows, channel] for a in (predicted, truth, history)]
        plot.forecast(own[0], own[1], history=own[2], names=[names[channel]], ax=axes[channel])
    if values:
        plot.singular_values(reduction, ax=axes[-1])
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())
