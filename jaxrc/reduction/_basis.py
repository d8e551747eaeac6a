"""Balanced coordinates of every size, from one run, on the host in float64."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._memory import require_memory
from ..core import AbstractSystem, LinearReadout, State, deviation, settle_state
from ..families import ESN, ProjectedSystem
from ._balance import DIVERGED, Balancing, balance, sample_run
from ._result import Coordinates
from ._rows import Rows, outputs_of

# In standard deviations: how far sampled states may move for the sake of the initial state.
_LARGEST_TILT = 0.25


class Frame(NamedTuple):
    """The leading coordinates, each of unit variance or else zero."""

    encoder: Float[np.ndarray, "state kept"]
    decoder: Float[np.ndarray, "state kept"]
    values: Float[np.ndarray, " kept"]
    path: Float[np.ndarray, "rows+1 kept"]
    """The sampled states in these coordinates."""
    start: Float[np.ndarray, " kept"]
    tilt: Float[np.ndarray, "state kept"]
    """What the encoder needs added to project the original's initial state onto `start`."""


class Basis:
    """What a reservoir does on the training rows, as seen through a readout.

    With `current`, the readout acts on the state itself, which must then be the output.
    """

    def __init__(
        self,
        reservoir: AbstractSystem,
        readout: AbstractSystem | None,
        rows: Rows,
        current: bool,
        key: PRNGKeyArray,
    ) -> None:
        inputs = rows.series[0][: rows.split]
        # Each output counts in its own standard deviations, as it does in the NRMSE.
        spread = jnp.asarray(deviation(rows.targets[rows.training]), inputs.dtype)
        self._like, states, balancing = _sample(
            reservoir, readout, inputs, spread, rows.washout, current, key
        )
        if not balancing.finite:
            raise ValueError(DIVERGED)
        self.reservoir, self.dtype, self.values = reservoir, states.dtype, balancing.values
        self.inputs = np.asarray(inputs, np.float64)[rows.washout :]
        self.mean = np.asarray(balancing.mean, np.float64)
        offsets = np.asarray(states, np.float64) - self.mean
        self._first, self._offsets = offsets[0], offsets[rows.washout :]
        self._encoder = np.asarray(balancing.encoder, np.float64)
        self._decoder = np.asarray(balancing.decoder, np.float64)
        self.order = int(self._encoder.any(axis=0).sum())
        self._rows, self._reading = rows, np.zeros((len(self.mean), 0))
        if current and isinstance(readout, LinearReadout):
            self._reading = np.asarray(readout.weights, np.float64) / np.asarray(spread)

    @property
    def outputs(self) -> int:
        """How many outputs there are, if they are linear in the state, and otherwise zero."""
        return self._reading.shape[1]

    def output_path(self) -> tuple[Float[np.ndarray, "rows+1 outputs"], np.ndarray]:
        """Those outputs, centred and scaled, for the sampled states and for the initial one."""
        return self._offsets @ self._reading, self._first @ self._reading

    def run(self, network: ESN) -> Float[np.ndarray, "rows states"]:
        """The states in which another network meets the sampled inputs."""
        states = np.vstack([network.init_state(), outputs_of(network, self._rows.series[0])])
        return states[self._rows.washout : self._rows.split].astype(np.float64)

    def frame(self, kept: int) -> Frame:
        """The first `kept` coordinates."""
        live = min(kept, self.order)
        values = np.pad(np.asarray(self.values, np.float64)[:live], (0, kept - live))
        deviation, dead = np.sqrt(values[:live]), ((0, 0), (0, kept - live))
        encoder = np.pad(self._encoder[:, :live] / deviation, dead)
        decoder = np.pad(self._decoder[:, :live] * deviation, dead)
        path = self._offsets @ encoder
        tilt = self._tilt(encoder, decoder, path)
        return Frame(encoder, decoder, values, path, self._first @ (encoder + tilt), tilt)

    def _tilt(self, encoder: np.ndarray, decoder: np.ndarray, path: np.ndarray) -> np.ndarray:
        """A change to the encoder that brings a remote initial state in among the sampled ones.

        A reservoir's initial state can lie thousands of standard deviations from the states that
        follow the washout, and a reduced system that starts there may never come back. It also
        differs from them in directions that they hardly occupy, so the encoder can be changed
        along those alone, until it projects onto the first state after the washout.
        """
        start, unchanged = self._first @ encoder, np.zeros_like(encoder)
        if np.abs(start).max(initial=0) <= np.abs(path).max(initial=0):
            return unchanged
        detector = self._remoteness - encoder @ (decoder.T @ self._remoteness)
        response, shift = detector @ self._first, path[0] - start
        leak = np.std(self._offsets @ detector) * np.abs(shift).max()
        return (
            np.outer(detector / response, shift) if leak < _LARGEST_TILT * response else unchanged
        )

    @functools.cached_property
    def _remoteness(self) -> np.ndarray:
        """The linear function that best tells the initial state from the sampled ones."""
        require_memory(
            16 * len(self.mean) ** 2,
            f"The covariance of {len(self.mean):,} states",
            "lower the reservoir's `size`, or use `balanced_projection`",
        )
        covariance = self._offsets.T @ self._offsets
        covariance[np.diag_indices_from(covariance)] += 1e-14 * np.trace(covariance)
        return np.linalg.solve(covariance, self._first)

    def on_device(self, *arrays: np.ndarray) -> tuple[Array, ...]:
        """`arrays` in the reservoir's precision."""
        with np.errstate(over="ignore"):
            return tuple(jnp.asarray(np.ascontiguousarray(a, self.dtype)) for a in arrays)

    def projected(self, kept: int) -> ProjectedSystem:
        """The reservoir on its first `kept` coordinates."""
        frame = self.frame(kept)
        fields = self.on_device(frame.encoder, frame.decoder, self.mean, frame.start)
        return ProjectedSystem(self.reservoir, *fields)

    def coordinates(self, kept: int, with_outputs: bool = False) -> Coordinates:
        """The maps between the reservoir's states and `kept` others, which may end in outputs."""
        frame = self.frame(kept - with_outputs * self.outputs)
        encoder, decoder = frame.encoder + frame.tilt, frame.decoder
        if with_outputs:
            encoder = np.hstack([encoder, self._reading])
            decoder = np.pad(decoder, ((0, 0), (0, self.outputs)))
            # The least change after which a lifted state projects back, outputs included.
            decoder += np.linalg.lstsq(encoder.T, np.eye(kept) - encoder.T @ decoder)[0]
        maps = self.on_device(encoder, decoder, self.mean)
        return Coordinates(maps[0], maps[1], maps[2], self._like)


@eqx.filter_jit
def _sample(
    reservoir: AbstractSystem,
    readout: AbstractSystem | None,
    inputs: Array,
    spread: Array,
    washout: int,
    current: bool,
    key: PRNGKeyArray,
) -> tuple[State, Array, Balancing]:
    def step(state: State, u: Array) -> tuple[State, Array]:
        after, y = reservoir.step(state, u)
        # Reading the state that a step receives makes its direct path to the output count too.
        y = state if current else y
        return after, (y if readout is None else readout.step((), y)[1]) / spread

    start = settle_state(reservoir, reservoir.init_state(), inputs[0])
    states, adjoints = sample_run(step, start, inputs, key)
    kept = min(len(inputs) - washout, states.shape[1])
    return start, states, balance(states[washout + 1 :], adjoints[washout:], kept)
