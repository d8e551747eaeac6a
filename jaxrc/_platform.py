"""What the code does differently on each platform. None of it changes an answer beyond rounding.

The CPU's values are measured. Those of the accelerators are reasoned from how XLA runs a loop
there, and no measurement backs them yet.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import lax


class Choices(NamedTuple):
    lanes: int
    """The most segments that one series is cut into."""
    unroll: int
    """How many steps one turn of a time loop takes."""
    counted: bool
    """Whether the length of every loop over steps is fixed when it is compiled."""
    gathered_links: int
    """Up to this many links in a row, a sparse product always gathers."""
    link_cost: int
    """Beyond that, how many entries of a dense product cost as much as one gathered link."""
    precision: lax.Precision | None
    """What a product must ask for to keep every bit of its factors."""
    members: int
    """How many members of a sweep one device runs at once, memory allowing."""
    side_by_side: bool
    """Whether the members' solves run as one batch, or one after another."""


CPU = Choices(
    lanes=64,
    unroll=1,
    counted=False,
    gathered_links=0,
    link_cost=6,
    # A CPU never rounds factors, and asking it not to slows JAX 0.12's small products tenfold.
    # `None` follows `jax.default_matmul_precision`, by which an export to an accelerator asks.
    precision=None,
    members=16,
    side_by_side=False,
)
# Launches bound a step. A few gathers fuse with the rest of it into one kernel, which a dense
# product does not, and the host waits on every turn of a loop whose length it does not know.
GPU = Choices(
    lanes=1024,
    unroll=8,
    counted=True,
    gathered_links=16,
    link_cost=16,
    precision=lax.Precision.HIGHEST,
    members=4096,
    side_by_side=True,
)
# A loop runs on the chip, where gathers are slow and dense products nearly free.
TPU = GPU._replace(unroll=4, gathered_links=0, link_cost=128, members=2048)


def platform() -> str:
    """That of JAX's default back end: "cpu", "gpu", "tpu", or a plugin's name."""
    return jax.default_backend()


def choices() -> Choices:
    """The choices for the default back end; an unknown one counts as a GPU. Call it when tracing.

    The default back end is fixed for a process, so `jit` need not know of this.
    """
    return {"cpu": CPU, "tpu": TPU}.get(platform(), GPU)


def map_solves(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`vmap` on an accelerator, and one after another on a CPU.

    There a batch of LAPACK calls blocks one of XLA's threads until the others have done its work,
    so that programs which run at once could wait for each other for ever.
    """
    return jax.vmap(function)(arguments) if choices().side_by_side else lax.map(function, arguments)
