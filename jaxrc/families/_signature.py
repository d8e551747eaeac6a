"""The signature state-affine system, and its random projection."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_scalar, as_size
from .._memory import require_memory
from ..core import AbstractSystem, Traits, as_step_input, assemble, bound_check
from ..linalg import fixed_point, matmul, per_row
from ._affine import (
    Powers,
    StateAffine,
    all_powers,
    as_bound,
    as_contraction,
    largest_gain,
    monomials,
)


class SigSAS(AbstractSystem):
    """The signature state-affine system of Cuchiero, Gonon, Grigoryeva, Ortega and Teichmann,
    "Discrete-time signatures and randomness in reservoir computing".

    Let m(u) list the monomials of `u / input_bound` up to `degree`, from 1. The state, which is
    also the output, is the Kronecker product

        m(u_{t - delays + 1}) ⊗ ... ⊗ m(u_{t-1}) ⊗ m(u_t)

    with each entry times `decay` to the lag of its oldest factor other than 1. A linear readout is
    thus a truncated Volterra series. The system starts from a past of zeros.

    Args:
        input_size: Channels of the input.
        delays: How many rows enter, the present one included.
        degree: The highest total degree of a monomial of one row.
        decay: In (0, 1); the weight of older inputs.
        input_bound: The largest input, in absolute value. `fit` scales its inputs into it.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    decay: Float[Array, ""]
    delays: int = eqx.field(static=True)
    powers: Powers = eqx.field(static=True)
    input_bound: float = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        delays: int,
        *,
        degree: int = 2,
        decay: Any = 0.8,
        input_bound: float = 1.0,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype = as_dtype(dtype)
        self.delays, self.powers = _as_shape(
            input_size, delays, degree, 4 * dtype.itemsize, "`input_size`"
        )
        self.decay = as_scalar("decay", decay, dtype, lambda d: (d > 0) & (d < 1), "in (0, 1)")
        self.input_bound = as_bound(input_bound)

    @staticmethod
    def projected(
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        delays: int,
        degree: int = 2,
        contraction: Any = 0.9,
        input_bound: float = 1.0,
        dtype: DTypeLike | None = None,
    ) -> StateAffine:
        """The signature system under a Johnson-Lindenstrauss map S to `size` states.

        S has normal entries of variance `1 / size`, and the result has the weights S A[i] Sᵀ and
        S b[i]. `decay` is set so that every step shrinks distances by `contraction`, in [0, 1), for
        inputs within `input_bound`. The other arguments are those of `SigSAS`.
        """
        dtype, size, bound = as_dtype(dtype), as_size("size", size), as_bound(input_bound)
        delays, powers = _as_shape(
            input_size,
            delays,
            degree,
            size * (8 + dtype.itemsize),
            "`size` or `input_size`",
        )
        require_memory(
            4 * len(powers) * size**2 * dtype.itemsize,
            f"A state-affine system of {size:,} states and {len(powers):,} monomials",
            "lower `size` or `degree`",
        )
        peaks = jnp.asarray(bound ** np.sum(powers, 1), dtype)
        contraction = as_contraction(contraction, dtype)
        A, b, x0 = _project(as_key(key), size, len(powers) ** delays, peaks, contraction)
        return _assemble_affine(A, b, x0, powers, bound)

    @property
    def input_size(self) -> int:
        return len(self.powers[0])

    @property
    def output_size(self) -> int:
        return len(self.powers) ** self.delays

    def init_state(self) -> Float[Array, " states"]:
        return jnp.eye(1, self.output_size, dtype=self.decay.dtype)[0]

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "states *lanes"]]:
        newest = monomials(self.powers, as_step_input(self, state, u) / self.input_bound)
        # The leading entries are those whose oldest factor is 1, and so can be dropped.
        kept = self.decay * state[: len(state) // len(self.powers)]
        kept = jnp.concatenate([kept[:1] + (1 - self.decay), kept[1:]])
        state = lax.collapse(kept[:, None] * newest[None], 0, 2)
        return state, state

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.decay.shape,
            settings=("decay",),
            check_inputs=bound_check(self),
            step_lanes=lambda x, u: self.step(x, u),
            # In the maximum norm, since no monomial exceeds 1 in size.
            contraction=lambda: self.decay,
            normal_form=lambda: self.as_state_affine(),
        )

    def as_state_affine(self) -> StateAffine:
        """The `StateAffine` with the same states and outputs. Its matrices are dense."""
        terms, size, dtype = len(self.powers), self.output_size, self.decay.dtype
        require_memory(
            4 * terms * size**2 * dtype.itemsize,
            f"Writing a signature of {size:,} states as {terms:,} dense matrices",
            "lower `delays` or `degree`, or use `SigSAS.projected`",
        )
        kept, term = np.arange(size // terms)[None], np.arange(terms)[:, None]
        scales = jnp.asarray(1 / self.input_bound ** np.sum(self.powers, 1)[:, None], dtype)
        A = jnp.zeros((terms, size, size), dtype)
        A = A.at[term, terms * kept + term, kept].set(self.decay * scales)
        b = (1 - self.decay) * scales * jnp.eye(terms, size, dtype=dtype)
        return _assemble_affine(A, b, self.init_state(), self.powers, self.input_bound)


def _as_shape(
    input_size: Any, delays: Any, degree: Any, entry_bytes: int, options: str
) -> tuple[int, Powers]:
    """The delays and the monomials, if there is room for `entry_bytes` for each product."""
    input_size, degree = as_size("input_size", input_size), as_size("degree", degree)
    delays, terms = as_size("delays", delays), math.comb(input_size + degree, degree)
    require_memory(
        entry_bytes * terms ** min(delays, 100),
        f"A signature of {terms:,}^{delays} products",
        f"lower `delays` or `degree`, or {options}, or use `StateAffine`, which draws a small "
        "system directly",
    )
    return delays, all_powers(input_size, degree)


def _assemble_affine(A: Array, b: Array, x0: Array, powers: Powers, bound: float) -> StateAffine:
    fields = dict(C=None, offset=None, powers=powers, input_bound=bound)
    return assemble(StateAffine, A=A, b=b, x0=x0, **fields)


def draw_map(
    key: PRNGKeyArray, size: int, products: int, dtype: DTypeLike
) -> Float[Array, "size products"]:
    """The Johnson-Lindenstrauss map, the same in both precisions."""
    return jax.random.normal(key, (size, products), jnp.float32).astype(dtype) / size**0.5


@eqx.filter_jit
def _project(
    key: PRNGKeyArray, size: int, products: int, peaks: Float[Array, " terms"], contraction: Array
) -> tuple[Array, Array, Array]:
    """A, b and the state at rest. Monomial i moves entry j to entry `terms * j + i`."""
    S, terms = draw_map(key, size, products, peaks.dtype), len(peaks)
    moved = S.reshape(size, -1, terms).transpose(2, 0, 1)
    A = matmul(moved, S[None, :, : products // terms].mT)
    A = per_row(contraction / largest_gain(A) / peaks, A) * A
    b = S[:, :terms].T / peaks[:, None]
    return A, b, fixed_point(A[0], b[0])
