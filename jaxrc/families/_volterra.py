"""The Volterra kernel: a reservoir with infinitely many states, known by its inner products."""

import functools
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from .._checks import as_dtype, as_scalar, as_size, is_traced
from ..core import AbstractSystem, Traits, as_step_input
from ..linalg import multiply, per_row
from ._affine import as_bound


class VolterraKernel(AbstractSystem):
    """The reservoir whose state holds every product of present and past inputs.

    Two runs' states have the inner product

        K(s, t) = 1 + decay² K(s - 1, t - 1) / (1 - gain² mean(u_s u_t) / input_bound²)

    which is `1 / (1 - decay²)` where either past is all zeros. `fit` stores its inputs as
    `anchors`. State and output are then the products with each anchor's state, less that constant.

    Args:
        input_size: Channels of the input.
        gain: In (0, 1); the weight of higher powers.
        decay: In (0, 1); the weight of older inputs. `gain² + decay²` must be below 1.
        input_bound: The largest magnitude of an input. `fit` scales its data into this. Beyond it
            a direct call raises; `step`, traced calls and closed loops clip the input.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    gain: Float[Array, ""]
    decay: Float[Array, ""]
    anchors: Float[Array, "anchors inputs"]
    starts: Bool[Array, " anchors"]
    """Which anchors begin a series."""
    input_bound: float = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        *,
        gain: Any = 0.4,
        decay: Any = 0.8,
        input_bound: float = 1.0,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype = as_dtype(dtype)
        self.gain = as_scalar("gain", gain, dtype, lambda g: (g > 0) & (g < 1), "in (0, 1)")
        decay = as_scalar("decay", decay, dtype, lambda d: (d > 0) & (d < 1), "in (0, 1)")
        total = self.gain**2 + decay**2
        if not is_traced(total) and total >= 1:
            raise ValueError(
                f"`gain`² + `decay`² is {float(total):.4g}, and must be below 1 for the kernel to "
                "be finite; lower one of them."
            )
        self.decay = jnp.where(total < 1, decay, jnp.nan)
        self.anchors = jnp.zeros((0, as_size("input_size", input_size)), dtype)
        self.starts, self.input_bound = jnp.zeros(0, bool), as_bound(input_bound)

    @property
    def input_size(self) -> int:
        return self.anchors.shape[-1]

    @property
    def output_size(self) -> int:
        return self.anchors.shape[-2]

    def init_state(self) -> Float[Array, " anchors"]:
        return jnp.zeros(self.output_size, self.anchors.dtype)

    def step(
        self, state: Float[Array, "anchors *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "anchors *lanes"], Float[Array, "anchors *lanes"]]:
        if not self.output_size:
            raise ValueError(
                "A VolterraKernel has no outputs until `fit` gives it anchors. Run the fitted "
                "model, or call jaxrc.reservoir_kernel(kernel, a, b) for the kernel's values."
            )
        u = self._clip(as_step_input(self, state, u))
        scale = (self.gain / self.input_bound) ** 2 / self.input_size
        product = multiply(self.anchors, scale * u)
        starts = jnp.broadcast_to(per_row(self.starts, state), state.shape)
        before = jnp.where(starts, 0, jnp.roll(state, 1, 0))
        # The constant is most of the kernel. Leaving it out keeps the digits of the rest.
        state = self.decay**2 * (before + self._constant() * product) / (1 - product)
        return state, state

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.gain.shape,
            settings=("gain", "decay", "anchors"),
            check_inputs=functools.partial(VolterraKernel._check_bound, self),
            step_lanes=lambda x, u: self.step(x, u),
        )

    def _constant(self) -> Float[Array, ""]:
        """The kernel's value on a past of zeros."""
        return 1 / (1 - self.decay**2)

    def _clip(self, u: Array) -> Array:
        return jnp.where(jnp.abs(u) > self.input_bound, jnp.sign(u) * self.input_bound, u)

    def _anchored(
        self, inputs: Float[Array, "rows inputs"], starts: Bool[Array, " rows"] | None = None
    ) -> "VolterraKernel":
        """The kernel on these anchors, which are one series unless `starts` says otherwise."""
        starts = jnp.arange(len(inputs)) == 0 if starts is None else starts
        return eqx.tree_at(lambda k: (k.anchors, k.starts), self, (self._clip(inputs), starts))

    def _check_bound(self, inputs: Float[np.ndarray, "time inputs"]) -> None:
        sizes = np.abs(inputs)
        if sizes.max() > np.asarray(self.input_bound, inputs.dtype):
            row, channel = np.unravel_index(sizes.argmax(), sizes.shape)
            raise ValueError(
                f"Row {row}, channel {channel} of the inputs reaches the VolterraKernel at "
                f"{sizes.max():.3g}, beyond its `input_bound` of {self.input_bound:.3g}, where the "
                "kernel may be infinite. Clip the inputs, or fit with `standardize=False` and an "
                "`input_bound` that covers them."
            )
