"""A tree of registered modules as JSON and arrays, and back. docs/storage.md gives the format."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._checks import is_traced
from ._entries import NUMERIC_KINDS
from ._errors import Unavailable
from ._layouts import SavedClass, layout_of
from ._registry import RESERVED_PREFIX, find_name, find_object, is_named_tuple

_WEAK_ZEROS = {"i": 0, "f": 0.0, "c": 0j}


def describe(value: Any, where: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON data, its arrays moved into `arrays`. `where` names it in errors."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind in (float, complex):
        return {kind.__name__: repr(value)}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _describe_array(value, where, arrays)
    if kind in (tuple, list):
        return {kind.__name__: [describe(x, f"{where}[{i}]", arrays) for i, x in enumerate(value)]}
    if kind is dict:
        items = [
            [describe(k, f"a key of {where}", arrays), describe(x, f"{where}[{k!r}]", arrays)]
            for k, x in value.items()
        ]
        return {"dict": items}
    if isinstance(value, np.dtype | type(jnp.float32)) or _is_numpy_type(value):
        return {"dtype": _numeric(np.dtype(value), where).name}
    if isinstance(value, enum.Enum):
        return {"enum": _name(kind, where), "member": value.name}
    if isinstance(value, eqx.Module) or is_named_tuple(kind):
        name = _name(kind, where)
        fields = {f: describe(x, f"{where}.{f}", arrays) for f, x in _field_values(value).items()}
        return {"class": name, "fields": fields}
    if callable(value):
        return {"function": _name(value, where)}
    raise TypeError(
        f"Cannot save `{where}`, of type {kind.__qualname__}. A file holds arrays, numbers, "
        "strings, tuples, lists, dicts, and registered modules and functions."
    )


def rebuild(node: Any, read: Callable[[str], np.ndarray]) -> Any:
    """The inverse of `describe`, where `read` gives each array. No constructor is called."""
    match node:
        case None | bool() | int() | str():
            return node
        case {"float": str(text)}:
            return float(text)
        case {"complex": str(text)}:
            return complex(text)
        case {"array": str(entry)}:
            return _to_device(read(entry), weak=node.get("weak", False))
        case {"numpy": str(entry)}:
            return read(entry)
        case {"scalar": str(entry)}:
            return read(entry)[()]
        case {"key": str(entry), "impl": str(impl)}:
            return jax.random.wrap_key_data(jnp.asarray(read(entry)), impl=impl)
        case {"tuple": list(items)}:
            return tuple(rebuild(item, read) for item in items)
        case {"list": list(items)}:
            return [rebuild(item, read) for item in items]
        case {"dict": list(items)}:
            return {rebuild(key, read): rebuild(item, read) for key, item in items}
        case {"dtype": str(name)} if name.isalnum() and np.dtype(name).kind in NUMERIC_KINDS:
            return np.dtype(name)
        case {"enum": str(name), "member": str(member)} if member in _members(name):
            return _members(name)[member]
        case {"class": str(name), "fields": dict(fields)} if _has_fields(name):
            return _assemble(name, {field: rebuild(x, read) for field, x in fields.items()})
        case {"function": str(name)}:
            return _object(name)
    raise ValueError(f"its description holds {node!s:.80}, which means nothing")


def parts(value: Any) -> Iterator[Any]:
    """`value` and all that it holds, in static fields too."""
    yield value
    for held in _held(value):
        yield from parts(held)


def depth(value: Any) -> int:
    """How many modules and containers lie around the innermost part of `value`."""
    levels, level = 0, [value]
    while level := [held for part in level for held in _held(part)]:
        levels += 1
    return levels


def _held(value: Any) -> Iterable[Any]:
    if isinstance(value, eqx.Module):
        value = _field_values(value)
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, tuple | list) else ()


def oldest_version(system: Any) -> int:
    """The first format version that can hold `system`, which the most releases can read."""
    versions = [
        layout.added.get(name, 1)
        for part in parts(system)
        if (layout := _inherited_layout(type(part)))
        for name in _field_values(part)
    ]
    return max(versions, default=1)


def _is_numpy_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def _numeric(dtype: np.dtype, where: str) -> np.dtype:
    if dtype.kind not in NUMERIC_KINDS or dtype.type.__module__ != "numpy":
        raise TypeError(f"Cannot save `{where}`: {dtype} is not one of NumPy's number types.")
    return dtype


def _describe_array(value: Any, where: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    if is_traced(value):
        raise TypeError(f"Cannot save `{where}`, which is traced; save outside jit, vmap and grad.")
    entry = f"array_{len(arrays)}"
    if not isinstance(value, jax.Array):
        node = {"numpy" if isinstance(value, np.ndarray) else "scalar": entry}
    elif jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        node = {"key": entry, "impl": str(jax.random.key_impl(value))}
        value = jax.random.key_data(value)
    else:
        node = {"array": entry, "weak": True} if value.weak_type else {"array": entry}
    arrays[entry] = np.asarray(value, _numeric(value.dtype, where))
    return node


def _to_device(array: np.ndarray, *, weak: bool) -> jax.Array:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype and (array.dtype.kind in "fc" or (array.astype(dtype) != array).any()):
        raise Unavailable(
            f"holds {array.dtype} arrays, which JAX would round to {dtype}; call "
            'jax.config.update("jax_enable_x64", True) before loading it'
        )
    loaded = jnp.asarray(array.astype(dtype, copy=False))
    if not weak:
        return loaded
    if dtype.kind not in _WEAK_ZEROS:
        raise ValueError(f"it holds a weakly typed array of {dtype}, which JAX does not have")
    # An array made from Python numbers takes the precision of whatever it meets, and must again.
    zeros = jnp.full(array.shape, _WEAK_ZEROS[dtype.kind])
    return zeros.at[...].set(loaded.astype(zeros.dtype))


def _name(thing: Any, where: str) -> str:
    name = find_name(thing)
    if name is None:
        label = getattr(thing, "__name__", repr(thing))
        argument = label if label.isidentifier() else "function"
        raise TypeError(
            f"Cannot save `{where}`: {label} is not registered. Call "
            f'jaxrc.register("my_project.{argument}", {argument}) before saving and loading.'
        )
    return name


def _object(name: str) -> Any:
    thing = find_object(name)
    if thing is not None:
        return thing
    if name.startswith(RESERVED_PREFIX):
        raise Unavailable(f"holds {name!r}, which comes from a newer jaxrc; upgrade jaxrc")
    raise Unavailable(
        f"holds {name!r}, which is not registered; call jaxrc.register({name!r}, ...) with its "
        "class or function before loading it"
    )


def _members(name: str) -> Mapping[str, Any]:
    return cls.__members__ if isinstance(cls := _object(name), enum.EnumType) else {}


def _has_fields(name: str) -> bool:
    cls = _object(name)
    return isinstance(cls, type) and (issubclass(cls, eqx.Module) or is_named_tuple(cls))


def _field_names(cls: Any) -> list[str]:
    return list(cls._fields) if is_named_tuple(cls) else [f.name for f in dataclasses.fields(cls)]


def _field_values(instance: Any) -> dict[str, Any]:
    """A module's `__init__` may leave a field to its class's default, outside the pytree."""
    held = vars(instance) if isinstance(instance, eqx.Module) else instance._asdict()
    fields = {field: held[field] for field in _field_names(type(instance)) if field in held}
    layout = _inherited_layout(type(instance))
    return fields if layout is None else layout.to_file(fields)


def _defaults(cls: Any) -> dict[str, Any]:
    if is_named_tuple(cls):
        return cls._field_defaults
    fields = dataclasses.fields(cls)
    return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}


def _inherited_layout(cls: type) -> SavedClass | None:
    """A user's subclass saves its parent's fields as the parent does."""
    return next(filter(None, map(layout_of, cls.__mro__)), None)


def _assemble(name: str, stored: dict[str, Any]) -> Any:
    """An instance from its saved fields. A user's field that the file lacks takes its default."""
    layout = _inherited_layout(cls := _object(name))
    mismatch = f"holds {name!r} with the fields {list(stored)}, but the class has"
    if layout and layout.cls is cls and stored.keys() - layout.added != set(layout.fields.split()):
        raise ValueError(f"it {mismatch} {[*layout.fields.split(), *layout.added]}")
    attributes = stored if layout is None else layout.from_file(stored)
    values, expected = _defaults(cls) | attributes, _field_names(cls)
    if set(values) != set(expected):
        raise Unavailable(
            f"{mismatch} {expected}; register the class as it was when the file was saved"
        )
    if is_named_tuple(cls):
        return tuple.__new__(cls, [values[field] for field in expected])
    module = object.__new__(cls)
    vars(module).update(attributes)
    return module
