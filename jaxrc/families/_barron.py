"""A recurrent network followed by random features."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_positive, as_scalar, as_size, warn
from .._memory import require_memory
from ..core import (
    AbstractSystem,
    Count,
    State,
    Step,
    Traits,
    assemble,
    check_system,
    run_chunk,
    step_lanes,
    step_one,
    system_dtype,
    traits,
)
from ..linalg import Diagonal, Shift
from ._esn import Activation
from ._features import Distribution, RandomFeatures, as_one_input, require_feature_memory
from ._feedback import Feedback
from ._linear import LinearSystem, Reads, assemble_linear
from ._noisy import Noisy

_CONTRACTION = 0.8
# At that contraction, older inputs have faded below a millionth.
_MOST_LAGS = 64
# Callers budget memory for a run's outputs, so its states may take only a few times as much.
_MOST_READ_PER_FEATURE = 4


class BarronReservoir(AbstractSystem):
    """A network, and random features of its previous state and the current input:

        x_t = network(x_{t-1}, u_t)
        y_t = activation(weights @ [x_{t-1}, u_t] + bias)

    The default network is a fading delay line, x_t = (u_t, c u_{t-1}, c² u_{t-2}, ...) with c the
    `contraction`. It meets the conditions that `jaxrc.barron.conditions` reports.

    Args:
        input_size: Channels of the input.
        size: Features.
        key: Draws the features.
        states: Of the delay line. `None` means `size`, but at most 64 for each channel.
        contraction: Of the delay line, in (0, 1). `None` means 0.8.
        network: Any system with a state, in place of the delay line. Its outputs are not read.
        activation: The features' nonlinearity. This and the next three are as in `RandomFeatures`.
        distribution: A name, or a function of `(key, shape)`.
        scale: Multiplies the features' weights.
        bias_scale: Multiplies their biases.
        dtype: float32 or float64; `None` follows `network`, or else JAX's default.
    """

    network: AbstractSystem
    features: RandomFeatures
    reads: Reads = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        states: int | None = None,
        contraction: Any = None,
        network: AbstractSystem | None = None,
        activation: Activation = jax.nn.relu,
        distribution: Distribution = "normal",
        scale: Any = 1.0,
        bias_scale: Any = 1.0,
        dtype: DTypeLike | None = None,
    ) -> None:
        input_size, size = as_size("input_size", input_size), as_size("size", size)
        if network is None:
            dtype = as_dtype(dtype)
            states = min(size, _MOST_LAGS * input_size) if states is None else states
            states = as_size("states", states)
            contraction = _CONTRACTION if contraction is None else contraction
            contraction = as_scalar(
                "contraction", contraction, dtype, lambda c: (c > 0) & (c < 1), "in (0, 1)"
            )
            _require_memory(input_size, size, states, dtype, "`size` or `states`, or `input_size`")
            network = _delay_line(input_size, states, contraction)
        elif states is not None or contraction is not None:
            raise ValueError(
                "`states` and `contraction` shape the default delay line, which `network` "
                "replaces; leave them out, or leave out `network`."
            )
        else:
            states, dtype = _check_network(network, input_size, dtype)
        self.network, self.reads = network, "previous"
        self.features = RandomFeatures(
            states + input_size,
            size,
            key=key,
            activation=activation,
            distribution=distribution,
            scale=scale,
            bias_scale=bias_scale,
            dtype=dtype,
        )

    @staticmethod
    def in_ball(
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        lags: int,
        radius: Any = 1.0,
        input_norm: Any = 1.0,
        dtype: DTypeLike | None = None,
    ) -> "BarronReservoir":
        """ReLU features of the current state of a plain delay line, (u_t, ..., u_{t-lags}).

        Each feature's weights are uniform in the ball of `radius`. Its bias is uniform within
        `radius * input_norm` of zero, where `input_norm` is the largest length of an input.
        """
        input_size, size = as_size("input_size", input_size), as_size("size", size)
        states, dtype = input_size * (as_size("lags", lags, 0) + 1), as_dtype(dtype)
        radius = as_positive("radius", radius, dtype)
        reach = radius * as_positive("input_norm", input_norm, dtype)
        reach = as_positive("radius * input_norm", reach, dtype)
        _require_memory(input_size, size, states, dtype, "`size` or `lags`, or `input_size`")
        features = RandomFeatures(
            states, size, key=key, distribution="ball", scale=radius, bias_scale=reach, dtype=dtype
        )
        network = _delay_line(input_size, states, jnp.ones((), dtype))
        return assemble(BarronReservoir, network=network, features=features, reads="current")

    @property
    def input_size(self) -> int:
        return self.network.input_size

    @property
    def output_size(self) -> int:
        return self.features.output_size

    @property
    def input_bound(self) -> float:
        """That of the network. The attribute is absent if the network declares none."""
        return self.network.input_bound  # pyright: ignore[reportAttributeAccessIssue]

    def init_state(self) -> State:
        return self.network.init_state()

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " features"]]:
        return self._advance(step_one, state, as_one_input(self, u))

    def _traits(self) -> Traits:
        inner = traits(self.network)
        return Traits(
            stack_shape=traits(self.features).stack_shape,
            raw_channels=inner.raw_channels,
            check_inputs=inner.check_inputs,
            rounding_gain=inner.rounding_gain,
            step_lanes=lambda x, u: self._advance(step_lanes, x, u),
            run_whole=functools.partial(BarronReservoir._run_in_stages, self),
        )

    def _advance(self, step: Step, state: State, u: Array) -> tuple[State, Array]:
        state, read = step(self._tap(), state, u)
        return state, step(self.features, (), read)[1]

    def _run_in_stages(
        self, state: State, inputs: Array, count: Count
    ) -> tuple[State, Array] | None:
        if self.features.input_size > _MOST_READ_PER_FEATURE * self.output_size:
            return None
        # A delay line's step is a copy, which lanes would only repeat.
        copies = isinstance(getattr(self.network, "A", None), Shift)
        state, read, _ = run_chunk(self._tap(), state, inputs, count, not copies)
        return state, step_lanes(self.features, (), read.T)[1].T

    def _tap(self) -> "_Tap":
        return _Tap(self.network, self.reads, self.features.input_size)


class _Tap(AbstractSystem):
    """The network, with what the features read as its output."""

    network: AbstractSystem
    reads: Reads = eqx.field(static=True)
    output_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def input_size(self) -> int:
        return self.network.input_size

    def init_state(self) -> State:
        return self.network.init_state()

    def step(self, state: State, u: Float[Array, " inputs"]) -> tuple[State, Float[Array, " read"]]:
        return self._read(state, self.network.step(state, u)[0], u)

    def _traits(self) -> Traits:
        return Traits(step_lanes=lambda x, u: self._read(x, step_lanes(self.network, x, u)[0], u))

    def _read(self, before: State, after: State, u: Array) -> tuple[State, Array]:
        lanes = u.shape[1:]
        leaves = jax.tree.leaves((before, u) if self.reads == "previous" else after)
        flat = [jnp.reshape(a, (jnp.size(a) // math.prod(lanes), *lanes)) for a in leaves]
        return after, jnp.concatenate(flat)


@eqx.filter_jit
def _delay_line(input_size: int, states: int, contraction: Float[Array, ""]) -> LinearSystem:
    stride, dtype = min(input_size, states), contraction.dtype
    A = Shift(jnp.full(states - stride, contraction), stride)
    B, C = jnp.eye(states, input_size, dtype=dtype), Diagonal(jnp.ones(states, dtype))
    # A bad traced contraction is NaN, which the start then carries into every output.
    x0 = jnp.full(states, 0 * contraction)
    return assemble_linear(A, B, C, jnp.zeros_like(B), "current", x0=x0)


def _require_memory(input_size: int, size: int, states: int, dtype: Any, options: str) -> None:
    require_feature_memory(size, states + input_size, dtype, options)
    require_memory(
        (2 * input_size + 3) * states * dtype.itemsize,
        f"A delay line of {states:,} states and {input_size:,} inputs",
        f"lower {options}",
    )


def _check_network(network: Any, input_size: int, dtype: DTypeLike | None) -> tuple[int, Any]:
    """The number of states and the precision of a user's network."""
    check_system("network", network)
    if network.input_size != input_size:
        raise ValueError(
            f"`network` takes {network.input_size} channels, but `input_size` is {input_size}."
        )
    states, own = network.state_size, system_dtype(network)
    if not states:
        raise ValueError(
            "`network` has no state for the features to read; for features of the input alone, "
            "use jaxrc.RandomFeatures."
        )
    if dtype is not None and as_dtype(dtype) != own:
        raise ValueError(
            f"`dtype` is {as_dtype(dtype)}, but `network` computes in {own}; leave `dtype` out."
        )
    if isinstance(network, Noisy) or (isinstance(network, Feedback) and network.readout is None):
        kind = type(network).__name__
        warn(
            f"`network` is a {kind}, which has no effect on a fit from inside a BarronReservoir. "
            f"Put it around the whole, as in {kind}(BarronReservoir(...), ...)."
        )
    return states, own
