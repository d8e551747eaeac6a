"""Second-order training of a small model on its free run."""

import warnings
from typing import Any, cast

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from .._checks import as_key, as_size, require_host, warn
from .._progress import progress
from ..core import (
    AbstractSystem,
    Dataset,
    LinearReadout,
    System,
    check_closable,
    deviation,
    loop_order,
    system_dtype,
)
from ..families import ESN, Model, check_working, exact_form
from ..refinement import (
    MOST_WEIGHTS,
    Descent,
    Errors,
    Objective,
    SmallNetwork,
    at_rest,
    rests,
    well_scaled,
)
from ..training import train
from ._data import ReductionData, split_data
from ._restarts import forgetting_time, in_pieces, is_unharmed
from ._result import Series

_FEWEST_FORCED, _WINDOW = 32, 256
# A model that forgets is preferred, unless its error is this many times that of one that does not.
_PRICE = 1.3
# An NRMSE that the tail of an ordinary transient may add to an exact fit.
_SLIGHT = 0.003


def refine(
    model: System,
    inputs: Series,
    targets: Series | None = None,
    *,
    washout: int = 0,
    validation: float | tuple[Series, Series | None] | None = 0.2,
    horizon: int | None = None,
    steps: int = 100,
    key: PRNGKeyArray | None = None,
) -> System:
    """Train every weight of a small model on its free run, by Levenberg-Marquardt steps.

    It minimises the sum of the outputs' NRMSEs, with a slight weight decay. The model keeps its
    states and neurons, and one that starts at rest still does.

    Args:
        model: A model of an `ESN` and a linear readout, such as `reduce` gives. Its matrices
            become dense. One of over 2,500 weights, or any other system, is trained by L-BFGS.
        inputs: One series, a stack or a list of series, as for `fit`.
        targets: The same rows, with NaN where missing; `None` means the next row of `inputs`.
        washout: Steps at the start of each series that drive the model but are not scored.
            A result that has not forgotten its initial state by then is fitted again, or warns.
        validation: A share of the rows, in stretches spread through the data, or an
            `(inputs, targets)` pair. The best model on those is returned, and training stops 30
            steps after the last gain there. `None` fits all rows.
        horizon: For a forecaster, fits closed-loop forecasts of this many steps, each after a
            washout. Input channels beyond the outputs are known, as in `forecast`.
        steps: The most steps.
        key: Draws the sketch of the Jacobian.

    Returns:
        The refined model, or with a warning the given one, if no step has improved on it.

    Examples:
        >>> import jaxrc
        >>> inputs, targets = jaxrc.datasets.narma(600, order=2)
        >>> model = jaxrc.fit(jaxrc.ESN(1, 4, key=None), inputs, targets, washout=20)
        >>> better = jaxrc.refine(model, inputs, targets, washout=20, steps=20)
        >>> errors = [jaxrc.metrics.nrmse(m(inputs)[20:], targets[20:]) for m in (model, better)]
        >>> bool(errors[1] < errors[0] / 5)
        True
    """
    check_working("model", model)
    require_host(
        "refine", "`eqx.filter_grad` in your own loop", model, inputs, targets, validation, key
    )
    washout, steps = as_size("washout", washout, 0), as_size("steps", steps)
    horizon = None if horizon is None else as_size("horizon", horizon, 2)
    if closed := horizon is not None or targets is None:
        check_closable(model, " Pass `targets`, and leave `horizon` out.")
    data = split_data(model, inputs, targets, washout, validation, closed, horizon)
    form, seed = exact_form(model), int(jax.random.bits(as_key(key)))
    if _is_small(form):
        refined = _by_levenberg_marquardt(form, data, washout, horizon, steps, seed)
    else:
        refined = _by_lbfgs(model, data, washout, horizon, steps)
    if refined is None:
        rows = "validation" if data.held_out.any() else "training"
        warn(f"No step lowered the {rows} error, so the given model is returned.")
    return model if refined is None else cast(System, refined)


def _is_small(model: AbstractSystem) -> bool:
    if type(model) is not Model or type(model.readout) is not LinearReadout:
        return False
    if (
        type(network := model.reservoir) is not ESN
        or not 0 < network.A.shape[0] * network.A.shape[1] <= MOST_WEIGHTS
    ):
        return False
    return small_network(model).learning().sum() <= MOST_WEIGHTS


def small_network(model: Any) -> SmallNetwork:
    """That of a model of an `ESN` and a linear readout, on the scaled inputs."""
    readout = np.vstack([model.readout.weights, model.readout.intercept], dtype=np.float64).T
    return SmallNetwork.of(model.reservoir, readout)


