"""A trained model."""

from jaxtyping import Array, Float, Int

from ._base import AbstractSystem, State
from ._static import Scaling


class Model(AbstractSystem):
    """What `fit` returns: inputs are scaled, drive the reservoir, and its outputs are read out.

    The scaling and the readout have no memory, so a model's state is its reservoir's.
    `status` holds a `Status` code, which is 0 on success.
    """

    scaling: Scaling
    reservoir: AbstractSystem
    readout: AbstractSystem
    status: Int[Array, ""]

    @property
    def input_size(self) -> int:
        return self.reservoir.input_size

    @property
    def output_size(self) -> int:
        return self.readout.output_size

    def init_state(self) -> State:
        return self.reservoir.init_state()

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        state, x = self.reservoir.step(state, self.scaling.step((), u)[1])
        return state, self.readout.step((), x)[1]

    def _stack_shape(self) -> tuple[int, ...]:
        return self.scaling.shift.shape[:-1]

    def _step_lanes(
        self, state: State, u: Float[Array, "inputs lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        state, x = self.reservoir._step_lanes(state, self.scaling._step_lanes((), u)[1])
        return state, self.readout._step_lanes((), x)[1]
