"""XLA's GPU compiler and `ptxas`, aimed at a card that need not be there.

It needs JAX's CUDA plugin and the CUDA toolkit, with `JAX_PLATFORMS=cpu`, and with `CUDA_ROOT` and
`--xla_gpu_cuda_data_dir` naming the toolkit. `.ci/gpu` sets those.
"""

import contextlib
import ctypes
import os
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any
from unittest import mock

import jax
from jax.experimental import topologies

# JAX's allocator takes this share of a card's memory.
_CLAIMED = 0.75
_SPILL = r"(?:function '(\S+)'|stack frame), ([1-9]\d*) bytes spill stores"
# Part of every jit cache's key, so that no trace is used for two cards.
_AIMED_AT = jax.make_user_context(None)


@dataclass(frozen=True)
class Card:
    """What the compiler asks about a card. It also stands in for the device in use."""

    device_kind: str
    major: int
    cores: int
    units_per_core: int
    shared_memory: int
    cache: int
    memory: int
    bandwidth: int
    gigahertz: float
    platform = "gpu"

    @property
    def compute_capability(self) -> str:
        return f"{self.major}.0"

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": int(_CLAIMED * self.memory)}

    def target(self) -> Any:
        """A device that programs can be compiled for, but not run on."""
        extension = "feature_extension: ACCELERATED_FEATURES" if self.major >= 9 else ""
        limits = {
            "threads_per_block_limit": 1024,
            "threads_per_warp": 32,
            "threads_per_core_limit": 2048,
            "registers_per_core_limit": 2**16,
            "registers_per_block_limit": 2**16,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": self.shared_memory - 1024,
            "shared_memory_per_core": self.shared_memory,
            "core_count": self.cores,
            "fpus_per_core": self.units_per_core,
            "l2_cache_size": self.cache,
            "device_memory_size": self.memory,
            "memory_bandwidth": self.bandwidth,
            "clock_rate_ghz": self.gigahertz,
        }
        fields = " ".join(f"{name}: {value}" for name, value in limits.items())
        text = (
            f"gpu_device_info {{ {fields} "
            f"cuda_compute_capability {{ major: {self.major} minor: 0 {extension} }} }} "
            'platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } '
            f'runtime_version {{ major: 13 }} device_description_str: "{self.device_kind}"'
        )
        options = {"platform": "cuda", "target_config": text, "topology": "1x1x1"}
        return topologies.get_topology_desc(**options).devices[0]


CARDS = {
    "H100": Card(
        "NVIDIA H100 80GB HBM3", 9, 132, 128, 228 * 1024, 50 * 2**20, 84_942_979_072,
        3_352_320_000_000, 1.98,
    ),
    "A100": Card(
        "NVIDIA A100-SXM4-80GB", 8, 108, 64, 164 * 1024, 40 * 2**20, 85_051_572_224,
        2_039_040_000_000, 1.41,
    ),
}  # fmt: skip


@contextlib.contextmanager
def choosing_for(card: Card, purpose: str = "compilation") -> Iterator[None]:
    """Makes jaxrc choose as it would on this card. No trace is shared between purposes."""
    with _AIMED_AT((card, purpose)), mock.patch("jaxrc._platform.device", lambda: card):
        yield


@dataclass(frozen=True)
class Compiled:
    """One program, after XLA's optimisations for a card."""

    name: str
    text: str
    temporary_bytes: int
    spills: dict[str, int]
    """The bytes of registers that each kernel spills, if any."""
    cpu_seconds: float


def compile_for(card: Card, jitted: Any, *arguments: Any, device: Any = None) -> Compiled:
    """Compile a jitted function for arrays of these shapes. Call it within `choosing_for`.

    Spills are seen only if `TF_CPP_MIN_LOG_LEVEL` was 0 and `MOSAIC_GPU_DUMP_PTXAS` was 1 when
    JAX started.
    """
    sharding = jax.sharding.SingleDeviceSharding(device or card.target())

    def abstract(array: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(array)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding)

    # Mosaic would ask the default device which instructions it may use.
    architecture = mock.patch("jax.extend.backend.get_default_device", lambda: card)
    with architecture, tempfile.TemporaryFile("w+") as log:
        start = _cpu_seconds()
        traced = jitted.trace(*jax.tree.map(abstract, arguments))
        with _logging_to(log):
            compiled = traced.lower().compile()
        seconds = _cpu_seconds() - start
        log.seek(0)
        spilled = {kernel or "Mosaic": int(size) for kernel, size in re.findall(_SPILL, log.read())}
    memory = compiled.memory_analysis().temp_size_in_bytes
    return Compiled(traced.fun_name, compiled.as_text(), memory, spilled, seconds)


@contextlib.contextmanager
def _logging_to(file: IO[str]) -> Iterator[None]:
    """The compilers write to the standard streams themselves, not through Python's."""
    streams = {number: os.dup(number) for number in (1, 2)}
    try:
        for number in streams:
            os.dup2(file.fileno(), number)
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for number, stream in streams.items():
            os.dup2(stream, number)
            os.close(stream)


def _cpu_seconds() -> float:
    """Those of this process, and of the assemblers that it has run."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
