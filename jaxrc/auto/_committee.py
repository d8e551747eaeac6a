"""Distillation of a committee. On a short record, networks that fit alike differ on new inputs."""

import numpy as np

from ..core import Dataset, positions_in
from ..refinement import Objective, SmallNetwork, free_run

_SURROGATES = 6


def with_surrogates(
    objective: Objective, members: list[SmallNetwork], inputs: np.ndarray, rng: np.random.Generator
) -> Objective:
    """With series of the members' median outputs too, on new inputs of the same spectrum."""

    def shifted() -> np.ndarray:
        return np.roll(inputs[:: rng.choice([-1, 1])], rng.integers(len(inputs)), 0)

    angles = rng.uniform(0, 2 * np.pi, _SURROGATES)
    drawn = np.array([np.cos(angle) * shifted() + np.sin(angle) * shifted() for angle in angles])
    drawn = drawn.clip(inputs.min(0), inputs.max(0))
    outputs = [
        own.read(free_run(own, np.zeros((_SURROGATES, own.states)), drawn)) for own in members
    ]
    targets = np.concatenate(np.median(outputs, 0)) * objective.scale + objective.shift
    position = positions_in(np.full(_SURROGATES, len(inputs)))
    # The members begin in different states, which they need some time to forget.
    data = Dataset(
        np.concatenate(drawn), targets, np.asarray(position) >= len(inputs) // 4, position
    )
    return objective.with_series(data, np.zeros(len(targets), bool))
