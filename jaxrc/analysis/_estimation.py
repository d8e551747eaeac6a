"""The state that measured outputs point to."""

from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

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


def estimate_state(model: AbstractSystem, inputs: ArrayLike, outputs: ArrayLike) -> State:
    """The state after these rows that best explains the measured outputs, to pass to `run`.

    Gauss-Newton steps find the most probable state before the rows. The prior has the covariance
    of the states that random inputs reach, and the noise level is the likeliest one.

    Args:
        model: Any system whose state is of floats.
        inputs: One series `(time, channels)`. A few dozen rows are usually enough.
        outputs: What was measured in the same rows, with NaN where missing.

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
    data = as_dataset(inputs, outputs, model.input_size, 0, dtype, schema_of(model), "outputs")
    check_inputs(model, data.inputs)
    if not data.used.any():
        raise ValueError("`outputs` holds NaN in every row, so it tells nothing of the state.")
    require_memory(
        8 * size * (4 * data.targets.size + 3 * _SAMPLED_STEPS + 4 * size),
        f"Estimating {size:,} states from {len(data.inputs):,} rows",
        "pass fewer rows, or reduce `model` first",
    )
    if not size:
        return model.init_state()
    guesses, factor, spread = _prior(model, data.inputs)

    def misses(predicted: Any) -> np.ndarray:
        scaled = ((np.asarray(predicted, np.float64) - data.targets) / spread)[:, data.used]
        return np.nan_to_num(scaled, nan=np.inf).reshape(len(scaled), -1).clip(-1e100, 1e100)

    residuals = misses(_outputs(model, guesses.astype(dtype), data.inputs))
    best, w = np.sum(residuals**2, 1).argmin(), np.zeros(size)
    origin, residual = guesses[best], residuals[best]
    for _ in range(_ITERATIONS):
        slopes = np.asarray(_slopes(model, (origin + factor @ w).astype(dtype), data.inputs))
        jacobian = (slopes / spread[:, None])[data.used].reshape(-1, size) @ factor
        if not np.isfinite(jacobian).all():
            raise ValueError("`model` has no finite outputs on these inputs: it diverges on them.")
        target, noise = _most_probable(jacobian, jacobian @ w - residual, np.finfo(dtype).eps)
        tried = w + _SHARES[:, None] * (target - w)
        residuals = misses(_outputs(model, (origin + tried @ factor.T).astype(dtype), data.inputs))
        losses = np.sum(residuals**2, 1) + noise * np.sum(tried**2, 1)
        if not losses.min() < (1 - 1e-6) * (residual @ residual + noise * w @ w):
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


def _most_probable(design: np.ndarray, targets: np.ndarray, eps: Any) -> tuple[np.ndarray, float]:
    """Standard normal weights of a linear model, and the variance of noise that is likeliest."""
    left, values, right = np.linalg.svd(design, full_matrices=False)
    along = left.T @ targets
    beside, spare = np.sum((targets - left @ along) ** 2), len(targets) - len(values)
    noises = np.geomspace(float(eps) ** 2, 1e2, 100)
    totals = values**2 + noises[:, None]
    costs = np.sum(np.log(totals) + along**2 / totals, 1) + spare * np.log(noises) + beside / noises
    noise = float(noises[costs.argmin()])
    return right.T @ (along * values / (values**2 + noise)), noise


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
