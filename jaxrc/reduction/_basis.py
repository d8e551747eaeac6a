"""Balanced coordinates of every size, from one run, on the host in float64."""

import functools
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._memory import require_memory
from .._padding import to_device
from ..core import (
    AbstractRecurrence,
    AbstractSystem,
    LinearReadout,
    State,
    deviation,
    run_outputs,
)
from ..families import ESN, ProjectedSystem
from ._balance import DIVERGED, balance
from ._data import ReductionData
from ._padded import pad_candidate
from ._polish import solve_layer
from ._result import Coordinates
from ._sampling import preceding, sample_run

# In standard deviations: how far sampled states may move for a remote initial state, or another.
_LARGEST_CORRECTION, _SLIGHT_CORRECTION = 0.25, 0.02
_REGRESSION_PENALTY = 1e-9


class Frame(NamedTuple):
    """The leading coordinates, each of unit variance or else zero."""

    encoder: Float[np.ndarray, "state kept"]
    decoder: Float[np.ndarray, "state kept"]
    values: Float[np.ndarray, " kept"]
    before: Float[np.ndarray, "samples kept"]
    """The state that each sampled row reads, in these coordinates."""
    after: Float[np.ndarray, "samples kept"]
    """The state that it leaves."""
    start: Float[np.ndarray, " kept"]
    correction: Float[np.ndarray, "state kept"]
    """What the encoder needs added to project the original's initial state onto `start`."""


