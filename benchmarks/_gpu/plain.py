"""What one would write by hand with `lax.scan`: a gather for the links, and normal equations."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _contenders import Call, Contender
from _harness import start_jax
from _problem import WASHOUT, Problem, Readout
from _trial import Effort
from jax import Array, lax

from .journal import Row
from .tasks import Task, time_task

NAME = "Plain scan"
# A GPU would otherwise round float32 factors to ten bits, which gives other answers.
_dot = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Network(NamedTuple):
    """A reservoir with no leak. `indices` and `values` are (neurons, links)."""

    indices: Any
    values: Any
    B: Any
    bias: Any

    def step(self, x: Array, u: Array) -> Array:
        return jnp.tanh((self.values * x[self.indices]).sum(1) + _dot(self.B, u) + self.bias)

    def start(self) -> Array:
        return jnp.zeros_like(self.bias)


class Reduced(NamedTuple):
    """A network with more neurons than states, and no leak."""

    A: Any
    B: Any
    bias: Any
    E: Any
    e: Any
    x0: Any

    def step(self, x: Array, u: Array) -> Array:
        return _dot(self.E, jnp.tanh(_dot(self.A, x) + _dot(self.B, u) + self.bias)) + self.e

    def start(self) -> Array:
        return self.x0


def as_network(problem: Problem, links: int | None = None) -> Network:
    """The problem's weights on the host, with every row padded to `links` or to the longest."""
    counts = np.diff(problem.A.indptr)
    used = np.arange(links or counts.max()) < counts[:, None]
    indices, values = np.zeros(used.shape, np.int32), np.zeros(used.shape)
    indices[used], values[used] = problem.A.indices, problem.A.data
    return Network(indices, values, problem.B, problem.bias)


def _states(network: Network | Reduced, inputs: Array) -> Array:
    return lax.scan(lambda x, u: (network.step(x, u),) * 2, network.start(), inputs)[1]


def _read(readout: Readout, x: Array) -> Array:
    return _dot(x, readout.weights) + readout.intercept


@jax.jit
def fit(network: Network, series: Array, penalties: Array) -> Readout:
    """A one-step forecaster's readout for each penalty."""
    x, y = _states(network, series[:-1])[WASHOUT:], series[1 + WASHOUT :]
    centred = x - x.mean(0)
    gram, moment = _dot(centred.T, centred), _dot(centred.T, y - y.mean(0))

    def solve(penalty: Array) -> Readout:
        factor = jax.scipy.linalg.cho_factor(gram + penalty * jnp.eye(len(gram)))
        weights = jax.scipy.linalg.cho_solve(factor, moment)
        return Readout(weights, y.mean(0) - _dot(x.mean(0), weights))

    # On a CPU, batches of LAPACK calls can wait for each other for ever.
    on_cpu = jax.default_backend() == "cpu"
    return lax.map(solve, penalties) if on_cpu else jax.vmap(solve)(penalties)


@jax.jit
def predict(network: Network, readout: Readout, inputs: Array) -> Array:
    return _read(readout, _states(network, inputs))


def forecast(network: Network | Reduced, readout: Readout, history: Array, steps: int) -> Array:
    def step(x: Array, _: None) -> tuple[Array, Array]:
        return network.step(x, y := _read(readout, x)), y

    return lax.scan(step, _states(network, history)[-1], length=steps)[1]


@jax.jit
def sweep(networks: Network, train: Array, test: Array, penalties: Array) -> Array:
    """The test NRMSE of each network at each penalty."""

    def scores(network: Network) -> Array:
        x, y = _states(network, test[:-1])[WASHOUT:], test[1 + WASHOUT :]
        outputs = jax.vmap(_read, (0, None))(fit(network, train, penalties), x)
        return jnp.sqrt(jnp.mean((outputs - y) ** 2, (1, 2))) / y.std()

    return jax.vmap(scores)(networks)


def slopes(network: Network, readout: Readout, series: Array, gains: Array) -> Array:
    """The derivative of the squared error by a factor on the links, at each of `gains`."""

    def error(gain: Array) -> Array:
        outputs = predict(network._replace(values=gain * network.values), readout, series[:-1])
        return jnp.mean((outputs - series[1:])[WASHOUT:] ** 2)

    return jax.vmap(jax.grad(error))(gains)


def time_plain(effort: Effort, task: Task) -> Iterator[Row]:
    """The task calls `forecast` or `slopes`, which are jitted here so that they can be pickled."""
    call: Any = task.call
    jitted = jax.jit(partial(call.func, **call.keywords))
    yield time_task(task._replace(call=partial(jitted, *call.args)), NAME, effort)


class Plain64(Contender):
    name = NAME
    package = "jax"
    dtype = "float64"
    layout = "sparse"

    def __init__(self, problem: Problem, reference: Readout | None) -> None:
        self.device, self.problem = start_jax(self.dtype), problem
        self.network, self.train = self.construct(), jnp.asarray(problem.train)

    def construct(self) -> Network:
        return jax.device_put(as_network(self.problem))

    def fit(self) -> Readout:
        readouts = fit(self.network, self.train, np.array([self.problem.penalty]))
        return Readout(readouts.weights[0], readouts.intercept[0])

    def calls(self, readout: Readout) -> dict[str, Call]:
        problem = self.problem
        readout, inputs, history = jax.device_put((readout, problem.test[:-1], problem.history))
        loop = jax.jit(partial(forecast, steps=problem.steps))
        return {
            "predict": partial(predict, self.network, readout, inputs),
            "forecast": partial(loop, self.network, readout, history),
        }


class Plain32(Plain64):
    dtype = "float32"
