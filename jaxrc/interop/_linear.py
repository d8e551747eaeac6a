"""Linear systems from and to python-control and SciPy, which both compute

    z_{t+1} = F z_t + G u_t,    y_t = H z_t + J u_t

from a state of zero, unless a simulation is given another.
"""

from typing import Any, cast

import jax
import numpy as np
import scipy
from jax.typing import DTypeLike

from .._checks import as_positive, require_host
from .._extras import needs_extra
from ..analysis import is_exact
from ..core import check_system
from ..families import (
    LinearSystem,
    Model,
    Reads,
    as_reads,
    check_fitted,
    linear_form,
)
from ._foreign import choose_dtype, class_path

Matrices = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_CONTROL = (
    "control.statesp.StateSpace",
    "control.statesp.LinearICSystem",
    "control.xferfcn.TransferFunction",
)
_SCIPY = ("StateSpace", "TransferFunction", "ZerosPolesGain")
_SAMPLE = "or pass its four matrices to jaxrc.LinearSystem.from_continuous"


def from_control(
    system: Any, *, reads: Reads = "previous", dtype: DTypeLike | None = None
) -> LinearSystem:
    """The system whose outputs are those of `control.forced_response`, with time first.

    Args:
        system: A `StateSpace` or a `TransferFunction` in discrete time. Its `dt` is not kept: one
            step is one sample.
        reads: "previous" keeps the four matrices. "current" keeps the states if some C gives
            C F = H without losing digits, and otherwise adds one for each output, after them.
        dtype: float32 or float64; `None` follows JAX's default, and warns if that rounds weights.
    """
    if class_path(system) not in _CONTROL:
        raise TypeError(
            f"`system` is a {class_path(system)}, expected a StateSpace or a TransferFunction of "
            "python-control, and no subclass. For four matrices, call jaxrc.LinearSystem(A, B, C, "
            'D, reads="previous").'
        )
    system = system.to_ss()
    if not system.dt and system.nstates:
        held = "is in continuous time" if system.dt == 0 else "has no time base"
        raise ValueError(
            f"`system` {held} (dt={system.dt}), and a LinearSystem is discrete. Build it with "
            f"`dt`, or convert `system.sample(dt)`, {_SAMPLE}."
        )
    matrices = _matrices(system)
    return _imported(matrices, reads, choose_dtype(dtype, matrices))


def from_scipy(
    system: Any, *, reads: Reads = "previous", dtype: DTypeLike | None = None
) -> LinearSystem:
    """The system whose outputs are those of `scipy.signal.dlsim`.

    Args:
        system: A `scipy.signal.dlti` in any of its three forms. Its `dt` is not kept.
        reads: As for `from_control`.
        dtype: float32 or float64; `None` follows JAX's default, and warns if that rounds weights.
    """
    kind = class_path(system).removeprefix("scipy.signal._ltisys.")
    if kind in (f"{form}Continuous" for form in _SCIPY):
        raise ValueError(
            "`system` is in continuous time, and a LinearSystem is discrete. Build it with `dt`, "
            f"or convert `system.to_discrete(dt)`, {_SAMPLE}."
        )
    if kind not in (f"{form}Discrete" for form in _SCIPY):
        raise TypeError(
            f"`system` is a {class_path(system)}, expected a scipy.signal.dlti, and no subclass of "
            "your own; for matrices, pass scipy.signal.dlti(A, B, C, D)."
        )
    matrices = _matrices(system.to_ss())
    return _imported(matrices, reads, choose_dtype(dtype, matrices))


def to_control(system: Any, *, dt: Any = True, constant_input: bool = False) -> Any:
    """The discrete `control.StateSpace` with the same outputs. It needs the `control` extra.

    Args:
        system: Any linear one, such as a `LinearSystem`, a `DelayLine` or a composition of such. A
            model fitted on one with a linear readout is exported in the user's units.
        dt: The time between samples; `True` leaves it open.
        constant_input: Add a last input, to be held at 1, which carries any bias, offset and
            initial state. The exported state is then the system's less its initial one. Without
            this, a system that has any of the three is refused.
    """
    matrices, dt = _exported("to_control", system, constant_input), _as_dt(dt)
    with needs_extra("control", "control", "`to_control`"):
        import control
    return control.StateSpace(*matrices, dt, remove_useless_states=False)


