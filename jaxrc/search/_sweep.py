"""A grid of models, fitted and scored as batches of one compiled program."""

import copy
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from .._checks import USE_FLOAT64, as_key, as_positive, as_size, require_host, warn
from .._devices import as_mesh, require_same
from .._frames import Schema, Spacing
from .._status import Status
from ..core import AbstractSystem
from ..readouts import AbstractEstimator
from ..training import ModelSpace, Pooling, as_summary
from ._classifying import classifying_job
from ._data import split_data
from ._grid import Grid, require_members
from ._labelled import LABEL_SCORES, as_label_evaluation, split_labelled
from ._launch import on_devices
from ._plan import inspect
from ._program import Job
from ._readouts import as_estimators, as_readouts
from ._result import Refit, Sweep
from ._scoring import Score, as_evaluation
from ._store import open_directory
from ._study import Part, ScoreTable, Study

Build = Callable[..., AbstractSystem]


def sweep(
    build: Build,
    grid: Any,
    inputs: Any,
    targets: Any,
    *,
    key: PRNGKeyArray | None,
    seeds: int = 1,
    penalties: Any = None,
    readout: AbstractEstimator | Sequence[AbstractEstimator] | None = None,
    washout: int = 0,
    validation: Any = 0.2,
    score: str | Score | None = None,
    horizon: int | None = None,
    representation: str | ModelSpace | None = None,
    standardize: bool = True,
    directory: str | os.PathLike[str] | None = None,
    devices: Any = None,
    batch_size: int | None = None,
    memory: float | None = None,
) -> Sweep:
    """Fit a readout on every reservoir of a grid, for every penalty, and score each.

    Args:
        build: `build(key=..., **point)` makes a reservoir. It is traced, so it must be pure.
        grid: Maps names to values, or is a list of points. Floats are traced; any other value
            compiles once.
        inputs: As for `fit`: one series, a stack or a list.
        targets: The same rows; NaN where missing. With a `representation`, labels.
        key: Seed `i` builds with `jax.random.split(key, seeds)[i]`, at every point.
        seeds: How many reservoirs to draw at each point.
        penalties: The ridge penalties to try; `None` is a path that suits the precision.
        readout: In place of `Ridge`: a `Ridge` with a `rank` or a `KernelRidge`, at each of
            `penalties`. Or without `penalties`, any of those, a `RidgeCV` or a
            `ConstrainedLeastSquares`, or a list of one kind; the last axis is then "readout".
        washout: Steps at the start of each series that are neither fitted nor scored.
        validation: The trailing fraction of each series that is scored and not fitted, or an
            `(inputs, targets)` pair. With a label for each sequence, the fraction is of each
            class's sequences.
        score: "nrmse", "nmse", "rmse", "mse", "valid_time", which gives minus the valid steps, or
            a JAX function of predictions and targets. For labels, "log_loss", "error_rate" or a
            function of probabilities and one-hot targets. `None` is the first. Lower is better.
        horizon: Scores closed-loop forecasts of this many steps from 20 starts, and not one step.
            For "valid_time", `None` is half of the validation rows, and at most 1,000.
        representation: Makes the members classifiers, as for `fit_classifier`.
        standardize: As for `fit`.
        directory: Keeps finished batches, so that the same call carries on after an interruption.
        devices: Those that share the members; `None` is all of the default device's kind.
        batch_size: The most members in one batch on one device; `None` suits the platform.
        memory: The bytes that batches may take on each device; `None` is half of it.

    Returns:
        Scores and statuses by axis, the best point, and its model.

    Examples:
        >>> import functools, numpy as np, jaxrc
        >>> wave, build = np.sin(0.3 * np.arange(300)), functools.partial(jaxrc.ESN, 1, 20)
        >>> result = jaxrc.sweep(build, {"leak": [0.5, 1.0]}, wave[:-1], wave[1:], key=None)
        >>> list(result.axes), result.scores.shape
        (['leak', 'seed', 'penalty'], (2, 1, 8))
    """
    arguments = (grid, inputs, targets, key, penalties, readout, validation, representation)
    require_host("sweep", "`fit`", arguments)
    if not isinstance(directory, str | os.PathLike | None):
        raise TypeError(f"`directory` must be a path or None, but is {directory!r:.80}.")
    grid, estimator = Grid(grid), as_estimators(readout)[0]
    options = washout, validation, score, horizon, standardize, devices, batch_size, memory
    study = prepare(
        build, grid, inputs, targets, as_key(key), seeds, estimator, *options, representation
    )
    dtype, labelled = study.parts[0].blueprint.dtype, representation is not None
    readouts = as_readouts(readout, penalties, dtype, labelled)
    if readouts.listed and "readout" in grid.columns:
        raise ValueError("`grid` has the name 'readout', which `readout` needs; rename that axis.")
    require_same(
        study.mesh, penalties=readouts.values, readout=estimator, directory=directory is None
    )
    table = ScoreTable.pending(len(study.grid) * len(study.keys), len(readouts.values))
    record = open_directory(directory, study, readouts, table)
    study.fill(table, np.broadcast_to(readouts.values, table.scores.shape), record)
    if not np.isfinite(table.scores).any():
        faults = ", ".join(Status(code).name for code in np.unique(table.status))
        warnings.warn(f"Every member of the sweep failed, with status {faults}.", stacklevel=2)
    elif table.status.flat[table.scores.argmin()] == Status.LOW_PRECISION:
        warn(f"float32 cannot resolve this sweep's best fit. To trust its ranking, {USE_FLOAT64}.")
    refit = Refit(*copy.deepcopy((inputs, targets)), study.parts[0].data.washout, bool(standardize))
    return Sweep(study, readouts, table, refit)


