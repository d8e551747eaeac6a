"""Progress bars, shown on a terminal once a call has proved to be long."""

from typing import Any

from tqdm import tqdm

_DELAY = 1.0


def progress(total: int | None, description: str, unit: str) -> "tqdm[Any]":
    """A bar on standard error that disappears when it closes. Use it in a `with` statement."""
    return tqdm(
        total=total, desc=description, unit=f" {unit}", disable=None, leave=False, delay=_DELAY
    )
