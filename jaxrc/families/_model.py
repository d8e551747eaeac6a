"""A trained model."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from .._checks import as_names, is_traced
from .._status import FAILURES, Status
from ..core import (
    AbstractSystem,
    Count,
    LinearReadout,
    Scaling,
    State,
    Step,
    Traits,
    as_built_in,
    check_inputs,
    check_system,
    network_of,
    run_whole,
    step_lanes,
    step_one,
    traits,
)
from ..kernels import Network
from ..linalg import as_dense, matmul
from ._esn import ESN
from ._linear import LinearSystem, assemble_linear
from ._volterra import VolterraKernel


class Model(AbstractSystem):
    """What `fit` returns: inputs are scaled, drive the reservoir, and its outputs are read out.

    The scaling and the readout have no memory, so a model's state is its reservoir's.
    `status` holds a `Status` code, which is 0 on success. `input_names` and `output_names` come
    from the frames that it was fitted on, or from `with_names`, and are otherwise `None`.
    """

    scaling: Scaling
    reservoir: AbstractSystem
    readout: AbstractSystem
    status: Int[Array, ""]
    input_names: tuple[str, ...] | None = eqx.field(static=True, default=None, kw_only=True)
    output_names: tuple[str, ...] | None = eqx.field(static=True, default=None, kw_only=True)

    def with_names(self, inputs: Iterable[str], outputs: Iterable[str]) -> "Model":
        """The same model, with a name for each input and each output channel.

        The names are saved with the model, and kept by `reduce` and `train`. A frame's or a
        file's columns are found by them, and so are the inputs that a forecast feeds back to.
        """
        return dataclasses.replace(
            self,
            input_names=as_names("inputs", inputs, self.input_size),
            output_names=as_names("outputs", outputs, self.output_size),
        )

    def _around(
        self,
        reservoir: AbstractSystem,
        readout: AbstractSystem | None = None,
        status: Int[Array, ""] | None = None,
    ) -> "Model":
        """A model of the same channels on another reservoir. What is `None` is kept."""
        return Model(
            self.scaling,
            reservoir,
            self.readout if readout is None else readout,
            self.status if status is None else status,
            input_names=self.input_names,
            output_names=self.output_names,
        )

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
        return self._advance(step_one, state, u)

    def _advance(self, step: Step, state: State, u: Array) -> tuple[State, Array]:
        state, x = step(self.reservoir, state, step(self.scaling, (), u)[1])
        return state, step(self.readout, (), x)[1]

    def _traits(self) -> Traits:
        def check(inputs: np.ndarray) -> None:
            check_inputs(self.reservoir, self.scaling.apply(inputs))

        def run_linear(state: State, inputs: Array, count: Count) -> tuple[State, Array] | None:
            system = self._linear()
            return system and run_whole(system, state, self.scaling.apply(inputs), count)

        def moments() -> tuple[np.ndarray, np.ndarray]:
            return np.asarray(self.scaling.shift), np.asarray(self.scaling.scale)

        inner, network = traits(self.reservoir), self.reservoir
        primed = isinstance(network, ESN) and network.x0 is not None and network.E is None
        return Traits(
            stack_shape=self.scaling.shift.shape[:-1],
            names=(self.input_names, self.output_names),
            input_moments=None if primed else moments,
            linear=inner.linear and traits(self.readout).linear,
            raw_channels=inner.raw_channels,
            check_inputs=inner.check_inputs and check,
            rounding_gain=inner.rounding_gain,
            step_lanes=lambda x, u: self._advance(step_lanes, x, u),
            stages=(self.scaling, self.reservoir, self.readout),
            run_whole=run_linear,
            network=inner.network and functools.partial(Model._network, self),
        )

    def _network(self) -> Network | None:
        scaling, readout = as_built_in((self.scaling, self.readout))
        if type(scaling) is not Scaling or type(readout) is not LinearReadout:
            return None
        if (network := network_of(self.reservoir)) is None or not network.is_plain:
            return None
        ends = {"W": readout.weights, "intercept": readout.intercept}
        ends |= {"shift": scaling.shift, "scale": scaling.scale}
        inputs, outputs = (self.input_size,), (self.output_size,)
        shapes = [(self.reservoir.output_size, *outputs), outputs, inputs, inputs]
        fits = self.output_size > 0 and list(map(np.shape, ends.values())) == shapes
        return network.having(**ends, shows_state=False) if fits else None

    def __sub__(self, other: "Model") -> LinearSystem:
        """For two models on linear reservoirs, the system whose output is their difference."""
        pair = [model._unscaled() if isinstance(model, Model) else None for model in (self, other)]
        if pair[0] is None or pair[1] is None:
            return NotImplemented
        return pair[0] - pair[1]

    def _linear(self) -> LinearSystem | None:
        """The reservoir and the readout as one system of the scaled inputs, if both are linear."""
        reservoir, readout = as_built_in((self.reservoir, self.readout))
        if type(reservoir) is not LinearSystem or type(readout) is not LinearReadout:
            return None
        return reservoir._read_by(readout)

    def _unscaled(self) -> LinearSystem | None:
        if (system := self._linear()) is None:
            return None
        B, D = (matrix / self.scaling.scale[None] for matrix in (as_dense(system.B), system.D))
        bias, offset = system._constants()
        bias, offset = bias - matmul(B, self.scaling.shift), offset - matmul(D, self.scaling.shift)
        return assemble_linear(system.A, B, system.C, D, system.reads, bias, offset, system.x0)


def check_fitted(model: AbstractSystem, name: str = "model") -> None:
    """Raise if `model` comes from a fit that failed under a transformation."""
    if isinstance(model, Model) and not is_traced(model.status) and int(model.status) in FAILURES:
        raise ValueError(
            f"`{name}` comes from a failed fit or reduction, with status "
            f"{Status(int(model.status)).name}; make that call directly to see why."
        )


def check_working(name: str, system: Any) -> None:
    """Raise unless `system` is one system that can run, and not the result of a failed fit."""
    check_system(name, system)
    if isinstance(system, VolterraKernel) and not system.output_size:
        raise ValueError(
            f"`{name}` is a VolterraKernel, which has no state or outputs until `fit` gives it "
            "anchors; pass the fitted model."
        )
    check_fitted(system, name)
