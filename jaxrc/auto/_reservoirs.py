"""Reservoirs as models of a plant, with and without their outputs fed back."""

import contextlib
import functools
import itertools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._padding import to_device
from ..families import ESN, Model, assemble_esn
from ..linalg import Dense, as_dense
from ..readouts import Ridge
from ..search import Search
from ..training import fit

Pair = tuple[list[np.ndarray], list[np.ndarray]]
"""Series of standardised inputs and targets. Only the rows that count have targets."""

_SIZE, _TRIALS, _FED_SIZE = 200, 64, 100
_FED_GRID = tuple(itertools.product((0.3, 0.7), (0.03, 0.2), (1e-4, 1e-1)))

Fitter = Callable[[Pair], Model]


def driven(training: Pair, validation: Pair, washout: int, key: PRNGKeyArray) -> Fitter:
    """What fits the network that validates best, among some that the inputs alone drive."""
    search = Search(*training, _SIZE, washout, validation, resolved=True)
    best = search.run(key, _TRIALS)
    network, readout = search.build(key=best.key, **best.settings), Ridge(best.penalty)
    return lambda pair: fit(network, *pair, readout=readout, washout=washout, standardize=False)


def fed_back(
    training: Pair, error: Callable[[Model], float], washout: int, key: PRNGKeyArray
) -> Fitter | None:
    """The same for networks that also hear their last output, by the `error` of a free run."""
    errors, keys = {}, jax.random.split(key, len(_FED_GRID))
    for point, own in zip(_FED_GRID, keys, strict=True):
        fitter = functools.partial(_fit_fed, *point, washout, own)
        with contextlib.suppress(ValueError):  # No row may have the targets of the one before.
            errors[fitter] = error(fitter(training))
    return min(errors, key=errors.__getitem__, default=None)


def _fit_fed(
    radius: float, scale: float, penalty: float, washout: int, key: PRNGKeyArray, pair: Pair
) -> Model:
    """Fitted by teacher forcing, and then with the loop folded into the recurrent weights."""
    (inputs, targets), outputs = pair, pair[1][0].shape[1]
    heard = [np.vstack([np.full_like(y[:1], np.nan), y[:-1]]) for y in targets]
    # After a gap the state needs true outputs for a while, and a radius below 1 forgets the rest.
    spoilt = [
        np.convolve(np.isnan(y).any(1), np.ones(min(washout, 10) + 1))[: len(y)] > 0 for y in heard
    ]
    forced = [np.hstack([np.nan_to_num(y), u]) for y, u in zip(heard, inputs, strict=True)]
    kept = [np.where(bad[:, None], np.nan, y) for bad, y in zip(spoilt, targets, strict=True)]
    network = ESN(forced[0].shape[1], _FED_SIZE, spectral_radius=radius, input_scale=scale, key=key)
    model = fit(network, forced, kept, readout=Ridge(penalty), washout=washout, standardize=False)

    fed, B = np.split(np.asarray(network.B), [outputs], 1)
    weights, intercept = (
        np.asarray(getattr(model.readout, name)) for name in ("weights", "intercept")
    )
    A, bias = (
        np.asarray(as_dense(network.A)) + fed @ weights.T,
        np.asarray(network.bias) + fed @ intercept,
    )
    closed = assemble_esn(
        Dense(to_device(A)), to_device(B), to_device(bias), network.leak, network.activation
    )
    scaling = jax.tree.map(lambda a: to_device(np.asarray(a)[outputs:]), model.scaling)
    return Model(scaling, closed, model.readout, model.status)