class Basis:
    """What a reservoir does on the training rows, as seen through a readout.

    With `current`, the readout acts on the state itself, which must then be the output.
    """

    def __init__(
        self,
        reservoir: AbstractSystem,
        readout: AbstractSystem | None,
        data: ReductionData,
        current: bool,
        key: PRNGKeyArray,
    ) -> None:
        sampled = data.sampled
        # Each output counts in its own standard deviations, as it does in the NRMSE.
        spread = deviation(data.targets[data.training]).astype(sampled.inputs.dtype)
        observed = _Observed(reservoir, readout, to_device(spread), current)
        self._like, states, adjoints = sample_run(observed, sampled, key)
        used = np.flatnonzero(sampled.used)
        balancing = balance(states[1:], adjoints, sampled.used, min(len(used), states.shape[1]))
        if not balancing.finite:
            raise ValueError(DIVERGED)
        self.reservoir, self.dtype = reservoir, states.dtype
        self.values = to_device(balancing.values)
        self.inputs = sampled.inputs[used].astype(np.float64)
        self.positions = sampled.positions[used]
        """Of each sampled row in its series."""
        self.mean = np.asarray(balancing.mean, np.float64)
        self._sampled, self._read = sampled, preceding(sampled)[used]
        visited, self._ends = np.unique([self._read, used + 1], return_inverse=True)
        self._first, self._offsets = states[0] - self.mean, states[visited] - self.mean
        self._encoder = np.asarray(balancing.encoder, np.float64)
        self._decoder = np.asarray(balancing.decoder, np.float64)
        self.order = int(self._encoder.any(axis=0).sum())
        self._reading = np.zeros((len(self.mean), 0))
        if current and isinstance(readout, LinearReadout):
            self._reading = np.asarray(readout.weights, np.float64) / spread

    @property
    def outputs(self) -> int:
        """How many outputs there are, if they are linear in the state, and otherwise zero."""
        return self._reading.shape[1]

    def output_path(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those outputs, centred and scaled: before and after each sampled row, and at first."""
        before, after = (self._offsets @ self._reading)[self._ends]
        return before, after, self._first @ self._reading

    def run(self, network: ESN) -> Float[np.ndarray, "samples states"]:
        """The states in which another network meets the sampled inputs."""
        padded = pad_candidate(network, self.reservoir)
        after = run_outputs(padded, self._sampled, cut=False)[1][:, : network.output_size]
        return np.vstack([network.init_state(), after])[self._read].astype(np.float64)

    def frame(self, kept: int) -> Frame:
        """The first `kept` coordinates."""
        live = min(kept, self.order)
        values = np.pad(np.asarray(self.values, np.float64)[:live], (0, kept - live))
        spread, dead = np.sqrt(values[:live]), ((0, 0), (0, kept - live))
        encoder = np.pad(self._encoder[:, :live] / spread, dead)
        decoder = np.pad(self._decoder[:, :live] * spread, dead)
        path = self._offsets @ encoder
        correction, (before, after) = self._correction(encoder, decoder, path), path[self._ends]
        start = self._first @ (encoder + correction)
        return Frame(encoder, decoder, values, before, after, start, correction)

    def _correction(self, encoder: np.ndarray, decoder: np.ndarray, path: np.ndarray) -> np.ndarray:
        """A change to the encoder that brings a remote initial state in among the sampled ones.

        A reservoir's initial state can lie thousands of standard deviations from the states that
        follow the washout, and a reduced system that starts there may never come back. It also
        differs from them in directions that they hardly occupy, so the encoder can be changed
        along those alone, until it projects onto the first state after the washout.
        """
        start = self._first @ encoder
        if np.abs(start).max(initial=0) <= np.abs(path).max(initial=0):
            return np.zeros_like(encoder)
        return self._redirection(encoder, decoder, path[0], _LARGEST_CORRECTION)

    def _redirection(
        self, encoder: np.ndarray, decoder: np.ndarray, start: np.ndarray, most: float
    ) -> np.ndarray:
        """What projects the initial state onto `start`, unless that moves others over `most`."""
        detector = self._discriminant - encoder @ (decoder.T @ self._discriminant)
        response, shift = detector @ self._first, start - self._first @ encoder
        moved = np.std(self._offsets @ detector) * np.abs(shift).max(initial=0)
        if not moved < most * response:
            return np.zeros_like(encoder)
        return np.outer(detector / response, shift)

    def starting_at(self, maps: Coordinates, start: np.ndarray) -> Coordinates:
        """`maps`, changed if that costs little so that the initial state projects onto `start`."""
        encoder, decoder = (np.array(a, np.float64) for a in maps[:2])
        if np.allclose(self._first @ encoder, start) or not self._offsets.any():
            return maps
        encoder += self._redirection(encoder, decoder, start, _SLIGHT_CORRECTION)
        return maps._replace(encoder=self.on_device(encoder)[0])

    @functools.cached_property
    def _discriminant(self) -> np.ndarray:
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
            return tuple(to_device(np.ascontiguousarray(a, self.dtype)) for a in arrays)

    def projected(self, kept: int) -> ProjectedSystem:
        """The reservoir on its first `kept` coordinates."""
        frame = self.frame(kept)
        fields = self.on_device(frame.encoder, frame.decoder, self.mean, frame.start)
        return ProjectedSystem(self.reservoir, *fields)

    def coordinates(self, kept: int, with_outputs: bool = False) -> Coordinates:
        """The maps between the reservoir's states and `kept` others, which may end in outputs."""
        frame = self.frame(kept - with_outputs * self.outputs)
        encoder, decoder = frame.encoder + frame.correction, frame.decoder
        if with_outputs:
            encoder = np.hstack([encoder, self._reading])
            decoder = np.pad(decoder, ((0, 0), (0, self.outputs)))
            # The least change after which a lifted state projects back, outputs included.
            decoder += np.linalg.lstsq(encoder.T, np.eye(kept) - encoder.T @ decoder)[0]
        maps = self.on_device(encoder, decoder, self.mean)
        return Coordinates(maps[0], maps[1], maps[2], self._like)

    def regressed(self, network: ESN) -> Coordinates:
        """The maps that best relate the reservoir's sampled states to another network's."""
        # The initial state is remote from the rest, so a row of its own pairs it with the first.
        x, z = np.vstack([self._first, self._offsets[self._ends[0]]]), self.run(network)
        encoder = solve_layer(x, np.vstack([z[:1], z]), _REGRESSION_PENALTY)[0]
        decoder = np.linalg.lstsq(x @ encoder, x)[0].T
        maps = self.on_device(encoder, decoder, self.mean)
        return Coordinates(maps[0], maps[1], maps[2], self._like)


class _Observed(AbstractRecurrence):
    """A reservoir and its readout, whose outputs are divided by `spread`."""

    reservoir: AbstractSystem
    readout: AbstractSystem | None
    spread: Float[Array, " outputs"]
    current: bool = eqx.field(static=True)

    @property
    def input_size(self) -> int:
        return self.reservoir.input_size

    @property
    def output_size(self) -> int:
        return len(self.spread)

    def init_state(self) -> State:
        return self.reservoir.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        after, y = self.reservoir.step(state, u)
        # Reading the state that a step receives makes its direct path to the output count too.
        y = state if self.current else y
        return after, (y if self.readout is None else self.readout.step((), y)[1]) / self.spread
