"""Gramians, and what their product says about the order of a system."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._memory import require_memory
from .._status import Status
from ..core import AbstractSystem
from ..linalg import matmul
from ._factors import evenly, factorize, hankel_values
from ._view import as_balanceable


def gramian_factors(
    system: AbstractSystem,
) -> tuple[Float[Array, "states columns"], Float[Array, "states columns"]]:
    """Lc and Lo, where the reachability Gramian is Lc Lcᵀ and the observability Gramian Lo Loᵀ.

    They hold twice the digits of the Gramians, and few columns for a large operator. They are
    defined up to a rotation of their columns, so differentiate only what does not depend on it.
    """
    factors = factorize(as_balanceable(system))
    return factors.or_nan(factors.reach.T), factors.or_nan(factors.observe.T)


def gramians(
    system: AbstractSystem,
) -> tuple[Float[Array, "states states"], Float[Array, "states states"]]:
    """The solutions of P = A P Aᵀ + B Bᵀ and Q = Aᵀ Q A + Cᵀ C."""
    reach, observe = gramian_factors(system)
    require_memory(
        2 * len(reach) ** 2 * reach.dtype.itemsize,
        f"Holding two Gramians of {len(reach):,} states",
        "use `gramian_factors`",
    )
    return matmul(reach, reach.T), matmul(observe, observe.T)


def hankel_singular_values(system: AbstractSystem) -> Float[Array, " states"]:
    """How much each balanced state carries from past inputs to future outputs, descending.

    Examples:
        >>> import jaxrc
        >>> system = jaxrc.LinearSystem([[0.5]], [[1.0]], [[3.0]])
        >>> round(float(jaxrc.hankel_singular_values(system)[0]), 3)
        4.0
    """
    return hankel_values(factorize(as_balanceable(system)))


def is_canonical(system: AbstractSystem) -> Bool[Array, ""]:
    """Whether every state is reachable and observable, by a margin above rounding.

    That is, whether `canonicalize` would keep them all. A large random system is canonical in
    exact arithmetic but not by this test, since most of its Hankel values are below rounding.
    """
    view = as_balanceable(system)
    factors = evenly(view, factorize(view))
    return jnp.all(hankel_values(factors) > factors.floor) & (factors.status == Status.SUCCESS)
