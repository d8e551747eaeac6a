"""Several models as one system, with a mean and a spread."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._checks import as_size
from .._memory import require_memory
from ..core import (
    AbstractSystem,
    State,
    as_inputs,
    as_loop,
    check_closable,
    check_system,
    checks_inputs,
    drive,
    pick,
    stack,
    structure,
    system_dtype,
)
from ..families import check_working, least_bound
from ..linalg import safe_norm
from ..training import forecast

Series = Float[Array, "time outputs"]


class Ensemble(AbstractSystem):
    """A system whose output is the mean of its members'. Those of one structure run as a batch.

    Args:
        members: Systems with the same inputs and outputs, such as fitted models.
    """

    stacks: tuple[AbstractSystem, ...]
    """Each holds members along a first axis."""
    places: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """Where each stack's members stood in the given order."""

    def __init__(self, members: Sequence[AbstractSystem]) -> None:
        if not isinstance(members, Sequence) or not members:
            raise ValueError(
                "`members` must be a list of at least one system, such as [model_a, model_b]."
            )
        kinds: dict[Any, list[int]] = {}
        for place, member in enumerate(members):
            check_working(f"members[{place}]", member)
            if (own := _signature(member)) != (first := _signature(members[0])):
                raise ValueError(f"`members[{place}]` has {own}, and `members[0]` {first}.")
            kinds.setdefault(structure(member), []).append(place)
        self.places = tuple(map(tuple, kinds.values()))
        self.stacks = tuple(stack([members[i] for i in own]) for own in self.places)

    @property
    def members(self) -> list[AbstractSystem]:
        """The members, in the order given."""
        pairs = zip(self.stacks, self.places, strict=True)
        found = {place: pick(some, i) for some, own in pairs for i, place in enumerate(own)}
        return [found[place] for place in sorted(found)]

    @property
    def input_size(self) -> int:
        return eqx.filter_eval_shape(lambda s: pick(s, 0).input_size, self.stacks[0])

    @property
    def output_size(self) -> int:
        return eqx.filter_eval_shape(lambda s: pick(s, 0).output_size, self.stacks[0])

    @property
    def input_bound(self) -> float:
        """The least of the members'. The attribute is absent if they declare none."""
        return least_bound(self.stacks)

    def init_state(self) -> State:
        return self._map(lambda member, _: member.init_state())

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        states, outputs = zip(*self._map(lambda member, x: member.step(x, u), state), strict=True)
        return states, jnp.concatenate(outputs).mean(0)

    def predict(self, inputs: Any) -> tuple[Series, Series]:
        """The mean and the standard deviation of the members' outputs."""
        check_system("ensemble", self)
        inputs = as_inputs(self, inputs)
        self._require_room(len(inputs), "pass shorter `inputs`")
        return _predict(self, inputs)

    def forecast(self, history: Any, steps: int, *, known: Any = None) -> tuple[Series, Series]:
        """The mean and the standard deviation of forecasts in which each member feeds itself.

        The arguments are those of `jaxrc.forecast`, which would feed all members the mean.
        """
        check_system("ensemble", self)
        check_closable(self)
        self._require_room(steps := as_size("steps", steps), "lower `steps`")
        # The members are traced below, and could not check the values there.
        as_loop(self, history, steps, known)
        return _moments(self._map(lambda member, _: forecast(member, history, steps, known=known)))

    def _require_room(self, steps: int, remedy: str) -> None:
        count = sum(map(len, self.places))
        require_memory(
            2 * count * steps * self.output_size * system_dtype(self).itemsize,
            f"Holding {steps:,} steps of {count:,} members",
            remedy,
        )

    def _map(self, function: Callable[[Any, Any], Any], along: Any = None) -> tuple[Any, ...]:
        """`function` of each member and its part of `along`, stack by stack."""
        parts = zip(self.stacks, along or [None] * len(self.stacks), self.places, strict=True)
        return tuple(eqx.filter_vmap(function, axis_size=len(n))(s, x) for s, x, n in parts)

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        if checks_inputs(self):
            for member in self.members:
                member._warn_beyond_bound(inputs)

    def _raw_channels(self) -> tuple[int, ...]:
        return tuple(sorted({i for some in self.stacks for i in some._raw_channels()}))

    def _stack_shape(self) -> tuple[int, ...]:
        return max((some._stack_shape()[:-1] for some in self.stacks), key=len)

    def _rounding_gain(self) -> Float[Array, ""]:
        gains = self._map(lambda member, _: jnp.asarray(member._rounding_gain()))
        return jnp.concatenate(gains).max()


def _signature(system: AbstractSystem) -> str:
    return f"{system.input_size} inputs and {system.output_size} outputs in {system_dtype(system)}"


@eqx.filter_jit
def _predict(ensemble: Ensemble, inputs: Array) -> tuple[Series, Series]:
    return _moments(ensemble._map(lambda member, _: drive(member, member.init_state(), inputs)[1]))


def _moments(outputs: tuple[Float[Array, "_members time outputs"], ...]) -> tuple[Series, Series]:
    together = jnp.concatenate(outputs)
    mean = together.mean(0)
    return mean, safe_norm(together - mean[None], 0) / len(together) ** 0.5
