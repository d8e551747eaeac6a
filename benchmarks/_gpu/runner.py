"""Jobs in processes of their own, so that a crash, a hang or the deadline loses one only."""

import contextlib
import faulthandler
import hashlib
import math
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import _turns
from _harness import UNTIMED_CACHE, start_jax

from .journal import Journal, Row

BEGAN = _turns.now()
"""In a job's process, a moment before NumPy, JAX or any contender is imported."""


class Job(NamedTuple):
    name: str
    measure: Callable[..., Iterable[Row]]
    prepare: partial[Any] | None = None
    """Makes the argument of `measure`, on the CPU and in another process.

    Its result is kept under its name and the `repr` of its arguments, so that jobs can share it.
    """
    dtype: str = "float32"
    timed: bool = True
    """A timed job compiles every program itself, since a cache would falsify its first calls."""


class Lost(Exception):
    """A process raised, crashed or hung."""


class Late(Lost):
    """The deadline came."""


@dataclass(frozen=True)
class Runner:
    deadline: float
    """On the clock of `time.monotonic`."""
    limit: float
    cache: Path
    code: str
    together: int = 1
    """How many jobs start and compile at once. Warm calls are always timed alone."""

    def find_device(self) -> dict[str, Any]:
        """What the figures depend on. This process leaves the device to its children."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "device"
            self._call(partial(_save, _describe, path), time.monotonic() + self.limit, {})
            return pickle.loads(path.read_bytes()) | {"code": self.code}

    def run(self, jobs: Sequence[Job], journal: Journal) -> None:
        """Start the jobs in order, until the deadline."""
        if self.together == 1:
            for job in jobs:
                self._run(job, journal)
            return
        with contextlib.suppress(Lost):  # The job will try again, and report it.
            self.prepare(jobs)
        with ThreadPoolExecutor(self.together) as pool:
            list(pool.map(partial(self._run, journal=journal), jobs))

    def prepare(self, jobs: Sequence[Job]) -> None:
        """Keep the jobs' inputs, with the CPU's answers. They serve any machine with this JAX."""
        with ThreadPoolExecutor(self.together) as pool:
            distinct = {self._inputs(job): job for job in jobs}.values()
            list(pool.map(lambda job: self._prepare(job, time.monotonic() + self.limit), distinct))

    def _run(self, job: Job, journal: Journal) -> None:
        if (began := time.monotonic()) >= self.deadline:
            return
        journal.write(job.name, "started")
        error, end = None, began + self.limit
        try:
            self._prepare(job, end)
            measure = partial(_measure, job, self._inputs(job), journal)
            self._call(measure, end, {} if job.timed else self._cached)
        except Late:
            return
        except Lost as lost:
            error = str(lost)
        seconds = time.monotonic() - began
        journal.write(job.name, "ended", error=error, seconds=seconds)
        print(f"{job.name}: {error or 'done'} ({seconds:.0f} s)", file=sys.stderr, flush=True)

    @property
    def _cached(self) -> dict[str, str]:
        return {UNTIMED_CACHE: str(self.cache / "programs")}

    def _inputs(self, job: Job) -> Path | None:
        if job.prepare is None:
            return None
        recipe = job.prepare.func.__name__, job.prepare.args, version("jax"), self.code
        return self.cache / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}.pickle"

    def _prepare(self, job: Job, end: float) -> None:
        if (inputs := self._inputs(job)) and not inputs.exists():
            on_cpu = self._cached | {"JAX_PLATFORMS": "cpu"}
            self._call(partial(_save, job.prepare, inputs), end, on_cpu)

    def _call(self, function: Callable[[], None], end: float, variables: dict[str, str]) -> None:
        seconds = max(min(end, self.deadline) - time.monotonic(), 0)
        context = multiprocessing.get_context("spawn")
        errors = context.SimpleQueue()
        # Pickled here, so that the child imports JAX only after it has set the variables.
        turns = self.cache if self.together > 1 else None
        arguments = pickle.dumps(function), seconds, variables, turns, errors
        process = context.Process(target=_child, args=arguments)
        process.start()
        try:
            process.join(seconds)
            status = process.exitcode
        finally:
            process.kill()
            process.join()
        if status is None and self.deadline <= end:
            raise Late("the deadline came")
        if status is None:
            raise Lost(f"stopped at its limit of {self.limit:g} s")
        if not errors.empty():
            raise Lost(errors.get())
        if status:
            raise Lost(f"killed by signal {-status}" if status < 0 else f"exit status {status}")


def _child(
    pickled: bytes, seconds: float, variables: dict[str, str], turns: Path | None, errors: Any
) -> None:
    # If the parent is killed, a job that hangs still lets go of the card.
    signal.alarm(math.ceil(seconds) + 5)
    os.environ.pop(UNTIMED_CACHE, None)
    os.environ.update(variables)
    if turns is not None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        _turns.join(turns)
    faulthandler.enable()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        pickle.loads(pickled)()
    except Exception as error:
        errors.put(f"{type(error).__name__}: {error}".splitlines()[0][:500])
        raise


def _save(function: Callable[[], Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (unfinished := path.with_suffix(".part")).write_bytes(pickle.dumps(function()))
    unfinished.replace(path)


def _describe() -> dict[str, str]:
    device = start_jax("float32")
    import jax

    return {"platform": jax.default_backend(), "device": device, "jax": jax.__version__}


def _measure(job: Job, inputs: Path | None, journal: Journal) -> None:
    # JAX falls back to the CPU if the card fails to start, as it may after another job's crash.
    if (device := start_jax(job.dtype)) != journal.setting["device"]:
        raise RuntimeError(f"this job got {device}, and not {journal.setting['device']}")
    for row in job.measure(*([pickle.loads(inputs.read_bytes())] if inputs else [])):
        journal.write(job.name, "row", row=row._asdict())
        _turns.give_way()
