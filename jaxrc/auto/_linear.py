"""Linear models of a plant by least squares, as starts for a refinement."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..core import Dataset
from ..families import LinearSystem
from ..reduction import balanced_truncation, realize
from ..refinement import SmallNetwork, on_host

_MOST_ROWS, _ROWS_PER_COLUMN, _FEWEST_SCORED = 16_384, 4, 50
_LAGS, _MOST_ARX_STATES, _MOST_TAPS = (1, 2, 3, 4, 6, 8, 16, 32), 96, 600
_PENALTY, _WORST_CONDITION = 1e-3, 1e4

Score = Callable[[SmallNetwork], float]


def linear_starts(data: Dataset, most: int, score: Score) -> list[tuple[str, SmallNetwork, bool]]:
    """Short ARX models as they are, and the best long one and an FIR model in balanced form.

    `data` is standardised, and only its used targets count. The leading states of a balanced form,
    of which there are up to `most`, are a model of lower order.
    """
    inputs, outputs = data.inputs.shape[1], data.targets.shape[1]
    lags = [count for count in _LAGS if count == 1 or count * outputs <= _MOST_ARX_STATES]
    fitted = [network for count in lags if (network := _arx(data, count)) is not None]
    starts = [("ARX", network, False) for network in fitted[:4]]
    # An integrator has no balanced form.
    if stable := [network for network in fitted if network.radius < 1 - 1e-4]:
        best = min(stable, key=score)
        n, (A, B, _) = best.states, np.split(best.core, [best.states, -1], 1)
        with on_host(), contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            system = LinearSystem(A, B, best.readout[:, :n])
            truncated = balanced_truncation(system, min(most, n)).model
            starts.append(("ARX, truncated", _as_network(truncated), True))
    if (weights := _regress(data, 0, taps := _taps(data))) is not None:
        # A response that ends in zeros has a stable realization.
        response = np.pad(
            weights[:-1].reshape(taps, inputs, outputs).mT,
            ((0, (1 + outputs // inputs) * taps), (0, 0), (0, 0)),
        )
        with on_host():
            system = realize(
                response, order=min(most, len(response) * inputs // (inputs + outputs) * outputs)
            )
        starts.append(("FIR, realized", _as_network(system), True))
    # Rows may be too few for any of those, but not for a refinement with weight decay.
    slight = np.column_stack([[0.5], np.full((1, inputs), 0.1), [0]])
    return starts or [("first order", _linear(slight, np.full((outputs, 2), 0.1)), True)]


def fir_errors(data: Dataset, held: np.ndarray) -> tuple[Float[np.ndarray, " outputs"], int]:
    """The whole FIR model's NRMSEs on the `held` rows, and the lag at which its response rises."""
    taps, outputs = _taps(training := data.only(~held)), data.targets.shape[1]
    rows = np.flatnonzero(held & data.used & (data.positions >= taps - 1))[:_MOST_ROWS]
    if len(rows) < _FEWEST_SCORED or (weights := _regress(training, 0, taps)) is None:
        return np.full(outputs, np.inf), 0
    lagged = data.inputs[rows[:, None] - np.arange(taps)].reshape(len(rows), -1)
    misses = lagged @ weights[:-1] + weights[-1] - data.targets[rows]
    energy = np.cumsum(np.sum(weights[:-1].reshape(taps, -1) ** 2, 1))
    return np.sqrt(np.mean(misses**2, 0)), int(np.argmax(energy >= 0.05 * energy[-1]))


def _taps(data: Dataset) -> int:
    inputs = data.inputs.shape[1]
    taps = min(_MOST_TAPS // inputs, data.used.sum() // (2 * _ROWS_PER_COLUMN * inputs))
    return int(max(min(taps, data.lengths.max() // 4), 1))


def modal(network: SmallNetwork) -> tuple[np.ndarray, np.ndarray] | None:
    """A well-conditioned basis in which the linear core is block diagonal, and those blocks."""
    from scipy.linalg import cdf2rdf

    blocks, basis = cdf2rdf(*np.linalg.eig(network.core[:, : network.states]))
    sound = np.linalg.cond(basis) < _WORST_CONDITION
    return (basis, (blocks != 0) | np.eye(len(blocks), dtype=bool)) if sound else None


def leading(network: SmallNetwork, states: int) -> SmallNetwork:
    """A linear network cut to its first states."""
    kept, n = np.r_[:states, network.states : network.core.shape[1]], network.states
    readout = network.readout[:, np.r_[:states, n]]
    return _linear(network.core[:states, kept], readout)


def _regress(data: Dataset, past: int, taps: int) -> Float[np.ndarray, "columns outputs"] | None:
    """The weights of so many past targets and inputs, newest first, and then of a constant."""
    missing = np.append(0, np.cumsum(~data.used))
    rows = np.flatnonzero(data.used & (data.positions >= max(past, taps - 1)))
    rows = rows[missing[rows] == missing[rows - past]]
    columns = past * data.targets.shape[1] + taps * data.inputs.shape[1] + 1
    if len(rows) < _ROWS_PER_COLUMN * columns:
        return None
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_ROWS).astype(int))][:, None]
    lagged = data.targets[rows - 1 - np.arange(past)], data.inputs[rows - np.arange(taps)]
    design = np.hstack([*(a.reshape(len(rows), -1) for a in lagged), np.ones(rows.shape)])
    # The penalty keeps an input of narrow band from giving weight to frequencies that it lacks.
    ridge = (_PENALTY * len(rows)) ** 0.5 * np.eye(columns)[lagged[0][0].size : -1]
    targets = np.pad(data.targets[rows[:, 0]], ((0, len(ridge)), (0, 0)))
    return np.linalg.lstsq(np.vstack([design, ridge]), targets)[0]


def _arx(data: Dataset, lags: int) -> SmallNetwork | None:
    """In observer form: the first states are the outputs, and the rest what the past adds later."""
    if (weights := _regress(data, lags, lags)) is None:
        return None
    outputs = data.targets.shape[1]
    n = lags * outputs
    past, taps = (
        a.reshape(lags, -1, outputs).mT.reshape(n, -1) for a in (weights[:n], weights[n:-1])
    )
    constant = np.pad(weights[-1], (0, n - outputs))
    core = np.column_stack([past, np.eye(n, n - outputs), taps, constant])
    return _linear(core, np.eye(outputs, n + 1))


def _as_network(system: Any) -> SmallNetwork:
    A, B, C, _ = map(np.asarray, system._matrices())
    return _linear(np.column_stack([A, B, np.zeros(len(A))]), np.pad(C, ((0, 0), (0, 1))))


def _linear(core: np.ndarray, readout: np.ndarray) -> SmallNetwork:
    return SmallNetwork(core, core[:0], core[:, :0], readout, np.zeros(len(core)), jnp.tanh)
