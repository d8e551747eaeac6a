"""Intrinsic plasticity: each neuron learns a gain and a shift before the readout is fitted."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._checks import as_positive, as_scalar, as_size, is_traced
from .._padding import namespace
from .._programs import is_direct, program
from .._status import Status
from ..core import (
    AbstractRecurrence,
    Dataset,
    as_built_in,
    as_unlabelled,
    check_system,
    run_outputs,
    schema_of,
)
from ..families import ESN, assemble_esn, esn_update
from ..linalg import (
    Banded,
    BlockDiagonal,
    Cycle,
    Dense,
    Diagonal,
    FixedDegree,
    Matrix,
    Shift,
    as_dense,
    times,
    wrap,
)
from ._fit import data_fault, scale_inputs


def intrinsic_plasticity(
    network: ESN,
    inputs: Any,
    *,
    mean: Any = None,
    deviation: Any = None,
    learning_rate: Any = 5e-4,
    epochs: int = 1,
    washout: int = 0,
    standardize: bool = True,
) -> ESN:
    """Adapt each neuron so that its activation nears a target distribution on these inputs.

    This is the rule of Schrauwen, Wardermann, Verstraeten, Steil and Stroobandt, "Improving
    reservoirs using intrinsic plasticity". After every row, the gain g and the shift c in
    `activation(g (A x + B u + bias) + c)` descend the Kullback-Leibler divergence from the target:
    a Gaussian for `jnp.tanh`, and an exponential for `jax.nn.sigmoid`. A leak acts after that.

    Args:
        network: An `ESN` with one of those two activations, not reduced.
        inputs: In any form that `fit` takes. Each series starts from the initial state.
        mean: Of the target: in (-1, 1) for tanh, where `None` is 0, and in (0, 1) for the sigmoid,
            where it is 0.2.
        deviation: The Gaussian's standard deviation; `None` is 0.2.
        learning_rate: The size of each step of descent.
        epochs: Passes over the inputs.
        washout: Steps at the start of each series that drive the network but do not adapt it.
        standardize: Whether the network learns on the inputs as `fit` scales them. The scaling is
            not part of the result, so give `fit` the same value.

    Returns:
        An `ESN` with the gains and shifts folded into its weights, which keep their structure. A
        direct call raises if the rule diverges. Under a transformation the weights are then NaN.
    """
    _check_network(network := as_built_in(network))
    dtype, washout = network.bias.dtype, as_size("washout", washout, 0)
    target = _as_target(network, mean, deviation)
    rate, epochs = as_positive("learning_rate", learning_rate, dtype), as_size("epochs", epochs)
    data = as_unlabelled("inputs", inputs, network.input_size, washout, dtype, schema_of(network))
    scaled = scale_inputs(network, data, bool(standardize))[1].inputs
    xp, learning = namespace(scaled, rate), _Plastic(network, *target)
    marks = xp.stack([xp.asarray(rate) * data.weight, xp.asarray(data.positions == 0, dtype)], 1)
    rows, state = Dataset(xp.concatenate([scaled, marks], 1)), _start(learning)

    def epoch(_: Any, state: _Learnt) -> _Learnt:
        return run_outputs(learning, rows, state=state, cut=False)[0]

    if is_direct():
        state = functools.reduce(lambda state, i: epoch(i, state), range(epochs), state)
    else:
        state = lax.fori_loop(0, epochs, epoch, state)
    adapted, sound = _fold_in(network, state[1], state[2], data_fault(data) == Status.SUCCESS)
    if not is_traced(sound) and not sound:
        raise ValueError(
            f"Intrinsic plasticity diverged at a `learning_rate` of {float(rate):g}: a gain fell "
            "to zero or overflowed. Lower the rate, or widen the target."
        )
    return adapted


def _check_network(network: Any) -> None:
    check_system("network", network)
    if type(network) is not ESN or network.E is not None or network.e is not None:
        held = "reduced" if type(network) is ESN else f"a {type(network).__name__}"
        raise TypeError(f"`network` must be an ESN that is not fitted or reduced, but is {held}.")
    if network.activation not in (jnp.tanh, jax.nn.sigmoid):
        name = getattr(network.activation, "__name__", network.activation)
        raise ValueError(
            f"The activation of `network` is {name}, expected jnp.tanh or jax.nn.sigmoid."
        )


def _as_target(network: ESN, mean: Any, deviation: Any) -> tuple[Array, Array | None]:
    """The mean, and the deviation if the target is Gaussian."""
    dtype = network.bias.dtype
    if network.activation is jnp.tanh:
        mean, deviation = 0.0 if mean is None else mean, 0.2 if deviation is None else deviation
        mean = as_scalar("mean", mean, dtype, lambda m: abs(m) < 1, "in (-1, 1) for tanh")
        return mean, as_positive("deviation", deviation, dtype)
    if deviation is not None:
        raise ValueError(
            "`deviation` is given, but a sigmoid's target is exponential, which `mean` alone fixes."
        )
    mean, expected = 0.2 if mean is None else mean, "in (0, 1) for the sigmoid"
    return as_scalar("mean", mean, dtype, lambda m: (m > 0) & (m < 1), expected), None


def _descent(y: Array, mean: Array, deviation: Array | None) -> Array:
    """Minus the divergence's derivative by the shift, at the activations `y`."""
    if deviation is None:
        return 1 - 2 * y - y * (1 - y) / mean
    return -2 * y - (y - mean) * (1 - y**2) / deviation**2


