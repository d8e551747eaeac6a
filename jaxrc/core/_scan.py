"""The plain scan: one step after another. It defines every value and every derivative."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..linalg import with_transposed_links
from ._loops import scan_steps
from ._recurrence import AbstractRecurrence, State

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


def _checkpointed_scan(
    step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any
) -> tuple[Any, Any]:
    """`lax.scan` whose backward pass holds about twice the square root of the steps, not all."""
    steps = len(jax.tree.leaves(inputs)[0])

    def run(state: Any, inputs: Any) -> tuple[Any, Any]:
        return scan_steps(step, state, inputs)

    if steps <= _UNCHECKPOINTED_STEPS:
        return run(state, inputs)
    # A chunk that divides the series leaves no tail to compile.
    root = math.isqrt(steps)
    chunk = next((c for c in range(root, root // 4, -1) if steps % c == 0), root)
    whole = steps - steps % chunk
    run_chunk = jax.checkpoint(run, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    chunks = jax.tree.map(lambda a: a[:whole].reshape(whole // chunk, chunk, *a.shape[1:]), inputs)
    state, outputs = lax.scan(run_chunk, state, chunks)
    outputs = jax.tree.map(lambda a: lax.collapse(a, 0, 2), outputs)
    if whole == steps:
        return state, outputs
    state, tail = run(state, jax.tree.map(lambda a: a[whole:], inputs))
    return state, jax.tree.map(lambda a, b: jnp.concatenate([a, b]), outputs, tail)


def scan(
    system: AbstractRecurrence, state: State, inputs: Float[Array, "time inputs"]
) -> tuple[State, Float[Array, "time outputs"]]:
    """The last state and every output, computed in sequence."""
    state = settle_state(system, state, inputs[0])
    return _checkpointed_scan(with_transposed_links(system).step, state, inputs)
