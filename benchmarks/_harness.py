"""Fresh processes, clocks, memory gauges and Markdown tables.

Nothing here starts JAX on import: the parent process must leave the accelerator to its children,
and a NumPy contender must not be charged for JAX's memory.
"""

import argparse
import math
import multiprocessing
import os
import platform
import re
import resource
import statistics
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from _turns import alone, now

T = TypeVar("T")
UNTIMED_CACHE = "JAXRC_UNTIMED_CACHE"


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a new process, with its own precision, compiled code and peak memory."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def start_jax(dtype: str) -> str:
    """Start JAX with `dtype` as its default, and name the device.

    There is no compilation cache on disk, unless the variable `UNTIMED_CACHE` names one.
    """
    import jax

    jax.config.update("jax_enable_x64", dtype == "float64")
    jax.config.update("jax_enable_compilation_cache", UNTIMED_CACHE in os.environ)
    if UNTIMED_CACHE in os.environ:
        jax.config.update("jax_compilation_cache_dir", os.environ[UNTIMED_CACHE])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    device = jax.devices()[0]
    return describe_cpu() if device.platform == "cpu" else device.device_kind


def describe_cpu() -> str:
    """The processor's name, the cores that this process may use, and NumPy's BLAS kernel.

    `OPENBLAS_CORETYPE` can hold that to older instructions, which slows the NumPy peers.
    """
    import numpy  # noqa: F401  It loads the BLAS.
    import threadpoolctl

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    kernels = sorted({pool.get("architecture") or pool["internal_api"] for pool in pools})
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", about.read_text() if about.exists() else "")
    name = named[1] if named else platform.machine()
    return f"CPU {name}, {cores} cores, BLAS kernel {'/'.join(kernels) or 'unknown'}"


def watch_compilations() -> list[str]:
    """A list that gains an entry for each program that XLA compiles from now on."""
    import jax

    compiled: list[str] = []

    def count(event: str, *_: object, **__: object) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(count)
    return compiled


def clock(call: Callable[[], T]) -> tuple[T, float]:
    """The result of one call, and the seconds until all of it was computed."""
    start = now()
    result = call()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(result)
    return result, now() - start


@dataclass(frozen=True)
class Timing:
    """Seconds taken by the first call, compilation included, and by the fastest."""

    first: float
    best: float


def repeat(call: Callable[[], T], repeats: int, patience: float) -> tuple[T, Timing]:
    """Call once cold, then `repeats` times warm, or until those have taken `patience` seconds.

    Brief calls are the noisiest, so they go on until they have filled a tenth of `patience`.
    """
    result, first = clock(call)
    warm: list[float] = []
    with alone():
        while not warm or sum(warm) < (patience if len(warm) < repeats else patience / 10):
            result, seconds = clock(call)
            warm.append(seconds)
    return result, Timing(first, min(first, *warm))


def precision_warning(call: Callable[[], T]) -> tuple[T, bool]:
    """The result of a call, and whether it warned that it needs float64."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    return result, any("jax_enable_x64" in str(warning.message) for warning in caught)


def peak_bytes() -> int:
    """This process's peak resident memory, plus its peak on the accelerator if it uses one."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    # On Linux, ru_maxrss starts from the parent's peak; VmHWM does not.
    peaks = [int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")]
    unit = 1 if sys.platform == "darwin" else 1024
    host = peaks[0] if peaks else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    stats = sys.modules["jax"].devices()[0].memory_stats() if "jax" in sys.modules else None
    return host + (stats or {}).get("peak_bytes_in_use", 0)


def at_least(least: int) -> Callable[[str], int]:
    """An argument type for integers of `least` or more."""

    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is below {least}")
        return int(text)

    return integer


def figure(value: float) -> str:
    """A number to three significant digits, or to the unit if it is larger."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: Sequence[float]) -> str:
    """The median and range of the finite values, and how many are not finite."""
    sound = [value for value in values if math.isfinite(value)]
    if not sound:
        return f"all {len(values)} failed"
    middle, low, high = map(figure, (statistics.median(sound), min(sound), max(sound)))
    text = middle if low == high else f"{middle} ({low} to {high})"
    failed = len(values) - len(sound)
    return f"{text}, and {failed} of {len(values)} failed" if failed else text


def print_row(cells: Iterable[str]) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table under its title, each row as soon as `rows` yields it."""
    print(f"\n{title}\n")
    print_row(header)
    print_row(["---"] * len(header))
    for row in rows:
        print_row(row)
