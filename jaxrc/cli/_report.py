"""What a command tells: results as text or JSON, and progress, warnings and errors."""

import json
import math
import sys
from typing import Any

import jax
import numpy as np

from .._checks import USE_FLOAT64
from .._text import label


class Report:
    """Text is printed as it comes. With `as_json`, the same facts are printed by `finish`."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet
        self._facts: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._results, self._errors = sys.stdout, sys.stderr

    def leave_output(self) -> None:
        """Print to standard error from now on, since standard output will hold a series."""
        self._results = None if self.quiet else self._errors

    def show(self, title: str, text: str, **facts: Any) -> None:
        """A row of the report, and what stands for it in JSON."""
        self.write(f"{title:<10}{label(text)}", **facts)

    def show_columns(self, times: str | None, columns: list[Any], roles: dict[str, Any]) -> None:
        """The times, and each column's range and gaps. `roles` lists the names that have each."""
        if times is not None:
            self.show("Time", times)
        for column in columns:
            own = " and ".join(role for role, names in roles.items() if column["name"] in names)
            self.show(
                "Column",
                f"{column['name']} ({own}): {column['least']:g} to {column['most']:g}"
                + f", {column['missing']} missing" * bool(column["missing"]),
            )

    def write(self, text: str | None = None, **facts: Any) -> None:
        self._facts |= facts
        if text is not None and self._results is not None and not self.as_json:
            print(text, file=self._results, flush=True)

    def progress(self, text: str) -> None:
        if not self.quiet:
            self._tell(text)

    def warn(self, message: object, *_: Any, **__: Any) -> None:
        """Takes the place of `warnings.showwarning`."""
        if (text := _one_line(message)) not in self._warnings:
            self._warnings.append(text)
            self._tell(f"warning: {text}")

    def fail(self, message: object) -> None:
        self._tell(f"error: {_one_line(message)}")

    def finish(self) -> None:
        if self.as_json:
            facts = jax.tree.map(_for_json, self._facts | {"warnings": self._warnings})
            print(json.dumps(facts, allow_nan=False), flush=True)

    def _tell(self, text: str) -> None:
        print(f"jaxrc: {text}", file=self._errors, flush=True)


def _one_line(message: object) -> str:
    text = " ".join(str(message).split()).replace(USE_FLOAT64, "fit with JAX_ENABLE_X64=1 set")
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _for_json(value: Any) -> Any:
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return np.ma.masked_invalid(np.asarray(value)).tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value
