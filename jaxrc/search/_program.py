"""The compiled program of a sweep: it builds, fits and scores one batch of members per device."""

import dataclasses
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key
from .._status import Status, has_failed
from ..core import (
    AbstractSystem,
    Evaluation,
    FitOptions,
    LinearReadout,
    Padded,
    Scaling,
    State,
    has_fit_hook,
)
from ..families import Model, VolterraKernel
from ..readouts import AbstractEstimator, RegularizationPath
from ..training import scale_inputs
from ._fitting import Fitted, fit_members, fit_prepared
from ._frozen import Frozen
from ._members import Chosen, Members
from ._scoring import score_members, scoring_numbers

Outcome = tuple[Float[Array, "members columns"], Int[Array, "members columns"]]


def as_outcome(scores: Array, status: Array) -> Outcome:
    """With an infinite score for each failure, and a failure for each score that is not finite."""
    failed = has_failed(status)
    status = jnp.where(failed | jnp.isfinite(scores), status, Status.NONFINITE_SCORE)
    return jnp.where(failed | ~jnp.isfinite(scores), jnp.inf, scores), status.astype(jnp.int32)


class Batch(NamedTuple):
    """Some seeds times some points."""

    keys: PRNGKeyArray
    floats: dict[str, Float[Array, " points"]]
    numbers: Int[Array, " points"]
    """The points' numbers, which give the batch its width even if no value is traced."""
    values: Float[Array, "members values"]
    """The penalties or radii of each member's readouts."""
    chosen: Chosen


class Job(eqx.Module):
    """What all batches of a group share. Its outcome has a column for each readout."""

    build: Frozen
    """From a key and the floats of a point to a reservoir."""
    training: Padded
    estimator: AbstractEstimator
    standardize: bool
    evaluation: Evaluation
    continues: bool

    def __call__(self, batch: Batch, use_qr: bool) -> Outcome:
        return as_outcome(*self.measure(batch, use_qr))

    def measure(self, batch: Batch, use_qr: bool) -> Outcome:
        """What the evaluation gives for each readout, and the status of its fit."""

        def make(key: PRNGKeyArray, point: Any) -> AbstractSystem:
            system = self.build(key, point[0])
            if not isinstance(system, VolterraKernel):
                return system
            data = self._scaled(system)[1].data
            return system._anchored(data.inputs, data.positions == 0)

        members = Members.stack(make, batch.keys, (batch.floats, batch.numbers))
        scaling, scaled = self._scaled(members[0])
        paths = RegularizationPath(self.estimator, batch.values, use_qr)
        if not has_fit_hook(members[0]):
            state, fitted = fit_members(members, batch.chosen, scaled, paths)
            return self.judge(members, batch.chosen, state, scaling, fitted)
        options = FitOptions(as_key(None), self.standardize)

        def one(member: Array, _: Outcome, values: Array) -> Outcome:
            path = dataclasses.replace(paths, values=values)
            models = fit_prepared(members[member], scaling, scaled.data, options, path)
            scores, status = self.judge_models(models)
            return scores, status.astype(jnp.int32)

        empty = self.no_outcome(len(members), batch.values.shape[1])
        return batch.chosen.update(one, empty, batch.values)

    def judge(
        self, members: Members, chosen: Chosen, state: State, scaling: Scaling, fitted: Fitted
    ) -> Outcome:
        """The scores and statuses of fitted members."""
        start = state if self.continues else None
        return score_members(
            self.evaluation, members, start, scaling, fitted.readouts
        ), fitted.status

    def judge_models(self, models: Members) -> tuple[Array, Array]:
        """One member's scores and statuses, from its whole model with each readout."""
        (inputs, targets, *_), count = self.training.data, len(models)
        # The models take and give the user's units, so there is nothing to scale or read.
        zeros, outputs = jnp.zeros_like(inputs[0]), targets.shape[1]
        same = jnp.broadcast_to(jnp.eye(outputs, dtype=zeros.dtype), (count, 1, outputs, outputs))
        readouts = LinearReadout(same, 0 * same[..., 0], 0 * same[..., 0, 0])
        start = models.last_state(self.training) if self.continues else None
        scores = score_members(self.evaluation, models, start, Scaling(zeros, zeros + 1), readouts)[
            :, 0
        ]
        return scores, jax.vmap(lambda i: cast(Model, models[i]).status)(jnp.arange(count))

    def no_outcome(self, members: int, values: int) -> Outcome:
        """Zeros in the shape of a batch's outcome."""
        dtype = self.training.data.inputs.dtype
        return jnp.zeros((members, values), dtype), jnp.zeros((members, values), jnp.int32)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, with padding, and the outputs of a member's regression."""
        return self.training.data.targets.shape

    def numbers(self, state_size: int, values: int) -> tuple[int, int]:
        """How many numbers `judge` holds for each member, and how many more for one at a time."""
        return scoring_numbers(self.evaluation, state_size, values), 0

    def _scaled(self, system: AbstractSystem) -> tuple[Scaling, Padded]:
        data, length = self.training
        scaling, data = scale_inputs(system, data, self.standardize, length)
        return scaling, Padded(data, length)


def program(job: Job, batches: Batch, use_qr: bool, mesh: Mesh) -> Outcome:
    """One batch on each device of `mesh`. The arrays of `batches` have devices first."""
    arrays, static = eqx.partition(job, eqx.is_array)

    def on_device(arrays: Job, own: Batch) -> Outcome:
        scores, status = eqx.combine(arrays, static)(jax.tree.map(lambda a: a[0], own), use_qr)
        return scores[None], status[None]

    if mesh.size == 1:
        return on_device(arrays, batches)
    whole, split = PartitionSpec(), PartitionSpec(*mesh.axis_names)
    shared = jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    # The caller gathers: XLA aborts a collective at which one CPU device waits long for another.
    return shared(arrays, batches)
