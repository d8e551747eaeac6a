"""The test that every candidate takes: a free run on unseen rows."""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._padding import padded_size, to_device
from .._programs import program
from .._status import Status
from ..analysis import reservoir_of
from ..core import (
    AbstractSystem,
    Dataset,
    Evaluation,
    FitOptions,
    LinearReadout,
    Traits,
    WithState,
    as_scaling,
    deviation,
    loop_order,
    rounding_gain,
    run_outputs,
)
from ..families import ESN, Identity, Model, Parallel
from ..metrics import nrmse, valid_time
from ..readouts import AbstractEstimator, ConstrainedLeastSquares
from ..refinement import REST_STEPS, resting_state
from ..training import fit_readout, regress
from ._data import ReductionData
from ._goal import Score
from ._padded import pad_candidate, resize_readout
from ._restarts import in_pieces, is_unharmed, restarted
from ._result import Choice, Coordinates

_FEWEST_FEATURES = 64
_STRETCHES = 8
_DIVERGED = Score(math.inf, np.full((), np.inf), np.full((), np.inf))

Features = Float[np.ndarray, "rows features"]


class Validator(NamedTuple):
    """Scores reservoirs, each with a readout of its own, fitted on the training rows.

    Without an estimator, `readout` serves them all; without either, they are scored as they are.
    """

    model: AbstractSystem
    """The original."""
    data: ReductionData
    estimator: AbstractEstimator | None
    readout: AbstractSystem | None
    key: PRNGKeyArray
    horizon: int | None
    """That of a closed loop, which is scored by its valid time. `None` scores by the NRMSE."""
    lift: LinearReadout | None = None
    """From a reduced network's state to the original's, for a readout that `needs_lift`."""
    keeps_penalty: bool = False
    """Whether to lift states so that the penalty restrains the readout as it did the original's."""

    @property
    def needs_lift(self) -> bool:
        """Whether the readout is tied to the original's outputs: their size, or their mean."""
        # Reduced states are centred, which a readout without an intercept cannot make up for.
        if self.estimator is None or isinstance(self.estimator, ConstrainedLeastSquares):
            return True
        return self.keeps_penalty or not self.estimator.linear

    def lifting(self, coordinates: Coordinates) -> "Validator":
        """The validator for a network in these coordinates."""
        _, decoder, mean, _ = coordinates
        weights = to_device(np.asarray(decoder).T)
        return self._replace(lift=LinearReadout(weights, mean, to_device(0, mean.dtype)))

    def judge(self, reservoir: AbstractSystem) -> tuple[Score, AbstractSystem | None, bool]:
        """A candidate's score and readout, and whether it forgets. If not, restarts score it."""
        score, readout, _ = self.examine(reservoir)
        if self.data.lead is None or not math.isfinite(score.error):
            return score, readout, True
        other = self._restarted(reservoir, readout)
        forgets = is_unharmed(other.by_output, score.by_output)
        return (score if forgets else other), readout, forgets

    def examine(self, reservoir: AbstractSystem) -> tuple[Score, AbstractSystem | None, Status]:
        """The score on the held-out rows, the readout behind it, and the status of its fit."""
        data, readout, status = self.data, self.readout, Status.SUCCESS
        reservoir = pad_candidate(reservoir, reservoir_of(self.model))
        features = self._features(reservoir, data.runs)
        if not np.isfinite(features).all():
            return _DIVERGED, None, status
        if self.estimator is not None:
            readout, code = self._regress(features, data.training)
            if (status := Status(int(code))) not in (Status.SUCCESS, Status.LOW_PRECISION):
                return _DIVERGED, None, status
        if self.horizon is None:
            return self._one_step(features[data.held_out], readout), readout, status
        origins = data.origins(self.horizon)
        return self._closed(reservoir, readout, data.validation, origins), readout, status

    def _restarted(self, reservoir: AbstractSystem, readout: AbstractSystem | None) -> Score:
        """The score on the same rows, in runs that begin only the data's `lead` before them."""
        data, reservoir = self.data, pad_candidate(reservoir, reservoir_of(self.model))
        assert data.lead is not None
        if self.horizon is not None:
            origins = data.origins(self.horizon)
            cut = restarted(data.validation, origins, origins + self.horizon, data.lead)[0]
            return self._closed(reservoir, readout, cut, cut.starts + cut.lengths - self.horizon)
        cut = in_pieces(data.runs[-1], data.held, data.lead)[0]
        features = self._features(reservoir, (cut,))[cut.used]
        return self._one_step(features, readout) if np.isfinite(features).all() else _DIVERGED

    def _one_step(self, features: Features, readout: AbstractSystem | None) -> Score:
        targets = self.data.targets[self.data.held_out]
        held = Dataset(features, targets, np.ones(len(targets), bool))
        reader = _Replay.of(features) if readout is None else readout
        errors = Evaluation.of(held, _errors)(reader, cut=False)[0].astype(np.float64)
        by_output, by_stretch = np.split(errors[1:], [targets.shape[1]])
        return Score(float(errors[0]), by_stretch, by_output)

    def _closed(
        self,
        reservoir: AbstractSystem,
        readout: AbstractSystem | None,
        data: Dataset,
        origins: np.ndarray,
    ) -> Score:
        model = self._assemble(reservoir, readout)
        evaluation = Evaluation.of(data, valid_time, self.horizon, origins, loop_order(model))
        steps = evaluation(model, cut=False).astype(np.float64)
        return Score(-float(steps.mean()), -steps, -steps.mean())

    def at_rest(self, reservoir: Any) -> AbstractSystem:
        """A network or a projection that starts where the resting input leaves it."""
        padded, rest = pad_candidate(reservoir, reservoir_of(self.model)), self.data.rest
        inputs = np.tile(rest.astype(self.data.targets.dtype), (REST_STEPS, 1))
        shown = padded if isinstance(padded, ESN) else WithState(padded)
        run = run_outputs(shown, Dataset(inputs), cut=False)[1]
        start = resting_state(run[:, run.shape[1] - padded.state_size :][:, : reservoir.state_size])
        return eqx.tree_at(lambda own: own.x0, reservoir, to_device(start.copy()))

    def starts_in_range(self, reservoir: AbstractSystem, readout: AbstractSystem | None) -> bool:
        """Whether a network's initial state reads as a possible target, where that can be told."""
        if not isinstance(reservoir, ESN) or not isinstance(readout, LinearReadout) or self.lift:
            return True
        y = _apply(resize_readout(readout, reservoir.state_size), reservoir.init_state())
        targets = self.data.targets[self.data.training]
        return bool(((targets.min(0) <= y) & (y <= targets.max(0))).all())

    def again(self, choice: Choice) -> Choice:
        """A network that another validator chose, with the error of its lifted states here."""
        score = self.lifting(choice.coordinates).judge(choice.reservoir)[0]
        return choice._replace(score=score)

    def finish(self, choice: Choice) -> tuple[AbstractSystem, Status]:
        """The chosen reservoir in the original's place, with its readout fitted on all rows."""
        reservoir = choice.reservoir
        if self.estimator is None:
            return self._assemble(reservoir, choice.readout), Status.SUCCESS
        padded, given = pad_candidate(reservoir, reservoir_of(self.model)), self.data.runs[0]
        features = self._features(padded, (given,))
        readout, status = self._regress(features, given.used, _rounding_gain(padded))
        return self._assemble(reservoir, readout, status), Status(int(status))

    def _features(self, reservoir: AbstractSystem, runs: tuple[Dataset, ...]) -> Features:
        """What the readout is given at each row."""
        x = np.concatenate([run_outputs(reservoir, run, cut=False)[1] for run in runs])
        if self.lift is not None:
            return _apply(self.lift, x[:, : self.lift.input_size])
        if self.estimator is None or not self.estimator.linear:
            return x
        # Columns of zeros change no fit, and let many sizes share one compiled solver.
        width = min(padded_size(x.shape[1], _FEWEST_FEATURES), reservoir_of(self.model).output_size)
        return np.pad(x, ((0, 0), (0, width - x.shape[1]))) if width > x.shape[1] else x

    def _regress(
        self, features: Features, used: Bool[np.ndarray, " rows"], gain: Array | float = 1.0
    ) -> tuple[AbstractSystem, Array]:
        assert self.estimator is not None
        targets = self.data.targets[: len(used)]
        data = Dataset(features, targets, used.astype(targets.dtype))
        if not isinstance(self.readout, Parallel):
            return regress(_Replay.of(features, gain), data, self.estimator, self.key)
        # Each group's readout sees its own part of the outputs, as in `fit`.
        groups, shared = self.readout.groups, self.readout.shared
        parts = Parallel(Identity(features.shape[1] // groups), groups, overlap=0, shared=shared)
        solve = functools.partial(fit_readout, self.estimator)
        return parts._prepare(data, FitOptions(self.key), solve)[1:]

    def _assemble(
        self, reservoir: AbstractSystem, readout: AbstractSystem | None, status: Array | None = None
    ) -> AbstractSystem:
        """The original with these parts. `readout` takes lifted or padded rows."""
        if not isinstance(self.model, Model) or readout is None:
            return reservoir
        if self.lift is not None:
            readout = _chain(resize_readout(self.lift, reservoir.output_size), readout)
        elif isinstance(readout, LinearReadout):
            readout = resize_readout(readout, reservoir.output_size)
        return self.model._around(reservoir, readout, status)


class _Replay(AbstractSystem):
    """Passes on a reservoir's recorded outputs, and tells an estimator how they were rounded."""

    gain: Float[Array, ""]
    size: int = eqx.field(static=True)

    @staticmethod
    def of(features: Features, gain: Array | float = 1.0) -> "_Replay":
        return _Replay(to_device(gain, features.dtype), features.shape[1])

    @property
    def input_size(self) -> int:
        return self.size

    @property
    def output_size(self) -> int:
        return self.size

    def init_state(self) -> tuple[()]:
        return ()

    def step(self, state: tuple[()], u: Array) -> tuple[tuple[()], Array]:
        return state, u

    def _traits(self) -> Traits:
        return Traits(rounding_gain=lambda: self.gain)


_rounding_gain = program(rounding_gain)


def _errors(
    predictions: np.ndarray, targets: np.ndarray
) -> Float[np.ndarray, " 1+outputs+stretches"]:
    """The NRMSE of all rows, then that of each output, and that of each stretch."""
    squares = ((predictions.astype(np.float64) - targets) / deviation(targets)) ** 2
    stretches = np.array_split(squares, min(_STRETCHES, len(squares)))
    parts = np.sqrt([*squares.mean(0), *(stretch.mean() for stretch in stretches)])
    return np.array([float(nrmse(predictions, targets)), *parts])


def _apply(linear: LinearReadout, rows: Array | np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(rows) @ np.asarray(linear.weights) + np.asarray(linear.intercept)


def _chain(lift: LinearReadout, readout: AbstractSystem) -> AbstractSystem:
    """One map after the other: one linear map, or a model without memory, which can be saved."""
    if isinstance(readout, LinearReadout):
        weights = to_device(np.asarray(lift.weights) @ np.asarray(readout.weights))
        return LinearReadout(weights, to_device(_apply(readout, lift.intercept)), readout.penalty)
    scaling = as_scaling(np.zeros(lift.input_size), np.ones(lift.input_size), lift.weights.dtype)
    return Model(scaling, lift, readout, jnp.int32(Status.SUCCESS))
