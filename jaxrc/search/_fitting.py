"""The readouts of many members, each along a regularisation path, from one run."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from .._checks import as_key
from .._platform import choices
from ..core import (
    AbstractSystem,
    Chunk,
    Dataset,
    FitOptions,
    FitResult,
    LinearReadout,
    Padded,
    Scaling,
    State,
    last_state,
    most_rows,
    rounding_gain,
    scan_padded,
)
from ..families import Model, VolterraKernel
from ..readouts import RegularizationPath, at_value, map_values
from ..training import add_chunk, empty_statistics, fit_readout, regress, solve
from ._members import Chosen, Members

BLOCK_ROWS = 2048
"""The most rows of outputs that a member holds at once."""


class Fitted(NamedTuple):
    readouts: LinearReadout
    """Its arrays are `(members, values, ...)`."""
    status: Int[Array, "members values"]


def fit_members(
    members: Members, chosen: Chosen, training: Padded, paths: RegularizationPath
) -> tuple[State, Fitted]:
    """The state after the last row, and the readouts. `paths` has a row of values per member."""
    first, data, key, values = members[0], training.data, as_key(None), paths.values
    outputs, features, dtype = data.targets.shape[1], first.output_size, data.targets.dtype
    weights = jnp.zeros((*values.shape, features, outputs), dtype)
    readouts = LinearReadout(weights, jnp.zeros((*values.shape, outputs), dtype), values)
    empty = Fitted(readouts, jnp.zeros(values.shape, jnp.int32))

    def path(values: Array) -> RegularizationPath:
        return dataclasses.replace(paths, values=values)

    if isinstance(first, VolterraKernel) or paths.estimator.span:
        fitted = chosen.update(lambda i, _, v: _fit_alone(members[i], data, path(v)), empty, values)
        return last_state(members, training), fitted

    paths = paths.plan(features, data.weight, NotImplemented, outputs)
    start = empty_statistics(paths, None, features, outputs, dtype, key)

    def add(member: Array, statistics: Any, values: Array, chunk: Chunk) -> Any:
        return add_chunk(path(values), statistics, chunk._replace(outputs=chunk.outputs[:, member]))

    def finish(member: Array, statistics: Any, values: Array) -> Fitted:
        rounding = jnp.asarray(rounding_gain(members[member]), dtype)
        return Fitted(*solve(path(values), statistics._replace(rounding=rounding)))

    if members.run_apart:
        size = len(data.inputs) if paths.holds_rows else most_rows(features, dtype.itemsize)

        def alone(member: Array, _: Any, values: Array) -> tuple[State, Fitted]:
            consume = functools.partial(add_chunk, path(values))
            state, statistics = scan_padded(members[member], None, training, size, consume, start)
            return state, finish(member, statistics, values)

        states = jnp.zeros((len(members), features), dtype)
        states, fitted = chosen.update(alone, (states, empty), values)
        return members.joined(states), fitted

    def roll(size: int, consume: Any, carry: Any) -> tuple[State, Any]:
        shape = len(members), features
        return scan_padded(members, None, training, size, consume, carry, shape)

    if paths.holds_rows or len(data.inputs) <= BLOCK_ROWS:
        # One member's sums are held at a time.
        state, chunk = roll(len(data.inputs), lambda _, chunk: chunk, None)
        whole = lambda i, _, v: finish(i, add(i, start, v, chunk), v)  # noqa: E731
        return state, chosen.update(whole, empty, values)

    def consume(statistics: Any, chunk: Chunk) -> Any:
        return chosen.update(lambda i, s, v: add(i, s, v, chunk), statistics, values)

    stacked = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(members), *a.shape)), start)
    state, statistics = roll(BLOCK_ROWS, consume, stacked)
    return state, chosen.update(lambda i, _, s, v: finish(i, s, v), empty, statistics, values)


def _fit_alone(system: AbstractSystem, data: Dataset, path: RegularizationPath) -> Fitted:
    """For a fit that takes more than one pass over the rows."""
    key = as_key(None)
    if not isinstance(system, VolterraKernel):
        return Fitted(*regress(system, data, path, key))  # pyright: ignore[reportArgumentType]

    def fit(value: Array) -> Any:
        # The estimator's own fallback would run for a whole batch if one of its members failed.
        batched = choices().side_by_side and not path.use_qr
        one = (
            dataclasses.replace(path, values=value) if batched else at_value(path.estimator, value)
        )
        return fit_readout(one, system, data, key)[1:]

    return Fitted(*map_values(fit, path.values))


def fit_prepared(
    system: AbstractSystem,
    scaling: Scaling,
    data: Dataset,
    options: FitOptions,
    path: RegularizationPath,
) -> Members:
    """The models that `fit` gives along a path, for a system with a `_prepare` hook of its own.

    The hook is called for each value, under `vmap`. Only what depends on the value is repeated: the
    reservoir runs once, and its sums are taken once.
    """

    def model(_: Any, column: Int[Array, ""]) -> Model:
        def fit(part: AbstractSystem, own: Dataset, key: PRNGKeyArray) -> FitResult:
            stacked = regress(part, own, path, key)
            return FitResult(part, *jax.tree.map(lambda a: a[column], stacked))

        return Model(scaling, *system._prepare(data, options, fit))

    return Members.stack(model, jnp.zeros(1), jnp.arange(len(path.values)))
