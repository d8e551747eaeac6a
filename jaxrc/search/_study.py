"""A sweep's members and data, and the loop on the host that takes them through a program."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int, PRNGKeyArray
from tqdm import tqdm

from .._checks import as_dtype
from .._devices import fetch, shard
from .._memory import device_bytes, require_memory
from .._platform import choices
from .._status import Status
from ..training import ModelSpace, as_summary
from ._data import SweepData
from ._grid import Grid, Group
from ._launch import Launcher, launching, most_threads
from ._members import Chosen
from ._plan import MANY_PENALTIES, Blueprint, Tile, batch_shape, members_within, tiles
from ._program import Batch, Job

PENDING = -1
"""The status of a member that has not run."""

Record = Callable[[Int[np.ndarray, " members"]], object]


class Part(NamedTuple):
    """A group of points, with what it takes to run them."""

    group: Group
    blueprint: Blueprint
    data: SweepData
    job: Job


class ScoreTable(NamedTuple):
    """Results, filled in place. Member `point * seeds + seed` has a row."""

    scores: Float[np.ndarray, "members columns"]
    status: Int[np.ndarray, "members columns"]

    @staticmethod
    def pending(members: int, columns: int) -> "ScoreTable":
        shape = members, columns
        return ScoreTable(np.full(shape, np.inf), np.full(shape, PENDING, np.int32))


class Study(NamedTuple):
    grid: Grid
    keys: PRNGKeyArray
    parts: list[Part]
    mesh: Mesh
    batch_size: int | None
    memory: float | None
    representation: str | ModelSpace | None = None
    """`None` unless the members are classifiers."""

    def classifies(self) -> list[Any] | None:
        """The representation's name and settings."""
        if self.representation is None:
            return None
        summary = as_summary(self.representation)
        if not isinstance(summary, ModelSpace):
            return [self.representation]
        return [summary._name, summary.components, float(summary.penalty)]

    def fill(
        self,
        table: ScoreTable,
        penalties: Float[np.ndarray, "members penalties"],
        record: Record = lambda _: None,
        label: str | None = "Sweeping",
    ) -> None:
        """Run the pending members, and call `record` with those of each finished batch."""
        pending = table.status[:, 0] == PENDING
        plans = [self._plan(part, penalties.shape[1]) for part in self.parts]
        quiet = label is None or jax.process_index() != self.mesh.devices[0].process_index
        with tqdm(
            desc=label,
            total=len(pending),
            initial=int(np.sum(~pending)),
            unit="member",
            leave=False,
            disable=quiet or None,
        ) as bar:
            for part, (shape, threads) in zip(self.parts, plans, strict=True):
                batches = tiles(pending.reshape(-1, len(self.keys))[part.group.points].T, shape)
                with launching(part.job, self.mesh, threads) as launcher:
                    for members, *outcome in self._run(part, batches, penalties, launcher, threads):
                        table.scores[members], table.status[members] = outcome
                        record(members)
                        bar.update(len(members))

    def _plan(self, part: Part, penalties: int) -> tuple[tuple[int, int], int]:
        """The shape of a part's batches and how many run at once, or a refusal."""
        group, blueprint, data, job = part
        (rows, outputs), size = job.shape, blueprint.dtype.itemsize
        fitting = blueprint.numbers(rows, outputs, penalties, job.estimator)
        judging = job.numbers(blueprint.states or rows, penalties)
        held, solving = (size * (fitting[i] + judging[i]) for i in (0, 1))
        name = f"One member of {blueprint.features or rows:,} features"
        require_memory(held + solving, name, "sweep smaller reservoirs, or fewer penalties at once")
        # Padding may narrow the batches, but is no reason to refuse a budget.
        bare = blueprint.numbers(len(data.training.targets), outputs, penalties, job.estimator)
        if self.memory is not None and size * sum(bare) > self.memory:
            raise ValueError(
                f"{name} needs about {held + solving:,} bytes, and `memory` is {self.memory:,.0f}."
            )
        cpu = self.mesh.devices[0].platform == "cpu"
        budget = self.memory or device_bytes() / 2 / (len(self.mesh.local_devices) if cpu else 1)
        threads = max(min(most_threads(self.mesh), int(min(budget / (held + solving), 1024))), 1)
        share = -(-len(group.points) * len(self.keys) // self.mesh.size)
        most = self.batch_size or choices().members
        most = min(most, members_within(budget / threads, held, solving))
        if self.mesh.size > 1:
            # CPU devices share XLA's threads, and all would wait in batched calls of LAPACK.
            most = 1 if cpu and job.build.factorises else min(most, share)
        if self.mesh.is_multi_process:
            most = int(np.min(fetch(shard(np.full(self.mesh.size, most, np.int32), self.mesh))))
        return batch_shape(len(self.keys), len(group.points), max(most, 1)), threads

    def _run(
        self, part: Part, tiles: Iterator[Tile], penalties: Any, launcher: Launcher, threads: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The wanted members of each round, a batch per device, with their scores and statuses."""
        keys = np.asarray(jax.random.key_data(self.keys))
        many = penalties.shape[1] >= MANY_PENALTIES

        def start(tile: Tile, wanted: np.ndarray, use_qr: bool) -> Any:
            order = np.argsort(~wanted, axis=1, kind="stable").astype(np.int32)
            parts = (
                keys[tile.seeds],
                {n: a[tile.points].astype(as_dtype(None)) for n, a in part.group.floats.items()},
                tile.points.astype(np.int32),
                penalties[numbers(tile)].astype(part.blueprint.dtype),
            )
            bits, *rest, order, count = shard((*parts, order, wanted.sum(1, np.int32)), self.mesh)
            own = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(self.keys))
            return launcher.start(Batch(own, *rest, Chosen(order, count)), use_qr)  # pyright: ignore

        def numbers(tile: Tile) -> Int[np.ndarray, "devices members"]:
            members = part.group.points[tile.points][:, None] * len(keys) + tile.seeds[:, :, None]
            return members.reshape(len(members), -1)

        # Processes exchange results only while no batch is running.
        ahead = 1 if self.mesh.is_multi_process else threads + 1
        running: collections.deque[tuple[Tile, Any, Any]] = collections.deque()
        while True:
            while len(running) < ahead and (tile := _next_round(tiles, self.mesh.size)):
                running.append((tile, None, start(tile, tile.wanted, many)))
            if not running:
                return
            tile, earlier, future = running.popleft()
            scores, status = map(np.asarray, fetch(future.result()))
            failed = (earlier[1] if earlier else status) == Status.SOLVE_FAILED
            failed &= tile.wanted[..., None]
            if earlier:
                scores = np.where(failed, scores, earlier[0])
                status = np.where(failed, status, earlier[1])
            elif failed.any() and not many:
                running.append((tile, (scores, status), start(tile, failed.any(2), True)))
                continue
            yield numbers(tile)[tile.wanted], scores[tile.wanted], status[tile.wanted]


def _next_round(tiles: Iterator[Tile], devices: int) -> Tile | None:
    """A tile for each device, stacked, with `wanted` flat. A spare device gets one without work."""
    if not (taken := list(itertools.islice(tiles, devices))):
        return None
    taken += [taken[0]._replace(wanted=np.zeros_like(taken[0].wanted))] * (devices - len(taken))
    seeds, points, wanted = map(np.stack, zip(*taken, strict=True))
    return Tile(seeds, points, wanted.reshape(devices, -1))
