"""A sweep's members and data, and the loop on the host that takes them through a program."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from tqdm import tqdm

from .._checks import as_dtype
from .._devices import fetch, shard
from .._memory import device_bytes, require_memory
from .._platform import choices
from .._status import Status
from ..training import ModelSpace, as_summary
from ._data import SweepData
from ._grid import Grid, Group
from ._launch import Launcher, launching, most_threads, on_devices
from ._members import Chosen
from ._plan import (
    MANY_PENALTIES,
    Blueprint,
    Shape,
    Tile,
    batch_shape,
    members_within,
    reruns,
    tiles,
)
from ._program import Batch, Job

PENDING = -1
"""The status of a member that has not run."""
# With this many times the room that a batch is reckoned to need, the compiler is not asked.
_AMPLE = 8
_MOST_MEMBERS = 2**30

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


class _Plan(NamedTuple):
    most: int
    """How many members a batch has if memory allows."""
    room: int
    """How many of them `budget` is reckoned to hold, before anything is compiled."""
    budget: float
    """The bytes of one batch."""
    threads: int
    """How many batches run at once."""
    use_qr: bool
    """Whether the first run already decomposes the rows."""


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
        quiet = label is None or jax.process_index() != self.mesh.devices[0].process_index
        progress = {"total": len(pending), "initial": int(np.sum(~pending)), "unit": "member"}
        with on_devices(self.mesh):
            plans = [self._plan(part, penalties.shape[1]) for part in self.parts]
            with tqdm(desc=label, **progress, leave=False, disable=quiet or None) as bar:
                for part, plan in zip(self.parts, plans, strict=True):
                    wanted = pending.reshape(-1, len(self.keys))[part.group.points].T
                    with launching(part.job, self.mesh, plan.threads) as launcher:
                        for members in self._run(part, plan, wanted, penalties, launcher, table):
                            record(members)
                            bar.update(len(members))

    def _plan(self, part: Part, penalties: int) -> _Plan:
        """A plan from the sizes of a part's members, or a refusal."""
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
        if self.mesh.size > 1:
            # CPU devices share XLA's threads, and all would wait in batched calls of LAPACK.
            most = 1 if cpu and job.build.factorises else min(most, share)
        room = self._agreed(members_within(budget / threads, held, solving))
        use_qr = penalties >= MANY_PENALTIES and not choices().side_by_side
        return _Plan(self._agreed(most), room, budget / threads, threads, use_qr)

    def _agreed(self, count: float) -> int:
        """A number of members, at least one, that is the least of all processes'."""
        count = int(min(max(count, 1), _MOST_MEMBERS))
        if not self.mesh.is_multi_process:
            return count
        return int(np.min(fetch(shard(np.full(self.mesh.size, count, np.int32), self.mesh))))

    def _shape(self, part: Part, plan: _Plan, penalties: Any, launcher: Launcher) -> Shape:
        """The shape of a part's batches. Where memory may be short, their program decides."""
        every = np.ones((len(self.keys), len(part.group.points)), bool)

        def shape_for(room: int) -> Shape:
            return batch_shape(*every.shape, min(room, plan.most))  # pyright: ignore

        def room_by(shape: Shape) -> int:
            first = _stacked([next(tiles(every, shape))], self.mesh.size)
            needs = launcher.needs(self._batch(part, first, penalties, plan.use_qr), plan.use_qr)
            return self._agreed(math.prod(shape) * plan.budget / needs if needs else plan.room)

        shape = shape_for(plan.room)
        if plan.room >= _AMPLE * math.prod(shape):
            return shape
        # Another compilation pays if it saves a third of the batches. A CPU's solves are in turn.
        wider = shape_for(room_by(shape))
        if choices().side_by_side and 2 * math.prod(wider) >= 3 * math.prod(shape):
            shape = wider
        while (room := room_by(shape)) < math.prod(shape):
            shape = shape_for(room)
        return shape

    def _batch(self, part: Part, tile: Tile, penalties: Any, use_qr: bool) -> Batch:
        """The arguments of a round's program, on the devices."""
        wanted = tile.wanted.reshape(self.mesh.size, -1)
        parts = (
            np.asarray(jax.random.key_data(self.keys))[tile.seeds],
            {n: a[tile.points].astype(as_dtype(None)) for n, a in part.group.floats.items()},
            tile.points.astype(np.int32),
            penalties[self._numbers(part, tile).reshape(wanted.shape)].astype(part.blueprint.dtype),
            np.argsort(~wanted, axis=1, kind="stable").astype(np.int32),
            wanted.sum(1, np.int32),
        )
        bits, floats, points, values, order, count = shard(parts, self.mesh)
        keys = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(self.keys))
        # Every device makes decompositions one after another, so none is made for the padding.
        chosen = Chosen(order, count, choices().side_by_side and not use_qr)
        return Batch(keys, floats, points, values, chosen)

    def _numbers(self, part: Part, tile: Tile) -> Int[np.ndarray, "devices seeds points"]:
        return part.group.points[tile.points][:, None] * len(self.keys) + tile.seeds[:, :, None]

    def _run(
        self,
        part: Part,
        plan: _Plan,
        wanted: Bool[np.ndarray, "seeds points"],
        penalties: Any,
        launcher: Launcher,
        table: ScoreTable,
    ) -> Iterator[Int[np.ndarray, " members"]]:
        """Fill the wanted members' rows of `table`, and give those that each round has finished."""
        if not wanted.any():
            return
        first = _rounds(tiles(wanted, self._shape(part, plan, penalties, launcher)), self.mesh.size)
        again: collections.deque[Tile] = collections.deque()
        running: collections.deque[tuple[Tile, bool, Any]] = collections.deque()
        # Processes exchange results only while no batch is running.
        ahead = 1 if self.mesh.is_multi_process else plan.threads + 1
        while True:
            while len(running) < ahead:
                if (
                    tile := again.popleft() if (retry := bool(again)) else next(first, None)
                ) is None:
                    break
                batch = self._batch(part, tile, penalties, use_qr := retry or plan.use_qr)
                running.append((tile, retry, launcher.start(batch, use_qr)))
            if not running:
                return
            tile, retry, future = running.popleft()
            members, own = self._numbers(part, tile)[tile.wanted], tile.wanted.ravel()
            found = [np.asarray(a).reshape(len(own), -1)[own] for a in fetch(future.result())]
            # A second run replaces only the columns that failed in the first.
            replaced = table.status[members] == Status.SOLVE_FAILED if retry else True
            for column, new in zip(table, found, strict=True):
                column[members] = np.where(replaced, new, column[members])
            failed = (found[1] == Status.SOLVE_FAILED).any(1) & (not retry and not plan.use_qr)
            if failed.any():
                marked = tile.wanted.copy()
                marked[tile.wanted] = failed
                failures = list(map(Tile, tile.seeds, tile.points, marked))
                again.extend(_rounds(reruns(failures), self.mesh.size))
            if not failed.all():
                yield members[~failed]


def _rounds(tiles: Iterator[Tile], devices: int) -> Iterator[Tile]:
    while taken := list(itertools.islice(tiles, devices)):
        yield _stacked(taken, devices)


def _stacked(tiles: list[Tile], devices: int) -> Tile:
    """A round: its arrays have devices first. A spare device gets a tile without work."""
    idle = tiles[0]._replace(wanted=np.zeros_like(tiles[0].wanted))
    return Tile(*map(np.stack, zip(*tiles, *[idle] * (devices - len(tiles)), strict=True)))
