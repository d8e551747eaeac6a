"""Echo state networks on balanced coordinates, with few neurons.

In coordinates z, the update E f(A x + B u + bias) + e becomes a one-layer network of z and u. Its
neurons are a dictionary from which a few are chosen and then adjusted, so that they give the next
z on the sampled run. That is a plain regression, with no recurrence in it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..operators import Dense
from ..systems import ESN, assemble_esn
from ._basis import Basis, Frame
from ._polish import PENALTY, Matrix, activate, polish, solve_layer

_FEWEST_ROWS, _MOST_ROWS = 2048, 8192
# Multiplications per row in one polishing step of 96 neurons and 32 states. Larger layers take
# fewer steps in a round, so that no round costs more.
_STEP_COST = 96 * (96 + 3 * 32)
_ROUND_STEPS = 100


class _Layer(NamedTuple):
    """The update activation([z, u, 1] @ inner) @ outer + offset."""

    inner: Matrix
    outer: Matrix
    offset: np.ndarray


class NetworkBuilder:
    """Builds smaller networks from `network`, whose run `basis` holds."""

    def __init__(self, network: ESN, basis: Basis, seed: int) -> None:
        self._network, self._basis, self._seed = network, basis, seed
        self._A = np.asarray(network.A.as_matrix(), np.float64)

    def projected(self, states: int) -> ESN:
        """The network on `states` coordinates, with all of its neurons, or none for no state."""
        frame = self._basis.frame(states)
        inner, outer, offset = layer = self._whole_layer(frame)
        return self._assemble(frame, layer if states else _Layer(inner[:, :0], outer[:0], offset))

    def rounds(self, states: int, neurons: int, jitter: float) -> Iterator[ESN]:
        """Networks of one size without end, each polished for longer than the last."""
        frame, activation = self._basis.frame(states), self._network.activation
        whole = self._whole_layer(frame)
        # An error in a coordinate of unit variance reaches the outputs times its singular value.
        importance = frame.values / (frame.values[0] or 1)
        features, values, targets = self._samples(frame, whole, jitter)
        weighted = targets * importance
        inner = whole.inner[:, _select(values, weighted, neurons)]
        del values
        share = min(1, _STEP_COST / (neurons * (neurons + 3 * states)))
        while True:
            inner = polish(activation, inner, features, weighted, int(share * _ROUND_STEPS))
            values = activate(activation, features @ inner)[0]
            mean, target_mean = values.mean(axis=0), targets.mean(axis=0)
            outer, _ = solve_layer(values - mean, targets - target_mean)
            yield self._assemble(frame, _Layer(inner, outer, target_mean - mean @ outer))

    def _whole_layer(self, frame: Frame) -> _Layer:
        network, mean = self._network, self._basis.mean
        bias = np.asarray(network.bias) + self._A @ mean
        inner = np.column_stack([self._A @ frame.decoder, np.asarray(network.B), bias]).T
        outer = frame.encoder if network.E is None else np.asarray(network.E).T @ frame.encoder
        offset = -mean if network.e is None else np.asarray(network.e) - mean
        return _Layer(inner, outer, offset @ frame.encoder)

    def _samples(self, frame: Frame, whole: _Layer, jitter: float) -> tuple[Matrix, Matrix, Matrix]:
        """Rows of [z, u, 1], every neuron's value on them, and the update that they should give.

        A free run strays from the sampled states, most in its weakest coordinates. So each state
        is displaced, by `jitter` standard deviations in the weakest and by less in the others, and
        its target moves as the whole layer's update does.
        """
        rng, inputs = np.random.default_rng(self._seed), self._basis.inputs
        count = min(max(len(inputs), _FEWEST_ROWS), _MOST_ROWS)
        rows = np.resize(rng.permutation(len(inputs)), count)
        leak, activation = float(self._network.leak), self._network.activation
        before = frame.path[rows]
        targets = before + (frame.path[rows + 1] - before) / leak
        features = np.column_stack([before, inputs[rows], np.ones(count)])
        values = activate(activation, features @ whole.inner)[0]
        live = np.count_nonzero(frame.values)
        if jitter and live:
            scale = jitter * frame.values[live - 1] / frame.values[:live]
            features[:, :live] += scale * rng.standard_normal((count, live))
            targets -= values @ whole.outer
            values = activate(activation, features @ whole.inner)[0]
            targets += values @ whole.outer
        return features, values, targets

    def _assemble(self, frame: Frame, layer: _Layer) -> ESN:
        states, inner = len(frame.values), layer.inner.T
        A, B, bias, E, e, x0 = self._basis.on_device(
            inner[:, :states],
            inner[:, states:-1],
            inner[:, -1],
            layer.outer.T,
            layer.offset,
            frame.start,
        )
        network = self._network
        return assemble_esn(Dense(A), B, bias, network.leak, network.activation, E, e, x0)


def _select(values: Matrix, targets: Matrix, count: int) -> list[int]:
    """Greedy orthogonal least squares: each pick removes the most of what is left unexplained.

    It is a Cholesky factorisation of the Gram matrix, with that gain as the pivoting rule.
    """
    values = values - values.mean(axis=0)
    gram, unexplained = values.T @ values, values.T @ targets
    floor = PENALTY * max(len(values), gram.diagonal().max())
    energy = gram.diagonal() + floor
    factor, chosen = np.zeros((count, len(gram))), []
    for i in range(count):
        gain = np.einsum("ij,ij->i", unexplained, unexplained) / energy
        gain[chosen] = -1
        chosen.append(pick := int(gain.argmax()))
        length = np.sqrt(energy[pick])
        factor[i] = (gram[pick] - factor[:i, pick] @ factor[:i]) / length
        unexplained -= np.outer(factor[i], unexplained[pick] / length)
        energy = np.maximum(energy - factor[i] ** 2, floor)
    return chosen
