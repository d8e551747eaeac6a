"""Systems of one structure, held as one whose arrays have a first axis more."""

from collections.abc import Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp


def structure(tree: Any) -> Hashable:
    """All but the values of the arrays. Trees can be stacked if this is equal."""
    leaves, layout = jax.tree.flatten(tree)
    return layout, tuple((a.shape, a.dtype) if eqx.is_array(a) else a for a in leaves)


def stack(trees: Sequence[Any]) -> Any:
    """Trees of one `structure` as one."""
    return jax.tree.map(lambda *a: jnp.stack(a) if eqx.is_array(a[0]) else a[0], *trees)


def pick(trees: Any, index: Any) -> Any:
    """One tree of a stack."""
    return jax.tree.map(lambda a: a[index] if eqx.is_array(a) else a, trees)
