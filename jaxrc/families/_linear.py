"""Linear systems."""

import functools
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_nonnegative, as_size, as_vector
from ..core import (
    AbstractSystem,
    Count,
    LinearReadout,
    Traits,
    as_step_input,
    assemble,
    recast,
)
from ..linalg import (
    AbstractOperator,
    Dense,
    Diagonal,
    Matrix,
    as_dense,
    as_operator,
    fixed_point,
    matmul,
    multiply,
    per_row,
    random_weights,
    require_input_memory,
    require_operator_memory,
    wrap,
)
from ._blocks import run_blocks, worth_blocks
from ._continuous import discretize

Reads = Literal["current", "previous"]


class LinearSystem(AbstractSystem):
    """A linear system with any number of inputs and outputs:

        x_t = A x_{t-1} + B u_t + bias
        y_t = C x_t + D u_t + offset

    It starts at `x0`, where an endless past of zero inputs leaves it: (I - A)⁻¹ bias, or zero if
    there is no such point.

    Args:
        A: `(states, states)`. This, `B` and `C` are arrays, which stay arrays, or SciPy sparse
            matrices or operators, which are held as operators.
        B: `(states, inputs)`.
        C: `(outputs, states)`.
        D: `(outputs, inputs)`; `None` is zero.
        bias: One number, or one per state.
        offset: One number, or one per output.
        reads: With "previous" the output holds x_{t-1}, as in SciPy and the control libraries.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    A: Matrix
    B: Matrix
    C: Matrix
    D: Float[Array, "outputs inputs"]
    bias: Float[Array, " states"] | None
    offset: Float[Array, " outputs"] | None
    x0: Float[Array, " states"]
    reads: Reads = eqx.field(static=True)

    def __init__(
        self,
        A: Any,
        B: Any,
        C: Any,
        D: Any = None,
        *,
        bias: Any = None,
        offset: Any = None,
        reads: Reads = "current",
        dtype: DTypeLike | None = None,
    ) -> None:
        dtype = as_dtype(dtype)
        self.reads = as_reads(reads)
        self.A, self.B, self.C = (
            _as_matrix(name, matrix, dtype) for name, matrix in (("A", A), ("B", B), ("C", C))
        )
        size, inputs, outputs = self.A.shape[0], self.B.shape[1], self.C.shape[0]
        if self.A.shape != (size, size):
            raise ValueError(f"`A` has shape {self.A.shape}, expected a square matrix.")
        if self.B.shape[0] != size or inputs < 1:
            raise ValueError(f"`B` has shape {self.B.shape}, expected ({size}, inputs) like `A`.")
        if self.C.shape[1] != size or outputs < 1:
            raise ValueError(f"`C` has shape {self.C.shape}, expected (outputs, {size}) like `A`.")
        self.D = jnp.zeros((outputs, inputs), dtype)
        if D is not None:
            self.D = as_dense(as_operator("D", D, dtype))
        if self.D.shape != (outputs, inputs):
            raise ValueError(f"`D` has shape {self.D.shape}, expected ({outputs}, {inputs}).")
        self.bias = None if bias is None else as_vector("bias", bias, size, dtype)
        self.offset = None if offset is None else as_vector("offset", offset, outputs, dtype)
        self.x0 = jnp.zeros(size, dtype) if self.bias is None else fixed_point(self.A, self.bias)

    @staticmethod
    def random(
        input_size: int,
        size: int,
        *,
        key: PRNGKeyArray | None,
        spectral_radius: Any = 0.9,
        input_scale: Any = 0.5,
        degree: int = 10,
        dtype: DTypeLike | None = None,
    ) -> "LinearSystem":
        """A linear reservoir for `fit`, whose output is its state. Arguments are those of `ESN`."""
        dtype = as_dtype(dtype)
        size, degree = as_size("size", size), as_size("degree", degree)
        require_operator_memory(size, degree, dtype)
        require_input_memory(size, input_size := as_size("input_size", input_size))
        A, B, _ = random_weights(
            as_key(key),
            input_size,
            size,
            degree,
            as_nonnegative("spectral_radius", spectral_radius, dtype),
            as_nonnegative("input_scale", input_scale, dtype),
            jnp.zeros((), dtype),
            # Nothing saturates here, so a radius of 0.999 must not come out as 1.001.
            rounds=min(max(2**17 // size, 1), 32),
        )
        A = A.matrix if isinstance(A, Dense) else A
        return assemble_linear(A, B, Diagonal(jnp.ones(size, dtype)), jnp.zeros_like(B), "current")

    @staticmethod
    def from_continuous(
        A: Any,
        B: Any,
        C: Any,
        D: Any = None,
        *,
        dt: Any = None,
        method: Literal["bilinear", "zoh"] = "bilinear",
        dtype: DTypeLike | None = None,
    ) -> "LinearSystem":
        """The discrete form of dx/dt = A x + B u, y = C x + D u. It reads the previous state.

        "bilinear" keeps the Hankel singular values and the peak norm at any step `dt`; `None`
        picks the step that conditions them best. "zoh" is exact for inputs held over each step.
        """
        matrices = LinearSystem(A, B, C, D, dtype=dtype)._matrices()
        return assemble_linear(*discretize(*matrices, dt, method), "previous")

    @property
    def input_size(self) -> int:
        return self.D.shape[-1]

    @property
    def output_size(self) -> int:
        return self.D.shape[-2]

    def init_state(self) -> Float[Array, " states"]:
        return self.x0

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "outputs *lanes"]]:
        u = as_step_input(self, state, u)
        after = wrap(self.A).mv(state) + wrap(self.B).mv(u)
        if self.bias is not None:
            after = after + per_row(self.bias, after)
        y = wrap(self.C).mv(after if self.reads == "current" else state) + multiply(self.D, u)
        return after, y if self.offset is None else y + per_row(self.offset, y)

    def _traits(self) -> Traits:
        return Traits(
            stack_shape=self.D.shape[:-2],
            step_lanes=lambda x, u: self.step(x, u),
            run_whole=functools.partial(LinearSystem._run_blocks, self),
            linear=True,
            normal_form=lambda: recast(LinearSystem, self),
        )

    def __sub__(self, other: "LinearSystem") -> "LinearSystem":
        """The dense system whose output is the difference of the two, with both states."""
        if not isinstance(other, LinearSystem):
            return NotImplemented
        if self.D.shape != other.D.shape:
            raise ValueError(
                f"The systems have (outputs, inputs) {self.D.shape} and {other.D.shape}, "
                "expected the same."
            )
        a, b = self, other
        if a.reads != b.reads:
            a, b = a._reading_previous(), b._reading_previous()
        (A1, B1, C1, D1), (A2, B2, C2, D2) = a._matrices(), b._matrices()
        (bias1, offset1), (bias2, offset2) = a._constants(), b._constants()
        return assemble_linear(
            block_diag(A1, A2),
            jnp.concatenate([B1, B2]),
            jnp.concatenate([C1, -C2], 1),
            D1 - D2,
            a.reads,
            jnp.concatenate([bias1, bias2]),
            offset1 - offset2,
            jnp.concatenate([a.x0, b.x0]),
        )

    def _rest(self) -> Float[Array, " states"]:
        """Where zero inputs lead. That is `x0`, unless the weights have been changed since."""
        return jnp.zeros_like(self.x0) if self.bias is None else fixed_point(self.A, self.bias)

    def _matrices(self) -> tuple[Array, Array, Array, Array]:
        """A, B, C and D as arrays."""
        return as_dense(self.A), as_dense(self.B), as_dense(self.C), self.D

    def _constants(self) -> tuple[Float[Array, " states"], Float[Array, " outputs"]]:
        """The bias and the offset, with zeros for `None`."""
        return (
            jnp.zeros_like(self.x0) if self.bias is None else self.bias,
            jnp.zeros_like(self.D[:, 0]) if self.offset is None else self.offset,
        )

    def _reading_previous(self) -> "LinearSystem":
        """The same states and outputs, written in the control libraries' convention."""
        if self.reads == "previous":
            return self
        A, B, C, D = self._matrices()
        offset = self.offset
        if self.bias is not None:
            offset = self._constants()[1] + matmul(C, self.bias)
        return assemble_linear(
            A, B, matmul(C, A), matmul(C, B) + D, "previous", self.bias, offset, self.x0
        )

    def _read_by(self, readout: LinearReadout) -> "LinearSystem":
        """This system followed by `readout`, as one."""
        C = wrap(self.C).transpose().mv(readout.weights).T
        D, offset = matmul(readout.weights.T, self.D), readout.step((), self._constants()[1])[1]
        return assemble_linear(self.A, self.B, C, D, self.reads, self.bias, offset, self.x0)

    def _run_blocks(self, state: Array, inputs: Array, count: Count) -> tuple[Array, Array] | None:
        if not worth_blocks(wrap(self.A), self.input_size, self.output_size, len(inputs)):
            return None
        system = self._reading_previous()
        return run_blocks(*system._matrices(), system.bias, system.offset, state, inputs, count)


def assemble_linear(
    A: Matrix,
    B: Matrix,
    C: Matrix,
    D: Array,
    reads: Reads,
    bias: Array | None = None,
    offset: Array | None = None,
    x0: Array | None = None,
) -> LinearSystem:
    """A system from its fields, unchecked."""
    x0 = jnp.zeros(A.shape[0], D.dtype) if x0 is None else x0
    return assemble(LinearSystem, A=A, B=B, C=C, D=D, bias=bias, offset=offset, x0=x0, reads=reads)


def as_reads(reads: Any) -> Reads:
    """One of the two read conventions."""
    if reads not in ("current", "previous"):
        raise ValueError(f'`reads` must be "current" or "previous", but is {reads!r}.')
    return reads


def _as_matrix(name: str, matrix: Any, dtype: Any) -> Matrix:
    operator = as_operator(name, matrix, dtype)
    keep = isinstance(matrix, AbstractOperator) or not isinstance(operator, Dense)
    return operator if keep else operator.as_matrix()
