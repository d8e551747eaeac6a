"""Steps one after another, with a small step's whole loop compiled as one CPU kernel.

XLA launches a kernel for each operation of a step, which costs a small model more than its
arithmetic. It merges a loop into one kernel by itself only below a kilobyte of data, by marking a
call. The same mark is set here for larger steps, if they hold only operations that such a kernel
supports. An XLA that does not know the mark runs the plain loop.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, jaxprs_in_params
from jaxtyping import Array

# Beyond this many entries in an array, the launches matter less than threads and tuned products.
_MOST_ENTRIES = 2**14
_SUPPORTED = frozenset(
    {"abs", "add", "broadcast_in_dim", "concatenate", "convert_element_type", "custom_jvp_call"}
    | {"div", "dot_general", "gather", "integer_pow", "jit", "max", "min", "mul", "neg", "pad"}
    | {"reshape", "slice", "squeeze", "sub", "tanh", "transpose"}
)


def run_in_sequence(
    step: Callable[[Any, Array], tuple[Any, Array]], state: Any, inputs: Array
) -> tuple[Any, Array]:
    """`lax.scan`, for values only: call it under `jit`, and neither batch nor differentiate it."""

    def loop(state: Any, inputs: Array) -> tuple[Any, Array]:
        return lax.scan(step, state, inputs)

    if jax.default_backend() != "cpu" or not _is_small(
        jax.make_jaxpr(step)(state, inputs[0]).jaxpr
    ):
        return loop(state, inputs)
    state, outputs = jax.jit(loop)(state, inputs)
    marked: Any = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
    return state, marked


def _is_small(jaxpr: Jaxpr) -> bool:
    return all(
        equation.primitive.name in _SUPPORTED
        and all(getattr(v.aval, "size", 1) <= _MOST_ENTRIES for v in equation.invars)
        and all(map(_is_small, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
