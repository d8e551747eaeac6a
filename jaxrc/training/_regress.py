"""From a rollout to a readout: accumulate an estimator's statistics, then solve."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from .. import kernels
from .._blas import one_blas_thread
from .._checks import is_traced
from .._padding import namespace
from .._platform import platform
from .._programs import is_direct, program
from .._status import Status
from ..core import (
    AbstractSystem,
    Chunk,
    Dataset,
    rollout,
    rounding_gain,
)
from ..linalg import matmul
from ..readouts import AbstractEstimator

# A factorisation this small takes a millisecond or two, and optimising its program 200.
_SMALL_SUMS = 2**18
_SERIAL_SUMS = 2**21


class Statistics(NamedTuple):
    """What an estimator has gathered from a run."""

    sums: Any
    finite: Bool[Array, ""]
    """Whether every used row was."""
    rounding: Any
    """The reservoir's `rounding_gain`."""


def regress(
    reservoir: AbstractSystem | None,
    data: Dataset,
    estimator: AbstractEstimator,
    key: PRNGKeyArray,
    shared: Callable[[AbstractEstimator], Any] | None = None,
) -> tuple[AbstractSystem, Int[Array, ""]]:
    """A readout from the reservoir's outputs to the targets, and a status. No value is checked.

    Without a reservoir, the inputs are the features themselves.
    `shared` makes a pass over the same rows on several devices, for estimators that merge.
    """
    features = _features(reservoir, data)
    estimator.check(features, data.targets.shape[1], len(data.targets), data.targets.dtype)

    def one_pass(e: AbstractEstimator) -> Any:
        return shared(e) if shared is not None and e.merges else estimate(e, reservoir, data, key)

    estimator = estimator.plan(features, data.weight, one_pass, data.targets.shape[1])
    readout, status = one_pass(estimator)
    fallback = estimator.fallback()
    if fallback is None:
        return readout, status
    if is_traced(status):
        return _retry((readout, status), fallback, reservoir, data, key)
    # Deciding here spares most fits the fallback's compilation.
    return one_pass(fallback) if int(status) == Status.SOLVE_FAILED else (readout, status)


@program
def _retry(first: Any, fallback: AbstractEstimator, *problem: Any) -> Any:
    failed = first[1] == Status.SOLVE_FAILED

    def again() -> Any:
        second = estimate(fallback, *problem)
        return jax.tree.map(lambda a, b: jnp.where(failed, a, b), second, first)

    # One decision for a whole batch, since a batched `cond` would always run both branches.
    return lax.cond(unvmap_any(failed), again, lambda: first)


def estimate(
    estimator: AbstractEstimator, reservoir: AbstractSystem | None, data: Dataset, key: PRNGKeyArray
) -> tuple[Any, Int[Array, ""]]:
    """One pass over the rows, and what `estimator` finishes with."""
    statistics = accumulate(estimator, reservoir, data, key)
    return solve(estimator, statistics, namespace(data.weight).any(data.weight > 0))


def accumulate(
    estimator: AbstractEstimator, reservoir: AbstractSystem | None, data: Dataset, key: PRNGKeyArray
) -> Statistics:
    """The statistics of one run."""
    shapes = _features(reservoir, data), data.targets.shape[1], np.dtype(data.targets.dtype)
    empty = empty_statistics(estimator, reservoir, *shapes, key)
    order = {
        "ordered": estimator.ordered,
        "whole": estimator.holds_rows,
        "sums": estimator.merges,
        "cost": estimator.row_cost(*shapes[:2]),
    }
    return rollout(reservoir, data, Partial(add_chunk, estimator), empty, **order)[1]


def solve(
    estimator: AbstractEstimator, statistics: Statistics, any_rows: Any = True
) -> tuple[Any, Int[Array, ""]]:
    """What `estimator` finishes with, and a status that also covers faults in the rows."""
    numbers = sum(np.size(leaf) for leaf in jax.tree.leaves(statistics.sums))
    quick = (0 if numbers <= _SMALL_SUMS else 2) if estimator.merges else None
    # LAPACK's threads would spin for longer than they save, while the next run needs their cores.
    alone = estimator.merges and numbers <= _SERIAL_SUMS and is_direct() and platform() == "cpu"
    with one_blas_thread(alone):
        solved = program(solve_readout, quick)(estimator, statistics, any_rows)
        return jax.block_until_ready(solved) if alone else solved


def solve_readout(estimator: AbstractEstimator, statistics: Statistics, any_rows: Any) -> Any:
    readout, status = estimator.finish(statistics.sums, statistics.rounding)
    return readout, overall_status(status, statistics.finite, any_rows)


def add_chunk(estimator: AbstractEstimator, statistics: Statistics, chunk: Chunk) -> Statistics:
    """The statistics after one more chunk of a rollout."""
    x, y, weight, index = chunk
    # Half of each row's mean, read in the layout that the estimators read too.
    shares = jnp.full(x.shape[1], 0.5 / max(x.shape[1], 1), x.dtype)
    means = matmul(x, shares) if kernels.is_available() else matmul(shares, x.T)
    finite = statistics.finite & jnp.all(jnp.isfinite(means) | (weight == 0))
    sums = estimator.update(statistics.sums, x.astype(y.dtype), y, weight, index)
    return Statistics(sums, finite, statistics.rounding)


def overall_status(status: Array, finite: Any, any_rows: Any) -> Int[Array, ""]:
    """An estimator's status, unless it was given no rows, or some that were not finite."""
    status = jnp.where(finite, status, Status.NONFINITE_STATES)
    return jnp.where(any_rows, status, Status.NO_ROWS).astype(jnp.int32)


def _features(reservoir: AbstractSystem | None, data: Dataset) -> int:
    return data.inputs.shape[1] if reservoir is None else reservoir.output_size


@functools.partial(program, quick=0)
def empty_statistics(
    estimator: AbstractEstimator,
    reservoir: AbstractSystem | None,
    features: int,
    outputs: int,
    dtype: np.dtype,
    key: PRNGKeyArray,
) -> Statistics:
    """The statistics before any row has been seen."""
    sums = estimator.init(features, outputs, dtype=dtype, key=key)
    rounding = 1.0 if reservoir is None else rounding_gain(reservoir)
    return Statistics(sums, jnp.array(True), jnp.asarray(rounding, dtype))
