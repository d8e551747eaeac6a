"""The state that measured outputs point to."""

import itertools
import warnings
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int

from .._checks import require_host, shape_series
from .._memory import require_memory
from .._padding import to_device
from .._programs import program
from ..core import (
    AbstractSystem,
    State,
    WithState,
    as_dataset,
    check_inputs,
    deviation,
    scan,
    schema_of,
    system_dtype,
    traits,
)
from ..families import check_working
from ._runs import in_sequence

_SAMPLED_STEPS, _GUESSES, _ITERATIONS = 4096, 128, 20
_SHARES = 0.5 ** np.arange(8)
# Twice the logarithm of a Bayes factor of 150, which is very strong evidence.
_DOUBT = 10


def estimate_state(model: AbstractSystem, inputs: ArrayLike, outputs: ArrayLike) -> State:
    """The state after these rows that best explains the measured outputs, to pass to `run`.

    Gauss-Newton steps find the most probable state before the rows. The prior has the covariance
    of the states that random inputs reach, and is widened if the outputs clearly lie beyond it.
    Each output has its own noise level, which is estimated too. Telling noise from an unusual state
    takes more measured entries than there are states.

    Args:
        model: Any system whose state is of floats.
        inputs: One series `(time, channels)`. A few dozen rows are usually enough.
        outputs: What was measured in the same rows, with NaN in the entries that are missing.

    Examples:
        >>> import numpy as np, jaxrc
        >>> tank = jaxrc.LinearSystem([[0.9]], [[1.0]], [[1.0]])
        >>> state = jaxrc.estimate_state(tank, np.zeros(3), [9.0, 8.1, 7.29])
        >>> round(float(state[0]), 2)
        7.29
    """
    check_working("model", model)
    require_host("estimate_state", "`run` on the inputs", model, inputs, outputs)
    dtype, size = system_dtype(model), model.state_size
    shape_series("outputs", outputs, model.output_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A row that lacks any target")
        data = as_dataset(inputs, outputs, model.input_size, 0, dtype, schema_of(model), "outputs")
    check_inputs(model, data.inputs)
    rows, columns = np.nonzero(~np.isnan(data.targets))
    if not rows.size:
        raise ValueError("`outputs` holds NaN in every row, so it tells nothing of the state.")
    require_memory(
        8 * size * (4 * data.targets.size + 3 * _SAMPLED_STEPS + 4 * size),
        f"Estimating {size:,} states from {len(data.inputs):,} rows",
        "pass fewer rows, or reduce `model` first",
    )
    if not size:
        return model.init_state()
    guesses, factor, spread = _prior(model, data.inputs)
    channels = np.unique(columns, return_inverse=True)[1]

    def misses(starts: Float[np.ndarray, "starts states"]) -> Float[np.ndarray, "starts entries"]:
        predicted = np.asarray(_outputs(model, starts.astype(dtype), data.inputs), np.float64)
        missed = (predicted - data.targets)[:, rows, columns]
        return np.nan_to_num(missed, nan=np.inf).clip(-1e100, 1e100)

    residuals, eps = misses(guesses), float(np.finfo(dtype).eps)
    # An output's unit takes in its noise, which may far exceed what the model makes of it.
    squares = np.median([np.bincount(channels, missed**2) for missed in residuals], 0)
    units = np.sqrt(spread[columns] ** 2 + (squares / np.bincount(channels))[channels])
    best, w = np.sum((residuals / units) ** 2, 1).argmin(), np.zeros(size)
    origin, residual = guesses[best], residuals[best]
    for _ in range(_ITERATIONS):
        slopes = np.asarray(_slopes(model, (origin + factor @ w).astype(dtype), data.inputs))
        jacobian = slopes[rows, columns] @ factor
        if not np.isfinite(jacobian).all():
            raise ValueError("`model` has no finite outputs on these inputs: it diverges on them.")
        target, noises, ridge = _weighted(
            jacobian, jacobian @ w - residual, channels, units, spread[columns], eps
        )
        tried = w + _SHARES[:, None] * (target - w)
        residuals = misses(origin + tried @ factor.T)
        losses = np.sum((residuals / noises) ** 2, 1) + ridge * np.sum(tried**2, 1)
        if not losses.min() < (1 - 1e-6) * (np.sum((residual / noises) ** 2) + ridge * w @ w):
            break
        w, residual = tried[losses.argmin()], residuals[losses.argmin()]
    return _state_after(model, to_device(origin + factor @ w, dtype), data.inputs)


def _prior(model: AbstractSystem, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """States that may be visited, a factor of their covariance, and the outputs' spread there."""
    rng, known, size = np.random.default_rng(0), traits(model), model.state_size
    mean, scale = (
        known.input_moments() if known.input_moments else (inputs.mean(0), deviation(inputs))
    )
    # Levels that are held for anything from a step to hundreds reach both fast and slow states.
    holds = (256 ** rng.random(_SAMPLED_STEPS) ** 2).astype(int)
    levels = np.repeat(np.arange(_SAMPLED_STEPS), holds)[:_SAMPLED_STEPS]
    drawn = mean + scale * rng.uniform(-1.7, 1.7, (_SAMPLED_STEPS, len(mean)))[levels]
    drawn[:, list(known.raw_channels)] = inputs[0, list(known.raw_channels)]
    run = np.asarray(in_sequence(WithState(model), drawn.astype(inputs.dtype))[1], np.float64)
    first = np.asarray(ravel_pytree(model.init_state())[0], np.float64)
    if not np.abs(run).max() < 1e15:
        return np.tile(first, (_GUESSES, 1)), np.eye(size), np.ones(model.output_size)
    y, states = np.split(run, [model.output_size], 1)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
    # A direction that no input reaches may still have been started in.
    factor = directions * np.sqrt(np.maximum(variances, 1e-6 * variances.max() or 1))
    return np.vstack([first, states[:: _SAMPLED_STEPS // _GUESSES][1:]]), factor, deviation(y)


def _weighted(
    design: Float[np.ndarray, "entries states"],
    targets: Float[np.ndarray, " entries"],
    channels: Int[np.ndarray, " entries"],
    units: Float[np.ndarray, " entries"],
    spread: Float[np.ndarray, " entries"],
    eps: float,
) -> tuple[Float[np.ndarray, " states"], Float[np.ndarray, " entries"], float]:
    """`_most_probable` by iterative reweighting: weights, relative noise levels and the ridge."""
    levels, rounds = np.ones(channels.max() + 1), itertools.count(1)
    while True:
        noises = units * np.sqrt(levels)[channels]
        weights, ridge, leverage = _most_probable(
            design / noises[:, None], targets / noises, np.max(spread / noises) ** 2
        )
        # MacKay's update: the squared residuals over the degrees of freedom that the fit leaves.
        free = np.bincount(channels, 1 - leverage).clip(eps)
        found = np.bincount(channels, ((design @ weights - targets) / units) ** 2) / free
        logs = np.log((found / (found.max() or 1)).clip(eps))
        # A level that rests on few degrees of freedom stays near the others.
        logs = (free * logs + np.average(logs, weights=free)) / (free + 1)
        before, levels = levels, np.exp(logs - logs.max())
        if np.allclose(levels, before, rtol=0.05, atol=0) or next(rounds) == _ITERATIONS:
            return weights, noises, ridge


def _most_probable(
    design: Float[np.ndarray, "entries states"],
    targets: Float[np.ndarray, " entries"],
    signal: float,
) -> tuple[Float[np.ndarray, " states"], float, Float[np.ndarray, " entries"]]:
    """A linear model's weights, the ridge with the most evidence, and each entry's leverage.

    The weights are standard normal, and the noise's variance is below `signal`, unless there is
    very strong evidence for a wider prior or for more noise.
    """
    left, values, right = np.linalg.svd(design, full_matrices=False)
    along = left.T @ targets
    beside, spare = np.sum((targets - left @ along) ** 2), len(targets) - len(values)
    top = values[0] ** 2 or 1
    ridges = np.geomspace(np.finfo(float).eps ** 2 * top, 100 * max(top, np.mean(targets**2)), 400)
    totals = values**2 + ridges[:, None]
    misfit = np.sum(along**2 / totals, 1) + (beside / ridges if spare else 0)
    widths = np.stack([np.ones_like(misfit), np.maximum(misfit / len(targets), 1)])
    costs = np.sum(np.log(totals), 1) + spare * np.log(ridges)
    costs = costs + len(targets) * np.log(widths) + misfit / widths
    costs += _DOUBT * (widths > 1) + _DOUBT * (widths * ridges > signal)
    # Where the data cannot tell noise from a wide prior, they are taken to be exact.
    ridge = float(ridges[np.argmax(costs.min(0) < costs.min() + 1e-6)])
    gains = values / (values**2 + ridge)
    return right.T @ (along * gains), ridge, left**2 @ (values * gains)


def _run(
    model: AbstractSystem, start: Float[Array, " states"], inputs: Array
) -> tuple[State, Array]:
    like, unravel = ravel_pytree(model.init_state())
    return scan(model, unravel(start.astype(like.dtype)), inputs)


@program
def _outputs(
    model: AbstractSystem, starts: Any, inputs: Any
) -> Float[Array, "starts time outputs"]:
    return jax.vmap(lambda start: _run(model, start, inputs)[1])(starts)


@program
def _slopes(model: AbstractSystem, start: Any, inputs: Any) -> Float[Array, "time outputs states"]:
    return jax.jacfwd(lambda start: _run(model, start, inputs)[1])(start)


@program
def _state_after(model: AbstractSystem, start: Any, inputs: Any) -> State:
    return _run(model, start, inputs)[0]