def prepare(
    build: Build,
    grid: Grid,
    inputs: Any,
    targets: Any,
    key: PRNGKeyArray,
    seeds: int,
    estimator: AbstractEstimator,
    washout: int,
    validation: Any,
    score: Any,
    horizon: int | None,
    standardize: bool,
    devices: Any = None,
    batch_size: int | None = None,
    memory: float | None = None,
    representation: str | ModelSpace | None = None,
) -> Study:
    """Check everything, for every group of points, before any member runs."""
    if not callable(build) or isinstance(build, AbstractSystem):
        raise TypeError(
            f"`build` must be a function that makes a reservoir, but is a {type(build).__name__}; "
            "pass one such as functools.partial(jaxrc.ESN, 1, 100)."
        )
    washout = as_size("washout", washout, 0)
    require_members(len(grid) * (seeds := as_size("seeds", seeds)))
    keys = split_key(key, seeds)
    labelled, standardize = representation is not None, bool(standardize)
    summary, score = as_summary(representation) if labelled else None, as_score(score, labelled)
    if isinstance(summary, Pooling):
        raise ValueError(
            '`representation` is "pooled", which `sweep` and `tune` do not take; '
            "jaxrc.auto.classifier chooses among reservoirs for it."
        )

    @functools.cache
    def problem(input_size: int, dtype: np.dtype, spacing: Spacing) -> Any:
        schema = Schema(spacing=spacing).filled(inputs, None if labelled else targets)
        layout = validation, washout, input_size, dtype, schema
        if labelled:
            data = split_labelled(inputs, targets, summary, *layout)
            return data, as_label_evaluation(score, horizon, data)
        data = split_data(inputs, targets, *layout)
        if (evaluation := as_evaluation(score, horizon, data)).known is not None:
            schema.check_loop()
        return data, evaluation

    mesh, parts = as_mesh(_usual_devices() if devices is None else devices), []
    with on_devices(mesh):
        for group in grid.groups():
            frozen, blueprint = inspect(build, group, keys[0])
            data, evaluation = problem(blueprint.inputs, blueprint.dtype, blueprint.spacing)
            if labelled:
                settings = summary, estimator, evaluation, standardize, score != "error_rate"
                blueprint, job = classifying_job(frozen, blueprint, data, *settings)
            else:
                training = blueprint.padded(data.training, estimator)
                job = Job(frozen, training, estimator, standardize, evaluation, data.continues)
            # The study plans the memory, so only the number of rows is for the estimator to check.
            estimator.check(1, 1, len(data.training.targets), blueprint.dtype)
            parts.append(Part(group, blueprint, data, job))
    batch_size = None if batch_size is None else as_size("batch_size", batch_size)
    memory = None if memory is None else float(as_positive("memory", memory, "float32"))
    study = Study(grid, keys, parts, mesh, batch_size, memory, representation)
    require_same(
        mesh,
        representation=list(repr(study.classifies()).encode()),
        grid=grid.columns,
        key=keys,
        inputs=parts[0].data,
        build=[part.blueprint[:-1] for part in parts],
        score=list(score.encode()) if isinstance(score, str) else None,
        horizon=horizon,
        standardize=standardize,
        batch_size=batch_size,
    )
    return study


def _usual_devices() -> Sequence[Any]:
    """All of the default device's kind."""
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.devices() if chosen is None else jax.devices(getattr(chosen, "platform", chosen))


def as_score(score: Any, labelled: bool) -> Any:
    """`score`, or the usual one for labels or for targets."""
    if not labelled and isinstance(score, str) and score in LABEL_SCORES:
        raise ValueError(
            f"`score` is {score!r}, which is a classifier's; pass a `representation` too, such as "
            '"mean" or "steps".'
        )
    return ("log_loss" if labelled else "nrmse") if score is None else score


def split_key(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    """Typed keys, also from one of `jax.random.PRNGKey`."""
    keys = jax.random.split(key, count)
    typed = jnp.issubdtype(keys.dtype, jax.dtypes.prng_key)
    return keys if typed else jax.random.wrap_key_data(keys)
