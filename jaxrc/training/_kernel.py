"""Readouts of a reservoir that is known only by its kernel.

With K = LLᵀ the kernel matrix of the rows, row t of L holds the coordinates of state t in an
orthonormal basis of the states' span. Any estimator can fit weights w on those, and L⁻ᵀw are then
the coefficients of the kernel's values.
"""

import jax.numpy as jnp
import jax.scipy.linalg as linalg
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._memory import require_memory
from .._programs import program
from .._status import Status
from ..core import AbstractSystem, Dataset, LinearReadout, as_one_series, scan
from ..families import VolterraKernel
from ..linalg import matmul
from ..readouts import AbstractEstimator
from ._regress import regress


def regress_on_kernel(
    kernel: VolterraKernel,
    data: Dataset,
    estimator: AbstractEstimator,
    key: PRNGKeyArray,
) -> tuple[VolterraKernel, AbstractSystem, Int[Array, ""]]:
    """The kernel anchored on the rows, its readout and a status."""
    inputs, targets, weight, _ = data
    rows, position = len(inputs), data.positions
    require_memory(
        10 * rows**2 * inputs.dtype.itemsize,
        f"The kernel matrix of {rows:,} rows, with its factors,",
        "give it fewer rows, or use a reservoir of finite size",
    )
    kernel = kernel._anchored(inputs, position == 0)
    if not estimator.linear:
        return kernel, *regress(kernel, data, estimator, key)
    features, jitter = _coordinates(kernel, position, weight)
    readout, status = regress(None, Dataset(features, targets, weight), estimator, key)
    assert isinstance(readout, LinearReadout)
    return kernel, *_on_kernel(readout, status, features, jitter, targets, weight)


@program
def _coordinates(
    kernel: VolterraKernel, position: Array, weight: Array
) -> tuple[Float[Array, "rows 1+rows"], Float[Array, ""]]:
    """The constant coordinate and L, and what was added to the diagonal so that L exists."""
    (system, data), used = (
        as_one_series(kernel, Dataset(kernel.anchors, position=position)),
        weight > 0,
    )
    matrix = scan(system, kernel.init_state(), data.inputs)[1]
    matrix, info = jnp.where(used[:, None] & used[None], matrix, 0), jnp.finfo(matrix.dtype)
    jitter = lax.stop_gradient(2 * info.eps * jnp.trace(matrix) + info.tiny**0.25)
    factor = jnp.linalg.cholesky(matrix + jnp.diag(jnp.where(used, jitter, 1)))
    constant = jnp.full_like(factor[:, :1], jnp.sqrt(kernel._constant()))
    return jnp.concatenate([constant, factor], 1), jitter


@program
def _on_kernel(
    readout: LinearReadout,
    status: Array,
    features: Array,
    jitter: Array,
    targets: Array,
    weight: Array,
) -> tuple[LinearReadout, Int[Array, ""]]:
    """The same readout, as one of the kernel's values."""
    weights, used = readout.weights, weight[:, None] > 0
    coefficients = linalg.solve_triangular(features[:, 1:], weights[1:], trans=1, lower=True)
    coefficients = jnp.where(used, coefficients, 0)
    if weights.dtype != jnp.float64:
        # The jitter moves each fitted value by this much, as a further penalty would.
        moved = jnp.sum((jitter * coefficients) ** 2, 0)
        residual = matmul(features, weights) + readout.intercept[None] - jnp.where(used, targets, 0)
        limited = jnp.any(moved > 0.01 * jnp.sum(jnp.where(used, residual, 0) ** 2, 0))
        status = jnp.where(limited & (status == Status.SUCCESS), Status.LOW_PRECISION, status)
    intercept = readout.intercept + features[0, 0] * weights[0]
    return LinearReadout(coefficients, intercept, readout.penalty), status
