"""Output feedback, trained by teacher forcing."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._checks import as_size, is_traced, warn
from .._padding import namespace
from ..core import (
    AbstractSystem,
    AbstractWrapper,
    Dataset,
    FitOptions,
    FitResult,
    Scaling,
    Solve,
    State,
    Step,
    Traits,
    as_scaling,
    assemble,
    check_inputs,
    standard_moments,
    step_lanes,
    step_one,
    system_dtype,
    traits,
)
from ._features import as_one_input
from ._parts import check_part


class Feedback(AbstractWrapper):
    """A reservoir that takes the model's previous output in its first input channels.

    `fit` puts the previous row's true targets there. The model that it returns takes the other
    inputs alone and feeds back its own outputs, scaled as its inputs are. The state is the
    system's, and the scaled output. That is zero at the start of a series, and until it is fitted.

    Args:
        system: Its inputs are the fed-back channels, then at least one of the user's.
        channels: How many are fed back, which is how many the targets have.
    """

    system: AbstractSystem
    scaling: Scaling
    """Of the fed-back channels."""
    readout: AbstractSystem | None
    """The model's readout, which closes the loop."""

    def __init__(self, system: AbstractSystem, channels: int) -> None:
        check_part("system", system, "Feedback")
        channels = as_size("channels", channels)
        if channels >= system.input_size:
            raise ValueError(
                f"`channels` is {channels}, which leaves none of the {system.input_size} inputs of "
                "`system` for the user; build it for `channels` more than the inputs have. For a "
                "model without inputs, use `forecast`."
            )
        if raw := [i for i in traits(system).raw_channels if i < channels]:
            raise ValueError(
                f"`system` reads channel {raw[0]} in the user's units, as for a time step, but its "
                f"first {channels} channels are the fed-back outputs; move that channel after them."
            )
        zeros = jnp.zeros(channels, system_dtype(system))
        self.system, self.scaling, self.readout = system, Scaling(zeros, zeros + 1), None

    @property
    def channels(self) -> int:
        """How many channels are fed back."""
        return self.scaling.input_size

    @property
    def input_size(self) -> int:
        return self.system.input_size - self.channels

    def init_state(self) -> State:
        return self.system.init_state(), jnp.zeros_like(self.scaling.shift)

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " features"]]:
        return self._advance(step_one, state, as_one_input(self, u))

    def _advance(self, step: Step, state: State, u: Array) -> tuple[State, Array]:
        inner, fed = state
        inner, x = step(self.system, inner, jnp.concatenate([fed, u]))
        if self.readout is None:
            return (inner, jnp.zeros_like(fed)), x
        return (inner, step(self.scaling, (), step(self.readout, (), x)[1])[1]), x

    def _traits(self) -> Traits:
        def check(inputs: Float[np.ndarray, "time inputs"]) -> None:
            check_inputs(self.system, np.pad(inputs, ((0, 0), (self.channels, 0))))

        def with_readout(readout: AbstractSystem) -> Feedback:
            return assemble(Feedback, system=self.system, scaling=self.scaling, readout=readout)

        inner = traits(self.system)
        return Traits(
            stack_shape=self.scaling.shift.shape[:-1],
            records=("readout",),
            linear=inner.linear and (self.readout is None or traits(self.readout).linear),
            raw_channels=tuple(i - self.channels for i in inner.raw_channels),
            check_inputs=inner.check_inputs and check,
            rounding_gain=inner.rounding_gain,
            step_lanes=lambda x, u: self._advance(step_lanes, x, u),
            with_readout=with_readout,
        )

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        if (count := data.targets.shape[1]) != self.channels:
            raise ValueError(
                f"`targets` has {count} channels, but the Feedback has `channels={self.channels}`, "
                "expected as many."
            )
        if options.logits:
            raise ValueError(
                "`readout` has the logistic loss, so a Feedback would be fed labels in training, "
                "and logits afterwards. Use another loss, such as that of Ridge, or no Feedback."
            )
        bound = getattr(self, "input_bound", None)
        scaling, fed, true = _teacher_signal(data, options.standardize, bound)
        inputs = namespace(fed, data.inputs).concatenate([fed, data.inputs], 1)
        check_inputs(self.system, inputs)
        forced = data._replace(inputs=inputs).only(true)
        if not is_traced(forced) and 0 < 2 * (kept := forced.used.sum()) < data.used.sum():
            warn(
                "With a Feedback, a row needs the targets of the row before it too, which leaves "
                f"only {kept:,} of the {data.used.sum():,} rows that have targets; fill the gaps."
            )
        system, readout, status = self.system._prepare(forced, options, solve)
        closed = assemble(Feedback, system=system, scaling=scaling, readout=readout)
        return FitResult(closed, readout, status)


def _teacher_signal(
    data: Dataset, standardize: bool, bound: float | None
) -> tuple[Scaling, Float[Any, "rows outputs"], Bool[Any, " rows"]]:
    """The targets' scaling, what is fed back to each row, and the rows that get true targets.

    Through a gap, a channel repeats its last known value.
    """
    xp, (count, channels) = namespace(data.targets, data.position), data.targets.shape
    known, rows = ~xp.isnan(data.targets), np.arange(count)
    targets, moments = xp.where(known, data.targets, 0), (np.zeros(channels), np.ones(channels))
    if standardize:
        # A channel without any target leaves no row to fit, which is the fault to report.
        moments = standard_moments(targets, bound, known | ~known.any(0, keepdims=True))
    scaling = as_scaling(*moments, targets.dtype)
    latest = xp.where(known, rows[:, None], -1)
    latest = np.maximum.accumulate(latest) if xp is np else lax.cummax(latest)
    last = xp.concatenate([xp.full_like(latest[:1], -1), latest[:-1]])
    scaled = scaling.apply(targets)
    fed = namespace(scaled, last).take_along_axis(scaled, xp.maximum(last, 0), 0)
    fed = namespace(fed).where(last >= (rows - data.positions)[:, None], fed, 0)
    return scaling, fed, (data.positions == 0) | (last == rows[:, None] - 1).all(1)
