"""What a reservoir remembers, how soon it forgets, and its modes."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from matplotlib.axes import Axes

from .._checks import as_dtype, require_host
from .._memory import require_memory
from .._programs import program
from ..analysis import EchoStateTest, Forgetting, flatten, reservoir_of
from ..core import AbstractSystem, Dataset, State, as_inputs, normal_form, states_at
from ..families import ESN, LinearSystem, check_working
from ..linalg import as_dense, as_operator
from ..reduction import Reduction
from ._axes import GUIDE, as_axes, as_curve, count_along_x, log_along_y, name_line, show_legend


def memory_curve(curve: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """How much of each past input a reservoir recalls. The area is its memory capacity.

    Args:
        curve: What `jaxrc.memory_curve` returns.
        label: The curve's name in the legend.
        ax: Where to draw; `None` makes a figure.
    """
    curve = as_curve("curve", curve, "jaxrc.memory_curve(system, lags)")
    ax, lags = as_axes(ax), np.arange(len(curve))
    (line,) = ax.plot(lags, curve, marker=".", markersize=4)
    ax.fill_between(lags, curve, color=line.get_color(), alpha=0.15, linewidth=0)
    name_line(line, label)
    count_along_x(ax, "Lag")
    ax.set_ylabel("Share of variance recalled")
    show_legend(ax)
    return ax


def forgetting_curve(curves: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """How far apart runs are at each step, on a logarithmic scale. It ends where they are equal.

    Args:
        curves: What `jaxrc.state_forgetting`, `input_forgetting` or `echo_state_test` returns, or
            one of its curves. The outputs' curve is drawn too, unless it is the state's. A test
            that passed shows its washout.
        label: The curve's name in the legend.
        ax: Where to draw; `None` makes a figure.
    """
    source, washout = "jaxrc.state_forgetting(system, inputs)", None
    if isinstance(curves, EchoStateTest):
        distances = [as_curve("curves", curves.distances, source)]
        washout = int(curves.washout) if curves.passed else None
    else:
        given = curves if isinstance(curves, Forgetting) else [curves]
        distances = [as_curve("curves", curve, source) for curve in given]

    ax = as_axes(ax)
    (line,) = ax.plot(distances[0])
    if np.array_equal(distances[0], distances[-1], equal_nan=True):
        name_line(line, label)
    else:
        (outputs,) = ax.plot(distances[1], color=line.get_color(), linestyle=":")
        for own, part in ((line, "state"), (outputs, "output")):
            name_line(own, part if label is None else f"{label}, {part}")
    if washout is not None:
        ax.axvline(washout, **GUIDE, label=f"washout of {washout:,}")
    if len(diverged := np.flatnonzero(np.isinf(distances[0]))):
        ax.axvline(int(diverged[0]), color="tab:red", linewidth=1, label="diverged")
    log_along_y(ax, distances)
    count_along_x(ax, "Step")
    ax.set_ylabel("Distance between runs")
    show_legend(ax)
    return ax


def eigenvalues(
    source: Any, inputs: Any = None, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Eigenvalues in the complex plane, with the unit circle.

    Args:
        source: A square matrix or operator, a system, or a `Reduction`, which stands for its model.
        inputs: `None` takes the matrix `A` of a linear system or of an unreduced ESN, without its
            leak and activation. With a series `(time, channels)`, any system is run on it, and
            the matrix is the derivative of the last step with respect to the state.
        label: Their name in the legend.
        ax: Where to draw; `None` makes a figure.
    """
    require_host("plot", "", source, inputs)
    matrix = _matrix(source.model if isinstance(source, Reduction) else source, inputs)
    if not np.isfinite(matrix).all():
        raise ValueError("The matrix of `source` holds NaN or infinity, so it has no eigenvalues.")
    values = np.linalg.eigvals(matrix)

    ax, circle = as_axes(ax), np.exp(np.linspace(0, 2j * np.pi, 361))
    (line,) = ax.plot(np.real(values), np.imag(values), "o", markersize=3)
    ax.plot(np.real(circle), np.imag(circle), **GUIDE)
    name_line(line, label)
    ax.set(xlabel="Real part", ylabel="Imaginary part")
    ax.set_aspect("equal", adjustable="datalim")
    show_legend(ax)
    return ax


def _matrix(source: Any, inputs: Any) -> Float[np.ndarray, "size size"]:
    if inputs is not None:
        check_working("source", source)
        inputs, size = as_inputs(source, inputs), source.state_size
        require_memory(32 * size**2, f"The derivative of {size:,} states", "reduce `source` first")
        state = source.init_state()
        if len(inputs) > 1:
            states = states_at(source, Dataset(inputs), np.array([len(inputs) - 2]), cut=False)[0]
            state = jax.tree.map(lambda a: a[..., 0], states)
        return np.asarray(_jacobian(source, state, inputs[-1]), float)
    if isinstance(source, AbstractSystem):
        check_working("source", source)
        reservoir = reservoir_of(source)
        form = normal_form(reservoir)
        reduced = isinstance(form, ESN) and form.E is not None
        if reduced or not isinstance(form, ESN | LinearSystem):
            raise TypeError(
                f"`source` is a {'reduced ' * reduced}{type(reservoir).__name__}, whose "
                "eigenvalues depend on its state; pass `inputs` that lead to the state you mean."
            )
        return np.asarray(as_dense(form.A), float)
    matrix = as_operator("source", source, as_dtype(None))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"`source` has shape {matrix.shape}, expected a square matrix.")
    return np.asarray(as_dense(matrix), float)


@program
def _jacobian(system: AbstractSystem, state: State, u: Array) -> Float[Array, "states states"]:
    x, step = flatten(system, state, u)
    return jax.jacrev(lambda x: step(x, u)[0])(x)
