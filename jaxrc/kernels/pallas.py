"""The Pallas kernel: a small network's time loop, with its weights and state held on the chip.

One body serves Mosaic GPU, Mosaic TPU and the interpreter. JAX 0.12 deprecates its Triton back end.

Both matrices are `(neurons, states)` tiles, and both products are a broadcast and a sum. One
sums over the states and the other over the neurons, so each leaves its result where the next wants
it, and nothing is ever transposed.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array, Float

from .._platform import platform

_STATES, _NEURONS = 1, 0
# How many of a GPU thread's 255 registers may last from step to step. Arithmetic needs the rest.
_REGISTERS = 184


class Weights(NamedTuple):
    """x' = (1 - leak) x + leak (activation(A x + drive + y @ gains) @ E + e).

    In a closed loop, y = readout @ x + offsets. Every neuron has its own copy of `offsets`.
    """

    A: Float[Array, "neurons states"]
    E: Float[Array, "neurons states"]
    e: Float[Array, " states"]
    leak: Float[Array, " states"]
    readout: Float[Array, "outputs states"]
    offsets: Float[Array, "outputs neurons"]
    gains: Float[Array, "outputs neurons"]
    linear: Float[Array, " neurons"] | None = None
    """Positive for the neurons that have no activation, if there are any."""


def run_kernel(
    weights: Weights,
    activation: Callable[[Array], Array],
    closed: bool,
    start: Float[Array, " states"],
    drives: Float[Array, "time+1 neurons"],
) -> Float[Array, "time states"]:
    """The state after each row of the input drive but the last, which is only read ahead."""
    result = jax.ShapeDtypeStruct((len(drives) - 1, len(start)), start.dtype)
    body = partial(_time_loop, activation, closed)
    if platform() == "gpu":
        call = _for_gpu(body, result)
    else:
        plain = partial(body, lambda ref, _: ref[...], _store, lambda tile: tile)
        call = pl.pallas_call(plain, out_shape=result, interpret=platform() != "tpu")
    # Under `vmap`, a TPU needs two axes after the batch's.
    return call(*map(jnp.atleast_2d, jax.tree.leaves((start, drives, weights))))


def _store(ref: Any, vector: Array) -> None:
    ref[...] = vector


def _for_gpu(body: Callable[..., None], result: jax.ShapeDtypeStruct) -> Callable[..., Any]:
    """`body` on one group of 128 threads, which holds every tile in its registers."""
    from jax.experimental.pallas import mosaic_gpu

    tiled = mosaic_gpu.Layout.WGMMA
    # JAX 0.10 wants an index to load by, and stores a short row without being told that it may.
    index = [()] if "idx" in inspect.signature(mosaic_gpu.load).parameters else []
    store = getattr(mosaic_gpu, "store", None)
    store = partial(store, optimized=False) if store else _store

    def load(ref: Any, axis: int | None) -> Array:
        layout = tiled if axis is None else tiled.reduce(1 - axis)
        return mosaic_gpu.load(ref, *index, layout=layout, optimized=False)

    def time_loop(*refs: Any) -> None:
        body(load, store, lambda tile: mosaic_gpu.layout_cast(tile, tiled), *refs)

    return mosaic_gpu.kernel(time_loop, out_type=result)


def _time_loop(
    activation: Callable[[Array], Array],
    closed: bool,
    load: Callable[[Any, int | None], Array],
    store: Callable[[Any, Array], None],
    as_tile: Callable[[Array], Array],
    *refs: Any,
) -> None:
    """`load` reads a tile, or a vector that lies along one of a tile's axes."""
    start, drives, *fields, states = refs
    held = Weights(*fields)
    A, E = load(held.A, None), load(held.E, None)
    neurons, size = A.shape
    # A thread has a 128th of a tile, a quarter of a vector of states and a 32nd of one of neurons.
    registers = {_STATES: size // 4, _NEURONS: neurons // 32}
    # Both tiles stay there, and so do the state and the drive, each with its successor.
    room = _REGISTERS - 2 * (A.size // 128 + sum(registers.values()))

    def reader(ref: Any, axis: int) -> Callable[[], Array]:
        """A vector stays in registers while there is room, or else is read again in each step."""
        nonlocal room
        room -= registers[axis]
        if room < 0:
            return lambda: load(ref, axis)
        vector = load(ref, axis)
        return lambda: vector

    e, leak = reader(held.e.at[0], _STATES), reader(held.leak.at[0], _STATES)
    linear = None if held.linear is None else reader(held.linear.at[0], _NEURONS)
    feedback = [
        (
            reader(held.readout.at[j], _STATES),
            reader(held.offsets.at[j], _NEURONS),
            reader(held.gains.at[j], _NEURONS),
        )
        for j in range(held.readout.shape[0] if closed else 0)
    ]

    def spread(vector: Array, axis: int) -> Array:
        return as_tile(lax.broadcast_in_dim(vector, A.shape, (axis,)))

    def step(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, drive = carry
        # Asked for a step early, so that the wait for memory overlaps the arithmetic.
        following = load(drives.at[t + 1], _NEURONS)
        total = jnp.sum(A * spread(x, _STATES), _STATES) + drive
        # Folding the readout into A would round each neuron's copy of a large, cancelling sum
        # differently, and the readout would amplify those differences.
        for row, offset, gain in feedback:
            total += gain() * (jnp.sum(spread(row() * x, _STATES), _STATES) + offset())
        values = activation(total)
        if linear is not None:
            values = jnp.where(linear() > 0, total, values)
        update = jnp.sum(E * spread(values, _NEURONS), _NEURONS) + e()
        rate = leak()
        x = (1 - rate) * x + rate * update
        store(states.at[t], x)
        return x, following

    first = load(start.at[0], _STATES), load(drives.at[0], _NEURONS)
    lax.fori_loop(0, states.shape[0], step, first)
