"""Models that run without jaxrc: as JAX programs, or as one C file."""

from ._c_file import to_c
from ._stablehlo import init_state, run, step

__all__ = ["init_state", "run", "step", "to_c"]
