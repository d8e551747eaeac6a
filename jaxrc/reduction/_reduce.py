"""Reduction to the smallest system that does the same job on held-out data."""

import functools
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from .._checks import as_key, as_nonnegative, as_size, require_host
from .._memory import require_memory
from .._status import Status
from ..analysis import is_exact, reservoir_of
from ..core import AbstractSystem, LinearReadout, Scaling, check_closable, system_dtype
from ..families import ESN, Model, check_working
from ..readouts import AbstractEstimator, Ridge
from ..training import report
from ._balance import require_room
from ._basis import Basis
from ._canonical import balance_fully
from ._estimator import choose_estimator, settle_penalty
from ._exact import choose_truncation
from ._forecasts import Forecasts
from ._goal import PERFECT, Goal
from ._neurons import NetworkBuilder
from ._projection import as_part
from ._result import Choice, Reduction
from ._rows import split_rows
from ._search import Search, describe
from ._sizes import choose_size
from ._trial import Trial


def reduce(
    model: AbstractSystem,
    inputs: Any,
    targets: Any = None,
    *,
    tolerance: Any = 0.01,
    states: int | None = None,
    neurons: int | None = None,
    horizon: int | None = None,
    washout: int = 0,
    validation: Any = 0.2,
    readout: AbstractEstimator | None = None,
    key: PRNGKeyArray | None = None,
) -> Reduction:
    """Shrink a model to few states and, if its reservoir is an ESN with one leak, few neurons.

    Each candidate runs freely on the validation rows, and passes if its NRMSE there is at most the
    baseline plus `tolerance`. The baseline is the original reservoir with a readout fitted on the
    rows that the candidates get, or zero without targets. The winner's readout is then refitted
    on all rows of `inputs`.

    With a `horizon`, a forecaster is judged in closed loop instead. It passes if its mean
    `valid_time`, over 20 starts in the validation rows, is at least 1 - `tolerance` times that of
    the original, again with a refitted readout.

    Args:
        model: Any system that forgets its past. A linear or state-affine one is truncated from its
            canonical form. Any other that is not such an ESN comes back projected, with a warning
            that it is no faster.
        inputs: One series, `(time, channels)`.
        targets: The same rows, with NaN where missing; `None` means the model's own outputs, or
            with a `horizon` the next row of `inputs`.
        tolerance: How much NRMSE the reduction may add, or with a `horizon` what share of the
            valid time it may lose.
        states: The size of the reduced state; `None` searches for it.
        neurons: How many neurons a step evaluates; `None` searches for it.
        horizon: Steps forecast from each start; about twice the valid time is enough. Input
            channels beyond the outputs are known, as in `forecast`.
        washout: Steps at the start of a series that drive the model but are not used.
        validation: A trailing fraction of the rows, or an `(inputs, targets)` pair, which is run
            from the initial state and has its own washout.
        readout: The estimator; `None` means ridge with the penalty that `model` was fitted with,
            and without targets at most `Ridge`'s default. A readout that is not linear is kept.
        key: Draws the probes of the outputs and the noise on the sampled states.

    Returns:
        A `Reduction`. A search that finds nothing smaller returns the original. Given sizes are
        returned whatever their error. Either miss warns, and sets `Status.TOLERANCE_MISSED`.
    """
    check_working("model", model)
    arguments = (
        model,
        inputs,
        targets,
        tolerance,
        states,
        neurons,
        horizon,
        validation,
        readout,
        key,
    )
    require_host("reduce", "`balanced_projection`", arguments)
    as_nonnegative("tolerance", tolerance, "float32")
    tolerance, washout = float(tolerance), as_size("washout", washout, 0)
    if closed := horizon is not None:
        horizon = as_size("horizon", horizon, 2)
        check_closable(model, " Leave `horizon` out.")
        if tolerance >= 1:
            raise ValueError(
                f"`tolerance` is {tolerance:g}, but with `horizon` it is the share of the valid "
                "time that may be lost, below 1; 0.1 allows a tenth."
            )
    reservoir = reservoir_of(model)
    network = _as_network(reservoir)
    original, model = model, _with_readout(model) if network is model else model
    if states is not None:
        states = as_part("states", states, model.state_size)
    if neurons is not None:
        neurons = (
            as_part("neurons", neurons, network.size) if network else as_size("neurons", neurons)
        )
    imitating = targets is None and not closed
    # A projection keeps the reservoir's outputs, so the readout that made the targets still fits.
    estimator = choose_estimator(model, readout, not imitating or network is not None, imitating)
    exact = is_exact(model) and (estimator is None or estimator.linear)
    balanced = balance_fully(model, "model") if exact else None
    rows = split_rows(model, inputs, targets, washout, validation, closed)
    forecasts = None if horizon is None else Forecasts(model, rows, horizon)
    probe_key, noise_key, readout_key = jax.random.split(as_key(key), 3)
    room = (len(rows.targets), max(model.state_size, reservoir.output_size), 8)
    if balanced is None:
        require_room(*room)

    fitted = model.readout if isinstance(model, Model) else None
    trial = Trial(rows, estimator, fitted, reservoir.output_size, readout_key, forecasts)
    baseline = PERFECT
    if not imitating:
        trial = settle_penalty(trial, reservoir) if readout is None else trial
        baseline, fitted, status = trial.examine(reservoir)
        if status != Status.LOW_PRECISION:
            report(status, estimator)
        if not math.isfinite(baseline.error):
            raise ValueError("`model` has no finite error on these inputs: it diverges on them.")
        if forecasts is not None:
            forecasts.check_baseline(baseline)
        if balanced and isinstance(model, Model) and isinstance(fitted, LinearReadout):
            # The model's own readout may have seen the validation rows.
            balanced = balance_fully(model._around(reservoir, fitted))
    goal = Goal(baseline, tolerance, closed)

    if balanced and (choice := choose_truncation(balanced, trial, goal, states)):
        values = balanced.values
        note = None if neurons is None else "`neurons` is ignored, since this reservoir has none."
    else:
        require_room(*room)
        basis = Basis(reservoir, fitted, rows, network is not None, probe_key)
        builder = network and NetworkBuilder(network, basis, int(jax.random.bits(noise_key)))
        search = functools.partial(_search, basis, builder, network, goal, states, neurons)
        choice, note = search(trial)
        missed = choice is None or not goal.allows(choice.error)
        if missed and network is not None and not (imitating or trial.needs_lift):
            # Reduced states have unit variance, where a penalty that a model needs may do nothing.
            other = trial._replace(keeps_penalty=True)
            found, remark = search(other) if choice is None else (other.again(choice), note)
            if found is not None and goal.allows(found.error):
                trial, choice, note = other, found, remark
        values = basis.values
    if note is not None:
        warnings.warn(note, stacklevel=2)
    measures = goal.measures(choice.error if choice else baseline.error, system_dtype(model))
    if choice is None:
        code = jnp.int32(Status.TOLERANCE_MISSED)
        return Reduction(original, code, values, bound=None, _coordinates=None, **measures)

    if network is not None and trial.needs_lift:
        trial = trial.lifting(choice.coordinates)
    reduced, code = _finish(model, choice, trial)
    report(status := Status(int(code)), estimator)
    if not goal.allows(choice.error):
        status = Status.TOLERANCE_MISSED
        warnings.warn(
            f"With {choice.size} {goal.describe(choice.error)}, beyond {goal.limit}. "
            "Raise the sizes, or leave them None to search.",
            stacklevel=2,
        )
    code, maps = jnp.int32(status), choice.coordinates
    return Reduction(reduced, code, values, bound=choice.bound, _coordinates=maps, **measures)


