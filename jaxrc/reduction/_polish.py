"""Fitting a layer of neurons to a one-step regression, on the host in float64."""

import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from threadpoolctl import ThreadpoolController

from ..families import Activation
from ..refinement import activate

Matrix = Float[np.ndarray, "rows columns"]

# Per row. It keeps the Gram matrix invertible when neurons are saturated or duplicated.
PENALTY = 1e-13
_HISTORY = 20
_SCIPY_FOLDER = re.compile(r"scipy(\.libs|/\.dylibs)")


def solve_layer(centred: Matrix, targets: Matrix, per_row: float = PENALTY) -> tuple[Matrix, float]:
    """The ridge weights from centred neuron values to targets, and what their penalty comes to."""
    gram = centred.T @ centred
    penalty = per_row * max(len(centred), np.trace(gram) / max(len(gram), 1))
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
