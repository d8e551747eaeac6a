"""The score of every member's readouts on the validation rows, in open or closed loop."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from .. import metrics
from .._checks import as_size
from .._padding import pad_rows, tight_size
from .._platform import map_solves
from ..core import (
    ORIGINS,
    AbstractRecurrence,
    Chunk,
    ClosedLoop,
    Dataset,
    LinearReadout,
    Padded,
    Scaling,
    State,
    WithState,
    check_one_step,
    forecast_windows,
    keep_rows,
    led_by,
    mark_rows,
    rows_ahead,
    scan_padded,
    spread_origins,
)
from ..linalg import matmul
from ._data import SweepData, capacity, present
from ._frozen import Frozen
from ._members import Members, products

Score = Callable[[Array, Array], Any]

SCORED_BLOCK = 256
"""How many rows of outputs a member holds while it is scored."""
_LONGEST_DEFAULT_HORIZON = 1000


def _lost_time(predictions: Array, targets: Array, horizon: Array) -> Array:
    return -jnp.minimum(metrics.valid_time(predictions, targets), horizon)


def lost_time_and_margin(predictions: Array, targets: Array, horizon: Array) -> Array:
    """Minus the valid steps; a forecast valid to its end gains more, the closer it stays."""
    lost = _lost_time(predictions, targets, horizon)
    margin = jnp.log(0.4 / (metrics.nrmse(predictions, targets) + jnp.finfo(lost.dtype).eps))
    return lost - jnp.where(lost == -horizon, margin, 0)


_TIMES = _lost_time, lost_time_and_margin
SCORES: dict[str, Any] = {
    "nrmse": metrics.nrmse,
    "nmse": metrics.nmse,
    "rmse": metrics.rmse,
    "mse": metrics.mse,
    "valid_time": _lost_time,
}


class AbstractScorer(eqx.Module):
    """Validation inputs in the user's units, and what to compare the outputs with."""

    function: Any
    validation: Padded
    length: Int[Array, ""]
    """How many of the rows that `function` is given are not padding."""

    @abc.abstractmethod
    def __call__(
        self, members: Members, state: State, scaling: Scaling, readouts: LinearReadout
    ) -> Float[Array, "members readouts"]:
        """The scores of a run from `state`. The readouts' arrays are `(members, readouts, ...)`."""

    @abc.abstractmethod
    def numbers(self, state_size: int, readouts: int) -> int:
        """How many numbers it holds for each member."""

    @abc.abstractmethod
    def example(self) -> Float[Array, "time outputs"]:
        """Targets such as `function` is given, without padding."""

    def score(self, predictions: Array, targets: Array) -> Float[Array, ""]:
        """`function`, in the precision of the targets."""
        horizon = [self.length.astype(targets.dtype)] if self.function in _TIMES else []
        score = self.function(predictions.astype(targets.dtype), targets, *horizon)
        return jnp.asarray(score, targets.dtype)

    def _roll(self, system: Any, state: State, scaling: Scaling, *arguments: Any) -> Any:
        data, length = self.validation
        scaled = Padded(data._replace(inputs=scaling.apply(data.inputs)), length)
        return scan_padded(system, state, scaled, SCORED_BLOCK, *arguments)[1]


