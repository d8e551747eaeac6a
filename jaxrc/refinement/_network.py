"""A small network and its readout, as NumPy arrays in float64."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from .._padding import to_device
from ..core import LinearReadout
from ..families import ESN, Activation, LinearCore, assemble_esn, split_activation
from ..linalg import Dense, as_dense
from ._activation import activate

Matrix = Float[np.ndarray, "rows columns"]


class SmallNetwork(NamedTuple):
    """z' = core [z, u, 1] + outer activation(inner [z, u, 1]), and y = readout [z', 1]."""

    core: Float[np.ndarray, "states states+inputs+1"]
    inner: Float[np.ndarray, "hidden states+inputs+1"]
    outer: Float[np.ndarray, "states hidden"]
    readout: Float[np.ndarray, "outputs states+1"]
    start: Float[np.ndarray, " states"]
    activation: Activation
    leak: Float[np.ndarray, "*states"] | None = None
    """That of a network without linear neurons, whose `core` holds only 1 - leak and a constant."""
    core_leak: float = 1.0
    """That with which a linear core is written as an `ESN`. It does not change the map."""

    @staticmethod
    def of(network: ESN, readout: Matrix) -> "SmallNetwork":
        """The same map as `network`."""
        linear, activation = split_activation(network.activation)
        linear = network.size if activation is jax.nn.identity else linear
        n, leak = network.output_size, np.asarray(network.leak, np.float64)
        parts = as_dense(network.A), as_dense(network.B), network.bias
        inner = np.column_stack(parts).astype(np.float64)
        outer = leak.reshape(-1, 1) * (np.eye(n) if network.E is None else np.asarray(network.E))
        core = outer[:, :linear] @ inner[:linear] + (1 - leak.reshape(-1, 1)) * np.eye(
            n, len(inner.T)
        )
        core[:, -1] += 0 if network.e is None else leak * np.asarray(network.e)
        start, leak = np.asarray(network.init_state(), np.float64), None if linear else leak
        return SmallNetwork(
            core, inner[linear:], outer[:, linear:], readout, start, activation, leak
        )

    @property
    def states(self) -> int:
        return len(self.core)

    @property
    def inputs(self) -> int:
        return self.core.shape[1] - self.states - 1

    @property
    def hidden(self) -> int:
        """How many neurons have the activation."""
        return len(self.inner)

    @property
    def radius(self) -> float:
        """The spectral radius of the linear core."""
        return float(np.abs(np.linalg.eigvals(self.core[:, : self.states])).max())

    def within(self, radius: float) -> "SmallNetwork":
        """With the linear core's eigenvalues drawn back to this radius, where they pass it."""
        if radius == np.inf or self.radius <= radius:
            return self
        values, vectors = np.linalg.eig(self.core[:, : self.states])
        excess = values - values / np.maximum(np.abs(values) / radius, 1)
        change = (vectors * excess @ np.linalg.pinv(vectors)).real
        return self._replace(core=self.core - np.pad(change, ((0, 0), (0, self.inputs + 1))))

    def as_esn(self, dtype: Any = np.float64) -> ESN:
        """The network, with a linear neuron for each state unless it has a leak."""
        n, activation = self.states, self.activation
        if self.leak is None:
            e, leak = np.zeros(n), self.core_leak
            core = (self.core - (1 - leak) * np.eye(*self.core.shape)) / leak
            inner, E = np.vstack([core, self.inner]), np.hstack([np.eye(n), self.outer / leak])
            activation = LinearCore(n, activation) if self.hidden else jax.nn.identity
        else:
            inner, leak = self.inner, self.leak
            E, e = self.outer / leak.reshape(-1, 1), self.core[:, -1] / leak
        arrays = inner[:, :n], inner[:, n:-1], inner[:, -1], leak, E, e, self.start
        with np.errstate(over="ignore"):
            A, B, bias, leak, E, e, x0 = (to_device(np.array(a, dtype, order="C")) for a in arrays)
        return assemble_esn(Dense(A), B, bias, leak, activation, E, e, x0)

    def as_readout(self, penalty: Any, dtype: Any) -> LinearReadout:
        arrays = self.readout[:, :-1].T, self.readout[:, -1], penalty
        return LinearReadout(*(to_device(np.array(a, dtype, order="C")) for a in arrays))

    def table(self) -> Float[np.ndarray, "units features"]:
        """Every weight, from the features [z, u, 1, neurons, z', 1] to [z', neurons, y]."""
        n, k, d = self.states, self.hidden, self.core.shape[1]
        table = np.zeros((n + k + len(self.readout), d + k + n + 1))
        table[:n, :d], table[:n, d : d + k] = self.core, self.outer
        table[n : n + k, :d], table[n + k :, d + k :] = self.inner, self.readout
        return table

    def with_table(self, table: Float[np.ndarray, "units features"]) -> "SmallNetwork":
        n, k, d = self.states, self.hidden, self.core.shape[1]
        parts = table[:n, :d], table[n : n + k, :d], table[:n, d : d + k], table[n + k :, d + k :]
        return SmallNetwork(*parts, *self[4:])

    def learning(self) -> Bool[np.ndarray, "units features"]:
        """Which entries of the table are parameters."""
        mask = self.with_table(np.ones_like(self.table())).table() > 0
        mask[: self.states, : self.states + self.inputs] = self.leak is None
        return mask

    def read(self, z: Float[np.ndarray, "... states"]) -> Float[np.ndarray, "... outputs"]:
        return z @ self.readout[:, :-1].T + self.readout[:, -1]

    def neurons(self, features: Matrix) -> tuple[Matrix, Matrix]:
        """The activations and their slopes, for rows of [z, u, 1]."""
        return activate(self.activation, features @ self.inner.T.astype(features.dtype))

    def step(self, z: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """The next state, and its derivative by `z`."""
        values, slopes = self.neurons(features := np.concatenate([z, u, [1]]))
        jacobian = self.core + self.outer * slopes @ self.inner
        return self.core @ features + self.outer @ values, jacobian[:, : self.states]

    def closed(self, feedback: Float[np.ndarray, "inputs outputs"]) -> "SmallNetwork":
        """The network whose inputs have `feedback` times its last outputs added to them."""
        n, fed = self.states, feedback @ self.readout
        change = np.eye(self.core.shape[1])
        change[n:-1, :n], change[n:-1, -1] = fed[:, :-1], fed[:, -1]
        return self._replace(core=self.core @ change, inner=self.inner @ change)

    def rescaled(self, shift: np.ndarray, scale: np.ndarray) -> "SmallNetwork":
        """The network whose outputs are `shift` + `scale` y."""
        readout = scale[:, None] * self.readout
        readout[:, -1] += shift
        return self._replace(readout=readout)

    def in_basis(
        self, basis: Float[np.ndarray, "states states"], origin: np.ndarray
    ) -> "SmallNetwork":
        """The same map, on states w with z = origin + basis w."""
        n, inverse = self.states, np.linalg.inv(basis)
        change = np.eye(self.core.shape[1])
        change[:n, :n], change[:n, -1] = basis, origin
        core = self.core @ change
        core[:, -1] -= origin
        readout = np.column_stack([self.readout[:, :-1] @ basis, self.read(origin)])
        parts = inverse @ core, self.inner @ change, inverse @ self.outer, readout
        return SmallNetwork(*parts, inverse @ (self.start - origin), *self[5:])

    def grown(self, states: int, hidden: int, rng: np.random.Generator) -> "SmallNetwork":
        """A larger network with the same outputs. What is new reads the rest, and is not read."""
        n, k, d = self.states, self.hidden, states + self.inputs + 1
        fresh = random_network(states, self.inputs, hidden, len(self.readout), self.activation, rng)
        core, inner, outer, readout = fresh[:4]
        old = np.r_[:n, states:d]
        core[:n], inner[:k], outer[:n] = 0, 0, 0
        core[:n, old], inner[:k, old], outer[:n, :k] = self.core, self.inner, self.outer
        readout[:, np.r_[:n, states]] = self.readout
        return fresh._replace(start=np.pad(self.start, (0, states - n)))


def random_network(
    states: int,
    inputs: int,
    hidden: int,
    outputs: int,
    activation: Activation,
    rng: np.random.Generator,
) -> SmallNetwork:
    """A stable one for inputs of unit variance, with a readout of zero."""
    radius = rng.uniform(0.5, 0.85)
    turn = radius * np.linalg.qr(rng.standard_normal((states, states)))[0]
    drive = ((1 - radius**2) / inputs) ** 0.5 * rng.standard_normal((states, inputs))
    inner = rng.standard_normal((hidden, states + inputs + 1)) * 0.7 / (states + inputs) ** 0.5
    inner[:, -1] = rng.uniform(-1, 1, hidden)
    outer = rng.standard_normal((states, hidden)) * 0.1 / max(hidden, 1) ** 0.5
    core, readout = (
        np.column_stack([turn, drive, np.zeros(states)]),
        np.zeros((outputs, states + 1)),
    )
    return SmallNetwork(core, inner, outer, readout, np.zeros(states), activation)


def count_weights(states: int, inputs: int, hidden: int, outputs: int) -> int:
    """The parameters of a network with a linear core."""
    return (states + hidden) * (states + inputs + 1) + states * hidden + outputs * (states + 1)
