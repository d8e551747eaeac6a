"""Information processing capacity: which functions of past inputs a linear readout can give.

After Dambre, Verstraeten, Schrauwen and Massar, "Information processing capacity of dynamical
systems". One SVD gives an orthonormal basis U of the features over T steps, and a target z has the
share ‖Uᵀz‖² / ‖z‖². Chance alone adds about rank / T to that, which over thousands of targets
outweighs the truth. The paper drops the shares below a threshold, and with them the small true
ones. Here the chance part is measured, by how Uᵀz scatters between blocks of time, and subtracted.
"""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key, as_size, is_traced
from .._memory import require_memory
from .._programs import program
from .._text import record
from ..core import (
    AbstractSystem,
    check_solvable,
    drive,
    system_dtype,
    traits,
)
from ..families import check_working
from ..linalg import matmul
from ._runs import reservoir_of, white_inputs

_BLOCKS = 10
_BATCH = 64
_LEAST_STEPS_PER_FEATURE = 10


class Capacity(NamedTuple):
    """What `processing_capacity` finds. A term is one product of Legendre polynomials."""

    total: Float[Array, ""]
    by_degree: Float[Array, " degrees"]
    """The sums for degree 1, 2 and so on."""
    by_lag: Float[Array, "degrees lags"]
    """The sums by degree, and by the oldest input that a term reads."""
    rank: Int[Array, ""]
    """How many features are linearly independent, which bounds the true total."""
    terms: Float[Array, " terms"]
    """Each term's capacity, from 0 to 1. Sampling error can leave a zero slightly negative."""
    lags: Int[Array, "terms degrees"]
    """The inputs that each term reads, padded with -1. One that is listed k times enters by the
    polynomial of degree k, so [0, 0, 3] is P₂(u_t) P₁(u_{t-3})."""
    channels: Int[Array, "terms degrees"]
    """Their channels, padded alike."""

    __repr__ = record


def processing_capacity(
    system: AbstractSystem,
    lags: Sequence[int],
    *,
    steps: int | None = None,
    washout: int = 200,
    key: PRNGKeyArray | None = None,
) -> Capacity:
    """The share of each product of Legendre polynomials of past inputs that a readout recovers.

    Inputs are independent and uniform within ±1, or within `input_bound`. The readout is linear in
    the outputs of `system`. A model stands for its reservoir.

    Args:
        system: Any system that forgets its past.
        lags: For each degree from 1, how many lags its terms reach over, such as `(40, 15, 8)`.
            Lag 0 is the current input. A 0 leaves that degree out.
        steps: Rows to estimate from. `None` is 50 for each output, and at least 20,000.
        washout: Steps that drive the system before those.
        key: Draws the inputs.
    """
    check_working("system", system)
    check_solvable("system", system)
    reservoir, lags = reservoir_of(system), _as_lags(lags)
    size, itemsize = reservoir.output_size, system_dtype(reservoir).itemsize
    steps = max(50 * size, 20_000) if steps is None else as_size("steps", steps)
    if steps < (least := _LEAST_STEPS_PER_FEATURE * max(size, _BLOCKS)):
        raise ValueError(
            f"`steps` is {steps}, too few to tell capacity from chance with {size} outputs; "
            f"expected at least {least}."
        )
    washout = max(as_size("washout", washout, 0), *lags)
    channels = reservoir.input_size - len(traits(reservoir).raw_channels)
    count = sum(math.comb(reach * channels + d, d + 1) for d, reach in enumerate(lags))
    require_memory(
        (4 * steps * (size + _BATCH) + 2 * washout * size) * itemsize
        + 100 * min(count, 10**24) * len(lags),
        f"Estimating {count:,} capacities from {steps:,} steps of {size:,} outputs",
        "lower `lags` or `steps`, or `washout`",
    )
    result = _capacity(reservoir, lags, steps - steps % _BLOCKS, washout, as_key(key))
    if not is_traced(result.total) and jnp.isnan(result.total):
        raise ValueError("The run of `system` on white inputs holds NaN or infinity: it diverged.")
    return result


def _as_lags(lags: Sequence[int]) -> tuple[int, ...]:
    if isinstance(lags, numbers.Number) or np.ndim(lags) != 1:
        raise TypeError(
            f"`lags` must give a number of lags for each degree, such as (40, 15, 8), "
            f"but is {lags!r}."
        )
    checked = tuple(as_size("lags", reach, 0) for reach in lags)
    if not any(checked):
        raise ValueError(f"`lags` is {lags!r}, which leaves no term; expected one above 0.")
    return checked


