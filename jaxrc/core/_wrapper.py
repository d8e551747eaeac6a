"""What a system that holds one other passes on from it."""

import equinox as eqx
from jaxtyping import Array, Float

from ._system import AbstractSystem, State


class AbstractWrapper(AbstractSystem):
    """Takes the inputs of `system`, and so has its sizes, its bound and its time step."""

    system: eqx.AbstractVar[AbstractSystem]

    @property
    def input_size(self) -> int:
        return self.system.input_size

    @property
    def output_size(self) -> int:
        return self.system.output_size

    @property
    def input_bound(self) -> float:
        """That of the system. The attribute is absent if the system declares none."""
        return self.system.input_bound  # pyright: ignore[reportAttributeAccessIssue]

    def init_state(self) -> State:
        return self.system.init_state()

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        self.system._warn_beyond_bound(inputs)

    def _raw_channels(self) -> tuple[int, ...]:
        return self.system._raw_channels()

    def _rounding_gain(self) -> Float[Array, ""] | float:
        return self.system._rounding_gain()
