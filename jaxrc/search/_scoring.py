"""The score of every member's readouts on the validation rows, in open or closed loop."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .. import metrics
from .._checks import as_size
from .._platform import choices
from ..core import (
    LinearReadout,
    Scaling,
    State,
    check_one_step,
    forecast_windows,
    rows_ahead,
    spread_origins,
)
from ..linalg import matmul
from ._data import Data, positions, present
from ._fitting import scan_blocks
from ._frozen import Frozen
from ._members import Members, over, products

Score = Callable[[Array, Array], Any]

_LONGEST_DEFAULT_HORIZON = 1000


def _lost_time(predictions: Array, targets: Array) -> Array:
    return -metrics.valid_time(predictions, targets)


def lost_time_and_margin(predictions: Array, targets: Array) -> Array:
    """Minus the valid steps; a forecast valid to its end gains more, the closer it stays."""
    steps = metrics.valid_time(predictions, targets)
    margin = jnp.log(0.4 / (metrics.nrmse(predictions, targets) + jnp.finfo(steps.dtype).eps))
    return -steps - jnp.where(steps == len(targets), margin, 0)


SCORES: dict[str, Score] = {
    "nrmse": metrics.nrmse,
    "nmse": metrics.nmse,
    "rmse": metrics.rmse,
    "mse": metrics.mse,
    "valid_time": _lost_time,
}


class AbstractScorer(eqx.Module):
    """Validation inputs in the user's units, and what to compare the outputs with."""

    function: Score
    inputs: Float[Array, "rows inputs"]
    restarts: Bool[Array, " rows"] | None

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
        """Targets such as `function` is given."""

    def _score(self, predictions: Array, targets: Array) -> Float[Array, ""]:
        return jnp.asarray(self.function(predictions.astype(targets.dtype), targets), targets.dtype)


class OneStep(AbstractScorer):
    """Each row is predicted from the true inputs."""

    rows: Int[Array, " scored"]
    truth: Float[Array, "scored outputs"]

    def __call__(
        self, members: Members, state: State, scaling: Scaling, readouts: LinearReadout
    ) -> Float[Array, "members readouts"]:
        count, kinds, _, outputs = readouts.weights.shape
        across = lax.collapse(readouts.weights.swapaxes(2, 3), 1, 3)
        inputs = scaling.step((), self.inputs.T)[1].T
        read = lambda _, x, __: (None, matmul(across, x.transpose(1, 2, 0)))  # noqa: E731
        blocks = scan_blocks(members, state, inputs, self.restarts, read, None, None)[2]
        y = blocks.transpose(1, 2, 0, 3).reshape(count, kinds, outputs, -1)[..., self.rows]
        y = (y + readouts.intercept[..., None]).swapaxes(2, 3)
        return jax.vmap(jax.vmap(lambda y: self._score(y, self.truth)))(y)

    def numbers(self, state_size: int, readouts: int) -> int:
        return 4 * readouts * len(self.inputs) * self.truth.shape[1]

    def example(self) -> Float[Array, "time outputs"]:
        return self.truth


class Forecasts(AbstractScorer):
    """The mean score of forecasts from several rows."""

    slots: Int[Array, " rows"]
    """The forecast that starts at each row; one past the last where none does."""
    known: Float[Array, "starts horizon known"]
    truth: Float[Array, "starts horizon outputs"]

    def __call__(
        self, members: Members, state: State, scaling: Scaling, readouts: LinearReadout
    ) -> Float[Array, "members readouts"]:
        inputs, count = scaling.step((), self.inputs.T)[1].T, len(self.truth)
        advance = members.stepper(inputs[0], self.restarts is not None)

        def follow(carry: tuple[State, Any], row: Any) -> tuple[Any, None]:
            now = advance(carry[0], *row[:2])
            return (now[0], jax.tree.map(lambda a, b: a.at[row[2]].set(b), carry[1], now)), None

        like = jax.eval_shape(advance, state, inputs[0], False)
        empty = jax.tree.map(lambda a: jnp.zeros((count + 1, *a.shape), a.dtype), like)
        kept = lax.scan(follow, (state, empty), (inputs, self.restarts, self.slots))[0][1]
        starts = jax.tree.map(lambda a: a[:count], kept)

        def as_lanes(a: Array) -> Array:
            by_seed = a.reshape(members.seeds, members.points, *a.shape[1:])
            return jnp.moveaxis(by_seed, (2, 1), (0, -1))

        def score(readout: tuple[Array, Array], start: Any, known: Array, truth: Array) -> Array:
            def step(carry: tuple[State, Array], known: Array) -> tuple[Any, Array]:
                y = (jax.vmap(products)(readout[0], carry[1]) + readout[1]).astype(truth.dtype)
                rest = jnp.broadcast_to(known[None, :, None], (len(y), len(known), y.shape[2]))
                u = jax.vmap(lambda u: scaling.step((), u)[1])(jnp.concatenate([y, rest], 1))
                return members.step(carry[0], u), y

            y = lax.collapse(
                lax.scan(step, start, known, unroll=choices().unroll)[1].transpose(1, 3, 0, 2), 0, 2
            )
            return jax.vmap(lambda y: self._score(y, truth))(y)

        def mean_score(readout: tuple[Array, Array]) -> Array:
            return over(lambda each: score(readout, *each), (starts, self.known, self.truth)).mean(
                0
            )

        weights = as_lanes(readouts.weights.swapaxes(2, 3))
        return over(mean_score, (weights, as_lanes(readouts.intercept))).T

    def numbers(self, state_size: int, readouts: int) -> int:
        return readouts * (4 * len(self.truth) * state_size + 3 * self.truth.size)

    def example(self) -> Float[Array, "time outputs"]:
        return self.truth[0]


def as_scorer(score: Any, horizon: int | None, data: Data) -> AbstractScorer:
    """The scorer that the arguments of `sweep` ask for."""
    if not callable(score) and not (isinstance(score, str) and score in SCORES):
        raise ValueError(
            f"`score` is {score!r}, expected one of {list(SCORES)} or a function of predictions "
            "and targets."
        )
    function: Any = score if callable(score) else SCORES[score]
    held: Any = data.held
    shared = function, held.inputs, None if held.position is None else held.position == 0
    if horizon is None and function not in (_lost_time, lost_time_and_margin):
        rows: Any = np.flatnonzero(data.scored & present(held))
        scorer = OneStep(*shared, rows, held.targets[rows])
    else:
        scorer = Forecasts(*shared, *_windows(data, horizon))
    if function in (*SCORES.values(), lost_time_and_margin):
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
    return eqx.tree_at(lambda s: s.function, scorer, frozen)


def _windows(data: Data, horizon: int | None) -> tuple[Any, Any, Any]:
    """Slots for starts spread over the scored rows, and the known channels and targets after."""
    inputs, targets, *_ = data.held
    outputs = targets.shape[1]
    if inputs.shape[1] < outputs:
        raise ValueError(
            f"A closed loop needs at least as many inputs as outputs, but `inputs` has "
            f"{inputs.shape[1]} channels and `targets` {outputs}."
        )
    early = data.training
    check_one_step("`targets`", early.targets, early.inputs, present(early), positions(early))

    if horizon is None:
        longest = int(rows_ahead(data.held, data.scored).max())
        horizon = min(max(longest // 2, 2), _LONGEST_DEFAULT_HORIZON)
    starts = spread_origins(data.held, data.scored, horizon := as_size("horizon", horizon, 2))
    slots = np.full(len(inputs), len(starts), np.int32)
    slots[starts] = np.arange(len(starts))
    return slots, *forecast_windows(data.held, starts, horizon)
