"""What the constructors ensure of static fields, checked where no constructor has run.

These numbers have no array behind them, so the length of a file does not bound them.
"""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..families import NVAR, DelayLine, Model, Parallel, SigSAS, StateAffine
from ..linalg import Transposed
from ..training import STATISTICS
from ._errors import require_room
from ._layouts import layout_of

_SIZE_BITS = 63


def check_static(part: Any) -> None:
    """Raise unless one of jaxrc's own modules has sound settings. Its parts must have passed."""
    if layout_of(type(part)) is None:
        return
    for field in dataclasses.fields(part):
        if field.metadata.get("static") and field.name in _FIELDS:
            valid, expected = _FIELDS[field.name]
            require(valid(getattr(part, field.name)), part, field.name, expected)
    if type(part) in _CLASSES:
        _CLASSES[type(part)](part)


def check_names(model: Model) -> None:
    """Raise unless the names fit the channels of a model that can take a step."""
    require_names(model, input_names=model.scaling.input_size, output_names=model.output_size)


def require_names(model: Any, **sizes: int) -> None:
    """Raise unless each of these fields is `None`, or so many names."""
    for field, size in sizes.items():
        if (names := getattr(model, field)) is not None:
            valid = _is_set(names, lambda name: isinstance(name, str)) and len(names) == size
            require(valid, model, field, f"a tuple of {size} different strings")


def require(valid: Any, part: Any, field: str, expected: str) -> None:
    """Raise, with what the field holds, unless it is `valid`."""
    if not valid:
        raise ValueError(
            f"its {type(part).__name__}'s `{field}` must be {expected}, "
            f"but is {getattr(part, field)!r:.80}"
        )


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and 0 <= operator.index(value) < 2**_SIZE_BITS


def _is_size(value: Any) -> bool:
    return _is_count(value) and value > 0


def _is_row(value: Any, valid: Callable[[Any], bool] = _is_count) -> bool:
    return type(value) is tuple and len(value) > 0 and all(map(valid, value))


def _is_set(value: Any, valid: Callable[[Any], bool]) -> bool:
    return _is_row(value, valid) and len(set(value)) == len(value)


def _is_powers(value: Any) -> bool:
    return _is_set(value, _is_row) and len(set(map(len, value))) == 1 and not any(value[0])


def _is_places(value: Any) -> bool:
    places = sorted(place for row in value for place in row) if _is_row(value, _is_row) else None
    return places is not None and places == list(range(len(places)))


def _check_delay_line(line: DelayLine) -> None:
    size = (line.delays - 1) * line.stride * line.input_size
    require(np.shape(line.x0)[-1:] == (size,), line, "x0", f"{size:,} numbers")


def _check_nvar(nvar: NVAR) -> None:
    require(isinstance(nvar.line, DelayLine), nvar, "line", "a DelayLine")
    # Beyond this, counting the features would itself take too long.
    countable = min(nvar.line.output_size - 1, max(nvar.degrees)) < _SIZE_BITS
    countable = countable and _is_size(nvar.output_size)
    require(countable, nvar, "degrees", f"low enough for under 2^{_SIZE_BITS} features")
    needed = nvar.output_size * max(nvar.degrees) * 32
    require_room(needed, f"an NVAR of {nvar.output_size:,} features")


def _check_signature(system: SigSAS) -> None:
    require(len(system.powers) > 1, system, "powers", "at least two rows")
    countable = system.delays * math.log2(len(system.powers)) < _SIZE_BITS
    require(countable, system, "delays", f"low enough for under 2^{_SIZE_BITS} products")
    require_room(16 * system.output_size, f"a signature of {system.output_size:,} products")


def _check_affine(system: StateAffine) -> None:
    valid = np.shape(system.A)[-3:-2] == (len(system.powers),)
    require(valid, system, "powers", "a row for each matrix of `A`")


def _check_parallel(system: Parallel) -> None:
    valid = system.input_size % system.groups == 0
    require(valid, system, "input_size", f"a multiple of {system.groups:,}, its `groups`")


def _check_transposed(matrix: Transposed) -> None:
    # Each further layer would double the time that a product takes to trace.
    require(not isinstance(matrix.operator, Transposed), matrix, "operator", "a plain operator")


_COUNT = _is_count, f"an integer from 0 to below 2^{_SIZE_BITS}"
_SIZE = _is_size, f"an integer from 1 to below 2^{_SIZE_BITS}"
_FLAG = (lambda x: type(x) is bool), "true or false"
# A static field's name means the same in every class.
_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(["columns", "components", "delays", "groups", "stride"], _SIZE),
    **dict.fromkeys(["fill", "horizon", "input_size", "output_size", "period"], _SIZE),
    **dict.fromkeys(["known_lags", "lags", "linear", "overlap", "segments", "washout"], _COUNT),
    **dict.fromkeys(
        ["alternate", "backwards", "differences", "joint", "periodic", "shared", "stacked"], _FLAG
    ),
    "activation": (callable, "a function"),
    "classes": (lambda x: type(x) is tuple, "a tuple"),
    "degrees": (lambda x: _is_set(x, _is_size), "a tuple of different positive integers"),
    "input_bound": (lambda x: type(x) is float and 0 < x < math.inf, "finite and positive"),
    "method": (lambda x: type(x) is str, "a string"),
    "places": (_is_places, "tuples that number the members from 0"),
    "powers": (_is_powers, "different rows of exponents, of one length, the first all zeros"),
    "rates": (lambda x: _is_row(x, _is_size), "a tuple of positive integers"),
    "statistics": (
        lambda x: type(x) is tuple and all(type(name) is str and name in STATISTICS for name in x),
        f"a tuple of some of {STATISTICS}",
    ),
    "reads": (lambda x: isinstance(x, str) and x in ("current", "previous"), "current or previous"),
}
_CLASSES: dict[type, Callable[[Any], None]] = {
    DelayLine: _check_delay_line,
    NVAR: _check_nvar,
    Parallel: _check_parallel,
    SigSAS: _check_signature,
    StateAffine: _check_affine,
    Transposed: _check_transposed,
}
