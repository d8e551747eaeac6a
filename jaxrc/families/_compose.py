"""Systems made of others: one after another, or side by side."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core import (
    AbstractSystem,
    Count,
    State,
    check_system,
    checks_inputs,
    has_fit_hook,
    system_dtype,
)
from ._volterra import VolterraKernel

# The most that a chain's whole run holds between two parts, unless its outputs are as large.
_MOST_BETWEEN = 2**25


class Chain(AbstractSystem):
    """Each system's output is the next one's input, in the same step.

    The output is the last system's, and the state is the tuple of all their states.
    """

    systems: tuple[AbstractSystem, ...]

    def __init__(self, *systems: AbstractSystem) -> None:
        self.systems = _as_parts("Chain", systems)
        for i, (before, after) in enumerate(itertools.pairwise(systems)):
            if before.output_size != after.input_size:
                raise ValueError(
                    f"`systems[{i}]` gives {before.output_size} outputs, but `systems[{i + 1}]` "
                    f"takes {after.input_size} inputs; build it for {before.output_size}."
                )

    @property
    def input_size(self) -> int:
        return self.systems[0].input_size

    @property
    def output_size(self) -> int:
        return self.systems[-1].output_size

    @property
    def input_bound(self) -> float:
        """The least of the systems that the inputs reach unchanged; absent if they declare none."""
        return least_bound([system for system, copies in self._reached() if copies])

    def init_state(self) -> State:
        return tuple(system.init_state() for system in self.systems)

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        return self._through("step", state, u)

    def _step_lanes(
        self, state: State, u: Float[Array, "inputs lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        return self._through("_step_lanes", state, u)

    def _run_whole(self, state: State, inputs: Array, count: Count) -> tuple[State, Array] | None:
        widest = max(system.output_size for system in self.systems)
        if widest > self.output_size and len(inputs) * widest > _MOST_BETWEEN:
            return None
        return self._through("_run_whole", state, inputs, count)

    def _through(self, method: str, state: State, signal: Array, *count: Count) -> Any:
        states = []
        for system, x in zip(self.systems, state, strict=True):
            if (result := getattr(system, method)(x, signal, *count)) is None:
                return None
            states.append(result[0])
            signal = result[1]
        return tuple(states), signal

    def _reached(self) -> list[tuple[AbstractSystem, dict[int, int]]]:
        """Each system, and which of the chain's inputs its own input channels are."""
        found, copies = [], {i: i for i in range(self.input_size)}
        for system in self.systems:
            found.append((system, copies))
            copies = _follow(system, copies)
        return found

    def _copied_channels(self) -> dict[int, int]:
        return _follow(*self._reached()[-1])

    def _raw_channels(self) -> tuple[int, ...]:
        pairs = self._reached()
        return tuple(sorted({own[i] for s, own in pairs for i in s._raw_channels() if i in own}))

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        self.systems[0]._warn_beyond_bound(inputs)
        for system, copies in self._reached()[1:]:
            # Zeros stand in for the other channels, and may lie outside a fitted model's range.
            known = len(copies) == system.input_size or hasattr(system, "input_bound")
            if copies and checks_inputs(system) and (known or system._raw_channels()):
                seen = jnp.zeros((len(inputs), system.input_size), inputs.dtype)
                system._warn_beyond_bound(seen.at[:, [*copies]].set(inputs[:, [*copies.values()]]))

    def _stack_shape(self) -> tuple[int, ...]:
        return max((system._stack_shape() for system in self.systems), key=len)

    def _rounding_gain(self) -> Float[Array, ""] | float:
        return sum((system._rounding_gain() - 1 for system in self.systems), 1.0)


