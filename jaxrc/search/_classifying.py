"""The programs that fit and score classifiers, as `fit_classifier` would fit them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._status import Status, first_failure
from ..core import LinearReadout, Scaling, State
from ..linalg import matmul
from ..readouts import Held, RidgeBySVD
from ..training import (
    FOLDS,
    AbstractSummary,
    Layout,
    ModelSpace,
    bare_model,
    fold_of,
    lane_width,
    lay_out,
    represent,
    summarise,
    temperature,
)
from ._data import Data, positions, present
from ._fitting import Fitted, Rows
from ._frozen import Frozen
from ._members import Chosen, Members, over
from ._plan import Blueprint
from ._program import Batch, Job, Outcome, as_outcome
from ._scoring import AbstractScorer, OneStep


class _StepJob(Job):
    """A regression on one-hot rows, whose readouts are divided by their temperatures."""

    calibration: Job
    """The same fit without the last fold. Its score is the temperature that suits that fold."""
    temperatures: Float[Array, "members penalties"] | None = None

    def __call__(self, batch: Batch, careful: bool) -> Outcome:
        temperatures, other = self.calibration(batch, careful)
        scores, status = Job.__call__(
            dataclasses.replace(self, temperatures=temperatures), batch, careful
        )
        return as_outcome(scores, first_failure(jnp.stack([status, other])))

    def judge(
        self,
        members: Members,
        chosen: Chosen,
        state: State,
        scaling: Scaling,
        rows: Rows,
        fitted: Fitted,
    ) -> Outcome:
        assert self.temperatures is not None
        linear, heat = fitted.readouts, self.temperatures[..., None].astype(rows.targets.dtype)
        cooled = LinearReadout(
            linear.weights / heat[..., None], linear.intercept / heat, linear.penalty
        )
        return super().judge(
            members, chosen, state, scaling, rows, fitted._replace(readouts=cooled)
        )

    def numbers(self, state_size: int, penalties: int) -> tuple[int, int]:
        own, other = super().numbers(state_size, penalties), self.calibration.scorer
        return own[0] + other.numbers(state_size, penalties), own[1]


class _SequenceJob(Job):
    """Members run one after another on a CPU, each with its sequences side by side."""

    summary: AbstractSummary
    layouts: tuple[Layout, Layout]
    """Of the training sequences and of the held ones."""
    targets: Float[Array, "sequences classes"]
    calibrates: bool
    working: int
    """How many numbers a member holds while it runs."""

    def __call__(self, batch: Batch, careful: bool) -> Outcome:
        make = lambda key, point: self.build(key, point[0])  # noqa: E731
        members = Members.stack(make, batch.keys, (batch.floats, batch.numbers))
        scorer: Any = self.scorer
        training, held = self.layouts

        def one(member: Array, _: Outcome, penalties: Array) -> Outcome:
            bare = bare_model(members[member], self.training, self.standardize)
            model, x = represent(bare, self.summary, training)
            new = summarise(model, self.summary, held)[scorer.rows]
            logits, status = _ridge_path(x, self.targets, self.targets.sum(1), penalties, new)
            if self.calibrates:
                heat, others = _temperatures(x, self.targets, penalties)
                logits = logits / heat[:, None, None]
                status = first_failure(jnp.concatenate([status[None], others]))
            finite = jnp.all(jnp.isfinite(x) | (self.targets.sum(1, keepdims=True) == 0))
            scores = jax.vmap(lambda y: scorer._score(y, scorer.truth))(logits)
            return as_outcome(scores, jnp.where(finite, status, Status.NONFINITE_STATES))

        shape = batch.penalties.shape
        empty = jnp.zeros(shape, self.targets.dtype), jnp.zeros(shape, jnp.int32)
        return batch.chosen.update(one, empty, batch.penalties)

    def numbers(self, state_size: int, penalties: int) -> tuple[int, int]:
        return penalties, self.working + 4 * FOLDS * penalties * self.targets.size


def _ridge_path(
    x: Array, y: Array, weight: Array, penalties: Array, new: Float[Array, "rows size"]
) -> tuple[Float[Array, "penalties rows classes"], Int[Array, " penalties"]]:
    """The scores of new rows. The penalty does not enter the decomposition, so it is made once."""

    def at(penalty: Array) -> tuple[Array, Array]:
        readout, status = RidgeBySVD(penalty).solve(Held(x.T, y.T, weight), 1.0, jax.random.key(0))
        return matmul(new, readout.weights) + readout.intercept[None], status

    return jax.vmap(at)(penalties)


def _temperatures(
    x: Float[Array, "sequences size"], y: Array, penalties: Array
) -> tuple[Float[Array, " penalties"], Int[Array, "folds penalties"]]:
    folds = fold_of(y)
    if x.shape[1] > len(x):
        # Ridge regression is the same in any orthonormal basis of the rows' span.
        x = jnp.linalg.qr(jnp.where(y.sum(1, keepdims=True) > 0, x, 0).T, mode="r").T

    def without(fold: Array) -> tuple[Array, Array]:
        scores, status = _ridge_path(x, y, jnp.where(folds == fold, 0, y.sum(1)), penalties, x)
        return jnp.where((folds == fold)[None, :, None], scores, 0), status

    scores, status = over(without, jnp.arange(FOLDS))
    held = jnp.where(folds[:, None] >= 0, y, 0)
    return jax.vmap(lambda own: temperature(own, held))(scores.sum(0)), status


def classifying_job(
    build: Frozen,
    blueprint: Blueprint,
    data: Data,
    summary: AbstractSummary | None,
    scorer: AbstractScorer,
    standardize: bool,
    calibrates: bool,
) -> tuple[Blueprint, Job]:
    """The sizes of the regression, and the job. Without `calibrates`, the temperature is 1."""
    if blueprint.groups is not None:
        raise ValueError(
            "`build` makes a reservoir with a say in its training, such as a Noisy or a Feedback, "
            "which a sweep of classifiers cannot fit; sweep the reservoir inside it."
        )
    settings = data.washout, standardize, scorer, data.continues
    if summary is None:
        calibration = _calibration(build, data, standardize) if calibrates else None
        if calibration is None:
            return blueprint, Job(build, data.training, *settings)
        return blueprint, _StepJob(build, data.training, *settings, calibration)
    training, held = (part._replace(targets=None) for part in data[:2])
    outputs = blueprint.features or len(training.inputs)
    size, scatter = summary._size(outputs), 6 * outputs**2 * isinstance(summary, ModelSpace)
    width = lane_width(blueprint.states or outputs, outputs) + 4 * size
    layouts = lay_out(training, width, data.washout), lay_out(held, width, data.washout)
    count = len(training.lengths) + len(held.lengths)
    working = layouts[0].lanes * width + 8 * count * size + scatter
    targets: Any = np.nan_to_num(data.training.targets)
    own = summary, layouts, targets, calibrates, working
    job = _SequenceJob(build, training, *settings, *own)
    return blueprint._replace(features=size), job


def _calibration(build: Frozen, data: Data, standardize: bool) -> Job | None:
    training: Any = data.training
    used = present(training) & (positions(training) >= data.washout)
    held = np.asarray(fold_of(np.where(used[:, None], training.targets, 0))) == 0
    if not held.any():
        return None
    restarts = None if training.position is None else training.position == 0
    rows: Any = np.flatnonzero(held)
    scorer = OneStep(temperature, training.inputs, restarts, rows, training.targets[rows])
    rest = training.only(~held)
    return Job(build, rest, data.washout, standardize, scorer, False)
