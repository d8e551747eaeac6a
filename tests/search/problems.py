"""One small problem, so that the tests of sweeps share few compiled programs, and its oracle."""

import jax
import numpy as np

import jaxrc
from tests.oracles import esn_states, memory_task, ridge

INPUTS, TARGETS = memory_task(300)
TARGETS[[40, 260]] = np.nan
GRID = {"spectral_radius": [0.4, 0.9], "leak": [0.3, 0.6, 1.0]}
PENALTIES = [1e-3, 1.0]
WASHOUT = 20
CPUS = jax.devices("cpu")


def network(key, size=36, **settings):
    return jaxrc.ESN(1, size, degree=3, key=key, **settings)


def run(grid=GRID, inputs=INPUTS, targets=TARGETS, build=network, **options):
    usual = {"key": jax.random.key(1), "seeds": 2, "penalties": PENALTIES, "washout": WASHOUT}
    usual |= {"devices": jax.devices()[:1], "batch_size": 4}
    return jaxrc.sweep(build, grid, inputs, targets, **usual | options)


def numpy_nrmse(predictions, targets):
    known = ~np.isnan(targets).any(1)
    return np.sqrt(np.mean(((predictions - targets)[known] / targets[known].std(0)) ** 2))


def numpy_score(
    reservoir, penalty, states=esn_states, inputs=INPUTS, targets=TARGETS, washout=WASHOUT
):
    """Fitted on the first four fifths of the rows and scored on the rest, all in NumPy."""
    split = len(inputs) * 4 // 5
    x = states(reservoir, (inputs - inputs[:split].mean(0)) / inputs[:split].std(0))
    used = washout + np.flatnonzero(~np.isnan(targets[washout:split]).any(1))
    weights, intercept = ridge(x[used], targets[used], penalty)
    return numpy_nrmse(x[split:] @ weights + intercept, targets[split:])


def members(result):
    """Each score's index, with its point, key and last axis's value."""
    *names, _, last = result.axes
    for index in np.ndindex(result.scores.shape):
        point = {name: result.axes[name][i] for name, i in zip(names, index, strict=False)}
        key = jax.random.split(jax.random.key(1), len(result.axes["seed"]))[index[-2]]
        yield index, point, key, result.axes[last][index[-1]]
