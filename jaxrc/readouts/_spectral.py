"""Ridge regression by a singular value decomposition, at a given penalty or a given norm."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..linalg import matmul, safe_norm


class Spectrum(NamedTuple):
    """x = left @ diag(values) @ right, with values that are only rounding set to zero."""

    left: Float[Array, "rows rank"]
    values: Float[Array, "rank 1"]
    right: Float[Array, "rank features"]
    noise: Float[Array, ""]

    @staticmethod
    def of(x: Float[Array, "rows features"]) -> "Spectrum":
        # LAPACK is faster on a tall matrix, and need not return from one that holds NaN.
        finite, wide = jnp.isfinite(x).all(), x.shape[0] < x.shape[1]
        u, s, vt = jnp.linalg.svd(jnp.where(finite, x.T if wide else x, 0), full_matrices=False)
        noise = lax.stop_gradient(4 * jnp.finfo(x.dtype).eps * s[0])
        values = jnp.where(finite, jnp.where(s > noise, s, 0), jnp.nan)[:, None]
        return Spectrum(vt.T, values, u.T, noise) if wide else Spectrum(u, values, vt, noise)

    def live(self, penalty: Array) -> Bool[Array, "rank 1"]:
        """The directions in which the normal equations are not singular."""
        return (self.values != 0) | (penalty > self.noise**2)

    def gains(self, penalty: Array) -> Float[Array, "rank 1"]:
        """The eigenvalues of the pseudo-inverse of xᵀx + penalty."""
        live = self.live(penalty)
        return jnp.where(live, 1 / jnp.where(live, self.values**2 + penalty, 1), 0)


@jax.custom_jvp
def shrink(
    x: Float[Array, "rows features"],
    y: Float[Array, "rows outputs"],
    penalty: Float[Array, ""],
    radius: Float[Array, ""] | None,
) -> tuple[Float[Array, "features outputs"], Float[Array, ""]]:
    """Ridge weights without an intercept, and their penalty.

    That is the least one from `penalty` up at which the weights' norm is at most `radius`.
    """
    return _shrink(Spectrum.of(x), y, penalty, radius)


def _shrink(
    spectrum: Spectrum, y: Array, penalty: Array, radius: Array | None
) -> tuple[Array, Array]:
    correlation = spectrum.values * matmul(spectrum.left.T, y)
    if radius is not None:
        penalty = _penalty_for(spectrum, correlation, penalty, radius)
    return matmul(spectrum.right.T, spectrum.gains(penalty) * correlation), penalty


def _penalty_for(spectrum: Spectrum, correlation: Array, least: Array, radius: Array) -> Array:
    """Bisection on the logarithm of the penalty, in which the norm falls."""
    import optimistix  # Only those who need it wait for its import.

    def norm(penalty: Array) -> Array:
        return safe_norm(spectrum.gains(penalty) * correlation)

    # No penalty above this binds, and one below `eps³` of it changes no gain that is not rounding.
    most, eps = safe_norm(correlation) / radius, float(jnp.finfo(correlation.dtype).eps)
    solver, lower = optimistix.Bisection(rtol=0, atol=0, flip=False), 3 * math.log(eps)
    found = optimistix.root_find(
        lambda t, _: radius - norm(most * jnp.exp(t)),
        solver,
        jnp.full_like(most, lower / 2),
        options={"lower": lower, "upper": 0},
        max_steps=math.ceil(math.log2(-lower / eps)),
        throw=False,
    )
    return jnp.where(norm(least) > radius, jnp.maximum(most * jnp.exp(found.value), least), least)


@shrink.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # The derivative of the normal equations. That of the decomposition is infinite at equal values.
    (x, y, least, radius), (dx, dy, d_penalty, d_radius) = primals, tangents
    left, values, right, _ = spectrum = Spectrum.of(x)
    weights, penalty = _shrink(spectrum, y, least, radius)
    live, gains, seen = spectrum.live(penalty), spectrum.gains(penalty), matmul(left.T, y)
    wide = x.shape[0] <= x.shape[1]

    unreached = matmul(left, ~live * seen) if wide else y - matmul(left, live * seen)
    turn = matmul(dx.T, matmul(left, gains * seen))
    inside = matmul(right, turn)
    change = (
        jnp.where(live, penalty * gains, 1) * inside
        + gains * matmul(right, matmul(dx.T, unreached))
        + gains * values * matmul(left.T, dy - matmul(dx, weights))
    )
    coordinates = gains * values * seen
    if radius is not None:
        binds, unit = penalty > least, coordinates / radius
        slope = jnp.where(binds, jnp.sum(gains * unit * coordinates), 1)
        d_penalty = jnp.where(binds, (jnp.sum(unit * change) - d_radius) / slope, d_penalty)
    change = change - d_penalty * gains * coordinates
    d_weights = turn + matmul(right.T, change - inside) if wide else matmul(right.T, change)
    return (weights, penalty), (d_weights, d_penalty)
