"""The names by which files refer to classes and functions."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from .._status import Status
from ._layouts import LAYOUTS

T = TypeVar("T", bound=Callable[..., Any])

RESERVED_PREFIX = "jaxrc."

# Saved files hold these names: add to them, never change them.
_BUILT_IN: dict[str, Any] = {
    **{name: layout.cls for name, layout in LAYOUTS.items()},
    "jaxrc.Status": Status,
    "jaxrc.cos": jnp.cos,
    "jaxrc.elu": jax.nn.elu,
    "jaxrc.gelu": jax.nn.gelu,
    "jaxrc.hard_tanh": jax.nn.hard_tanh,
    "jaxrc.identity": jax.nn.identity,
    "jaxrc.leaky_relu": jax.nn.leaky_relu,
    "jaxrc.relu": jax.nn.relu,
    "jaxrc.sigmoid": jax.nn.sigmoid,
    "jaxrc.silu": jax.nn.silu,
    "jaxrc.sin": jnp.sin,
    "jaxrc.soft_sign": jax.nn.soft_sign,
    "jaxrc.softplus": jax.nn.softplus,
    "jaxrc.tanh": jnp.tanh,
}
_registered: dict[str, Any] = {}


def register(name: str, class_or_function: T) -> T:
    """Let `save` and `load` refer to a class or a function by `name`, and return it.

    The class is an Equinox module, a named tuple or an enum. Every program that saves or loads it
    must make this call first. Defining it anew, as a notebook cell does, may reuse the name.
    """
    thing = class_or_function
    if not isinstance(name, str):
        raise TypeError(f'`name` must be a string, but is {name!r}; call register("name", thing).')
    if not name or name.startswith(RESERVED_PREFIX):
        raise ValueError(f"`name` must not be empty or start with 'jaxrc.', but is {name!r}.")
    if not _can_register(thing):
        raise TypeError(
            "`class_or_function` must be a function, or the class of an Equinox module, "
            f"a named tuple or an enum, but is {thing!r}."
        )
    if _origin(_registered.get(name, thing)) != _origin(thing):
        raise ValueError(f"`name` {name!r} already means {_registered[name]!r}; choose another.")
    _registered[name] = thing
    return class_or_function


def find_name(thing: Any) -> str | None:
    """The first name given to exactly this object. A subclass needs a name of its own."""
    return next((name for name, x in (_BUILT_IN | _registered).items() if x is thing), None)


def find_object(name: str) -> Any:
    """What `name` stands for, or `None`."""
    return (_BUILT_IN | _registered).get(name)


def is_named_tuple(cls: type) -> bool:
    """Whether `cls` comes from `typing.NamedTuple` or `collections.namedtuple`."""
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _can_register(thing: Any) -> bool:
    if isinstance(thing, type):
        return issubclass(thing, eqx.Module | enum.Enum) or is_named_tuple(thing)
    return callable(thing) and not isinstance(thing, eqx.Module)


def _origin(thing: Any) -> Any:
    """Equal for two runs of one definition. A lambda has no name to be known by."""
    label = getattr(thing, "__qualname__", "<lambda>")
    code = getattr(thing, "__code__", None)
    if label.endswith("<lambda>"):
        return id(thing) if code is None else (code.co_code, code.co_names, code.co_consts)
    return getattr(thing, "__module__", None), label
