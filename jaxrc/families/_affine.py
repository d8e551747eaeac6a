"""State-affine systems."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_nonnegative, as_scalar, as_size, as_vector, as_weights
from .._memory import require_memory
from ..core import (
    AbstractSystem,
    LinearReadout,
    Traits,
    as_step_input,
    assemble,
    bound_check,
    recast,
)
from ..linalg import fixed_point, matmul, multiply, per_row, singular_values, to_orthogonal

Powers = tuple[tuple[int, ...], ...]


class StateAffine(AbstractSystem):
    """A system that is affine in its state and polynomial in its input:

        x_t = Σ_i m_i(u_t) (A[i] x_{t-1} + b[i])
        y_t = C x_t + offset

    The monomial m_i raises each channel to its entry of `powers[i]`, and m_0 is 1. `C` of `None`
    is the identity. The system starts at `x0`, where an endless past of zero inputs leaves it.

    The constructor draws a reservoir. Each `A[i]` is a scaled orthogonal matrix, and their norms
    are such that every step shrinks distances by `contraction`, which proves the echo state
    property for inputs within `input_bound`.

    Args:
        input_size: Channels of the input.
        size: States.
        key: Draws the weights; one key gives the same system in both precisions.
        degree: The highest total degree of a monomial; all up to it are used.
        contraction: In [0, 1). Two thirds go to `A[0]`, and the others share the rest.
        input_scale: Each m_i(u) b[i] is uniform within at most this.
        input_bound: The largest input, in absolute value. `fit` scales its inputs into it.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    A: Float[Array, "terms states states"]
    b: Float[Array, "terms states"]
    C: Float[Array, "outputs states"] | None
    offset: Float[Array, " outputs"] | None
    x0: Float[Array, " states"]
    powers: Powers = eqx.field(static=True)
    input_bound: float = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        degree: int = 2,
        contraction: Any = 0.9,
        input_scale: Any = 0.5,
        input_bound: float = 1.0,
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype, size = as_dtype(dtype), as_size("size", size)
        input_size, degree = as_size("input_size", input_size), as_size("degree", degree)
        terms = math.comb(input_size + degree, degree)
        require_memory(
            4 * terms * size**2 * dtype.itemsize,
            f"A state-affine system of {size:,} states and {terms:,} monomials",
            "lower `size` or `degree`, or `input_size`",
        )
        self.powers = all_powers(input_size, degree)
        self.input_bound = as_bound(input_bound)
        self.A, self.b = _draw(
            as_key(key),
            size,
            jnp.asarray(self._peaks(), dtype),
            as_contraction(contraction, dtype),
            as_nonnegative("input_scale", input_scale, dtype),
        )
        self.C = self.offset = None
        self.x0 = fixed_point(self.A[0], self.b[0])

    @staticmethod
    def from_weights(
        A: Any,
        b: Any,
        C: Any = None,
        *,
        powers: Any = None,
        offset: Any = None,
        input_bound: float = 1.0,
        dtype: DTypeLike | None = None,
    ) -> "StateAffine":
        """A system with the given weights, whose echo state property is the caller's to ensure.

        `A` is `(terms, states, states)` and `b` is `(terms, states)`. `powers` is
        `(terms, input_size)`, with a first row of zeros; `None` means 1, u, u², ... of one input.
        """
        dtype = as_dtype(dtype)
        A, b = as_weights("A", A, dtype), as_weights("b", b, dtype)
        if A.ndim != 3 or A.shape[1] != A.shape[2] or not len(A):
            raise ValueError(f"`A` has shape {A.shape}, expected (terms, states, states).")
        terms, size, _ = A.shape
        if b.shape != (terms, size):
            raise ValueError(f"`b` has shape {b.shape}, expected ({terms}, {size}) like `A`.")
        if C is not None:
            C = as_weights("C", C, dtype)
            if C.ndim != 2 or C.shape[1] != size or not len(C):
                raise ValueError(f"`C` has shape {C.shape}, expected (outputs, {size}) like `A`.")
        if offset is not None:
            offset = as_vector("offset", offset, size if C is None else len(C), dtype)
        fields = dict(powers=_as_powers(powers, terms), input_bound=as_bound(input_bound))
        x0 = fixed_point(A[0], b[0])
        return assemble(StateAffine, A=A, b=b, C=C, offset=offset, x0=x0, **fields)

    @property
    def input_size(self) -> int:
        return len(self.powers[0])

    @property
    def output_size(self) -> int:
        return self.x0.shape[-1] if self.C is None else self.C.shape[-2]

    def init_state(self) -> Float[Array, " states"]:
        return self.x0

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "outputs *lanes"]]:
        factors = monomials(self.powers, as_step_input(self, state, u))
        terms = multiply(lax.collapse(self.A, 0, 2), state).reshape(len(self.A), *state.shape)
        state = jnp.sum(factors[:, None] * (terms + per_row(self.b, terms)), 0)
        y = state if self.C is None else multiply(self.C, state)
        return state, y if self.offset is None else y + per_row(self.offset, y)

    def _traits(self) -> Traits:
        def contraction() -> Float[Array, ""]:
            return largest_gain(per_row(jnp.asarray(self._peaks(), self.A.dtype), self.A) * self.A)

        return Traits(
            stack_shape=self.x0.shape[:-1],
            check_inputs=bound_check(self),
            step_lanes=lambda x, u: self.step(x, u),
            contraction=contraction,
            normal_form=lambda: recast(StateAffine, self),
        )

    def _rest(self) -> Float[Array, " states"]:
        """Where zero inputs lead. That is `x0`, unless the weights have been changed since."""
        return fixed_point(self.A[0], self.b[0])

    def _peaks(self) -> Float[np.ndarray, " terms"]:
        """The largest absolute value of each monomial within the input bound."""
        return self.input_bound ** np.sum(self.powers, 1)

    def _read_by(self, readout: LinearReadout) -> "StateAffine":
        """This system followed by `readout`, as one."""
        C = readout.weights.T if self.C is None else matmul(readout.weights.T, self.C)
        offset = readout.intercept if self.offset is None else readout.step((), self.offset)[1]
        return assemble(StateAffine, **vars(self) | dict(C=C, offset=offset))


