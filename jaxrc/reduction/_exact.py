"""The route of `reduce` for linear and state-affine systems: truncate the canonical form."""

import functools

import numpy as np

from ..families import Model
from ._canonical import Balanced, truncate
from ._goal import PERFECT, Goal, Score
from ._log import Log, cost_of
from ._padded import padded_states
from ._result import Choice
from ._search import smallest
from ._validator import Validator


def choose_truncation(
    balanced: Balanced, validator: Validator, goal: Goal, states: int | None, log: Log
) -> Choice | None:
    """The truncation to `states`, or else the smallest that passes. `None` if none is smaller."""
    model = balanced.system
    if not model.state_size:
        return None

    def truncation(order: int, size: int) -> Choice:
        """The truncation to `order` states, followed by zeros up to `size`, not yet scored."""
        kept = np.arange(balanced.encoder.shape[1]) < order
        encoder, decoder = (np.where(kept, a, 0) for a in (balanced.encoder, balanced.decoder))
        reduction, _ = truncate(balanced._replace(encoder=encoder, decoder=decoder), size)
        small, readout = reduction.model, None
        if isinstance(small, Model):
            small, readout = small.reservoir, small.readout
        assert reduction._coordinates is not None
        bound = reduction.bound if validator.estimator is None else None
        return Choice(
            small,
            readout,
            "balanced truncation",
            f"{order} states",
            PERFECT,
            reduction._coordinates,
            bound,
        )

    @functools.cache
    def score(order: int) -> Score:
        padded = truncation(order, states or padded_states(order, model))
        found = validator._replace(readout=padded.readout).examine(padded.reservoir)[0]
        log.add(padded.method, order, None, cost_of(padded.reservoir, model.output_size), found)
        return found

    def passes(order: int) -> bool:
        return goal.allows(score(order))

    order, most = states, min(balanced.order, model.state_size - 1)
    if order is None:
        order = 0 if balanced.order == 0 and passes(0) else smallest(passes, 8, most, 0)
    return None if order is None else truncation(order, order)._replace(score=score(order))
