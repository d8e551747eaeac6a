"""Memory: how well the state recalls a white input from some steps ago."""

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_key, as_size
from .._memory import require_memory
from .._padding import namespace, to_device
from .._programs import program
from ..core import (
    AbstractSystem,
    AbstractWrapper,
    State,
    Traits,
    as_built_in,
    has_fit_hook,
    system_dtype,
    traits,
)
from ..families import LinearSystem, check_working
from ..readouts import AbstractEstimator
from ..training import fit
from ._runs import reservoir_of, white_inputs
from ._subspaces import reachable_part


def memory_curve(
    system: AbstractSystem,
    lags: int,
    *,
    steps: int | None = None,
    readout: AbstractEstimator | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, " lags"]:
    """The share of the variance of the input k steps back that a linear readout recovers.

    Lag 0 is the current input, and shares add up over input channels. A model stands for its
    reservoir. For a `LinearSystem` the curve is that of its state, exact, and computed on the host.
    For any other system it is estimated from its outputs under inputs uniform within ±1, or
    within its `input_bound`.

    Args:
        system: Any system that forgets its past.
        lags: How many lags, from 0.
        steps: Rows to fit the estimate on, with as many again held out to score it. `None` is 20
            for each output of the reservoir, and at least 5,000.
        readout: The estimator; `None` means `Ridge()`.
        key: Draws the inputs.
    """
    reservoir, lags = _reservoir(system), as_size("lags", lags)
    if type(reservoir) is not LinearSystem:
        return _estimate(reservoir, lags, steps, readout, as_key(key))
    require_memory(
        64 * lags * reservoir.input_size**2, f"A memory curve of {lags:,} lags", "lower `lags`"
    )
    part = reachable_part("memory_curve", reservoir)
    return to_device(_exact_curve(part.A, part.B, lags), reservoir.D.dtype)


def memory_capacity(
    system: AbstractSystem,
    *,
    lags: int | None = None,
    steps: int | None = None,
    readout: AbstractEstimator | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """The sum of `memory_curve`, whose arguments it takes.

    For a `LinearSystem` that is the dimension of the reachable subspace, with a warning if rounding
    leaves it in doubt. For others `lags=None` is twice the state's size, from 20 to 1,000.

    Examples:
        >>> import jaxrc
        >>> float(jaxrc.memory_capacity(jaxrc.DelayLine(1, 8).as_linear()))
        7.0
    """
    reservoir = _reservoir(system)
    if lags is None and type(reservoir) is LinearSystem:
        return jnp.asarray(len(reachable_part("memory_capacity", reservoir).A), reservoir.D.dtype)
    lags = min(max(2 * reservoir.state_size, 20), 1000) if lags is None else lags
    return memory_curve(reservoir, lags, steps=steps, readout=readout, key=key).sum()


def _reservoir(system: AbstractSystem) -> AbstractSystem:
    check_working("system", system)
    return as_built_in(reservoir_of(system))


def _exact_curve(A: np.ndarray, B: np.ndarray, lags: int) -> Float[np.ndarray, " lags"]:
    """What the state does not hold leaves through an all-pass filter with one section per pole.

    No Gramian is inverted. Each section acts on the mix of inputs that drives its mode, and the
    other modes then see the inputs through it.
    """
    A, basis = scipy.linalg.schur(A, output="complex")[:2]
    B, inputs = basis.conj().T @ B, B.shape[1]
    passed = np.zeros((lags, inputs, inputs), complex)
    passed[0] = np.eye(inputs)
    while len(A):
        pole, mix = A[-1, -1], np.linalg.svd(B[-1:])[2][0].conj()
        through, drive = passed @ mix, B @ mix
        delayed = scipy.signal.lfilter([-pole, 1], [1, -pole.conj()], through, axis=0)
        passed += (delayed - through)[..., None] * mix.conj()
        if inputs > 1:
            feedback = np.eye(len(A)) - pole.conj() * A
            seen = scipy.linalg.solve_triangular(feedback, A @ drive - pole * drive)
            B = B + np.outer(seen - drive, mix.conj())
        A, B = A[:-1, :-1], B[:-1] / (np.abs(B).max() or 1)
    return np.maximum(inputs - np.cumsum(np.sum(np.abs(passed) ** 2, (1, 2))), 0)


def _estimate(
    reservoir: AbstractSystem,
    lags: int,
    steps: int | None,
    readout: AbstractEstimator | None,
    key: PRNGKeyArray,
) -> Float[Array, " lags"]:
    steps = max(20 * reservoir.output_size, 5000) if steps is None else as_size("steps", steps, 2)
    washout = max(lags, 200)
    split = washout + steps
    require_memory(
        4 * (split + steps) * lags * reservoir.input_size * system_dtype(reservoir).itemsize,
        f"Recalling {lags:,} lags over {split + steps:,} steps",
        "lower `lags` or `steps`",
    )
    inputs, drawn, _ = white_inputs(reservoir, split + steps, key)
    rows = np.arange(len(inputs))[:, None] - np.arange(lags)
    xp = namespace(reservoir, inputs)
    past = xp.asarray(inputs)[:, drawn][rows].reshape(len(inputs), -1)
    reservoir = _WithoutFitHook(reservoir) if has_fit_hook(reservoir) else reservoir
    inputs, options = xp.asarray(inputs), {"washout": washout, "standardize": False}
    model = fit(reservoir, inputs[:split], past[:split], readout=readout, **options)
    recalled = model(inputs)
    return _shares(namespace(recalled).asarray(recalled)[split:], past[split:], lags)


@program
def _shares(recalled: Array, past: Array, lags: int) -> Float[Array, " lags"]:
    lost = jnp.mean((recalled - past) ** 2, 0) / past.var(0)
    return jnp.maximum(1 - lost, 0).reshape(lags, -1).sum(1)


class _WithoutFitHook(AbstractWrapper):
    """`system` as it runs, without the way of training that it brings."""

    system: AbstractSystem

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        return self.system.step(state, u)

    def _traits(self) -> Traits:
        return super()._traits()._replace(step_lanes=traits(self.system).step_lanes)
