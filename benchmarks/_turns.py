"""A readers-writer lock between processes: they compile side by side, and are timed alone.

A process that has not called `join` never waits.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_locks: list[IO[str]] = []
_waited = 0.0


def now() -> float:
    """A clock in seconds, which stops while this process waits for its turn."""
    return time.perf_counter() - _waited


def join(folder: Path) -> None:
    """From now on, work only while no other process that joined by this folder is `alone`."""
    folder.mkdir(parents=True, exist_ok=True)
    _locks[:] = ((folder / name).open("a") for name in ("machine.lock", "queue.lock"))
    _share()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Wait until the others are idle, and keep them so."""
    if not _locks:
        yield
        return
    machine, queue = _locks
    _take((machine, "UN"), (queue, "SH"), (machine, "EX"))
    try:
        yield
    finally:
        _share()


def give_way() -> None:
    """Let those who wait to be `alone` go first."""
    if _locks:
        _share()


def _share() -> None:
    # Whoever waits to be alone goes first, or each would wait for another's compilation.
    machine, queue = _locks
    _take((machine, "UN"), (queue, "EX"), (machine, "SH"), (queue, "UN"))


def _take(*steps: tuple[IO[str], str]) -> None:
    import fcntl  # Windows has none.

    global _waited
    began = time.perf_counter()
    for file, mode in steps:
        fcntl.flock(file, getattr(fcntl, f"LOCK_{mode}"))
    _waited += time.perf_counter() - began
