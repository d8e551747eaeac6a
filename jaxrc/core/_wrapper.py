"""What a system that holds one other passes on from it."""

import equinox as eqx

from ._system import AbstractSystem, State
from ._traits import Traits, traits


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

    def _traits(self) -> Traits:
        inner = traits(self.system)
        return Traits(
            names=inner.names,
            linear=inner.linear,
            raw_channels=inner.raw_channels,
            check_inputs=inner.check_inputs,
            rounding_gain=inner.rounding_gain,
        )
