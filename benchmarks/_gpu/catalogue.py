"""Every job, the most valuable first."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from _contenders import Contender, Jaxrc32, Jaxrc64, Orc, ReservoirPyJax
from _trial import Effort
from jax.lax import Precision

from jaxrc import _platform

from . import sweeps, trials, workloads
from .plain import Plain32, Plain64, time_plain
from .runner import Job
from .workloads import Workload

PEERS = (ReservoirPyJax, Orc)


@dataclass(frozen=True)
class Scale:
    """The sizes of every job."""

    checked: tuple[Workload, ...]
    grids: tuple[sweeps.Grid, ...]
    sizes: tuple[int, ...]
    steps: int
    workloads: dict[str, Workload]
    effort: Effort
    alternatives: int | None = None
    """The most that are tried for one setting."""


REAL = Scale(
    checked=(
        Workload("predict", 300, 5000),
        Workload("fit", 300, 5000),
        Workload("forecast", 300, 5000),
        Workload("forecast", 64, 5000, states=16),
        Workload("gradient", 300, 5000, members=4),
        Workload("sweep", 100, 2000, members=8),
    ),
    grids=(sweeps.Grid(100, 5000, (8, 8, 4, 8)), sweeps.Grid(500, 5000, (8, 8, 4, 8))),
    sizes=(2000, 500, 5000),
    steps=20_000,
    workloads={
        "reduced": Workload("forecast", 96, 20_000, states=32),
        "smaller": Workload("forecast", 24, 20_000, states=8),
        "gradient": Workload("gradient", 500, 5000, members=64),
        "predict": Workload("predict", 500, 1_000_000),
        "short": Workload("predict", 500, 20_000),
        "leaky": Workload("predict", 500, 20_000, leak=0.05),
        "forecast": Workload("forecast", 500, 20_000),
        # Each is sparse on a CPU, and near one of the thresholds at which a GPU makes it dense.
        "few-links": Workload("forecast", 128, 20_000, links=12),
        "more-links": Workload("forecast", 256, 20_000, links=24),
        "many-links": Workload("predict", 2000, 100_000, links=160),
        "long-fit": Workload("fit", 2000, 1_000_000),
        "wide-fit": Workload("fit", 5000, 100_000),
        "sweep": Workload("sweep", 100, 2000, members=4096),
        "short-sweep": Workload("sweep", 100, 2000, members=256),
    },
    effort=Effort(repeats=5, patience=1, construct=False),
)


def _tiny(workload: Workload) -> Workload:
    size, states = (20, workload.states // 2) if workload.states else (70, None)
    links, members = min(workload.links, 11), min(workload.members, 3)
    return dataclasses.replace(
        workload, size=size, steps=1000, links=links, members=members, states=states
    )


REHEARSAL = Scale(
    checked=tuple(map(_tiny, REAL.checked)),
    grids=(sweeps.Grid(40, 1000, (2, 2, 2, 2)),),
    sizes=(40,),
    steps=400,
    workloads={name: _tiny(workload) for name, workload in REAL.workloads.items()},
    effort=Effort(1, 0, False),
    alternatives=1,
)

# For each field of `Choices`, the values worth trying on each workload that it affects.
ALTERNATIVES: dict[str, dict[str, tuple[Any, ...]]] = {
    "loop_graphs": {"reduced": (False, True), "predict": (False, True)},
    "unroll": {"reduced": (1, 8, 32), "predict": (1, 8)},
    "lanes": {"predict": (256, 1024, 4096)},
    "segment": {"short": (32, 64, 256), "leaky": (64, 256)},
    "passes": {"short": (4, 24), "leaky": (4, 24)},
    "counted": {"forecast": (False, True)},
    "members": {"sweep": (256, 1024, 4096)},
    "side_by_side": {"short-sweep": (False, True)},
    "chunks_in_memory": {"long-fit": (8, 16, 128)},
    "panel": {"wide-fit": (512, 2048, 8192)},
    "precision": {"long-fit": (Precision.DEFAULT, Precision.HIGHEST)},
    "library_products": {"long-fit": (False, True), "short-sweep": (False, True)},
    "transposed_links": {"gradient": (False, True)},
    "readout_in_loop": {"gradient": (False, True)},
    "gathered_links": {"few-links": (0, 16), "more-links": (16, 32)},
    "link_cost": {"many-links": (8, 16)},
}


def peers() -> list[type[Contender]]:
    """Those that are installed."""
    return [kind for kind in PEERS if find_spec(kind.package)]


def jobs(scale: Scale, sample: int) -> list[Job]:
    """`sample` is how many models of a sweep are checked, and fitted by each peer."""
    groups = _checks(scale), _sweeps(scale, sample), _fits(scale), _loops(scale), _choices(scale)
    return [job for group in groups for job in group]


def _checks(scale: Scale) -> Iterator[Job]:
    for dtype in ("float32", "float64"):
        prepare = partial(workloads.prepare_checks, scale.checked, dtype)
        yield Job(f"agreement/{dtype}", partial(workloads.agreement, dtype), prepare, dtype, False)


def _name(kind: type[Contender]) -> str:
    return f"{'plain' if issubclass(kind, Plain64) else kind.package}-{kind.dtype}"


def _sweeps(scale: Scale, sample: int) -> Iterator[Job]:
    for grid in scale.grids:
        prepare = partial(sweeps.prepare_sweep, grid, sample)
        ways: dict[type[Contender], Any] = {Jaxrc32: partial(sweeps.time_sweep, scale.effort)}
        ways |= {k: partial(sweeps.time_plain_sweep, k, scale.effort) for k in (Plain32, Plain64)}
        ways |= {kind: partial(sweeps.time_loop, kind) for kind in peers()}
        for kind, measure in ways.items():
            yield Job(f"sweep/{grid.size}/{_name(kind)}", measure, prepare, kind.dtype)


def _fits(scale: Scale) -> Iterator[Job]:
    for size in scale.sizes:
        prepare = partial(trials.prepare_trial, size, scale.steps)
        for kind in (Jaxrc32, Plain32, Jaxrc64, Plain64, *peers()):
            measure = partial(trials.time_trial, kind, scale.effort)
            yield Job(f"fit/{size}/{_name(kind)}", measure, prepare, kind.dtype)


def _loops(scale: Scale) -> Iterator[Job]:
    for key in ("reduced", "smaller", "gradient"):
        workload, effort = scale.workloads[key], scale.effort
        name = f"forecast/{workload.states}" if workload.states else key
        prepare = partial(workloads.prepare, workload)
        yield Job(f"{name}/jaxrc", partial(workloads.time_jaxrc, effort), prepare)
        if workload.states:
            yield Job(f"{name}/kernel", partial(workloads.time_kernel, effort), prepare)
        prepare = partial(workloads.prepare_plain, workload)
        yield Job(f"{name}/plain", partial(time_plain, effort), prepare)


def _choices(scale: Scale) -> Iterator[Job]:
    """Each workload as the platform is set, and then with one value changed at a time."""
    changes: dict[Workload, dict[str, dict[str, Any]]] = {}
    for field, tried in ALTERNATIVES.items():
        present = getattr(_platform.GPU, field)
        others = [(key, value) for key in tried for value in tried[key] if value != present]
        for key, value in others[: scale.alternatives]:
            labelled = changes.setdefault(scale.workloads[key], {"unchanged": {}})
            labelled[f"{field}={getattr(value, 'name', value)}"] = {field: value}
    keys = {workload: key for key, workload in reversed(scale.workloads.items())}
    for workload, labelled in changes.items():
        prepare = partial(workloads.prepare, workload)
        for label, change in labelled.items():
            measure = partial(workloads.time_choice, change, label, scale.effort)
            yield Job(f"choices/{keys[workload]}/{label}", measure, prepare)
