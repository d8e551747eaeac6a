"""What the code does differently on each platform. None of it changes an answer beyond rounding.

The CPU's values are measured, and most of the GPU's, on an H200. The TPU's are only reasoned.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.core import Tracer


class Choices(NamedTuple):
    lanes: int
    """The most segments that one series is cut into."""
    segment: int
    """The fewest steps in one."""
    passes: int
    """The most passes over them, after which the rest runs one step after another."""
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
    chunks_in_memory: int | None
    """How many chunks of states would fill the device. `None` sizes them for the caches."""
    panel: int
    """The fewest columns at which a block of a Gram matrix multiplies at full speed."""
    transposed_links: bool
    """Whether the transpose of a sparse product gathers through a table, or scatters."""
    readout_in_loop: bool
    """Whether a differentiated scan scales and reads out each step, or all of a chunk at once."""
    loop_graphs: bool
    """Whether XLA may record a whole loop as one CUDA graph."""
    library_products: bool
    """Whether products go to cuBLAS, which spares compiling and tuning a Triton kernel for each."""


CPU = Choices(
    lanes=64,
    segment=128,
    passes=4,
    unroll=1,
    counted=False,
    gathered_links=0,
    link_cost=6,
    # A CPU never rounds factors, and asking it not to slows JAX 0.12's small products tenfold.
    # `None` follows `jax.default_matmul_precision`, by which an export to an accelerator asks.
    precision=None,
    members=16,
    side_by_side=False,
    chunks_in_memory=None,
    panel=384,
    transposed_links=False,
    readout_in_loop=True,
    loop_graphs=False,
    library_products=False,
)
# Launches bound a step. A few gathers fuse with the rest of it into one kernel, which a dense
# product does not, and the host waits on every turn of a loop whose length it does not know.
GPU = Choices(
    lanes=1024,
    segment=64,
    passes=24,
    unroll=8,
    counted=True,
    gathered_links=16,
    link_cost=16,
    precision=lax.Precision.HIGHEST,
    members=4096,
    side_by_side=True,
    chunks_in_memory=16,
    panel=2048,
    transposed_links=True,
    readout_in_loop=False,
    loop_graphs=True,
    library_products=True,
)
# A loop runs on the chip, where gathers are slow and dense products nearly free.
TPU = GPU._replace(
    unroll=4,
    gathered_links=0,
    link_cost=128,
    members=2048,
    loop_graphs=False,
    library_products=False,
)


def device() -> Any:
    """The device in use: that of `jax.default_device`, or else the default back end's first.

    It is part of the key of every `jit`, so a program is traced anew when it changes.
    """
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    """That of the device in use: "cpu", "gpu", "tpu", or a plugin's name."""
    return device().platform


def choices() -> Choices:
    """The choices for the device in use; an unknown kind counts as a GPU. Call it when tracing."""
    return {"cpu": CPU, "tpu": TPU}.get(platform(), GPU)


def committed_device(leaves: Iterable[Any]) -> Any:
    """The device on which JAX will compute with these, if `jax.device_put` has fixed one."""
    for leaf in leaves:
        if not isinstance(leaf, Tracer) and getattr(leaf, "committed", False):
            return min(leaf.sharding.addressable_devices, key=lambda device: device.id)
    return None


def on_device_of(*trees: Any) -> contextlib.AbstractContextManager[Any]:
    """A context in which the device in use is the one that these arrays are committed to."""
    own = committed_device(jax.tree.leaves(trees))
    return contextlib.nullcontext() if own is None else jax.default_device(own)


def map_solves(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`vmap` on an accelerator, and one after another on a CPU.

    There a batch of LAPACK calls blocks one of XLA's threads until the others have done its work,
    so that programs which run at once could wait for each other for ever.
    """
    return jax.vmap(function)(arguments) if choices().side_by_side else lax.map(function, arguments)
