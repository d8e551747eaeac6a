"""Training a whole model by gradient."""

import math
import warnings
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from tqdm import tqdm

from .._checks import as_key, as_size, require_host
from .._memory import require_memory
from .._padding import to_device
from .._programs import program
from .._status import Status
from ..core import (
    AbstractSystem,
    Dataset,
    System,
    as_dataset,
    check_closable,
    check_inputs,
    check_one_step,
    fed_first,
    loop_order,
    schema_of,
    system_dtype,
)
from ..families import check_working
from ..readouts import (
    Loss,
    as_loss,
    as_optimizer,
    at_scale,
    descend,
    has_diverged,
    suits,
    warn_if_blunt,
)
from ._fit import report
from ._parameters import Fixed, keep_valid, split
from ._windows import Windows, cut, mean_loss

_VALIDATE_EVERY = 10


def train(
    model: System,
    inputs: Any,
    targets: Any,
    *,
    optimizer: optax.GradientTransformation,
    steps: int,
    washout: int = 0,
    loss: Any = "squared",
    trainable: Callable[[Any], Any] | None = None,
    window: int | None = None,
    batch_size: int | None = None,
    horizon: int = 1,
    validation: Any = None,
    patience: int | None = None,
    key: PRNGKeyArray | None = None,
) -> tuple[System, Float[Array, " steps"]]:
    """Improve a model's weights by back-propagation through time.

    Args:
        model: Any system whose outputs are to match the targets, such as `fit` or `reduce` gives.
        inputs: One series, a stack or a list of series, as for `fit`.
        targets: The same rows. A step whose target holds NaN is left out.
        optimizer: Any from Optax, such as `optax.adam(1e-4)` or `optax.lbfgs()`.
        steps: The most updates.
        washout: Steps at the start of each series and each window that are run but not scored.
        loss: As for `Representer`. Its mean over the scored rows is minimised.
        trainable: Picks the parts that learn, such as `lambda m: m.readout`. `None` is every weight
            and bias, but no scaling and no leak. The zeros of an operator always stay zero.
        window: Cuts the series into windows of this many scored rows, each run from the initial
            state after its own washout. `None` leaves each series whole.
        batch_size: Windows, or whole series, drawn at random for each update; `None` uses all.
        horizon: For a forecaster, how many rows it runs on its own outputs before it is put back on
            the true ones. Known channels, as in `forecast`, stay true.
        validation: A trailing fraction of each series, or an `(inputs, targets)` pair. Its loss is
            measured every ten updates, and the best model is returned, with a warning if that is
            the given one.
        patience: Stops once the validation loss has not improved for this many updates.
        key: Draws the minibatches.

    Returns:
        The trained model, and the training loss before each update that was made.

    Examples:
        >>> import jax, numpy as np, optax, jaxrc
        >>> wave, reservoir = np.sin(0.3 * np.arange(200)), jaxrc.ESN(1, 5, key=jax.random.key(0))
        >>> model = jaxrc.fit(reservoir, wave[:-1], wave[1:], readout=jaxrc.Ridge(1.0))
        >>> _, losses = jaxrc.train(model, wave[:-1], wave[1:], optimizer=optax.lbfgs(), steps=5)
        >>> bool(losses[-1] < losses[0])
        True
    """
    check_working("model", model)
    require_host("train", "`eqx.filter_grad` in your own loop", model, inputs, targets, validation)
    optimizer, loss, key = as_optimizer(optimizer), as_loss(loss), as_key(key)
    steps, washout = as_size("steps", steps), as_size("washout", washout, 0)
    horizon = as_size("horizon", horizon)
    window, batch_size, patience = (
        None if size is None else as_size(name, size)
        for name, size in (("window", window), ("batch_size", batch_size), ("patience", patience))
    )
    if patience is not None and validation is None:
        raise ValueError("`patience` needs `validation`, such as validation=0.2.")
    _check_horizon(model, horizon, window)
    data, held = _divide(model, inputs, targets, validation, washout, window, batch_size, horizon)
    parameters, fixed = split(model, trainable)
    if not all(suits(loss, part.targets) for part in (data, held or data)):
        report(Status.INVALID_LABELS, None)
    warn_if_blunt(loss, np.asarray(data.targets)[np.asarray(data.used)])
    loss = at_scale(loss, data.targets, data.used)
    _require_room(model, data, batch_size, horizon)

    state, losses = optimizer.init(parameters), []
    best, least, best_at, value = parameters, math.inf, 0, math.nan
    with tqdm(total=steps, desc="Training", unit=" updates", disable=None, leave=False) as progress:
        # The last round only scores the final parameters.
        for done in range(steps + 1):
            after, state, value = _update(
                parameters,
                state,
                np.int32(done),
                key,
                fixed,
                data,
                optimizer,
                loss,
                horizon,
                batch_size,
            )
            if not math.isfinite(value := float(value)):
                _report_divergence(done)
                break
            if held is None:
                best, least = (parameters, value) if value < least else (best, least)
            elif done % _VALIDATE_EVERY == 0 or done == steps:
                score = float(_score(parameters, fixed, held, loss, horizon))
                if score < least:
                    best, least, best_at = parameters, score, done
                if patience is not None and done - best_at >= patience:
                    break
            if done < steps:
                parameters = after
                losses.append(value)
                validated = "" if held is None else f", best validation {least:.3g}"
                progress.set_postfix_str(f"loss {value:.3g}{validated}", refresh=False)
                progress.update()
    if held is None and math.isfinite(value):
        best = parameters
        if has_diverged(losses[0], value):
            warnings.warn(
                f"Training raised the loss from {losses[0]:.3g} to {value:.3g}. Lower the learning "
                "rate, or give `validation`, which keeps the best model.",
                stacklevel=2,
            )
    if held is not None and best_at == 0 and math.isfinite(value):
        warnings.warn(
            "No update lowered the validation loss, so the given model is returned. A fitted model "
            "is sensitive to small changes; lower the learning rate, or use optax.lbfgs().",
            stacklevel=2,
        )
    return cast(System, fixed.model(best)), to_device(losses, system_dtype(model))


