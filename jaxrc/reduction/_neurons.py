"""Echo state networks on balanced coordinates, with few neurons.

In coordinates z, the update E f(A x + B u + bias) + e becomes a one-layer network of z and u. Its
neurons are a dictionary from which a few are chosen and then adjusted, so that they give the next
z on the sampled run. That is a plain regression, with no recurrence in it. States from the new
network's own free runs then join its rows, which keeps those runs stable.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..families import ESN, Activation, assemble_esn, esn_update, split_activation
from ..linalg import Dense, as_dense
from ..refinement import SmallNetwork, activate
from ._basis import Basis, Frame
from ._output_layer import OutputRegression
from ._polish import PENALTY, Matrix, polish, solve_layer

_FEWEST_ROWS, _MOST_ROWS = 2048, 8192
# Multiplications per row in one polishing step of 96 neurons and 32 states. Larger layers take
# fewer steps in a round, so that no round costs more.
_STEP_COST = 96 * (96 + 3 * 32)
_ROUND_STEPS = 100
_CORRECTIONS, _RUN_STEPS = 2, 40
# In standard deviations from the sampled run. A state beyond the first counts for less, so that
# accuracy on the run is not traded for it, and one beyond the second for nothing.
_NEAR, _LOST, _DIVERGED = 0.2, 2.0, 1e6
# Per row, where the rounding of the neurons does not call for more.
_OUTPUT_PENALTY = 1e-17
# Per row. It keeps a linear core from cancelling against neurons that are nearly linear.
_CORE_PENALTY = 1e-4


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
        self._linear, self._activation = split_activation(network.activation)

    def projected(self, states: int) -> ESN:
        """The network on `states` coordinates, with all of its neurons, or none for no state."""
        frame = self._basis.frame(states)
        inner, outer, offset = layer = self._whole_layer(frame)
        if not states:
            return self._assemble(frame, _Layer(inner[:, :0], outer[:0], offset))
        return self._assemble(frame, layer, self._network.activation)

    def linear_core(self, states: int, hidden: int, outputs: int) -> SmallNetwork:
        """The linear map and the original's neurons that best give the next projected state."""
        frame, inputs = self._basis.frame(states), self._basis.inputs
        rows = slice(None, None, -(-len(inputs) // _FEWEST_ROWS))
        features, targets = _features(frame.before[rows], inputs[rows]), frame.after[rows]
        inner = self._whole_layer(frame).inner[:, self._linear : None if hidden else 0]
        values = activate(self._activation, features @ inner)[0]
        if hidden:
            span, importance = np.linalg.qr(features)[0], frame.values / (frame.values[0] or 1)
            own, left = (a - span @ (span.T @ a) for a in (values, targets * importance))
            chosen = np.resize(_select(own, left, min(hidden, inner.shape[1])), hidden)
            inner, values = inner[:, chosen], values[:, chosen]
        weights = solve_layer(np.hstack([features, values]), targets, _CORE_PENALTY)[0].T
        core, outer = np.split(weights, [features.shape[1]], 1)
        readout = np.zeros((outputs, states + 1))
        return SmallNetwork(core, inner.T, outer, readout, np.zeros(states), self._activation)

    def rounds(self, states: int, neurons: int, jitter: float) -> Iterator[ESN]:
        """Networks of one size without end, each polished for longer than the last."""
        frame = self._basis.frame(states)
        return (self._assemble(frame, layer) for layer in self._layers(frame, neurons, jitter))

    def with_outputs(self, states: int, neurons: int, jitter: float) -> ESN:
        """A network whose last states hold the outputs, with a quarter of its neurons for those."""
        basis = self._basis
        frame = basis.frame(kept := states - basis.outputs)
        whole, extra = self._whole_layer(frame), neurons // 4
        core = next(self._layers(frame, neurons - extra, jitter))
        before, after, first = basis.output_path()

        def join(free: Matrix, outer: Matrix, offset: np.ndarray) -> ESN:
            inner = np.insert(np.hstack([core.inner, free]), [kept] * basis.outputs, 0, axis=0)
            outer = np.hstack([np.pad(core.outer, ((0, extra), (0, 0))), outer])
            layer = _Layer(inner, outer, np.concatenate([core.offset, offset]))
            return self._assemble(frame._replace(start=np.concatenate([frame.start, first])), layer)

        # At its final size the network is compiled once, for this run and for its validation.
        free = whole.inner[:, :extra]
        silent = np.zeros((neurons, basis.outputs))
        run = basis.run(network := join(free, silent, silent[0]))[:, :kept]
        if not np.abs(run).max() < _DIVERGED:
            return network
        leak, features = float(network.leak), _features(run, basis.inputs)
        penalty = max(8 * float(np.finfo(basis.dtype).eps) ** 2, _OUTPUT_PENALTY)
        updates, starts = _updates(before, after, leak), np.diff(basis.positions, prepend=-2) != 1
        regression = OutputRegression(self._activation, leak, features, updates, penalty, starts)
        if extra:
            order = [*range(features.shape[1] - 1, kept - 1, -1), *range(kept)]
            free = regression.choose(core.inner, whole.inner, extra)
            free = regression.tune(core.inner, free, order)
        return join(free, *regression.solve(np.hstack([core.inner, free])))

    def _layers(self, frame: Frame, neurons: int, jitter: float) -> Iterator[_Layer]:
        activation, whole = self._activation, self._whole_layer(frame)
        # An error in a coordinate of unit variance reaches the outputs times its singular value.
        importance = frame.values / (frame.values[0] or 1)
        features, values, targets = self._samples(frame, whole, jitter)
        weighted = targets * importance
        chosen = np.array(_select(values, weighted, neurons))
        # A neuron that is driven gently stands in for a linear one.
        inner = whole.inner[:, chosen] * np.where(chosen < self._linear, 0.2, 1)
        del values
        share = min(1, _STEP_COST / (neurons * (neurons + 3 * len(importance))))
        rng = np.random.default_rng(self._seed)
        while True:
            inner = polish(activation, inner, features, weighted, int(share * _ROUND_STEPS))
            samples = (activate(activation, features @ inner)[0], targets, np.ones(len(targets)))
            for _ in range(_CORRECTIONS):
                layer = _solve(inner, *samples)
                added = self._off_trajectory(frame, whole, layer, len(targets) // 2, rng)
                samples = tuple(map(np.concatenate, zip(samples, added, strict=True)))
            yield _solve(inner, *samples)

    def _off_trajectory(
        self, frame: Frame, whole: _Layer, layer: _Layer, count: int, rng: np.random.Generator
    ) -> tuple[Matrix, Matrix, np.ndarray]:
        """Neuron values where short free runs of `layer` go, the right updates there, and weights.

        Noise must guess how a network will drift. Its own runs find the directions that it
        amplifies, and the whole layer's update there leads back to the sampled states.
        """
        inputs, positions = self._basis.inputs, self._basis.positions
        activation, leak = self._activation, np.asarray(self._network.leak, np.float64)
        # A run stays within one stretch of sampled rows.
        stretch = np.cumsum(np.diff(positions, prepend=-2) != 1)
        steps = min(_RUN_STEPS, np.bincount(stretch).max())
        firsts = np.flatnonzero(stretch[steps - 1 :] == stretch[: len(stretch) - steps + 1])
        rows = np.arange(steps)[:, None] + firsts[rng.integers(len(firsts), size=count // steps)]

        def update(preactivation: Matrix) -> Matrix:
            return activate(activation, preactivation)[0] @ layer.outer + layer.offset

        states = [frame.before[rows[0]]]
        for row in rows[:-1]:
            preactivation = _features(states[-1], inputs[row]) @ layer.inner
            after = esn_update(states[-1], preactivation, leak, update)  # pyright: ignore
            states.append(np.clip(after, -_DIVERGED, _DIVERGED))
        rows, states = rows.ravel(), np.concatenate(states)
        sampled = frame.before[rows]
        distance = np.sqrt(np.mean((states - sampled) ** 2, axis=1))
        near = distance < _LOST
        visited = _features(np.where(near[:, None], states, sampled), inputs[rows])
        change = self._original(visited @ whole.inner)
        change -= self._original(_features(sampled, inputs[rows]) @ whole.inner)
        return (
            activate(activation, visited @ layer.inner)[0],
            _updates(sampled, frame.after[rows], float(leak)) + change @ whole.outer,
            np.where(near, _NEAR / np.maximum(distance, _NEAR), 0),
        )

    def _original(self, preactivation: Matrix) -> Matrix:
        """The values of the original's neurons, of which the first may be linear."""
        linear = preactivation[:, : self._linear].copy()
        values = activate(self._activation, preactivation)[0]
        values[:, : self._linear] = linear
        return values

    def _whole_layer(self, frame: Frame) -> _Layer:
        network, mean = self._network, self._basis.mean
        bias = np.asarray(network.bias) + self._A @ mean
        inner = np.column_stack([self._A @ frame.decoder, as_dense(network.B), bias]).T
        outer = frame.encoder if network.E is None else np.asarray(network.E).T @ frame.encoder
        offset = -mean if network.e is None else np.asarray(network.e) - mean
        return _Layer(inner, outer, offset @ frame.encoder)

    def _samples(self, frame: Frame, whole: _Layer, jitter: float) -> tuple[Matrix, Matrix, Matrix]:
        """Rows of [z, u, 1], every neuron's value on them, and the update that they should give.

        A free run drifts from the sampled states, most in its weakest coordinates. So each state
        is displaced, by `jitter` standard deviations in the weakest and by less in the others, and
        its target moves as the whole layer's update does.
        """
        rng, inputs = np.random.default_rng(self._seed), self._basis.inputs
        count = min(max(len(inputs), _FEWEST_ROWS), _MOST_ROWS)
        rows = np.resize(rng.permutation(len(inputs)), count)
        targets = _updates(frame.before[rows], frame.after[rows], float(self._network.leak))
        features = _features(frame.before[rows], inputs[rows])
        values = self._original(features @ whole.inner)
        live = np.count_nonzero(frame.values)
        if jitter and live:
            scale = jitter * frame.values[live - 1] / frame.values[:live]
            features[:, :live] += scale * rng.standard_normal((count, live))
            targets -= values @ whole.outer
            values = self._original(features @ whole.inner)
            targets += values @ whole.outer
        return features, values, targets

    def _assemble(self, frame: Frame, layer: _Layer, activation: Activation | None = None) -> ESN:
        states, inner = len(frame.start), layer.inner.T
        A, B, bias, E, e, x0 = self._basis.on_device(
            inner[:, :states],
            inner[:, states:-1],
            inner[:, -1],
            layer.outer.T,
            layer.offset,
            frame.start,
        )
        activation = activation or self._activation
        return assemble_esn(Dense(A), B, bias, self._network.leak, activation, E, e, x0)


def _features(states: Matrix, inputs: Matrix) -> Matrix:
    return np.column_stack([states, inputs, np.ones(len(states))])


def _updates(before: Matrix, after: Matrix, leak: float) -> Matrix:
    """What a leaky state must be given to go from `before` to `after`."""
    return before + (after - before) / leak


def _solve(inner: Matrix, values: Matrix, targets: Matrix, weights: np.ndarray) -> _Layer:
    """The layer whose neurons, with these values, best give the targets of weighted rows."""
    mean, target_mean = (np.average(a, axis=0, weights=weights**2) for a in (values, targets))
    weights = weights[:, None]
    outer, _ = solve_layer(weights * (values - mean), weights * (targets - target_mean))
    return _Layer(inner, outer, target_mean - mean @ outer)


def _select(values: Matrix, targets: Matrix, count: int) -> list[int]:
    """Greedy orthogonal least squares: each pick removes the most of what is left unexplained.

    It is a Cholesky factorisation of the Gram matrix, with that gain as the pivoting rule.
    """
    values = values - values.mean(axis=0)
    gram, unexplained = values.T @ values, values.T @ targets
    floor = PENALTY * max(len(values), gram.diagonal().max())
    squared_norms = gram.diagonal() + floor
    factor, chosen = np.zeros((count, len(gram))), []
    for i in range(count):
        gain = np.einsum("ij,ij->i", unexplained, unexplained) / squared_norms
        gain[chosen] = -1
        chosen.append(pick := int(gain.argmax()))
        length = np.sqrt(squared_norms[pick])
        factor[i] = (gram[pick] - factor[:i, pick] @ factor[:i]) / length
        unexplained -= np.outer(factor[i], unexplained[pick] / length)
        squared_norms = np.maximum(squared_norms - factor[i] ** 2, floor)
    return chosen
