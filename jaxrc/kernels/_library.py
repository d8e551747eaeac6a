"""The compiled library: whether it is there, which instructions it uses, and calls to it."""

import ctypes
import functools
import importlib.resources
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from .._platform import platform

# The widest comes first.
SETS = ("avx512", "avx2", "baseline")
_KERNELS = [f"jaxrc_{n}" for n in ("run", "pull_back", "find_frame", "sum", "solve", "propagate")]
_FILE = importlib.resources.files("jaxrc.kernels") / "libjaxrc_cpu.so"


@functools.cache
def supported_sets() -> tuple[str, ...]:
    """Those that this processor runs; none if jaxrc was installed without a compiler."""
    if not _FILE.is_file():
        return ()
    library = ctypes.CDLL(str(_FILE))
    for name in _KERNELS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    library.jaxrc_supports.restype = ctypes.c_bool
    return tuple(name for name in SETS if library.jaxrc_supports(name.encode()))


@functools.cache
def instruction_set() -> str | None:
    """The one in use, which `JAXRC_KERNELS` may name. `None` leaves everything to the scan."""
    asked = os.environ.get("JAXRC_KERNELS") or "1"
    if asked in ("0", "1"):
        return next(iter(supported_sets()), None) if asked == "1" else None
    if asked not in supported_sets():
        raise ValueError(
            f"JAXRC_KERNELS is {asked!r}, expected 0 for the scan, 1 for the best kernels, or an "
            f"instruction set that this processor and installation have: {supported_sets()}."
        )
    return asked


def is_available() -> bool:
    """Whether the kernels serve the device in use."""
    return platform() == "cpu" and instruction_set() is not None


def describe_path() -> str:
    """What runs an ordinary network on the device in use, and why if it is not a kernel."""
    if is_available():
        return f"compiled kernels ({instruction_set()})"
    if platform() != "cpu":
        return "XLA's scan"
    reason = "JAXRC_KERNELS is 0" if supported_sets() else "installed without a C++ compiler"
    return f"XLA's scan ({reason})"


def takes(*trees: Any) -> bool:
    """Whether these arrays have one precision and known shapes, and lie whole on a device."""
    kinds = [jax.typeof(leaf) for leaf in jax.tree.leaves(trees)]
    floats = {kind.dtype for kind in kinds if kind.dtype != np.int32}
    known = all(isinstance(length, int) for kind in kinds for length in kind.shape)
    whole = not any(any(kind.sharding.spec) or kind.mat.varying for kind in kinds)
    return known and whole and floats in ({np.dtype("float32")}, {np.dtype("float64")})


def call(
    name: str, shapes: Sequence[tuple[int, ...]], *arrays: Any, **options: Any
) -> Sequence[Array]:
    """Results of these shapes, in the precision of the first array. `None` is passed as empty."""
    dtype = arrays[0].dtype
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    given = (np.zeros(0, dtype) if array is None else array for array in arrays)
    return jax.ffi.ffi_call(name, results)(*given, set=instruction_set(), **options)
