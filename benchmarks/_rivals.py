"""What a reduction must beat: a small network trained from random weights, by us and by a peer."""

import subprocess
import tempfile
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxrc
from jaxrc.reduction._data import split_data
from jaxrc.refinement import (
    MOST_WEIGHTS,
    Descent,
    SmallNetwork,
    at_rest,
    count_weights,
    random_network,
    with_readout,
)


class Rivals:
    """Networks with a linear core, on the rows and the scaling that `full` has."""

    def __init__(
        self, full: jaxrc.Model, inputs: np.ndarray, targets: np.ndarray, washout: int
    ) -> None:
        self._full, self._data = full, split_data(full, inputs, targets, washout, 0.2, False, None)
        self._objective = self._data.objective()

    def sizes(self, states: int, neurons: int) -> tuple[int, int]:
        """The states and the saturating neurons. One too large for second-order steps shrinks."""
        full, hidden = self._full, neurons - states
        if count_weights(states, full.input_size, hidden, full.output_size) > MOST_WEIGHTS:
            return 12, 24
        return states, hidden

    def from_random(self, states: int, hidden: int, seconds: float, seed: int) -> jaxrc.Model:
        """The best of as many Levenberg-Marquardt runs, each until it stalls, as time allows."""
        rng, end, runs = np.random.default_rng(seed), time.perf_counter() + seconds, []
        shape = states, self._full.input_size, hidden, self._full.output_size
        while time.perf_counter() < end:
            start = with_readout(self._objective, random_network(*shape, jnp.tanh, rng), 1e-5)
            runs.append(run := Descent(self._objective, start, rng))
            while time.perf_counter() < end and run.steps < run.advance(1).steps:
                pass
        return self._model(min(runs, key=lambda run: run.score).best)

    def by_sysid(
        self, states: int, hidden: int, python: str, seed: int
    ) -> tuple[jaxrc.Model, float]:
        """jax-sysid's fit on all rows, and the seconds that it took."""
        data, objective = self._data.runs[0], self._objective
        targets = (data.targets - objective.shift) / objective.scale
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "problem.npz"
            np.savez(
                path,
                inputs=data.inputs.astype(float),
                targets=targets,
                sizes=[states, hidden, seed],
            )
            script = Path(__file__).with_name("_sysid.py")
            subprocess.run([python, script, path], check=True, capture_output=True)
            found = dict(np.load(path))
        weights = (found[f"arr_{i}"].astype(float) for i in range(4))
        return self._model(SmallNetwork(*weights, np.zeros(states), jnp.tanh)), float(
            found["seconds"]
        )

    def _model(self, network: SmallNetwork) -> jaxrc.Model:
        objective, dtype = self._objective, self._data.targets.dtype
        network = at_rest(network, self._data.rest).rescaled(objective.shift, objective.scale)
        return self._full._around(network.as_esn(dtype), network.as_readout(0, dtype))
