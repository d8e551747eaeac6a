"""The normal form of a system, or of a model's reservoir."""

from typing import Any

from ..core import AbstractSystem, as_built_in, check_system, normal_form, traits
from ._affine import StateAffine
from ._esn import ESN
from ._linear import LinearSystem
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
