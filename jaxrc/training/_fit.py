"""Training a readout."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from .._checks import USE_FLOAT64, as_key, as_size, is_traced, require_host
from .._devices import as_mesh, require_same
from .._status import Status
from ..readouts import AbstractEstimator, Ridge, as_estimator
from ..readouts._loss import as_loss, warn_if_blunt
from ..systems import AbstractSystem, Model, Scaling, VolterraKernel, check_system, system_dtype
from ..systems._lesson import Lesson, Taught
from ..systems._static import standard_scaling
from ._kernel import regress_on_kernel
from ._regress import regress
from ._segments import Segments
from ._series import Timeline, as_timeline

_ADVICE = {
    Status.NO_ROWS: (
        "`targets` is NaN in every row after the washout, so nothing is left to fit. With a "
        "Feedback, a row needs the targets of the row before it too."
    ),
    Status.NONFINITE_STATES: (
        "The outputs of `reservoir` reached NaN or infinity on these inputs; "
        "lower its spectral radius or input scale, or give it a bounded activation."
    ),
    Status.INVALID_PENALTY: "The penalty or radius of `readout` is out of range or not finite.",
    Status.INVALID_LABELS: (
        "The logistic loss needs `targets` between 0 and 1; for labels of -1 and 1, pass "
        "`targets > 0`."
    ),
}


def fit(
    reservoir: AbstractSystem,
    inputs: Any,
    targets: Any,
    *,
    readout: AbstractEstimator | None = None,
    washout: int = 0,
    standardize: bool = True,
    key: PRNGKeyArray | None = None,
    devices: Sequence[Any] | None = None,
) -> Model:
    """Fit a readout from the reservoir's outputs to the targets.

    Args:
        reservoir: Any system.
        inputs: One series `(time, channels)`, a stack `(batch, time, channels)`, or a list of
            arrays of unequal length. Each series starts from the reservoir's initial state.
        targets: The same rows. A step whose target holds NaN is left out.
        readout: The estimator; `None` means `Ridge()`.
        washout: Steps at the start of each series that drive the reservoir but are not fitted.
        standardize: Whether the model shifts and scales each input channel to mean 0 and
            variance 1 over the training rows, or into the reservoir's `input_bound` if it has one.
        key: For estimators that draw random numbers, and for the noise of a `Noisy` reservoir.
        devices: Such as `jax.devices()`, to give each a segment of the rows. The model is the same
            to rounding. After `jax.distributed.initialize`, every process that owns one of them
            makes the same call with all of the data, and gets the model. Only `Ridge`, `RidgeCV`
            and `ConstrainedLeastSquares` can share their rows, and not under `jit`, `vmap` or
            `grad`. `None` uses the default device alone.

    Returns:
        The model. A direct call raises if the fit fails. Under `jit` or `vmap` it cannot: the
        model's `status` names the fault and its readout holds NaN.
    """
    check_system("reservoir", reservoir)
    estimator = Ridge() if readout is None else as_estimator(readout)
    mesh, key = None if devices is None else as_mesh(devices), as_key(key)
    dtype, washout = system_dtype(reservoir), as_size("washout", washout, 0)
    timeline = as_timeline(inputs, targets, reservoir.input_size, washout, dtype)
    loss = getattr(estimator, "loss", None)
    warn_if_blunt(loss, timeline.targets)

    scaling, problem, fault = prepare_rows(reservoir, timeline, washout, bool(standardize))
    reservoir._warn_beyond_bound(problem[0])
    logits = loss is as_loss("logistic")
    lesson = Lesson(*problem, timeline.position, key, timeline.targets, bool(standardize), logits)
    if mesh is None:
        reservoir, fitted, status = reservoir._teach(
            lesson, functools.partial(solve_lesson, estimator)
        )
    else:
        require_host("fit(..., devices=...)", "`devices=None`", reservoir, lesson, estimator)
        require_same(
            mesh,
            inputs=(timeline.inputs, timeline.position),
            targets=timeline.targets,
            reservoir=reservoir,
            readout=estimator,
            washout=washout,
            standardize=bool(standardize),
            key=key,
        )
        sharing = mesh if _can_share(mesh, reservoir, estimator) else None
        solve = functools.partial(solve_lesson, estimator, mesh=sharing)
        with jax.default_device(mesh.local_devices[0]):
            reservoir, fitted, status = reservoir._teach(lesson, solve)
    fitted, status = mark_fault(fitted, status, fault)
    if not is_traced(status):
        report(Status(int(status)), estimator)
    return Model(scaling, reservoir, fitted, status)


def solve_lesson(
    estimator: AbstractEstimator, system: AbstractSystem, lesson: Lesson, mesh: Mesh | None = None
) -> Taught:
    """Fit one readout to an ordinary system. With its estimator given, this is a `Solve`."""
    inputs, targets, weight, position, key, *_ = lesson
    arguments = inputs, targets, weight, estimator, key, position
    if isinstance(system, VolterraKernel):
        return Taught(*regress_on_kernel(system, *arguments))
    shared = (
        None if mesh is None else Segments(mesh, system, inputs, targets, weight, position, key)
    )
    return Taught(system, *regress(system, *arguments, shared=shared))


def _can_share(mesh: Mesh, reservoir: AbstractSystem, estimator: AbstractEstimator) -> bool:
    """Whether several devices can share the rows. If they are there but cannot, warn."""
    if mesh.size == 1:
        return False
    if isinstance(reservoir, VolterraKernel):
        reason = "A VolterraKernel compares every row with every other"
    elif not estimator.merges:
        habit = "learns from the rows in order" if estimator.ordered else "holds all rows at once"
        reason = f"{type(estimator).__name__} {habit}"
    else:
        return True
    warnings.warn(
        f"{reason}, so this fit cannot be shared between the {mesh.size} `devices`, and runs on "
        f"{mesh.local_devices[0]!r} alone. Ridge, RidgeCV and ConstrainedLeastSquares can be "
        "shared, on a reservoir of finite size.",
        stacklevel=3,
    )
    return False


def prepare_rows(
    reservoir: AbstractSystem, timeline: Timeline, washout: int, standardize: bool
) -> tuple[Scaling, tuple[Array, Array, Array], Int[Array, ""]]:
    """The scaling; scaled inputs, targets and row weights; and any fault in the data."""
    bound, raw = getattr(reservoir, "input_bound", None), reservoir._raw_channels()
    groups = reservoir._groups()
    alike = groups.number if groups.shared else 1
    return _prepare(timeline, jnp.asarray(washout), standardize, bound, raw, alike)


@eqx.filter_jit
def _prepare(
    timeline: Timeline,
    washout: Int[Array, ""],
    standardize: bool,
    bound: float | None,
    raw: tuple[int, ...],
    alike: int,
) -> tuple[Scaling, tuple[Array, Array, Array], Int[Array, ""]]:
    inputs, targets, index = timeline
    fault = jnp.where(jnp.isinf(targets).any(), Status.INFINITE_TARGETS, Status.SUCCESS)
    fault = jnp.where(jnp.isfinite(inputs).all(), fault, Status.NONFINITE_INPUTS)
    index = jnp.arange(len(inputs)) if index is None else index
    used = (index >= washout) & ~jnp.isnan(targets).any(1)
    unscaled = Scaling(jnp.zeros_like(inputs[0]), jnp.ones_like(inputs[0]))
    scaling = unscaled
    if standardize:
        # Groups that share a readout must be scaled alike, so their rows are pooled.
        pooled = standard_scaling(inputs.reshape(alike * len(inputs), -1), bound)
        scaling = jax.tree.map(lambda a: jnp.tile(a, alike), pooled)
    if raw:
        kept = np.isin(np.arange(inputs.shape[1]), raw)
        scaling = jax.tree.map(lambda a, b: jnp.where(kept, a, b), unscaled, scaling)
    inputs = scaling.step((), inputs.T)[1].T
    return scaling, (inputs, jnp.where(used[:, None], targets, 0), used.astype(inputs.dtype)), fault


@eqx.filter_jit
def mark_fault(
    readout: AbstractSystem, status: Array, fault: Array
) -> tuple[AbstractSystem, Array]:
    """The earliest fault, and a readout of NaN if there is one, so that it cannot pass for good."""
    status = jnp.where(fault == Status.SUCCESS, status, fault).astype(jnp.int32)
    usable = (status == Status.SUCCESS) | (status == Status.LOW_PRECISION)
    spoil = lambda a: jnp.where(usable, a, jnp.nan) if eqx.is_inexact_array(a) else a  # noqa: E731
    return jax.tree.map(spoil, readout), status


def report(status: Status, estimator: AbstractEstimator | None) -> None:
    """Warn or raise, for the caller's caller, unless a fit succeeded."""
    if status == Status.LOW_PRECISION:
        warnings.warn(
            "float32 cannot resolve this fit: the rounding of the reservoir's outputs is a "
            f"noticeable part of its error. Raise the penalty, or {USE_FLOAT64}.",
            stacklevel=3,
        )
    elif status == Status.SOLVE_FAILED:
        raise ValueError((estimator or AbstractEstimator).advice)
    elif status != Status.SUCCESS:
        raise ValueError(_ADVICE.get(status, f"The fit failed: {status.name}."))
