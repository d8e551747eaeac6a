"""State noise during training."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from .._checks import as_nonnegative
from .._padding import namespace, padded_size
from .._programs import is_direct, program
from ..core import (
    AbstractSystem,
    AbstractWrapper,
    Count,
    Dataset,
    FitOptions,
    FitResult,
    Groups,
    Solve,
    State,
    system_dtype,
)
from ._compose import check_part
from ._feedback import Feedback


class Noisy(AbstractWrapper):
    """A system whose state is shaken while a readout is fitted to it, and at no other time.

    Before each training step, `fit` adds independent normal noise, drawn from its `key`, to every
    entry of the state, but not to the targets that a `Feedback` hears. The model that it returns
    holds `system` alone.

    Args:
        system: Any system with a state, including a `Feedback` or a `Parallel`.
        scale: The noise's standard deviation.
    """

    system: AbstractSystem
    scale: Float[Array, ""]
    _settings: ClassVar[tuple[str, ...]] = ("scale",)

    def __init__(self, system: AbstractSystem, scale: Any) -> None:
        check_part("system", system, "Noisy", taught=True)
        shaken = system.system if isinstance(system, Feedback) else system
        if not shaken.state_size:
            held = "is" if shaken is system else "is a Feedback around"
            raise ValueError(
                f"`system` {held} a {type(shaken).__name__} without a state for the noise to act "
                "on; add noise to the inputs of `fit` instead."
            )
        self.system, self.scale = system, as_nonnegative("scale", scale, system_dtype(system))

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        return self.system.step(state, u)

    def _step_lanes(self, state: State, u: Array) -> tuple[State, Array]:
        return self.system._step_lanes(state, u)

    def _run_whole(self, state: State, inputs: Array, count: Count) -> tuple[State, Array] | None:
        return self.system._run_whole(state, inputs, count)

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        def solve_with_noise(system: AbstractSystem, data: Dataset, key: PRNGKeyArray) -> FitResult:
            seeded = data._replace(inputs=_with_seeds(data.inputs, key))
            return solve(_StateNoise(system, self.scale), seeded, key)._replace(reservoir=system)

        return self.system._prepare(data, options, solve_with_noise)

    def _groups(self) -> Groups:
        return self.system._groups()

    def _stack_shape(self) -> tuple[int, ...]:
        return self.scale.shape


class _StateNoise(AbstractWrapper):
    """A system whose last two inputs are the seed of the noise that its state gets first.

    The noise thus belongs to the row, whichever lane, block or device runs it, and is never stored.
    """

    system: AbstractSystem
    scale: Float[Array, ""]

    @property
    def input_size(self) -> int:
        return self.system.input_size + 2

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        return self.system.step(self._shake(state, u[-2:]), u[:-2])

    def _step_lanes(self, state: State, u: Array) -> tuple[State, Array]:
        return self.system._step_lanes(jax.vmap(self._shake, -1, -1)(state, u[-2:]), u[:-2])

    def _shake(self, state: State, seed: Float[Array, " 2"]) -> State:
        flat, unravel = ravel_pytree(state)
        key = jax.random.wrap_key_data(seed.astype(jnp.uint32), impl="threefry2x32")
        # One key gives the same noise in both precisions.
        noise = jax.random.normal(key, flat.shape, jnp.float32).astype(flat.dtype)
        return unravel(flat + self.scale.astype(flat.dtype) * noise)


def _with_seeds(
    inputs: Float[Any, "rows inputs"], key: PRNGKeyArray
) -> Float[Any, "rows inputs+2"]:
    rows, width = inputs.shape
    # A row's bits do not depend on how many rows are drawn.
    seeds = _seeds(key, width, padded_size(rows, 8192) if is_direct() else rows)
    xp = namespace(inputs, seeds)
    return xp.concatenate([inputs, xp.asarray(seeds)[:rows].astype(inputs.dtype)], 1)


@program
def _seeds(key: PRNGKeyArray, width: int, rows: int) -> UInt32[Array, "rows 2"]:
    # The width tells one `Noisy` from another around it, and both from the estimator's own draws.
    # float32 holds 24 bits exactly.
    return jax.random.bits(jax.random.fold_in(key, width), (rows, 2), jnp.uint32) >> 8