def _terms(lags: tuple[int, ...], channels: int) -> Int[np.ndarray, "terms degrees"]:
    """Each term's inputs, numbered by lag and then channel, ascending and padded with -1."""
    return np.array(
        [
            chosen + (-1,) * (len(lags) - degree)
            for degree, reach in enumerate(lags, 1)
            for chosen in itertools.combinations_with_replacement(range(reach * channels), degree)
        ],
        np.int32,
    )


@program
def _capacity(
    system: AbstractSystem, lags: tuple[int, ...], steps: int, washout: int, key: PRNGKeyArray
) -> Capacity:
    inputs, drawn, bound = white_inputs(system, washout + steps, key)
    features = drive(system, system.init_state(), inputs)[1][washout:]
    finite = jnp.isfinite(features).all()
    basis, rank = _basis(jnp.where(finite, features, 0))
    polynomials = _legendre(inputs[:, drawn].T / bound, len(lags))

    listed = _terms(lags, len(drawn))
    used, lag, channel = listed >= 0, np.maximum(listed, 0) // len(drawn), listed % len(drawn)
    # An input that is listed k times has degree k at its first place, and degree 0 at the others.
    first = used & (listed != np.pad(listed, ((0, 0), (1, 0)), constant_values=-1)[:, :-1])
    degrees = first * np.sum(listed[:, :, None] == listed[:, None], 2, dtype=np.int32)

    def factor(degree: Array, channel: Array, lag: Array) -> Float[Array, " steps"]:
        return lax.dynamic_slice(polynomials, (degree, channel, washout - lag), (1, 1, steps))[0, 0]

    def target(term: tuple[Array, ...]) -> Float[Array, " steps"]:
        return math.prod(factor(*(a[i] for a in term)) for i in range(len(lags)))  # pyright: ignore

    blocks = basis.reshape(_BLOCKS, -1, basis.shape[1])
    grams = matmul(blocks.mT, blocks)
    # What the blocks' scatter would show of the chance part, were the target white noise.
    seen = 1 - jnp.sum(grams**2) / jnp.maximum(rank, 1)

    def shares(batch: tuple[Array, ...]) -> Float[Array, " batch"]:
        targets = jax.vmap(target)(batch)
        targets = (targets - targets.mean(1, keepdims=True)).reshape(_BATCH, _BLOCKS, -1)
        parts = matmul(targets.swapaxes(0, 1), blocks)
        whole = parts.sum(0)
        chance = jnp.sum((parts - matmul(whole[None], grams)) ** 2, (0, 2)) / seen
        return (jnp.sum(whole**2, 1) - chance) / jnp.sum(targets**2, (1, 2))

    padding = ((0, -len(listed) % _BATCH), (0, 0))
    batches = tuple(
        np.pad(a, padding, "edge").reshape(-1, _BATCH, len(lags)) for a in (degrees, channel, lag)
    )
    terms = jnp.where(finite, lax.map(shares, batches).ravel()[: len(listed)], jnp.nan)
    by_lag = jnp.zeros((len(lags), max(lags)), terms.dtype)
    by_lag = by_lag.at[used.sum(1) - 1, lag.max(1)].add(terms)
    labels = (jnp.asarray(np.where(used, a, -1), jnp.int32) for a in (lag, drawn[channel]))
    return Capacity(terms.sum(), by_lag.sum(1), by_lag, rank, terms, *labels)


def _basis(features: Float[Array, "steps size"]) -> tuple[Array, Int[Array, ""]]:
    """Orthonormal columns for the centred features, with zeros for what is rounding."""
    # In these units each entry's rounding is at most the precision.
    peaks = lax.stop_gradient(jnp.abs(features).max(0, keepdims=True))
    features = features / jnp.where(peaks > 0, peaks, 1)
    # Subtracting a row first makes a constant column exactly zero.
    features = features - features[-1:]
    basis, values, _ = jnp.linalg.svd(features - features.mean(0)[None], full_matrices=False)
    floor = jnp.finfo(features.dtype).eps * values.max(initial=len(features) ** 0.5)
    kept = values > 10 * floor
    return basis * kept[None], kept.sum()


def _legendre(x: Float[Array, "channels time"], degree: int) -> Float[Array, "_ channels time"]:
    """The polynomials from degree 0, by Bonnet's recurrence."""
    rows = [jnp.ones_like(x), x]
    for n in range(1, degree):
        rows.append(((2 * n + 1) * x * rows[n] - n * rows[n - 1]) / (n + 1))
    return jnp.stack(rows)
