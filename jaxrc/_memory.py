"""Refusal of jobs that cannot fit, before anything is allocated."""

import functools
import os
from pathlib import Path, PurePosixPath

import psutil

from . import _platform

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def device_bytes() -> float:
    """The memory of the device in use; for a CPU, what this process may use."""
    stats = _platform.device().memory_stats()
    return stats["bytes_limit"] if stats and "bytes_limit" in stats else host_bytes()


@functools.cache
def host_bytes() -> float:
    """The least of the machine's memory, a container's or a job's limit, and `ulimit -v`."""
    limits = [psutil.virtual_memory().total, *_group_limits()]
    if (space := getattr(psutil, "RLIMIT_AS", None)) is not None:
        limits.append(psutil.Process().rlimit(space)[0])
    return min(limit for limit in limits if limit > 0)


def _group_limits() -> list[int]:
    """Those of the process's Linux control group and its ancestors, in version 2 or 1."""
    files = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            files += [_GROUPS / controllers / folder / name for folder in (own, *own.parents)]
    texts = (file.read_text().strip() for file in files if os.access(file, os.R_OK))
    return [int(text) for text in texts if text.isdigit()]


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Raise if `job` needs more bytes than the device has."""
    available = device_bytes()
    if needed > available:
        # A count of combinations can be beyond any float.
        amount = f"about {needed / 1e9:,.1f}" if needed < 1e24 else f"over {1e15:,.0f}"
        raise ValueError(
            f"{job} needs {amount} GB, and the device has {available / 1e9:,.1f} GB; {remedy}."
        )
