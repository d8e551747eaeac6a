"""Outcomes as values, for calls that cannot raise because they are traced."""

import enum
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class Status(enum.IntEnum):
    """What became of a fit or a reduction. Zero is success; a code never changes its meaning."""

    SUCCESS = 0
    NONFINITE_INPUTS = 1
    """The inputs held NaN or infinity."""
    INFINITE_TARGETS = 2
    """The targets held infinity. NaN in a target only leaves that step out."""
    NO_ROWS = 3
    """The washout and the missing targets left nothing to train on."""
    NONFINITE_STATES = 4
    """The reservoir diverged, or was built under a trace from a bad value."""
    INVALID_PENALTY = 5
    """The penalty, or a radius in its place, was negative or not finite."""
    SOLVE_FAILED = 6
    """The readout's equations gave no trustworthy solution."""
    LOW_PRECISION = 7
    """The model works, but float64 would give a measurably different one."""
    TOLERANCE_MISSED = 8
    """A reduction found no smaller model within its tolerance, or the given size exceeds it."""
    UNSTABLE = 9
    """A linear system's spectral radius was not below 1."""
    NONFINITE_WEIGHTS = 10
    """A system's matrices held NaN or infinity."""
    TIED_VALUES = 11
    """A truncation cut between equal Hankel values: it is not unique, and has no derivative."""
    NOT_CONVERGED = 12
    """A large system's response outlasted the steps that are followed."""
    ILL_CONDITIONED = 13
    """A linear system's basis was too ill-conditioned to square its matrix in."""
    INVALID_LABELS = 14
    """The targets of a logistic loss were not between 0 and 1."""
    NONFINITE_SCORE = 15
    """A member of a sweep was fitted, but diverged on the validation rows, or its score is NaN."""


# The codes that leave no working model.
FAILURES = tuple(
    code
    for code in Status
    if code.name not in ("SUCCESS", "LOW_PRECISION", "TOLERANCE_MISSED", "TIED_VALUES")
)


def has_failed(status: Any) -> Bool[Array, "..."]:
    """Whether each code, which may be traced, is one of `FAILURES`."""
    return jnp.isin(status, jnp.array(FAILURES))


def first_failure(statuses: Int[Array, "fits *columns"]) -> Int[Array, "*columns"]:
    """Along the first axis; or the first fit's status, where none has failed."""
    return jnp.take_along_axis(statuses, has_failed(statuses).argmax(0)[None], 0)[0]
