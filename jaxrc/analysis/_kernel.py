"""The reservoir kernel."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from .._checks import as_series, is_traced
from .._frames import conform
from .._memory import require_memory
from .._padding import to_device
from ..core import (
    AbstractSystem,
    check_inputs,
    check_system,
    schema_of,
    system_dtype,
)
from ..families import Model, VolterraKernel
from ..linalg import matmul


def reservoir_kernel(reservoir: AbstractSystem, a: Any, b: Any = None) -> Float[Array, "a b"]:
    """The inner products of a reservoir's outputs on two series, each run from the initial state.

    Entry (s, t) compares the past of row s of `a` with that of row t of `b`, or of `a` for `None`.
    A `Model` stands for its reservoir, behind its scaling. Both series are `(time, input_size)`.

    Examples:
        >>> import jaxrc
        >>> jaxrc.reservoir_kernel(jaxrc.Identity(1), [1.0, 2.0], [3.0]).tolist()
        [[3.0], [6.0]]
    """
    check_system("reservoir", reservoir)
    dtype, given = system_dtype(reservoir), {"a": a} if b is None else {"a": a, "b": b}
    names, _, spacing = schema_of(reservoir).filled(a)
    series = [
        as_series(name, conform(name, u, names, spacing), dtype, reservoir.input_size)
        for name, u in given.items()
    ]
    rows, columns = len(series[0]), len(series[-1])
    require_memory(
        3 * rows * columns * dtype.itemsize,
        f"A kernel matrix of {rows:,} by {columns:,}",
        "pass shorter series",
    )
    if isinstance(reservoir, Model):
        series = [reservoir.scaling.apply(u) for u in series]
        reservoir = reservoir.reservoir
    if isinstance(reservoir, VolterraKernel):
        check_inputs(reservoir, series[-1])
        return reservoir._constant() + reservoir._anchored(series[-1])(series[0])
    outputs = [reservoir(u) for u in series]
    if is_traced(outputs):
        return matmul(outputs[0], outputs[-1].T)
    with np.errstate(all="ignore"):
        return to_device(np.asarray(outputs[0]) @ np.asarray(outputs[-1]).T)
