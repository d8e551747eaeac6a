"""The linear or state-affine system inside an argument, which may be a fitted model."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from ..core import LinearReadout, check_system
from ..families import LinearSystem, Model, StateAffine, assemble_linear, check_fitted
from ..linalg import as_dense

Exact = LinearSystem | StateAffine


def is_exact(system: Any, kinds: tuple[type, ...] = (LinearSystem, StateAffine)) -> bool:
    """Whether `system` is one of `kinds`, or a model that reads one linearly."""
    # A subclass may take another step.
    if type(system) is Model:
        return type(system.reservoir) in kinds and type(system.readout) is LinearReadout
    return type(system) in kinds


def as_linear(system: Any, name: str = "system") -> LinearSystem:
    """The response of `system` around its rest state, in the user's units."""
    _check(name, system, (LinearSystem,))
    return _fold(system, False) if isinstance(system, Model) else system


def as_balanceable(system: Any, name: str = "system", *, affine: bool = True) -> Exact:
    """The system whose Gramians stand for those of `system`.

    A model's input channels count alike once standardised. They are given the units of the
    narrowest, so that an error bound holds in the user's units.
    """
    _check(name, system, (LinearSystem, StateAffine) if affine else (LinearSystem,))
    return _fold(system, True) if isinstance(system, Model) else system


@eqx.filter_jit
def _fold(model: Any, evenly: bool) -> Any:
    whole, scale = model.reservoir._read_by(model.readout), model.scaling.scale
    if isinstance(whole, StateAffine):
        return whole
    scale = (jnp.min(scale, keepdims=True) if evenly else scale)[None]
    return assemble_linear(
        whole.A, as_dense(whole.B) / scale, whole.C, whole.D / scale, whole.reads
    )


def _check(name: str, system: Any, kinds: tuple[type, ...]) -> None:
    check_system(name, system)
    if not is_exact(system, kinds):
        held = type(system).__name__
        if isinstance(system, Model):
            held += f" of {type(system.reservoir).__name__} and {type(system.readout).__name__}"
        raise TypeError(
            f"`{name}` must be a {' or '.join(kind.__name__ for kind in kinds)}, or a model fitted "
            f"on one by `Ridge`, but is {held}. `reduce` shrinks any system."
        )
    check_fitted(system, name)
