"""Parts without weights or memory, which shape what a readout sees."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import as_size
from ..core import AbstractSystem, Traits
from ._features import as_one_input


class Identity(AbstractSystem):
    """`y = u`. In `Concat(reservoir, Identity(input_size))` it passes the inputs to the readout."""

    input_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    def __init__(self, input_size: int) -> None:
        self.input_size = as_size("input_size", input_size)  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def output_size(self) -> int:
        return self.input_size

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, " inputs"]
    ) -> tuple[tuple[()], Float[Array, " inputs"]]:
        return state, as_one_input(self, u)

    def _traits(self) -> Traits:
        return Traits(
            copied_channels=lambda: {i: i for i in range(self.input_size)},
            linear=True,
            step_lanes=lambda x, u: (x, u),
            run_whole=lambda x, inputs, _: (x, inputs),
        )


class Squares(AbstractSystem):
    """The inputs, followed by their squares. Use it as `Chain(reservoir, Squares(size))`.

    Args:
        input_size: Channels of the input.
        alternate: Square channels 1, 3, 5 and so on in place instead, which adds no feature.
    """

    input_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]
    alternate: bool = eqx.field(static=True)

    def __init__(self, input_size: int, *, alternate: bool = False) -> None:
        self.input_size = as_size("input_size", input_size)  # pyright: ignore[reportIncompatibleMethodOverride]
        self.alternate = bool(alternate)

    @property
    def output_size(self) -> int:
        return self.input_size * (1 if self.alternate else 2)

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, " inputs"]
    ) -> tuple[tuple[()], Float[Array, " outputs"]]:
        return state, self._square(as_one_input(self, u), 0)

    def _traits(self) -> Traits:
        return Traits(
            copied_channels=lambda: {i: i for i in range(0, self.input_size, 1 + self.alternate)},
            step_lanes=lambda x, u: (x, self._square(u, 0)),
            run_whole=lambda x, inputs, _: (x, self._square(inputs, 1)),
        )

    def _square(self, u: Array, axis: int) -> Array:
        if not self.alternate:
            return jnp.concatenate([u, u * u], axis)
        odd = np.arange(self.input_size) % 2 == 1
        return jnp.where(odd.reshape([-1 if a == axis else 1 for a in range(u.ndim)]), u * u, u)
