"""The driver behind every run: values from the fastest layout, derivatives from the plain scan.

Seams that match prove nothing about derivatives, so differentiation never sees the lanes. Under
`vmap` time is not cut either: the batch's members are the lanes.
"""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .._checks import is_traced
from .._platform import choices
from ..operators._build import for_platform
from ._derivatives import with_derivatives
from ._lanes import deinterleave, interleave, lane_count, lanes_fit, run_lanes
from ._scan import scan, settle_state

if TYPE_CHECKING:
    from ._base import AbstractSystem, State


def drive(
    system: "AbstractSystem",
    state: "State",
    inputs: Float[Array, "time inputs"],
    *,
    cut: bool = True,
    interleaved: bool = False,
) -> tuple["State", Float[Array, "time outputs"] | Float[Array, "outputs rows"]]:
    """What `scan` gives, under any transformation, but faster. Call it under `jit`.

    `cut=False` keeps time in one piece. `interleaved=True` leaves the outputs as `interleave`
    orders them, which spares a copy; its rows of padding may then hold anything.
    """
    system, unroll = for_platform(system), choices().unroll
    arrays, static = eqx.partition(system, eqx.is_array)

    def step(arrays: Any, state: "State", u: Array) -> tuple["State", Array]:
        return eqx.combine(arrays, static).step(state, u)

    def arrange(state: "State", outputs: Array) -> tuple["State", Array]:
        return state, interleave(outputs) if interleaved else outputs

    def plain(arrays: Any, state: "State", inputs: Array) -> tuple["State", Array]:
        return arrange(*scan(eqx.combine(arrays, static), state, inputs))

    if is_traced(jax.make_jaxpr(step)(arrays, state, inputs[0]).consts):
        # The step closes over a traced value, which the custom rules below would not see.
        return plain(arrays, state, inputs)

    def sequential(arrays: Any, state: "State", inputs: Array) -> tuple["State", Array]:
        return lax.scan(lambda x, u: step(arrays, x, u), state, inputs, unroll=unroll)

    @custom_vmap
    def values(arrays: Any, state: "State", inputs: Array) -> tuple["State", Array]:
        if not cut or lane_count(len(inputs)) == 1:
            return arrange(*sequential(arrays, state, inputs))
        system = eqx.combine(arrays, static)
        if (whole := system._run_whole(state, inputs)) is not None:
            return arrange(*whole)
        if not lanes_fit(state, len(inputs)):
            return arrange(*sequential(arrays, state, inputs))
        state, rows = run_lanes(system, state, inputs)
        return state, rows if interleaved else deinterleave(rows, len(inputs))

    @values.def_vmap
    def _(size: int, batched: Any, arrays: Any, state: "State", inputs: Array) -> Any:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda b: 0 if b else None, tuple(batched))
            result = jax.vmap(sequential, axes)(arrays, state, inputs)
        else:
            lanes = jax.tree.map(
                lambda a, b: _last_axis(a, b, size), (state, inputs), tuple(batched[1:])
            )
            shared = eqx.combine(arrays, static)
            result = lax.scan(lambda x, u: shared._step_lanes(x, u), *lanes, unroll=unroll)
            result = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), result)
        return jax.vmap(arrange)(*result), jax.tree.map(lambda _: True, result)

    return with_derivatives(values, plain)(arrays, settle_state(system, state, inputs[0]), inputs)


def _last_axis(array: Array, batched: bool, size: int) -> Array:
    if batched:
        return jnp.moveaxis(array, 0, -1)
    return jnp.broadcast_to(array[..., None], (*array.shape, size))
