"""The compiled program of a sweep: it builds, fits and scores one batch of members per device."""

from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key
from .._status import Status, has_failed
from ..core import AbstractSystem, Dataset, FitOptions, LinearReadout, Scaling, State, has_fit_hook
from ..families import Model, VolterraKernel
from ..training import scale_inputs
from ._fitting import Fitted, Rows, fit_members
from ._frozen import Frozen
from ._members import Chosen, Members
from ._scoring import AbstractScorer
from ._taught import teach_member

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
    penalties: Float[Array, "members penalties"]
    chosen: Chosen


class Job(eqx.Module):
    """What all batches of a group share. Its outcome has a column for each penalty."""

    build: Frozen
    """From a key and the floats of a point to a reservoir."""
    training: Dataset
    washout: int
    standardize: bool
    scorer: AbstractScorer
    continues: bool

    def __call__(self, batch: Batch, careful: bool) -> Outcome:
        def make(key: PRNGKeyArray, point: Any) -> AbstractSystem:
            system = self.build(key, point[0])
            if not isinstance(system, VolterraKernel):
                return system
            rows = self._rows(system)[1]
            return system._anchored(rows.inputs, None if rows[3] is None else rows[3] == 0)

        members = Members.stack(make, batch.keys, (batch.floats, batch.numbers))
        scaling, rows = self._rows(members[0])
        if has_fit_hook(members[0]):
            scores, status = self._one_by_one(members, batch, scaling, rows, careful)
        else:
            state, fitted = fit_members(members, batch.chosen, rows, batch.penalties, careful)
            scores, status = self.judge(members, batch.chosen, state, scaling, rows, fitted)
        return as_outcome(scores, status)

    def judge(
        self,
        members: Members,
        chosen: Chosen,
        state: State,
        scaling: Scaling,
        rows: Rows,
        fitted: Fitted,
    ) -> Outcome:
        """The scores and statuses of fitted members."""
        start = state if self.continues else members.init_state(rows.inputs[0])
        return self.scorer(members, start, scaling, fitted.readouts), fitted.status

    def judge_models(self, models: Members) -> tuple[Array, Array]:
        """One member's scores and statuses, from its whole model at each penalty."""
        (inputs, targets, *_), count = self.training, len(models)
        # The models take and give the user's units, so the scorer has nothing to scale or read.
        zeros, outputs = jnp.zeros_like(inputs[0]), targets.shape[1]
        same = jnp.broadcast_to(jnp.eye(outputs, dtype=zeros.dtype), (count, 1, outputs, outputs))
        readouts = LinearReadout(same, 0 * same[..., 0], 0 * same[..., 0, 0])
        start = models.last_state(inputs) if self.continues else models.init_state(inputs[0])
        scores = self.scorer(models, start, Scaling(zeros, zeros + 1), readouts)[:, 0]
        return scores, jax.vmap(lambda i: cast(Model, models[i]).status)(jnp.arange(count))

    def columns(self, penalties: int) -> int:
        """How many scores a member gets."""
        return penalties

    def _one_by_one(
        self, members: Members, batch: Batch, scaling: Scaling, rows: Rows, careful: bool
    ) -> Outcome:
        """The outcome of members that have a say in their training, as `fit` gives it to them."""
        data, options = (
            self.training._replace(inputs=rows.inputs),
            FitOptions(as_key(None), self.standardize),
        )

        def one(member: Array, _: Outcome, penalties: Array) -> Outcome:
            models = teach_member(members[member], scaling, data, options, penalties, careful)
            scores, status = self.judge_models(models)
            return scores, status.astype(jnp.int32)

        shape = len(members), self.columns(batch.penalties.shape[1])
        empty = jnp.zeros(shape, rows.targets.dtype), jnp.zeros(shape, jnp.int32)
        return batch.chosen.update(one, empty, batch.penalties)

    def numbers(self, state_size: int, penalties: int) -> tuple[int, int]:
        """How many numbers `judge` holds for each member, and how many more for one at a time."""
        return self.scorer.numbers(state_size, penalties), 0

    def _rows(self, system: AbstractSystem) -> tuple[Scaling, Rows]:
        scaling, data = scale_inputs(system, self.training, self.standardize)
        return scaling, Rows(*data._replace(targets=jnp.where(data.used[:, None], data.targets, 0)))


def program(job: Job, batches: Batch, careful: bool, mesh: Mesh) -> Outcome:
    """One batch on each device of `mesh`. The arrays of `batches` have devices first."""
    arrays, static = eqx.partition(job, eqx.is_array)

    def on_device(arrays: Job, own: Batch) -> Outcome:
        scores, status = eqx.combine(arrays, static)(jax.tree.map(lambda a: a[0], own), careful)
        return scores[None], status[None]

    if mesh.size == 1:
        return on_device(arrays, batches)
    whole, split = PartitionSpec(), PartitionSpec(*mesh.axis_names)
    shared = jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )
    # The caller gathers: XLA aborts a collective at which one CPU device waits long for another.
    return shared(arrays, batches)
