"""What the approximation theorems ask of a reservoir's network."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .._checks import as_real, require_host
from .._memory import require_memory
from .._programs import program
from ..core import AbstractSystem, check_system, normal_form
from ..families import ESN, BarronReservoir, LinearSystem, Model

Square = Float[np.ndarray, "states states"]

_DEFAULT_SHARE = 0.9


@dataclasses.dataclass(frozen=True)
class Conditions:
    """The report of `conditions`, for a network x' = A x + B u + bias. Print it to read it.

    K is the first `states` columns of [B, AB, A²B, ...]. A network that is not linear is described
    by its linearisation at its initial state and a zero input.
    """

    checks: dict[str, bool]
    """Each condition in words, and whether it is met."""
    states: int
    lags: int
    """⌈states / inputs⌉: the blocks of K."""
    rank: int
    """Of K in float64, once its columns have length 1."""
    contraction: float
    """‖A‖₂."""
    input_gain: float
    """‖B‖₂."""
    bias_norm: float
    rate: float
    """The l of Λ = diag(I, l I, l² I, ...)."""
    inverse_norm: float
    """‖K⁻¹Λ‖₂; infinite if K is singular."""

    @property
    def holds(self) -> bool:
        """Whether every check is met. The conditions on the target are the caller's to ensure."""
        return all(self.checks.values())

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        return "\n".join(
            [
                f"The network {'meets' if self.holds else 'does not meet'} the conditions.",
                *(f"  {'yes' if met else 'NO ':3}  {text}" for text, met in self.checks.items()),
                f"‖A‖ = {self.contraction:.6g}, and K has rank {self.rank} of {self.states}.",
                "The constant does not grow with the size if these stay bounded:",
                f"  ‖B‖ = {self.input_gain:.3g}, ‖bias‖ = {self.bias_norm:.3g}, "
                f"‖K⁻¹Λ‖ = {self.inverse_norm:.3g} at l = {self.rate:.3g}",
            ]
        )


def conditions(reservoir: AbstractSystem, *, rate: Any = None) -> Conditions:
    """Check a `BarronReservoir`, or a model fitted on one, against its approximation theorem.

    The network must be linear, with ‖A‖₂ < 1 and an invertible K. For `BarronReservoir.in_ball`
    a spectral radius below 1 takes the place of the norm. The work is cubic in the states.

    Args:
        reservoir: The reservoir or the model.
        rate: The l of ‖K⁻¹Λ‖, between 0 and ‖A‖₂. `None` means 0.9 min(‖A‖₂, 1).
    """
    check_system("reservoir", reservoir)
    require_host("conditions", "", reservoir, rate)
    reservoir = reservoir.reservoir if isinstance(reservoir, Model) else reservoir
    if not isinstance(reservoir, BarronReservoir):
        raise TypeError(
            "`reservoir` must be a BarronReservoir, or a model fitted on one, but is a "
            f"{type(reservoir).__name__}. To check a network, pass it as that class's `network`."
        )
    network, states = reservoir.network, reservoir.state_size
    require_memory(
        12 * 8 * states**2, f"Checking a network of {states:,} states", "lower its `states`"
    )
    with jax.ensure_compile_time_eval():
        A, B, bias = (np.asarray(a, np.float64) for a in _linearise(network))
    if not all(np.isfinite(a).all() for a in (A, B, bias)):
        raise ValueError("The network of `reservoir` has weights that are NaN or infinite.")
    norm, eps = float(np.linalg.norm(A, 2)), float(jnp.finfo(reservoir.features.bias.dtype).eps)
    rate = _as_rate(rate, min(norm, 1))
    unit, log_lengths = _unit_columns(A, B)
    rank = int(np.linalg.matrix_rank(unit))

    # Rounding an orthogonal matrix must not make it pass for a contraction.
    below_one = 1 - 4 * eps
    checks = {"the network is linear": _is_linear(network)}
    if reservoir.reads == "previous":
        checks["‖A‖ is below 1"] = norm < below_one
    else:
        checks["the powers of A vanish"] = bool(np.abs(np.linalg.eigvals(A)).max() < below_one)
    checks["K is invertible"] = rank == states
    inputs = B.shape[1]
    return Conditions(
        checks=checks,
        states=states,
        lags=-(-states // inputs),
        rank=rank,
        contraction=norm,
        input_gain=float(np.linalg.norm(B, 2)),
        bias_norm=float(np.linalg.norm(bias)),
        rate=rate,
        inverse_norm=_inverse_norm(unit, log_lengths, rate, inputs) if rank == states else math.inf,
    )


def _is_linear(network: AbstractSystem) -> bool:
    form = normal_form(network)
    if isinstance(form, ESN):
        return form.activation is jax.nn.identity
    return isinstance(form, LinearSystem)


@program
def _linearise(network: AbstractSystem) -> tuple[Array, Array, Array]:
    start, unravel = ravel_pytree(network.init_state())
    zero = jnp.zeros(network.input_size, start.dtype)

    def step(x: Array, u: Array) -> Array:
        return ravel_pytree(network.step(unravel(x), u)[0])[0]

    A, B = jax.jacfwd(step, (0, 1))(start, zero)
    return A, B, step(jnp.zeros_like(start), zero)


def _as_rate(rate: Any, limit: float) -> float:
    if rate is None:
        return _DEFAULT_SHARE * limit
    number = as_real("rate", rate)
    if number.shape != () or not 0 < float(number) < limit:
        raise ValueError(
            f"`rate` must be one number between 0 and {limit:.4g}, the smaller of ‖A‖ and 1, "
            f"but is {rate!r}."
        )
    return float(number)


def _unit_columns(A: Square, B: np.ndarray) -> tuple[Square, Float[np.ndarray, " states"]]:
    """K's columns at length 1, and the logarithms of their lengths, which would underflow."""
    columns, logs, block, log = [], [], B, np.zeros(B.shape[1])
    for _ in range(-(-len(A) // B.shape[1])):
        length = np.hypot.reduce(block, 0)
        length = np.where(length == 0, 1, np.abs(length))
        block, log = block / length, log + np.log(length)
        columns.append(block)
        logs.append(log)
        block = A @ block
    return np.hstack(columns)[:, : len(A)], np.concatenate(logs)[: len(A)]


def _inverse_norm(unit: Square, log_lengths: np.ndarray, rate: float, inputs: int) -> float:
    lag = np.arange(len(unit)) // inputs
    inverse = np.linalg.inv(unit)
    with np.errstate(divide="ignore", over="ignore"):
        log_rates = lag * np.log(np.where(lag == 0, 1, rate))
        logs = np.log(np.abs(inverse)) - log_lengths[:, None] + log_rates[None]
        peak = logs.max()
        return float(np.exp(peak) * np.linalg.norm(np.sign(inverse) * np.exp(logs - peak), 2))
