"""The basis of a network's states in which errors in its weights do the least harm."""

import itertools
from typing import Any

import jax
import numpy as np

from ._network import Matrix, SmallNetwork
from ._objective import free_run, on_host

_ROWS, _LEAST_LEAK = 1024, 2.0**-8
# States are divided by powers of their Hankel values: a half balances them.
_POWERS, _SCALES = (0.5, 0.75), (0.5, 1, 2, 3, 5, 8)
_LEAST_VARIANCE, _LEAST_VALUE = 1e-12, 1e-5
# One grid alone could be lucky.
_LEVELS = 32767, 31013, 29501


def well_scaled(network: SmallNetwork, z: Matrix, inputs: Matrix) -> SmallNetwork:
    """The same map, on centred states. `z` holds those that its steps on `inputs` have read.

    Balanced states minimise the outputs' sensitivity to the weights. A matrix in fixed point is
    also only as exact as its largest entry allows, so several scalings are tried.
    """
    if len(z) <= network.states:
        return network
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    root = directions * np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances.max()))
    with np.errstate(all="ignore"):
        gramian = root.T @ _observability(network, z[-_ROWS:], inputs[-_ROWS:]) @ root
    if not (np.isfinite(gramian).all() and gramian.any()):
        return network
    squares, turn = np.linalg.eigh(gramian)
    values = np.sqrt(np.maximum(squares / squares.max(), _LEAST_VALUE**2))[::-1]
    root, options = root @ turn[:, ::-1], []
    for power, scale in itertools.product(_POWERS, _SCALES):
        basis = root * scale / values**power
        own = _with_leak(network.in_basis(basis, z.mean(0)))
        start = np.linalg.solve(basis, z[0] - z.mean(0))
        options.append((_harm(own._replace(start=start), inputs[: 4 * _ROWS]), own))
    return min(options, key=lambda option: option[0])[1]


def _with_leak(network: SmallNetwork) -> SmallNetwork:
    """A slow core is near the identity. With a leak, its weights resolve the difference."""
    n = network.states
    rate = max(np.abs(network.core[:, :n] - np.eye(n)).max(), _LEAST_LEAK)
    return network._replace(core_leak=2 ** np.ceil(np.log2(rate)) if rate <= 0.25 else 1.0)


def _observability(network: SmallNetwork, z: Matrix, inputs: Matrix) -> Matrix:
    """The Gramian of the linearization, summed along a run."""
    seen = network.readout[:, :-1].T @ network.readout[:, :-1]
    gramian, total = seen, seen.copy()
    for state, u in zip(z[::-1], inputs[::-1], strict=True):
        jacobian = network.step(state, u)[1]
        total += (gramian := seen + jacobian.T @ gramian @ jacobian)
    return total


def _harm(network: SmallNetwork, inputs: Matrix) -> float:
    """The squared change of the outputs when each matrix is rounded to grids of about 16 bits."""

    def outputs(own: SmallNetwork) -> Matrix:
        return own.read(free_run(own, own.start[None], inputs[None])[0])

    def rounded(levels: int) -> SmallNetwork:
        def on_grid(array: Any) -> np.ndarray:
            unit = np.abs(array := np.asarray(array)).max(initial=0) / levels
            return (array / unit).round() * unit if array.ndim == 2 and unit else array

        readout = np.column_stack([on_grid(network.readout[:, :-1]), network.readout[:, -1]])
        return SmallNetwork.of(jax.tree.map(on_grid, written), readout)

    with on_host(), np.errstate(all="ignore"):
        written, exact = network.as_esn(), outputs(network)
        harm = sum(np.sum((outputs(rounded(levels)) - exact) ** 2) for levels in _LEVELS)
    return float(np.nan_to_num(harm, nan=np.inf))
