"""The fits of a member that has a say in its training, such as by noise or teacher forcing.

Its `_prepare` is called once for each penalty, under `vmap`. Only what depends on the penalty is
repeated: the reservoir runs once, and its sums are taken once.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..core import AbstractSystem, Dataset, FitOptions, FitResult, LinearReadout, Scaling
from ..families import Model
from ..readouts import AbstractEstimator
from ..training import estimate
from ._fitting import at_penalty, choose_ridge, finish_each
from ._members import Members


class _EachPenalty(AbstractEstimator):
    """Finishes with a stack of readouts, one for each penalty."""

    ridge: AbstractEstimator
    penalties: Float[Array, " penalties"]

    @property
    def holds_rows(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.ridge.holds_rows

    def init(self, features: int, outputs: int, *, dtype: np.dtype, key: PRNGKeyArray) -> Any:
        return self.ridge.init(features, outputs, dtype=dtype, key=key)

    def update(self, carry: Any, x: Array, y: Array, weight: Array, index: Array) -> Any:
        return at_penalty(self.ridge, self.penalties.min()).update(carry, x, y, weight, index)

    def finish(
        self, carry: Any, rounding: Any = 1.0
    ) -> tuple[LinearReadout, Int[Array, " penalties"]]:
        return finish_each(self.ridge, carry, rounding, self.penalties)


def teach_member(
    system: AbstractSystem,
    scaling: Scaling,
    data: Dataset,
    options: FitOptions,
    penalties: Float[Array, " penalties"],
    careful: bool,
) -> Members:
    """The models that `fit` gives, one for each penalty."""

    def model(_: Any, column: Int[Array, ""]) -> Model:
        def solve(part: AbstractSystem, own: Dataset, key: PRNGKeyArray) -> FitResult:
            each = _EachPenalty(choose_ridge(part.output_size, own.weight, careful), penalties)
            return FitResult(
                part, *jax.tree.map(lambda a: a[column], estimate(each, part, own, key))
            )

        return Model(scaling, *system._prepare(data, options, solve))

    return Members.stack(model, jnp.zeros(1), jnp.arange(len(penalties)))
