"""Methods for live use, where the cost of the call itself matters."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._checks import require_precision
from .._frames import as_row
from .._programs import bind, is_direct
from ._recurrence import sizes
from ._traits import traits


class light_method:
    """A method that binds in under a microsecond, where Equinox's binding takes fifty.

    As there, the bound method is a pytree that holds its system.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._function if instance is None else _Bound(self._function, instance)


@jax.tree_util.register_pytree_node_class
class _Bound:
    def __init__(self, function: Callable[..., Any], instance: Any) -> None:
        self.__func__, self.__self__ = function, instance

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__func__(self.__self__, *arguments, **options)

    @property
    def __wrapped__(self) -> Any:
        return self.__func__.__get__(self.__self__)

    @property
    def __name__(self) -> str:
        return self.__func__.__name__

    @property
    def __doc__(self) -> str | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.__func__.__doc__

    def tree_flatten(self) -> tuple[tuple[Any], Callable[..., Any]]:
        return (self.__self__,), self.__func__

    @classmethod
    def tree_unflatten(cls, function: Callable[..., Any], children: tuple[Any]) -> "_Bound":
        return cls(function, *children)


def compiled_when_direct(step: Callable[..., Any]) -> light_method:
    """`step` as one cached program, where op by op it would take milliseconds."""

    @functools.wraps(step)
    def cast_and_step(self: Any, state: Any, u: Any) -> Any:
        known = sizes(self)
        if jax.tree.structure(state) == jax.tree.structure(known.state):
            state = jax.tree.map(lambda a, like: jnp.asarray(a, like.dtype), state, known.state)
        return step(self, state, u.astype(known.dtype))

    @functools.wraps(step)
    def call(self: Any, state: Any, u: Any) -> Any:
        if not is_direct():
            return step(self, state, u)
        if type(u) is not np.ndarray and not isinstance(u, jax.Array):
            u = as_row("u", u, traits(self).names[0])
        # JAX reads a NumPy array in place, and may do so after the call has returned.
        state = state if isinstance(state, jax.Array) else jax.tree.map(_owned, state)
        return bind(cast_and_step, self, require_precision)(state, _owned(u))

    return light_method(call)


def _owned(array: Any) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else array
