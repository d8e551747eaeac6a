"""Readouts that learn one row at a time."""

import abc
import math
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import (
    USE_FLOAT64,
    as_dtype,
    as_positive,
    as_real,
    as_scalar,
    as_size,
    check_values,
    is_traced,
)
from .._memory import require_memory
from .._platform import choices
from .._status import Status
from ..core import LinearReadout
from ..linalg import matmul, safe_norm
from ._base import AbstractEstimator
from ._rows import Origin, fold_rows, is_precision_limited

State = TypeVar("State")


class AbstractOnlineEstimator(AbstractEstimator, Generic[State]):
    """An estimator that is also a step, for use inside a scan of one's own."""

    ordered: ClassVar[bool] = True

    @abc.abstractmethod
    def init_state(self, features: int, outputs: int, *, dtype: DTypeLike | None = None) -> State:
        """The state before any row."""

    @abc.abstractmethod
    def readout(self, state: State) -> LinearReadout:
        """What has been learnt so far."""

    @abc.abstractmethod
    def _learn(self, state: State, x: Array, y: Array, weight: Array) -> State:
        """The state after a row of positive weight."""

    def step(
        self, state: State, x: Float[Array, " features"], y: Float[Array, " outputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        """Predict `y` from `x`, then learn from both. A `y` that holds NaN is not learnt from."""
        readout = self.readout(state)
        dtype = readout.weights.dtype
        x, y = (jnp.array(as_real(name, a), dtype) for name, a in (("x", x), ("y", y)))
        if (*x.shape, *y.shape) != readout.weights.shape or x.ndim != 1:
            raise ValueError(
                f"`x` has shape {x.shape} and `y` {y.shape}, expected ({readout.input_size},) and "
                f"({readout.output_size},), as given to `init_state`."
            )
        if not is_traced(x, y) and not np.isnan(y).any():
            check_values("x", np.asarray(x)[None], x.dtype)
            check_values("y", np.asarray(y)[None], y.dtype, missing=True)
        weight = (~jnp.isnan(y).any()).astype(y.dtype)
        return self._consider(state, x, y, weight), readout.step((), x)[1]

    def _consider(self, state: State, x: Array, y: Array, weight: Array) -> State:
        used = weight > 0
        x, y, weight = jnp.where(used, x, 0), jnp.where(used, y, 0), jnp.where(used, weight, 1)
        after = self._learn(state, x, y, weight)
        return jax.tree.map(lambda a, b: jnp.where(used, a, b), after, state)

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> State:
        return self.init_state(features, outputs, dtype=dtype)

    def update(
        self,
        carry: State,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows outputs"],
        weight: Float[Array, " rows"],
        index: Int[Array, " rows"],
    ) -> State:
        def step(state: State, row: tuple[Array, Array, Array]) -> tuple[State, None]:
            return self._consider(state, *row), None

        def learn(state: State, x: Array, y: Array, weight: Array) -> State:
            return lax.scan(step, state, (x.T, y.T, weight), unroll=choices().unroll)[0]

        return fold_rows(learn, carry, x.T, y.T, weight, max(128, math.isqrt(len(weight))))

    def finish(self, carry: State, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        readout = self.readout(carry)
        finite = jnp.isfinite(readout.weights).all() & jnp.isfinite(readout.intercept).all()
        return readout, jnp.where(finite, jnp.int32(Status.SUCCESS), Status.SOLVE_FAILED)


class LMS(AbstractOnlineEstimator[Array]):
    """Least mean squares: after each row, `[c, W] += rate [1, x] error`.

    Args:
        rate: The step. With `normalize` it is divided by `1 + ‖x‖²`, and must lie in (0, 2), where
            it is stable on any data.
        normalize: Whether to do so.
    """

    rate: Float[Array, ""]
    normalize: bool
    advice: ClassVar[str] = "LMS diverged; lower `rate`, or leave `normalize` on."

    def __init__(self, rate: Any = 0.1, *, normalize: bool = True) -> None:
        dtype, self.normalize = as_dtype(None), bool(normalize)
        self.rate = (
            as_scalar("rate", rate, dtype, lambda r: (r > 0) & (r < 2), "in (0, 2)")
            if normalize
            else as_positive("rate", rate, dtype)
        )

    def init_state(
        self, features: int, outputs: int, *, dtype: DTypeLike | None = None
    ) -> Float[Array, "1+features outputs"]:
        features, outputs = as_size("features", features), as_size("outputs", outputs)
        self.check(features, outputs, 1, dtype := as_dtype(dtype))
        return jnp.zeros((1 + features, outputs), dtype)

    def readout(self, state: Array) -> LinearReadout:
        return LinearReadout(state[1:], state[0], jnp.zeros((), state.dtype))

    def _learn(self, state: Array, x: Array, y: Array, weight: Array) -> Array:
        row = jnp.pad(x, (1, 0), constant_values=1)
        rate = weight * self.rate.astype(x.dtype) / (jnp.sum(row**2) if self.normalize else 1)
        return state + jnp.outer(row, rate * (y - matmul(row, state)))

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> Any:
        return self.init_state(features, outputs, dtype=dtype), jnp.array(False)

    def update(self, carry: Any, x: Array, y: Array, weight: Array, index: Array) -> Any:
        state, used = super().update(carry[0], x, y, weight, index), weight[:, None] > 0
        if self.normalize:
            return state, carry[1]
        # Weights can grow enormous and stay finite, so the latest rows judge them.
        errors = matmul(x, state[1:]) + state[:1] - y
        sizes = [safe_norm(jnp.where(used, a, 0)) for a in (y, errors)]
        return state, jnp.where(sizes[0] > 0, ~(sizes[1] <= 10 * sizes[0]), carry[1])

    def finish(self, carry: Any, rounding: Any = 1.0) -> tuple[LinearReadout, Int[Array, ""]]:
        readout, status = super().finish(carry[0], rounding)
        return readout, jnp.where(carry[1], Status.SOLVE_FAILED, status)


class _Recursion(NamedTuple):
    """A regression on [1, x - origin]. The first row is the origin and alone sets the intercept,
    which therefore needs no prior."""

    origin: Float[Array, " features"]
    offset: Float[Array, " outputs"]
    solution: Float[Array, "1+features outputs"]
    root: Float[Array, "1+features 1+features"]
    """root @ root.T is the inverse of the normal matrix, which rounding cannot make indefinite."""
    turn: Int[Array, ""]
    """The weight whose penalty is topped up next."""
    rows: Float[Array, ""]
    squared_norms: Float[Array, " features"]
    loss: Float[Array, " outputs"]


class RLS(AbstractOnlineEstimator[_Recursion]):
    """Recursive least squares, in square-root form. Without forgetting it is `Ridge(penalty)`.

    Args:
        penalty: Positive. Forgetting would wear it away, and weights that the data leave free
            would then blow up, so each step restores the penalty of one weight in turn.
        forgetting: In (0, 1]; each row multiplies the weight of all earlier ones by this.
    """

    penalty: Float[Array, ""]
    forgetting: Float[Array, ""]

    def __init__(self, penalty: Any = 1e-6, *, forgetting: Any = 1.0) -> None:
        dtype = as_dtype(None)
        self.penalty = as_positive("penalty", penalty, dtype)
        self.forgetting = as_scalar(
            "forgetting", forgetting, dtype, lambda f: (f > 0) & (f <= 1), "in (0, 1]"
        )

    def init_state(
        self, features: int, outputs: int, *, dtype: DTypeLike | None = None
    ) -> _Recursion:
        features, outputs = as_size("features", features), as_size("outputs", outputs)
        self.check(features, outputs, 1, dtype := as_dtype(dtype))
        scale = jnp.where(self._remembers(features, dtype), self.penalty**-0.5, jnp.nan)
        return _Recursion(
            jnp.zeros(features, dtype),
            jnp.zeros(outputs, dtype),
            jnp.zeros((1 + features, outputs), dtype),
            jnp.diag(jnp.full(1 + features, scale, dtype)),
            jnp.int32(0),
            jnp.zeros((), dtype),
            jnp.zeros(features, dtype),
            jnp.zeros(outputs, dtype),
        )

    def readout(self, state: _Recursion) -> LinearReadout:
        weights = state.solution[1:]
        intercept = state.offset + state.solution[0] - matmul(state.origin, weights)
        return LinearReadout(weights, intercept, self.penalty.astype(weights.dtype))

    def _learn(self, state: _Recursion, x: Array, y: Array, weight: Array) -> _Recursion:
        penalty, kept = self.penalty.astype(x.dtype), self.forgetting.astype(x.dtype)
        first = state.rows == 0
        origin, offset = jnp.where(first, x, state.origin), jnp.where(first, y, state.offset)
        # The row, and a pretended one that pulls one weight to zero by as much as it has lost.
        row = jnp.pad(x - origin, (1, 0), constant_values=1)
        rows = (matmul(row, state.root), state.root[1 + state.turn])
        errors = (y - offset - matmul(row, state.solution), -state.solution[1 + state.turn])
        lost = penalty * -jnp.expm1(len(x) * jnp.log(kept))
        weights = jnp.where(first, 0, weight), jnp.where(first, 0, lost)
        root, solution, loss = _potter(
            state.root, jnp.where(first, 1, lax.rsqrt(kept)), state.solution, rows, errors, weights
        )
        corner = (jnp.arange(len(root)) == 0) & first
        return _Recursion(
            origin,
            offset,
            solution,
            jnp.where(corner[:, None] & corner[None], lax.rsqrt(weight), root),
            (state.turn + 1) % len(x),
            kept * state.rows + weight,
            kept * state.squared_norms + weight * x**2,
            kept * state.loss + loss,
        )

    def finish(
        self, carry: _Recursion, rounding: Any = 1.0
    ) -> tuple[LinearReadout, Int[Array, ""]]:
        readout, status = super().finish(carry)
        scale = jnp.sqrt(carry.loss / carry.rows)
        origin = Origin(carry.origin, carry.offset, jnp.where(scale > 0, scale, 1))
        unit, squared_norms = readout.weights / origin.y_scale[None], rounding * carry.squared_norms
        loss = carry.loss / origin.y_scale**2
        limited = is_precision_limited(
            origin, unit, squared_norms, jnp.zeros_like(carry.rows), loss, carry.rows
        )
        status = jnp.where(limited & (status == Status.SUCCESS), Status.LOW_PRECISION, status)
        return readout, jnp.where(self.penalty > 0, status, Status.INVALID_PENALTY)

    def row_cost(self, features: int, outputs: int) -> int:
        return features * (features + outputs)

    def _remembers(self, features: int, dtype: np.dtype) -> Any:
        """Whether a penalty outlasts the wait for its next turn."""
        forgetting = self.forgetting if is_traced(self.forgetting) else float(self.forgetting)
        return forgetting >= float(np.finfo(dtype).eps) ** (1 / features)

    def check(self, features: int, outputs: int, rows: int, dtype: np.dtype) -> None:
        require_memory(
            4 * features * (features + outputs) * dtype.itemsize,
            f"RLS on {features:,} features and {outputs:,} outputs in {dtype}",
            "lower the reservoir's `size`, or use `LMS`",
        )
        if not is_traced(self.forgetting) and not self._remembers(features, dtype):
            least = float(np.finfo(dtype).eps) ** (1 / features)
            wider = "" if dtype == np.float64 else f", or {USE_FLOAT64}"
            raise ValueError(
                f"`forgetting` is {float(self.forgetting):g}, which remembers too few rows for "
                f"{features:,} features in {dtype}; raise it above {least:.6g}{wider}."
            )


def _potter(
    root: Array,
    growth: Array,
    solution: Array,
    rows: tuple[Array, Array],
    errors: tuple[Array, Array],
    weights: tuple[Array, Array],
) -> tuple[Array, Array, Array]:
    """Potter's update of `growth * root` by two rows in turn, in one pass over the matrix.

    `rows` holds their products with `root`, and `errors` their residuals before either is seen.
    Returns the root, the solution and the rise of the least loss.
    """

    def shares(f: Array, weight: Array) -> tuple[Array, Array]:
        damping = 1 / (1 + weight * jnp.sum(f**2))
        return weight * damping, weight * damping / (1 + jnp.sqrt(damping))

    f, g = growth * rows[0], growth * rows[1]
    overlap = jnp.sum(f * g)
    f_gain, f_cut = shares(f, weights[0])
    g, second = g - f_cut * overlap * f, errors[1] - f_gain * overlap * errors[0]
    g_gain, g_cut = shares(g, weights[1])
    u, v = growth * matmul(jnp.stack([f, g - f_cut * jnp.sum(f * g) * f]), root.T)
    return (
        growth * root - jnp.outer(f_cut * u, f) - jnp.outer(g_cut * v, g),
        solution + jnp.outer(f_gain * u, errors[0]) + jnp.outer(g_gain * v, second),
        f_gain * errors[0] ** 2 + g_gain * second**2,
    )