def _search(
    basis: Basis,
    builder: NetworkBuilder | None,
    network: ESN | None,
    goal: Goal,
    states: int | None,
    neurons: int | None,
    trial: Trial,
) -> tuple[Choice | None, str | None]:
    """The winner among projections and networks, if any, and what the user must be warned of."""
    with tqdm(desc="Reducing", unit=" candidates", disable=None, leave=False) as progress:
        search = Search(trial, basis, builder, goal, progress)
        winner = choose_size(search, len(basis.mean), basis.order, network, states, neurons)
    if winner is None:
        best = search.closest()
        hint = (
            f" For the closest, of {describe(best)}, {goal.describe(best.error)}." if best else ""
        )
        return None, (
            f"No smaller model stays within {goal.limit}, so the original is returned.{hint} "
            "Raise `tolerance`, or give both `states` and `neurons`."
        )
    note = None
    if network is None:
        note = (
            "The reduced model has fewer states but is no faster, since each step still evaluates "
            "the original: neurons are selected only for an ESN with one leak."
        )
    elif winner.neurons is None and winner.states and neurons is None:
        note = (
            "The reduced model has fewer states but is no faster: no network of fewer neurons "
            "met the tolerance."
        )
    coordinates = search.coordinates(winner)
    return Choice(
        winner.reservoir, trial.readout, describe(winner), winner.error, coordinates
    ), note


def _finish(model: AbstractSystem, choice: Choice, trial: Trial) -> tuple[AbstractSystem, Array]:
    """The reduced reservoir in the original's place, with its readout fitted on all rows."""
    success, reservoir = jnp.int32(Status.SUCCESS), choice.reservoir
    if not isinstance(model, Model):
        return reservoir, success
    if trial.estimator is None:
        readout = trial.reading(reservoir, choice.readout)
        assert readout is not None
        return model._around(reservoir, readout), success
    readout, status = trial.refit(reservoir)
    return model._around(reservoir, readout, status), status


def _as_network(system: AbstractSystem) -> ESN | None:
    """`system`, if neurons can be chosen from it."""
    # A subclass may take another step. Several leaks do not commute with a change of basis.
    if type(system) is not ESN or system.leak.ndim:
        return None
    require_memory(
        8 * system.size * system.state_size,
        f"Choosing among {system.size:,} neurons, with their weights as a dense matrix,",
        "lower the reservoir's `size`, or use `balanced_projection`",
    )
    return system


def _with_readout(network: AbstractSystem) -> Model:
    """A bare network as a model: once it is reduced, a readout must give its outputs back."""
    dtype, inputs, size = system_dtype(network), network.input_size, network.output_size
    scaling = Scaling(jnp.zeros(inputs, dtype), jnp.ones(inputs, dtype))
    penalty = Ridge().penalty.astype(dtype)
    identity = LinearReadout(jnp.eye(size, dtype=dtype), jnp.zeros(size, dtype), penalty)
    return Model(scaling, network, identity, jnp.int32(Status.SUCCESS))
