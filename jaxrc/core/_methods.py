"""Methods for live use, where the cost of the call itself matters."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from .._checks import as_real
from .._programs import is_direct, program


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
    compiled = program(step)

    @functools.wraps(step)
    def call(self: Any, state: Any, u: Any) -> Any:
        if not is_direct():
            return step(self, state, u)
        return compiled(self, _as_arrays(state), u if eqx.is_array(u) else as_real("u", u))

    return light_method(call)


def _as_arrays(state: Any) -> Any:
    """Python numbers as arrays: a program would take them for constants."""
    if eqx.is_array(state):
        return state
    return jax.tree.map(lambda a: a if eqx.is_array(a) else jnp.asarray(a), state)
