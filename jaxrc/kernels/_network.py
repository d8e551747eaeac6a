"""A network as the CPU kernels take it, its run, and its backward pass."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..linalg import Cycle, Dense, Diagonal, FixedDegree, Matrix
from ._library import call

# `cpu/problem.h` lists these in the same order.
_ACTIVATIONS = (
    jax.nn.identity,
    jnp.tanh,
    jax.nn.sigmoid,
    jax.nn.relu,
    jax.nn.leaky_relu,
    jax.nn.hard_tanh,
    jax.nn.elu,
)
_DIFFERENTIATED = ("B", "bias", "E", "e", "leak", "A", "W", "intercept")
# The backward kernel always computes a vector of lanes, and holds 50 vectors for each neuron.
_FEW_SERIES, _LONG_SERIES, _FEW_WEIGHTS, _MOST_NEURONS = 3, 4096, 2**13, 2**16


class Network(eqx.Module):
    """An `ESN`'s equation on the inputs (u - shift) / scale, read out by y = x W + intercept."""

    B: Float[Array, "neurons inputs"]
    bias: Float[Array, " neurons"]
    E: Float[Array, "states neurons"] | None
    e: Float[Array, " states"] | None
    leak: Float[Array, "*states"]
    indices: Int[Array, "degree neurons"] | None
    A: Float[Array, "degree neurons"] | Float[Array, "neurons states"]
    activation: int = eqx.field(static=True)
    linear: int = eqx.field(static=True)
    """How many of the first neurons have no activation."""
    W: Float[Array, "states outputs"] | None = None
    intercept: Float[Array, " outputs"] | None = None
    shift: Float[Array, " inputs"] | None = None
    scale: Float[Array, " inputs"] | None = None
    restart: Float[Array, " states"] | None = None
    """The state to return to where an extra, last input is set."""
    shows_state: bool = eqx.field(static=True, default=True)
    """Whether the outputs end with the state."""
    closed: bool = eqx.field(static=True, default=False)
    """Whether its first inputs are its last outputs, which its state then holds too."""
    copies: int | None = eqx.field(static=True, default=None)
    """How many closed loops run side by side, along a last axis."""

    def having(self, **fields: Any) -> "Network":
        """The same with other values for these fields."""
        return Network(**vars(self) | fields)

    @property
    def is_plain(self) -> bool:
        """Whether it is a reservoir alone."""
        return self.W is None and self.restart is None

    @property
    def is_model(self) -> bool:
        """Whether it is a reservoir with a readout, in an open loop."""
        return not (self.W is None or self.shows_state or self.closed) and self.restart is None

    def _operands(self) -> tuple[Any, ...]:
        indices = np.zeros(0, np.int32) if self.indices is None else self.indices
        weights = self.B, self.bias, self.E, self.e, self.leak, indices, self.A
        return *weights, self.W, self.intercept, self.shift, self.scale, self.restart

    def _options(self, cut: bool) -> dict[str, Any]:
        return {
            "activation": np.int64(self.activation),
            "linear": np.int64(self.linear),
            "shows_state": self.shows_state,
            "cut": cut,
        }


def as_network(
    A: Matrix,
    B: Matrix,
    bias: Array,
    leak: Array,
    linear: int,
    activation: Callable[[Array], Array],
    E: Array | None,
    e: Array | None,
) -> Network | None:
    """That of an `ESN`'s fields, if the kernels know their kinds and their shapes agree."""
    B, links = B.matrix if type(B) is Dense else B, _links(A)
    known = [i for i, function in enumerate(_ACTIVATIONS) if function is activation]
    arrays = all(eqx.is_array(a) for a in (B, bias, leak, E, e) if a is not None)
    if links is None or not known or not arrays:
        return None
    neurons, states = A.shape
    shapes = (
        B.shape[:-1] == bias.shape == (neurons,),
        leak.shape in ((), (states,)),
        (neurons == states and e is None) if E is None else E.shape == (states, neurons),
        e is None or e.shape == (states,),
        0 <= linear <= neurons,
        links[1].ndim == 2 and links[1].size > 0,
        links[0] is None or links[0].shape == links[1].shape,
    )
    return Network(B, bias, E, e, leak, *links, known[0], linear) if all(shapes) else None  # pyright: ignore[reportArgumentType]


def _links(A: Matrix) -> tuple[Any, Array] | None:
    # By exact type, since a subclass may multiply in another way.
    if type(A) is Dense:
        return None, A.matrix
    if type(A) is FixedDegree:
        return A.indices, A.values
    if type(A) is Cycle or type(A) is Diagonal:
        columns = np.roll(np.arange(A.shape[0], dtype=np.int32), int(type(A) is Cycle))
        return columns[None], A.weights[None]
    return None


def run_network(
    network: Network,
    state: Float[Array, "*batch states"],
    last_output: Float[Array, "*batch outputs"] | None,
    inputs: Float[Array, "*batch time inputs"],
    count: Int[Array, ""] | None,
    cut: bool,
    keeps: bool = True,
) -> tuple[Array, Array, Float[Array, "*batch time outputs"]]:
    """The state and the fed output after `count` rows, and the outputs. Later ones are zero.

    Unless it `keeps` the outputs, they have no channels.
    """
    width = (0 if network.W is None else network.W.shape[1]) + network.shows_state * state.shape[-1]
    shapes = (
        state.shape,
        np.shape([] if last_output is None else last_output),
        (*inputs.shape[:-1], keeps * width),
    )
    rows = np.zeros(0, np.int32) if count is None else count
    arrays = *network._operands(), state, last_output, inputs, rows
    state, last_output, outputs = call("jaxrc_run", shapes, *arrays, **network._options(cut))
    return state, last_output, outputs


def is_worth_pulling_back(network: Network, shape: tuple[int, ...], cut: bool) -> bool:
    """Whether the backward kernel takes this run, on inputs of this shape, and beats the scan."""
    *batch, rows, _ = shape
    filled = math.prod(batch) >= _FEW_SERIES or (cut and rows >= _LONG_SERIES)
    takes = not network.closed and network.restart is None and network.bias.size <= _MOST_NEURONS
    return takes and (filled or network.A.size <= _FEW_WEIGHTS)


def pull_back(
    network: Network,
    state: Float[Array, "*batch states"],
    inputs: Float[Array, "*batch time inputs"],
    cotangents: tuple[Float[Array, "*batch states"], Float[Array, "*batch time outputs"] | None],
    cut: bool,
) -> tuple[list[Array], Array, Array]:
    """The cotangents of `weights_of(network)`, the state and the already scaled inputs."""
    weights = [getattr(network, name) for name in _DIFFERENTIATED]
    shapes = [(0,) if array is None else array.shape for array in (*weights, state, inputs)]
    unscaled = network.having(shift=None, scale=None)._operands()
    arrays = *unscaled, state, None, inputs, np.zeros(0, np.int32), *cotangents
    *found, state, inputs = call("jaxrc_pull_back", shapes, *arrays, **network._options(cut))
    return [a for a, own in zip(found, weights, strict=True) if own is not None], state, inputs


def weights_of(network: Network) -> list[Array]:
    """The arrays whose cotangents `pull_back` gives."""
    return [a for name in _DIFFERENTIATED if (a := getattr(network, name)) is not None]