class OneStepScorer(AbstractScorer):
    """Each row is predicted from the true inputs."""

    rows: Int[Array, " scored"]
    truth: Float[Array, "scored outputs"]

    def __call__(
        self, members: Members, state: State, scaling: Scaling, readouts: LinearReadout
    ) -> Float[Array, "members readouts"]:
        count, kinds, features, outputs = readouts.weights.shape
        across = lax.collapse(readouts.weights.swapaxes(2, 3), 1, 3)

        def read(y: Array, chunk: Chunk) -> Array:
            block = matmul(across, chunk.outputs.transpose(1, 2, 0)).astype(y.dtype)
            return lax.dynamic_update_slice_in_dim(y, block, chunk.index[0], 2)

        rows = -(-len(self.validation.data.inputs) // SCORED_BLOCK) * SCORED_BLOCK
        y = jnp.zeros((count, kinds * outputs, rows), across.dtype)
        y = self._roll(members, state, scaling, read, y, (count, features))[..., self.rows]
        y = (y.reshape(count, kinds, outputs, -1) + readouts.intercept[..., None]).swapaxes(2, 3)
        return jax.vmap(jax.vmap(lambda y: self.score(y, self.truth)))(y)

    def numbers(self, state_size: int, readouts: int) -> int:
        return 4 * readouts * len(self.validation.data.inputs) * self.truth.shape[1]

    def example(self) -> Float[Array, "time outputs"]:
        return self.truth[: self.length]


class _Forecasters(AbstractRecurrence):
    """Every member's model, on its own fed-back channels and on known ones that all share."""

    members: Members
    scaling: Scaling
    weights: Float[Array, "seeds outputs features points"]
    intercept: Float[Array, "seeds outputs points"]

    @property
    def input_size(self) -> int:
        return self.output_size + self.members.input_size - self.intercept.shape[1]

    @property
    def output_size(self) -> int:
        return self.intercept.size

    def init_state(self) -> State:
        return self.members.init_state()

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        y, known = u[: self.output_size].reshape(self.intercept.shape), u[self.output_size :]
        rest = jnp.broadcast_to(known[None, :, None], (len(y), len(known), y.shape[2]))
        u = jax.vmap(lambda u: self.scaling.step((), u)[1])(jnp.concatenate([y, rest], 1))
        state, x = self.members.step_each(state, u)
        return state, self.read(x)

    def read(self, x: Float[Array, "seeds features points"]) -> Array:
        """The outputs of the readouts, joined."""
        y = jax.vmap(products)(self.weights, x) + self.intercept
        return y.astype(self.intercept.dtype).ravel()


class ForecastScorer(AbstractScorer):
    """The mean score of forecasts from several rows, which `validation` marks."""

    known: Float[Array, "origins horizon known"]
    truth: Float[Array, "origins horizon outputs"]
    origins: Int[Array, ""]
    """How many are not padding."""

    def __call__(
        self, members: Members, state: State, scaling: Scaling, readouts: LinearReadout
    ) -> Float[Array, "members readouts"]:
        (flat, unravel), width = ravel_pytree(state), members.output_size
        kept = jnp.zeros((ORIGINS, width + len(flat)), self.truth.dtype)
        kept = self._roll(WithState(members), state, scaling, keep_rows, kept)
        shape, counted = (members.seeds, members.points), jnp.arange(ORIGINS) < self.origins

        def as_lanes(a: Array) -> Array:
            return jnp.moveaxis(a.reshape(*shape, *a.shape[1:]), (2, 1), (0, -1))

        def score(model: _Forecasters, row: Array, known: Array, truth: Array) -> Array:
            x = row[:width].reshape(*shape, -1).swapaxes(1, 2)
            start = unravel(row[width:].astype(flat.dtype)), model.read(x)
            steps = Padded(Dataset(known, None, jnp.ones(len(known))), self.length)
            outputs = lambda _, chunk: chunk.outputs  # noqa: E731
            y = scan_padded(ClosedLoop(model), start, steps, len(known), outputs, None)[1]
            y = led_by(start[1], y).reshape(-1, *model.intercept.shape)
            y = lax.collapse(y.transpose(1, 3, 0, 2), 0, 2)
            return jax.vmap(lambda y: self.score(y, truth))(y)

        def mean_score(readout: tuple[Array, Array]) -> Array:
            model = _Forecasters(members, scaling, *readout)
            scores = map_solves(lambda each: score(model, *each), (kept, self.known, self.truth))
            return scores.mean(0, where=counted[:, None])

        weights = as_lanes(readouts.weights.swapaxes(2, 3))
        return map_solves(mean_score, (weights, as_lanes(readouts.intercept))).T

    def numbers(self, state_size: int, readouts: int) -> int:
        return readouts * (4 * ORIGINS * state_size + 3 * self.truth.size)

    def example(self) -> Float[Array, "time outputs"]:
        return self.truth[0, : self.length]

    def shortened(self, function: Score, horizon: int) -> "ForecastScorer":
        """Another score, which leaves out targets of NaN, of the first steps alone."""
        early = np.arange(self.truth.shape[1])[None, :, None] < horizon
        length, truth = (
            np.minimum(np.int32(horizon), self.length),
            np.where(early, self.truth, np.nan),
        )
        return dataclasses.replace(self, function=function, length=length, truth=truth)


def as_scorer(
    score: Any, horizon: int | None, data: SweepData, ignored: float | None = None
) -> AbstractScorer:
    """The scorer that the arguments of `sweep` ask for.

    `ignored` is the target that `score` leaves out, if it is a function of our own. Any other is
    given no padding, and so is compiled for its number of rows.
    """
    if not callable(score) and not (isinstance(score, str) and score in SCORES):
        raise ValueError(
            f"`score` is {score!r}, expected one of {list(SCORES)} or a function of predictions "
            "and targets."
        )
    function: Any = score if callable(score) else SCORES[score]
    ignored = np.nan if function in (*SCORES.values(), *_TIMES) else ignored
    if horizon is None and function not in _TIMES:
        rows = np.flatnonzero(data.scored & present(data.held))
        scorer = one_step_scorer(function, data, data.held, rows, ignored)
    else:
        scorer = _forecast_scorer(function, data, horizon, ignored)
    if ignored is not None:
        return scorer
    example = scorer.example()
    try:
        frozen = Frozen(lambda *pair: jnp.asarray(function(*pair)), example, example)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise TypeError(
            "`score` is traced, so it must compute with jax.numpy and return a JAX number."
        ) from error
    if frozen.shapes.shape != ():
        raise ValueError(
            f"`score` gave shape {frozen.shapes.shape} for predictions and targets of shape "
            f"{example.shape}, expected one number."
        )
    return dataclasses.replace(scorer, function=frozen)


def one_step_scorer(
    function: Score,
    data: SweepData,
    run: Dataset,
    rows: Int[np.ndarray, " scored"],
    ignored: float | None,
) -> OneStepScorer:
    """The score of these rows of `run`, which is one of the two parts of `data`."""
    padded = run._replace(targets=None).padded(data.capacity(len(run.inputs)))
    # Only where a row has a target is there as much to compare as to run.
    most = len(padded.data.inputs) if len(run.targets) == len(run.inputs) else tight_size(len(rows))
    size, count = len(rows) if ignored is None else most, np.int32(len(rows))
    truth = pad_rows(run.targets[rows], size, ignored or 0)
    return OneStepScorer(function, padded, count, pad_rows(rows, size, rows[0]), truth)  # pyright: ignore


def _forecast_scorer(
    function: Score, data: SweepData, horizon: int | None, ignored: float | None
) -> ForecastScorer:
    early, held = data.training, data.held
    if held.inputs.shape[1] < held.targets.shape[1]:
        raise ValueError(
            f"A closed loop needs at least as many inputs as outputs, but `inputs` has "
            f"{held.inputs.shape[1]} channels and `targets` {held.targets.shape[1]}."
        )
    check_one_step("`targets`", early.targets, early.inputs, present(early), early.positions)
    if horizon is None:
        longest = int(rows_ahead(held, data.scored).max())
        horizon = min(max(longest // 2, 2), _LONGEST_DEFAULT_HORIZON)
    origins = spread_origins(held, data.scored, horizon := as_size("horizon", horizon, 2))
    known, truth = forecast_windows(held, pad_rows(origins, ORIGINS, origins[0]), horizon)
    if ignored is not None:
        widths = [(0, 0), (0, capacity(horizon) - horizon), (0, 0)]
        known = known[:, np.minimum(np.arange(capacity(horizon)), horizon - 1)]
        truth = np.pad(truth, widths, constant_values=ignored)
    marked = mark_rows(held, origins).padded(data.capacity(len(held.inputs)))
    arrays: Any = np.int32(horizon), known, truth, np.int32(len(origins))
    return ForecastScorer(function, marked, *arrays)
