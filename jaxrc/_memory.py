"""Refusal of jobs that cannot fit, before anything is allocated."""

import os

import jax


def device_bytes() -> float:
    """The default device's memory; infinite where the platform does not tell."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"]
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return float("inf")


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Raise if `job` needs more bytes than the device has."""
    available = device_bytes()
    if needed > available:
        # A count of combinations can be beyond any float.
        amount = f"about {needed / 1e9:,.1f}" if needed < 1e24 else f"over {1e15:,.0f}"
        raise ValueError(
            f"{job} needs {amount} GB, and the device has {available / 1e9:,.1f} GB; {remedy}."
        )
