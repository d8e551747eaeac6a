"""The directory of a sweep: a description of it, and one file for each finished batch.

Every file is written whole or not at all. docs/sweeps.md gives the format.
"""

import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._atomic import atomic_write
from .._checks import as_dtype
from .._devices import fetch, shard
from .._programs import program
from ..core import scan
from ..families import VolterraKernel
from ._frozen import Frozen
from ._readouts import Readouts
from ._scoring import SCORES
from ._study import PENDING, Part, Record, ScoreTable, Study

FORMAT_VERSION = 1
_HEADER = "sweep.json"
_BATCHES = "batch-*.npz"
_DRAFTS = ".jaxrc-*.tmp"
# Saved directories hold what these give: never change them.
_PROBE_ROWS = 8
_PROBE_ERRORS = (0.1, 1.0, 3.0)
_PROBE_TOLERANCE = 1e-4


def open_directory(
    directory: str | os.PathLike[str] | None, study: Study, readouts: Readouts, table: ScoreTable
) -> Record:
    """Fill `table` with what the directory holds, and return a function that adds members to it.

    Of several processes, only that of the first device reads and writes.
    """
    if directory is None:
        return lambda _: None
    path, failure = Path(directory), None
    leads = study.mesh.devices[0].process_index == jax.process_index()
    if leads:
        try:
            _claim(path, _describe(study, readouts))
            _read(path, table)
        except (OSError, ValueError) as error:
            failure = error
    refused = _from_leader(study, table, failure is not None)
    if failure is not None:
        raise failure
    if refused:
        raise ValueError(f"The leading process could not use {path}; its error says why.")

    def record(members: np.ndarray) -> None:
        if leads:
            with atomic_write(path / _BATCHES.replace("*", f"{members.min():08d}")) as file:
                scores, status = table.scores[members], table.status[members]
                np.savez(file, members=members.astype(np.int64), scores=scores, status=status)

    return record


def _from_leader(study: Study, table: ScoreTable, refused: bool) -> bool:
    """Copy the leading process's table, and whether it met an error, to the others."""
    if not study.mesh.is_multi_process:
        return refused
    # As bits, which keep float64 scores whatever JAX's precision.
    parts = [table.scores.view(np.int32), table.status, np.array(refused, np.int32)]
    copies = [np.broadcast_to(a, (study.mesh.size, *a.shape)) for a in parts]
    for part, shared in zip(parts, fetch(shard(copies, study.mesh)), strict=True):
        part[...] = np.asarray(shared)[0]
    return bool(parts[-1])


def _claim(path: Path, description: dict[str, Any]) -> None:
    """Describe the sweep in a new directory, or refuse one that describes anything else."""
    path.mkdir(parents=True, exist_ok=True)
    if not (path / _HEADER).exists():
        if foreign := sorted(set(path.iterdir()) - set(path.glob(_DRAFTS))):
            raise ValueError(
                f"{path} holds {foreign[0].name!r} but no {_HEADER}, so it is not a sweep's; "
                "give `directory` a new or empty one."
            )
        with atomic_write(path / _HEADER) as file:
            file.write(json.dumps(description, indent=1).encode())
        return
    try:
        saved = json.loads((path / _HEADER).read_bytes())
        newer = saved["version"] > FORMAT_VERSION
        differences = [] if newer else [n for n in description if _differs(n, saved, description)]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / _HEADER} is damaged: {error!r}.") from error
    if newer:
        raise ValueError(
            f"{path} comes from a newer jaxrc: it has format version {saved['version']}, and this "
            f"release reads up to {FORMAT_VERSION}; upgrade jaxrc."
        )
    if differences:
        raise ValueError(
            f"{path} holds a sweep that differs from this one in `{differences[0]}`. Repeat that "
            "call to resume it, or give `directory` a new one."
        )


