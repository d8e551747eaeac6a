"""The test of a forecaster: how long its closed loop stays valid, from starts in unseen rows."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._status import Status
from ..core import AbstractSystem, State, check_one_step, settle_state
from ..families import Model
from ..metrics import valid_time
from ._goal import Score
from ._rows import Rows, outputs_of

_STARTS = 20


class Forecasts:
    """Forecasts of `horizon` steps from starts spread evenly over the held-out rows."""

    def __init__(self, model: AbstractSystem, rows: Rows, horizon: int) -> None:
        inputs, outputs = rows.given[-1], model.output_size
        first = rows.split if len(rows.given) == 1 else rows.washout
        if horizon > (most := len(inputs) - first - _STARTS + 1):
            shorter = f"lower it to {most} at most, or " if most >= 2 else ""
            raise ValueError(
                f"`horizon` is {horizon}, but {_STARTS} forecasts must fit in the "
                f"{len(inputs) - first} validation rows; {shorter}give `validation` more rows."
            )
        given = rows.given[0]
        check_one_step("`targets`", rows.targets, given, rows.training)
        check_one_step("The outputs of `model`", outputs_of(model, given), given, rows.training)

        starts = np.linspace(first, len(inputs) - horizon, _STARTS).round().astype(int)
        windows = starts[:, None] + np.arange(horizon)
        truth = rows.targets[-len(inputs) :][windows]
        scored = np.sum(~np.isnan(truth).any(axis=2), axis=1) >= 2
        if not scored.any():
            raise ValueError(
                f"No forecast of {horizon} steps in the validation rows meets two targets that "
                "are not NaN; raise `horizon`."
            )
        # Each step's state goes to a slot; all but those at the starts go to a spare one.
        slots = np.full(len(inputs), scored.sum(), np.int32)
        slots[starts[scored]] = np.arange(scored.sum())
        known = np.asarray(inputs)[windows[scored, 1:], outputs:]
        self._data = (inputs, *map(jnp.asarray, (slots, known, truth[scored])))
        self._model, self._horizon = model, horizon

    def score(self, reservoir: AbstractSystem, readout: AbstractSystem | None) -> Score:
        """Minus the valid steps of the model with these parts in place of its own."""
        system = reservoir
        if isinstance(self._model, Model) and readout is not None:
            system = Model(self._model.scaling, reservoir, readout, jnp.int32(Status.SUCCESS))
        steps = np.asarray(_valid_steps(system, *self._data), np.float64)
        return Score(-float(steps.mean()), -steps)

    def check_baseline(self, baseline: Score) -> None:
        """Raise, or warn the caller's caller, if the original's score cannot show a loss."""
        if baseline.error == 0:
            raise ValueError(
                "No forecast of `model` in the validation rows is valid for even one step, so "
                f"there is no valid time to keep. Errors count in the targets' spread over "
                f"`horizon`, which is {self._horizon}: raise it, or leave it out."
            )
        capped = int(np.sum(-baseline.by_stretch == self._horizon))
        if 4 * capped > len(baseline.by_stretch):
            warnings.warn(
                f"{capped} of the original's {len(baseline.by_stretch)} forecasts are still valid "
                f"at the `horizon` of {self._horizon} steps, so a loss of valid time beyond that "
                "goes unseen. Raise `horizon` if later steps matter.",
                stacklevel=3,
            )


@eqx.filter_jit
def _valid_steps(
    model: AbstractSystem,
    inputs: Float[Array, "time inputs"],
    slots: Int[Array, " time"],
    known: Float[Array, "starts horizon-1 known"],
    truth: Float[Array, "starts horizon outputs"],
) -> Float[Array, " starts"]:
    def follow(carry: tuple[State, State], row: tuple[Array, Array]) -> tuple[State, None]:
        now = model.step(carry[0], row[0])
        kept = jax.tree.map(lambda a, b: a.at[row[1]].set(b.astype(a.dtype)), carry[1], now)
        return (now[0], kept), None

    def feed_back(carry: tuple[State, Array], u: Array) -> tuple[State, Array]:
        state, y = model.step(carry[0], jnp.concatenate([carry[1], u]))
        return (state, y.astype(truth.dtype)), y

    def run(start: tuple[State, Array], known: Array, truth: Array) -> Array:
        later = jax.lax.scan(feed_back, start, known)[1]
        return valid_time(jnp.concatenate([start[1][None], later]), truth)

    state = settle_state(model, model.init_state(), inputs[0])
    empty = jax.tree.map(
        lambda a: jnp.zeros((len(truth) + 1, *a.shape), a.dtype), (state, truth[0, 0])
    )
    (_, kept), _ = jax.lax.scan(follow, (state, empty), (inputs, slots))
    return jax.vmap(run)(jax.tree.map(lambda a: a[:-1], kept), known, truth)
