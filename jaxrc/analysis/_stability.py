"""The echo state property of linear systems, and what a call does without it."""

import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._checks import as_dtype, is_traced
from .._programs import program
from .._status import Status
from ..core import AbstractSystem
from ..families import StateAffine
from ..linalg import Matrix, as_dense, as_operator, is_large, moduli, wrap
from ..linalg import spectral_radius as estimate_radius
from ._doubling import most_doublings
from ._view import Exact, as_linear


def spectral_radius(system: Any) -> Float[Array, ""]:
    """The largest modulus of an eigenvalue of a linear system's `A`, or of a matrix or operator.

    Exact to rounding, except for a sparse operator of over 2,048 rows. There it is the growth over
    600 steps: within 1% for a random operator, but too high for a long chain.
    """
    if isinstance(system, AbstractSystem):
        return radius_of(as_linear(system).A)
    matrix = as_operator("system", system, as_dtype(None))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"`system` has shape {matrix.shape}, expected a square matrix.")
    return radius_of(matrix)


def linear_forgets(A: Matrix) -> Bool[Array, ""]:
    """`is_stable`, with a warning for the caller's caller where the radius is too rough to tell."""
    if is_large(A) and wrap(A)._known_radius() is None:
        radius = radius_of(A)
        if not is_traced(radius) and abs(radius - 1) < 0.01:
            warnings.warn(
                "The spectral radius of a sparse operator this large is an estimate, and "
                f"{radius:.4f} is too near 1 to tell. Pass `A` as a dense array to be sure.",
                stacklevel=3,
            )
    return is_stable(A)


def is_stable(A: Matrix) -> Bool[Array, ""]:
    """Whether the spectral radius is far enough below 1 for the powers to vanish in time."""
    return radius_of(jax.lax.stop_gradient(A)) < 1 - rounding_margin(A.dtype)


def rounding_margin(dtype: Any) -> float:
    """How far below 1 a factor per step must be, to be told from 1."""
    return 2.0 ** (5 - most_doublings(dtype))


@program
def radius_of(A: Matrix) -> Float[Array, ""]:
    """The spectral radius, by the best method for the matrix."""
    if (known := wrap(A)._known_radius()) is not None:
        return known
    return estimate_radius(wrap(A)) if is_large(A) else moduli(as_dense(A)).max(initial=0)


def finite_weights(system: AbstractSystem) -> Bool[Array, ""]:
    """Whether no array of `system` holds NaN or infinity."""
    arrays = filter(eqx.is_inexact_array, jax.tree.leaves(system))
    return jnp.all(jnp.array([jnp.isfinite(a).all() for a in arrays]))


def require_sound(name: str, system: Exact, status: Int[Array, ""]) -> None:
    """Raise if `status` is known and names a fault of the system."""
    if is_traced(status) or int(status) == Status.SUCCESS:
        return
    if int(status) == Status.NONFINITE_WEIGHTS:
        raise ValueError(f"`{name}` holds NaN or infinity in its matrices, expected finite ones.")
    A = system.A[0] if isinstance(system, StateAffine) else system.A
    radius = f"its spectral radius is {radius_of(jax.lax.stop_gradient(A)):.6g}"
    if int(status) == Status.NOT_CONVERGED:
        raise ValueError(
            f"The response of `{name}` outlasts the steps that are followed for a large operator: "
            f"{radius}. Lower that; a direct call follows more steps than a transformed one."
        )
    if is_stable(A):
        raise ValueError(
            f"`{name}` is stable ({radius}), but its basis is too ill-conditioned for {A.dtype}. "
            "Call `canonicalize` on it directly, or build it from smaller sections."
        )
    raise ValueError(
        f"`{name}` does not forget its past: {radius}, and must be below 1. "
        "Scale A down, or convert a continuous system by `LinearSystem.from_continuous`."
    )
