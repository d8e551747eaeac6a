"""What a reduction keeps, and what it costs."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from .._checks import as_size, require_host
from .._text import count
from .._text import label as one_line
from ..analysis import hankel_singular_values, reservoir_of
from ..core import AbstractSystem
from ..families import ESN
from ..reduction import Reduction
from ..search import Scores
from ._axes import (
    GUIDE,
    as_axes,
    as_curve,
    count_along_x,
    log_along_y,
    name_line,
    show_legend,
    spans_decades,
)

_MOST_POINTS = 5


def singular_values(
    source: Any, *, order: int | None = None, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Hankel singular values on a logarithmic scale, with the cut after those that are kept.

    Args:
        source: A `Reduction`, a system that `hankel_singular_values` takes, or the values.
        order: How many are kept. `None` is a reduction's own size, and otherwise no cut.
        label: The curve's name in the legend.
        ax: Where to draw; `None` makes a figure.
    """
    require_host("plot", "", source)
    order = None if order is None else as_size("order", order, 0)
    if isinstance(source, Reduction):
        # Without coordinates, it is the original that came back.
        if order is None and source._coordinates is not None:
            order = source.model.state_size
        source = source.singular_values
    elif isinstance(source, AbstractSystem):
        source = hankel_singular_values(source)
    values = as_curve("source", source, "jaxrc.hankel_singular_values(system)")

    ax = as_axes(ax)
    (line,) = ax.plot(np.arange(1, len(values) + 1), values, marker=".", markersize=4)
    name_line(line, label)
    if order is not None:
        ax.axvline(order + 0.5, **GUIDE, label=f"{count(order, 'state')} kept")
    log_along_y(ax, values)
    count_along_x(ax, "State")
    ax.set_ylabel("Hankel singular value")
    show_legend(ax)
    return ax


