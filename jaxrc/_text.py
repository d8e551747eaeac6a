"""Values as short text for people."""

import dataclasses
import textwrap
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax

from ._checks import is_traced
from ._status import Status

_MOST_LISTED = 6


def label(value: Any) -> str:
    """A value on one line, with no character that a terminal would act on."""
    if isinstance(value, float):
        return f"{value:.4g}"
    text = value if isinstance(value, str) else getattr(value, "__name__", None) or str(value)
    return text if text.isprintable() else repr(text)


def count(number: int, noun: str) -> str:
    """Such as "1 state" or "1,000 states"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def brief(value: Any) -> str:
    """A value or the first of several. An array that is long, or has no values, gives its shape."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if value.ndim > 1 or value.dtype.kind not in "biuf" or is_traced(value):
            return f"{value.dtype}{list(value.shape)}"
        if value.ndim == 0:
            return label(value.item())
        first = ", ".join(map(label, np.asarray(value)[:_MOST_LISTED].tolist()))
    elif isinstance(value, optax.GradientTransformation):
        return "an Optax optimizer"
    elif type(value) in (tuple, list):
        first = ", ".join(map(brief, value[:_MOST_LISTED]))
    else:
        return repr(value) if isinstance(value, str) else label(value)
    rest = f", and {len(value) - _MOST_LISTED:,} more" if len(value) > _MOST_LISTED else ""
    return f"[{first}{rest}]"


def status_name(status: Any) -> str:
    """The name of one known code, or else what `brief` gives."""
    text = brief(status)
    return {str(code.value): code.name for code in Status}.get(text, text)


def record(self: Any) -> str:
    """A `__repr__` for a named tuple or a module: its fields in brief, on one line if they fit."""
    names = getattr(self, "_fields", None) or [field.name for field in dataclasses.fields(self)]
    fields = [f"{name}={brief(getattr(self, name))}" for name in names if name[0] != "_"]
    line = f"{type(self).__name__}({', '.join(fields)})"
    if len(line) <= 100:
        return line
    return "".join([f"{type(self).__name__}(\n", *(f"  {field},\n" for field in fields), ")"])


def outline(title: str, **rows: Any) -> str:
    """A title with a row below it for each value that is not `None`. Modules print in full."""
    shown = [
        f"{name}: {repr(value) if isinstance(value, eqx.Module) else brief(value)}"
        for name, value in rows.items()
        if value is not None
    ]
    return "\n".join([title, *(textwrap.indent(row, "  ") for row in shown)])
