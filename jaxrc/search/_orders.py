"""Reduction inside a sweep: every member's score against the order that it is cut to."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key, as_size
from .._status import Status, has_failed
from ..core import Dataset, Scaling, State, as_built_in, as_one_series, last_state
from ..families import LinearSystem, Model
from ..reduction import Reduction, balanced_projection, balanced_truncation, restrict_to_leading
from ._fitting import Fitted
from ._members import Chosen, Members
from ._program import Job, Outcome
from ._scoring import SCORED_BLOCK
from ._study import Part, ScoreTable, Study


class _ReducingJob(Job):
    """Its outcome has a column for each order. One balancing serves them all."""

    orders: Int[Array, " orders"]
    highest: int
    key: PRNGKeyArray
    washout: int
    sampled: Dataset
    """The training rows without padding, since balancing compiles for their number."""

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
            start = last_state(lanes, scaled) if self.continues else lanes.init_state()
            scores = self.scorer(lanes, start, scaling, readouts)[:, 0]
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
        system, (inputs, *_) = as_one_series(model, self.sampled)
        reduction = balanced_projection(system, inputs, highest, washout=self.washout, key=self.key)
        return lambda order: _projected(model, reduction, order), reduction.status

    def numbers(self, state_size: int, values: int) -> tuple[int, int]:
        rows, orders = len(self.sampled.inputs), len(self.orders)
        balancing = state_size * (6 * rows + 8 * min(rows, state_size))
        lanes = 2 * state_size * (self.highest + SCORED_BLOCK)
        return orders, balancing + orders * (lanes + self.scorer.numbers(state_size, 1))


def _worse(fitting: Int[Array, ""], cutting: Int[Array, ""]) -> Int[Array, ""]:
    """The status of a model that was fitted and then cut."""
    failed = has_failed(fitting)
    # A tie at the highest order says nothing of the others, and spoils no score.
    plain = failed | (cutting == Status.SUCCESS) | (cutting == Status.TIED_VALUES)
    return jnp.where(plain, fitting, cutting)


def _projected(model: Model, reduction: Reduction, order: Int[Array, ""]) -> Model:
    whole: Any = reduction.model
    whole = whole.reservoir if isinstance(whole, Model) else whole
    kept = jnp.arange(len(whole.x0)) < order
    parts = model.reservoir, jnp.where(kept[None], whole.encoder, 0), jnp.where(kept, whole.x0, 0)
    cut = eqx.tree_at(lambda p: (p.system, p.encoder, p.x0), whole, parts)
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
        own = {"washout": part.data.washout, "sampled": part.data.training}
        return part._replace(job=_ReducingJob(**vars(part.job), **extra, **own))

    parts = list(map(reducing, study.parts))
    table = ScoreTable.pending(len(penalties), len(orders))
    study._replace(parts=parts).fill(table, penalties, label="Reducing")
    return orders, table
