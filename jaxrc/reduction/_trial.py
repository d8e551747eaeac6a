"""The test that every candidate takes: a free run on unseen rows."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from .._status import Status
from ..core import AbstractSystem, Dataset, FitOptions, LinearReadout, Scaling, deviation
from ..families import Identity, Model, Parallel
from ..linalg import matmul
from ..metrics import nrmse
from ..readouts import AbstractEstimator, ConstrainedLeastSquares
from ..training import fit_readout, regress
from ._forecasts import Forecasts
from ._goal import Score
from ._result import Choice, Coordinates
from ._rows import Rows, apply_to_rows, outputs_of

_NARROWEST = 64
_STRETCHES = 8
_DIVERGED = Score(math.inf, np.full((), np.inf))


class Trial(NamedTuple):
    """Scores reservoirs, each with a readout of its own, fitted on the training rows.

    Without an estimator, `readout` serves them all; without either, they are scored as they are.
    """

    rows: Rows
    estimator: AbstractEstimator | None
    readout: AbstractSystem | None
    features: int
    """How many outputs the original reservoir has."""
    key: PRNGKeyArray
    forecasts: Forecasts | None
    """What judges a closed loop; `None` judges by the NRMSE."""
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

    def lifting(self, coordinates: Coordinates) -> "Trial":
        """The trial for a network in these coordinates."""
        _, decoder, mean, _ = coordinates
        return self._replace(lift=LinearReadout(decoder.T, mean, jnp.zeros((), mean.dtype)))

    def examine(self, reservoir: AbstractSystem) -> tuple[Score, AbstractSystem | None, Status]:
        """The score on the held-out rows, the readout behind it, and the status of its fit."""
        rows, readout, status = self.rows, self.readout, Status.SUCCESS
        outputs = np.concatenate([outputs_of(reservoir, u) for u in rows.series])
        if not np.isfinite(outputs).all():
            return _DIVERGED, None, status
        if self.lift is not None:
            outputs = np.asarray(apply_to_rows(self.lift, outputs))
        if self.estimator is not None:
            if self.estimator.linear:
                # Columns of zeros change no fit, and let many sizes share one compiled solver.
                size = outputs.shape[1]
                width = min(max(_NARROWEST, 1 << (size - 1).bit_length()), self.features)
                outputs = np.pad(outputs, ((0, 0), (0, width - size)))
            identity = _identity(outputs.shape[1], outputs.dtype)
            readout, code = self._regress(identity, jnp.asarray(outputs), rows.training)
            if (status := Status(int(code))) not in (Status.SUCCESS, Status.LOW_PRECISION):
                return _DIVERGED, None, status
        if self.forecasts is not None:
            return (
                self.forecasts.score(reservoir, self.reading(reservoir, readout)),
                readout,
                status,
            )
        outputs = outputs[rows.held_out]
        predictions = outputs if readout is None else apply_to_rows(readout, outputs)
        targets = rows.targets[rows.held_out]
        squares = ((np.asarray(predictions, np.float64) - targets) / deviation(targets)) ** 2
        stretches = np.array_split(squares, min(_STRETCHES, len(squares)))
        by_stretch = np.sqrt([stretch.mean() for stretch in stretches])
        return Score(float(nrmse(predictions, targets)), by_stretch), readout, status

    def again(self, choice: Choice) -> Choice:
        """A network that another trial chose, with the error of its lifted states in this one."""
        score = self.lifting(choice.coordinates).examine(choice.reservoir)[0]
        return choice._replace(error=score.error)

    def refit(self, reservoir: AbstractSystem) -> tuple[AbstractSystem, Array]:
        """A readout from every row of the first series, and its status."""
        inputs = self.rows.series[0]
        used = self.rows.usable[: len(inputs)]
        if self.lift is None:
            return self._regress(reservoir, inputs, used)
        lifted = apply_to_rows(self.lift, outputs_of(reservoir, inputs))
        readout, status = self._regress(_identity(self.features, lifted.dtype), lifted, used)
        return _chain(self.lift, readout), status

    def reading(
        self, reservoir: AbstractSystem, readout: AbstractSystem | None
    ) -> AbstractSystem | None:
        """`readout`, which takes lifted or padded rows, as a map of the reservoir's own outputs."""
        if self.lift is not None and readout is not None:
            return _chain(self.lift, readout)
        if isinstance(readout, LinearReadout) and readout.input_size > reservoir.output_size:
            weights = jnp.asarray(np.asarray(readout.weights)[: reservoir.output_size])
            return LinearReadout(weights, readout.intercept, readout.penalty)
        return readout

    def _regress(
        self, reservoir: AbstractSystem, inputs: Array, used: Bool[np.ndarray, " rows"]
    ) -> tuple[AbstractSystem, Array]:
        assert self.estimator is not None
        targets = jnp.asarray(np.where(used[:, None], self.rows.targets[: len(used)], 0))
        weight = jnp.asarray(used.astype(targets.dtype))
        if not isinstance(self.readout, Parallel):
            return regress(reservoir, Dataset(inputs, targets, weight), self.estimator, self.key)
        # Each group's readout sees its own part of the outputs, as in `fit`.
        groups, shared = self.readout.groups, self.readout.shared
        parts = Parallel(Identity(self.features // groups), groups, overlap=0, shared=shared)
        data = Dataset(outputs_of(reservoir, inputs), targets, weight)
        return parts._prepare(
            data, FitOptions(self.key), functools.partial(fit_readout, self.estimator)
        )[1:]


def _identity(size: int, dtype: np.dtype) -> Scaling:
    return Scaling(*(jnp.full(size, value, dtype) for value in (0, 1)))


def _chain(lift: LinearReadout, readout: AbstractSystem) -> AbstractSystem:
    """One map after the other: one linear map, or a model without memory, which can be saved."""
    if isinstance(readout, LinearReadout):
        intercept = readout.step((), lift.intercept)[1]
        return LinearReadout(matmul(lift.weights, readout.weights), intercept, readout.penalty)
    scaling = _identity(lift.input_size, lift.weights.dtype)
    return Model(scaling, lift, readout, jnp.int32(Status.SUCCESS))
