"""Gramian factors of a state-affine system.

They are those of P = A₀PA₀ᵀ + Σ wᵢ² (AᵢPAᵢᵀ + gᵢgᵢᵀ) and of its dual, where gᵢ is what monomial i
adds to the state at rest. Any positive weights give the same subspaces in exact arithmetic. But
small ones bury the states that only long paths reach, so they are cut no more than convergence
needs.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._programs import program
from ..families import StateAffine
from ..linalg import compress, matmul, safe_norm
from ._doubling import Factor, doubled_factors, negligible

_MOST_TERMS = 4096
_MOST_CUTS = 20
_RATE_AFTER_CUT = 0.98


class _Sums(NamedTuple):
    """Term k of each sum holds the paths through k of the Aᵢ, and is a Gramian of A₀."""

    totals: Float[Array, "2 states states"]
    starts: Float[Array, "2 states states"]
    """What the next terms grow from."""
    terms: Int[Array, ""]
    growth: Float[Array, ""]
    """By what factor the last terms raised the totals."""
    stable: Bool[Array, ""]
    cancellation: Float[Array, ""]

    def converged(self) -> Bool[Array, ""]:
        return jnp.all(jnp.array(list(map(negligible, self.starts, self.totals))))

    def bounded(self) -> Bool[Array, ""]:
        return jnp.abs(self.totals).max() < jnp.finfo(self.totals.dtype).max ** 0.4


def affine_factors(system: StateAffine) -> tuple[Factor, Factor, Float[Array, ""]] | None:
    """Both factors and the squarings' cancellation, or `None` if A₀ cannot be squared."""
    if not system.state_size:
        return system.A[0], system.A[0], jnp.zeros((), system.A.dtype)
    weights = jnp.asarray(system._peaks()[1:], system.A.dtype)
    for _ in range(_MOST_CUTS):
        sums, done = _sum(system, weights)
        if not sums.stable:
            break
        if done:
            return sums.totals[0], sums.totals[1], sums.cancellation
        weights = weights * _RATE_AFTER_CUT / sums.growth
    return None


@program
def _sum(system: StateAffine, weights: Float[Array, " terms"]) -> tuple[_Sums, Bool[Array, ""]]:
    A0, others = system.A[0], weights[:, None, None] * system.A[1:]
    size = len(A0)
    input_drive = matmul(others, system._rest()) + weights[:, None] * system.b[1:]
    C = jnp.eye(size, dtype=A0.dtype) if system.C is None else system.C

    def squares(*factors: Factor) -> Array:
        padded = (jnp.pad(f, ((0, max(size - len(f), 0)), (0, 0))) for f in factors)
        return jnp.stack(list(map(compress, padded)))

    def add(sums: _Sums) -> _Sums:
        terms, stable, cancellation = doubled_factors(A0, *sums.starts)
        totals = squares(*map(jnp.concatenate, zip(sums.totals, terms, strict=True)))
        moved = matmul(terms[0][None], others.mT), matmul(terms[1][None], others)
        starts = squares(*(lax.collapse(m, 0, 2) for m in moved))
        before, after = (safe_norm(t.reshape(2, -1), 1) for t in (sums.totals, totals))
        growth = jnp.where(before > 0, after / before, 1).max()
        return _Sums(totals, starts, sums.terms + 1, growth, stable, cancellation)

    def running(s: _Sums) -> Bool[Array, ""]:
        return s.stable & s.bounded() & ~s.converged() & (s.terms < _MOST_TERMS + size)

    starts, one = squares(input_drive, C), jnp.ones((), A0.dtype)
    sums = lax.while_loop(
        running, add, _Sums(0 * starts, starts, jnp.int32(0), one, jnp.array(True), 0 * one)
    )
    # More terms than states span the whole subspaces, so a sum that is only slow will do.
    return sums, sums.bounded() & (sums.converged() | (sums.growth < 1 + 1 / _MOST_TERMS))
