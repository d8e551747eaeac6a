"""Calls of jaxrc, each with its inputs, and the jobs that check or time them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from _harness import start_jax
from _problem import NOISE, WASHOUT, Readout, as_problem, draw_network, draw_reduced, noisy_lorenz
from _trial import Effort

import jaxrc
from jaxrc import _platform

from . import plain
from .journal import Row
from .tasks import Task, judge, time_task

_PENALTY = 1e-2
_FITTED_ROWS, _TEST_ROWS, _FORECAST_ROWS = 20_000, 1000, 10


@dataclass(frozen=True)
class Workload:
    """The sizes of one call. `kind` is one of the methods."""

    kind: str
    size: int
    steps: int
    links: int = 10
    leak: float = 1.0
    members: int = 1
    states: int | None = None
    """The states of a network that has fewer than neurons, as a reduced one does."""

    def __str__(self) -> str:
        parts = [self.kind, f"{self.size:,} neurons"]
        parts += [f"{self.links} links"] * (self.links != 10)
        parts += [f"leak {self.leak}"] * (self.leak != 1)
        parts += [f"{self.states} states"] * bool(self.states)
        parts += [f"{self.members:,} members"] * (self.members > 1)
        return ", ".join([*parts, f"{self.steps:,} steps"])

    def task(self) -> Task:
        """The call, with the answer of the device in use."""
        task = getattr(self, self.kind)()
        return task._replace(expected=np.asarray(task.call()))

    def series(self) -> jax.Array:
        """A long series repeats a short one under fresh noise, which is quicker to make."""
        short = noisy_lorenz(min(self.steps, _FITTED_ROWS) + 1)
        series = np.resize(short, (self.steps + 1, 1))
        later = series[len(short) :]
        later += NOISE * np.random.default_rng(1).standard_normal(later.shape)
        return jnp.asarray(series)

    def network(self) -> Any:
        if self.states:
            return draw_reduced(self.states, self.size)
        return draw_network(self.size, self.links, leak=self.leak)

    def model(self) -> Any:
        return _fit(self.network(), self.series()[: _FITTED_ROWS + 1])

    def predict(self) -> Task:
        return Task(str(self), partial(self.model(), self.series()[:-1]), self.steps)

    def fit(self) -> Task:
        call = partial(_fitted_outputs, self.network(), self.series())
        return Task(str(self), call, self.steps)

    def forecast(self) -> Task:
        call = partial(jaxrc.forecast, self.model(), self.series()[:WASHOUT], self.steps)
        return Task(str(self), call, self.steps + WASHOUT, _FORECAST_ROWS)

    def gradient(self) -> Task:
        gains = jnp.linspace(0.5, 0.9, self.members)
        return Task(str(self), partial(_gradient, self.model(), self.series(), gains), self.steps)

    def sweep(self) -> Task:
        return Task(str(self), partial(_scores, self.size, self.members, self.series()))


def _fit(network: Any, series: jax.Array) -> Any:
    options: dict[str, Any] = {"washout": WASHOUT, "standardize": False}
    series = np.asarray(series)
    return jaxrc.fit(network, series[:-1], series[1:], readout=jaxrc.Ridge(_PENALTY), **options)


def _fitted_outputs(network: Any, series: jax.Array) -> np.ndarray:
    return np.asarray(_fit(network, series)(np.asarray(series)[:_TEST_ROWS]))[WASHOUT:]


def _gradient(model: Any, series: jax.Array, gains: jax.Array) -> jax.Array:
    """Unlike the jitted function, this can be pickled."""
    return _slopes(model, series, gains)


@eqx.filter_jit
def _slopes(model: Any, series: jax.Array, gains: jax.Array) -> jax.Array:
    def error(gain: jax.Array) -> jax.Array:
        A = jax.tree.map(lambda a: gain * a if eqx.is_inexact_array(a) else a, model.reservoir.A)
        outputs = eqx.tree_at(lambda model: model.reservoir.A, model, A)(series[:-1])
        return jnp.mean((outputs - series[1:])[WASHOUT:] ** 2)

    return jax.vmap(jax.grad(error))(gains)


def _scores(size: int, members: int, series: jax.Array) -> np.ndarray:
    grid = {"spectral_radius": np.linspace(0.3, 0.95, members).tolist()}
    options: dict[str, Any] = {"key": None, "penalties": [_PENALTY, 1.0], "washout": WASHOUT}
    rows, build = np.asarray(series), partial(jaxrc.ESN, 1, size)
    return np.asarray(jaxrc.sweep(build, grid, rows[:-1], rows[1:], **options).scores)


def prepare(workload: Workload) -> Task:
    start_jax("float32")
    return workload.task()


def prepare_plain(workload: Workload) -> Task:
    """The same forecast or gradient, on the same weights, for the plain scan."""
    task: Any = prepare(workload)
    model, series, last = task.call.args
    net, readout = model.reservoir, Readout(model.readout.weights, model.readout.intercept)
    if workload.kind == "gradient":
        network = jax.device_put(plain.as_network(as_problem(net, series, series, _PENALTY)))
        return task._replace(call=partial(plain.slopes, network, readout, series, last))
    reduced = plain.Reduced(net.A.as_matrix(), net.B, net.bias, net.E, net.e, net.init_state())
    return task._replace(call=partial(plain.forecast, reduced, readout, series, steps=last))


def prepare_checks(workloads: Sequence[Workload], dtype: str) -> list[Task]:
    start_jax(dtype)
    return [workload.task() for workload in workloads]


def agreement(dtype: str, tasks: Sequence[Task]) -> Iterator[Row]:
    """Each call on the default device, against the CPU's answer."""
    for task in tasks:
        yield judge(task, f"jaxrc, {dtype}", task.call(), dtype)


def time_jaxrc(effort: Effort, task: Task) -> Iterator[Row]:
    yield time_task(task, "jaxrc", effort)


def time_kernel(effort: Effort, task: Task) -> Iterator[Row]:
    yield time_task(task._replace(call=partial(task.call, fused=True)), "jaxrc, fused", effort)


def time_choice(change: dict[str, Any], label: str, effort: Effort, task: Task) -> Iterator[Row]:
    """Under the GPU's choices with this change, which in a rehearsal any device is given."""
    setattr(_platform, _platform.platform().upper(), _platform.GPU._replace(**change))
    # Rounding the factors of products is expected to change an answer.
    yield time_task(task, label, effort)._replace(excused="precision" in change)
