"""Fitting a layer of neurons to a one-step regression, on the host in float64."""

from collections import deque
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._padding import pad_rows
from .._programs import program
from ..families import Activation

Matrix = Float[np.ndarray, "rows columns"]

# Per row. It keeps the Gram matrix invertible when neurons are saturated or duplicated.
PENALTY = 1e-13
_HISTORY = 20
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

    with np.errstate(all="ignore"):
        return _minimise(objective, weights.ravel(), steps).reshape(weights.shape)


def _minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray, steps: int
) -> np.ndarray:
    """L-BFGS with backtracking, for at most `steps` evaluations.

    SciPy's would do, but its wheels carry a second BLAS whose threads then compete with NumPy's.
    """
    loss, gradient = objective(x)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)
    direction = -0.01 * gradient / np.linalg.norm(gradient)
    for _ in range(steps):
        descent = gradient @ direction
        if not descent < -1e-12 * loss:
            break
        new_loss, new_gradient = objective(x + direction)
        if not new_loss <= loss + 1e-4 * descent:
            direction = 0.3 * direction
            continue
        change = new_gradient - gradient
        if (curvature := float(direction @ change)) > 0:
            history.append((direction, change, curvature))
        x, loss, gradient = x + direction, new_loss, new_gradient
        direction = -_inverse_hessian(history, gradient) if history else 2 * direction
    return x


def _inverse_hessian(
    history: deque[tuple[np.ndarray, np.ndarray, float]], gradient: np.ndarray
) -> np.ndarray:
    """The two-loop recursion over (step, change of gradient, their product)."""
    vector, shares = gradient.copy(), []
    for step, change, curvature in reversed(history):
        shares.append(step @ vector / curvature)
        vector -= shares[-1] * change
    _, change, curvature = history[-1]
    vector *= curvature / (change @ change)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        vector += (share - change @ vector / curvature) * step
    return vector
