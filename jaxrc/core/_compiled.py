"""A run by the compiled CPU kernels, for the systems that they know. The choice is made here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .. import kernels
from .._programs import split_arrays
from ..kernels import Network
from ._recurrence import AbstractRecurrence, State
from ._traits import network_of

Plain = Callable[..., tuple[State, Array]]
"""From a system, a state, inputs and perhaps a count of rows, to the last state and the outputs."""


def has_kernel(system: AbstractRecurrence, *arrays: Any) -> bool:
    """Whether a kernel runs this system, on a state and inputs like `arrays`."""
    if not kernels.is_available() or (network := network_of(system)) is None:
        return False
    return kernels.takes(network, arrays)


def run_compiled(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    count: Int[Array, ""] | None,
    cut: bool,
    plain: Plain,
) -> tuple[State, Float[Array, "time outputs"]]:
    """What `plain` gives, for a system that `has_kernel`, and under every transformation."""
    weights, structure = split_arrays((system, count))
    states, layout = jax.tree.flatten(state)
    shared = len(weights)

    def unpack(arrays: Sequence[Any]) -> tuple[Any, ...]:
        system, count = structure.fill(list(arrays[:shared]))
        return system, layout.unflatten(arrays[shared:-1]), arrays[-1], count

    def network_in(arrays: Sequence[Any]) -> Network:
        network = network_of(unpack(arrays)[0])
        assert network is not None
        return network

    def run(*arrays: Array, keeps: bool = True) -> list[Array]:
        _, state, inputs, count = unpack(arrays)
        return jax.tree.leaves(_run(network_in(arrays), state, inputs, count, cut, keeps))

    def last_state(*arrays: Array) -> list[Array]:
        return run(*arrays, keeps=False)[:-1]

    def by_scan(*arrays: Array) -> list[Array]:
        return jax.tree.leaves(plain(*(part for part in unpack(arrays) if part is not None)))

    def operands(*arrays: Array) -> list[Any]:
        network, u = network_in(arrays), arrays[-1]
        if network.shift is not None and network.scale is not None:
            shift, scale = (jnp.broadcast_to(a, u.shape) for a in (network.shift, network.scale))
            u = (u - shift) / scale
        return [kernels.weights_of(network), arrays[-2], u]

    def pull_back(arrays: Sequence[Array], cotangents: Any, moving: Sequence[int]) -> Any:
        function = kernels.of_some(operands, arrays, moving)
        (_, state, u), undo = jax.vjp(function, *(arrays[i] for i in moving))
        last = jnp.zeros_like(state) if cotangents[0] is None else cotangents[0]
        found = kernels.pull_back(network_in(arrays), state, u, (last, cotangents[1]), cut)
        return undo(list(found))

    network = network_in([*weights, *states, inputs])
    # The rules outlive this trace, so they may keep only the network's shapes.
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), network)
    whole = count is None

    def backward(*arrays: Array) -> Any:
        worth = whole and kernels.is_worth_pulling_back(shapes, arrays[-1].shape, cut)
        return pull_back if worth else None

    call = kernels.Call(run, by_scan, shared, backward, last_state)
    *states, outputs = call(*weights, *states, inputs)
    return layout.unflatten(states), outputs


def _run(
    network: Network, state: State, inputs: Array, count: Array | None, cut: bool, keeps: bool
) -> tuple[State, Array]:
    """The arrays of `state` and `inputs` may have leading axes."""
    if not network.closed:
        x, _, outputs = kernels.run_network(network, state, None, inputs, count, cut, keeps)
        return x, outputs
    x, y = state
    if network.copies is None:
        x, y, outputs = kernels.run_network(network, x, y, inputs, count, cut, keeps)
        return (x, y), outputs
    apart = inputs.reshape(*inputs.shape[:-1], inputs.shape[-1] // network.copies, network.copies)
    apart = jnp.moveaxis(apart, -1, -3)
    x, y, outputs = kernels.run_network(network, x.mT, y.mT, apart, count, cut, keeps)
    return (x.mT, y.mT), lax.collapse(jnp.moveaxis(outputs, -3, -1), -2)
