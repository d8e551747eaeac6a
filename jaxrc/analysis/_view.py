"""The linear or state-affine system inside an argument, which may be a fitted model."""

from typing import Any

import jax.numpy as jnp

from .._programs import program
from ..core import LinearReadout, check_solvable
from ..families import LinearSystem, Model, StateAffine, assemble_linear, check_fitted, linear_form
from ..linalg import as_dense

Exact = LinearSystem | StateAffine


def is_exact(system: Any, kinds: tuple[type, ...] = (LinearSystem, StateAffine)) -> bool:
    """Whether a result of `linear_form` is one of `kinds`, or a model that reads one linearly."""
    if type(system) is Model and type(system.readout) is LinearReadout:
        system = system.reservoir
    return type(system) in kinds


def as_linear(system: Any, name: str = "system") -> LinearSystem:
    """The response of `system` around its rest state, in the user's units."""
    return _as_one(name, system, (LinearSystem,), False)


def as_balanceable(system: Any, name: str = "system", *, affine: bool = True) -> Exact:
    """The system whose Gramians stand for those of `system`.

    A model's input channels count alike once standardised. They are given the units of the
    narrowest, so that an error bound holds in the user's units.
    """
    return _as_one(name, system, (LinearSystem, StateAffine) if affine else (LinearSystem,), True)


@program
def _fold(model: Any, evenly: bool) -> Any:
    whole, scale = model.reservoir._read_by(model.readout), model.scaling.scale
    if isinstance(whole, StateAffine):
        return whole
    scale = (jnp.min(scale, keepdims=True) if evenly else scale)[None]
    return assemble_linear(
        whole.A, as_dense(whole.B) / scale, whole.C, whole.D / scale, whole.reads
    )


def _as_one(name: str, system: Any, kinds: tuple[type, ...], evenly: bool) -> Any:
    check_solvable(name, system)
    form, fitted = linear_form(system), isinstance(system, Model)
    check_fitted(system, name)
    if not is_exact(form, kinds):
        held = type(system).__name__
        if fitted:
            held += f" of {type(system.reservoir).__name__} and {type(system.readout).__name__}"
        raise TypeError(
            f"`{name}` must be a {' or '.join(kind.__name__ for kind in kinds)}, or a model fitted "
            f"on one by `Ridge`, but is {held}. `reduce` shrinks any system."
        )
    return _fold(form, evenly) if type(form) is Model else form
