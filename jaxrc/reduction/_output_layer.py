"""Neurons that serve the outputs alone, fitted on a network's own free run.

A readout of the reduced state sees only a few mixtures of the neurons. Given one state for each
output, which no neuron reads, it sees them all. Neurons that feed nothing but those states leave
the run as it is, so tuning them is a plain regression whose error is that of the free run.

Solves are by QR, since noise-free series are fitted beyond what a Gram matrix resolves.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ..families import Activation
from ..refinement import activate
from ._polish import Matrix

_MOST_ROWS, _MOST_CHOICES, _MOST_WEIGHTS = 3072, 1024, 1024
_STEPS, _RETRIES = 12, 6


class _Fit(NamedTuple):
    span: Matrix
    """An orthonormal basis of the columns, with the penalty's rows below them."""
    weights: Matrix
    residual: Matrix
    loss: float


class OutputRegression:
    """From rows of [z, u, 1] to the `updates` that a leaky state must get to follow the outputs.

    Errors count as that state accumulates them. `penalty` is per row, and `starts` marks the
    first row of each series, where that state begins anew.
    """

    def __init__(
        self,
        activation: Activation,
        leak: float,
        features: Matrix,
        updates: Matrix,
        penalty: float,
        starts: Bool[np.ndarray, " rows"],
    ) -> None:
        self._activation, self._leak, self._features = activation, leak, features
        self._updates, self._penalty, self._continuing = updates, penalty, np.flatnonzero(~starts)
        self._stride = math.ceil(len(features) / _MOST_ROWS)

    def solve(self, inner: Matrix) -> tuple[Matrix, np.ndarray]:
        """The weights from the neurons `inner` to the updates, and their offset."""
        weights = self._fit(inner, 1).weights
        return weights[1:], weights[0]

    def choose(self, fixed: Matrix, choices: Matrix, count: int) -> Matrix:
        """The `count` neurons among `choices` that add most to the `fixed` ones, greedily."""
        choices = choices[:, :: max(1, choices.shape[1] // max(_MOST_CHOICES, count))]
        design, targets = self._system(np.hstack([fixed, choices]), self._stride)
        first, size, chosen = 1 + fixed.shape[1], choices.shape[1], []
        r_factor = np.asarray(np.linalg.qr(np.hstack([design, targets]), mode="r"))
        rest = r_factor[first : first + size, first:]
        for _ in range(count):
            squared_norms = np.einsum("ij,ij->j", rest[:, :size], rest[:, :size])
            squared_norms += np.finfo(float).tiny
            gain = np.sum((rest[:, size:].T @ rest[:, :size]) ** 2, axis=0) / squared_norms
            gain[chosen] = -1
            chosen.append(pick := int(gain.argmax()))
            rest -= np.outer(rest[:, pick], rest[:, pick] @ rest / squared_norms[pick])
        return choices[:, chosen]

    def tune(self, fixed: Matrix, free: Matrix, order: list[int]) -> Matrix:
        """`free` after Levenberg-Marquardt steps, with the output weights solved for at each.

        Only the weights of the first features in `order` move, as many as a step can afford.
        """
        moved, first = order[: max(1, _MOST_WEIGHTS // free.shape[1])], 1 + fixed.shape[1]
        fit, damping = self._fit(np.hstack([fixed, free]), self._stride), 1e-6
        for _ in range(_STEPS):
            normal, gradient = self._linearise(free, moved, fit, fit.weights[first:])
            if not (unit := np.trace(normal) / len(normal)) > 0:
                break
            for _ in range(_RETRIES):
                step = np.linalg.solve(normal + damping * unit * np.eye(len(normal)), gradient)
                shifted = free.copy()
                shifted[moved] += step.reshape(len(moved), -1)
                moved_fit = self._fit(np.hstack([fixed, shifted]), self._stride)
                if moved_fit.loss < fit.loss:
                    break
                damping *= 10
            else:
                break
            free, fit, damping = shifted, moved_fit, max(damping / 5, 1e-12)
        return free

    def _linearise(
        self, free: Matrix, moved: list[int], fit: _Fit, weights: Matrix
    ) -> tuple[Matrix, np.ndarray]:
        """The Gauss-Newton equations, less what the output weights can absorb.

        A neuron moves every output along the same column, so one Gram matrix serves them all.
        SciPy's `least_squares` would decompose the whole Jacobian, at many times the cost.
        """
        rows = slice(None, None, self._stride if self._leak == 1 else 1)
        features = self._features[rows]
        derivatives = activate(self._activation, features @ free)[1]
        columns = (features[:, moved, None] * derivatives[:, None]).reshape(len(features), -1)
        if self._leak != 1:
            columns = np.ascontiguousarray(self._accumulate(columns)[:: self._stride])
        weights, count = np.tile(weights, (len(moved), 1)), len(columns)
        gradient = np.sum(columns.T @ fit.residual[:count] * weights, axis=1)
        absorbed = fit.span @ (fit.span[:count].T @ columns)
        absorbed[:count] -= columns
        return (absorbed.T @ absorbed) * (weights @ weights.T), gradient

    def _fit(self, inner: Matrix, stride: int) -> _Fit:
        design, targets = self._system(inner, stride)
        span, r_factor = np.linalg.qr(design)
        weights = np.linalg.solve(r_factor, span.T @ targets)
        residual = targets - design @ weights
        return _Fit(span, weights, residual, float(np.vdot(residual, residual)))

    def _system(self, inner: Matrix, stride: int) -> tuple[Matrix, Matrix]:
        """Columns [1, neurons] and the targets, at every `stride`th row, above the penalty."""
        values = activate(self._activation, self._features @ inner)[0]
        design = self._accumulate(np.column_stack([np.ones(len(values)), values]))[::stride]
        targets, size = self._accumulate(self._updates.copy())[::stride], design.shape[1]
        ridge = math.sqrt(self._penalty * len(design)) * np.eye(size)
        return np.vstack([design, ridge]), np.pad(targets, ((0, size), (0, 0)))

    def _accumulate(self, updates: Matrix) -> Matrix:
        """The leaky states that `updates` give from zero. They are overwritten."""
        if self._leak != 1:
            updates *= self._leak
            for row in self._continuing:
                updates[row] += (1 - self._leak) * updates[row - 1]
        return updates
