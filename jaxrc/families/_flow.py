"""A network in continuous time, for rows with irregular time stamps."""

import functools
from types import ModuleType
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import USE_FLOAT64, as_bounded, as_dtype, as_real, as_scalar, as_size, is_traced
from .._extras import needs_extra
from .._platform import choices
from ..core import (
    AbstractSystem,
    Traits,
    assemble,
    batch_first,
    check_inputs,
    run_steps,
    with_derivatives,
)
from ._esn import ESN, Activation
from ._features import as_one_input

_MOST_STEPS = 4096
# In units of the shortest time constant. The error control sees the state alone, and at rest it
# would allow steps on which derivatives are unstable.
_LONGEST_STEP = 0.5
_LONGEST_GAP = 1000


class ContinuousESN(AbstractSystem):
    """An echo state network in continuous time, whose output is its state:

        time_constant dx/dt = -x + activation(A x + B u + bias)

    The last input channel is the gap: the time since the row before. A step holds the row's other
    channels, u, over that gap, and integrates with Diffrax. A gap of zero leaves the state as it
    is. One that is negative, or over 1,000 of the shortest time constant, raises in a direct call
    and gives NaN under a transformation. A solver that misses `tolerance` always gives NaN.
    `network` is the `ESN` that holds the weights.

    Args:
        input_size: Channels of the input, the gap included.
        size: Neurons.
        key: Draws the weights; one key gives the same network in both precisions.
        time_constant: In the units of the gaps; one number, or one for each neuron.
        tolerance: The absolute and relative error that one step of the solver may make.
        dtype: float32 or float64; `None` follows JAX's default.
        **options: Those of `ESN` but `leak`, such as `spectral_radius` and `input_scale`.
    """

    network: ESN
    time_constant: Float[Array, "*states"]
    tolerance: Float[Array, ""]

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        time_constant: Any = 1.0,
        tolerance: Any = 1e-6,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> None:
        if "leak" in options:
            raise TypeError("A ContinuousESN takes no `leak`; `time_constant` has its place.")
        if (input_size := as_size("input_size", input_size)) < 2:
            raise ValueError(
                "`input_size` is 1, expected at least 2: it counts the last channel, which holds "
                "the time since the row before."
            )
        self.network = ESN(input_size - 1, size, key=key, dtype=dtype, **options)
        self.time_constant = _as_time_constant(time_constant, self.network)
        self.tolerance = _as_tolerance(tolerance, dtype)

    @staticmethod
    def from_weights(
        A: Any,
        B: Any,
        bias: Any,
        *,
        time_constant: Any = 1.0,
        tolerance: Any = 1e-6,
        activation: Activation = jnp.tanh,
        dtype: DTypeLike | None = None,
    ) -> "ContinuousESN":
        """A network with weights as for `ESN.from_weights`. `B` has no column for the gap."""
        network = ESN.from_weights(A, B, bias, activation=activation, dtype=dtype)
        return assemble(
            ContinuousESN,
            network=network,
            time_constant=_as_time_constant(time_constant, network),
            tolerance=_as_tolerance(tolerance, dtype),
        )

    @property
    def input_size(self) -> int:
        return self.network.input_size + 1

    @property
    def output_size(self) -> int:
        return self.network.output_size

    def init_state(self) -> Float[Array, " states"]:
        return self.network.init_state()

    def step(
        self, state: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> tuple[Float[Array, " states"], Float[Array, " states"]]:
        dtype = self.tolerance.dtype
        u = as_one_input(self, u).astype(dtype)
        check_inputs(self, u[None])
        state = _advance(self, jnp.asarray(state, dtype), u)
        return state, state

    def _traits(self) -> Traits:
        def lanes_in_turn(state: Array, u: Array) -> tuple[Array, Array]:
            state = lax.map(lambda lane: self.step(*lane)[0], (state.T, u.T)).T
            return state, state

        # Side by side, every lane waits for the longest gap, which costs a CPU more than it gains.
        in_turn = not choices().side_by_side
        return Traits(
            stack_shape=self.tolerance.shape,
            settings=("time_constant",),
            records=("tolerance",),
            raw_channels=(self.input_size - 1,),
            check_inputs=functools.partial(ContinuousESN._check_gaps, self),
            step_lanes=lanes_in_turn if in_turn else None,
            run_whole=functools.partial(run_steps, self) if in_turn else None,
        )

    def _check_gaps(self, inputs: Float[np.ndarray, "time inputs"]) -> None:
        if is_traced(self.time_constant):
            return
        gaps = inputs[:, -1]
        longest = _LONGEST_GAP * np.asarray(self.time_constant).min()
        if (bad := np.flatnonzero((gaps < 0) | (gaps > longest))).size:
            row = bad[0]
            remedy = (
                "sort the rows by time, and pass np.diff(times, prepend=times[0])"
                if gaps[row] < 0
                else "split the series there, clip the gap, or raise `time_constant`"
            )
            raise ValueError(
                f"The last channel of the inputs holds {gaps[row]:g} at row {row}. It is the time "
                f"since the row before, expected from 0 to {longest:g}, which is {_LONGEST_GAP:,} "
                f"of the shortest time constant; {remedy}."
            )


def _diffrax() -> ModuleType:
    with needs_extra("continuous", "diffrax", "A step of a ContinuousESN"):
        import diffrax
    return diffrax


@functools.cache
def _controller() -> Any:
    """One that starts at its longest step. Diffrax checks a `dt0` by a callback to the host."""

    class Controller(_diffrax().PIDController):
        def init(self, terms: Any, t0: Any, t1: Any, y0: Any, _: None, *rest: Any) -> Any:
            return super().init(terms, t0, t1, y0, self.dtmax, *rest)

    return Controller


def _solve(system: ContinuousESN, state: Array, u: Array, adjoint: Any) -> Array:
    """The state after the gap. Time is measured in gaps, so that one of zero is no special case."""
    diffrax, gap = _diffrax(), u[-1]
    shortest = lax.stop_gradient(system.time_constant.min())
    valid = (gap >= 0) & (gap <= _LONGEST_GAP * shortest)
    # NaN would keep the solver, and with it a whole batch, busy up to its last step.
    probe = system.network.step(state, u[:-1])[0] + state + system.tolerance
    valid &= jnp.isfinite(probe).all()
    longest = lax.stop_gradient(jnp.minimum(_LONGEST_STEP * shortest / jnp.abs(gap), 1))

    def slope(_: Any, x: Array, args: Any) -> Array:
        network, u, rate = args
        return rate * (network.step(x, u)[0] - x)

    tolerance = lax.stop_gradient(system.tolerance)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(slope),
        diffrax.Tsit5(scan_kind="bounded"),
        t0=jnp.zeros_like(gap),
        t1=valid.astype(gap.dtype),
        dt0=None,
        y0=state,
        args=(system.network, u[:-1], gap / system.time_constant),
        stepsize_controller=_controller()(tolerance, tolerance, dtmax=longest),
        max_steps=_MOST_STEPS,
        adjoint=adjoint,
        throw=False,
    )
    solved = valid & (solution.result == diffrax.RESULTS.successful)
    return jnp.where(solved, solution.ys[0], jnp.nan)


