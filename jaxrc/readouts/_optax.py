"""Readouts trained by gradient, with an Optax optimiser."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from .._checks import as_size
from .._memory import require_memory
from .._status import Status
from ..core import (
    AbstractSystem,
    LinearReadout,
    ModuleReadout,
    step_lanes,
)
from ..linalg import matmul
from ._held import AbstractHoldingEstimator, Held
from ._loss import Loss, as_loss, at_scale, has_diverged, row_losses, suits


class OptaxReadout(AbstractHoldingEstimator):
    """Minimises the mean loss over the rows by `steps` steps of an optimiser.

    Args:
        optimizer: Any from Optax, such as `optax.adam(1e-2)` or `optax.lbfgs()`.
        loss: As for `Representer`.
        steps: How many updates.
        module: An Equinox module from one row of features to one of outputs, whose floating
            arrays learn. `None` is a linear readout, which starts from zero on centred features.
        batch_size: Rows drawn at random for each update; `None` uses them all.
    """

    optimizer: optax.GradientTransformation
    loss: Loss
    steps: int
    module: Any
    batch_size: int | None
    copies: ClassVar[int] = 3
    advice: ClassVar[str] = (
        "The loss of OptaxReadout diverged; lower the optimiser's learning rate, "
        "or check that `loss` is finite and differentiable on these targets."
    )

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        loss: Any,
        steps: int,
        *,
        module: Any = None,
        batch_size: int | None = None,
    ) -> None:
        if module is not None and not (isinstance(module, eqx.Module) and callable(module)):
            raise TypeError(
                f"`module` must be a callable Equinox module, such as eqx.nn.MLP(...), but is "
                f"{module!r}."
            )
        self.optimizer, self.loss = as_optimizer(optimizer), as_loss(loss)
        self.steps, self.module = as_size("steps", steps), module
        self.batch_size = None if batch_size is None else as_size("batch_size", batch_size)

    @property
    def linear(self) -> bool:
        return self.module is None

    def solve(
        self, rows: Held, rounding: Any, key: PRNGKeyArray
    ) -> tuple[AbstractSystem, Int[Array, ""]]:
        mean, (x, y, weight) = rows.origin().x, rows.filled()
        loss = at_scale(self.loss, y.T, weight > 0)
        if self.module is None:
            x = x - mean[:, None]
            start, fixed = (jnp.zeros((len(y), len(x)), x.dtype), jnp.zeros_like(y[:, 0])), None
        else:
            start, fixed = eqx.partition(self.module, eqx.is_inexact_array)
            start = jax.tree.map(lambda a: a.astype(x.dtype), start)

        def mean_loss(parameters: Any, x: Array, y: Array, weight: Array) -> Array:
            if self.module is None:
                predictions = matmul(parameters[0], x) + parameters[1][:, None]
            else:
                readout = ModuleReadout(eqx.combine(parameters, fixed), len(x), len(y))
                predictions = step_lanes(readout, (), x)[1]
            return jnp.sum(weight * row_losses(loss, predictions, y)) / weight.sum()

        by_row, reached = x.T, jnp.cumsum(weight)

        def step(carry: tuple[Any, Any], count: Array) -> tuple[tuple[Any, Any], None]:
            batch = (x, y, weight)
            if self.batch_size is not None:
                drawn = draw_rows(jax.random.fold_in(key, count), reached, self.batch_size)
                batch = (by_row[drawn].T, y[:, drawn], jnp.ones(self.batch_size, x.dtype))
            return descend(self.optimizer, lambda p: mean_loss(p, *batch), *carry)[:2], None

        carry = (start, self.optimizer.init(start))
        (end, _), _ = lax.scan(step, carry, jnp.arange(self.steps, dtype=jnp.int32))
        first, last = (mean_loss(parameters, x, y, weight) for parameters in (start, end))
        silent = jnp.sum(weight * row_losses(loss, jnp.zeros_like(y), y)) / weight.sum()
        sound = jnp.isfinite(last) & ~has_diverged(jnp.fmax(first, silent), last)
        status = jnp.where(sound, jnp.int32(Status.SUCCESS), Status.SOLVE_FAILED)
        status = jnp.where(suits(self.loss, y), status, Status.INVALID_LABELS)
        if self.module is not None:
            return ModuleReadout(eqx.combine(end, fixed), len(x), len(y)), status
        intercept = end[1] - matmul(end[0], mean)
        return LinearReadout(end[0].T, intercept, jnp.zeros((), x.dtype)), status

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        super().check(features, outputs, rows, dtype)
        batch = self.batch_size or 0
        require_memory(
            4 * self.steps + 2 * batch * (features + outputs) * dtype.itemsize,
            f"Taking {self.steps:,} steps on {batch or rows:,} rows of {features:,} features",
            "lower the `steps` or the `batch_size` of OptaxReadout",
        )
        if self.module is None:
            return
        wanted = f"`module` must map the reservoir's {features} outputs to {outputs} targets"
        try:
            result = eqx.filter_eval_shape(self.module, jax.ShapeDtypeStruct((features,), dtype))
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{wanted}, but a row of that size fails in it: {error}") from error
        if getattr(result, "shape", None) not in ((outputs,), () if outputs == 1 else (outputs,)):
            raise ValueError(f"{wanted}, but gives {result}.")


def as_optimizer(optimizer: Any) -> optax.GradientTransformation:
    """`optimizer`, if it is one."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"`optimizer` must be from Optax, such as optax.adam(1e-3), but is {optimizer!r}."
        )
    return optimizer


def descend(
    optimizer: optax.GradientTransformation,
    objective: Callable[[PyTree], Float[Array, ""]],
    parameters: PyTree,
    state: Any,
) -> tuple[PyTree, Any, Float[Array, ""]]:
    """The parameters and the optimiser's state after one update, and the objective before it."""
    value, gradient = jax.value_and_grad(objective)(parameters)
    updates, after = optax.with_extra_args_support(optimizer).update(
        gradient, state, parameters, value=value, grad=gradient, value_fn=objective
    )
    return optax.apply_updates(parameters, updates), after, value


def draw_rows(key: PRNGKeyArray, reached: Array, count: int) -> Int[Array, " count"]:
    """Rows at random, in proportion to the weights whose running sum is `reached`."""
    share = 1 - jax.random.uniform(key, (count,), jnp.float32)
    return jnp.minimum(jnp.searchsorted(reached, share * reached[-1]), len(reached) - 1)
