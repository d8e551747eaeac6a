"""Compiling a job's program, and keeping its devices busy.

A CPU runs the many small kernels of one batch on one core, so there several batches run at once.
Threads only call compiled code: JAX's settings, such as its precision, do not reach other threads.
"""

import concurrent.futures
import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import equinox as eqx
import jax
from jax.sharding import Mesh

from .._blas import one_blas_thread
from .._devices import replicate
from .._platform import device, platform
from .._programs import compiler_options, make_room
from ._program import Batch, Job, Outcome, program

# Such a call blocks one of XLA's threads until the others have done its work. As many at once as
# there are threads would wait for ever.
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')
_POLL = 5e-4


def on_devices(mesh: Mesh) -> contextlib.AbstractContextManager[Any]:
    """A context in which the choices, the memory and the compiler's options are the mesh's."""
    own = mesh.local_devices[0]
    # Naming the default device would compile anew whatever has been compiled without a name.
    return contextlib.nullcontext() if own == device() else jax.default_device(own)


def most_threads(mesh: Mesh) -> int:
    """How many rounds of batches it pays to run at once."""
    if mesh.size > 1 or platform() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Launcher:
    """Starts rounds of one job's batches, in the order given."""

    def __init__(self, job: Job, mesh: Mesh, threads: int) -> None:
        self._job, self._mesh = replicate(job, mesh), mesh
        self._slots, self._started = threading.Semaphore(threads), []
        self._programs: dict[tuple[Any, ...], Any] = {}
        self._turn: Any = contextlib.nullcontext()

    def compiled(self, batches: Batch, use_qr: bool) -> Any:
        """The program, compiled when first needed."""
        if (key := (use_qr, batches.keys.shape, batches.numbers.shape)) not in self._programs:
            make_room()
            jitted: Any = eqx.filter_jit(program, compiler_options=compiler_options(2))  # pyright: ignore
            lowered = jitted.lower(self._job, batches, use_qr, self._mesh)
            if not self._started and _BATCHED_LAPACK.search(lowered.as_text()):
                self._turn = threading.Lock()
            self._programs[key] = lowered.compile()
        return self._programs[key]

    def needs(self, batches: Batch, use_qr: bool) -> int | None:
        """The bytes that the program allocates on each device, if the compiler tells."""
        found = self.compiled(batches, use_qr).compiled.memory_analysis()
        return None if found is None else found.temp_size_in_bytes + found.output_size_in_bytes

    def start(self, batches: Batch, use_qr: bool) -> "Future[Outcome]":
        """The scores and statuses to come, as `(devices, members, columns)`."""
        compiled = self.compiled(batches, use_qr)

        future: Future[Outcome] = Future()

        def run() -> None:
            with self._slots, self._turn:
                if not future.set_running_or_notify_cancel():
                    return
                try:
                    outcome = compiled(self._job, batches, use_qr, self._mesh)
                    # A daemon that is inside `block_until_ready` at exit aborts the process.
                    while not all(array.is_ready() for array in outcome):
                        time.sleep(_POLL)
                    future.set_result(outcome)
                except Exception as error:
                    future.set_exception(error)

        self._started = [*(other for other in self._started if not other.done()), future]
        # A batch cannot be stopped. Unlike a pool's threads, a daemon is not waited for at exit.
        threading.Thread(target=run, daemon=True).start()
        return future

    def close(self, wait: bool) -> None:
        """Drop the batches that have not begun, and perhaps wait for the others."""
        running = [future for future in self._started if not future.cancel()]
        concurrent.futures.wait(running, None if wait else 0)


@contextlib.contextmanager
def launching(job: Job, mesh: Mesh, threads: int) -> Iterator[Launcher]:
    """A launcher. While batches share the cores, LAPACK's own threads would only spin on them."""
    crowded = mesh.devices[0].platform == "cpu" and threads * mesh.size > 1
    launcher = Launcher(job, mesh, threads)
    with one_blas_thread(crowded):
        try:
            yield launcher
        finally:
            launcher.close(wait=not isinstance(sys.exception(), KeyboardInterrupt))
