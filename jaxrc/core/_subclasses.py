"""Subclasses that change no behaviour, and so can stand for their parent."""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar

import equinox as eqx
import jax

Module = TypeVar("Module", bound=eqx.Module)
Tree = TypeVar("Tree")

# A parent need not have these for a subclass to change its behaviour by them.
_ALWAYS_READ = frozenset({"__call__", "__getattribute__", "input_bound"})


@functools.lru_cache(maxsize=1024)
def behaves_as(cls: type, parent: type) -> bool:
    """Whether `cls` overrides nothing of `parent` but constructors and special methods."""
    inherited = {
        name
        for name in (*dir(parent), *(field.name for field in dataclasses.fields(parent)))
        if not name.startswith(("__", "_abc_"))
        and not isinstance(inspect.getattr_static(parent, name, None), staticmethod)
    }
    return all(
        inspect.getattr_static(cls, name, None) is inspect.getattr_static(parent, name, None)
        for name in inherited | _ALWAYS_READ
    )


@functools.lru_cache(maxsize=1024)
def _built_in_parent(cls: type) -> type | None:
    """The class of jaxrc's that a user's `cls` behaves as, if there is one."""
    parent = next((kind for kind in cls.__mro__ if kind.__module__.startswith("jaxrc.")), None)
    if parent is None or parent is cls or not issubclass(parent, eqx.Module):
        return None
    return parent if behaves_as(cls, parent) else None


def recast(cls: type[Module], module: Any) -> Module:
    """`module` as exactly its parent class `cls`, without the fields that it adds."""
    if type(module) is cls:
        return module
    held, plain = vars(module), object.__new__(cls)
    vars(plain).update({f.name: held[f.name] for f in dataclasses.fields(cls) if f.name in held})
    return plain


def as_built_in(tree: Tree) -> Tree:
    """`tree` with each subclass instance that changes no behaviour recast as its built-in class.

    A tree that holds none is returned itself.
    """

    def is_derived(part: Any) -> bool:
        return _built_in_parent(type(part)) is not None

    def replace(part: Any) -> Any:
        parent = _built_in_parent(type(part))
        return part if parent is None else as_built_in(recast(parent, part))

    if not any(map(is_derived, jax.tree.leaves(tree, is_derived))):
        return tree
    return jax.tree.map(replace, tree, is_leaf=is_derived)
