"""State noise during training."""

from typing import Any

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
    Dataset,
    FitOptions,
    FitResult,
    Solve,
    State,
    Traits,
    has_fit_hook,
    sizes,
    step_lanes,
    system_dtype,
    traits,
)
from ._parts import check_part


class Noisy(AbstractWrapper):
    """A system with state noise while a readout is fitted to it, and at no other time.

    Before each training step, `fit` adds independent normal noise, drawn from its `key`, to every
    entry of the state, but not to the targets that a `Feedback` is fed. The model that it returns
    holds `system` alone. As a part of a composition, it adds noise to that part's state.

    Args:
        system: Any system with a state, including a `Feedback` or a `Parallel`.
        scale: The noise's standard deviation.
    """

    system: AbstractSystem
    scale: Float[Array, ""]

    def __init__(self, system: AbstractSystem, scale: Any) -> None:
        check_part("system", system, "Noisy", prepared=True)
        inner: Any = getattr(system, "system") if traits(system).with_readout else system  # noqa: B009
        if not inner.state_size:
            held = "is" if inner is system else "is a Feedback around"
            raise ValueError(
                f"`system` {held} a {type(inner).__name__} without a state for the noise to act "
                "on; add noise to the inputs of `fit` instead."
            )
        self.system, self.scale = system, as_nonnegative("scale", scale, system_dtype(system))

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        return self.system.step(state, u)

    def _traits(self) -> Traits:
        def noise() -> Float[Array, " states"]:
            own = jnp.full(sizes(self).states, self.scale)
            return own if inner.noise is None else jnp.hypot(own, inner.noise())

        inner = traits(self.system)
        plain = inner.noise is not None or not has_fit_hook(self.system)
        return inner._replace(
            stack_shape=self.scale.shape,
            settings=(),
            records=("scale",),
            prepares=True,
            noise=noise if plain else None,
            with_readout=None,
            # A normal form would be fitted without the noise.
            normal_form=None,
        )

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        return self.system._prepare(data, options, solve_with_noise(solve, self.scale))


def solve_with_noise(solve: Solve, scale: Float[Array, ""] | None = None) -> Solve:
    """`solve` with state noise: of one deviation, or else that of the system's `Noisy` parts."""

    def noisy(system: AbstractSystem, data: Dataset, key: PRNGKeyArray) -> FitResult:
        seeded = data._replace(inputs=_with_seeds(data.inputs, key))
        deviation = _noise_of(system) if scale is None else scale
        system = without_noise(system) if scale is None else system
        return solve(_StateNoise(system, deviation), seeded, key)._replace(reservoir=system)

    return noisy


def without_noise(system: Any) -> Any:
    """`system`, in which each `Noisy` has given way to the system that it holds."""

    def bare(part: Any) -> Any:
        return without_noise(part.system) if isinstance(part, Noisy) else part

    return jax.tree.map(bare, system, is_leaf=lambda part: isinstance(part, Noisy))


@program
def _noise_of(system: Any) -> Float[Array, " states"]:
    return traits(system).noise().astype(system_dtype(system))  # pyright: ignore[reportOptionalCall]


class _StateNoise(AbstractWrapper):
    """A system whose last two inputs are the seed of the noise that its state gets first.

    The noise thus belongs to the row, whichever lane, block or device runs it, and is never stored.
    """

    system: AbstractSystem
    scale: Float[Array, "*states"]

    @property
    def input_size(self) -> int:
        return self.system.input_size + 2

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        return self.system.step(self._perturb(state, u[-2:]), u[:-2])

    def _traits(self) -> Traits:
        def lanes(state: State, u: Array) -> tuple[State, Array]:
            return step_lanes(self.system, jax.vmap(self._perturb, -1, -1)(state, u[-2:]), u[:-2])

        return super()._traits()._replace(step_lanes=lanes, linear=False)

    def _perturb(self, state: State, seed: Float[Array, " 2"]) -> State:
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
