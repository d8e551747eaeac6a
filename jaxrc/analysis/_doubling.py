"""Factors of the Gramians of a dense system, by doubling the horizon.

A factor F holds one direction of the state in each row, and its Gramian FᵀF is never formed.
Every operation and test treats each state in its own units, so rescaling them changes nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool, Float

from ..linalg import compress, matmul

Factor = Float[Array, "rows states"]

# Up to this size a QR costs about the same for twice the rows, so a round doubles twice.
_SMALL = 64


def most_doublings(dtype: Any) -> int:
    """Few enough that rounding cannot make the powers of a marginal matrix vanish."""
    return 40 if np.dtype(dtype) == np.float64 else 20


def negligible(tail: Factor, factor: Factor) -> Bool[Array, ""]:
    """Whether `tail` is below the rounding of `factor` in every state."""
    sizes = [jnp.abs(a).max(0, initial=0) for a in (tail, factor)]
    return jnp.all(sizes[0] <= jnp.finfo(factor.dtype).eps * sizes[1])


def powers_vanish(A: Float[Array, "states states"]) -> Bool[Array, ""]:
    """Whether the spectral radius is below 1. Not differentiable."""
    return _square_repeatedly(A)[0]


def may_be_stable(A: Float[Array, "states states"]) -> Bool[Array, ""]:
    """Whether the powers vanish, or cancel so much that rounding alone could make them grow."""
    vanished, cancellation = _square_repeatedly(A)
    return vanished | (cancellation > jnp.finfo(A.dtype).eps ** -0.25)


def _square_repeatedly(A: Array) -> tuple[Bool[Array, ""], Float[Array, ""]]:
    """Whether the powers P vanish, and the largest ratio of |P| |P| to P² on the way."""

    def undecided(carry: tuple[Array, ...]) -> Bool[Array, ""]:
        return (jnp.sum(carry[0] ** 2) >= 0.25) & (carry[2] < most_doublings(A.dtype))

    def square(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        power, worst, count = carry
        squared, bound = matmul(power, power), matmul(jnp.abs(power), jnp.abs(power))
        ratio = bound.max(initial=0) / jnp.abs(squared).max(initial=1)
        return squared, jnp.maximum(worst, jnp.where(jnp.isfinite(ratio), ratio, 0)), count + 1

    power, worst, _ = lax.while_loop(undecided, square, (A, jnp.zeros((), A.dtype), jnp.int32(0)))
    return jnp.sum(power**2) < 0.25, worst


class _Horizon(NamedTuple):
    """The sums over the first k steps, and those over the next k."""

    power: Float[Array, "states states"]
    factors: tuple[Factor, ...]
    tails: tuple[Factor, ...]
    cancellation: Float[Array, ""]

    @staticmethod
    def of(power: Array, factors: tuple[Factor, ...], earlier: Array | float) -> "_Horizon":
        cancellation = lax.stop_gradient(jnp.sum(jnp.abs(power * power.T)) / len(power))
        tails = tuple(map(matmul, factors, (power.T, power)))
        return _Horizon(power, factors, tails, jnp.maximum(earlier, cancellation))

    def doubled(self, shorten: bool = True) -> "_Horizon":
        joined = map(jnp.concatenate, zip(self.factors, self.tails, strict=True))
        return _Horizon.of(
            matmul(self.power, self.power),
            tuple(map(_shortened, joined) if shorten else joined),
            self.cancellation,
        )

    def advanced(self) -> "_Horizon":
        """One round of the loop, which ends with square factors."""
        return (self.doubled(shorten=False) if len(self.power) <= _SMALL else self).doubled()

    def converged(self) -> Bool[Array, ""]:
        # The norm of a power bounds the radius, whether or not inputs reach the slowest mode.
        stable = jnp.sum(self.power**2) < 0.25
        return stable & jnp.all(jnp.array(list(map(negligible, self.tails, self.factors))))

    def running(self) -> Bool[Array, ""]:
        # One decision for a whole batch: more rounds do not harm a member that is done.
        return unvmap_any(~self.converged() & jnp.isfinite(jnp.sum(self.power)))


def _shortened(factor: Factor) -> Factor:
    return compress(factor) if len(factor) > factor.shape[1] else factor


def doubled_factors(
    A: Float[Array, "states states"], *starts: Factor
) -> tuple[tuple[Float[Array, "states states"], ...], Bool[Array, ""], Float[Array, ""]]:
    """Square factors of Σ AᵏBBᵀAᵏᵀ and Σ AᵏᵀCᵀCAᵏ from Bᵀ and C, and whether the sums converged.

    Last comes how much the squarings magnified rounding: the mean diagonal entry of |P| |P|, for
    the worst power P. It is about 1 in a good basis, and grows with the square of its condition.
    """
    if not len(A):
        return tuple(A for _ in starts), jnp.array(True), jnp.zeros((), A.dtype)
    horizon, left = _Horizon.of(A, tuple(map(_shortened, starts)), 0.0), most_doublings(A.dtype)
    while min(map(len, horizon.factors)) < len(A):
        horizon, left = horizon.doubled(), left - 1
    horizon = _finish(-(-left // 2) if len(A) <= _SMALL else left, horizon)
    return horizon.factors, horizon.converged(), horizon.cancellation


def _until_converged(most: int, horizon: _Horizon) -> _Horizon:
    return lax.while_loop(
        lambda c: c[0].running() & (c[1] < most),
        lambda c: (c[0].advanced(), c[1] + 1),
        (horizon, 0),
    )[0]


_finish = jax.custom_jvp(_until_converged, nondiff_argnums=(0,))


@_finish.defjvp
def _finish_jvp(most: int, primals: Any, tangents: Any) -> Any:
    """The same loop with a fixed length, which reverse mode needs; spare rounds are skipped."""

    def advance(horizon: _Horizon, _: None) -> tuple[_Horizon, None]:
        return lax.cond(horizon.running(), lambda: horizon.advanced(), lambda: horizon), None

    advance = jax.checkpoint(advance, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return jax.jvp(lambda h: lax.scan(advance, h, length=most)[0], primals, tangents)
