"""Recurrent Barron functionals whose expectation has a closed form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_positive, as_scalar, as_size
from .._memory import require_memory
from .._programs import program
from ..core import AbstractSystem, Traits, as_step_input, assemble
from ..linalg import as_uniform, multiply, per_row


class Functional(AbstractSystem):
    """A target to learn: the mean of a ReLU feature of the whole past, under a Gaussian mixture.

        y_t = Σ_k weights[k] E_k relu(a · x_{t-1} + c · u_t + b)
        x_{t-1} = (u_{t-1}, decay u_{t-2}, decay² u_{t-3}, ...)

    Under component k, all entries of a, c and b are independent and normal, with deviation
    `spread`. The mean of c is `current[k]`, that of b is `bias[k]`, and that of a's block j is
    `fade[k] ** j * past[k]`.

    No sample is drawn and no lag is cut off. Each expectation depends on x only through its
    squared norm and its product with the mean of a, and those numbers are the system's state.

    Args:
        input_size: Channels of the input.
        key: Draws the mixture; one key gives the same one in both precisions.
        components: Gaussians in the mixture.
        decay: In [0, 1); 0 leaves only the previous input and the current one.
        spread: Positive. Towards zero, the functional gains kinks.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    weights: Float[Array, " components"]
    past: Float[Array, "components inputs"]
    fade: Float[Array, " components"]
    current: Float[Array, "components inputs"]
    bias: Float[Array, " components"]
    decay: Float[Array, ""]
    spread: Float[Array, ""]

    def __init__(
        self,
        input_size: int,
        *,
        key: PRNGKeyArray | None,
        components: int = 8,
        decay: Any = 0.7,
        spread: Any = 0.5,
        dtype: DTypeLike | None = None,
    ) -> None:
        input_size, dtype = as_size("input_size", input_size), as_dtype(dtype)
        components = as_size("components", components)
        _require_memory(input_size, components, dtype)
        self.decay, self.spread = _as_decay(decay, dtype), as_positive("spread", spread, dtype)
        self.weights, self.past, self.fade, self.current, self.bias = _draw(
            as_key(key), input_size, components, dtype
        )

    @staticmethod
    def standard(
        input_size: int, *, decay: Any = 0.7, dtype: DTypeLike | None = None
    ) -> "Functional":
        """One standard normal component: y_t = √((1 + ‖u_t‖² + ‖x_{t-1}‖²) / 2π)."""
        input_size, dtype = as_size("input_size", input_size), as_dtype(dtype)
        _require_memory(input_size, 1, dtype)
        row, zero = np.zeros((1, input_size), dtype), np.zeros(1, dtype)
        fields = dict(weights=zero + 1, past=row, fade=zero, current=row, bias=zero)
        fields = jax.device_put(fields | dict(spread=np.ones((), dtype)))
        return assemble(Functional, decay=_as_decay(decay, dtype), **fields)

    @property
    def input_size(self) -> int:
        return self.past.shape[-1]

    @property
    def output_size(self) -> int:
        return 1

    def init_state(self) -> Float[Array, " states"]:
        return jnp.zeros(1 + self.weights.shape[-1], self.weights.dtype)

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "1 *lanes"]]:
        u = as_step_input(self, state, u)
        energy, products, square = state[:1], state[1:], jnp.sum(u**2, 0, keepdims=True)
        mean = products + multiply(self.current, u) + per_row(self.bias, u)
        # A projected state can leave the energy below zero.
        deviation = self.spread * jnp.sqrt(1 + square + jnp.where(energy < 0, 0, energy))
        z = mean / (2**0.5 * deviation)
        relu = mean * lax.erfc(-z) / 2 + deviation * jnp.exp(-(z**2)) / math.sqrt(2 * math.pi)
        products = per_row(self.decay * self.fade, u) * products + multiply(self.past, u)
        state = jnp.concatenate([self.decay**2 * energy + square, products])
        return state, jnp.sum(per_row(self.weights, u) * relu, 0, keepdims=True)

    def _traits(self) -> Traits:
        return Traits(stack_shape=self.weights.shape[:-1], step_lanes=lambda x, u: self.step(x, u))


@program
def _draw(key: PRNGKeyArray, inputs: int, components: int, dtype: np.dtype) -> tuple[Array, ...]:
    """Scaled so that neither more inputs nor more components make the outputs larger."""
    uniform = as_uniform(jax.random.bits(key, (components, 2 * inputs + 3), jnp.uint32))
    normal = 2**0.5 * lax.erf_inv(uniform)
    past, current = jnp.split(normal[:, 3:] / inputs**0.5, 2, axis=1)
    fields = normal[:, 0] / components**0.5, past, uniform[:, 1], current, normal[:, 2]
    return tuple(field.astype(dtype) for field in fields)


def _as_decay(decay: Any, dtype: DTypeLike) -> Float[Array, ""]:
    return as_scalar("decay", decay, dtype, lambda d: (d >= 0) & (d < 1), "in [0, 1)")


def _require_memory(inputs: int, components: int, dtype: np.dtype) -> None:
    require_memory(
        components * (2 * inputs + 3) * (8 + dtype.itemsize),
        f"A mixture of {components:,} components over {inputs:,} inputs",
        "lower `components` or `input_size`",
    )
