"""The families that are linear or state-affine, but hold their weights in a form of their own."""

from collections.abc import Callable
from typing import Any

from ..core import AbstractSystem, check_system
from ._delay import DelayLine
from ._diagonal import DiagonalReservoir
from ._model import Model
from ._signature import SigSAS

# Looked up by exact type, since a subclass may take another step.
_FORMS: dict[type, Callable[[Any], AbstractSystem]] = {
    DelayLine: DelayLine.as_linear,
    DiagonalReservoir: DiagonalReservoir.as_linear,
    SigSAS: SigSAS.as_state_affine,
}


def exact_form(system: Any) -> Any:
    """Such a family as a `LinearSystem` or a `StateAffine`, also inside a model; else `system`."""
    reservoir = system.reservoir if type(system) is Model else system
    if type(reservoir) not in _FORMS:
        return system
    check_system("system", system)
    form = _FORMS[type(reservoir)](reservoir)
    if system is reservoir:
        return form
    return system._around(form)
