"""A trained model."""

from jaxtyping import Array, Float, Int

from .._status import FAILURES, Status
from ._base import AbstractSystem, State
from ._linear import LinearSystem
from ._static import LinearReadout, Scaling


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

    def _run_whole(self, state: State, inputs: Array) -> tuple[State, Array] | None:
        if type(self.reservoir) is not LinearSystem or type(self.readout) is not LinearReadout:
            return None
        scaled = self.scaling.step((), inputs.T)[1].T
        return self.reservoir._read_by(self.readout)._run_whole(state, scaled)

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        if hasattr(self.reservoir, "input_bound"):
            self.reservoir._warn_beyond_bound(self.scaling.step((), inputs.T)[1].T)

    def _stack_shape(self) -> tuple[int, ...]:
        return self.scaling.shift.shape[:-1]

    def _step_lanes(
        self, state: State, u: Float[Array, "inputs lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        state, x = self.reservoir._step_lanes(state, self.scaling._step_lanes((), u)[1])
        return state, self.readout._step_lanes((), x)[1]


def check_fitted(model: AbstractSystem, name: str = "model") -> None:
    """Raise if `model` comes from a fit that failed under a transformation."""
    if isinstance(model, Model) and int(model.status) in FAILURES:
        raise ValueError(
            f"`{name}` comes from a failed fit or reduction, with status "
            f"{Status(int(model.status)).name}; make that call directly to see why."
        )