def error_against_size(
    source: Any,
    *,
    size: Literal["states", "neurons"] = "states",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How the error falls as a reduced model grows. A cross at the top marks a failure.

    Args:
        source: One of three things. A `Reduction` or a list of them gives the measured errors and
            the baseline; with a `horizon` the valid times; and if nothing was measured, the proved
            bounds. The result of `Sweep.reduce` gives each of its best 5 points as the mean over
            seeds, within their range. A dictionary from sizes to errors gives those.
        size: What is counted. Only reduced networks have neurons.
        label: The curve's name in the legend. For a sweep, it precedes each point's.
        ax: Where to draw; `None` makes a figure.
    """
    if size not in ("states", "neurons"):
        raise ValueError(f'`size` must be "states" or "neurons", but is {size!r}.')
    title, baseline = "Error", None
    if isinstance(source, Scores):
        title, curves = "Score", _from_sweep(source, size, label)
        if len(curves) < len(source._grid):
            title += f", for the best {len(curves)} of {len(source._grid):,} points"
    elif isinstance(source, Mapping):
        sizes = [as_size("source", key, 0) for key in source]
        errors = as_curve("source", list(source.values()), "{8: 0.1, 16: 0.02}.values()")
        curves = [(label, sizes, errors[None])]
    else:
        reductions = _as_reductions(source)
        title, errors, baseline = _measure(reductions)
        curves = [(label, [_size(r.model, size) for r in reductions], errors[None])]

    ax = as_axes(ax)
    for name, sizes, errors in curves:
        _draw(ax, name, np.sort(sizes), errors[:, np.argsort(sizes, kind="stable")])
    if baseline:
        ax.axhline(baseline, **GUIDE, label="full model")
    if spans_decades(np.concatenate([errors.ravel() for *_, errors in curves])):
        ax.set_yscale("log")
    count_along_x(ax, size.capitalize())
    ax.set_ylabel(title)
    show_legend(ax)
    return ax


def _draw(ax: Axes, name: str | None, sizes: np.ndarray, errors: np.ndarray) -> None:
    """The mean and the range of the rows of `errors` that did not fail."""
    sound = np.ma.masked_invalid(errors)
    (line,) = ax.plot(sizes, sound.mean(0).filled(np.nan), marker="o", markersize=4)
    name_line(line, name)
    if len(errors) > 1:
        low, high = sound.min(0).filled(np.nan), sound.max(0).filled(np.nan)
        ax.fill_between(sizes, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    if len(failed := sizes[~np.isfinite(errors).all(0)]):
        ax.update_datalim(np.column_stack([failed, failed]), updatey=False)
        top = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        (crosses,) = ax.plot(failed, np.ones(len(failed)), "x", color=line.get_color(), **top)
        if "failed" not in ax.get_legend_handles_labels()[1]:
            crosses.set_label("failed")


def _from_sweep(scores: Scores, size: str, label: str | None) -> list[tuple[Any, Any, np.ndarray]]:
    if "order" not in scores.axes or size != "states":
        raise ValueError(
            f"`source` has no scores against {size}. A sweep's `.reduce([4, 8, 16])` has them "
            "against states."
        )
    curves = []
    for point in scores._ranking()[0][:_MOST_POINTS]:
        settings = [f"{one_line(n)}={one_line(v)}" for n, v in scores._grid.point(point).items()]
        name = ", ".join(settings if label is None else [one_line(label), *settings])
        curves.append((name or None, scores.axes["order"], scores._by_point()[point]))
    return curves


def _as_reductions(source: Any) -> list[Reduction]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(entry, Reduction) for entry in given):
        raise TypeError(
            "`source` must be a Reduction, a list of them, the result of `Sweep.reduce` or a "
            f"dictionary such as {{8: 0.1, 16: 0.02}}, but is {source!r:.60}."
        )
    require_host("plot", "", given)
    return given


def _measure(reductions: list[Reduction]) -> tuple[str, np.ndarray, float | None]:
    """The best measure that all have, its values, and the original's if they agree on it."""
    timed = [reduction.valid_time is not None for reduction in reductions]
    kinds = [("Valid time, in steps", "valid_time", "baseline_valid_time")]
    if not any(timed):
        kinds = [("Validation NRMSE", "error", "baseline"), ("Proved error bound", "bound", "")]
    for title, field, original in kinds:
        values = [getattr(reduction, field) for reduction in reductions]
        if all(value is not None for value in values):
            full = np.array([getattr(r, original, 0) for r in reductions], float)
            agree = np.allclose(full, full[0], rtol=1e-3, atol=0)
            return title, np.array(values, float), float(full[0]) if agree else None
    raise ValueError(
        "The reductions in `source` have no measure in common: all need an `error`, a `valid_time` "
        "or a `bound`. `balanced_projection` gives none; pass your own, as {states: error}."
    )


def _size(model: AbstractSystem, size: str) -> int:
    if size == "states":
        return model.state_size
    network = reservoir_of(model)
    if not isinstance(network, ESN):
        raise ValueError(
            f'`size` is "neurons", but `source` holds a {type(network).__name__}, not an ESN; '
            'use "states".'
        )
    return network.size


def error_against_cost(source: Any, *, ax: Axes | None = None) -> Axes:
    """Every candidate of a search, with a line through those that no cheaper one beats.

    An error pools all outputs. The choice looks at each, so it may pass over a cheap candidate that
    looks good here.

    Args:
        source: A `Reduction` from `reduce`, or the `Selection` of `auto.simulator`.
        ax: Where to draw; `None` makes a figure.
    """
    rows = [row for row in getattr(source, "candidates", None) or () if row.cost is not None]
    if not rows:
        raise ValueError(
            "`source` lists no candidates; pass what `reduce` or `auto.simulator` gives."
        )
    rows = sorted((row for row in rows if np.isfinite(row.error)), key=lambda row: row.cost)
    costs, errors = np.maximum([row.cost for row in rows], 1), np.array([row.error for row in rows])
    sizes = [(row.states, row.neurons) for row in rows]
    chosen = source.model.state_size, getattr(reservoir_of(source.model), "size", None)

    ax, best = as_axes(ax), errors <= np.minimum.accumulate(errors)
    (line,) = ax.plot(costs[best], errors[best])
    ax.plot(costs, errors, "o", markersize=4, color=line.get_color(), label="tried")
    if chosen in sizes:
        at = min((i for i, size in enumerate(sizes) if size == chosen), key=errors.__getitem__)
        size = count(chosen[0], "state") + (
            "" if chosen[1] is None else f", {count(chosen[1], 'neuron')}"
        )
        ax.plot(costs[at], errors[at], "*", markersize=12, label=f"chosen: {size}")
    if baseline := float(source.baseline):
        name = "full model" if isinstance(source, Reduction) else "best linear model"
        ax.axhline(baseline, **GUIDE, label=name)
    if spans_decades(errors):
        ax.set_yscale("log")
    closed = getattr(source, "valid_time", None) is not None
    ax.set(xscale="log", xlabel="Multiplications in a step")
    ax.set_ylabel("Share of the valid time lost" if closed else "Validation NRMSE")
    show_legend(ax)
    return ax
