"""Rounds of building, fitting and discarding a model, each with hyperparameters of its own."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import jaxrc

Round = Callable[[np.random.Generator, int], Any]


@functools.cache
def _data() -> tuple[Any, Any]:
    series = jaxrc.datasets.mackey_glass(601, dt=6.0)
    return series[:-1], series[1:]


def _key(rng: np.random.Generator) -> jax.Array:
    return jax.random.key(rng.integers(2**31))


def _settings(rng: np.random.Generator) -> dict[str, Any]:
    names = "spectral_radius", "leak", "input_scale", "bias_scale"
    return {name: rng.uniform(0.3, 0.9) for name in names} | {"key": _key(rng)}


def _ridge(rng: np.random.Generator) -> jaxrc.Ridge:
    return jaxrc.Ridge(10 ** rng.uniform(-3, 0))


def _fitted(rng: np.random.Generator, size: int) -> jaxrc.Model:
    return jaxrc.fit(
        jaxrc.ESN(1, size, **_settings(rng)), *_data(), readout=_ridge(rng), washout=50
    )


def network(rng: np.random.Generator, size: int) -> Any:
    """The washout changes too."""
    reservoir, washout = jaxrc.ESN(1, size, **_settings(rng)), int(rng.integers(20, 100))
    model = jaxrc.fit(reservoir, *_data(), readout=_ridge(rng), washout=washout)
    return model(_data()[0]), jaxrc.forecast(model, _data()[0], 50)


def sizes(rng: np.random.Generator, size: int) -> Any:
    return _fitted(rng, size * int(rng.integers(1, 5)))


def families(rng: np.random.Generator, size: int) -> Any:
    key, x = _key(rng), rng.uniform(0.3, 0.9)
    builders = [
        lambda: jaxrc.ES2N(1, size, key=key, proximity=x),
        lambda: jaxrc.DiagonalReservoir(1, size, key=key, max_radius=x),
        lambda: jaxrc.StateAffine(1, size, key=key, contraction=x),
        lambda: jaxrc.LinearSystem.random(1, size, key=key, spectral_radius=x),
        lambda: jaxrc.Noisy(jaxrc.ESN(1, size, key=key), x / 100),
        lambda: jaxrc.Chain(jaxrc.DelayLine(1, 4), jaxrc.RandomFeatures(4, size, key=key, scale=x)),
    ]
    return jaxrc.fit(builders[rng.integers(len(builders))](), *_data(), readout=_ridge(rng))


def readouts(rng: np.random.Generator, size: int) -> Any:
    x = rng.uniform(0.1, 1)
    choices = [
        jaxrc.RidgeCV([x / 10, x]),
        jaxrc.RLS(x, forgetting=1 - x / 1000),
        jaxrc.LMS(x),
        jaxrc.KernelRidge(x),
        jaxrc.ConstrainedLeastSquares(x),
    ]
    readout = choices[rng.integers(len(choices))]
    return jaxrc.fit(jaxrc.ESN(1, size, **_settings(rng)), *_data(), readout=readout)


def classifier(rng: np.random.Generator, size: int) -> Any:
    sequences, labels = rng.normal(size=(40, 15, 1)), np.arange(40) % 2
    reservoir = jaxrc.ESN(1, size, **_settings(rng))
    return jaxrc.fit_classifier(reservoir, sequences, labels, readout=_ridge(rng)).scores(sequences)


def sweep(rng: np.random.Generator, size: int) -> Any:
    """Its `build` is a new function each time."""
    return jaxrc.sweep(
        lambda key, leak: jaxrc.ESN(1, size, key=key, leak=leak),
        {"leak": rng.uniform(0.3, 0.9, 2).tolist()},
        *_data(),
        key=_key(rng),
        penalties=[rng.uniform(0.01, 0.1)],
    ).model


def reduction(rng: np.random.Generator, size: int) -> Any:
    model = _fitted(rng, size)
    return jaxrc.reduce(model, *_data(), tolerance=rng.uniform(1, 2), states=4, neurons=8).model


def gradients(rng: np.random.Generator, size: int) -> Any:
    """Its optimizer is a new one each time, with another learning rate."""
    optimizer = optax.adam(10 ** rng.uniform(-6, -4))
    return jaxrc.train(_fitted(rng, size), *_data(), optimizer=optimizer, steps=2)


def files(rng: np.random.Generator, size: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        jaxrc.save(path := Path(folder) / "model.npz", _fitted(rng, size))
        return jaxrc.load(path)(_data()[0])


ROUNDS: dict[str, Round] = {
    each.__name__: each
    for each in (network, sizes, families, readouts, classifier, sweep, reduction, gradients, files)
}
