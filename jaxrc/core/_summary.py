"""How systems print: a line for each, with its parts below it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax

from .._checks import is_traced, needs_float64
from .._text import brief, count, status_name
from ..linalg import AbstractOperator
from ._recurrence import AbstractRecurrence, system_dtype
from ._traits import traits

_MOST_PARTS = 4
_DEEPEST = 2


def summarize(system: Any) -> str:
    """Sizes and settings. What has none to give, such as a stack or a tracer, prints its tree."""
    # Asking a float64 system for its sizes would make JAX warn, once float64 is switched off.
    if is_traced(system) or needs_float64(system) or not (sizes := _sizes(system)):
        return eqx.tree_pformat(system)
    numbers = sum(leaf.size for leaf in jax.tree.leaves(system) if eqx.is_inexact_array(leaf))
    weights = f"{count(numbers, 'number')} in {system_dtype(system)}"
    return "\n".join([_line(system, [*sizes, weights]), *_parts(system, 1)])


def _sizes(system: Any) -> list[str] | None:
    # Transformations make modules whose leaves are stacked, missing or not arrays at all.
    try:
        if traits(system).stack_shape:
            return None
        system_dtype(system)
        sizes = {"input": system.input_size, "output": system.output_size}
        sizes |= {"state": system.state_size} if system.state_size else {}
        sizes |= {"neuron": system.size} if hasattr(system, "leak") else {}
        return [count(size, noun) for noun, size in sizes.items()]
    except Exception:
        return None


def _fields(system: Any) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(system):
        value = getattr(system, field.name, None)
        if value is not None and field.repr and field.name not in ("input_size", "output_size"):
            yield field.name, value


def _line(system: Any, sizes: list[str]) -> str:
    settings = []
    for name, value in _fields(system):
        if isinstance(value, AbstractOperator):
            settings.append(f"{name} {type(value).__name__}")
        elif name == "status":
            settings.append(f"status {status_name(value)}")
        elif _is_setting(value):
            settings.append(f"{name} {brief(value)}")
    return f"{type(system).__name__}({'; '.join(filter(None, map(', '.join, (sizes, settings))))})"


def _is_setting(value: Any) -> bool:
    if eqx.is_array(value):
        return value.ndim == 0
    return isinstance(value, str | int | float) or (
        callable(value) and not isinstance(value, eqx.Module)
    )


def _parts(system: Any, depth: int) -> Iterator[str]:
    indent = "  " * depth
    for name, value in _fields(system):
        if name in ("input_names", "output_names"):
            yield f"{indent}{name}: {brief(value)}"
        several = isinstance(value, tuple | list)
        parts = [p for p in (value if several else [value]) if isinstance(p, AbstractRecurrence)]
        for place, part in enumerate(parts[:_MOST_PARTS]):
            sizes = _sizes(part)
            line = _line(part, sizes) if sizes else f"a stack of {type(part).__name__}"
            yield f"{indent}{name}{f'[{place}]' * several}: {line}"
            if sizes and depth < _DEEPEST:
                yield from _parts(part, depth + 1)
        if len(parts) > _MOST_PARTS:
            yield f"{indent}and {len(parts) - _MOST_PARTS:,} more {name}"
