"""Delay lines."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from .._checks import as_dtype, as_size
from .._memory import require_memory
from ..core import AbstractSystem, Count, Traits, as_step_input
from ..linalg import as_operator
from ._linear import LinearSystem, assemble_linear


class DelayLine(AbstractSystem):
    """The present input beside earlier ones, from a past of zeros:

        y_t = [u_t, u_{t - stride}, ..., u_{t - (delays - 1) stride}]

    The state holds the last `(delays - 1) stride` inputs, the newest first.

    Args:
        input_size: Channels of the input.
        delays: How many rows an output holds, the present one included.
        stride: Steps between them.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    x0: Float[Array, " states"]
    input_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]
    delays: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(
        self, input_size: int, delays: int, *, stride: int = 1, dtype: DTypeLike | None = None
    ) -> None:
        dtype = as_dtype(dtype)
        self.input_size = as_size("input_size", input_size)  # pyright: ignore[reportIncompatibleMethodOverride]
        self.delays, self.stride = as_size("delays", delays), as_size("stride", stride)
        size = (self.delays - 1) * self.stride * self.input_size
        require_memory(
            4 * size * dtype.itemsize,
            f"A delay line of {size:,} states",
            "lower `delays` or `stride`, or `input_size`",
        )
        self.x0 = jnp.zeros(size, dtype)

    @property
    def output_size(self) -> int:
        return self.delays * self.input_size

    def init_state(self) -> Float[Array, " states"]:
        return self.x0

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "outputs *lanes"]]:
        window = jnp.concatenate([as_step_input(self, state, u), state])
        rows = window.reshape(-1, self.input_size, *state.shape[1:])[:: self.stride]
        return window[: len(state)], rows.reshape(self.output_size, *state.shape[1:])

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.x0.shape[:-1],
            settings=("x0",),
            copied_channels=lambda: {i: i for i in range(self.input_size)},
            step_lanes=lambda x, u: self.step(x, u),
            run_whole=functools.partial(DelayLine._gather_rows, self),
            contraction=lambda: jnp.zeros((), self.x0.dtype),
            linear=True,
            normal_form=lambda: self.as_linear(),
        )

    def as_linear(self) -> LinearSystem:
        """The `LinearSystem` with the same states and outputs."""
        size, inputs = self.x0.shape[-1], self.input_size
        # Both the next state and the output are rows of [u, state].
        window = scipy.sparse.csr_array(scipy.sparse.eye_array(inputs + size))
        taps = np.arange(inputs + size).reshape(-1, inputs)[:: self.stride].ravel()
        moved, read, dtype = window[:size], window[taps], self.x0.dtype
        A, C = (as_operator("x0", m[:, inputs:], dtype) for m in (moved, read))
        B, D = (jnp.asarray(m[:, :inputs].toarray(), dtype) for m in (moved, read))
        return assemble_linear(A, B, C, D, "previous", x0=self.x0)

    def _gather_rows(
        self, state: Float[Array, " states"], inputs: Float[Array, "time inputs"], count: Count
    ) -> tuple[Float[Array, " states"], Float[Array, "time outputs"]]:
        series = jnp.concatenate([state.reshape(-1, self.input_size)[::-1], inputs])
        lags = self.stride * np.arange(self.delays, dtype=np.int32)
        rows = jnp.arange(len(inputs), dtype=jnp.int32)[:, None] + lags[None, ::-1]
        outputs = series.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
        last = lax.dynamic_slice_in_dim(series, count, len(series) - len(inputs))
        return last[::-1].ravel(), outputs.reshape(len(inputs), -1)
