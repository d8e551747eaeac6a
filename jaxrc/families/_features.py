"""One layer of random features."""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_nonnegative, as_size, as_vector, as_weights
from .._memory import require_memory
from ..core import AbstractSystem, Traits, as_floats, assemble
from ..linalg import as_uniform, multiply, per_row
from ._esn import Activation, as_activation

Distribution = Literal["normal", "uniform", "ball"] | Callable[[PRNGKeyArray, tuple[int, int]], Any]


class RandomFeatures(AbstractSystem):
    """`y = activation(weights @ u + bias)`, without memory. Fitted, it is a static learner.

    Args:
        input_size: Channels of the input.
        size: Features.
        key: Draws the weights; a named distribution gives the same ones in both precisions.
        activation: A function that acts on each entry by itself.
        distribution: "normal" (standard) or "uniform" (on [-1, 1]) for every weight and bias;
            "ball" for rows uniform in the unit ball and biases uniform on [-1, 1]; or a function
            of `(key, shape)` whose result has one row per feature: its weights, then its bias.
        scale: Multiplies the weights.
        bias_scale: Multiplies the biases.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    weights: Float[Array, "features inputs"]
    bias: Float[Array, " features"]
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        activation: Activation = jax.nn.relu,
        distribution: Distribution = "normal",
        scale: Any = 1.0,
        bias_scale: Any = 1.0,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype, key = as_dtype(dtype), as_key(key)
        shape = as_size("size", size), as_size("input_size", input_size) + 1
        require_feature_memory(size, input_size, dtype, "`size` or `input_size`")
        self.activation = as_activation(activation)
        scale = as_nonnegative("scale", scale, dtype)
        bias_scale = as_nonnegative("bias_scale", bias_scale, dtype)
        if callable(distribution):
            rows = as_weights("distribution(key, shape)", distribution(key, shape), dtype)
            if rows.shape != shape:
                raise ValueError(
                    f"`distribution(key, shape)` has shape {rows.shape}, expected {shape}: "
                    "a row for each feature, with its bias last."
                )
            self.weights, self.bias = _split(rows, scale, bias_scale)
        elif isinstance(distribution, str) and distribution in ("normal", "uniform", "ball"):
            self.weights, self.bias = _draw(key, distribution, shape, scale, bias_scale)
        else:
            raise ValueError(
                '`distribution` must be "normal", "uniform", "ball" or a function of '
                f"(key, shape), such as jax.random.laplace, but is {distribution!r}."
            )

    @staticmethod
    def from_weights(
        weights: Any,
        bias: Any,
        *,
        activation: Activation = jax.nn.relu,
        dtype: DTypeLike | None = None,
    ) -> "RandomFeatures":
        """Features with the given `(size, input_size)` weights, and one bias or one for each."""
        dtype = as_dtype(dtype)
        weights = as_weights("weights", weights, dtype)
        if weights.ndim != 2 or not weights.size:
            raise ValueError(f"`weights` has shape {weights.shape}, expected (size, input_size).")
        bias, activation = as_vector("bias", bias, len(weights), dtype), as_activation(activation)
        return assemble(RandomFeatures, weights=weights, bias=bias, activation=activation)

    @property
    def input_size(self) -> int:
        return self.weights.shape[-1]

    @property
    def output_size(self) -> int:
        return self.weights.shape[-2]

    def init_state(self) -> tuple[()]:
        return ()

    def step(
        self, state: tuple[()], u: Float[Array, " inputs"]
    ) -> tuple[tuple[()], Float[Array, " features"]]:
        return state, self._features(as_one_input(self, u))

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.bias.shape[:-1],
            linear=self.activation is jax.nn.identity,
            step_lanes=lambda x, u: (x, self._features(u)),
            run_whole=lambda x, inputs, _: (x, self._features(inputs.T).T),
        )

    def _features(self, u: Float[Array, "inputs *lanes"]) -> Float[Array, "features *lanes"]:
        return self.activation(multiply(self.weights, u) + per_row(self.bias, u))


def as_one_input(system: AbstractSystem, u: Any) -> Float[Array, " inputs"]:
    """`u` as the input of one step, whatever the system's state looks like."""
    u = as_floats(system, u)
    if u.shape != (system.input_size,):
        raise ValueError(f"`u` has shape {u.shape}, expected ({system.input_size},).")
    return u


def require_feature_memory(size: int, reads: int, dtype: Any, options: str) -> None:
    """Refuse features that cannot be drawn in the device's memory."""
    require_memory(
        int(size) * (int(reads) + 1) * (8 + 2 * dtype.itemsize),
        f"A layer of {size:,} features that each read {reads:,} numbers",
        f"lower {options}",
    )


@eqx.filter_jit
def _draw(
    key: PRNGKeyArray, name: str, shape: tuple[int, int], scale: Array, bias_scale: Array
) -> tuple[Float[Array, "features inputs"], Float[Array, " features"]]:
    """Everything is made in float32 from one draw of bits, whose spare column gives a radius."""
    size, columns = shape
    uniform = as_uniform(jax.random.bits(key, (size, columns + 1), jnp.uint32))
    spare, rows = uniform[:, :1], uniform[:, 1:]
    normal = 2**0.5 * lax.erf_inv(rows)
    if name == "normal":
        rows = normal
    elif name == "ball":
        direction = normal[:, :-1] / jnp.linalg.norm(normal[:, :-1], axis=1, keepdims=True)
        rows = rows.at[:, :-1].set(jnp.abs(spare) ** (1 / (columns - 1)) * direction)
    return _split(rows.astype(scale.dtype), scale, bias_scale)


@eqx.filter_jit
def _split(rows: Array, scale: Array, bias_scale: Array) -> tuple[Array, Array]:
    return scale * rows[:, :-1], bias_scale * rows[:, -1]
