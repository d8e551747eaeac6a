"""Values from a fast function, and derivatives from a plain one that computes the same."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp


def with_derivatives(fast: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """`fast`, which differentiation never sees. Under `vmap` it must put the batch first."""
    run = eqx.filter_custom_jvp(fast)
    run.def_jvp(lambda primals, tangents: _jvp(batch_first(plain), primals, tangents))
    return run


def batch_first(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose outputs `vmap` will hold along their first axis if it maps over any input.

    JAX takes it on trust that a function and its custom derivative put the batch on the same axis.
    A scan puts it second, and the gradient of a `vmap` would then mix up members and time.
    """

    def arranged(*inputs: Any) -> Any:
        outputs, never = function(*inputs), jnp.array(False)
        for leaf in jax.tree.leaves(inputs):
            nothing = jnp.expand_dims(leaf, 0)[:0]
            never |= jnp.any(nothing != nothing)
        return jax.tree.map(lambda a: jnp.where(never, jnp.zeros_like(a), a), outputs)

    return arranged


def _jvp(function: Any, primals: Any, tangents: Any) -> Any:
    """`jax.jvp` with respect to the leaves whose tangent is not `None`."""
    moving = jax.tree.map(lambda _, t: t is not None, primals, tangents)
    varied, fixed = eqx.partition(primals, moving)
    return jax.jvp(lambda v: function(*eqx.combine(v, fixed)), (varied,), (tangents,))