def _by_levenberg_marquardt(
    model: Any, data: ReductionData, washout: int, horizon: int | None, steps: int, seed: int
) -> Model | None:
    network = small_network(model)
    resting = rests(network, data.rest)
    if horizon is None:
        objective = data.objective(resting)
    else:
        objective = _closed_objective(model, data, max(washout, _FEWEST_FORCED), horizon)
    network = network.rescaled(-objective.shift / objective.scale, 1 / objective.scale)
    descent = Descent(objective, network, rng := np.random.default_rng(seed))
    if descent.converged:
        raise ValueError("`model` has no finite error on these inputs: it diverges on them.")
    before = np.sqrt(descent.errors.held_out).sum()
    with progress(steps, "Refining", "steps") as bar:
        descent.advance(steps, tick=bar.update)
    best = descent.best
    if horizon is None and best is not network:
        ample = max(washout, int(data.given.lengths.max()) // 10)
        lead = forgetting_time(model, data.given, washout or ample)
        if lead is not None and not _forgets(best, data, objective, lead):
            again = Descent(data._replace(lead=lead).objective(resting, True), network, rng)
            with progress(steps, "Refining with restarts", "steps") as bar:
                again.advance(steps, tick=bar.update)
            if _errors(objective, again.best).score <= _PRICE * descent.score:
                best = again.best
            if not _forgets(best, data, objective, lead := max(lead, ample)):
                warn(
                    f"The refined model still depends on its initial state after {lead} steps, so "
                    "it may fail on a series that begins otherwise. Raise `washout` if the "
                    "system's memory is that long."
                )
    if best is network or np.sqrt((errors := _errors(objective, best)).held_out).sum() > before:
        return None
    if best.leak is None:
        best = well_scaled(best, *objective.visited(errors))
    network, dtype = best.rescaled(objective.shift, objective.scale), system_dtype(model)
    network = at_rest(network, data.rest) if resting else network
    return model._around(network.as_esn(dtype), network.as_readout(model.readout.penalty, dtype))


def _errors(objective: Objective, network: SmallNetwork) -> Errors:
    return objective.errors(network, objective.starts(network))


def _forgets(network: SmallNetwork, data: ReductionData, objective: Objective, lead: int) -> bool:
    """Whether runs that begin only `lead` steps before the rows fit those as well."""
    run, empty = data.runs[0], objective._replace(windows=[], lead=0)
    network = at_rest(network, data.rest) if objective.lead else network
    both = in_pieces(run, np.ones_like(run.used), lead)[0], run
    fitted = (_errors(empty.with_series(own, np.zeros_like(own.used)), network) for own in both)
    restarted, whole = (np.sqrt(errors.fitted) for errors in fitted)
    return is_unharmed(restarted, whole + _SLIGHT)


def _closed_objective(model: Model, data: ReductionData, lead: int, horizon: int) -> Objective:
    objective, outputs = Objective.of(data.targets[data.training]), np.arange(model.output_size)
    fed = np.array(loop_order(model) or outputs)[outputs]
    shift, scale = (
        np.asarray(a, np.float64)[fed] for a in (model.scaling.shift, model.scaling.scale)
    )
    feedback = np.zeros((model.input_size, len(outputs)))
    feedback[fed, outputs] = objective.scale / scale
    objective = objective._replace(feedback=feedback)
    for run, held in data.parts():
        objective = objective.with_forecasts(
            run, held, lead, horizon, (objective.shift - shift) / scale
        )
    if not objective.windows:
        raise ValueError(
            f"No series has room for a forecast of {horizon} steps, the `horizon`, after {lead} "
            "rows that drive the model; lower `horizon` or `washout`."
        )
    return objective


def _by_lbfgs(
    model: AbstractSystem, data: ReductionData, washout: int, horizon: int | None, steps: int
) -> AbstractSystem | None:
    def pair(part: Dataset, chosen: np.ndarray) -> tuple[list[np.ndarray], ...]:
        targets = np.where(chosen[:, None], part.targets, np.nan)
        return tuple(np.split(a, part.starts[1:]) for a in (part.inputs, targets))

    given, held = data.given, data.validation
    weights = (deviation(data.targets[data.training]) ** -2.0).astype(data.targets.dtype)
    # Windows run side by side, but only a washout can bring them to the right state.
    window = max(_WINDOW, 2 * washout, horizon or 1) if washout else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No update lowered")
        trained, _ = train(
            model,
            *pair(given, data.training[: len(given.inputs)]),
            optimizer=optax.lbfgs(),
            steps=steps,
            washout=washout,
            loss=lambda predicted, target: weights * (predicted - target) ** 2,
            window=window,
            horizon=horizon or 1,
            validation=pair(held, held.used) if data.held_out.any() else None,
        )
    pairs = zip(jax.tree.leaves(trained), jax.tree.leaves(model), strict=True)
    return None if all(np.array_equal(*both) for both in pairs) else trained
