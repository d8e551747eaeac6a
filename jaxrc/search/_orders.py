"""Reduction inside a sweep: every member's score against the order that it is cut to."""

from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key, as_size
from .._padding import pad_rows, padded_size
from .._status import Status, has_failed
from ..core import PADDED_BLOCK, Dataset, Scaling, State, as_built_in, last_state
from ..families import LinearSystem, Model
from ..reduction import Reduction, balanced_truncation, project, restrict_to_leading
from ._fitting import Fitted
from ._members import Chosen, Members
from ._program import Job, Outcome
from ._scoring import score_members, scoring_numbers
from ._study import Part, ScoreTable, Study


class _ReducingJob(Job):
    """Its outcome has a column for each order. One balancing serves them all."""

    orders: Int[Array, " orders"]
    highest: int
    key: PRNGKeyArray
    sampled: Dataset
    """The training rows, of which those after the washout have weight."""

    def judge(
        self, members: Members, chosen: Chosen, state: State, scaling: Scaling, fitted: Fitted
    ) -> Outcome:
        def one(member: Array, _: Outcome, own: Fitted) -> Outcome:
            readout, fit_status = jax.tree.map(lambda a: a[0], own)
            model = Model(scaling, members[member], readout, fit_status)
            cut, status = self._cutter(model)
            lanes = Members.stack(lambda _, order: cut(order).reservoir, jnp.zeros(1), self.orders)
            readouts = jax.tree.map(
                lambda a: a[:, None], jax.vmap(lambda order: cut(order).readout)(self.orders)
            )
            scaled = self._scaled(members[member])[1]
            start = last_state(lanes, scaled) if self.continues else None
            scores = score_members(self.evaluation, lanes, start, scaling, readouts)[:, 0]
            return scores, jnp.full(scores.shape, _worse(fit_status, status), jnp.int32)

        empty, size = self.no_outcome(len(members), 1), members[0].state_size
        cut = chosen.update(one, empty, fitted) if size else empty
        if self.highest < size:
            return cut
        whole = super().judge(members, chosen, state, scaling, fitted)
        return jax.tree.map(lambda a, b: jnp.where(self.orders[None] < size, a, b), cut, whole)

    def judge_models(self, models: Members) -> tuple[Array, Array]:
        model: Any = models[0]
        whole = super().judge_models(models)
        if not (size := model.state_size):
            return jax.tree.map(lambda a: jnp.repeat(a, len(self.orders)), whole)
        cut, status = self._cutter(model)
        lanes = Members.stack(lambda _, order: cut(order), jnp.zeros(1), self.orders)
        reduced = super().judge_models(lanes)[0], _worse(model.status, status)
        if self.highest < size:
            return reduced[0], jnp.full(len(self.orders), reduced[1])
        return jax.tree.map(lambda a, b: jnp.where(self.orders < size, a, b), reduced, whole)

    def no_outcome(self, members: int, values: int) -> Outcome:
        return super().no_outcome(members, len(self.orders))

    def _cutter(self, model: Model) -> tuple[Any, Int[Array, ""]]:
        """A function from an order to the model whose later states are held at zero."""
        highest = min(self.highest, model.state_size)
        if type(as_built_in(model.reservoir)) is LinearSystem:
            reduction = balanced_truncation(model, highest)
            return lambda order: restrict_to_leading(model, reduction, order), reduction.status
        reduction = project(model, self.sampled, highest, self.key)
        return lambda order: _projected(model, reduction, order), reduction.status

    def numbers(self, state_size: int, values: int) -> tuple[int, int]:
        rows, orders = len(self.sampled.inputs), len(self.orders)
        balancing = state_size * (6 * rows + 8 * min(rows, state_size))
        lanes = 2 * state_size * (self.highest + PADDED_BLOCK)
        return orders, balancing + orders * (
            lanes + scoring_numbers(self.evaluation, state_size, 1)
        )


def _worse(fitting: Int[Array, ""], cutting: Int[Array, ""]) -> Int[Array, ""]:
    """The status of a model that was fitted and then cut."""
    failed = has_failed(fitting)
    # A tie at the highest order says nothing of the others, and spoils no score.
    plain = failed | (cutting == Status.SUCCESS) | (cutting == Status.TIED_VALUES)
    return jnp.where(plain, fitting, cutting)


def _projected(model: Model, reduction: Reduction, order: Int[Array, ""]) -> Model:
    whole: Any = cast(Model, reduction.model).reservoir
    kept = jnp.arange(len(whole.x0)) < order
    parts = jnp.where(kept[None], whole.encoder, 0), jnp.where(kept, whole.x0, 0)
    cut = eqx.tree_at(lambda p: (p.encoder, p.x0), whole, parts)
    return model._around(cut)


def score_orders(
    study: Study, penalties: Float[np.ndarray, "members 1"], orders: Any, key: Any
) -> tuple[tuple[int, ...], ScoreTable]:
    """The checked orders, and the outcome of each member at each."""
    if np.ndim(orders) != 1 or not len(orders):
        raise ValueError(f"`orders` is {orders!r}, expected a list of sizes, such as [4, 8, 16].")
    orders = tuple(as_size("orders", order) for order in orders)
    extra = {"orders": np.array(orders, np.int32), "highest": max(orders), "key": as_key(key)}

    def reducing(part: Part) -> Part:
        data = part.data.training
        # Balancing works on the padding too, so it gets little. Each such row is a series.
        size, position = padded_size(len(data.inputs), PADDED_BLOCK, 4), data.positions
        used = pad_rows(position >= part.data.washout, size)
        inputs = pad_rows(data.inputs, size, data.inputs[-1])
        sampled = Dataset(inputs, None, used, pad_rows(position, size))
        return part._replace(job=_ReducingJob(**vars(part.job), **extra, sampled=sampled))

    parts = list(map(reducing, study.parts))
    table = ScoreTable.pending(len(penalties), len(orders))
    study._replace(parts=parts).fill(table, penalties, label="Reducing")
    return orders, table
