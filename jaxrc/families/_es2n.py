"""Edge of stability echo state networks."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_scalar, is_traced, warn
from ..core import AbstractSystem, Traits, assemble, traits
from ..linalg import AbstractOperator, as_operator
from ..weights import orthogonal
from ._esn import ESN, Activation

# Well above the rounding of a large float32 matrix, or of one that was printed to four decimals.
_MOST_DEFECT = 1e-2


class ES2N(AbstractSystem):
    """The network of Ceni and Gallicchio, "Edge of stability echo state networks":

        x' = (1 - proximity) rotation x + proximity activation(A x + B u + bias)

    `rotation` is orthogonal, so the eigenvalues of a step's Jacobian lie in a ring just inside the
    unit circle, which gives a long memory. `network` is the `ESN` that holds the other weights.

    Args:
        input_size: Channels of the input.
        size: Neurons.
        key: Draws the weights; one key gives the same network in both precisions.
        proximity: In (0, 1]. The smaller, the thinner the ring; 1 is a plain `ESN`.
        rotation: Draws the orthogonal matrix, called like the `weights` of an `ESN`, with a radius
            of 1. The default is dense; `jaxrc.weights.cycle` makes a large network's step faster.
        dtype: float32 or float64; `None` follows JAX's default.
        **options: Those of `ESN` but `leak`, such as `spectral_radius` and `input_scale`.
    """

    network: ESN
    rotation: AbstractOperator
    proximity: Float[Array, ""]

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        proximity: Any = 0.05,
        rotation: Callable[..., Any] = orthogonal,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> None:
        if "leak" in options:
            raise TypeError("An ES2N takes no `leak`; `proximity` has its place.")
        if not callable(rotation):
            raise TypeError(
                "`rotation` must be a function, such as jaxrc.weights.cycle, but is a "
                f"{type(rotation).__name__}. `ES2N.from_weights` takes a matrix."
            )
        dtype, (first, second) = as_dtype(dtype), jax.random.split(as_key(key))
        self.proximity = _as_proximity(proximity, dtype)
        self.network = ESN(input_size, size, key=first, dtype=dtype, **options)
        drawn = rotation(self.network.size, key=second, spectral_radius=1.0, dtype=dtype)
        self.rotation = _as_rotation(drawn, self.network)

    @staticmethod
    def from_weights(
        A: Any,
        B: Any,
        bias: Any,
        rotation: Any,
        *,
        proximity: Any,
        activation: Activation = jnp.tanh,
        dtype: DTypeLike | None = None,
    ) -> "ES2N":
        """A network with the given weights, in the forms that `ESN.from_weights` takes.

        A direct call warns if `rotation` is not orthogonal.
        """
        network = ESN.from_weights(A, B, bias, activation=activation, dtype=dtype)
        rotation, proximity = _as_rotation(rotation, network), _as_proximity(proximity, dtype)
        return assemble(ES2N, network=network, rotation=rotation, proximity=proximity)

    @property
    def input_size(self) -> int:
        return self.network.input_size

    @property
    def output_size(self) -> int:
        return self.network.output_size

    def init_state(self) -> Float[Array, " states"]:
        return self.network.init_state()

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "states *lanes"]]:
        update = self.network.step(state, u)[0]
        state = (1 - self.proximity) * self.rotation.mv(state) + self.proximity * update
        return state, state

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.proximity.shape,
            settings=("rotation", "proximity"),
            rounding_gain=lambda: 1 / (self.proximity * (2 - self.proximity)),
            linear=traits(self.network).linear,
            step_lanes=lambda x, u: self.step(x, u),
        )


def _as_proximity(proximity: Any, dtype: DTypeLike | None) -> Float[Array, ""]:
    dtype = as_dtype(dtype)
    return as_scalar("proximity", proximity, dtype, lambda p: (p > 0) & (p <= 1), "in (0, 1]")


def _as_rotation(rotation: Any, network: ESN) -> AbstractOperator:
    rotation = as_operator("rotation", rotation, network.bias.dtype)
    if rotation.shape != network.A.shape:
        raise ValueError(
            f"`rotation` has shape {rotation.shape}, expected {network.A.shape} like `A`."
        )
    if not is_traced(defect := _defect(rotation)) and defect > _MOST_DEFECT:
        warn(
            f"`rotation` is not orthogonal: its transpose undoes it with an error of {defect:.2g}, "
            "so the network is not at the edge of stability, and may diverge. Pass one such as "
            "jaxrc.weights.orthogonal gives at a `spectral_radius` of 1."
        )
    return rotation


@eqx.filter_jit
def _defect(rotation: AbstractOperator) -> Float[Array, ""]:
    """The largest entry of (RᵀR - I) x, for a fixed x whose entries are about 1 in size."""
    x = jnp.cos(jnp.arange(rotation.shape[0], dtype=rotation.dtype) ** 1.5)
    return jnp.abs(rotation.transpose().mv(rotation.mv(x)) - x).max()
