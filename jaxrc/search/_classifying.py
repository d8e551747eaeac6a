"""The programs that fit and score classifiers, as `fit_classifier` would fit them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._checks import as_key
from .._padding import pad_rows, tight_size
from .._platform import choices, map_solves
from .._status import first_failure
from ..core import Dataset, Evaluation, LinearReadout, Scaling, State
from ..linalg import matmul
from ..readouts import AbstractEstimator, KernelRidge, RegularizationPath, Ridge
from ..training import (
    FOLDS,
    AbstractSummary,
    Layout,
    ModelSpace,
    bare_model,
    calibrate,
    fold_of,
    interleaving,
    lane_width,
    lay_out,
    regress,
    represent,
    summarise,
)
from ._data import SweepData, capacity
from ._fitting import Fitted
from ._frozen import Frozen
from ._members import Chosen, Members
from ._plan import Blueprint
from ._program import Batch, Job, Outcome, as_outcome
from ._scoring import one_step, scoring_numbers


class _StepJob(Job):
    """A regression on one-hot rows, whose readouts are calibrated."""

    calibration: Job
    """The same fit without the last fold. Its metric is the calibration that suits that fold."""
    found: Float[Array, "members penalties 1+classes"] | None = None

    def __call__(self, batch: Batch, use_qr: bool) -> Outcome:
        found, other = self.calibration.measure(batch, use_qr)
        scores, status = dataclasses.replace(self, found=found).measure(batch, use_qr)
        return as_outcome(scores, first_failure(jnp.stack([status, other])))

    def judge(
        self, members: Members, chosen: Chosen, state: State, scaling: Scaling, fitted: Fitted
    ) -> Outcome:
        assert self.found is not None
        raw, (by, offsets) = fitted.readouts, jnp.split(self.found, [1], -1)
        intercept = (raw.intercept + offsets) / by
        calibrated = LinearReadout(raw.weights / by[..., None], intercept, raw.penalty)
        return super().judge(members, chosen, state, scaling, fitted._replace(readouts=calibrated))

    def numbers(self, state_size: int, values: int) -> tuple[int, int]:
        own, other = super().numbers(state_size, values), self.calibration.evaluation
        return own[0] + scoring_numbers(other, state_size, values), own[1]


class _SequenceJob(Job):
    """Members run one after another on a CPU, each with its sequences side by side."""

    summary: AbstractSummary
    layouts: tuple[Layout, Layout]
    """Of the training sequences and of the held ones."""
    targets: Float[Array, "sequences classes"]
    """Zero for a sequence without a label, and for padding."""
    folds: Int[Array, " sequences"] | None
    """`None` leaves the temperature at 1."""
    working: int
    """How many numbers a member holds while it runs."""

    def __call__(self, batch: Batch, use_qr: bool) -> Outcome:
        make = lambda key, point: self.build(key, point[0])  # noqa: E731
        members = Members.stack(make, batch.keys, (batch.floats, batch.numbers))
        (training, held), (data, length), y = self.layouts, self.training, self.targets
        # Sequences are few, so on a CPU one decomposition of their vectors is quickest.
        use_qr = use_qr or not choices().side_by_side

        def one(member: Array, _: Outcome, values: Array) -> Outcome:
            bare = bare_model(members[member], data, self.standardize, length)
            model, x = represent(bare, self.summary, training)
            new = summarise(model, self.summary, held)[self.evaluation.rows]
            path = RegularizationPath(self.estimator, values, use_qr)
            logits, status = _logits(path, Dataset(x, y, y.sum(1)), new)
            if self.folds is not None:
                found, others = _calibrations(path, x, y, self.folds)
                logits = (logits + found[:, None, 1:]) / found[:, None, :1]
                status = first_failure(jnp.concatenate([status[None], others]))
            return as_outcome(self.evaluation.score(logits, self.evaluation.truth[0]), status)

        return batch.chosen.update(one, self.no_outcome(*batch.values.shape), batch.values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets.shape  # pyright: ignore[reportReturnType]

    def numbers(self, state_size: int, values: int) -> tuple[int, int]:
        return values, self.working + 4 * FOLDS * values * self.targets.size


def _logits(
    path: RegularizationPath, data: Dataset, new: Float[Array, "rows size"]
) -> tuple[Float[Array, "values rows classes"], Int[Array, " values"]]:
    """The class scores of new rows, and the statuses of the fits."""
    readouts, status = regress(None, data, path, as_key(None))
    return jax.vmap(lambda r: matmul(new, r.weights) + r.intercept[None])(readouts), status


def _calibrations(
    path: RegularizationPath, x: Float[Array, "sequences size"], y: Array, folds: Array
) -> tuple[Float[Array, "values 1+classes"], Int[Array, "folds values"]]:
    if path.use_qr and x.shape[1] > len(x):
        # The regression is the same in any orthonormal basis of the rows' span.
        x = jnp.linalg.qr(jnp.where(y.sum(1, keepdims=True) > 0, x, 0).T, mode="r").T

    def without(fold: Array) -> tuple[Array, Array]:
        scores, status = _logits(path, Dataset(x, y, jnp.where(folds == fold, 0, y.sum(1))), x)
        return jnp.where((folds == fold)[None, :, None], scores, 0), status

    scores, status = map_solves(without, jnp.arange(FOLDS))
    held = jnp.where(folds[:, None] >= 0, y, 0)
    return jax.vmap(lambda own: calibrate(own, held))(scores.sum(0)), status


def classifying_job(
    build: Frozen,
    blueprint: Blueprint,
    data: SweepData,
    summary: AbstractSummary | None,
    estimator: AbstractEstimator,
    evaluation: Evaluation,
    standardize: bool,
    calibrates: bool,
) -> tuple[Blueprint, Job]:
    """The sizes of the regression, and the job. Without `calibrates`, the temperature is 1."""
    if blueprint.groups is not None:
        raise ValueError(
            "`build` makes a reservoir that changes its own fit, such as a Noisy or a Feedback, "
            "which a sweep of classifiers cannot fit; sweep the reservoir inside it."
        )
    if summary is None:
        whole, settings = data.training, (estimator, standardize, evaluation, data.continues)
        held = fold_of(np.where(whole.used[:, None], whole.targets, 0)) == 0
        if not calibrates or not held.any():
            return blueprint, Job(build, blueprint.padded(whole, estimator), *settings)
        best = one_step(calibrate, data, whole, np.flatnonzero(held), 0)
        rest = blueprint.padded(whole.only(~held), estimator)
        calibration = Job(build, rest, estimator, standardize, best, False)
        return blueprint, _StepJob(
            build, blueprint.padded(whole, estimator), *settings, calibration
        )

    training, held = (part._replace(targets=None) for part in data[:2])
    rows, outputs = len(training.inputs), blueprint.features or len(training.inputs)
    size, scatter = summary._size(outputs), 6 * outputs**2 * isinstance(summary, ModelSpace)
    width = lane_width(blueprint.states or outputs, outputs) + 4 * size
    first, second = lay_out(training, width, data.washout), lay_out(held, width, data.washout)
    y = np.nan_to_num(data.training.targets)
    order, count = interleaving(y) if estimator.ordered else slice(None), tight_size(len(y))
    layouts = (
        first._replace(places=pad_rows(first.places[order], count)),
        second._replace(places=pad_rows(second.places, tight_size(len(second.places)))),
    )
    folds = pad_rows(fold_of(y)[order], count, -1) if calibrates else None
    working = first.lanes * width + 8 * (count + len(layouts[1].places)) * size + scatter
    if isinstance(estimator, Ridge) and estimator.rank is None:
        # Its path takes the vectors all at once, and is solved in whichever form suits the device.
        estimator = KernelRidge()
    padded = training.padded(capacity(rows) if blueprint.features else rows)
    own = summary, layouts, pad_rows(y[order], count), folds, working
    job = _SequenceJob(build, padded, estimator, standardize, evaluation, False, *own)
    return blueprint._replace(features=size), job