def to_scipy(system: Any, *, dt: Any = True, constant_input: bool = False) -> Any:
    """The `scipy.signal.dlti`, in state space, with the same outputs. See `to_control`.

    Examples:
        >>> import jaxrc
        >>> system = jaxrc.LinearSystem([[0.5]], [[1.0]], [[2.0]], reads="previous")
        >>> jaxrc.interop.to_scipy(system).A.tolist()
        [[0.5]]
    """
    return scipy.signal.dlti(*_exported("to_scipy", system, constant_input), dt=_as_dt(dt))


def _matrices(system: Any) -> Matrices:
    return np.array(system.A), np.array(system.B), np.array(system.C), np.array(system.D)


def _imported(matrices: Matrices, reads: Reads, dtype: np.dtype) -> LinearSystem:
    system = LinearSystem(*matrices, reads="previous", dtype=dtype)
    if as_reads(reads) == "previous":
        return system
    F, G, H, J = (np.asarray(matrix, np.float64) for matrix in matrices)
    C = np.linalg.lstsq(F.T, H.T)[0].T
    if _reads_as_well(C, (F, G, H, J), dtype):
        return LinearSystem(F, G, C, J - C @ G, dtype=dtype)
    states, outputs = len(F), len(H)
    A, B = np.pad(np.vstack([F, H]), ((0, 0), (0, outputs))), np.pad(G, ((0, outputs), (0, 0)))
    return LinearSystem(A, B, np.eye(outputs, states + outputs, states), J, dtype=dtype)


def _reads_as_well(C: np.ndarray, matrices: Matrices, dtype: np.dtype) -> bool:
    """Whether C x_t - C G u_t is H x_{t-1} to all but a few digits, whatever the states' units."""
    F, G, H, J = matrices
    eps = np.finfo(dtype).eps  # pyright: ignore
    with np.errstate(over="ignore", invalid="ignore"):
        # How large each state gets after an impulse in each input; and an initial state of ones.
        response, sizes = G, np.abs(G)
        for _ in range(len(F)):
            response = F @ response
            sizes = np.maximum(sizes, np.abs(response))
        sizes = np.column_stack([sizes, np.ones(len(F))])
        G, J = (np.pad(np.abs(matrix), ((0, 0), (0, 1))) for matrix in (G, J))
        error = np.abs(C @ F - H) @ sizes + eps * np.abs(C) @ (np.abs(F) @ sizes + G)
        allowed = min(1e4 * eps, 1e-5) * (np.abs(H) @ sizes + J)
    return bool(np.isfinite(allowed).all() and (error <= allowed).all())


def _exported(function: str, system: Any, constant_input: bool) -> Matrices:
    check_system("system", system)
    require_host(function, "", system)
    check_fitted(system, "system")
    # Folding a large shift of the inputs into the constants cancels more digits than float32 has.
    with jax.enable_x64(True):
        system = _as_linear(jax.tree.map(_widened, system))._reading_previous()
        F, G, H, J = (np.array(matrix, np.float64) for matrix in system._matrices())
        bias, offset, x0 = (np.asarray(a, np.float64) for a in (*system._constants(), system.x0))
    if constant_input:
        drive, direct = bias + F @ x0 - x0, offset + H @ x0
        return F, np.column_stack([G, drive]), H, np.column_stack([J, direct])
    constants = {"a bias": bias, "an output offset": offset, "an initial state": x0}
    if held := [name for name, values in constants.items() if values.any()]:
        raise ValueError(
            f"`system` has {' and '.join(held)}, which a state-space system cannot hold. Pass "
            "`constant_input=True` to add a last input that carries them, and hold it at 1."
        )
    return F, G, H, J


def _widened(leaf: Any) -> Any:
    return leaf.astype(np.float64) if getattr(leaf, "dtype", None) == np.float32 else leaf


def _as_linear(system: Any) -> LinearSystem:
    """The whole of `system` as one `LinearSystem`, with its constants."""
    form: Any = linear_form(system)
    if not is_exact(form, (LinearSystem,)):
        held = type(system).__name__
        if isinstance(system, Model):
            held += f" of {type(system.reservoir).__name__} and {type(system.readout).__name__}"
        raise TypeError(
            f"`system` is a {held}, expected a LinearSystem, or any system or fitted model whose "
            "parts are all linear."
        )
    return cast(LinearSystem, form._unscaled() if type(form) is Model else form)


def _as_dt(dt: Any) -> bool | float:
    if dt is True:
        return True
    as_positive("dt", dt, np.float32)
    return float(dt)
