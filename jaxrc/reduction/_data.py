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
from ..refinement import Objective, resting_input
from ._restarts import in_pieces


class ReductionData(NamedTuple):
    """A candidate runs on each of `runs`. The targets and masks cover their rows end to end."""

    runs: tuple[Dataset, ...]
    """`inputs`, then those of a validation pair, after a model's scaling."""
    targets: Float[np.ndarray, "rows outputs"]
    training: Bool[np.ndarray, " rows"]
    held_out: Bool[np.ndarray, " rows"]
    sampled: Dataset
    """The scaled `inputs`, whose rows have weight if they are past the washout and not held out."""
    validation: Dataset
    """In the user's units, in which a closed loop runs."""
    given: Dataset
    """The first of `runs` in those units."""
    rest: Float[np.ndarray, " inputs"]
    """The scaled input under which a model rests."""
    held: Bool[np.ndarray, " rows"]
    """The held-out rows of `validation`, with a target or not."""
    lead: int | None = None
    """In how many rows a network must forget its initial state, if it is held to that."""

    def parts(self) -> list[tuple[Dataset, np.ndarray]]:
        """Each of `runs`, with its held-out rows."""
        edges = np.cumsum([len(run.inputs) for run in self.runs])[:-1]
        return list(zip(self.runs, np.split(self.held_out, edges), strict=True))

    def objective(self, rests: bool = True, restarts: bool = False) -> Objective:
        """What a refinement minimises, for a model that starts at rest or from its own state.

        With `restarts`, series are run in pieces, so that only a model that forgets can fit them.
        """
        objective = Objective.of(self.targets[self.training])
        for run, held in self.parts():
            if restarts and self.lead is not None:
                # Pieces that are fitted get less time than those that judge, for a margin.
                run, rows = in_pieces(run, np.ones_like(held), -(-2 * self.lead // 3))
                held = held[rows]
            objective = objective.with_series(run, held)
        return objective.after_rest(self.rest) if rests else objective

    def origins(self, horizon: int) -> Int[np.ndarray, " origins"]:
        """The rows of `validation` at which forecasts start. Each stays within held-out rows."""
        data, rows = self.validation, np.arange(len(self.held))
        ends = np.minimum.accumulate(np.where(self.held, len(rows), rows)[::-1])[::-1]
        room = np.minimum(rows_ahead(data, self.held), ends - rows)
        if horizon > (most := np.sort(room)[-ORIGINS] if len(room) >= ORIGINS else 0):
            shorter = f"lower it to {most} at most, or " if most >= 2 else ""
            raise ValueError(
                f"`horizon` is {horizon}, but {ORIGINS} forecasts must fit in the "
                f"{self.held.sum()} validation rows; {shorter}give `validation` more rows."
            )
        return spread_origins(data, room >= horizon, horizon)


def split_data(
    model: AbstractSystem,
    inputs: Any,
    targets: Any,
    washout: int,
    validation: Any,
    closed: bool,
    horizon: int | None,
) -> ReductionData:
    """Check the data, and divide its rows. Those of a `closed` loop predict the next inputs."""
    schema = schema_of(model).filled(inputs, targets)
    read = functools.partial(_read, model, schema, washout, closed)
    data = read(inputs, targets)
    if is_pair(validation) and (validation[1] is None) != (targets is None):
        raise ValueError(
            "`validation` must be a fraction or an (inputs, targets) pair, whose targets are "
            "None exactly when `targets` is."
        )
    if validation is None:
        early, late, held, overlaps = data, data.only(False), np.zeros_like(data.used), True
    else:
        stretch = 1 if horizon is None else horizon + 2 * ORIGINS
        early, late, held, overlaps = data.split(validation, washout, read, stretch)
    held = held & (late.positions >= washout)
    sampled = (early.positions >= washout) & ~(held if overlaps else np.False_)
    runs = (data,) if overlaps else (data, late)
    used = np.concatenate([run.used for run in runs])
    held_out = np.pad(late.used, (len(used) - len(held), 0))
    training = used & ~held_out
    if not data.used.any() or not (overlaps or held_out.any()):
        role = "validation" if data.used.any() else "training"
        raise ValueError(f"The targets are NaN in every {role} row after the washout.")
    if overlaps and validation is not None and min(held_out.sum(), training.sum()) < 1:
        raise ValueError(
            f"Of the {len(held)} rows of `inputs`, {used.sum()} have a target after the `washout`, "
            f"and `validation` takes {held_out.sum()}; training and validation need a row each."
        )
    if horizon is not None:
        check_forecasts("`targets`", data.targets, model, data, training)
    scaling = model.scaling.apply if isinstance(model, Model) else np.asarray

    def scaled(part: Dataset) -> Dataset:
        return part._replace(inputs=scaling(part.inputs))

    return ReductionData(
        tuple(map(scaled, runs)),
        np.concatenate([run.targets for run in runs]),
        training,
        held_out,
        scaled(early._replace(weight=sampled)),
        late,
        data,
        scaling(resting_input(data.inputs)[None])[0].astype(np.float64),
        held,
    )


def check_forecasts(
    subject: str, rows: np.ndarray, model: AbstractSystem, data: Dataset, training: np.ndarray
) -> None:
    """Raise unless, in the training rows, `rows` are about the next inputs of `data`."""
    ordered = fed_first(data.inputs, loop_order(model))
    check_one_step(subject, rows, ordered, training[: len(ordered)], data.position)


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