_Learnt = tuple[Float[Array, " states"], Float[Array, " gains"], Float[Array, " shifts"]]


class _Plastic(AbstractRecurrence):
    """The rule as a system without outputs.

    Its inputs end with the row's learning rate, and with whether the row begins a series.
    """

    network: ESN
    mean: Array
    deviation: Array | None

    @property
    def output_size(self) -> int:
        return 0

    @property
    def input_size(self) -> int:
        return self.network.input_size + 2

    def init_state(self) -> _Learnt:
        first = self.network.init_state()
        return first, jnp.ones_like(first), jnp.zeros_like(first)

    def step(self, state: _Learnt, u: Array) -> tuple[_Learnt, Float[Array, " 0"]]:
        (x, gain, shift), rate, network = state, u[-2], self.network
        x = jnp.where(u[-1] > 0, network.init_state(), x)
        net = network.A.mv(x) + wrap(network.B).mv(u[:-2]) + network.bias
        preactivation = gain * net + shift
        descent = _descent(network.activation(preactivation), self.mean, self.deviation)
        gain = gain + rate * (1 / gain + descent * net)
        x = esn_update(x, preactivation, network.leak, network.activation)
        # The divergence is infinite at a gain of zero, so only too long a step can cross it.
        return (x, jnp.where(gain > 0, gain, jnp.nan), shift + rate * descent), u[:0]


_start = program(_Plastic.init_state)


@program
def _fold_in(network: ESN, gain: Array, shift: Array, sound: Any) -> tuple[ESN, Bool[Array, ""]]:
    """The network with the gains and shifts in its weights, and whether they are finite."""
    sound &= jnp.isfinite(gain + shift).all()
    gain = jnp.where(sound, gain, jnp.nan)
    weights = (
        _scale_rows(network.A, gain),
        _scale_rows(network.B, gain),
        gain * network.bias + shift,
    )
    return assemble_esn(*weights, network.leak, network.activation, x0=network.x0), sound


def _scale_rows(matrix: Matrix, gain: Float[Array, " rows"]) -> Any:
    """Each row times its gain. An operator of a kind that is not known here becomes dense."""
    kind = type(matrix)
    if isinstance(matrix, jax.Array):
        return gain[:, None] * matrix
    if kind in (Diagonal, Cycle):
        return times(matrix, gain)
    if kind in (FixedDegree, Banded):
        return times(matrix, gain[None])
    if type(matrix) is Shift:
        return times(matrix, gain[matrix.stride :])
    if type(matrix) is BlockDiagonal:
        return times(matrix, gain.reshape(len(matrix.blocks), -1, 1))
    return Dense(gain[:, None] * as_dense(matrix))
