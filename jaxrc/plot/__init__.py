"""Pictures of models and results. Each function draws on matplotlib axes and returns them.

With `ax=None` it makes a new figure through pyplot. None shows a figure or changes a setting.
"""

from .._extras import needs_extra as _needs_extra

with _needs_extra("plot", "matplotlib", "Plotting"):
    import matplotlib as _matplotlib  # noqa: F401

from ._dynamics import eigenvalues, forgetting_curve, memory_curve
from ._forecast import forecast
from ._reduction import error_against_cost, error_against_size, singular_values
from ._sweep import sweep

__all__ = [
    "eigenvalues",
    "error_against_cost",
    "error_against_size",
    "forecast",
    "forgetting_curve",
    "memory_curve",
    "singular_values",
    "sweep",
]
