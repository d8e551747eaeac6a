"""Reduction to the smallest system that does the same job on held-out data."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from .._checks import as_key, as_nonnegative, as_size, require_host, warn
from .._memory import require_memory
from .._padding import to_device
from .._status import Status
from ..analysis import is_exact, reservoir_of
from ..core import (
    AbstractSystem,
    LinearReadout,
    as_built_in,
    as_scaling,
    as_share,
    check_closable,
    check_solvable,
    is_pair,
    run_outputs,
    system_dtype,
)
from ..families import ESN, Model, check_working, exact_form, linear_form
from ..linalg import DENSE_SIZE
from ..readouts import AbstractEstimator, Ridge
from ..training import report
from ._balance import require_room
from ._basis import Basis
from ._canonical import balance_fully
from ._cores import CoreBuilder
from ._data import check_forecasts, split_data
from ._estimator import choose_estimator, settle_penalty
from ._exact import choose_truncation
from ._goal import PERFECT, Goal, check_baseline
from ._log import Log, cost_of
from ._neurons import NetworkBuilder
from ._projection import as_part
from ._restarts import forgetting_time
from ._result import Reduction, Series
from ._sizes import choose_reservoir
from ._validator import Validator


def reduce(
    model: AbstractSystem,
    inputs: Series,
    targets: Series | None = None,
    *,
    tolerance: ArrayLike = 0.01,
    states: int | None = None,
    neurons: int | None = None,
    horizon: int | None = None,
    washout: int = 0,
    validation: float | tuple[Series, Series | None] = 0.2,
    readout: AbstractEstimator | None = None,
    key: PRNGKeyArray | None = None,
) -> Reduction:
    """Shrink a model to few states and, if its reservoir is an ESN with one leak, few neurons.

    Each candidate runs freely on the validation rows, and passes if each output's NRMSE there is at
    most the baseline plus `tolerance`. The baseline is the original reservoir with a readout fitted
    on the rows that the candidates get, or zero without targets. Networks from several starts race,
    and the best is refined on its free run. The winner starts at rest, and its readout is refitted
    on all rows of `inputs`.

    With a `horizon`, a forecaster is judged in closed loop instead. It passes if its mean
    `valid_time`, over 20 starts in the validation rows, is at least 1 - `tolerance` times that of
    the original, again with a refitted readout.

    Args:
        model: Any system that forgets its past. One that is linear or state-affine, such as a
            `DelayLine`, is truncated from its canonical form. Any other that is not such an ESN
            comes back projected, with a warning that it is no faster.
        inputs: One series `(time, channels)`, a stack `(batch, time, channels)`, or a list of
            arrays of unequal length. Each series starts from the initial state.
        targets: The same rows, with NaN where missing; `None` means the model's own outputs, or
            with a `horizon` the next row of `inputs`.
        tolerance: How much NRMSE the reduction may add, or with a `horizon` what share of the
            valid time it may lose.
        states: The size of the reduced state; `None` searches for it.
        neurons: How many neurons a step evaluates, linear ones included; `None` searches for it.
        horizon: Steps forecast from each start; about twice the valid time is enough. Input
            channels beyond the outputs are known, as in `forecast`.
        washout: Steps at the start of each series that drive the model but are not used.
        validation: A share of the rows, in stretches spread through the data, or an
            `(inputs, targets)` pair in any of those forms, which has its own washout.
        readout: The estimator; `None` means ridge with the penalty that `model` was fitted with,
            and without targets at most `Ridge`'s default. A readout that is not linear is kept.
        key: Draws the probes of the outputs, the noise on the sampled states and new weights.

    Returns:
        A `Reduction`. A search that finds nothing smaller returns the original. Given sizes are
        returned whatever their error. Either miss warns, and sets `Status.TOLERANCE_MISSED`.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> wave = np.sin(0.3 * np.arange(300))
        >>> reservoir = jaxrc.ESN(1, 50, key=jax.random.key(0))
        >>> model = jaxrc.fit(reservoir, wave[:-1], wave[1:], washout=50, readout=jaxrc.Ridge(1e-2))
        >>> reduction = jaxrc.reduce(model, wave[:-1], wave[1:], tolerance=0.05, washout=50)
        >>> reduction.model.reservoir.size < 10, bool(reduction.error < 0.06)
        (True, True)
    """
    check_working("model", model)
    check_solvable("model", model)
    settings = tolerance, states, neurons, horizon, readout, key
    require_host("reduce", "`balanced_projection`", model, inputs, targets, validation, settings)
    as_nonnegative("tolerance", tolerance, "float32")
    tolerance, washout = float(np.asarray(tolerance)), as_size("washout", washout, 0)
    if not is_pair(validation):
        as_share(validation)
    if closed := horizon is not None:
        horizon = as_size("horizon", horizon, 2)
        check_closable(model, " Leave `horizon` out.")
        if tolerance >= 1:
            raise ValueError(
                f"`tolerance` is {tolerance:g}, but with `horizon` it is the share of the valid "
                "time that may be lost, below 1; 0.1 allows a tenth."
            )
    original, form = model, exact_form(model)
    if (network := _as_network(reservoir_of(form))) is not None:
        form = _with_readout(network) if network is form else form
    elif model.state_size <= DENSE_SIZE:
        # A model stays one, so that its readout can be fitted again.
        dense = linear_form(form)
        form = dense if isinstance(dense, Model) == isinstance(form, Model) else form
    if states is not None:
        states = as_part("states", states, model.state_size)
    if neurons is not None:
        neurons = (
            as_part("neurons", neurons, network.size) if network else as_size("neurons", neurons)
        )
    imitating = targets is None and not closed
    # A projection keeps the reservoir's outputs, so the readout that made the targets still fits.
    estimator = choose_estimator(form, readout, not imitating or network is not None, imitating)
    exact = is_exact(form) and (estimator is None or estimator.linear)
    # A projection gains nothing from the normal form, whose step may be slower.
    model = form if exact or network is not None else as_built_in(model)
    reservoir = reservoir_of(model)
    balanced = balance_fully(model, "model") if exact else None
    data = split_data(model, inputs, targets, washout, validation, closed, horizon)
    if horizon is not None:
        data.origins(horizon)
        outputs = run_outputs(model, data.given, cut=False)[1]
        check_forecasts("The outputs of `model`", outputs, model, data.given, data.training)
    if network is not None:
        data = data._replace(lead=forgetting_time(model, data.given, washout))
    probe_key, noise_key, readout_key = jax.random.split(as_key(key), 3)
    room = (len(data.targets), max(model.state_size, reservoir.output_size), 8)
    if balanced is None:
        require_room(*room)

    fitted = model.readout if isinstance(model, Model) else None
    validator = Validator(model, data, estimator, fitted, readout_key, horizon)
    baseline = PERFECT
    if not imitating:
        validator = settle_penalty(validator, reservoir) if readout is None else validator
        baseline, fitted, status = validator.examine(reservoir)
        if status != Status.LOW_PRECISION:
            report(status, estimator)
        check_baseline(baseline, horizon)
        if balanced and isinstance(model, Model) and isinstance(fitted, LinearReadout):
            # The model's own readout may have seen the validation rows.
            balanced = balance_fully(model._around(reservoir, fitted))
    goal = Goal(baseline, tolerance, closed)

    with Log(goal) as log:
        count = network.size if network else None
        log.add(
            "original", model.state_size, count, cost_of(reservoir, model.output_size), baseline
        )
        if balanced and (choice := choose_truncation(balanced, validator, goal, states, log)):
            values = balanced.values
            note = neurons and "`neurons` is ignored, since this reservoir has none."
        else:
            require_room(*room)
            basis = Basis(reservoir, fitted, data, network is not None, probe_key)
            seed, values = int(jax.random.bits(noise_key)), basis.values
            builder = network and NetworkBuilder(network, basis, seed)
            cores = builder and CoreBuilder(builder, basis, data, seed)
            problem = basis, builder, cores, network, goal, log, states, neurons
            choice, note = choose_reservoir(*problem, validator)
            missed = choice is None or not goal.allows(choice.score)
            if missed and network is not None and not (imitating or validator.needs_lift):
                # Reduced states have unit variance, where a model's penalty may do nothing.
                other = validator._replace(keeps_penalty=True)
                found, remark = (
                    (other.again(choice), note) if choice else choose_reservoir(*problem, other)
                )
                if found is not None and goal.allows(found.score):
                    validator, choice, note = other, found, remark
    if note:
        warn(note)
    measures = goal.measures(
        choice.score if choice else baseline, model.output_size, system_dtype(model)
    )
    measures |= {"candidates": log.table, "method": choice.method if choice else "original"}
    if choice is None:
        code = jnp.int32(Status.TOLERANCE_MISSED)
        return Reduction(original, code, values, bound=None, _coordinates=None, **measures)

    if network is not None and validator.needs_lift:
        validator = validator.lifting(choice.coordinates)
    reduced, status = validator.finish(choice)
    report(status, estimator)
    if not goal.allows(choice.score):
        status = Status.TOLERANCE_MISSED
        warn(
            f"With {choice.size} {goal.describe(choice.score)}, beyond {goal.limit}. "
            "Raise the sizes, or leave them None to search."
        )
    code, maps = jnp.int32(status), choice.coordinates._replace(like=original.init_state())
    return Reduction(reduced, code, values, bound=choice.bound, _coordinates=maps, **measures)


def _as_network(system: AbstractSystem) -> ESN | None:
    """A `system` in normal form, if neurons can be chosen from it."""
    # Several leaks do not commute with a change of basis.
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
    scaling = as_scaling(np.zeros(inputs), np.ones(inputs), dtype)
    parts = np.eye(size), np.zeros(size), Ridge().penalty
    identity = LinearReadout(*(to_device(part, dtype) for part in parts))
    return Model(scaling, network, identity, jnp.int32(Status.SUCCESS))