def all_powers(input_size: int, degree: int) -> Powers:
    """The exponents of every monomial up to a total degree, the lowest first."""
    return tuple(
        tuple(factors.count(channel) for channel in range(input_size))
        for total in range(degree + 1)
        for factors in itertools.combinations_with_replacement(range(input_size), total)
    )


def monomials(powers: Powers, u: Float[Array, "inputs *lanes"]) -> Float[Array, "terms *lanes"]:
    """The value of each monomial."""
    one = jnp.ones_like(u[0])
    return jnp.stack(
        [math.prod((u[j] ** p for j, p in enumerate(row) if p), start=one) for row in powers]
    )


def largest_gain(A: Float[Array, "terms states states"]) -> Float[Array, ""]:
    """A bound on the 2-norm of Σ m_i A[i] where no m_i exceeds 1 in size.

    It is the lesser of the triangle inequality's and Cauchy-Schwarz's.
    """
    if not A.size:
        return jnp.zeros((), A.dtype)
    stacked = singular_values(lax.collapse(A, 0, 2)).max()
    return jnp.minimum(jnp.linalg.norm(A, 2, (1, 2)).sum(), len(A) ** 0.5 * stacked)


@eqx.filter_jit
def _draw(
    key: PRNGKeyArray, size: int, peaks: Float[Array, " terms"], contraction: Array, scale: Array
) -> tuple[Array, Array]:
    terms, (first, second) = len(peaks), jax.random.split(key)
    normal = jax.random.normal(first, (terms, size, size), jnp.float32).astype(peaks.dtype)
    q = to_orthogonal(normal)
    shares = jnp.full_like(peaks, 1 / (3 * (terms - 1))).at[0].set(2 / 3)
    uniform = jax.random.uniform(second, (terms, size), jnp.float32, -1, 1).astype(peaks.dtype)
    return per_row(contraction * shares / peaks, q) * q, (scale / peaks)[:, None] * uniform


def as_contraction(contraction: Any, dtype: DTypeLike) -> Float[Array, ""]:
    return as_scalar("contraction", contraction, dtype, lambda c: (c >= 0) & (c < 1), "in [0, 1)")


def as_bound(bound: Any) -> float:
    as_scalar("input_bound", bound, "float32", lambda x: x > 0, "finite and positive")
    return float(bound)


def _as_powers(powers: Any, terms: int) -> Powers:
    table = np.arange(terms)[:, None] if powers is None else np.asarray(powers)
    if table.ndim != 2 or len(table) != terms or not table.size:
        raise ValueError(f"`powers` has shape {table.shape}, expected ({terms}, input_size).")
    if table.dtype.kind not in "iu" or (table < 0).any():
        raise ValueError(f"`powers` must hold integers of at least 0, but is {table.tolist()}.")
    if table[0].any() or len(np.unique(table, axis=0)) < terms:
        raise ValueError(
            f"`powers` must start with a row of zeros and repeat no row, but is {table.tolist()}."
        )
    return tuple(map(tuple, table.tolist()))
