"""Which of a model's numbers learn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from ..core import AbstractSystem, traits
from ..families import ESN, Model
from ..linalg import AbstractOperator

# A leak of zero would stop the network for good.
_LEAST_LEAK = 1e-4


class Fixed(NamedTuple):
    """The part of a model that does not learn."""

    leaves: PyTree
    zeros: PyTree
    """For each learning array of an operator, where it is zero. `None` for other arrays."""

    def model(self, parameters: PyTree) -> AbstractSystem:
        """The whole model, with these values for the rest."""
        masked = jax.tree.map(
            lambda a, zero: a if zero is None else jnp.where(zero, 0, a), parameters, self.zeros
        )
        return _close_loops(eqx.combine(masked, self.leaves))


def split(model: AbstractSystem, trainable: Callable[[Any], Any] | None) -> tuple[PyTree, Fixed]:
    """The arrays that learn, in the model's own structure, and the rest."""
    # A stand-in for each leaf tells apart two leaves that are the same array.
    marks = jax.tree.map(lambda _: object(), model)
    if trainable is None:
        chosen = _leaves(marks) - _fields(model, marks, "settings")
    elif callable(trainable) and not isinstance(trainable, eqx.Module):
        chosen = _leaves(trainable(marks))
    else:
        raise TypeError(
            "`trainable` must be a function that picks parts of the model, such as "
            f"lambda m: (m.reservoir.B, m.readout), but is a {type(trainable).__name__}."
        )
    chosen -= _fields(model, marks, "records")
    learns = jax.tree.map(lambda a, mark: eqx.is_inexact_array(a) and mark in chosen, model, marks)
    parameters, leaves = eqx.partition(model, learns)
    if not jax.tree.leaves(parameters):
        raise ValueError(
            "No floating array of `model` is chosen, so nothing can learn. `trainable` must return "
            "parts of its argument, such as lambda m: m.readout."
        )
    sparse = _leaves(_parts(marks, AbstractOperator))
    zeros = jax.tree.map(
        lambda a, mark: a == 0 if mark in sparse else None,
        parameters,
        eqx.filter(marks, learns),
    )
    # A weakly typed number would change its type in the first update, which compiles again.
    return jax.tree.map(lambda a: jnp.asarray(a, a.dtype), parameters), Fixed(leaves, zeros)


def keep_valid(parameters: PyTree) -> PyTree:
    """`parameters`, with every leak that learns back in (0, 1]."""

    def leaks(tree: PyTree) -> list[Any]:
        return [network.leak for network in _parts(tree, ESN) if network.leak is not None]

    clipped = [jnp.clip(leak, _LEAST_LEAK, 1) for leak in leaks(parameters)]
    return eqx.tree_at(leaks, parameters, clipped) if clipped else parameters


def _close_loops(tree: PyTree) -> PyTree:
    """`tree`, with the reservoir of every model in it fed by that model's readout."""

    def close(model: Any) -> Any:
        if type(model) is not Model:
            return model
        reservoir = _close_loops(model.reservoir)
        with_readout = traits(reservoir).with_readout
        return model._around(reservoir if with_readout is None else with_readout(model.readout))

    return jax.tree.map(close, tree, is_leaf=lambda x: type(x) is Model)


def _fields(model: AbstractSystem, marks: PyTree, trait: str) -> set[Any]:
    """The marks of the fields that a trait lists, in every system of `model`."""
    pairs = zip(_parts(model, AbstractSystem), _parts(marks, AbstractSystem), strict=True)
    return _leaves([getattr(own, name) for s, own in pairs for name in getattr(traits(s), trait)])


def _leaves(tree: PyTree) -> set[Any]:
    return set(jax.tree.leaves(tree))


def _parts(tree: PyTree, kind: type) -> list[Any]:
    """Every node of one kind, at any depth."""
    children = jax.tree.leaves(tree, is_leaf=lambda x: x is not tree and isinstance(x, kind))
    inner = [p for x in children if x is not tree and isinstance(x, kind) for p in _parts(x, kind)]
    return [tree, *inner] if isinstance(tree, kind) else inner
