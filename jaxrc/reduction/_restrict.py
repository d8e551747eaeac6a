"""A linear or state-affine system, or a model on one, confined to a subspace of its states."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..core import AbstractSystem, LinearReadout, assemble
from ..families import Model, StateAffine, assemble_linear
from ..linalg import matmul, wrap

Directions = Float[Array, "states kept"]


def restrict(
    system: Any, encoder: Directions, decoder: Directions, status: Int[Array, ""]
) -> AbstractSystem:
    """The same kind of system on the state (x - rest) @ encoder.

    A model's reservoir gives that state, followed for a linear one by the input, so that it can
    be fitted again.
    """
    if not isinstance(system, Model):
        return _restrict(system, encoder, decoder)
    reservoir: Any = system.reservoir
    whole = _restrict(reservoir._read_by(system.readout), encoder, decoder)
    if isinstance(whole, StateAffine):
        reservoir, weights = (
            assemble(StateAffine, **vars(whole) | dict(C=None, offset=None)),
            whole.C,
        )
    else:
        kept = len(whole.x0)
        both = jnp.eye(kept + whole.input_size, dtype=whole.D.dtype)
        reservoir = assemble_linear(
            whole.A, whole.B, both[:, :kept], both[:, kept:], whole.reads, x0=whole.x0
        )
        weights = jnp.concatenate([whole.C, whole.D], 1)
    readout = LinearReadout(weights.T, whole.offset, system.readout.penalty)  # pyright: ignore
    return system._around(reservoir, readout, status)


def restricted_transition(
    system: Any, encoder: Directions, decoder: Directions
) -> Float[Array, "kept kept"]:
    """The restricted system's step under an input of zero."""
    A = system.A[0] if isinstance(system, StateAffine) else system.A
    return matmul(encoder.T, wrap(A).mv(decoder))


def _restrict(system: Any, encoder: Directions, decoder: Directions) -> Any:
    C, rest, offset = system.C, system._rest(), system.offset
    x0, at_rest = matmul(system.x0 - rest, encoder), rest if C is None else wrap(C).mv(rest)
    offset = at_rest if offset is None else offset + at_rest
    C = decoder if C is None else wrap(C).mv(decoder)
    if isinstance(system, StateAffine):
        A = matmul(encoder.T[None], matmul(system.A, decoder[None]))
        b = matmul((matmul(system.A, rest) + system.b).at[0].set(0), encoder)
        fields = dict(A=A, b=b, C=C, offset=offset, x0=x0)
        return assemble(StateAffine, **vars(system) | fields)
    A, B = restricted_transition(system, encoder, decoder), wrap(system.B).transpose().mv(encoder).T
    unshifted = system.bias is None and system.offset is None
    return assemble_linear(A, B, C, system.D, system.reads, None, None if unshifted else offset, x0)
