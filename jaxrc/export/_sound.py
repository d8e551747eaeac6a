"""What any export refuses, since the place that runs it can report nothing."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._checks import USE_FLOAT64, require_host
from ..core import system_dtype
from ..families import check_working
from ..reduction import Reduction
from ..training import Classifier


def check_exportable(function: str, system: Any, bad: Callable[[Any], Any]) -> np.dtype:
    """The precision of `system`, once it is known to be one sound system without `bad` numbers."""
    if isinstance(system, Reduction | Classifier):
        raise TypeError(f"`system` is a {type(system).__name__}, not a system; pass its `.model`.")
    check_working("system", system)
    require_host(f"export.{function}", "", system, jnp.zeros(1))
    for path, leaf in jax.tree.leaves_with_path(system):
        if not eqx.is_inexact_array(leaf):
            continue
        name, values = f"system{jax.tree_util.keystr(path)}", np.asarray(leaf)
        if isinstance(leaf, jax.Array) and jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype:
            raise ValueError(f"`{name}` is float64, which JAX has switched off; {USE_FLOAT64}.")
        if (faulty := bad(values)).any():
            raise ValueError(f"`{name}` holds {values[faulty][0]}, expected finite weights.")
    return system_dtype(system)
