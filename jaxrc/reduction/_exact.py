"""The route of `reduce` for linear and state-affine systems: truncate the canonical form."""

import functools

from ..families import Model
from ._canonical import Balanced, truncate
from ._goal import Goal
from ._result import Choice
from ._search import smallest
from ._trial import Trial


def choose_truncation(
    balanced: Balanced, trial: Trial, goal: Goal, states: int | None
) -> Choice | None:
    """The truncation to `states`, or else the smallest that passes. `None` if none is smaller."""
    model = balanced.system

    @functools.cache
    def attempt(order: int) -> Choice:
        reduction, _ = truncate(balanced, order)
        small, readout, judge = reduction.model, None, trial
        if isinstance(small, Model):
            small, readout = small.reservoir, small.readout
            judge = trial._replace(readout=readout, features=model.state_size + model.input_size)
        assert reduction._coordinates is not None
        error = judge.examine(small)[0].error
        bound = reduction.bound if trial.estimator is None else None
        return Choice(small, readout, f"{order} states", error, reduction._coordinates, bound)

    def passes(order: int) -> bool:
        return goal.allows(attempt(order).error)

    if states is None:
        most = min(balanced.order, model.state_size - 1)
        states = 0 if balanced.order == 0 and passes(0) else smallest(passes, 8, most, 0)
    return None if states is None or not model.state_size else attempt(states)
