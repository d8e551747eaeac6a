"""Newton's method for a loss on linear predictions plus a function of the squared norm.

Optimistix has no damped Newton minimiser. In float32 its BFGS and L-BFGS stop with predictions up
to 2% of their spread from the minimum's, where these steps come within 2e-5.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float

from ..linalg import matmul

_MOST_STEPS = 300
_MOST_PRODUCTS = 50

Point = Float[Array, "outputs columns"]


class Problem(NamedTuple):
    """Minimise sum(losses(point @ design)) + penalty(‖point[:, 1:]‖²).

    The design's first row is the intercept's. Its rows are orthogonal, so that a Cholesky factor
    of the Hessian keeps the weak ones.
    """

    design: Float[Array, "columns rows"]
    losses: Callable[[Float[Array, "outputs rows"]], Float[Array, " rows"]]
    penalty: Callable[[Array], Array]
    weight: Float[Array, " rows"]
    separable: bool
    """Whether each output's loss is known to depend on no other output."""

    def gradients(self, predictions: Array) -> Float[Array, "outputs rows"]:
        return jax.grad(lambda p: self.losses(p).sum())(predictions)

    def penalty_value(self, point: Point) -> Float[Array, ""]:
        return self.penalty(jnp.sum(point[:, 1:] ** 2))

    def value(self, point: Point, predictions: Array) -> Float[Array, ""]:
        """The objective, with infinity for NaN."""
        total = self.losses(predictions).sum() + self.penalty_value(point)
        return jnp.where(jnp.isnan(total), jnp.inf, total)

    def ridge(self, point: Point) -> Float[Array, ""]:
        """The penalty on the squared norm that has the same gradient at this point."""
        return jax.grad(self.penalty)(jnp.sum(point[:, 1:] ** 2))

    def solve(self, point: Point, right: Point, damping: Array) -> Point:
        """Solve with the Hessian, with `damping` added to the curvature of each row's loss.

        Conjugate gradients are preconditioned by each output's own block, which is the whole
        Hessian unless the loss couples the outputs or the penalty is curved.
        """
        design, info = self.design, jnp.finfo(point.dtype)
        predictions, extra = matmul(point, design), damping * self.weight
        curvature_of = jax.linearize(self.gradients, predictions)[1]
        penalty_hessian = jax.linearize(jax.grad(self.penalty_value), point)[1]
        ridge = jnp.full(len(design), 2 * self.ridge(point)).at[0].set(0)

        def factor(curvature: Float[Array, " rows"]) -> Array:
            block = matmul(design * (jnp.maximum(curvature, 0) + extra)[None], design.T)
            rounding = len(design) * info.eps * jnp.diagonal(block) + info.tiny**0.5
            return jnp.linalg.cholesky(block + jnp.diag(jnp.maximum(ridge, 0) + rounding))

        def product(direction: Point) -> Point:
            moved = matmul(direction, design)
            return matmul(curvature_of(moved) + extra[None] * moved, design.T) + penalty_hessian(
                direction
            )

        def own_curvature(output: Array) -> Float[Array, " rows"]:
            return curvature_of(jnp.zeros_like(predictions).at[output].set(1))[output]

        if self.separable:
            factors = lax.map(factor, curvature_of(jnp.ones_like(predictions)))
        else:
            factors = lax.map(lambda output: factor(own_curvature(output)), jnp.arange(len(point)))

        def divide(a: Point, trans: int) -> Point:
            return linalg.solve_triangular(factors, a[..., None], trans, lower=True)[..., 0]

        # In whitened coordinates the tolerance holds for weak directions as for strong ones.
        whitened = cg(
            lambda a: divide(product(divide(a, 1)), 0),
            divide(right, 0),
            tol=float(info.eps) ** 0.6,
            maxiter=_MOST_PRODUCTS,
        )[0]
        return divide(whitened, 1)


class _Progress(NamedTuple):
    point: Point
    damping: Float[Array, ""]
    quiet: Array
    """How many steps in a row have promised no more than rounding."""
    steps: Array


def minimise(problem: Problem, start: Point, reach: Array) -> tuple[Point, Bool[Array, ""]]:
    """A minimum, and whether it was reached. The first step moves predictions by about `reach`."""
    design, eps = problem.design, jnp.finfo(start.dtype).eps
    lengths = 2.0 ** jnp.arange(3, -21, -1, dtype=start.dtype)
    steepness = jnp.abs(problem.gradients(matmul(start, design))).sum() / problem.weight.sum()
    first = jnp.where(steepness > 0, steepness, 1) / (len(start) * reach)

    def advance(progress: _Progress) -> _Progress:
        point, damping, quiet, steps = progress
        predictions = matmul(point, design)
        gradients = problem.gradients(predictions)
        gradient = matmul(gradients, design.T) + jax.grad(problem.penalty_value)(point)
        step = -problem.solve(point, gradient, damping)
        moved = matmul(step, design)
        values = lax.map(
            lambda t: problem.value(point + t * step, predictions + t * moved), lengths
        )
        length, improves = (
            lengths[values.argmin()],
            values.min() < problem.value(point, predictions),
        )

        # Close to the minimum the objective's rounding hides the gain, and the step is trusted.
        size = jnp.abs(problem.losses(predictions)).sum() + jnp.abs(problem.penalty_value(point))
        size += jnp.sum(jnp.abs(gradients) * matmul(jnp.abs(point), jnp.abs(design)))
        close = jnp.abs(jnp.sum(gradient * step)) <= 16 * eps * size
        length = jnp.where(close, 1, jnp.where(improves, length, 0))
        change = jnp.where(length >= 1, 0.1, jnp.where(length > 0, 0.5 / length, 100))
        return _Progress(
            jnp.where(length > 0, point + length * step, point),
            jnp.maximum(damping * change, eps * first),
            jnp.where(close, quiet + 1, 0),
            steps + 1,
        )

    def settled(progress: _Progress) -> Array:
        # A heavily damped step is short anywhere, so it proves nothing.
        return (progress.quiet >= 3) & (progress.damping <= 1e-4 * first)

    def goes_on(progress: _Progress) -> Array:
        return (
            ~settled(progress) & (progress.steps < _MOST_STEPS) & (progress.damping < first / eps)
        )

    end = lax.while_loop(goes_on, advance, _Progress(start, first, jnp.int32(0), jnp.int32(0)))
    return end.point, settled(end)
