"""Systems made of others: one after another, or side by side."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._frames import warn_if_reordered
from ..core import (
    AbstractSystem,
    Count,
    Dataset,
    FitOptions,
    FitResult,
    Solve,
    State,
    Traits,
    check_inputs,
    rounding_gain,
    run_whole,
    sizes,
    step_lanes,
    step_one,
    system_dtype,
    traits,
)
from ._noisy import solve_with_noise
from ._parts import check_part

# The most that a chain's whole run holds between two parts, unless its outputs are as large.
_MOST_BETWEEN = 2**25


class _AbstractComposition(AbstractSystem):
    systems: eqx.AbstractVar[tuple[AbstractSystem, ...]]

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        noisy = traits(self).noise is not None
        return (solve_with_noise(solve) if noisy else solve)(self, data, options.key)

    def _joint(self, parts: list[Traits]) -> Traits:
        """The traits that follow alike from the parts of either kind of composition."""

        def noise() -> Float[Array, " states"]:
            return jnp.concatenate(
                [
                    part.noise() if part.noise else jnp.zeros(sizes(system).states)
                    for system, part in zip(self.systems, parts, strict=True)
                ]
            )

        noisy = any(part.noise for part in parts)
        return Traits(
            stack_shape=max((part.stack_shape for part in parts), key=len),
            prepares=noisy,
            noise=noise if noisy else None,
            linear=all(part.linear for part in parts),
        )


class Chain(_AbstractComposition):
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
            given, taken = traits(before).names[1], traits(after).names[0]
            warn_if_reordered(f"systems[{i + 1}]", taken, f"systems[{i}]", given)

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
        return self._advance(step_one, state, u)

    def _traits(self) -> Traits:
        def run_in_stages(state: State, inputs: Array, count: Count) -> tuple[State, Array] | None:
            widest = max(system.output_size for system in self.systems)
            if widest > self.output_size and len(inputs) * widest > _MOST_BETWEEN:
                return None
            return self._advance(run_whole, state, inputs, count)

        parts, raw = [traits(system) for system in self.systems], set()
        if any(part.raw_channels for part in parts):
            pairs = zip(parts, self._reached(), strict=True)
            raw = {own[i] for part, (_, own) in pairs for i in part.raw_channels if i in own}
        checked = any(part.check_inputs for part in parts) and self._checked()
        return self._joint(parts)._replace(
            names=(parts[0].names[0], parts[-1].names[1]),
            raw_channels=tuple(sorted(raw)),
            copied_channels=lambda: _follow(*self._reached()[-1]),
            check_inputs=functools.partial(_check_copies, checked) if checked else None,
            rounding_gain=lambda: sum((rounding_gain(system) - 1 for system in self.systems), 1.0),
            step_lanes=lambda x, u: self._advance(step_lanes, x, u),
            run_whole=run_in_stages,
        )

    def _advance(self, move: Callable[..., Any], state: State, signal: Array, *count: Count) -> Any:
        """`move` is `step_one`, `step_lanes` or `run_whole`."""
        states = []
        for system, x in zip(self.systems, state, strict=True):
            if (result := move(system, x, signal, *count)) is None:
                return None
            states.append(result[0])
            signal = result[1]
        return tuple(states), signal

    def _checked(self) -> list[tuple[AbstractSystem, dict[int, int]]]:
        """Those of `_reached` whose range the chain's own inputs can be checked against."""
        found = []
        for system, copies in self._reached():
            # Zeros stand in for the other channels, and may lie outside a fitted model's range.
            known = len(copies) == system.input_size or hasattr(system, "input_bound")
            if copies and (own := traits(system)).check_inputs and (known or own.raw_channels):
                found.append((system, copies))
        return found

    def _reached(self) -> list[tuple[AbstractSystem, dict[int, int]]]:
        """Each system, and which of the chain's inputs its own input channels are."""
        found, copies = [], {i: i for i in range(self.input_size)}
        for system in self.systems:
            found.append((system, copies))
            copies = _follow(system, copies)
        return found


class Concat(_AbstractComposition):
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
        named = [(f"systems[{i}]", n) for i, s in enumerate(systems) if (n := traits(s).names[0])]
        for one, other in itertools.pairwise(named):
            warn_if_reordered(*other, *one)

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
        return self._advance(step_one, 0, state, u)

    def _traits(self) -> Traits:
        def copied_channels() -> dict[int, int]:
            copies, first = {}, 0
            for system, part in zip(self.systems, parts, strict=True):
                copies |= {first + output: i for output, i in part.copied_channels().items()}
                first += system.output_size
            return copies

        def check(inputs: Float[np.ndarray, "time inputs"]) -> None:
            for system in self.systems:
                check_inputs(system, inputs)

        parts = [traits(system) for system in self.systems]
        return self._joint(parts)._replace(
            names=(next(filter(None, (part.names[0] for part in parts)), None), None),
            raw_channels=tuple(sorted({i for part in parts for i in part.raw_channels})),
            copied_channels=copied_channels,
            check_inputs=check if any(part.check_inputs for part in parts) else None,
            rounding_gain=lambda: functools.reduce(jnp.maximum, map(rounding_gain, self.systems)),
            step_lanes=lambda x, u: self._advance(step_lanes, 0, x, u),
            run_whole=lambda x, inputs, count: self._advance(run_whole, 1, x, inputs, count),
        )

    def _advance(self, move: Callable[..., Any], axis: int, state: State, *given: Any) -> Any:
        """`move` is `step_one`, `step_lanes` or `run_whole`, and has its channels on `axis`."""
        results = [move(s, x, *given) for s, x in zip(self.systems, state, strict=True)]
        if any(result is None for result in results):
            return None
        states, outputs = zip(*results, strict=True)
        return states, jnp.concatenate(outputs, axis)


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
    passed = traits(system).copied_channels()
    return {output: copies[i] for output, i in passed.items() if i in copies}


def _check_copies(
    reached: list[tuple[AbstractSystem, dict[int, int]]], inputs: Float[np.ndarray, "time inputs"]
) -> None:
    for system, copies in reached:
        seen = np.zeros((len(inputs), system.input_size), inputs.dtype)
        seen[:, [*copies]] = inputs[:, [*copies.values()]]
        check_inputs(system, seen)


def least_bound(systems: Sequence[AbstractSystem]) -> float:
    """The least `input_bound`, for a property that is absent where they declare none."""
    bounds = [bound for s in systems if (bound := getattr(s, "input_bound", None)) is not None]
    if not bounds:
        raise AttributeError("No part declares an `input_bound`.")
    return min(bounds)
