"""The data of a reduction: the rows that build candidates, and those that validate them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._checks import shape_series
from .._frames import Schema
from ..core import (
    ORIGINS,
    AbstractSystem,
    Dataset,
    as_dataset,
    as_unlabelled,
    check_inputs,
    check_one_step,
    fed_first,
    is_pair,
    loop_order,
    rows_ahead,
    run_outputs,
    schema_of,
    spread_origins,
    system_dtype,
)
from ..families import Model


class ReductionData(NamedTuple):
    """A candidate runs on each of `runs`. The targets and masks cover their rows end to end."""

    runs: tuple[Dataset, ...]
    """`inputs`, then those of a validation pair, after a model's scaling."""
    targets: Float[np.ndarray, "rows outputs"]
    training: Bool[np.ndarray, " rows"]
    held_out: Bool[np.ndarray, " rows"]
    sampled: Dataset
    """The scaled training series. Every row after the washout has weight, with a target or not."""
    validation: Dataset
    """In the user's units, in which a closed loop runs."""
    origins: Int[np.ndarray, " origins"] | None
    """The rows of `validation` at which forecasts start."""


def split_data(
    model: AbstractSystem,
    inputs: Any,
    targets: Any,
    washout: int,
    validation: Any,
    horizon: int | None,
) -> ReductionData:
    """Check the data, and divide its rows."""
    schema = schema_of(model).filled(inputs, targets)
    read = functools.partial(_read, model, schema, washout, horizon is not None)
    data = read(inputs, targets)
    if is_pair(validation) and (validation[1] is None) != (targets is None):
        raise ValueError(
            "`validation` must be a fraction or an (inputs, targets) pair, whose targets are "
            "None exactly when `targets` is."
        )
    early, late, held, overlaps = data.split(validation, washout, read)
    sampled = early.positions >= washout
    if overlaps and min(held.sum(), sampled.sum()) < 2:
        raise ValueError(
            f"Of the {len(held)} rows of `inputs`, `washout` takes "
            f"{np.sum(data.positions < washout)} and `validation` {held.sum()}; the reduction and "
            "its validation need at least 2 rows each."
        )
    runs = (data,) if overlaps else (data, late)
    used = np.concatenate([run.used for run in runs])
    held_out = np.pad(late.used, (len(used) - len(held), 0))
    training, origins = used & ~held_out, None
    for role, rows in (("training", training), ("validation", held_out)):
        if not rows.any():
            raise ValueError(f"The targets are NaN in every {role} row after the washout.")
    if horizon is not None:
        allowed = held & (late.positions >= washout)
        _check_horizon(late, allowed, horizon)
        ordered = fed_first(data.inputs, loop_order(model))
        check = functools.partial(
            check_one_step, inputs=ordered, rows=training, position=data.position
        )
        check("`targets`", data.targets)
        check("The outputs of `model`", run_outputs(model, data, cut=False)[1])
        origins = spread_origins(late, allowed, horizon)

    def scaled(part: Dataset) -> Dataset:
        scaling = model.scaling.apply if isinstance(model, Model) else np.asarray
        return part._replace(inputs=scaling(part.inputs))

    return ReductionData(
        tuple(map(scaled, runs)),
        np.concatenate([run.targets for run in runs]),
        training,
        held_out,
        scaled(early._replace(weight=sampled)),
        late,
        origins,
    )


def _read(
    model: AbstractSystem, schema: Schema, washout: int, closed: bool, inputs: Any, targets: Any
) -> Dataset:
    """Without targets, the model's outputs stand in, or for a `closed` loop the next inputs."""
    layout = model.input_size, washout, system_dtype(model), schema
    if targets is not None:
        data = as_dataset(inputs, targets, *layout)
        shape_series("targets", data.targets, model.output_size)
        check_inputs(model, data.inputs)
        return data
    data = as_unlabelled("inputs", inputs, *layout)
    check_inputs(model, data.inputs)
    if closed:
        continues = np.roll(data.positions, -1) > 0
        fed = fed_first(data.inputs, loop_order(model))[:, : model.output_size]
        following = np.roll(fed, -1, axis=0)
        following[~continues] = np.nan
        return data._replace(targets=following).only(continues)
    outputs = run_outputs(model, data, cut=False)[1]
    if not np.isfinite(outputs).all():
        raise ValueError("The outputs of `model` reach NaN or infinity on `inputs`.")
    return data._replace(targets=outputs)


def _check_horizon(validation: Dataset, allowed: Bool[np.ndarray, " rows"], horizon: int) -> None:
    room = np.sort(rows_ahead(validation, allowed))
    if horizon > (most := room[-ORIGINS] if len(room) >= ORIGINS else 0):
        shorter = f"lower it to {most} at most, or " if most >= 2 else ""
        raise ValueError(
            f"`horizon` is {horizon}, but {ORIGINS} forecasts must fit in the "
            f"{allowed.sum()} validation rows; {shorter}give `validation` more rows."
        )
