"""The states that inputs reach, and those that outputs cannot see."""

import warnings

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import require_host
from ..core import AbstractSystem
from ..families import LinearSystem
from ._factors import factorize
from ._reachable import Reachable, find_reachable
from ._view import as_linear


def reachable_subspace(system: AbstractSystem) -> Float[Array, "states reachable"]:
    """An orthonormal basis of the span of B, AB, A²B, ..., as exact arithmetic would give it.

    It may be far larger than the numerical order. Warns if rounding leaves its dimension in doubt.
    """
    linear = as_linear(system)
    basis = reachable_part("reachable_subspace", linear).basis
    return jnp.asarray(np.linalg.qr(basis)[0], linear.D.dtype)


def unobservable_subspace(system: AbstractSystem) -> Float[Array, "states unobservable"]:
    """An orthonormal basis of the states that C, CA, CA², ... all send to zero.

    Warns if rounding leaves its dimension in doubt.
    """
    linear = as_linear(system)
    basis = reachable_part("unobservable_subspace", linear, dual=True).basis
    return jnp.asarray(np.linalg.qr(basis, "complete")[0][:, basis.shape[1] :], linear.D.dtype)


def reachable_part(function: str, system: LinearSystem, *, dual: bool = False) -> Reachable:
    """The reachable part of `system` or of its transpose, on behalf of a public function."""
    require_host(function, "`gramian_factors`", system, jnp.zeros(1))
    A, B, C, _ = map(np.asarray, system._matrices())
    factors = factorize(system)
    spread = np.abs(np.asarray(factors.observe if dual else factors.reach)).max(0, initial=0)
    part = find_reachable(A.T, C.T, spread) if dual else find_reachable(A, B, spread)
    if not part.certain:
        warnings.warn(
            f"The {'observable' if dual else 'reachable'} dimension of `system` cannot be told in "
            f"{A.dtype}: some modes are neither clearly coupled nor clearly not. The best guess is "
            f"{len(part.A)} of {len(A)}."
            + " Build it in float64, with jax_enable_x64."
            * (A.dtype == np.float32),
            stacklevel=3,
        )
    return part
