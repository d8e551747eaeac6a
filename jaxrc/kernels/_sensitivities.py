"""Forward sensitivities of a recurrence to its parameters, by a CPU kernel or by a scan."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..linalg import matmul
from ._library import call, is_available

SPARE_FEATURES = 16
"""How many values must follow the last feature, since the kernel loads whole vectors."""


class Linearization(NamedTuple):
    """The recurrence S' = jacobians S[:depth] + effects[:, unit] slopes[unit] values[feature].

    Each column of S belongs to the weight from one feature to one unit. Its last rows are outputs.
    """

    jacobians: Float[Array, "windows steps size depth"]
    effects: Float[Array, "size units"]
    slopes: Float[Array, "windows steps units"]
    values: Float[Array, "windows steps features"]
    unit: Int[Array, " columns"]
    feature: Int[Array, " columns"]


def propagate(
    steps: Linearization,
    start: Float[Array, "windows size columns"],
    weights: Float[Array, "windows steps outputs"],
    residuals: Float[Array, "windows steps outputs"],
    rows: int,
) -> Sequence[Array]:
    """The last S, and the outputs' rows of every S in two sums, for each window.

    One is `(rows, outputs, columns)`: step t, times its `weights`, is added to row t modulo `rows`.
    The other is `(columns,)`: all steps and outputs, times their `residuals`.
    """
    (windows, _, columns), outputs = start.shape, weights.shape[2]
    if is_available():
        shapes = start.shape, (windows, rows, outputs, columns), (windows, columns)
        return call("jaxrc_propagate", shapes, *steps, start, weights, residuals)

    effects = steps.effects[:, steps.unit]

    def step(carry: tuple[Array, ...], given: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
        (S, sketch, gradient), (t, J, slopes, values, weight, residual) = carry, given
        S = (
            matmul(J, S[: J.shape[1]])
            + effects * (slopes[steps.unit] * values[steps.feature])[None]
        )
        sketch = sketch.at[t % rows].add(weight[:, None] * S[-outputs:])
        return (S, sketch, gradient + matmul(residual, S[-outputs:])), None

    def window(S: Array, *given: Array) -> tuple[Array, ...]:
        sums = jnp.zeros((rows, outputs, columns), S.dtype), jnp.zeros(columns, S.dtype)
        return lax.scan(step, (S, *sums), (jnp.arange(len(given[0])), *given))[0]

    return jax.vmap(window)(start, steps.jacobians, steps.slopes, steps.values, weights, residuals)
