"""Modules whose copies and pickles are the same module."""

import copy
import functools
import importlib
import inspect
import sys
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np

from ._checks import is_traced


class Module(eqx.Module):
    """Left to Python, a copy gets a new `jnp.tanh`, and a pickle loses it or rounds its arrays."""

    _holds_weights: ClassVar[bool] = True
    """If not, its arrays are settings, which may take the precision of the process."""

    def __copy__(self) -> Self:
        return _rebuilt(type(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for leaf in jax.tree.leaves(vars(self), _is_module):
            if _is_function(leaf):
                memo[id(leaf)] = leaf
            elif _is_numbers(leaf) and id(leaf) not in memo:
                with jax.enable_x64(True):
                    memo[id(leaf)] = jax.device_put(leaf, may_alias=False)
        return _rebuilt(type(self), copy.deepcopy(vars(self), memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if hasattr(self, "__setstate__") or type(self).__reduce__ is not object.__reduce__:
            return super().__reduce_ex__(protocol)
        convert = _exact if self._holds_weights else _by_name
        return _rebuilt, (type(self), jax.tree.map(convert, vars(self), is_leaf=_is_module))


class _Call:
    """Unpickled, it is the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


def _is_module(part: Any) -> bool:
    return isinstance(part, Module)


def _is_function(leaf: Any) -> bool:
    return isinstance(leaf, functools.partial) or (callable(leaf) and hasattr(leaf, "__name__"))


def _is_numbers(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not is_traced(leaf) and isinstance(leaf.dtype, np.dtype)


def _exact(leaf: Any) -> Any:
    if _is_numbers(leaf) and leaf.dtype in (np.float64, np.complex128) and not leaf.weak_type:
        return _Call(_unrounded, np.asarray(leaf))
    return _by_name(leaf)


def _by_name(leaf: Any) -> Any:
    if type(leaf) is functools.partial:
        return _Call(_partial, _by_name(leaf.func), leaf.args, leaf.keywords)
    if not _is_function(leaf) or inspect.isfunction(leaf):
        return leaf
    # What `jit` or `custom_jvp` has wrapped goes by name. Another process has its own `__main__`.
    home, name = getattr(leaf, "__module__", "__main__"), leaf.__name__
    known = home != "__main__" and getattr(sys.modules.get(home), name, None) is leaf
    return _Call(_imported, home, name) if known else leaf


def _rebuilt(cls: type, fields: dict[str, Any]) -> Any:
    module = object.__new__(cls)
    vars(module).update(fields)
    return module


def _unrounded(array: np.ndarray) -> jax.Array:
    """In float64 even where that is switched off. Using the module there is then refused."""
    with jax.enable_x64(True):
        return jax.device_put(np.array(array))


def _partial(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return functools.partial(function, *arguments, **options)


def _imported(home: str, name: str) -> Any:
    return getattr(importlib.import_module(home), name)