class Concat(AbstractSystem):
    """All systems take the same input, and their outputs are joined in the order given.

    The state is the tuple of their states.
    """

    systems: tuple[AbstractSystem, ...]

    def __init__(self, *systems: AbstractSystem) -> None:
        self.systems = _as_parts("Concat", systems)
        for i, system in enumerate(systems):
            if system.input_size != self.input_size:
                raise ValueError(
                    f"`systems[{i}]` takes {system.input_size} inputs and `systems[0]` "
                    f"{self.input_size}, expected as many, since all are given the same input."
                )

    @property
    def input_size(self) -> int:
        return self.systems[0].input_size

    @property
    def output_size(self) -> int:
        return sum(system.output_size for system in self.systems)

    @property
    def input_bound(self) -> float:
        """The least of the systems'. The attribute is absent if they declare none."""
        return least_bound(self.systems)

    def init_state(self) -> State:
        return tuple(system.init_state() for system in self.systems)

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        return self._beside("step", state, u, 0)

    def _step_lanes(
        self, state: State, u: Float[Array, "inputs lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        return self._beside("_step_lanes", state, u, 0)

    def _run_whole(self, state: State, inputs: Array, count: Count) -> tuple[State, Array] | None:
        return self._beside("_run_whole", state, inputs, 1, count)

    def _beside(self, method: str, state: State, u: Array, axis: int, *count: Count) -> Any:
        results = [
            getattr(s, method)(x, u, *count) for s, x in zip(self.systems, state, strict=True)
        ]
        if any(result is None for result in results):
            return None
        states, outputs = zip(*results, strict=True)
        return states, jnp.concatenate(outputs, axis)

    def _copied_channels(self) -> dict[int, int]:
        copies, first = {}, 0
        for system in self.systems:
            copies |= {first + output: i for output, i in system._copied_channels().items()}
            first += system.output_size
        return copies

    def _raw_channels(self) -> tuple[int, ...]:
        return tuple(sorted({i for system in self.systems for i in system._raw_channels()}))

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        for system in self.systems:
            system._warn_beyond_bound(inputs)

    def _stack_shape(self) -> tuple[int, ...]:
        return max((system._stack_shape() for system in self.systems), key=len)

    def _rounding_gain(self) -> Float[Array, ""] | float:
        return functools.reduce(jnp.maximum, (system._rounding_gain() for system in self.systems))


def check_part(name: str, system: Any, whole: str, *, taught: bool = False) -> None:
    """Raise unless `system` can work inside a system of the class named `whole`.

    `taught` says that the whole calls its part's `_prepare`.
    """
    check_system(name, system)
    if isinstance(system, VolterraKernel):
        raise TypeError(
            f"`{name}` is a VolterraKernel, whose outputs depend on the rows that it is fitted "
            f"to, so it cannot be part of {whole}. Fit it by itself, and use the fitted model."
        )
    if has_fit_hook(system) and not taught:
        kind = type(system).__name__
        raise TypeError(
            f"`{name}` is a {kind}, which changes how the readout is fitted, so it cannot be part "
            f"of {whole}. Put it around the whole reservoir, as in {kind}(Chain(...), ...). Only "
            "Noisy can go around a Feedback or a Parallel."
        )


def _as_parts(whole: str, systems: tuple[Any, ...]) -> tuple[AbstractSystem, ...]:
    if not systems or isinstance(systems[0], list | tuple):
        raise TypeError(
            f"`systems` is {'a list' if systems else 'empty'}, expected one or more systems as "
            f"arguments of their own: {whole}(a, b) or {whole}(*layers)."
        )
    precisions = set()
    for i, system in enumerate(systems):
        check_part(f"systems[{i}]", system, whole)
        if any(map(eqx.is_inexact_array, jax.tree.leaves(system))):
            precisions.add(system_dtype(system))
    if len(precisions) > 1:
        raise TypeError("`systems` mixes float32 and float64; build all with the same `dtype`.")
    return systems


def _follow(system: AbstractSystem, copies: dict[int, int]) -> dict[int, int]:
    return {output: copies[i] for output, i in system._copied_channels().items() if i in copies}


def least_bound(systems: Sequence[AbstractSystem]) -> float:
    """The least `input_bound`, for a property that is absent where they declare none."""
    bounds = [bound for s in systems if (bound := getattr(s, "input_bound", None)) is not None]
    if not bounds:
        raise AttributeError("No part declares an `input_bound`.")
    return min(bounds)
