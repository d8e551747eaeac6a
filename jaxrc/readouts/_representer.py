"""Any loss and any increasing penalty, minimised within the span of the rows."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_dtype, as_positive
from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul
from ._held import AbstractHoldingEstimator, Held
from ._loss import Loss, as_loss, at_scale, is_separable, row_losses, suits
from ._newton import Problem, minimise
from ._rows import is_precision_limited
from ._spectral import Spectrum


class Representer(AbstractHoldingEstimator):
    """Minimises `Σ_t loss(x_t W + c, y_t) + penalty(‖W‖²)`, with `c` unpenalised.

    By the representer theorem W lies in the span of the rows, so the search has no more
    dimensions than there are rows, however many features there are.

    Args:
        loss: "squared", "huber", "logistic", "quantile", one of `jaxrc.losses`, or a
            differentiable function of one row's prediction and target. With "logistic" the
            targets are labels or probabilities, and the model gives logits.
        penalty: A positive number, which multiplies the squared norm, or an increasing function
            of it. The readout's `penalty` is that function's slope at the solution.
    """

    loss: Loss
    penalty: Float[Array, ""] | Callable[[Array], Any]
    copies: ClassVar[int] = 7
    advice: ClassVar[str] = (
        "Representer found no minimum. `loss` and `penalty` must be finite and differentiable "
        "there, `penalty` must increase, and a logistic loss needs both labels in every channel; "
        "a stronger penalty or a wider corner of the loss also helps."
    )

    def __init__(self, loss: Any, penalty: Any) -> None:
        self.loss = as_loss(loss)
        self.penalty = (
            penalty if callable(penalty) else as_positive("penalty", penalty, as_dtype(None))
        )

    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        origin, (x, y, weight) = lax.stop_gradient(rows.origin()), rows.filled()
        x = jnp.where(weight[None] > 0, x - origin.x[:, None], 0)
        design = jnp.concatenate([jnp.ones_like(x[:1]), x])
        loss = at_scale(self.loss, y.T, weight > 0)
        losses = lambda p: weight * row_losses(loss, p, y)  # noqa: E731
        whole = Problem(design, losses, self._penalty_value, weight, is_separable(loss))

        left, values, right, _ = Spectrum.of(lax.stop_gradient(x).T)
        spanned = whole._replace(design=jnp.concatenate([jnp.ones_like(x[:1]), values * left.T]))
        right = jnp.where(values > 0, right, 0)

        def enter(point: Array) -> Array:
            return jnp.concatenate([point[:, :1], matmul(point[:, 1:], right.T)], 1)

        def leave(point: Array) -> Array:
            return jnp.concatenate([point[:, :1], matmul(point[:, 1:], right)], 1)

        def gradient(point: Array) -> Array:
            gradients = whole.gradients(matmul(point, design))
            return matmul(gradients, design.T) + jax.grad(whole.penalty_value)(point)

        def find(*_: Any) -> tuple[Array, Array]:
            start = _start(spanned, y, origin.y, values[0, 0])
            point, settled = minimise(spanned, start, origin.y_scale.mean())
            return leave(point), settled.astype(x.dtype)

        def with_derivative(point: Array, settled: Array) -> Array:
            def divide(_: Any, right: Array) -> Array:
                # Outside the span the only curvature is the penalty's.
                inside = spanned.solve(enter(point), enter(right), jnp.zeros_like(settled))
                return leave(inside) + (right - leave(enter(right))) / (2 * whole.ridge(point))

            def invert(hessian: Callable[[Array], Array], right: Array) -> Array:
                return lax.custom_linear_solve(hessian, right, divide, symmetric=True)

            return lax.custom_root(gradient, point, lambda _, found: found, invert)

        point, settled = _without_derivative(find)
        point = with_derivative(point, settled)
        weights, ridge = point[:, 1:].T, whole.ridge(point)
        readout = LinearReadout(weights, point[:, 0] - matmul(origin.x, weights), ridge)

        count, unit = weight.sum(), weights / origin.y_scale[None]
        residual = (matmul(point, design) - y) / origin.y_scale[:, None]
        error = matmul(residual**2, weight) + ridge * jnp.sum(unit**2, 0)
        squared_norms = rounding * (matmul(x**2, weight) + count * origin.x**2)
        limited = is_precision_limited(origin, unit, squared_norms, ridge, error, count)
        status = jnp.where(limited, Status.LOW_PRECISION, jnp.int32(Status.SUCCESS))
        solved = (settled > 0) & (ridge >= 0) & jnp.isfinite(point).all()
        status = jnp.where(solved, status, Status.SOLVE_FAILED)
        if not callable(self.penalty):
            status = jnp.where(self.penalty > 0, status, Status.INVALID_PENALTY)
        return readout, jnp.where(suits(self.loss, y), status, Status.INVALID_LABELS)

    def _penalty_value(self, squared_norm: Float[Array, ""]) -> Float[Array, ""]:
        penalty = self.penalty
        penalty_value = penalty(squared_norm) if callable(penalty) else penalty * squared_norm
        return jnp.asarray(penalty_value, squared_norm.dtype)

    def _square(self, features: int, outputs: int, rows: int) -> int:
        return (4 + outputs) * min(features, rows) ** 2


def _start(problem: Problem, y: Array, mean: Array, strongest: Array) -> Array:
    """Small weights, as a penalty may have a corner at zero, and the better of two intercepts."""
    design, info = problem.design, jnp.finfo(y.dtype)
    correlation = matmul((y - mean[:, None]) * problem.weight[None], design[1:].T)
    weights = 1e-3 * correlation / (strongest**2 + info.tiny)
    a, b = (jnp.concatenate([c[:, None], weights], 1) for c in (mean, jnp.zeros_like(mean)))
    better = problem.value(a, matmul(a, design)) <= problem.value(b, matmul(b, design))
    return jnp.where(better, a, b)


def _without_derivative(search: Callable[[], Any]) -> Any:
    """What `search` returns, with everything that it closes over cut off from differentiation."""
    closed, constants = jax.closure_convert(search)
    return closed(*lax.stop_gradient(constants))
