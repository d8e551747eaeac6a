"""A linear reservoir of independent complex modes."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_scalar, as_scales, as_size, as_weights, is_traced
from .._memory import require_memory
from ..core import AbstractSystem, Count, Traits, as_step_input, assemble, lane_count
from ..linalg import Diagonal, FixedDegree, as_uniform, matmul, multiply, per_row
from ._linear import LinearSystem, assemble_linear


class DiagonalReservoir(AbstractSystem):
    """Complex modes that do not interact, as in Orvieto and others, "Resurrecting recurrent neural
    networks for long sequences":

        z' = eigenvalues * z + B u

    The state, which is also the output, is all real parts of z and then all imaginary parts. The
    rows of the field `B` are in the same order. A long run is an associative scan, so its speed
    does not depend on how slowly the modes forget.

    Args:
        input_size: Channels of the input.
        size: Real states, which is twice the number of modes.
        key: Draws the weights; one key gives the same system in both precisions.
        min_radius: The inner radius of the ring over which the eigenvalues are uniform.
        max_radius: Its outer radius, below 1.
        min_phase: The least angle of an eigenvalue. A mode of angle θ has a period of 2π / θ steps.
        max_phase: The greatest, at most π.
        input_scale: One number, or one per channel. Both parts of `B` are uniform between minus and
            plus this, times √(1 - |eigenvalue|²), which gives all modes a like variance.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    real: Float[Array, " modes"]
    imag: Float[Array, " modes"]
    B: Float[Array, "states inputs"]

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        min_radius: Any = 0.0,
        max_radius: Any = 0.99,
        min_phase: Any = 0.0,
        max_phase: Any = math.pi,
        input_scale: Any = 0.5,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype, input_size = as_dtype(dtype), as_size("input_size", input_size)
        if (size := as_size("size", size, 2)) % 2:
            raise ValueError(f"`size` is {size}, expected an even number: a mode has two states.")
        require_memory(
            4 * size * (input_size + 1) * dtype.itemsize,
            f"A reservoir of {size:,} states and {input_size:,} inputs",
            "lower `size` or `input_size`",
        )
        radii = _as_range("radius", min_radius, max_radius, dtype, lambda r: r < 1, "[0, 1)")
        half_turn = float(np.float32(math.pi))
        phases = _as_range("phase", min_phase, max_phase, dtype, lambda p: p <= half_turn, "[0, π]")
        scale = as_scales("input_scale", input_scale, input_size, dtype)
        self.real, self.imag, self.B = _draw(as_key(key), input_size, size, radii, phases, scale)

    @staticmethod
    def from_weights(
        eigenvalues: Any, B: Any, *, dtype: DTypeLike | None = None
    ) -> "DiagonalReservoir":
        """A reservoir with these complex `(modes,)` eigenvalues and `(modes, input_size)` weights.

        No eigenvalue may lie outside the unit circle.
        """
        dtype = as_dtype(dtype)
        values, B = _as_parts("eigenvalues", eigenvalues, dtype), _as_parts("B", B, dtype)
        if values.ndim != 2 or not values.size:
            raise ValueError(f"`eigenvalues` has shape {values.shape[1:]}, expected (modes,).")
        if B.ndim != 3 or B.shape[1] != values.shape[1] or not B.size:
            raise ValueError(
                f"`B` has shape {B.shape[1:]}, expected ({values.shape[1]}, input_size)."
            )
        radius = jnp.hypot(*values).max()
        inside = radius <= 1 + 4 * jnp.finfo(dtype).eps
        if not is_traced(inside) and not inside:
            raise ValueError(f"`eigenvalues` reach a modulus of {radius:.7g}, expected at most 1.")
        real, imag = jnp.where(inside, values, jnp.nan)
        return assemble(DiagonalReservoir, real=real, imag=imag, B=lax.collapse(B, 0, 2))

    @property
    def eigenvalues(self) -> Complex[Array, " modes"]:
        """One for each mode. The real system also has their conjugates."""
        return lax.complex(self.real, self.imag)

    @property
    def input_size(self) -> int:
        return self.B.shape[-1]

    @property
    def output_size(self) -> int:
        return self.B.shape[-2]

    def init_state(self) -> Float[Array, " states"]:
        return jnp.zeros(self.output_size, self.B.dtype)

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "states *lanes"]]:
        u = as_step_input(self, state, u)
        same, crossed = (per_row(a, state) for a in self._diagonals())
        swapped = state.reshape(2, -1, *state.shape[1:])[::-1].reshape(state.shape)
        state = same * state + crossed * swapped + multiply(self.B, u)
        return state, state

    def _traits(self) -> Traits:
        def gain() -> Float[Array, ""]:
            loss = 1 - jnp.max(self.real**2 + self.imag**2)
            return 1 / jnp.maximum(loss, jnp.finfo(loss.dtype).eps)

        return Traits(
            stack_shape=self.real.shape[:-1],
            rounding_gain=gain,
            step_lanes=lambda x, u: self.step(x, u),
            run_whole=functools.partial(DiagonalReservoir._scan_segments, self),
            contraction=lambda: jnp.hypot(self.real, self.imag).max(),
            linear=True,
            normal_form=lambda: self.as_linear(),
        )

    def as_linear(self) -> LinearSystem:
        """The `LinearSystem` with the same states and outputs. Its `A` is sparse."""
        size = self.output_size
        own = np.arange(size, dtype=np.int32)
        columns = jnp.asarray(np.stack([own, np.roll(own, size // 2)]))
        A = FixedDegree(columns, jnp.stack(self._diagonals()), size)
        C = Diagonal(jnp.ones(size, self.B.dtype))
        return assemble_linear(A, self.B, C, jnp.zeros_like(self.B), "current")

    def _diagonals(self) -> tuple[Float[Array, " states"], Float[Array, " states"]]:
        """What each state takes from itself, and from the other part of its mode."""
        return jnp.tile(self.real, 2), jnp.concatenate([-self.imag, self.imag])

    def _scan_segments(
        self, state: Float[Array, " states"], inputs: Float[Array, "time inputs"], count: Count
    ) -> tuple[Float[Array, " states"], Float[Array, "time states"]]:
        """An associative scan finds the start of each segment, and they then run side by side."""
        steps, segments = len(inputs), lane_count(len(inputs))
        length = -(-steps // segments)
        rows = jnp.pad(inputs, ((0, segments * length - steps), (0, 0)))
        rows = rows.reshape(segments, length, -1)
        eigenvalues, B = self.eigenvalues, _as_complex(self.B.T)

        # Powers by repeated products, whose rounding grows more slowly than that of squarings.
        one = jnp.ones_like(eigenvalues)
        whole, powers = lax.scan(lambda p, _: (p * eigenvalues, p), one, None, length, reverse=True)
        sums = _as_complex(matmul(rows[:-1].mT, _as_halves(powers)[None]))
        drives = jnp.concatenate([_as_complex(state[None]), jnp.sum(sums * B[None], 1)])
        _, starts = lax.associative_scan(
            lambda a, b: (b[0] * a[0], b[0] * a[1] + b[1]),
            (jnp.broadcast_to(whole, drives.shape), drives),
        )

        def record(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            x = jax.vmap(lambda x, u: self.step(x, u)[0])(carry[0], rows[:, t])
            at = carry[1].at[t + length * np.arange(segments, dtype=np.int32)]
            return x, at.set(x, mode="drop", indices_are_sorted=True, unique_indices=True)

        outputs = jnp.zeros((steps, len(state)), state.dtype)
        outputs = lax.fori_loop(0, length, record, (_as_halves(starts), outputs))[1]
        return outputs[count - 1], outputs


def _as_complex(halves: Float[Array, "... states"]) -> Complex[Array, "... modes"]:
    return lax.complex(*jnp.split(halves, 2, -1))


def _as_halves(z: Complex[Array, "... modes"]) -> Float[Array, "... states"]:
    return jnp.concatenate([z.real, z.imag], -1)


def _as_parts(name: str, value: Any, dtype: np.dtype) -> Float[Array, "2 ..."]:
    array: Any = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    return jnp.stack([as_weights(name, part, dtype) for part in (array.real, array.imag)])


def _as_range(
    name: str, low: Any, high: Any, dtype: np.dtype, allowed: Any, interval: str
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The arguments `min_<name>` and `max_<name>`, in order."""
    low, high = (
        as_scalar(f"{end}_{name}", x, dtype, lambda x: (x >= 0) & allowed(x), f"in {interval}")
        for end, x in (("min", low), ("max", high))
    )
    if not is_traced(ordered := low <= high) and not ordered:
        raise ValueError(f"`min_{name}` is {low:g}, expected at most `max_{name}`, {high:g}.")
    return jnp.where(ordered, low, jnp.nan), high


@eqx.filter_jit
def _draw(
    key: PRNGKeyArray, input_size: int, size: int, radii: Any, phases: Any, scale: Array
) -> tuple[Array, Array, Array]:
    bits = jax.random.bits(key, (size, 1 + input_size), jnp.uint32)
    uniform = as_uniform(bits).astype(scale.dtype)
    area, angle = jnp.split((uniform[:, 0] + 1) / 2, 2)
    square = radii[0] ** 2 + area * (radii[1] ** 2 - radii[0] ** 2)
    radius, phase = jnp.sqrt(square), phases[0] + angle * (phases[1] - phases[0])
    B = jnp.tile(jnp.sqrt(1 - square), 2)[:, None] * uniform[:, 1:] * scale.reshape(1, -1)
    return radius * jnp.cos(phase), radius * jnp.sin(phase), B
