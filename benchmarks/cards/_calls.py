"""The calls that are compiled, each with its limits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from _problem import draw_reduced

import jaxrc
from jaxrc._programs import program
from jaxrc.core import LinearReadout, Scaling
from jaxrc.families import LinearCore

ROWS = 20_000
MEMBERS = 4096


@dataclass(frozen=True)
class Call:
    """`make` prepares a call on the CPU. Memory is in MB, and kernels are for each time step."""

    title: str
    make: Callable[[], Callable[[], Any]]
    kernels: float = 0
    steps: int = 0
    memory: float = 1
    members: int = 1
    """The size of its batch. No solver may be called once for each."""
    state: str = ""
    """A shape that a time loop must carry, which shows how many segments run side by side."""
    sums_loops: bool = False
    """Whether a step goes through every time loop, as in a gradient."""
    refusal: str | None = None
    """Words of an error with which it may be refused."""
    rehearsal: Callable[[], Callable[[], Any]] | None = None
    """A cheaper call that takes the same steps, to count them by."""


def _series(rows: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (rows, 1)).astype(np.float32)


def _model(reservoir: Any) -> jaxrc.Model:
    one, size = np.ones(1, np.float32), reservoir.output_size
    readout = LinearReadout(np.full((size, 1), 0.1 / size, np.float32), 0 * one, one[0])
    return jaxrc.Model(Scaling(0 * one, one), reservoir, readout, np.int32(0))


@functools.cache
def _sparse(size: int = 500, leak: float = 1.0) -> jaxrc.Model:
    return _model(jaxrc.ESN(1, size, key=None, leak=leak))


def _reduced(states: int = 32, neurons: int = 96, activation: Any = jnp.tanh) -> jaxrc.Model:
    return _model(draw_reduced(states, neurons, 0.8, activation))


def _fit(size: int, rows: int) -> Callable[[], Any]:
    return functools.partial(jaxrc.fit, _sparse(size).reservoir, *[_series(rows)] * 2, washout=100)


def _run(model: jaxrc.Model) -> Callable[[], Any]:
    return functools.partial(model, _series(ROWS))


def _forecast(model: jaxrc.Model, fused: bool = False) -> Callable[[], Any]:
    return functools.partial(jaxrc.forecast, model, _series(100), ROWS, fused=fused)


def _batched_gradient() -> Callable[[], Any]:
    def gradient(model: jaxrc.Model, batch: jax.Array) -> Any:
        return eqx.filter_grad(lambda model: jnp.mean(jax.vmap(model)(batch) ** 2))(model)

    return functools.partial(program(gradient), _sparse(200), _series(ROWS).reshape(50, -1, 1))


def _sweep(members: int) -> Callable[[], Any]:
    def build(key: jax.Array, radius: jax.Array) -> jaxrc.ESN:
        return jaxrc.ESN(1, 200, key=key, spectral_radius=radius)

    series, grid = _series(ROWS), {"radius": np.linspace(0.5, 1, members)}
    options = {"key": jax.random.key(0), "washout": 100, "batch_size": members}
    return functools.partial(jaxrc.sweep, build, grid, series, series, **options)


def _truncations() -> Callable[[], Any]:
    def truncate(A: jax.Array, B: jax.Array) -> Any:
        return jax.vmap(lambda A, B: jaxrc.balanced_truncation(jaxrc.LinearSystem(A, B, B.T), 8))(
            A, B
        )

    shapes = (256, 32, 32), (256, 32, 1)
    return functools.partial(program(truncate), *(np.zeros(shape, np.float32) for shape in shapes))


CALLS = {
    "fit": Call("Fit, 500 neurons", lambda: _fit(500, ROWS), kernels=1.5, steps=192, memory=200),
    "long-fit": Call(
        "Fit, 2,000 neurons, 1,000,000 rows",
        lambda: _fit(2000, 10**6),
        kernels=2.5,
        steps=192,
        memory=8000,
        state="f32[2000,1024]",
        rehearsal=lambda: _fit(2000, ROWS),
    ),
    "predict": Call(
        "Predict, 500 neurons", lambda: _run(_sparse()), kernels=2.5, steps=192, memory=16
    ),
    "leaky": Call(
        "Predict, 500 neurons, leak 0.05",
        lambda: _run(_sparse(leak=0.05)),
        kernels=2.5,
        steps=1600,
        memory=16,
    ),
    "forecast": Call(
        "Forecast, 500 neurons", lambda: _forecast(_sparse()), kernels=2.5, steps=ROWS + 512
    ),
    "reduced-run": Call(
        "Predict, 32 states, 96 neurons",
        lambda: _run(_reduced()),
        kernels=4.5,
        steps=192,
        memory=64,
    ),
    "reduced-forecast": Call(
        "Forecast, 32 states, 96 neurons",
        lambda: _forecast(_reduced()),
        kernels=4.5,
        steps=ROWS + 512,
    ),
    "fused": Call(
        "Fused forecast, 32 states, 256 neurons",
        lambda: _forecast(_reduced(32, 256), fused=True),
        memory=64,
        refusal="on a GPU of compute capability 8.0",
    ),
    "core": Call(
        "The same with a linear core",
        lambda: _forecast(_reduced(32, 256, LinearCore(32, jnp.tanh)), fused=True),
        memory=64,
        refusal="on a GPU of compute capability 8.0",
    ),
    "gradient": Call(
        "Gradient, 200 neurons, 50 series",
        _batched_gradient,
        kernels=12.5,
        steps=1200,
        memory=64,
        sums_loops=True,
    ),
    "sweep": Call(
        "Sweep, 4,096 members of 200 neurons",
        lambda: _sweep(MEMBERS),
        kernels=2.5,
        steps=ROWS + 512,
        memory=20_000,
        members=MEMBERS,
        rehearsal=lambda: _sweep(1),
    ),
    "truncation": Call(
        "`balanced_truncation`, 256 systems of 32 states", _truncations, memory=64, members=256
    ),
}
