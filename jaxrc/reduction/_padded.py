"""Candidates padded with zeros to a ladder of sizes, so that many share one compiled program."""

from typing import Any

import numpy as np
from jaxtyping import Array

from .._padding import padded_size, to_device
from ..core import AbstractSystem, LinearReadout
from ..families import ESN, ProjectedSystem, assemble_esn
from ..linalg import Dense, as_dense

_FEWEST_STATES, _FEWEST_NEURONS = 32, 64


def padded_states(states: int, original: AbstractSystem) -> int:
    """The size at which a candidate of so many states is run."""
    return min(padded_size(states, _FEWEST_STATES), original.state_size)


def pad_candidate(candidate: AbstractSystem, original: AbstractSystem) -> AbstractSystem:
    """A network or a projection built from `original`, with further states that stay at zero."""
    if candidate is original:
        return candidate
    if isinstance(candidate, ProjectedSystem):
        size, kept = len(candidate.mean), padded_states(len(candidate.x0), original)
        encoder, decoder = (resized(a, size, kept) for a in (candidate.encoder, candidate.decoder))
        x0 = resized(candidate.x0, kept)
        return ProjectedSystem(candidate.system, encoder, decoder, candidate.mean, x0)
    if not (isinstance(candidate, ESN) and isinstance(original, ESN)):
        return candidate
    neurons = min(padded_size(candidate.size, _FEWEST_NEURONS), original.size)
    return resized_network(candidate, padded_states(candidate.output_size, original), neurons)


def resized_network(network: ESN, states: int, neurons: int) -> ESN:
    """A reduced network with further states and neurons, which have no weights."""
    return assemble_esn(
        Dense(resized(as_dense(network.A), neurons, states)),
        resized(network.B, neurons, network.input_size),
        resized(network.bias, neurons),
        network.leak,
        network.activation,
        resized(network.E, states, neurons),
        resized(network.e, states),
        resized(network.x0, states),
    )


def resize_readout(readout: LinearReadout, features: int) -> LinearReadout:
    """`readout` for so many features, where those that it gains or loses are padding."""
    weights = resized(readout.weights, features, readout.output_size)
    return LinearReadout(weights, readout.intercept, readout.penalty)


def resized(array: Any, *shape: int) -> Array:
    """`array` cut, or filled with zeros, to `shape`."""
    kept = np.asarray(array)[tuple(map(slice, shape))]
    return to_device(np.pad(kept, [(0, a - b) for a, b in zip(shape, kept.shape, strict=True)]))
