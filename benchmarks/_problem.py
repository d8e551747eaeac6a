"""The network and the series that every contender is given."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from _harness import start_jax
from scipy import sparse

RADIUS = 0.8
LEAK = 1.0
WASHOUT = 100
NOISE = 0.05


class Readout(NamedTuple):
    """Weights as (neurons, outputs), and the intercept."""

    weights: Any
    intercept: Any


@dataclass(frozen=True)
class Problem:
    """One-step forecasting with a given network. `train` and `test` have `steps + 1` rows."""

    A: sparse.csr_array
    B: np.ndarray
    bias: np.ndarray
    train: np.ndarray
    test: np.ndarray
    penalty: float
    diagonals: bool = False
    """Whether `draw_network` laid the links on diagonals, which a SciPy matrix does not keep."""

    @property
    def size(self) -> int:
        return self.B.shape[0]

    @property
    def degree(self) -> int:
        return round(self.A.nnz / self.size)

    @property
    def steps(self) -> int:
        return len(self.train) - 1

    @property
    def history(self) -> np.ndarray:
        """The rows that precede a closed-loop forecast."""
        return self.test[:WASHOUT]


def standardized(series: Any) -> np.ndarray:
    """The series in float64, with zero mean and unit variance in each channel."""
    series = np.asarray(series, np.float64)
    return (series - series.mean(axis=0)) / series.std(axis=0)


def noisy_lorenz(steps: int) -> np.ndarray:
    """The Lorenz system's first coordinate, observed with noise, as (steps, 1).

    Without noise the error of a fit falls to the rounding level, where precisions cannot agree.
    """
    import jaxrc

    clean = standardized(jaxrc.datasets.lorenz(steps))[:, :1]
    return clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape)


def draw_reduced(states: int, neurons: int, leak: float = LEAK, activation: Any = None) -> Any:
    """Random weights with one input, in the shape of a reduced network and so at its cost."""
    import jax.numpy as jnp

    from jaxrc.families import assemble_esn
    from jaxrc.operators import Dense

    random = np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return jnp.asarray(0.5 * random.normal(size=shape) / shape[-1] ** 0.5)

    fields = Dense(draw(neurons, states)), draw(neurons, 1), draw(neurons), jnp.asarray(leak, float)
    return assemble_esn(*fields, activation or jnp.tanh, draw(states, neurons), draw(states), None)


def draw_network(size: int, degree: int = 10, diagonals: bool = False, **settings: Any) -> Any:
    """A jaxrc reservoir with one input, from a fixed key."""
    import jax

    import jaxrc

    settings = {"spectral_radius": RADIUS, "leak": LEAK} | settings
    links = (
        {"weights": partial(jaxrc.weights.diagonals, count=degree)}
        if diagonals
        else {"degree": degree}
    )
    return jaxrc.ESN(1, size, key=jax.random.key(0), **links, **settings)


def make_problem(
    size: int, degree: int, steps: int, penalty: float, diagonals: bool = False
) -> Problem:
    """Draw the weights and the data in float64. This starts JAX, so call it in its own process."""
    start_jax("float64")
    train, test = np.split(noisy_lorenz(2 * (steps + 1)), 2)
    problem = as_problem(draw_network(size, degree, diagonals), train, test, penalty)
    return replace(problem, diagonals=diagonals)


def as_problem(esn: Any, train: np.ndarray, test: np.ndarray, penalty: float) -> Problem:
    """A jaxrc reservoir's weights, on the host, with these series."""
    A = sparse.csr_array(np.asarray(esn.A.as_matrix()))
    return Problem(A, np.asarray(esn.B), np.asarray(esn.bias), train, test, penalty)
