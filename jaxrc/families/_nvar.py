"""Nonlinear vector autoregression."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from .._checks import as_size
from .._memory import require_memory
from ..core import AbstractSystem, Count, Traits, traits
from ._delay import DelayLine

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class NVAR(AbstractSystem):
    """Delayed inputs and their products, as in Gauthier, Bollt, Griffith and Barbosa, "Next
    generation reservoir computing". Nothing is random.

    The output is that of a `DelayLine`, then every product of `degree` of its entries, in the order
    of `itertools.combinations_with_replacement`. The readout's intercept supplies the constant.

    Args:
        input_size: Channels of the input.
        delays: How many rows enter, the present one included.
        degree: Factors in each product. Several, such as `(2, 3)`, give the products of each.
        stride: Steps between the rows.
        dtype: float32 or float64; `None` follows JAX's default.
    """

    line: DelayLine
    degrees: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        input_size: int,
        delays: int,
        *,
        degree: int | Sequence[int] = 2,
        stride: int = 1,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.line = DelayLine(input_size, delays, stride=stride, dtype=dtype)
        several = degree if isinstance(degree, list | tuple | range) else [degree]
        self.degrees = tuple(as_size("degree", each) for each in several)
        if not self.degrees or len(set(self.degrees)) < len(self.degrees):
            raise ValueError(
                f"`degree` is {degree!r}, expected one integer or distinct ones, such as (2, 3)."
            )
        require_memory(
            self.output_size * max(self.degrees) * 32,
            f"An NVAR of {self.output_size:,} features",
            "lower `delays` or `degree`",
        )

    @property
    def input_size(self) -> int:
        return self.line.input_size

    @property
    def output_size(self) -> int:
        size = self.line.output_size
        return sum(math.comb(size + degree - 1, degree) for degree in (1, *self.degrees))

    def init_state(self) -> Float[Array, " states"]:
        return self.line.init_state()

    def step(
        self, state: Float[Array, "states *lanes"], u: Float[Array, "inputs *lanes"]
    ) -> tuple[Float[Array, "states *lanes"], Float[Array, "outputs *lanes"]]:
        state, taps = self.line.step(state, u)
        taps = jnp.concatenate([taps, jnp.ones_like(taps[:1])])
        return state, self._features(lambda entries: taps.at[entries].get(**_UNCHECKED))

    def _traits(self) -> Traits:
        line = traits(self.line)
        return Traits(
            stack_shape=line.stack_shape,
            copied_channels=line.copied_channels,
            linear=self.degrees == (1,),
            step_lanes=lambda x, u: self.step(x, u),
            run_whole=functools.partial(NVAR._gather_rows, self),
            contraction=line.contraction,
        )

    def _gather_rows(self, state: Array, inputs: Array, count: Count) -> tuple[Array, Array]:
        state, taps = self.line._gather_rows(state, inputs, count)
        taps = jnp.pad(taps, ((0, 0), (0, 1)), constant_values=1)

        def gather(entries: np.ndarray) -> Array:
            # Given whole columns to gather, XLA writes the result transposed and then copies it.
            each = jnp.broadcast_to(entries, (len(taps), len(entries)))
            return jnp.take_along_axis(taps, each, 1, **_UNCHECKED)

        return state, self._features(gather)

    def _features(self, gather: Callable[[np.ndarray], Array]) -> Array:
        """`gather` takes entries of the delayed inputs, which are followed by a one."""
        factors = map(gather, _factors(self.line.output_size, self.degrees))
        return functools.reduce(operator.mul, factors)


@functools.lru_cache(maxsize=8)
def _factors(size: int, degrees: tuple[int, ...]) -> Int[np.ndarray, "factors features"]:
    """The entries that each feature multiplies. Entry `size` is a one, which pads the short."""
    products = [
        factors + (size,) * (max(degrees) - degree)
        for degree in (1, *degrees)
        for factors in itertools.combinations_with_replacement(range(size), degree)
    ]
    return np.array(products, np.int32).T
