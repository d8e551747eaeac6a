"""An activation and its slopes on the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._padding import pad_rows
from .._programs import program
from ..families import Activation

_BLOCK = 2**15


@program
def _value_and_derivative(activation: Activation, x: Array) -> tuple[Array, Array]:
    return jax.jvp(activation, (x,), (jnp.ones_like(x),))


def activate(
    activation: Activation, preactivation: Float[np.ndarray, "*shape"]
) -> tuple[Float[np.ndarray, "*shape"], Float[np.ndarray, "*shape"]]:
    """An elementwise activation and its derivative. `preactivation` is overwritten."""
    if activation in (jnp.tanh, jax.nn.tanh) or not preactivation.size:
        value = np.tanh(preactivation)
        return value, np.subtract(1, np.square(value, out=preactivation), out=preactivation)
    # Blocks of one size share a program, whatever the numbers of rows and neurons.
    shape, size, dtype = preactivation.shape, preactivation.size, preactivation.dtype
    blocks = pad_rows(preactivation.ravel(), -(-size // _BLOCK) * _BLOCK).reshape(-1, _BLOCK)
    parts = zip(*(_value_and_derivative(activation, block) for block in blocks), strict=True)
    value, derivative = (np.concatenate(p, dtype=dtype)[:size].reshape(shape) for p in parts)
    return value, derivative
