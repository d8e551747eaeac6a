"""Both Gramian factors of any system that reduces exactly, by the method that suits it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._checks import is_traced, require_host
from .._memory import require_memory
from .._platform import platform
from .._programs import program
from .._status import Status
from ..core import assemble
from ..families import LinearSystem, StateAffine
from ..linalg import as_dense, compress, is_large, matmul, safe_norm, wrap
from ._affine import affine_factors
from ._doubling import Factor, doubled_factors, may_be_stable
from ._krylov import fixed_factor, grown_factor
from ._stability import finite_weights, is_stable, require_sound
from ._view import Exact

_MOST_CANCELLATION = 8
# Channels whose sizes differ by less than this are left as they are.
_UNEVEN = 16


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


@program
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
    spread, gain = (safe_norm(f, 0) for f in (reach, observe))
    noise = (100 + 8 * jnp.where(status == Status.SUCCESS, cancellation, 0)) * jnp.sum(
        spread * gain
    )
    if isinstance(system, LinearSystem) and not is_large(system.A):
        noise += 30 * safe_norm(gain[:, None] * as_dense(system.A) * spread[None])
    overflows = (status == Status.SUCCESS) & ~jnp.isfinite(noise)
    status = jnp.where(overflows, Status.ILL_CONDITIONED, status).astype(jnp.int32)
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
    stable = is_stable(system.A) if platform() == "gpu" else int(factors.status) != Status.UNSTABLE
    if stable and (pair := _by_steps(system)):
        square = (jnp.asarray(np.pad(f, ((0, size - len(f)), (0, 0)))) for f in pair)
        return _conclude(system, next(square), next(square), jnp.int32(Status.SUCCESS))
    return factors


@program
def _by_doubling(system: LinearSystem) -> tuple[Factors, Float[Array, ""]]:
    A, B, C, _ = system._matrices()
    (reach, observe), converged, cancellation = doubled_factors(A, B.T, C)
    # Only eigenvalues can tell which fault it was, so only a batch with a fault pays for them.
    # A GPU takes them from the host and a TPU has none, so there the powers must tell.
    judge = is_stable if platform() == "cpu" else may_be_stable
    stable = lax.cond(
        unvmap_any(~converged), judge, lambda _: jnp.array(True), lax.stop_gradient(A)
    )
    status = _unless(converged, jnp.where(stable, Status.ILL_CONDITIONED, Status.UNSTABLE))
    return _conclude(system, reach, observe, status, cancellation), cancellation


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
    require_host("Balancing a StateAffine", "", system, finite_weights(system))
    stable = is_stable(system.A[0]) & finite_weights(system)
    sums = affine_factors(system) if stable else None
    if sums is None:
        empty = jnp.zeros_like(system.A[0])
        return _conclude(
            system, empty, empty, jnp.where(stable, Status.ILL_CONDITIONED, Status.UNSTABLE)
        )
    return _conclude(system, sums[0], sums[1], jnp.int32(Status.SUCCESS), sums[2])


def evenly(system: Exact, factors: Factors) -> Factors:
    """The factors to take an order from, in which no channel is lost for having small units.

    Weak channels are only ever raised, so an error bound from these factors holds for `system`.
    """
    # One side after the other, since a weak input also makes the outputs that it feeds look weak.
    inputs = system.input_size if isinstance(system, LinearSystem) else 1
    for side, channels in (("C", system.output_size), ("B", inputs)):
        if channels > 1 and factors.reach.size:
            even, changed = _evened(system, factors, side)
            if is_traced(changed) or changed:
                system, factors = even, factorize(even)
    return factors


@program
def _evened(system: Exact, factors: Factors, side: str) -> tuple[Exact, Bool[Array, ""]]:
    matrix = getattr(system, side)
    matrix = jnp.eye(len(system.x0), dtype=system.x0.dtype) if matrix is None else as_dense(matrix)
    rows, factor = (matrix, factors.reach) if side == "C" else (matrix.T, factors.observe)
    sizes = lax.stop_gradient(matmul(jnp.abs(rows), safe_norm(factor, 0)))
    sizes = jnp.where(sizes > 0, sizes / sizes.max(), 1)
    changed = sizes.min() * _UNEVEN < 1
    rows = rows / jnp.where(changed, sizes, 1)[:, None]
    return assemble(type(system), **vars(system) | {side: rows if side == "C" else rows.T}), changed


@program
def hankel_values(factors: Factors) -> Float[Array, " states"]:
    """The Hankel singular values, descending, and zero beyond the rank of the factors."""
    rows, size = factors.reach.shape
    values = jnp.linalg.svd(matmul(factors.observe, factors.reach.T), compute_uv=False)
    return factors.or_nan(jnp.pad(values, (0, size - rows)))
