"""The score of every member's readouts on the validation rows, in open or closed loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .. import metrics
from .._checks import as_size
from .._frames import Order
from .._padding import tight_size
from .._platform import map_solves
from ..core import (
    ORIGINS,
    PADDED_BLOCK,
    AbstractRecurrence,
    Chunk,
    ClosedLoop,
    Dataset,
    Evaluation,
    LinearReadout,
    Padded,
    Scaling,
    State,
    check_one_step,
    fed_first,
    in_input_order,
    rows_ahead,
    run_loop,
    run_outputs,
    scan_padded,
    spread_origins,
    states_at,
)
from ..families import Model
from ..linalg import matmul
from ._data import SweepData, capacity, present
from ._frozen import Frozen
from ._members import Members, products

Score = Callable[[Array, Array], Any]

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


def score_members(
    evaluation: Evaluation,
    members: Members,
    state: State | None,
    scaling: Scaling,
    readouts: LinearReadout,
) -> Float[Array, "members readouts"]:
    """The mean scores of a run from `state`. The readouts' arrays are `(members, readouts, ...)`.

    Each member runs once for all of its readouts.
    """
    assert isinstance(evaluation.data, Padded)
    data, length = evaluation.data
    scaled = Padded(data._replace(inputs=scaling.apply(data.inputs)), length)
    if evaluation.known is None:
        outputs = _read_out(members, state, scaled, evaluation.rows, readouts)
        return evaluation.score(outputs, evaluation.truth[0])
    starts = states_at(members, scaled, evaluation.rows, state=state)
    origins = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), starts)
    shape, counted = (members.seeds, members.points), jnp.arange(ORIGINS) < evaluation.stretches

    def as_lanes(a: Array) -> Array:
        return jnp.moveaxis(a.reshape(*shape, *a.shape[1:]), (2, 1), (0, -1))

    def score(model: _Forecasters, start: Any, known: Array, truth: Array) -> Array:
        first = model.read(start[1].reshape(*shape, -1).swapaxes(1, 2))
        steps = Padded(Dataset(known), evaluation.length)
        y = run_loop(ClosedLoop(model), (start[0], first), first, steps)
        y = y.reshape(-1, *model.intercept.shape).transpose(1, 3, 0, 2)
        return evaluation.score(lax.collapse(y, 0, 2), truth)

    def mean_score(readout: tuple[Array, Array]) -> Array:
        model, each = (
            _Forecasters(members, scaling, *readout, evaluation.order),
            (evaluation.known, evaluation.truth),
        )
        scores = map_solves(lambda own: score(model, *own), (origins, *each))
        return scores.mean(0, where=counted[:, None])

    weights = as_lanes(readouts.weights.swapaxes(2, 3))
    return map_solves(mean_score, (weights, as_lanes(readouts.intercept))).T


def scoring_numbers(evaluation: Evaluation, state_size: int, readouts: int) -> int:
    """How many numbers `score_members` holds for each member."""
    if evaluation.known is None:
        return 4 * readouts * len(evaluation.data[0].inputs) * evaluation.truth.shape[2]
    return readouts * (4 * ORIGINS * state_size + 3 * evaluation.truth.size)


def _read_out(
    members: Members, state: State | None, data: Padded, rows: Array, readouts: LinearReadout
) -> Float[Array, "members readouts rows outputs"]:
    count, kinds, features, outputs = readouts.weights.shape
    if members.run_apart:

        def alone(member: Array) -> Array:
            weights = lax.collapse(readouts.weights[member].swapaxes(0, 1), 1, 3)
            every = LinearReadout(weights, readouts.intercept[member].ravel(), weights[0, 0])
            zeros = jnp.zeros_like(data.data.inputs[0])
            model = Model(Scaling(zeros, zeros + 1), members[member], every, jnp.int32(0))
            seed, point = divmod(member, members.points)
            start = None if state is None else state[seed, :, point]
            return run_outputs(model, data, state=start)[1][rows]

        y = lax.map(alone, jnp.arange(count, dtype=jnp.int32))
        return y.reshape(count, -1, kinds, outputs).swapaxes(1, 2)
    across = lax.collapse(readouts.weights.swapaxes(2, 3), 1, 3)

    def read(y: Array, chunk: Chunk) -> Array:
        block = matmul(across, chunk.outputs.transpose(1, 2, 0)).astype(y.dtype)
        return lax.dynamic_update_slice_in_dim(y, block, chunk.index[0], 2)

    room = -(-len(data.data.inputs) // PADDED_BLOCK) * PADDED_BLOCK
    y = jnp.zeros((count, kinds * outputs, room), across.dtype)
    y = scan_padded(members, state, data, PADDED_BLOCK, read, y, (count, features))[1][..., rows]
    return (y.reshape(count, kinds, outputs, -1) + readouts.intercept[..., None]).swapaxes(2, 3)


class _Forecasters(AbstractRecurrence):
    """Every member's model, on its own fed-back channels and on known ones that all share."""

    members: Members
    scaling: Scaling
    weights: Float[Array, "seeds outputs features points"]
    intercept: Float[Array, "seeds outputs points"]
    order: Order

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
        scale = lambda u: self.scaling.step((), in_input_order(u, self.order))[1]  # noqa: E731
        u = jax.vmap(scale)(jnp.concatenate([y, rest], 1))
        state, x = self.members.step_each(state, u)
        return state, self.read(x)

    def read(self, x: Float[Array, "seeds features points"]) -> Array:
        """The outputs of the readouts, joined."""
        y = jax.vmap(products)(self.weights, x) + self.intercept
        return y.astype(self.intercept.dtype).ravel()


