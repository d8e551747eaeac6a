"""The plain scan: one step after another. It defines every value and every derivative."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._platform import choices
from ..linalg import with_transposed_links
from ._loops import scan_steps
from ._recurrence import AbstractRecurrence, State
from ._traits import traits

_UNCHECKPOINTED_STEPS = 256


def settle_state(system: AbstractRecurrence, state: State, u: Float[Array, " inputs"]) -> State:
    """`state` in the precision that `step` returns, once `step` is seen to keep its contract."""
    name = type(system).__name__
    after, y = jax.eval_shape(lambda: system.step(state, u))
    before_shapes, after_shapes = jax.tree.map(jnp.shape, (state, after))
    if before_shapes != after_shapes:
        raise ValueError(
            f"`{name}.step` turned a state of shape {before_shapes} into one of shape "
            f"{after_shapes}; it must return the shape that `init_state` does."
        )
    if y.shape != (system.output_size,):
        raise ValueError(
            f"`{name}.step` gave an output of shape {y.shape}, "
            f"expected ({system.output_size},) from its `output_size`."
        )
    if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(after)):
        raise TypeError(
            f"The state of `{name}` must hold floating arrays only, but is {after}. "
            "Hold a complex number as its real and imaginary parts."
        )
    return jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), state, after)


def _run(system: AbstractRecurrence, state: State, inputs: Array) -> tuple[State, Array]:
    """A chunk of steps. On an accelerator, stages without a state stay outside the loop."""
    stages = None if choices().readout_in_loop else traits(system).stages
    if stages is None:
        return scan_steps(system.step, state, inputs)

    def each_row(stage: AbstractRecurrence, rows: Array) -> Array:
        return jax.vmap(lambda row: stage.step((), row)[1])(rows)

    state, features = _run(stages[1], state, each_row(stages[0], inputs))
    return state, each_row(stages[2], features)


def _checkpointed_scan(
    system: AbstractRecurrence, state: State, inputs: Array
) -> tuple[State, Array]:
    """`lax.scan` whose backward pass holds about twice the square root of the steps, not all."""
    steps = len(inputs)

    def run(state: State, inputs: Array) -> tuple[State, Array]:
        return _run(system, state, inputs)

    if steps <= _UNCHECKPOINTED_STEPS:
        return run(state, inputs)
    # A chunk that divides the series leaves no tail to compile.
    root = math.isqrt(steps)
    chunk = next((c for c in range(root, root // 4, -1) if steps % c == 0), root)
    whole = steps - steps % chunk
    run_chunk = jax.checkpoint(run, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    chunks = inputs[:whole].reshape(whole // chunk, chunk, *inputs.shape[1:])
    state, outputs = lax.scan(run_chunk, state, chunks)
    outputs = lax.collapse(outputs, 0, 2)
    if whole == steps:
        return state, outputs
    state, tail = run(state, inputs[whole:])
    return state, jnp.concatenate([outputs, tail])


def scan(
    system: AbstractRecurrence, state: State, inputs: Float[Array, "time inputs"]
) -> tuple[State, Float[Array, "time outputs"]]:
    """The last state and every output, computed in sequence."""
    state = settle_state(system, state, inputs[0])
    return _checkpointed_scan(with_transposed_links(system), state, inputs)
