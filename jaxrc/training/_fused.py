"""A forecast by the Pallas kernel: which models it holds, and their layout for it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._platform import platform
from ..core import AbstractSystem, LinearReadout, system_dtype
from ..families import ESN, Model
from ..linalg import as_dense, matmul

# A GPU holds a matrix in tiles of 64 by 8 entries, over the registers of 128 threads. Within these
# limits the two matrices take half of a thread's registers.
_NEURON_TILE, _STATE_TILE = 64, 8
_MOST_ENTRIES = 8192
_MOST_NEURONS = 256
_MOST_OUTPUTS = 8
# The steps of one launch. They bound the memory, and fit on a TPU's chip.
_MOST_STEPS = 2048

# Each activation that a kernel can hold, as it is written there.
_ACTIVATIONS = (
    (jnp.tanh, jnp.tanh),
    (jax.nn.sigmoid, lax.logistic),
    (jax.nn.relu, lambda x: jnp.maximum(x, 0)),
    (jax.nn.identity, jax.nn.identity),
)


def _padded_shape(network: ESN) -> tuple[int, int]:
    neurons, states = network.A.shape
    return neurons + -neurons % _NEURON_TILE, states + -states % _STATE_TILE


def _activation(network: ESN) -> Any:
    return next((inside for given, inside in _ACTIVATIONS if given is network.activation), None)


def check_fusable(model: AbstractSystem) -> None:
    """Raise unless the kernel can hold `model`."""
    if type(model) is not Model:
        raise TypeError(
            _refusal("a model from `fit` or `reduce`", f"is of type {type(model).__name__}")
        )
    network, readout = model.reservoir, model.readout
    # A subclass may have another step.
    if type(network) is not ESN or type(readout) is not LinearReadout:
        found = f"holds {type(network).__name__} and {type(readout).__name__}"
        raise TypeError(_refusal("an ESN with a linear readout", found))
    if _activation(network) is None:
        name = getattr(network.activation, "__name__", repr(network.activation))
        wanted = "jnp.tanh, or jax.nn's sigmoid, relu or identity"
        raise ValueError(_refusal(wanted, f"has the activation {name}"))
    neurons, states = _padded_shape(network)
    if neurons > _MOST_NEURONS or neurons * states > _MOST_ENTRIES:
        wanted = "at most 128 neurons with 64 states, 192 with 40, or 256 with 32"
        found = f"has {network.size:,} neurons and {network.output_size:,} states"
        raise ValueError(_refusal(wanted, found, "`reduce` it first, or leave `fused` out"))
    if model.output_size > _MOST_OUTPUTS:
        raise ValueError(_refusal(f"at most {_MOST_OUTPUTS} outputs", f"has {model.output_size}"))
    if platform() != "cpu" and system_dtype(model) != jnp.float32:
        raise TypeError(_refusal("float32 on an accelerator", f"is in {system_dtype(model)}"))


def _refusal(wanted: str, found: str, remedy: str = "leave `fused` out") -> str:
    return f"`fused=True` needs {wanted}, but `model` {found}; {remedy}."


def forecast_in_kernel(
    model: Any, history: Float[Array, "time inputs"], known: Float[Array, "steps known"]
) -> Float[Array, "steps outputs"]:
    """The forecast of a model that `check_fusable` accepts. Not differentiable."""
    from ..kernels.pallas import Weights, run_kernel

    network, scaling, readout = model.reservoir, model.scaling, model.readout
    (neurons, states), outputs, B = _padded_shape(network), model.output_size, as_dense(network.B)

    def pad(array: Array, *shape: int) -> Array:
        widths = [(0, size - used) for size, used in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(history.dtype), widths)

    # Padded states have no leak and padded neurons no weights, so they touch nothing.
    zeros = jnp.zeros(network.output_size, history.dtype)
    offsets = readout.intercept - scaling.shift[:outputs]
    weights = Weights(
        A=pad(network.A.as_matrix(), neurons, states),
        E=pad(jnp.eye(network.size) if network.E is None else network.E.T, neurons, states),
        e=pad(zeros if network.e is None else network.e, states),
        leak=pad(zeros + network.leak, states),
        readout=pad(readout.weights.T, outputs, states),
        offsets=jnp.broadcast_to(offsets.astype(history.dtype)[:, None], (outputs, neurons)),
        gains=pad(B.T[:outputs] / scaling.scale[:outputs, None], outputs, neurons),
    )

    def read(rows: Float[Array, "time states"]) -> Float[Array, "time outputs"]:
        return matmul(rows[:, : network.output_size], readout.weights) + readout.intercept[None]

    def run(start: Array, inputs: Array, closed: bool) -> tuple[Array, Array]:
        """The last state and the outputs. A closed loop is given only the known channels."""
        steps, given = len(inputs), slice(outputs if closed else 0, None)
        launches = -(-steps // _MOST_STEPS)
        length = -(-steps // launches)
        inputs = (inputs - scaling.shift[None, given]) / scaling.scale[None, given]

        def launch(x: Array, block: Array) -> tuple[Array, tuple[Array, Array]]:
            pushes = matmul(block, B.T[given]) + network.bias[None]
            pushes = pad(pushes, length + 1, neurons)
            rows = run_kernel(weights, _activation(network), closed, x, pushes)
            return rows[-1], (rows[(steps - 1) % length], read(rows))

        blocks = pad(inputs, launches * length, inputs.shape[1])
        _, (ends, ys) = lax.scan(launch, start, blocks.reshape(launches, length, inputs.shape[1]))
        return ends[-1], lax.collapse(ys, 0, 2)[:steps]

    state, past = run(pad(network.init_state(), states), history, closed=False)
    return jnp.concatenate([past[-1:], run(state, known, closed=True)[1][:-1]])