@program
def _update(
    parameters: PyTree,
    state: Any,
    done: np.int32,
    key: PRNGKeyArray,
    fixed: Fixed,
    data: Windows,
    optimizer: optax.GradientTransformation,
    loss: Loss,
    horizon: int,
    batch_size: int | None,
) -> tuple[PyTree, Any, Float[Array, ""]]:
    if batch_size is not None:
        key = jax.random.fold_in(key, done)
        data = data.pick(jax.random.randint(key, (batch_size,), 0, data.count, jnp.int32))
    after, state, value = descend(
        optimizer, lambda p: mean_loss(fixed.model(p), data, loss, horizon), parameters, state
    )
    return keep_valid(after), state, value


@program
def _score(parameters: PyTree, fixed: Fixed, data: Windows, loss: Loss, horizon: int) -> Array:
    return mean_loss(fixed.model(parameters), data, loss, horizon)


def _divide(
    model: AbstractSystem,
    inputs: Any,
    targets: Any,
    validation: Any,
    washout: int,
    window: int | None,
    batch_size: int | None,
    horizon: int,
) -> tuple[Windows, Windows | None]:
    """The windows to train on, and those to validate on."""

    def windows(role: str, data: Dataset) -> Windows:
        if not data.used.any():
            raise ValueError(f"No {role} row has a target and lies past the washout of {washout}.")
        return cut(data, washout, window, batch_size is not None and role == "training")

    schema = schema_of(model).filled(inputs, targets)

    def read(inputs: Any, targets: Any) -> Dataset:
        data = as_dataset(inputs, targets, model.input_size, washout, system_dtype(model), schema)
        if (channels := data.targets.shape[1]) != model.output_size:
            raise ValueError(
                f"`targets` has {channels} channels and `model` {model.output_size} outputs, "
                "expected as many. A bare reservoir needs a readout first; call `fit`."
            )
        check_inputs(model, data.inputs)
        return data

    data = read(inputs, targets)
    if horizon > 1:
        present = ~np.isnan(data.targets).any(1)
        ordered = fed_first(data.inputs, loop_order(model))
        check_one_step("`targets`", data.targets, ordered, present, data.position)
    if batch_size is not None and window is None and data.position is None:
        raise ValueError("`batch_size` needs several series, or a `window` to cut this one by.")
    if validation is None:
        return windows("training", data), None
    parts = data.split(validation, washout, read)
    return windows("training", parts.training), windows("validation", parts.validation)


def _check_horizon(model: AbstractSystem, horizon: int, window: int | None) -> None:
    if horizon > 1:
        check_closable(model, " Leave `horizon` out.")
    if window is not None and horizon > window:
        raise ValueError(f"`horizon` is {horizon}, longer than the `window` of {window} rows.")


def _require_room(
    model: AbstractSystem, data: Windows, batch_size: int | None, horizon: int
) -> None:
    lanes, length = batch_size or len(data.starts), data.length
    kept = max(min(length, 256), 2 * math.isqrt(length)) * 4 * min(horizon, 2) * model.state_size
    numbers = lanes * (kept + 4 * length * (model.input_size + model.output_size))
    require_memory(
        numbers * data.inputs.dtype.itemsize,
        f"A backward pass over {lanes:,} windows of {length:,} steps",
        "set or lower `batch_size`",
    )


def _report_divergence(done: int) -> None:
    if done == 0:
        raise ValueError(
            "The loss of `model` is NaN or infinite before any update. Check that `loss` is finite "
            "on these targets, and that the model does not diverge within `horizon`."
        )
    warnings.warn(
        f"The loss reached NaN or infinity at update {done}, so the best model is returned. "
        "Lower the learning rate or `horizon`, or add optax.clip_by_global_norm to the optimiser.",
        stacklevel=3,
    )
