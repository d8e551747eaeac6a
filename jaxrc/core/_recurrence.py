"""The four members that define a system, and what follows from them alone."""

import abc
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._checks import require_precision
from .._copying import Module
from .._programs import Structure, is_direct, memo, split_arrays
from ..linalg import is_bound_by_gathers

State = PyTree[Float[Array, "..."]]


class AbstractRecurrence(Module):
    """The part of `AbstractSystem` that the time loops need."""

    # A subclass may give either size as a field, a class attribute or a property.
    if TYPE_CHECKING:

        @property
        def input_size(self) -> int: ...

        @property
        def output_size(self) -> int: ...

    else:
        input_size: eqx.AbstractVar[int]
        output_size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def init_state(self) -> State:
        """The state before the first input."""

    @abc.abstractmethod
    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        """The next state and the output, for one input."""


class Sizes(NamedTuple):
    """What the shapes of a system's arrays determine."""

    dtype: np.dtype
    """The precision that it computes in: that of its arrays and state, or JAX's default."""
    state: Any
    """The shapes and dtypes of `init_state()`."""
    states: int
    """How many numbers the state holds."""
    weights: int
    """How many numbers the system's arrays hold."""
    gathers: bool = False
    """Whether a step is one fused loop of gathers, as that of an ordinary sparse network is."""


def sizes(system: AbstractRecurrence) -> Sizes:
    """Found without compiling, and once for each structure."""
    known, key = memo(system), (sizes, jax.config.jax_enable_x64)  # pyright: ignore
    if key not in known:
        require_precision(system)
        known[key] = _find_sizes(system)
    return known[key]


def _find_sizes(system: AbstractRecurrence) -> Sizes:
    arrays, structure = split_arrays(system)
    try:
        hash(structure)
    except TypeError:
        return _measure(system)
    if not is_direct():
        return _measure(system)
    return _cached_sizes(structure, tuple(map(_weak_type, arrays)), jnp.result_type(float))


def system_dtype(system: AbstractRecurrence) -> np.dtype:
    """The precision that a system computes in."""
    return sizes(system).dtype


def _weak_type(array: Any) -> bool:
    return getattr(array, "weak_type", False)


@functools.lru_cache(maxsize=1024)
def _cached_sizes(structure: Structure, weak: tuple[bool, ...], _default: np.dtype) -> Sizes:
    shapes = [a.update(weak_type=w) for a, w in zip(structure.shapes(), weak, strict=True)]
    found: list[Sizes] = []
    jax.eval_shape(lambda arrays: found.append(_measure(structure.fill(arrays))), shapes)
    return found[0]


def _measure(system: AbstractRecurrence) -> Sizes:
    state = jax.eval_shape(lambda: system.init_state())
    arrays, states = list(filter(eqx.is_array, jax.tree.leaves(system))), jax.tree.leaves(state)
    floats = [a for a in (*arrays, *states) if jnp.issubdtype(a.dtype, jnp.inexact)]
    return Sizes(
        jnp.finfo(jnp.result_type(float, *floats)).dtype,
        state,
        sum(math.prod(a.shape) for a in states),
        sum(a.size for a in arrays),
        is_bound_by_gathers(system, system.input_size),
    )