def _differs(name: str, saved: dict[str, Any], description: dict[str, Any]) -> bool:
    if name in ("representation", "readout"):
        return saved.get(name) != description[name]
    if name not in ("build", "score function"):
        return json.dumps(saved[name]) != json.dumps(description[name])
    a, b = (np.array(d[name], np.float64) for d in (saved, description))
    return a.shape != b.shape or not np.allclose(a, b, _PROBE_TOLERANCE, 0, equal_nan=True)


def _read(path: Path, table: ScoreTable) -> None:
    for name in sorted(path.glob(_BATCHES)):
        try:
            with np.load(name, allow_pickle=False) as batch:
                members, scores, status = batch["members"], batch["scores"], batch["status"]
            expected = (len(members), table.scores.shape[1])
            if not scores.shape == status.shape == expected or (members < 0).any():
                raise ValueError("its arrays do not fit this sweep")
            if (status <= PENDING).any():
                raise ValueError("it holds an unknown status")
            table.scores[members], table.status[members] = scores, status
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{name} is damaged: {str(error).rstrip('.')}. Delete that file, and its members "
                "run again."
            ) from error


def _describe(study: Study, readouts: Readouts) -> dict[str, Any]:
    """All that decides the scores. Functions cannot be compared, so what they give stands in."""
    data, job = study.parts[0].data, study.parts[0].job
    function, example = job.evaluation.metric, job.evaluation.example
    name = next((name for name, known in SCORES.items() if known is function), None)
    error = (np.nanstd(example) * _wave(*example.shape)).astype(example.dtype)
    wrong = [] if name else [example + size * error for size in _PROBE_ERRORS]
    columns = study.grid.columns.items()
    description = {
        "version": FORMAT_VERSION,
        "representation": study.classifies(),
        "grid": {"shape": [len(values) for values in study.grid.axes.values()]}
        | {f"of {n}": c.values if n in study.grid.axes else _spread(c) for n, c in columns},
        "seeds": len(study.keys),
        "key": jax.random.key_data(study.keys)[0],
        "penalties": readouts.values,
        "readout": readouts.describe(),
        "dtype": [part.blueprint.dtype.name for part in study.parts],
        "washout": data.washout,
        "standardize": job.standardize,
        "validation": [len(data.training.inputs), int(data.scored.sum()), data.continues],
        "inputs": _digest(*(a for t in data[:2] for a in (t.inputs, t.positions))),
        "targets": _digest(data.training.targets, data.held.targets),
        "score": name,
        "horizon": None if job.evaluation.known is None else len(example),
        "score function": [float(function(y, example)) for y in wrong],
        "build": [_probe(part, study.keys[0]) for part in study.parts],
    }
    return json.loads(json.dumps(description, default=_plain))


def _spread(column: Any) -> list[Any]:
    return [column.values[i] for i in column.picks]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return getattr(value, "__name__", type(value).__name__)


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.nan_to_num(array.astype("<f8"), nan=np.inf).tobytes())
    return digest.hexdigest()


def _wave(rows: int, channels: int) -> Float[np.ndarray, "rows channels"]:
    return np.sin(1 + np.arange(rows * channels)).reshape(rows, channels)


def _probe(part: Part, key: PRNGKeyArray) -> Float[Array, "points rows"]:
    """The norms of the outputs on a fixed input, at a group's first, middle and last point."""
    ends = [0, len(part.group.points) // 2, -1]
    floats = {name: a[ends].astype(as_dtype(None)) for name, a in part.group.floats.items()}
    inputs = (0.5 * _wave(_PROBE_ROWS, part.blueprint.inputs)).astype(part.blueprint.dtype)
    return _norms(part.job.build, floats, key, jnp.asarray(inputs))


@program
def _norms(build: Frozen, floats: Any, key: PRNGKeyArray, inputs: Array) -> Array:
    def one(floats: Any) -> Array:
        system = build(key, floats)
        system = system._anchored(inputs) if isinstance(system, VolterraKernel) else system
        return jnp.linalg.norm(scan(system, system.init_state(), inputs)[1], axis=1)

    return jax.vmap(one, axis_size=3)(floats)
