"""Systems from NumPy's random numbers, which take no compilation to build."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from jaxrc.core import LinearReadout, Scaling
from jaxrc.families import assemble_esn, assemble_linear
from jaxrc.operators import Dense

U = np.random.default_rng(0).uniform(-1, 1, (40, 2))


class Draw:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape):
        return jnp.asarray(self.rng.uniform(-1, 1, shape) / np.sqrt(shape[-1] or 1))

    def network(self, size=5, inputs=2, leak=0.7, activation=jnp.tanh):
        A, B = Dense(self(size, size)), self(size, inputs)
        return assemble_esn(A, B, self(size), jnp.asarray(np.asarray(leak)), activation)

    def reduced(self, states, neurons):
        parts = Dense(self(neurons, states)), self(neurons, 2), self(neurons), jnp.asarray(0.8)
        return assemble_esn(*parts, jnp.tanh, self(states, neurons), self(states), self(states))

    def linear(self, size, reads):
        matrices = self(size, size), self(size, 2), self(3, size), self(3, 2)
        return assemble_linear(*matrices, reads, self(size), self(3), self(size))

    def scaling(self, size=2):
        return Scaling(self(size), jnp.asarray(self.rng.uniform(0.5, 2, size)))

    def readout(self, features, outputs=2):
        return LinearReadout(jnp.asarray(np.asarray(self(outputs, features)).T), self(outputs), 0.0)

    def model(self, reservoir, status=0):
        parts = self.scaling(reservoir.input_size), reservoir, self.readout(reservoir.output_size)
        return jaxrc.Model(*parts, jnp.asarray(np.int32(status)))


def flat(state):
    return np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(state))])