def as_evaluation(
    score: Any, horizon: int | None, data: SweepData, ignored: float | None = None
) -> Evaluation:
    """The evaluation that the arguments of `sweep` ask for.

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
        evaluation = one_step(function, data, data.held, rows, ignored)
    else:
        evaluation = _closed_loop(function, data, horizon, ignored)
    if ignored is not None:
        return evaluation
    example = evaluation.example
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
    return dataclasses.replace(evaluation, metric=frozen)


def one_step(
    function: Score,
    data: SweepData,
    run: Dataset,
    rows: Int[np.ndarray, " scored"],
    ignored: float | None,
) -> Evaluation:
    """The score of these rows of `run`, which is one of the two parts of `data`."""
    size = data.capacity(len(run.inputs))
    # Only where a row has a target is there as much to compare as to run.
    most = size if len(run.targets) == len(run.inputs) else tight_size(len(rows))
    compared = len(rows) if ignored is None else most
    return Evaluation.of(run, function, rows=rows).padded(size, compared, ignored or 0)


def _closed_loop(
    function: Score, data: SweepData, horizon: int | None, ignored: float | None
) -> Evaluation:
    early, held = data.training, data.held
    if held.inputs.shape[1] < held.targets.shape[1]:
        raise ValueError(
            f"A closed loop needs at least as many inputs as outputs, but `inputs` has "
            f"{held.inputs.shape[1]} channels and `targets` {held.targets.shape[1]}."
        )
    ordered = fed_first(early.inputs, data.order)
    check_one_step("`targets`", early.targets, ordered, present(early), early.positions)
    if horizon is None:
        longest = int(rows_ahead(held, data.scored).max())
        horizon = min(max(longest // 2, 2), _LONGEST_DEFAULT_HORIZON)
    origins = spread_origins(held, data.scored, horizon := as_size("horizon", horizon, 2))
    evaluation = Evaluation.of(held, function, horizon, origins, data.order)
    steps = horizon if ignored is None else capacity(horizon)
    padded = evaluation.padded(data.capacity(len(held.inputs)), steps, ignored or 0)
    return dataclasses.replace(padded, timed=function in _TIMES)
