"""A forecast by the Pallas kernel: which models it holds, and their layout for it."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .. import _platform
from .._padding import namespace, pad_rows, padded_size, to_device
from .._programs import is_direct, program
from ..core import (
    AbstractSystem,
    LinearReadout,
    assemble,
    batch_first,
    fed_first,
    forecast_after,
    loop_order,
    system_dtype,
    with_derivatives,
)
from ..families import ESN, Model, exact_form, split_activation
from ..linalg import as_dense, matmul

# A GPU holds a matrix in tiles of 64 by 8 entries, over the registers of 128 threads. Within these
# limits the two matrices take half of a thread's registers.
_NEURON_TILE, _STATE_TILE = 64, 8
_MOST_ENTRIES = 8192
_MOST_NEURONS = 256
_MOST_OUTPUTS = 8
# Only a model with more states than neurons exceeds this. It could spill, so the scan runs it.
_MOST_STATES = 64
# The steps of one launch. They bound the memory, and fit on a TPU's chip.
_MOST_STEPS = 2048
# The kernel cannot skip padding, so its ladder of lengths is a fine one.
_PER_DOUBLING = 8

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
    activation = split_activation(network.activation)[1]
    return next((inside for given, inside in _ACTIVATIONS if given is activation), None)


def check_fusable(model: Any) -> None:
    """Raise unless the kernel can hold `model`."""
    form = exact_form(model)
    if type(form) is not Model:
        raise TypeError(
            _refusal("a model from `fit` or `reduce`", f"is of type {type(model).__name__}")
        )
    if type(network := form.reservoir) is not ESN or type(form.readout) is not LinearReadout:
        found = f"holds {type(model.reservoir).__name__} and {type(model.readout).__name__}"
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
    with _platform.on_device_of(model):
        device = _platform.device()
    if device.platform != "cpu" and system_dtype(model) != jnp.float32:
        raise TypeError(_refusal("float32 on an accelerator", f"is in {system_dtype(model)}"))
    capability = getattr(device, "compute_capability", "") if device.platform == "gpu" else ""
    if re.fullmatch(r"[0-8]\.\d+", capability) and jax.__version_info__ < (0, 11):
        raise ValueError(
            f"`fused=True` needs JAX 0.11 or later on a GPU of compute capability {capability}. "
            f"JAX {jax.__version__} uses an instruction that cards below 9.0 lack, and its "
            "compiler would abort the process; upgrade JAX, or leave `fused` out."
        )


def _refusal(wanted: str, found: str, remedy: str = "leave `fused` out") -> str:
    return f"`fused=True` needs {wanted}, but `model` {found}; {remedy}."


def fused_forecast(
    model: AbstractSystem, history: Float[Any, "time inputs"], known: Float[Any, "steps known"]
) -> Float[Array, "steps outputs"]:
    """The forecast of a model that `check_fusable` accepts. Derivatives come from the scan."""
    form: Any = exact_form(model)
    if (order := loop_order(model)) is not None:
        # The kernel feeds the first channels.
        network, scaling = form.reservoir, jax.tree.map(lambda a: fed_first(a, order), form.scaling)
        network = assemble(ESN, **vars(network) | {"B": fed_first(as_dense(network.B), order)})
        form = Model(scaling, network, form.readout, form.status)
        history = fed_first(history, order)
    with _platform.on_device_of(model):
        if form.reservoir.output_size > _MOST_STATES:
            return to_device(forecast_after(form, history, known))
        if not is_direct():
            return _differentiable(form, history, known)
        return to_device(_forecast(form, history, known))


@program
def _differentiable(model: Model, history: Array, known: Array) -> Float[Array, "steps outputs"]:
    return with_derivatives(batch_first(_forecast), forecast_after)(model, history, known)


def _forecast(model: Model, history: Any, known: Any) -> Float[Any, "steps outputs"]:
    def run(start: Array | None, inputs: Any, closed: bool) -> tuple[Array, Any]:
        rows = len(inputs)
        padded = pad_rows(inputs, padded_size(rows, 32, _PER_DOUBLING)) if is_direct() else inputs
        state, outputs = _run(model, start, padded, np.int32(rows), closed)
        return state, namespace(outputs).asarray(outputs)[:rows]

    state, past = run(None, history, False)
    future = run(state, known, True)[1]
    return namespace(past, future).concatenate([past[-1:], future[:-1]])


@program
def _run(
    model: Any, start: Array | None, inputs: Array, count: Int[Any, ""], closed: bool
) -> tuple[Array, Array]:
    """The state after `count` rows, and the outputs. A closed loop gets only the known channels."""
    from ..kernels.pallas import Weights, run_kernel

    network, scaling, readout = model.reservoir, model.scaling, model.readout
    (neurons, states), outputs, B = _padded_shape(network), model.output_size, as_dense(network.B)

    def pad(array: Array, *shape: int) -> Array:
        widths = [(0, size - used) for size, used in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(inputs.dtype), widths)

    # Padded states have no leak and padded neurons no weights, so they touch nothing.
    zeros = jnp.zeros(network.output_size, inputs.dtype)
    offsets = readout.intercept - scaling.shift[:outputs]
    linear = split_activation(network.activation)[0]
    weights = Weights(
        A=pad(network.A.as_matrix(), neurons, states),
        E=pad(jnp.eye(network.size) if network.E is None else network.E.T, neurons, states),
        e=pad(zeros if network.e is None else network.e, states),
        leak=pad(zeros + network.leak, states),
        readout=pad(readout.weights.T, outputs, states),
        offsets=jnp.broadcast_to(offsets.astype(inputs.dtype)[:, None], (outputs, neurons)),
        gains=pad(B.T[:outputs] / scaling.scale[:outputs, None], outputs, neurons),
        linear=pad(jnp.ones(linear), neurons) if linear else None,
    )
    (steps, channels), given = inputs.shape, slice(outputs if closed else 0, None)
    launches = -(-steps // _MOST_STEPS)
    length = -(-steps // launches)

    def launch(x: Array, block: Array) -> tuple[Array, tuple[Array, Array]]:
        drive = pad(matmul(block, B.T[given]) + network.bias[None], length + 1, neurons)
        rows = run_kernel(weights, _activation(network), closed, x, drive)
        ys = matmul(rows[:, : network.output_size], readout.weights) + readout.intercept[None]
        return rows[-1], (rows[(count - 1) % length], ys)

    scaled = (inputs - scaling.shift[None, given]) / scaling.scale[None, given]
    blocks = pad(scaled, launches * length, channels).reshape(launches, length, channels)
    start = pad(network.init_state(), states) if start is None else start
    _, (ends, ys) = lax.scan(launch, start, blocks)
    return ends[(count - 1) // length], lax.collapse(ys, 0, 2)[:steps]
