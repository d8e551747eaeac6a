"""ReservoirPy's graphs of nodes, as chains and concatenations.

Each node gets a path: the stages that lead from the model's input to that node's output. A stage is
a system, or a tuple of paths that run side by side. Paths that start alike share those stages.
"""

import itertools
from typing import Any

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike

from ..core import AbstractSystem, LinearReadout, assemble
from ..families import Chain, Concat, Feedback, Identity
from ._foreign import as_model, choose_dtype, linear_map, shifting
from ._nodes import check_node, convert_node, describe, kind_of

Path = tuple[Any, ...]
_GRAPHS = ("reservoirpy.model.Model", "reservoirpy.esn.ESN")


def from_reservoirpy(
    model: Any, *, reset: bool = False, dtype: DTypeLike | None = None
) -> AbstractSystem:
    """The system whose outputs are those that `model.run` would give next.

    Args:
        model: A trained `Model` or `ESN`, or a single node, of either of ReservoirPy's back ends.
            It has one input and one output, and its only delayed links are those that feed the
            last readout back by one step.
        reset: Start from zero, as after `model.reset()`. By default every run of the result starts
            from the state that `model` carries now.
        dtype: float32 or float64; `None` follows JAX's default, and warns if that rounds weights.

    Returns:
        A `Model` if the last node is a readout, and otherwise the system of the nodes, such as an
        `ESN` for a `Reservoir`.
    """
    graph = kind_of(model) in _GRAPHS
    nodes, edges = (model.execution_order, model.edges) if graph else ([model], [])
    for node in nodes:
        check_node(node)
    delayed = [edge for edge in edges if edge[1]]
    for edge in delayed:
        _require_feedback(edge, hasattr(edge[0], "Wout"))
    if graph:
        _require_one(model.inputs, "input", "put one `Input()` before them all")
        remedy = "convert the part that leads to one, such as `esn.reservoir >> esn.readout`"
        _require_one(model.outputs, "output", remedy)
    weights = [getattr(node, name, 0) for node in nodes for name in ("W", "Win", "Wout")]
    dtype = choose_dtype(dtype, weights)
    systems = {node: convert_node(node, reset, dtype) for node in nodes}

    receivers = [child for _, _, child in delayed]
    heard = _heard(model, delayed, reset)
    size = nodes[0].input_dim - len(heard) * (nodes[0] in receivers)
    if not size:
        raise ValueError(
            "`model` has no input channel, and a system needs one. To generate a series, train a "
            "model to predict its next row, and pass that to jaxrc.forecast."
        )
    given, fed = _sources(heard, size, dtype)
    paths: dict[Any, Path] = {}
    for node in nodes:
        sources = [paths[p] for p, delay, child in edges if child is node and not delay] or [given]
        own = () if systems[node] is None else (systems[node],)
        paths[node] = _join(sources + [fed] * (node in receivers)) + own

    path = paths[nodes[-1]]
    readout = path[-1] if path and isinstance(path[-1], LinearReadout) else None
    for edge in delayed:
        _require_feedback(edge, systems[edge[0]] is readout)
    if readout is None:
        return _build(path, size)
    reservoir = _build(path[:-1], len(heard) + size)
    if delayed:
        scaling = shifting(heard, dtype)
        reservoir = assemble(Feedback, system=reservoir, scaling=scaling, readout=readout)
    return as_model(reservoir, readout, dtype)


def _require_feedback(edge: tuple[Any, int, Any], from_output: bool) -> None:
    parent, delay, child = edge
    if delay > 1 or not from_output:
        raise ValueError(
            f"`model` cannot be converted, since its {describe(parent)} reaches its "
            f"{describe(child)} with a delay of {delay}. The only delayed link that jaxrc has is "
            "feedback, by one step, from a readout that gives the model's output."
        )


def _require_one(nodes: list[Any], role: str, remedy: str) -> None:
    if len(nodes) != 1:
        raise ValueError(
            f"`model` has {len(nodes)} {role} nodes ({', '.join(map(describe, nodes))}), but a "
            f"system has one {role}; {remedy}."
        )


def _heard(model: Any, delayed: list[Any], reset: bool) -> np.ndarray:
    """What the next step would be fed back. After `fit` that is the last target."""
    if not delayed:
        return np.zeros(0)
    if reset or model.feedback_buffers is None:
        return np.zeros(delayed[0][0].output_dim)
    return np.array(model.feedback_buffers[delayed[0]][-1])


def _sources(heard: np.ndarray, size: int, dtype: np.dtype) -> tuple[Path, Path]:
    """The paths to the user's inputs and to the fed-back outputs.

    A `Feedback` puts its channels first and starts them at zero, so it measures them from `heard`.
    """
    if not len(heard):
        return (), ()
    fed, given = np.hsplit(np.eye(len(heard) + size), [len(heard)])
    return (linear_map(given, 0, dtype),), (linear_map(fed, heard, dtype),)


def _join(paths: list[Path]) -> Path:
    """The path whose output is those of `paths`, one after another."""
    if len(paths) == 1:
        return paths[0]
    branches = []
    for _, run in itertools.groupby(paths, lambda path: _identities(path[:1])):
        run = list(run)
        shared = run[0][:1]
        branches += [shared + _join([path[1:] for path in run])] if shared else run
    return branches[0] if len(branches) == 1 else (tuple(branches),)


def _identities(path: Path) -> tuple[Any, ...]:
    return tuple(
        id(stage) if isinstance(stage, eqx.Module) else _identities(stage) for stage in path
    )


def _build(path: Path, size: int) -> AbstractSystem:
    """The system of a path whose input has `size` channels."""
    parts = []
    for stage in path:
        if isinstance(stage, tuple):
            stage = Concat(*(_build(branch, size) for branch in stage))
        parts.append(stage)
        size = stage.output_size
    return Chain(*parts) if len(parts) > 1 else parts[0] if parts else Identity(size)
