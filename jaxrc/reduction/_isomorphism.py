"""Realizations of one filter: the map between two, and all the others."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from .._checks import as_scalar, as_weights, is_traced, require_host
from .._programs import program
from ..analysis import as_linear, check_channels, evenly, factorize, hankel_values
from ..core import AbstractSystem, as_built_in, assemble, check_solvable, system_dtype
from ..families import LinearSystem, Model, ProjectedSystem, StateAffine, assemble_linear
from ..linalg import matmul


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
    rounding = 0.0
    for name, system in (("a", first), ("b", second)):
        factors = evenly(system, factorize(system, name))
        values = np.asarray(hankel_values(factors))
        order = int(np.sum(values > factors.floor))
        if order < system.state_size:
            raise ValueError(
                f"`{name}` is not canonical: {order} of its {system.state_size} states are "
                "reachable and observable, so there is no single isomorphism. "
                f"Pass canonicalize({name}).model."
            )
        rounding = max(rounding, float(factors.floor) / values.min(initial=np.inf))
    size = first.state_size
    if size != second.state_size:
        raise ValueError(
            f"`a` and `b` realize different filters: their orders are {size} and "
            f"{second.state_size}."
        )

    # One factor for both, so that its rows are pairs of states that the same past leads to.
    pairs = np.asarray(factorize(first - second).reach, np.float64)
    ours, theirs = pairs[:, :size], pairs[:, size:]
    _check_outputs(first, second, ours, theirs, tolerance)
    rests = [np.asarray(_at_rest(system)) for system in (a, b)]
    if np.abs(rests[0] - rests[1]).max() > tolerance * (
        _gain(first, ours) + np.abs(rests[0]).max()
    ):
        raise ValueError(
            f"`a` and `b` differ under zero input: they give {rests[0]} and {rests[1]}."
        )
    if not size:
        return first.D[:0, :0]
    # A weak state adds little to the outputs, but must still follow the same past in both systems.
    units = np.linalg.norm(pairs, axis=0)
    spans = (np.linalg.qr(half)[0] for half in np.split(pairs / units, 2, axis=1))
    angle = scipy.linalg.subspace_angles(*spans).max()
    if angle > max(tolerance, min(1e3 * rounding, 0.1)):
        raise ValueError(
            "`a` and `b` realize different filters: their outputs are close, but no linear map "
            f"carries the states of one onto the other's, by an angle of {angle:.2g}."
        )
    T = np.linalg.lstsq(ours / units[:size], theirs, rcond=0)[0].T / units[:size]
    return jnp.asarray(T, first.D.dtype)


def _gain(system: LinearSystem, states: np.ndarray) -> float:
    return float(np.linalg.norm(states @ np.asarray(system._matrices()[2]).T))


def _check_outputs(
    a: LinearSystem, b: LinearSystem, ours: np.ndarray, theirs: np.ndarray, tolerance: float
) -> None:
    """Raise unless paired states give the same outputs, and so does the input by itself."""
    gain = max(_gain(a, ours), _gain(b, theirs))
    if a.reads != b.reads:
        a, b = a._reading_previous(), b._reading_previous()
    (C1, D1), (C2, D2) = (map(np.asarray, system._matrices()[2:]) for system in (a, b))
    for gap, size in (
        (np.linalg.norm(ours @ C1.T - theirs @ C2.T), gain),
        (np.linalg.norm(D1 - D2), gain + max(float(np.linalg.norm(D)) for D in (D1, D2))),
    ):
        if gap > tolerance * size:
            raise ValueError(
                "`a` and `b` realize different filters, or split one differently between D and the "
                f"states: their impulse responses differ by {gap / size:.2g} of their size, and "
                f"`tolerance` is {tolerance:.2g}."
            )


def _at_rest(system: AbstractSystem) -> Array:
    return system.step(system.init_state(), jnp.zeros(system.input_size, system_dtype(system)))[1]


def change_basis(system: AbstractSystem, T: ArrayLike) -> AbstractSystem:
    """The system with the same outputs whose state is T x, for an invertible T.

    Linear and state-affine systems and models keep their kind. Any other is wrapped, with a flat
    state. A singular T raises in a direct call, and gives NaN under a transformation.
    """
    check_solvable("system", system)
    size, T = system.state_size, as_weights("T", T, system_dtype(system))
    if T.shape != (size, size):
        raise ValueError(f"`T` has shape {T.shape}, expected ({size}, {size}).")
    changed, invertible = _change(as_built_in(system), T)
    if not is_traced(invertible) and not invertible:
        raise ValueError(f"`T` is singular in {T.dtype}, expected an invertible matrix.")
    return changed


@program
def _change(system: AbstractSystem, T: Array) -> tuple[AbstractSystem, Array]:
    rows = jnp.abs(T).max(1, keepdims=True, initial=0)
    inverse = jnp.linalg.inv(T / rows) / rows.T
    # A condition number that the units of neither state space affect.
    invertible = jnp.sum(jnp.abs(inverse.T * T)) * jnp.finfo(T.dtype).eps < 0.01
    return _conjugate(system, T, jnp.where(invertible, inverse, jnp.nan)), invertible


def _conjugate(system: AbstractSystem, T: Array, inverse: Array) -> AbstractSystem:
    if type(system) is Model:
        return system._around(_conjugate(system.reservoir, T, inverse))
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
