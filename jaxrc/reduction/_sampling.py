"""Samples of a run's states and adjoints, whose second moments are the empirical Gramians."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, Int8, PRNGKeyArray

from .._padding import namespace, padded_size
from .._platform import choices
from .._programs import is_direct, program
from ..analysis import flatten
from ..core import (
    AbstractRecurrence,
    Dataset,
    State,
    WithState,
    run_outputs,
    settle_state,
    sizes,
)
from ..linalg import for_platform, with_transposed_links

_FEWEST_SIGNS = 2**16


class Samples(NamedTuple):
    start: State
    states: Float[Any, "rows+1 state"]
    """Flattened: `start`, and then the state after each row."""
    adjoints: Float[Any, "rows state"]
    """Of the state that each row reads."""


class _Adjoint(AbstractRecurrence):
    """Backpropagation through `system`, as a system that runs over the rows in reverse.

    Its input is the state that a step read, that step's input, and the cotangent of its output.
    """

    system: AbstractRecurrence

    @property
    def input_size(self) -> int:
        return self.output_size + self.system.input_size + self.system.output_size

    @property
    def output_size(self) -> int:
        return sizes(self.system).states

    def init_state(self) -> Float[Array, " state"]:
        return jnp.zeros(self.output_size, sizes(self.system).dtype)

    def step(self, state: Float[Array, " state"], u: Array) -> tuple[Array, Array]:
        x, u, sign = jnp.split(u, [len(state), len(state) + self.system.input_size])
        step = flatten(self.system, self.system.init_state(), u)[1]
        (_, y), pullback = jax.vjp(lambda x: step(x, u), x)
        (adjoint,) = pullback((state.astype(x.dtype), sign.astype(y.dtype)))
        return adjoint, adjoint


def sample_run(system: AbstractRecurrence, data: Dataset, key: PRNGKeyArray) -> Samples:
    """Run every series of `data` forwards, and then its adjoint backwards from zero.

    The adjoints are the gradients of the outputs summed with random signs. Cross terms vanish
    on average, so their second moment is the observability Gramian along the run.
    """
    start, first = _start(system, data.inputs[0])
    after = run_outputs(WithState(system), data, cut=False)[1][:, system.output_size :]
    xp = namespace(first, after, key)
    states = xp.concatenate([xp.asarray(first)[None], after])
    del after
    count = len(data.inputs) * system.output_size
    # A longer draw begins with the same signs, so one program serves every length.
    drawn = _signs(key, padded_size(count, _FEWEST_SIGNS) if is_direct() else count)
    signs = xp.asarray(drawn)[:count].reshape(len(data.inputs), -1)
    rows = xp.concatenate([states[preceding(data)], data.inputs, signs], 1)
    # Backwards, a series begins where the next one did; only positions of zero matter.
    later = None if data.position is None else xp.roll(xp.asarray(data.position), -1)[::-1]
    backwards = Dataset(rows[::-1], position=later)
    adjoint = _Adjoint(_with_tables(system) if choices().transposed_links else system)
    return Samples(start, states, run_outputs(adjoint, backwards, cut=False)[1][::-1])


def preceding(data: Dataset) -> Int[Any, " rows"]:
    """Which state each row reads, among the initial one and those after each row."""
    return namespace(data.position).where(data.positions == 0, 0, np.arange(len(data.inputs)))


@program
def _start(system: AbstractRecurrence, u: Float[Array, " inputs"]) -> tuple[State, Array]:
    start = settle_state(system, system.init_state(), u)
    return start, ravel_pytree(start)[0].astype(u.dtype)


@program
def _with_tables(system: AbstractRecurrence) -> AbstractRecurrence:
    return with_transposed_links(for_platform(system))


@program
def _signs(key: PRNGKeyArray, count: int) -> Int8[Array, " count"]:
    return jax.random.rademacher(key, (count,), jnp.int8)
