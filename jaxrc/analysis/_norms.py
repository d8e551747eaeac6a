"""Norms of a linear system: how large its output can be, and how soon it forgets."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._checks import as_scalar, as_size, is_traced, require_host
from .._memory import require_memory
from .._padding import namespace, to_device
from .._programs import program
from .._status import Status
from ..core import AbstractSystem
from ..families import LinearSystem, assemble_linear
from ..linalg import Scaled, as_dense, is_large, matmul, safe_norm, singular_values, wrap
from ._factors import factorize
from ._peak import peak_frequency
from ._response import gain, respond
from ._stability import finite_weights, is_stable, radius_of, require_sound
from ._view import as_linear

_FIRST_LENGTH = 4096
_MOST_ENTRIES = 2**25


def h2_norm(system: AbstractSystem) -> Float[Array, ""]:
    """The H₂ norm, which is the 2-norm of the impulse response: the RMS under unit white noise."""
    linear = as_linear(system)
    factors = factorize(linear)
    return factors.or_nan(_h2(linear, factors.reach))


@program
def _h2(system: LinearSystem, reach: Array) -> Float[Array, ""]:
    first, later, C = system.D, reach.T, wrap(system.C)
    if system.reads == "current":
        first, later = first + C.mv(as_dense(system.B)), wrap(system.A).mv(later)
    return safe_norm(jnp.concatenate([first, C.mv(later)], 1))


def peak_norm(system: AbstractSystem) -> Float[Array, ""]:
    """The H∞ norm: the largest gain at any frequency, which is the induced l2 gain.

    `peak_norm(a - b)` is the error that `balanced_truncation` bounds. The frequency is found on the
    host, also under a transformation.
    """
    linear = as_linear(system)
    require_sound("system", linear, status := _soundness(linear))
    return jnp.where(status == Status.SUCCESS, _peak(linear), jnp.nan)


@program
def _peak(system: LinearSystem) -> Float[Array, ""]:
    # At a maximum the frequency's own motion adds nothing to the derivative.
    matrices = lax.stop_gradient(system._reading_previous()._matrices())
    like = jax.ShapeDtypeStruct((), system.D.dtype)
    response = gain(
        system, jax.pure_callback(peak_frequency, like, *matrices, vmap_method="sequential")
    )
    finite = jnp.isfinite(response).all()
    return jnp.where(finite, singular_values(jnp.where(finite, response, 0)).max(), jnp.nan)


def l1_norm(system: AbstractSystem, *, start: int = 0) -> Float[Array, ""]:
    """The largest output that inputs within ±1 can give: the impulse response's absolute sum.

    With `start`, only inputs at least that many steps old count. The result is an upper bound:
    what is not summed is bounded. A direct call sums until that is a billionth of the result;
    under a transformation 4,096 steps are summed.
    """
    linear, start = as_linear(system), as_size("start", start, 0)
    require_memory(
        2 * start * linear.D.size * linear.D.dtype.itemsize,
        f"An impulse response of {start:,} steps",
        "lower `start`",
    )
    sums, rest = _sum(linear, start, lambda sums, rest: rest <= 1e-9 * sums[start:].sum(0).max())
    return to_device(sums[start:].sum(0).max(), linear.D.dtype) + rest


def washout_length(system: AbstractSystem, tolerance: Any = 1e-6) -> int:
    """A proved washout: from this row on, no past within ±1 moves an output by over `tolerance`.

    The past is the endless series of inputs that could have come before the first row. For a
    model, it is measured from the training mean.

    Examples:
        >>> import jaxrc
        >>> jaxrc.washout_length(jaxrc.LinearSystem([[0.5]], [[1.0]], [[1.0]]), 1e-3)
        10
    """
    linear = as_linear(system)
    require_host("washout_length", "`l1_norm` with `start`", linear, tolerance, jnp.zeros(1))
    as_scalar("tolerance", tolerance, linear.D.dtype, lambda x: x > 0, "finite and positive")
    sums, rest = _sum(linear, 0, lambda _, rest: rest <= 1e-6 * tolerance)
    tails = np.cumsum(sums[::-1], 0)[::-1].max(1) + float(rest)
    if not tails[-1] <= tolerance:
        raise ValueError(f"`system` remembers over {len(sums):,} steps; raise `tolerance`.")
    return int(np.sum(tails[1:] > tolerance))


def _sum(
    system: LinearSystem, start: int, enough: Callable[[Array, Array], Any]
) -> tuple[Float[Any, "length outputs"], Float[Array, ""]]:
    """Each step's absolute response, summed over inputs, and a bound on the sum of all later ones.

    For any decay d above the spectral radius, Σ|C Aᵏ x| ≤ ‖L x‖ / √(1 - d²) by Cauchy-Schwarz,
    with L the observability factor of A / d.
    """
    require_sound("system", system, status := _soundness(system))
    size, radius = system.A.shape[0], radius_of(lax.stop_gradient(system.A))
    # A delay line has radius zero, but its powers last `size` steps, and must not overflow.
    decay = 1 - jnp.minimum((1 - radius) / 2, 1 / max(size, 2))
    A = Scaled(wrap(system.A), 1 / decay) if is_large(system.A) else as_dense(system.A) / decay
    factors = factorize(assemble_linear(A, system.B, system.C, system.D, system.reads))
    length = start + _FIRST_LENGTH
    while True:
        response, last = respond(system, length)
        rest = safe_norm(matmul(factors.observe, last), 0).sum() / jnp.sqrt(1 - decay**2)
        sums = (
            namespace(response)
            .asarray(abs(response))
            .sum(2, dtype=None if is_traced(response) else np.float64)
        )
        if is_traced(sums, rest) or response.size > _MOST_ENTRIES or enough(sums, rest):
            return sums, jnp.where(status == Status.SUCCESS, factors.or_nan(rest), jnp.nan)
        length *= 4


@program
def _soundness(system: LinearSystem) -> Array:
    status = jnp.where(is_stable(system.A), Status.SUCCESS, Status.UNSTABLE)
    return jnp.where(finite_weights(system), status, Status.NONFINITE_WEIGHTS)
