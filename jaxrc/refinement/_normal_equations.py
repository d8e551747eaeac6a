"""The Gauss-Newton equations of a free run, from sensitivities carried beside the state.

The gradient is exact. The matrix is that of a sketch: the Jacobian's rows are added, with random
signs, into a few for each parameter. That bounds its cost and its memory for any length of data,
and changes only how good a step is, which the next run tests.
"""

import functools
import operator
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .. import kernels
from .._padding import pad_rows, padded_size
from .._programs import program
from ._network import Matrix, SmallNetwork
from ._objective import Errors, Objective, Role, Run, Windows, on_host, pad_windows, padded_shape

_ROWS_PER_PARAMETER, _FEWEST_ROWS = 6, 2048
_CHUNK_NUMBERS = 2**22
_THREADS = 2


class Shooting(NamedTuple):
    """The windows' initial states should move by `alone` + `along` times the parameters' step."""

    alone: Float[np.ndarray, "windows states"]
    along: Float[np.ndarray, "windows states parameters"]


class NormalEquations(NamedTuple):
    """For the parameters, once the free initial states are eliminated."""

    matrix: Float[np.ndarray, "parameters parameters"]
    gradient: Float[np.ndarray, " parameters"]
    shooting: list[Shooting | None]


def normal_equations(
    objective: Objective,
    network: SmallNetwork,
    learning: Bool[np.ndarray, "units features"],
    starts: list[np.ndarray],
    errors: Errors,
    weights: Float[np.ndarray, " outputs"],
    prior: float,
    rng: np.random.Generator,
) -> NormalEquations:
    """For squared errors with these weights, plus `prior` times the free states' squares."""
    size, n, outputs = int(learning.sum()), network.states, len(weights)
    matrix, gradient, shooting = np.zeros((size, size)), np.zeros(size), []
    share = max(_ROWS_PER_PARAMETER * size, _FEWEST_ROWS) / outputs / objective.count(Role.FITTED)
    for windows, start, run in zip(objective.windows, starts, errors.runs, strict=True):
        count, steps, moves = len(start), padded_shape(windows.roles)[1], []
        rows = min(padded_size(max(int(share * steps), 8 * n * windows.free), 1, 4), steps)
        group = max(_CHUNK_NUMBERS // max(steps * (n + outputs) ** 2, rows * outputs * size), 1)
        for first in range(0, count if run.residuals.any() else 0, group):
            own = slice(first, first + group)
            part = windows.map(operator.itemgetter(own))
            given = start[own], Run(*(a[own] for a in run)), weights, rows, rng
            sketch, slopes = _sketch(objective, network, learning, part, *given)
            if windows.free:
                sketch, Z = np.split(sketch, [size], 2)
                floor = prior + 1e-13 * np.sum(Z**2, (1, 2), keepdims=True)
                inverse = np.linalg.inv(Z.mT @ Z + floor * np.eye(n))
                along = -inverse @ (Z.mT @ sketch)
                slopes, own_slopes = slopes[:, :size], slopes[:, size:] + prior * start[own]
                slopes = slopes + np.einsum("wn,wnp->wp", own_slopes, along)
                sketch = np.concatenate([sketch + Z @ along, prior**0.5 * along], 1)
                moves.append((-np.einsum("wmn,wn->wm", inverse, own_slopes), along))
            # BLAS's own threads would go on spinning, on the cores that the kernels need next.
            with ThreadPoolExecutor(_THREADS) as pool:
                parts = np.array_split(sketch.reshape(-1, size), _THREADS)
                matrix += sum(pool.map(lambda rows: rows.T @ rows, parts))
            gradient += slopes.sum(0)
        shooting.append(Shooting(*map(np.concatenate, zip(*moves, strict=True))) if moves else None)
    return NormalEquations(matrix, gradient, shooting)


def _sketch(
    objective: Objective,
    network: SmallNetwork,
    learning: np.ndarray,
    windows: Windows,
    start: Matrix,
    run: Run,
    weights: np.ndarray,
    rows: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's sketch and gradient. Free initial states have the last columns."""
    (real, length, outputs), n = windows.targets.shape, network.states
    count, _ = shape = padded_shape(windows.roles)
    pad = functools.partial(pad_windows, shape=shape)
    windows, run, start = windows.map(pad), Run(*map(pad, run)), pad_rows(start, count)
    unit, feature = np.nonzero(learning)
    if windows.free:
        # They belong to a unit that has no effect.
        unit, feature = np.r_[unit, [len(learning)] * n], np.r_[feature, :n]
    S: Any = np.zeros((count, n + outputs, len(unit)), np.float32)
    S[:, :n, len(unit) - n :] = windows.free * np.eye(n)
    counted = (windows.roles == Role.FITTED)[..., None] | (run.residuals != 0)
    signs = counted * weights**0.5 * rng.choice([-1, 1], (*windows.roles.shape, 1))
    sketch, gradient = np.zeros((count, rows, outputs, len(unit))), np.zeros((count, len(unit)))
    for steps, closed in _chunks(windows, rows, (n + outputs) ** 2):
        before = run.states[:, max(steps.start - 1, 0) : steps.stop - 1]
        before = before if steps.start else np.concatenate([start[:, None], before], 1)
        given = before, windows.inputs[:, steps], run.states[:, steps]
        parts = _linearize(network, objective.feedback if closed else None, *given)
        linear = kernels.Linearization._make([*parts, *np.array([unit, feature], np.int32)])
        sums: Any = (np.float32(a) for a in (signs[:, steps], weights * run.residuals[:, steps]))
        with on_host():
            S, added, slopes = program(kernels.propagate, 1)(linear, S, *sums, rows=rows)
        sketch += np.asarray(added)
        gradient += np.asarray(slopes)
    return sketch[:real, :length].reshape(real, -1, len(unit)), gradient[:real]


def _chunks(windows: Windows, rows: int, numbers: int) -> Iterator[tuple[slice, bool]]:
    """Steps whose Jacobians are held at once, and whether the loop is closed in them."""
    count, steps = windows.roles.shape
    length, forced = rows * max(_CHUNK_NUMBERS // (count * numbers * rows), 1), windows.forced
    for first, end, closed in ((0, forced or steps, False), (forced or steps, steps, True)):
        yield from ((slice(t, min(t + length, end)), closed) for t in range(first, end, length))


def _linearize(
    network: SmallNetwork,
    feedback: Matrix | None,
    before: np.ndarray,
    u: np.ndarray,
    after: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The first fields of a `Linearization`, in float32, for the state [z, y]."""
    n, k, (outputs, _), d = (
        network.states,
        network.hidden,
        network.readout.shape,
        len(network.core.T),
    )
    values = np.ones((*u.shape[:2], d + k + n + 1 + kernels.SPARE_FEATURES), np.float32)
    values[..., :n], values[..., d + k : d + k + n] = before, after
    values[..., n : d - 1] = u if feedback is None else u + network.read(before) @ feedback.T
    slopes = np.ones((*u.shape[:2], n + k + outputs + 1), np.float32)
    values[..., d : d + k], slopes[..., n : n + k] = network.neurons(values[..., :d])

    to_state = np.vstack([np.eye(n), network.readout[:, :n]])
    to_outputs = np.eye(n + outputs, outputs + 1, -n)
    effects = np.hstack([to_state, to_state @ network.outer, to_outputs])
    reads = np.vstack([network.core, network.inner])
    reads = (
        reads[:, :n] if feedback is None else np.hstack([reads[:, :n], reads[:, n:-1] @ feedback])
    )
    # The Jacobian is linear in the neurons' slopes, and the slope after theirs is 1.
    terms = np.einsum("iq,qj->qij", effects[:, n : n + k], reads[n:])
    terms = np.concatenate([terms, [to_state @ reads[:n]]]).astype(np.float32)
    jacobians = slopes.reshape(-1, n + k + outputs + 1)[:, n : n + k + 1] @ terms.reshape(k + 1, -1)
    return (
        jacobians.reshape(*u.shape[:2], *terms.shape[1:]),
        effects.astype(np.float32),
        slopes,
        values,
    )
