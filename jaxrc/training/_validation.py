"""The two forms of `validation`: a trailing fraction, or an `(inputs, targets)` pair."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .._checks import as_real, as_scalar

_EXPECTED = "a fraction in (0, 1) or an (inputs, targets) pair"


def is_pair(validation: Any) -> bool:
    """Whether `validation` brings its own inputs and targets."""
    return isinstance(validation, tuple | list) and len(validation) == 2


def as_held_share(validation: Any) -> float:
    """`validation`, if it is not a pair."""
    if isinstance(validation, tuple | list) or as_real("validation", validation).ndim:
        raise ValueError(f"`validation` must be {_EXPECTED}, but has {len(validation)} entries.")
    as_scalar("validation", validation, "float32", lambda f: (f > 0) & (f < 1), _EXPECTED)
    return float(validation)


@contextlib.contextmanager
def checking_pair() -> Iterator[None]:
    """Say that a fault in `inputs` or `targets` is in those of the pair."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In `validation`: {error}") from None
