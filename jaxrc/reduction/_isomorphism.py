"""Realizations of one filter: the map between two, and all the others."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .._checks import as_scalar, as_weights, is_traced, require_host
from ..analysis._factors import factorize, hankel_values
from ..analysis._morphisms import check_channels
from ..analysis._view import as_linear
from ..operators._dense import matmul
from ..systems import (
    AbstractSystem,
    LinearSystem,
    Model,
    StateAffine,
    assemble,
    assemble_linear,
    check_system,
    system_dtype,
)
from ._projected import ProjectedSystem


def isomorphism(
    a: AbstractSystem, b: AbstractSystem, *, tolerance: Any = None
) -> Float[Array, "states states"]:
    """The one T with x_b = T x_a, for two canonical linear realizations of one filter.

    States are measured from rest, which is zero without a bias. Raises `ValueError` with the reason
    if there is no such T, or more than one. It runs on the host.

    Args:
        a: A `LinearSystem`, or a model fitted on one.
        b: Another.
        tolerance: The relative difference of responses that counts as none; `None` is the square
            root of the rounding.
    """
    first, second = as_linear(a, "a"), as_linear(b, "b")
    require_host("isomorphism", "`morphism_residuals`", a, b, tolerance, jnp.zeros(1))
    check_channels(a, b)
    if tolerance is None:
        tolerance = max(np.finfo(system.D.dtype).eps for system in (first, second)) ** 0.5
    tolerance = float(as_scalar("tolerance", tolerance, "float32", lambda x: x > 0, "positive"))
    for name, system in (("a", first), ("b", second)):
        factors = factorize(system, name)
        order = int(jnp.sum(hankel_values(factors) > factors.floor))
        if order < system.state_size:
            raise ValueError(
                f"`{name}` is not canonical: {order} of its {system.state_size} states are "
                "reachable and observable, so there is no single isomorphism. "
                f"Pass canonicalize({name}).model."
            )
    size = first.state_size
    if size != second.state_size:
        raise ValueError(
            f"`a` and `b` realize different filters: their orders are {size} and "
            f"{second.state_size}."
        )

    # One factor for both, so that its rows are pairs of states that the same past leads to.
    first, second = first._reading_previous(), second._reading_previous()
    pairs = np.asarray(factorize(first - second).reach, np.float64)
    ours, theirs = pairs[:, :size], pairs[:, size:]
    responses = [
        np.concatenate([states @ np.asarray(system._matrices()[2]).T, np.asarray(system.D).T])
        for states, system in ((ours, first), (theirs, second))
    ]
    gain = max(float(np.linalg.norm(response)) for response in responses)
    gap = np.linalg.norm(responses[0] - responses[1])
    if gap > tolerance * gain:
        raise ValueError(
            f"`a` and `b` realize different filters: their impulse responses differ by "
            f"{gap / gain:.2g} of their size, and `tolerance` is {tolerance:.2g}."
        )
    rests = [np.asarray(_at_rest(system)) for system in (a, b)]
    if np.abs(rests[0] - rests[1]).max() > tolerance * (gain + np.abs(rests[0]).max()):
        raise ValueError(
            f"`a` and `b` differ under zero input: they give {rests[0]} and {rests[1]}."
        )
    units = np.linalg.norm(ours, axis=0)
    T = np.linalg.lstsq(ours / units, theirs, rcond=0)[0].T / units
    return jnp.asarray(T, first.D.dtype)


def _at_rest(system: AbstractSystem) -> Array:
    return system.step(system.init_state(), jnp.zeros(system.input_size, system_dtype(system)))[1]


def change_basis(system: AbstractSystem, T: Any) -> AbstractSystem:
    """The system with the same outputs whose state is T x, for an invertible T.

    Linear and state-affine systems and models keep their kind. Any other is wrapped, with a flat
    state. A singular T raises in a direct call, and gives NaN under a transformation.
    """
    check_system("system", system)
    size, T = system.state_size, as_weights("T", T, system_dtype(system))
    if T.shape != (size, size):
        raise ValueError(f"`T` has shape {T.shape}, expected ({size}, {size}).")
    changed, invertible = _change(system, T)
    if not is_traced(invertible) and not invertible:
        raise ValueError(f"`T` is singular in {T.dtype}, expected an invertible matrix.")
    return changed


@eqx.filter_jit
def _change(system: AbstractSystem, T: Array) -> tuple[AbstractSystem, Array]:
    rows = jnp.abs(T).max(1, keepdims=True, initial=0)
    inverse = jnp.linalg.inv(T / rows) / rows.T
    # A condition number that the units of neither state space affect.
    invertible = jnp.sum(jnp.abs(inverse.T * T)) * jnp.finfo(T.dtype).eps < 0.01
    return _conjugate(system, T, jnp.where(invertible, inverse, jnp.nan)), invertible


def _conjugate(system: AbstractSystem, T: Array, inverse: Array) -> AbstractSystem:
    if type(system) is Model:
        reservoir = _conjugate(system.reservoir, T, inverse)
        return Model(system.scaling, reservoir, system.readout, system.status)
    x0 = matmul(T, ravel_pytree(system.init_state())[0])
    if type(system) is LinearSystem:
        A, B, C, D = system._matrices()
        A, B, C = matmul(matmul(T, A), inverse), matmul(T, B), matmul(C, inverse)
        bias = None if system.bias is None else matmul(T, system.bias)
        return assemble_linear(A, B, C, D, system.reads, bias, system.offset, x0)
    if type(system) is StateAffine:
        A, b = matmul(matmul(T[None], system.A), inverse[None]), matmul(system.b, T.T)
        C = inverse if system.C is None else matmul(system.C, inverse)
        return assemble(StateAffine, **vars(system) | dict(A=A, b=b, C=C, x0=x0))
    return ProjectedSystem(system, T.T, inverse, jnp.zeros_like(x0), x0)
