"""What a search has tried, and at what cost."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from .._candidates import Candidate, Candidates
from .._progress import progress
from ..core import AbstractSystem
from ..families import ESN, split_activation
from ._goal import Goal, Score


class Log:
    """The candidates so far, and a progress bar that shows the last."""

    def __init__(self, goal: Goal) -> None:
        self._goal, self._bar = goal, progress(None, "Reducing", "trials")
        self._rows: dict[tuple[int | None, int | None], Candidate] = {}

    def __enter__(self) -> "Log":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def tick(self) -> None:
        self._bar.update()

    def add(self, method: str, states: int, neurons: int | None, cost: int, score: Score) -> None:
        """Put a candidate in the place of any other of its size."""
        self._rows[states, neurons] = Candidate(
            method, states, neurons, cost, self._goal.error(score)
        )
        text = f"{describe_size(states, neurons)}: {self._goal.describe(score)}"
        self._bar.set_postfix_str(text, refresh=False)
        self.tick()

    @property
    def table(self) -> Candidates:
        """The cheapest comes first."""
        return Candidates(sorted(self._rows.values(), key=lambda row: (row.cost, row.states)))


def describe_size(states: int, neurons: int | None) -> str:
    return f"{states} states" + ("" if neurons is None else f" and {neurons} neurons")


def cost_of(reservoir: AbstractSystem, outputs: int) -> int:
    """The multiplications in a step with a linear readout: one for each weight that is used."""
    parts: Any = reservoir
    if isinstance(reservoir, ESN):
        linear = split_activation(reservoir.activation)[0]
        parts = (
            reservoir.A,
            reservoir.B,
            None if reservoir.E is None else np.asarray(reservoir.E)[:, linear:],
        )
    weights = (np.count_nonzero(a) for a in jax.tree.leaves(parts) if eqx.is_inexact_array(a))
    return int(sum(weights)) + outputs * reservoir.output_size
