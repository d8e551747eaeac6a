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

from .._checks import USE_FLOAT64, as_key, as_size, is_traced, require_host, warn
from .._devices import as_mesh, require_same
from .._frames import Names
from .._padding import namespace
from .._programs import program
from .._status import Status
from ..core import (
    AbstractSystem,
    Dataset,
    FitOptions,
    FitResult,
    Scaling,
    as_dataset,
    as_scaling,
    check_inputs,
    check_solvable,
    has_variation,
    schema_of,
    standard_moments,
    system_dtype,
    traits,
)
from ..families import Model, VolterraKernel
from ..readouts import AbstractEstimator, Ridge, as_estimator, as_loss, warn_if_blunt
from ._kernel import regress_on_kernel
from ._regress import regress
from ._segments import Segments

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
        targets: The same rows. A step whose target holds NaN is left out. The model keeps the
            column names of frames.
        readout: The estimator; `None` means `Ridge()`.
        washout: Steps at the start of each series that drive the reservoir but are not fitted.
        standardize: Whether the model shifts and scales each input channel to mean 0 and
            variance 1 over the training rows, or into the reservoir's `input_bound` if it has one.
            A channel that is constant there then has no effect.
        key: For estimators that draw random numbers, and for the noise of a `Noisy` reservoir.
        devices: Such as `jax.devices()`, to give each a segment of the rows. The model is the same
            to rounding. After `jax.distributed.initialize`, every process that owns one of them
            makes the same call with all of the data, and gets the model. Only `Ridge`, `RidgeCV`
            and `ConstrainedLeastSquares` can share their rows, and not under `jit`, `vmap` or
            `grad`. `None` uses the default device alone.

    Returns:
        The model. A direct call raises if the fit fails. Under `jit` or `vmap` it cannot: the
        model's `status` names the fault and its readout holds NaN.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> wave = np.sin(0.3 * np.arange(300))
        >>> reservoir = jaxrc.ESN(1, 50, key=jax.random.key(0))
        >>> model = jaxrc.fit(reservoir, wave[:-1], wave[1:], washout=50, readout=jaxrc.Ridge(1e-2))
        >>> bool(jaxrc.metrics.nrmse(model(wave[:-1])[50:], wave[51:]) < 0.01)
        True
    """
    check_solvable("reservoir", reservoir)
    estimator = Ridge() if readout is None else as_estimator(readout)
    mesh, key = None if devices is None else as_mesh(devices), as_key(key)
    dtype, washout = system_dtype(reservoir), as_size("washout", washout, 0)
    schema = schema_of(reservoir)._replace(outputs=None).filled(inputs, targets)
    data = as_dataset(inputs, targets, reservoir.input_size, washout, dtype, schema)
    loss = getattr(estimator, "loss", None)
    warn_if_blunt(loss, data.targets)

    scaling, scaled = scale_inputs(reservoir, data, bool(standardize))
    check_inputs(reservoir, scaled.inputs)
    check_variation(reservoir, data, bool(standardize), schema.inputs)
    options = FitOptions(key, bool(standardize), loss is as_loss("logistic"))
    if mesh is None:
        solve = functools.partial(fit_readout, estimator)
        reservoir, fitted, status = reservoir._prepare(scaled, options, solve)
    else:
        require_host("fit(..., devices=...)", "`devices=None`", reservoir, data, key, estimator)
        require_same(
            mesh,
            inputs=(data.inputs, data.position),
            targets=data.targets,
            reservoir=reservoir,
            readout=estimator,
            washout=washout,
            standardize=bool(standardize),
            key=key,
        )
        sharing = mesh if _can_share(mesh, reservoir, estimator) else None
        solve = functools.partial(fit_readout, estimator, mesh=sharing)
        with jax.default_device(mesh.local_devices[0]):
            reservoir, fitted, status = reservoir._prepare(scaled, options, solve)
    if is_traced(status):
        fitted, status = mark_fault(fitted, status, data_fault(data))
    else:
        report(Status(int(status)), estimator)
    names = {"input_names": schema.inputs, "output_names": schema.outputs}
    return Model(scaling, reservoir, fitted, status, **names)


def fit_readout(
    estimator: AbstractEstimator,
    system: AbstractSystem,
    data: Dataset,
    key: PRNGKeyArray,
    mesh: Mesh | None = None,
) -> FitResult:
    """Fit one readout to an ordinary system. With its estimator given, this is a `Solve`."""
    if isinstance(system, VolterraKernel):
        return FitResult(*regress_on_kernel(system, data, estimator, key))
    shared = None if mesh is None else Segments(mesh, system, data, key)
    return FitResult(system, *regress(system, data, estimator, key, shared))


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


def scale_inputs(
    reservoir: AbstractSystem, data: Dataset, standardize: bool, length: Any = None
) -> tuple[Scaling, Dataset]:
    """The scaling that a model of `reservoir` gets from these rows, and the rows after it.

    Rows after a given `length` are padding.
    """
    known, (rows, channels) = traits(reservoir), data.inputs.shape
    shift, scale = np.zeros(channels), np.ones(channels)
    if standardize:
        # Groups that share a readout must be scaled alike, so their rows are pooled.
        alike = known.groups.number if known.groups.shared else 1
        bound = getattr(reservoir, "input_bound", None)
        pooled = data.inputs.reshape(alike * rows, -1)
        real = None if length is None else (jnp.arange(len(pooled)) < alike * length)[:, None]
        moments = standard_moments(pooled, bound, real)
        xp, raw = namespace(moments), np.isin(np.arange(channels), known.raw_channels)
        shift, scale = (xp.where(raw, i, xp.tile(a, alike)) for i, a in enumerate(moments))
    scaling = as_scaling(shift, scale, data.inputs.dtype)
    return scaling, data._replace(inputs=scaling.apply(data.inputs))


def check_variation(
    reservoir: AbstractSystem, data: Dataset, standardize: bool, names: Names
) -> None:
    """Warn of a constant channel that keeps its effect, or one that may be constant by rounding."""
    if is_traced(data.inputs) or (standardize and data.inputs.dtype == np.float64):
        return
    columns = np.ascontiguousarray(data.inputs.T)
    low, high = columns.min(1), columns.max(1)
    still = ~has_variation(low, high, columns.dtype)
    still[list(traits(reservoir).raw_channels)] = False
    # A channel of ones is a bias, and a system needs at least one channel.
    still &= low < high if standardize else (high != 1) & ~still.all()
    for channel in np.flatnonzero(still)[:1]:
        label = f"channel {repr(names[channel]) if names else channel} of `inputs`"
        if standardize:
            warn(
                f"float32 cannot resolve {label}: it is {high[channel]:g} but for its last digit, "
                f"and is ignored. Drop it, centre it, or {USE_FLOAT64}."
            )
        else:
            warn(
                f"The {label} is {high[channel]:g} throughout, so another value will give "
                "arbitrary outputs. Drop it, or leave `standardize` on."
            )


def data_fault(data: Dataset) -> Int[Any, ""]:
    """The status for a value that a direct call would have refused."""
    xp = namespace(data)
    infinite = data.targets is not None and xp.isinf(data.targets).any()
    fault = xp.where(infinite, Status.INFINITE_TARGETS, Status.SUCCESS)
    return xp.where(xp.isfinite(data.inputs).all(), fault, Status.NONFINITE_INPUTS).astype(np.int32)


@program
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
