"""The reservoir kernel."""

from typing import Any

from jaxtyping import Array, Float

from .._checks import as_series
from .._memory import require_memory
from ..core import (
    AbstractSystem,
    check_inputs,
    check_system,
    system_dtype,
)
from ..families import Model, VolterraKernel
from ..linalg import matmul


def reservoir_kernel(reservoir: AbstractSystem, a: Any, b: Any = None) -> Float[Array, "a b"]:
    """The inner products of a reservoir's outputs on two series, each run from the initial state.

    Entry (s, t) compares the past of row s of `a` with that of row t of `b`, or of `a` for `None`.
    A `Model` stands for its reservoir, behind its scaling.
    """
    check_system("reservoir", reservoir)
    dtype, given = system_dtype(reservoir), {"a": a} if b is None else {"a": a, "b": b}
    series = [as_series(name, u, dtype, reservoir.input_size) for name, u in given.items()]
    rows, columns = len(series[0]), len(series[-1])
    require_memory(
        3 * rows * columns * dtype.itemsize,
        f"A kernel matrix of {rows:,} by {columns:,}",
        "pass shorter series",
    )
    if isinstance(reservoir, Model):
        series = [reservoir.scaling.step((), u.T)[1].T for u in series]
        reservoir = reservoir.reservoir
    if isinstance(reservoir, VolterraKernel):
        check_inputs(reservoir, series[-1])
        return reservoir._constant() + reservoir._anchored(series[-1])(series[0])
    outputs = [reservoir(u) for u in series]
    return matmul(outputs[0], outputs[-1].T)
