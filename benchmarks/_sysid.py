"""Fit a network with a linear core by jax-sysid, which needs a Python of its own for an older JAX.

It reads standardised rows and sizes from the .npz file that is named, and writes the weights there.
"""

import sys
import time

import jax
import numpy as np
from jax_sysid.models import Model

ADAM, LBFGS, PENALTY = 1000, 3000, 1e-7


@jax.jit
def next_state(z: jax.Array, u: jax.Array, weights: list[jax.Array]) -> jax.Array:
    core, inner, outer, _ = weights
    features = jax.numpy.concatenate([z, u, jax.numpy.ones(1)])
    return core @ features + outer @ jax.numpy.tanh(inner @ features)


@jax.jit
def output(z: jax.Array, _: jax.Array, weights: list[jax.Array]) -> jax.Array:
    return weights[3][:, :-1] @ z + weights[3][:, -1]


def main(path: str) -> None:
    given = dict(np.load(path))
    (u, y), (n, k, seed) = (given["inputs"], given["targets"]), map(int, given["sizes"])
    rng, width = np.random.default_rng(seed), n + u.shape[1] + 1
    core = np.hstack([0.5 * np.eye(n), 0.1 * rng.standard_normal((n, width - n))])
    shapes = (k, width), (n, k), (y.shape[1], n + 1)
    model = Model(n, y.shape[1], u.shape[1], state_fcn=next_state, output_fcn=output)
    model.init(params=[core, *(0.1 * rng.standard_normal(shape) for shape in shapes)])
    model.loss(rho_x0=PENALTY, rho_th=PENALTY)
    model.optimization(adam_epochs=ADAM, lbfgs_epochs=LBFGS, iprint=-1)
    began = time.perf_counter()
    # Its output reads the state before a step.
    model.fit(y[:-1], u[1:])
    np.savez(path, *model.params, seconds=time.perf_counter() - began)


if __name__ == "__main__":
    main(sys.argv[1])
