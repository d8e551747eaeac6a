"""The normal form of a system, or of a model's reservoir."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from .._memory import require_memory
from .._programs import program
from ..core import (
    AbstractSystem,
    LinearReadout,
    as_built_in,
    check_system,
    normal_form,
    sizes,
    traits,
)
from ._affine import StateAffine
from ._esn import ESN
from ._linear import LinearSystem, assemble_linear
from ._model import Model


def exact_form(system: Any) -> Any:
    """`system`, or a model's reservoir, in normal form where it has one; otherwise as it is."""
    system = as_built_in(system)
    reservoir = system.reservoir if type(system) is Model else system
    if type(reservoir) in (ESN, LinearSystem, StateAffine):
        return system
    if not isinstance(reservoir, AbstractSystem) or traits(reservoir).normal_form is None:
        return system
    check_system("system", system)
    form = normal_form(reservoir)
    return form if system is reservoir else system._around(form)


def linear_form(system: Any) -> Any:
    """`exact_form`, in which whatever is linear is a `LinearSystem`, or a model that reads one.

    The state of a composition is then flattened.
    """
    form = exact_form(system)
    read = type(form) is Model and type(form.readout) is LinearReadout
    part = form.reservoir if read else form
    if type(part) is LinearSystem or not traits(part).linear:
        return form
    check_system("system", system)
    known = sizes(part)
    entries = (known.states + part.input_size) * (known.states + part.output_size)
    require_memory(
        4 * entries * known.dtype.itemsize,
        f"Writing a {type(part).__name__} of {known.states:,} states as dense matrices",
        "use `reduce`, which projects it",
    )
    return form._around(_state_space(part)) if read else _state_space(part)


@program
def _state_space(system: AbstractSystem) -> LinearSystem:
    """The matrices of an affine step are its Jacobians, and its constants its values at zero."""
    x0, unravel = ravel_pytree(system.init_state())
    dtype = sizes(system).dtype

    def step(x: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        state, y = system.step(unravel(x.astype(x0.dtype)), u)
        return ravel_pytree(state)[0].astype(dtype), y

    origin = jnp.zeros(len(x0), dtype), jnp.zeros(system.input_size, dtype)
    (A, B), (C, D) = jax.jacfwd(step, (0, 1))(*origin)
    return assemble_linear(A, B, C, D, "previous", *step(*origin), x0.astype(dtype))
