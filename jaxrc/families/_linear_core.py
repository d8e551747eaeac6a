"""The activation of a network with a linear core."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._copying import Module
from .._text import label


class LinearCore(Module):
    """Passes on the first `linear` neurons as they are, and applies `activation` to the rest."""

    linear: int = eqx.field(static=True)
    activation: Callable[[Array], Array] = eqx.field(static=True)

    def __call__(self, x: Float[Array, "neurons *lanes"]) -> Float[Array, "neurons *lanes"]:
        return jnp.concatenate([x[: self.linear], self.activation(x[self.linear :])])

    def __repr__(self) -> str:
        return f"{label(self.activation)} after {self.linear} linear neurons"


def split_activation(activation: Callable[[Array], Array]) -> tuple[int, Callable[[Array], Array]]:
    """How many of the first neurons are a linear core, and the activation of the others."""
    if isinstance(activation, LinearCore):
        return activation.linear, activation.activation
    return 0, activation
