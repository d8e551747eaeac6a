"""Training data in any accepted form, laid end to end as one timeline."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._checks import as_real, as_washout, check_values, is_traced, shape_series, warn_if_unresolved
from ..systems import AbstractSystem, State
from ..systems._wrapper import AbstractWrapper


class Timeline(NamedTuple):
    inputs: Float[Array, "rows inputs"]
    targets: Float[Array, "rows outputs"]
    position: Int[Array, " rows"] | None
    """Each row's position in its own series; `None` where there is only one series."""


class Restarting(AbstractWrapper):
    """A system that returns to its initial state where an extra, last input channel is set.

    Many series then run as one, which is cut into lanes like any other and needs no padding.
    """

    system: AbstractSystem

    @property
    def input_size(self) -> int:
        return self.system.input_size + 1

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        state = jax.tree.map(lambda a, x: jnp.where(u[-1] > 0, a, x), self.init_state(), state)
        return self.system.step(state, u[:-1])

    def _step_lanes(self, state: State, u: Array) -> tuple[State, Array]:
        def restart(first: Array, x: Array) -> Array:
            flag = jnp.broadcast_to(u[-1] > 0, x.shape)
            return jnp.where(flag, jnp.asarray(first)[..., None], x)

        return self.system._step_lanes(jax.tree.map(restart, self.init_state(), state), u[:-1])

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        self.system._warn_beyond_bound(inputs[:, :-1])


def with_restarts(
    inputs: Float[Array, "rows inputs"], position: Int[Array, " rows"]
) -> Float[Array, "rows inputs+1"]:
    """The inputs of a `Restarting` system."""
    return jnp.concatenate([inputs, (position == 0)[:, None].astype(inputs.dtype)], 1)


def series_lengths(position: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " series"]:
    """The length of each series, from each row's position in its own."""
    return np.diff(np.flatnonzero(np.append(position, 0) == 0))


def as_timeline(
    inputs: Any, targets: Any, input_size: int, washout: int, dtype: np.dtype
) -> Timeline:
    """Check one series, a stack or a list of series, and join them."""
    inputs, targets = as_batch("inputs", inputs), as_batch("targets", targets)
    if len(inputs) != len(targets):
        raise ValueError(
            f"`inputs` holds {len(inputs)} series and `targets` {len(targets)}, expected as many. "
            "A stack is (batch, time, channels), and a ragged batch is a list of arrays."
        )
    # The series of a stack share their shapes, so the first speaks for all.
    distinct = len(inputs) if isinstance(inputs, list) or isinstance(targets, list) else 1
    lengths, output_size = [], None
    for i in range(distinct):
        at = f"[{i}]" if len(inputs) > 1 else ""
        u = shape_series(f"inputs{at}", inputs[i], input_size)
        y = shape_series(f"targets{at}", targets[i], output_size)
        if len(u) != len(y):
            hint = f"; pass `targets{at}.T`" if y.shape[1] == len(u) else ""
            raise ValueError(
                f"`inputs{at}` has {len(u)} rows and `targets{at}` {len(y)}, "
                f"expected as many{hint}."
            )
        as_washout(washout, len(u), f"rows of `inputs{at}`")
        lengths.append(len(u))
        output_size = y.shape[1]
    lengths *= len(inputs) // distinct
    index = np.concatenate([np.arange(n, dtype=np.int32) for n in lengths])
    return Timeline(
        join_series("inputs", inputs, dtype, missing=False),
        join_series("targets", targets, dtype, missing=True),
        jnp.asarray(index) if len(lengths) > 1 else None,
    )


def as_batch(name: str, value: Any) -> Any:
    """A list of series or a stack. Plain nested lists of numbers count as one array."""
    first = value[0] if isinstance(value, list | tuple) and value else None
    if getattr(first, "ndim", 0) > 0 or np.ndim(as_real(name, [] if first is None else first)) > 1:
        batch = [as_real(f"{name}[{i}]", series) for i, series in enumerate(value)]
        if len(batch) > 1 and all(series.shape == (1,) for series in batch):
            raise ValueError(
                f"`{name}` is a list of {len(batch)} arrays of one number, and each would count as "
                f"a series. For one series, pass np.stack({name})."
            )
        return batch
    array = as_real(name, value)
    if array.ndim > 3 or (array.ndim == 3 and not len(array)):
        raise ValueError(
            f"`{name}` has shape {array.shape}, expected (time, channels) or "
            "(batch, time, channels) with at least one series."
        )
    return array if array.ndim == 3 else [array]


def join_series(
    name: str, batch: Any, dtype: np.dtype, *, missing: bool
) -> Float[Array, "rows channels"]:
    """The series of `as_batch` end to end, with their values checked. `missing` allows NaN."""
    traced = is_traced(batch)
    if isinstance(batch, list):
        joined = (jnp if traced else np).concatenate([s.reshape(len(s), -1) for s in batch])
    else:
        joined = batch.reshape(-1, batch.shape[-1])
    if not traced:
        for i, series in enumerate(batch if isinstance(batch, list) else np.asarray(batch)):
            label = f"{name}[{i}]" if len(batch) > 1 else name
            check_values(
                label, np.reshape(np.asarray(series), (len(series), -1)), dtype, missing=missing
            )
        warn_if_unresolved(name, joined, dtype)
    return jnp.asarray(joined, dtype)