@eqx.filter_jit
def _advance(system: ContinuousESN, state: Array, u: Array) -> Array:
    """Values come from a plain loop. Derivatives need a slower one, which can be transposed."""

    fast = functools.partial(_solve, adjoint=_diffrax().ForwardMode())
    plain = functools.partial(_solve, adjoint=_diffrax().DirectAdjoint())
    return with_derivatives(batch_first(fast), plain)(system, state, u)


def _as_time_constant(value: Any, network: ESN) -> Float[Array, "*states"]:
    value, dtype = as_real("time_constant", value), network.bias.dtype
    if value.shape not in ((), (network.size,)):
        raise ValueError(
            f"`time_constant` has shape {value.shape}, expected one number or ({network.size},)."
        )
    least = jnp.finfo(dtype).tiny
    return as_bounded("time_constant", value, dtype, lambda t: t >= least, "finite and positive")


def _as_tolerance(value: Any, dtype: DTypeLike | None) -> Float[Array, ""]:
    dtype = as_dtype(dtype)
    least = float(jnp.finfo(dtype).eps)
    expected = f"in [{least:.2g}, 1) in {dtype}"
    expected += f" (for less, {USE_FLOAT64})" if dtype == np.float32 else ""
    return as_scalar("tolerance", value, dtype, lambda t: (t >= least) & (t < 1), expected)
