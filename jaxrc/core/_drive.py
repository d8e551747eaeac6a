"""One chunk of a run: values from the fastest layout, derivatives from the plain scan.

Derivatives use the sequential scan: equal states at segment boundaries do not imply equal tangents.
Under `vmap` time is not cut either: the batch's members are the lanes.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .._checks import is_traced
from ..linalg import for_platform
from ._compiled import has_kernel, run_compiled
from ._derivatives import with_derivatives
from ._lanes import Tiling, interleave, run_lanes
from ._loops import run_steps, scan_steps
from ._recurrence import AbstractRecurrence, State
from ._scan import scan, settle_state
from ._traits import Count, run_whole, step_lanes


def run_chunk(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    count: Count,
    cut: bool = True,
    interleaved: bool = False,
) -> tuple[State, Array, Tiling | None]:
    """The state after `count` rows, and their outputs. This is where a layout is chosen.

    A traced `count` leaves the later rows as padding, whose outputs may hold anything. The outputs
    are `(time, outputs)`, or with `interleaved`, `(outputs, rows)` in the order of the tiling that
    is returned; if that is `None`, they are in the order of time all the same. Not differentiable.
    """
    state = settle_state(system, state, inputs[0])
    if not has_kernel(system, state, inputs):
        return _run_layout(system, state, inputs, count, cut, interleaved)

    def plain(*arguments: Any) -> tuple[State, Array]:
        return _run_layout(*arguments, cut=cut, interleaved=False)[:2]

    return *run_compiled(system, state, inputs, jnp.asarray(count, jnp.int32), cut, plain), None


def _run_layout(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    count: Count,
    cut: bool,
    interleaved: bool,
) -> tuple[State, Array, Tiling | None]:
    system, steps = for_platform(system), len(inputs)
    tiling = Tiling.of(steps, not isinstance(count, int))
    result = None
    if cut and tiling.lanes > 1:
        result = run_whole(system, state, inputs, count)
        if result is None and tiling.fits(state):
            state, rows = run_lanes(system, state, inputs, tiling, count)
            if interleaved:
                return state, rows, tiling
            return state, tiling.deinterleave(rows, steps, count), None
    if result is None and isinstance(count, int):
        result = scan_steps(system.step, state, inputs)
    state, outputs = result or run_steps(system, state, inputs, count)
    return (state, outputs.T, Tiling(1, 1, steps, steps)) if interleaved else (state, outputs, None)


def drive(
    system: AbstractRecurrence,
    state: State,
    inputs: Float[Array, "time inputs"],
    *,
    cut: bool = True,
    interleaved: bool = False,
) -> tuple[State, Float[Array, "time outputs"] | Float[Array, "outputs rows"]]:
    """What `scan` gives, under any transformation, but faster. Call it under `jit`.

    `cut=False` keeps time in one piece. `interleaved=True` leaves the outputs as `interleave`
    orders them, which spares a copy; its rows of padding may then hold anything.
    """
    state = settle_state(system, state, inputs[0])
    if not has_kernel(system, state, inputs):
        return _drive(system, state, inputs, cut, interleaved)
    plain = functools.partial(_drive, cut=cut, interleaved=False)
    state, outputs = run_compiled(system, state, inputs, None, cut, plain)
    return state, interleave(outputs) if interleaved else outputs


def _drive(
    system: AbstractRecurrence, state: State, inputs: Array, cut: bool, interleaved: bool
) -> tuple[State, Array]:
    system = for_platform(system)
    arrays, static = eqx.partition(system, eqx.is_array)

    def step(arrays: Any, state: State, u: Array) -> tuple[State, Array]:
        return eqx.combine(arrays, static).step(state, u)

    def arrange(state: State, outputs: Array) -> tuple[State, Array]:
        return state, interleave(outputs) if interleaved else outputs

    def plain(arrays: Any, state: State, inputs: Array) -> tuple[State, Array]:
        return arrange(*scan(eqx.combine(arrays, static), state, inputs))

    if is_traced(jax.make_jaxpr(step)(arrays, state, inputs[0]).consts):
        # The step closes over a traced value, which the custom rules below would not see.
        return plain(arrays, state, inputs)

    def sequential(arrays: Any, state: State, inputs: Array) -> tuple[State, Array]:
        return scan_steps(eqx.combine(arrays, static).step, state, inputs)

    @custom_vmap
    def values(arrays: Any, state: State, inputs: Array) -> tuple[State, Array]:
        system = eqx.combine(arrays, static)
        state, outputs, tiling = _run_layout(system, state, inputs, len(inputs), cut, interleaved)
        if tiling is None or tiling == Tiling.of(len(inputs)):
            return state, outputs
        return arrange(state, outputs.T)

    @values.def_vmap
    def _(size: int, batched: Any, arrays: Any, state: State, inputs: Array) -> Any:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda b: 0 if b else None, tuple(batched))
            result = jax.vmap(sequential, axes)(arrays, state, inputs)
        else:
            lanes = jax.tree.map(
                lambda a, b: _last_axis(a, b, size), (state, inputs), tuple(batched[1:])
            )
            shared = eqx.combine(arrays, static)
            result = scan_steps(functools.partial(step_lanes, shared), *lanes)
            result = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), result)
        return jax.vmap(arrange)(*result), jax.tree.map(lambda _: True, result)

    return with_derivatives(values, plain)(arrays, state, inputs)


def _last_axis(array: Array, batched: bool, size: int) -> Array:
    if batched:
        return jnp.moveaxis(array, 0, -1)
    return jnp.broadcast_to(array[..., None], (*array.shape, size))
