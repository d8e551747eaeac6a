"""Both Gramian factors of any system that reduces exactly, by the method that suits it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._checks import is_traced, require_host
from .._memory import require_memory
from .._status import Status
from ..operators._dense import matmul
from ..operators._matrix import as_dense, is_large, wrap
from ..systems import LinearSystem, StateAffine
from ._doubling import Factor, compress, doubled_factors, negligible
from ._krylov import fixed_factor, grown_factor
from ._stability import finite_weights, is_stable, require_sound
from ._view import Exact

_MOST_CANCELLATION = 8
_MOST_TERMS = 200
_MOST_HALVINGS = 40


class Factors(NamedTuple):
    """The Gramians are `reach.T @ reach` and `observe.T @ observe`. Both are zero on a fault."""

    reach: Float[Array, "rows states"]
    observe: Float[Array, "rows states"]
    floor: Float[Array, ""]
    """Hankel values up to this are rounding. It does not depend on the units of the states."""
    status: Int[Array, ""]

    def or_nan(self, result: Array) -> Array:
        """`result`, unless there was a fault."""
        return jnp.where(self.status == Status.SUCCESS, result, jnp.nan)


def factorize(system: Exact, name: str = "system") -> Factors:
    """The factors. A fault raises in a direct call, and sets their status under a trace."""
    if isinstance(system, StateAffine):
        factors = _state_affine(system)
    else:
        factors = _large(system) if is_large(system.A) else _dense(system)
    require_sound(name, system, factors.status)
    return factors


@eqx.filter_jit
def _conclude(
    system: Exact, reach: Factor, observe: Factor, status: Array, cancellation: Array | float = 0.0
) -> Factors:
    eps = jnp.finfo(reach.dtype).eps
    hopeless = (status == Status.SUCCESS) & (cancellation > eps**-0.4)
    status = jnp.where(hopeless, Status.ILL_CONDITIONED, status)
    status = jnp.where(finite_weights(system), status, Status.NONFINITE_WEIGHTS).astype(jnp.int32)
    rows = max(len(reach), len(observe))
    reach, observe = (
        jnp.pad(jnp.where(status == Status.SUCCESS, f, 0), ((0, rows - len(f)), (0, 0)))
        for f in (reach, observe)
    )
    # Rounding enters through each state, through each entry of A, and through the squarings.
    spread, gain = (jnp.linalg.norm(f, axis=0) for f in (reach, observe))
    noise = (100 + 8 * jnp.where(status == Status.SUCCESS, cancellation, 0)) * jnp.sum(
        spread * gain
    )
    if isinstance(system, LinearSystem) and not is_large(system.A):
        noise += 30 * jnp.linalg.norm(gain[:, None] * as_dense(system.A) * spread[None])
    return Factors(reach, observe, lax.stop_gradient(eps * noise), status)


def _unless(good: Bool[Array, ""], fault: Status | Array) -> Int[Array, ""]:
    return jnp.where(good, Status.SUCCESS, fault).astype(jnp.int32)


def _dense(system: LinearSystem) -> Factors:
    size = system.A.shape[0]
    require_memory(
        16 * size**2 * system.D.dtype.itemsize,
        f"Balancing {size:,} dense states",
        "give `A` as a sparse matrix or an operator",
    )
    factors, cancellation = _by_doubling(system)
    if is_traced(factors) or int(factors.status) == Status.NONFINITE_WEIGHTS:
        return factors
    if int(factors.status) == Status.SUCCESS and float(cancellation) <= _MOST_CANCELLATION:
        return factors
    # Single steps lose half as many digits to a bad basis as squarings do, but cannot be traced.
    if is_stable(system.A) and (pair := _by_steps(system)):
        square = (jnp.asarray(np.pad(f, ((0, size - len(f)), (0, 0)))) for f in pair)
        return _conclude(system, next(square), next(square), jnp.int32(Status.SUCCESS))
    return factors


@eqx.filter_jit
def _by_doubling(system: LinearSystem) -> tuple[Factors, Float[Array, ""]]:
    A, B, C, _ = system._matrices()
    (reach, observe), stable, cancellation = doubled_factors(A, B.T, C)
    return _conclude(
        system, reach, observe, _unless(stable, Status.UNSTABLE), cancellation
    ), cancellation


def _by_steps(system: LinearSystem) -> tuple[Any, Any] | None:
    A = wrap(system.A)
    if (reach := grown_factor(A, as_dense(system.B))) is None:
        return None
    observe = grown_factor(A.transpose(), as_dense(system.C).T)
    return None if observe is None else (reach, observe)


def _large(system: LinearSystem) -> Factors:
    A, B, C = wrap(system.A), as_dense(system.B), as_dense(system.C)
    stable = is_stable(A)
    if not is_traced(system, stable):
        pair = _by_steps(system) if stable else None
        fault = Status.NOT_CONVERGED if stable else Status.UNSTABLE
        return _conclude(system, *(pair or (B.T, C)), jnp.int32(Status.SUCCESS if pair else fault))
    (reach, reached), (observe, seen) = fixed_factor(A, B), fixed_factor(A.transpose(), C.T)
    reach, observe = (compress(f) if len(f) > len(B) else f for f in (reach, observe))
    status = jnp.where(stable, _unless(reached & seen, Status.NOT_CONVERGED), Status.UNSTABLE)
    return _conclude(system, reach, observe, status)


def _state_affine(system: StateAffine) -> Factors:
    """Any positive weights of the monomials give the same subspaces, if the sums converge."""
    require_host("Balancing a StateAffine", "", system, finite_weights(system))
    weights = jnp.asarray(system._peaks()[1:], system.A.dtype)
    factors, converged = _weighted_sums(system, weights)
    for _ in range(_MOST_HALVINGS):
        if converged or int(factors.status) != Status.SUCCESS:
            return factors
        weights = weights / 2
        factors, converged = _weighted_sums(system, weights)
    return factors._replace(status=jnp.int32(Status.ILL_CONDITIONED))


class _Sums(NamedTuple):
    totals: tuple[Factor, ...]
    starts: tuple[Factor, ...]
    """What the next term of each sum grows from."""
    terms: Int[Array, ""]
    stable: Bool[Array, ""]
    cancellation: Float[Array, ""]

    def finite(self) -> Bool[Array, ""]:
        return self.stable & jnp.isfinite(jnp.sum(jnp.stack(self.totals) ** 2))

    def converged(self) -> Bool[Array, ""]:
        return jnp.all(jnp.array(list(map(negligible, self.starts, self.totals))))


@eqx.filter_jit
def _weighted_sums(system: StateAffine, weights: Array) -> tuple[Factors, Bool[Array, ""]]:
    """Factors of P = A₀PA₀ᵀ + Σ wᵢ² (AᵢPAᵢᵀ + gᵢgᵢᵀ) and of its dual, with g the push at rest.

    Term k of each sum holds the paths through k of the Aᵢ, and is a Gramian of A₀.
    """
    A0, others = system.A[0], weights[:, None, None] * system.A[1:]
    size = len(A0)
    pushes = matmul(others, system.x0) + weights[:, None] * system.b[1:]
    C = jnp.eye(size, dtype=A0.dtype) if system.C is None else system.C

    def square(factor: Factor) -> Factor:
        return compress(jnp.pad(factor, ((0, max(size - len(factor), 0)), (0, 0))))

    def add(sums: _Sums) -> _Sums:
        terms, stable, cancellation = doubled_factors(A0, *sums.starts)
        totals = (compress(jnp.concatenate(pair)) for pair in zip(sums.totals, terms, strict=True))
        moved = matmul(terms[0][None], others.mT), matmul(terms[1][None], others)
        starts = (square(lax.collapse(m, 0, 2)) for m in moved)
        return _Sums(tuple(totals), tuple(starts), sums.terms + 1, stable, cancellation)

    if not size:
        return _conclude(system, A0, A0, jnp.int32(Status.SUCCESS)), jnp.array(True)
    zeros, starts = jnp.zeros_like(A0), (square(pushes), square(C))
    first = _Sums((zeros, zeros), starts, jnp.int32(0), jnp.array(True), zeros[0, 0])
    sums = lax.while_loop(
        lambda s: s.finite() & ~s.converged() & (s.terms < _MOST_TERMS), add, first
    )
    status = _unless(is_stable(A0), Status.UNSTABLE)
    factors = _conclude(system, sums.totals[0], sums.totals[1], status, sums.cancellation)
    return factors, sums.finite() & sums.converged()


@jax.jit
def hankel_values(factors: Factors) -> Float[Array, " states"]:
    """The Hankel singular values, descending, and zero beyond the rank of the factors."""
    rows, size = factors.reach.shape
    values = jnp.linalg.svd(matmul(factors.observe, factors.reach.T), compute_uv=False)
    return factors.or_nan(jnp.pad(values, (0, size - rows)))
