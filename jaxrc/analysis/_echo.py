"""The echo state property of any system: what proves it, and what rules it out."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._checks import is_traced
from .._programs import program
from .._text import record
from ..core import AbstractSystem, as_built_in, assemble, check_solvable, system_dtype
from ..families import ESN, LinearSystem, check_working
from ..linalg import DENSE_SIZE
from ._contraction import contraction
from ._rest import Derivative, rest_radius
from ._runs import reservoir_of
from ._stability import finite_weights, linear_forgets, radius_of, rounding_margin
from ._view import as_linear, is_exact


class EchoStateConditions(NamedTuple):
    """What can be told about the echo state property from the weights."""

    sufficient: Bool[Array, ""]
    """Whether `contraction` is below 1, which proves the property for all inputs."""
    necessary: Bool[Array, ""]
    """False if `rest_radius` is above 1, which rules it out for a constant input."""
    contraction: Float[Array, ""]
    """A proved bound on the factor per step by which two runs merge; infinite if none is known."""
    rest_radius: Float[Array, ""]
    """The spectral radius of the step's derivative at a rest state; NaN if none is found."""
    effective_radius: Float[Array, ""] | None
    """For an `ESN`, the spectral radius of (1 - leak) I + leak A; otherwise `None`."""

    __repr__ = record


def echo_state_conditions(system: AbstractSystem) -> EchoStateConditions:
    """A sufficient and a necessary condition for `system` to forget its initial state.

    A model stands for its reservoir. The proof holds for inputs within `input_bound`, where there
    is one. Rest is under inputs of zero after scaling. Most useful networks meet the necessary
    condition alone, and `echo_state_test` then decides for the inputs at hand.
    """
    check_working("system", system)
    check_solvable("system", system)
    reservoir = as_built_in(reservoir_of(system))
    bound, proved = _prove(reservoir)
    radius, refuted = _refute(reservoir)
    return EchoStateConditions(proved, proved | ~refuted, bound, radius, _effective(reservoir))


def has_echo_state_property(system: AbstractSystem) -> Bool[Array, ""]:
    """Whether `system` is proved to forget its initial state, whatever its inputs.

    For a linear system that is a spectral radius below 1. A radius within rounding of 1 (3e-11 in
    float64, 3e-5 in float32) counts as 1. A direct call warns where the radius is only an estimate,
    and within 1% of 1.

    For any other it is `echo_state_conditions(system).sufficient`. A direct call warns where the
    result is false although the property is not ruled out.
    """
    check_working("system", system)
    check_solvable("system", system)
    if is_exact(system := as_built_in(system), (LinearSystem,)):
        return linear_forgets(as_linear(system).A)
    reservoir = reservoir_of(system)
    bound, proved = _prove(reservoir)
    if not is_traced(proved) and not proved and not _refute(reservoir)[1]:
        reason = f"its bound on a step's contraction is {bound:.4g}, and would have to be below 1"
        if not jnp.isfinite(bound):
            reason = "no bound is known for its kind of step, activation, operator or parts"
        warnings.warn(
            f"The echo state property of `system` is neither proved nor ruled out: {reason}. "
            "Try it on your inputs with `echo_state_test`.",
            stacklevel=2,
        )
    return proved


@program
def _prove(system: AbstractSystem) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    dtype = system_dtype(system)
    bound = jnp.where(finite_weights(system), jnp.asarray(contraction(system), dtype), jnp.nan)
    return bound, bound < 1 - rounding_margin(dtype)


@program
def _refute(system: AbstractSystem) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    radius = rest_radius(system)
    margin = 0.01 if system.state_size > DENSE_SIZE else jnp.finfo(radius.dtype).eps ** 0.5
    return radius, radius > 1 + margin


@program
def _effective(system: AbstractSystem) -> Float[Array, ""] | None:
    if type(system) is not ESN:
        return None
    linearised = assemble(ESN, **vars(system) | dict(activation=jax.nn.identity))
    return radius_of(Derivative(linearised, system.init_state()))
