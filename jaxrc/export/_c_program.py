"""The constants, helper functions and statements of a step in C.

All text in here is ours. `@` stands for the prefix of identifiers, which is put in last.
"""

import textwrap
from typing import Any, NamedTuple

import numpy as np


class Span(NamedTuple):
    """Consecutive entries of an array in C."""

    array: str
    start: int
    size: int

    def part(self, start: int, size: int) -> "Span":
        return Span(self.array, self.start + start, size)

    @property
    def pointer(self) -> str:
        return f"{self.array} + {self.start}" if self.start else self.array

    @property
    def entry(self) -> str:
        """The one that a loop over `i` is at."""
        return f"{self.array}[{self.start} + i]" if self.start else f"{self.array}[i]"


class Program:
    """Collects a step, statement by statement. Its scratch space is the array `work`."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.work = dtype, 0
        self.statements: list[str] = []
        self.functions: dict[str, str] = {}
        self.constants: list[str] = []
        self._names: dict[tuple[str, bytes], str] = {}

    @property
    def suffix(self) -> str:
        """What marks single precision, on a literal and on a function of libm."""
        return "f" if self.dtype == np.float32 else ""

    def literal(self, value: Any) -> str:
        """The shortest decimal that reads back as the same number."""
        number = self.dtype.type(value)
        if not np.isfinite(number):
            raise ValueError(f"A weight of `system` is {number} in {self.dtype}, not finite.")
        plain = number == 0 or 1e-4 <= abs(number) < 1e7
        write = np.format_float_positional if plain else np.format_float_scientific
        return write(number, unique=True, trim="0") + self.suffix

    def scratch(self, size: int) -> Span:
        """Room for `size` numbers, which nothing else uses."""
        self.work += size
        return Span("work", self.work - size, size)

    def reals(self, role: str, values: Any) -> Span:
        """A constant array of these numbers."""
        flat = np.asarray(values, self.dtype).ravel()
        return self._constant(role, "@_real", flat, self.literal)

    def indices(self, role: str, values: np.ndarray, kind: str) -> Span:
        """A constant array of whole numbers, of the C type `kind`."""
        return self._constant(role, kind, values.astype(np.int64), str)

    def note(self, text: str) -> None:
        self.statements.append(f"/* {text} */")

    def assign(self, target: Span, expression: str, operator: str = "=") -> Span:
        """Set each entry of `target` to an expression of `i`."""
        if target.size:
            loop = f"for (size_t i = 0; i < {target.size}; ++i)"
            self.statements += [loop, f"    {target.entry} {operator} {expression};"]
        return target

    def fill(self, role: str, values: Any, size: int) -> Span:
        """Scratch space that holds these numbers, or zeros for `None`."""
        return self.assign(self.scratch(size), self.entry(role, 0 if values is None else values))

    def entry(self, role: str, values: Any) -> str:
        """Entry `i` of a constant vector. One whose entries are all equal takes no room."""
        flat = np.asarray(values, self.dtype).ravel()
        if (flat == flat[:1]).all():
            text = self.literal(flat[0] if flat.size else 0)
            return f"({text})" if text.startswith("-") else text
        return self.reals(role, flat).entry

    def join(self, *parts: Span) -> Span:
        """A copy of the parts, one after another."""
        whole, start = self.scratch(sum(part.size for part in parts)), 0
        for part in parts:
            self.assign(whole.part(start, part.size), part.entry)
            start += part.size
        return whole

    def _constant(self, role: str, kind: str, flat: np.ndarray, write: Any) -> Span:
        key = kind, flat.tobytes()
        if key not in self._names:
            name = self._names[key] = f"@_{role}{len(self._names)}"
            entries = [*map(write, flat)]
            width = 96 // (max(map(len, entries)) + 2)
            rows = (", ".join(entries[i : i + width]) for i in range(0, len(entries), width))
            body = textwrap.indent(",\n".join(rows), "    ")
            self.constants.append(f"static const {kind} {name}[{flat.size}] = {{\n{body}\n}};")
        return Span(self._names[key], 0, flat.size)
