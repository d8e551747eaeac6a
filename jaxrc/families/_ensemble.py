"""Several models as one system, with a mean and a spread."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._checks import as_size, is_traced
from .._frames import warn_if_reordered
from .._memory import require_memory
from .._padding import to_device
from .._programs import Structure, split_arrays
from ..core import (
    AbstractRecurrence,
    AbstractSystem,
    ClosedLoop,
    Dataset,
    State,
    Traits,
    as_inputs,
    as_loop,
    check_closable,
    check_forecast,
    check_history,
    check_inputs,
    check_system,
    pick,
    rounding_gain,
    run_loop,
    run_outputs,
    stack,
    structure,
    system_dtype,
    traits,
    warn_if_nonfinite,
)
from ..linalg import safe_norm
from ._compose import least_bound
from ._model import check_working

Series = Float[Array, "time outputs"]


class Ensemble(AbstractSystem):
    """A system whose output is the mean of its members'. Those of one structure run as a batch.

    Args:
        members: Systems with the same inputs and outputs, such as fitted models.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> ensemble = jaxrc.Ensemble([jaxrc.ESN(1, 4, key=key) for key in keys])
        >>> mean, deviation = ensemble.predict(np.ones(10))
        >>> mean.shape, deviation.shape
        ((10, 4), (10, 4))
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
            for own, first in zip(traits(member).names, traits(members[0]).names, strict=True):
                warn_if_reordered(f"members[{place}]", own, "members[0]", first)
            kinds.setdefault(structure(member), []).append(place)
        self.places = tuple(map(tuple, kinds.values()))
        self.stacks = tuple(stack([members[i] for i in own]) for own in self.places)

    @property
    def members(self) -> list[AbstractSystem]:
        """The members, in the order given."""
        return self._unstack(self.stacks)

    @property
    def input_size(self) -> int:
        return _channels(self.stacks[0])[0]

    @property
    def output_size(self) -> int:
        return _channels(self.stacks[0])[1]

    @property
    def input_bound(self) -> float:
        """The least of the members'. The attribute is absent if they declare none."""
        return least_bound(self.stacks)

    def init_state(self) -> State:
        return self._all().init_state()

    def step(
        self, state: State, u: Float[Array, " inputs"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        state, outputs = self._all().step(state, u)
        return state, outputs.reshape(self._count(), -1).mean(0)

    def predict(self, inputs: ArrayLike) -> tuple[Series, Series]:
        """The mean and the standard deviation of the members' outputs.

        `inputs` is `(time, input_size)`, and each result is `(time, output_size)`.
        """
        check_system("ensemble", self)
        series = as_inputs(self, inputs)
        self._require_room(len(series), "pass shorter `inputs`")
        # The members are the lanes, so time stays in one piece.
        mean, deviation = self._moments(run_outputs(self._all(), Dataset(series), cut=False)[1])
        warn_if_nonfinite(mean)
        return mean, deviation

    def forecast(
        self, history: ArrayLike, steps: int, *, known: ArrayLike | None = None
    ) -> tuple[Series, Series]:
        """The mean and the standard deviation of forecasts in which each member feeds itself.

        The arguments are those of `jaxrc.forecast` for one history; that function would feed all
        members the mean. Each result is `(steps, output_size)`.
        """
        check_system("ensemble", self)
        check_closable(self)
        self._require_room(steps := as_size("steps", steps), "lower `steps`")
        (past, future), members = as_loop(self, history, steps, known), self._all()
        states, outputs = run_outputs(members, Dataset(past), cut=False)
        last, ends = outputs[-1].reshape(self._count(), -1), np.cumsum([0, *members.counts])
        start = tuple((x, last[ends[i] : ends[i + 1]]) for i, x in enumerate(states))
        loops = _Stacked(tuple(map(ClosedLoop, self.stacks)), members.counts)
        mean, deviation = self._moments(run_loop(loops, start, outputs[-1], Dataset(future)))
        check_history(self, past)
        check_forecast(self, past, mean)
        return mean, deviation

    def _traits(self) -> Traits:
        def check(inputs: Float[np.ndarray, "time inputs"]) -> None:
            for member in self._unstack(jax.device_get(self.stacks)):
                check_inputs(member, inputs)

        def largest_gain() -> Float[Array, ""]:
            gains = self._all().map(lambda member, _: jnp.asarray(rounding_gain(member)))
            return jnp.concatenate(gains).max()

        parts = [traits(some) for some in self.stacks]
        moments = parts[0].input_moments
        return Traits(
            names=parts[0].names,
            input_moments=moments and (lambda: pick(moments(), 0)),
            linear=all(part.linear for part in parts),
            stack_shape=max((part.stack_shape[:-1] for part in parts), key=len),
            raw_channels=tuple(sorted({i for part in parts for i in part.raw_channels})),
            check_inputs=check if any(part.check_inputs for part in parts) else None,
            rounding_gain=largest_gain,
        )

    def _all(self) -> "_Stacked":
        return _Stacked(self.stacks, tuple(map(len, self.places)))

    def _count(self) -> int:
        return sum(map(len, self.places))

    def _unstack(self, stacks: Sequence[AbstractSystem]) -> list[AbstractSystem]:
        pairs = zip(stacks, self.places, strict=True)
        found = {place: pick(some, i) for some, own in pairs for i, place in enumerate(own)}
        return [found[place] for place in sorted(found)]

    def _require_room(self, steps: int, remedy: str) -> None:
        require_memory(
            2 * self._count() * steps * self.output_size * system_dtype(self).itemsize,
            f"Holding {steps:,} steps of {self._count():,} members",
            remedy,
        )

    def _moments(self, outputs: Float[Any, "time members*outputs"]) -> tuple[Series, Series]:
        outputs = outputs.reshape(len(outputs), self._count(), -1)
        with np.errstate(all="ignore"):
            mean = outputs.mean(1)
            norm = (safe_norm if is_traced(outputs) else np.hypot.reduce)(
                outputs - mean[:, None], 1
            )
            return to_device(mean), to_device(norm / self._count() ** 0.5)


class _Stacked(AbstractRecurrence):
    """Stacks of systems on one input. The output joins those of all their members."""

    stacks: tuple[AbstractRecurrence, ...]
    counts: tuple[int, ...] = eqx.field(static=True)

    @property
    def input_size(self) -> int:
        return _channels(self.stacks[0])[0]

    @property
    def output_size(self) -> int:
        return sum(self.counts) * _channels(self.stacks[0])[1]

    def init_state(self) -> State:
        return self.map(lambda member, _: member.init_state())

    def step(self, state: State, u: Array) -> tuple[State, Array]:
        states, outputs = zip(*self.map(lambda member, x: member.step(x, u), state), strict=True)
        return states, jnp.concatenate(outputs).ravel()

    def map(self, function: Callable[[Any, Any], Any], along: Any = None) -> tuple[Any, ...]:
        """`function` of each member and its part of `along`, stack by stack."""
        parts = zip(self.stacks, along or [None] * len(self.stacks), self.counts, strict=True)
        return tuple(eqx.filter_vmap(function, axis_size=n)(s, x) for s, x, n in parts)


def _signature(system: AbstractSystem) -> str:
    return f"{system.input_size} inputs and {system.output_size} outputs in {system_dtype(system)}"


def _channels(members: AbstractRecurrence) -> tuple[int, int]:
    """The inputs and outputs of one member. A user's class need not give them for a stack."""
    return _channels_of(split_arrays(members)[1])


@functools.lru_cache(maxsize=256)
def _channels_of(layout: Structure) -> tuple[int, int]:
    def measure(arrays: list[Array]) -> tuple[int, int]:
        member = pick(layout.fill(arrays), 0)
        return member.input_size, member.output_size

    return eqx.filter_eval_shape(measure, layout.shapes())
