"""Estimators on given rows, with no reservoir to compile."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np


@eqx.filter_jit
def solve(estimator, x, y, weight=None, order=(0,)):
    """What `estimator` finishes with, once it has seen equal chunks in this order."""
    weight = jnp.ones(len(x), x.dtype) if weight is None else weight
    carry = estimator.init(x.shape[1], y.shape[1], dtype=x.dtype, key=jax.random.key(0))
    chunks = [jnp.split(a, len(order)) for a in (x, y, weight, jnp.arange(len(x)))]
    for i in order:
        carry = estimator.update(carry, *(a[i] for a in chunks))
    return estimator.finish(carry)


def solve_as_planned(estimator, x, y, weight=None, order=(0,)):
    """The same, by the route that `fit` would choose."""
    weight = jnp.ones(len(x), x.dtype) if weight is None else weight
    planned = estimator.plan(x.shape[1], weight, lambda e: solve(e, x, y, weight, order))
    return solve(planned, x, y, weight, order)


def predict(readout, x):
    return np.asarray(x, float) @ np.asarray(readout.weights, float) + np.asarray(readout.intercept)


def with_gaps(x, y, seed=0):
    """Rows of weights 0, 1 and 2, with NaN in the first kind; and the same rows repeated."""
    weight = np.random.default_rng(seed).integers(0, 3, len(x))
    spoilt = (np.where(weight[:, None] > 0, a, np.nan) for a in (x, y))
    return (*spoilt, weight.astype(x.dtype)), (np.repeat(x, weight, 0), np.repeat(y, weight, 0))


def problem(rows, features, seed=0, weakest=1e-2):
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.normal(size=(features, features)))[0]
    x = rng.normal(size=(rows, features)) * np.geomspace(1, weakest, features) @ mixing + 0.5
    return x, x @ rng.normal(size=(features, 2)) + 0.1 * rng.normal(size=(rows, 2)) + [3, -7]
