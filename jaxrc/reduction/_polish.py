"""Fitting a layer of neurons to a one-step regression, on the host in float64."""

import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from threadpoolctl import ThreadpoolController

from .._padding import pad_rows
from .._programs import program
from ..families import Activation

Matrix = Float[np.ndarray, "rows columns"]

# Per row. It keeps the Gram matrix invertible when neurons are saturated or duplicated.
PENALTY = 1e-13
_HISTORY = 20
_SCIPY_FOLDER = re.compile(r"scipy(\.libs|/\.dylibs)")
_BLOCK = 2**15


@program
def _value_and_derivative(activation: Activation, x: Array) -> tuple[Array, Array]:
    return jax.jvp(activation, (x,), (jnp.ones_like(x),))


def activate(activation: Activation, preactivation: Matrix) -> tuple[Matrix, Matrix]:
    """An elementwise activation and its derivative. `preactivation` is overwritten."""
    if activation in (jnp.tanh, jax.nn.tanh):
        value = np.tanh(preactivation)
        return value, np.subtract(1, np.square(value, out=preactivation), out=preactivation)
    # Blocks of one size share a program, whatever the numbers of rows and neurons.
    shape, size = preactivation.shape, preactivation.size
    blocks = pad_rows(preactivation.ravel(), max(-(-size // _BLOCK), 1) * _BLOCK).reshape(
        -1, _BLOCK
    )
    parts = zip(*(_value_and_derivative(activation, block) for block in blocks), strict=True)
    value, derivative = (np.concatenate(p, dtype=np.float64)[:size].reshape(shape) for p in parts)
    return value, derivative


def solve_layer(centred: Matrix, targets: Matrix) -> tuple[Matrix, float]:
    """The ridge weights from centred neuron values to targets, and what their penalty comes to."""
    gram = centred.T @ centred
    penalty = PENALTY * max(len(centred), np.trace(gram) / max(len(gram), 1))
    gram[np.diag_indices_from(gram)] += penalty
    weights = np.linalg.solve(gram, centred.T @ targets)
    return weights, float(penalty * np.vdot(weights, weights))


def polish(
    activation: Activation, weights: Matrix, features: Matrix, targets: Matrix, steps: int
) -> Matrix:
    """Improve `weights`, so that activation(features @ weights) spans `targets` more closely.

    The output layer is solved in closed form at each step (variable projection). At that optimum
    its own change does not affect the loss, so the gradient treats it as constant.
    """
    targets = targets - targets.mean(axis=0)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values, derivatives = activate(activation, features @ flat.reshape(weights.shape))
        values -= values.mean(axis=0)
        layer, penalty = solve_layer(values, targets)
        residual = values @ layer - targets
        loss = np.vdot(residual, residual) + penalty
        derivatives *= np.matmul(residual, layer.T, out=values)
        return loss, 2 * (features.T @ derivatives).ravel()

    return _minimise(objective, weights.ravel(), steps).reshape(weights.shape)


def _minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray, steps: int
) -> np.ndarray:
    """L-BFGS, for about `steps` evaluations."""
    from scipy.optimize import minimize  # Only those who need it wait for its import.

    # SciPy's wheels carry a BLAS of their own, whose idle threads would spin against NumPy's.
    pools = ThreadpoolController()
    own = [p["filepath"] for p in pools.info() if _SCIPY_FOLDER.search(p["filepath"])]
    options = {"maxfun": steps, "maxcor": _HISTORY, "ftol": 0, "gtol": 0}
    with np.errstate(all="ignore"), pools.select(filepath=own).limit(limits=1):
        found = minimize(objective, x, jac=True, method="L-BFGS-B", options=options)
    return found.x if np.isfinite(found.fun) else x
