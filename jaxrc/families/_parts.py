"""What can be a part of a composition."""

from typing import Any

from ..core import check_system, has_fit_hook, traits
from ._volterra import VolterraKernel


def check_part(name: str, system: Any, whole: str, *, prepared: bool = False) -> None:
    """Raise unless `system` can work inside a system of the class named `whole`.

    `prepared` says that the whole calls its part's `_prepare`.
    """
    check_system(name, system)
    if isinstance(system, VolterraKernel):
        raise TypeError(
            f"`{name}` is a VolterraKernel, whose outputs depend on the rows that it is fitted "
            f"to, so it cannot be part of {whole}. Fit it by itself, and use the fitted model."
        )
    if has_fit_hook(system) and traits(system).noise is None and not prepared:
        kind = type(system).__name__
        raise TypeError(
            f"`{name}` is a {kind}, which changes how the readout is fitted, so it cannot be part "
            f"of {whole}. Put it around the whole reservoir, as in {kind}(Chain(...), ...)."
        )
