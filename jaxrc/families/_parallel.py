"""Spatially parallel reservoirs: each group of a field's sites has a system of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._checks import as_size
from .._memory import require_memory
from .._padding import namespace
from .._programs import is_direct
from .._status import has_failed
from ..core import (
    AbstractSystem,
    Dataset,
    FitOptions,
    FitResult,
    Groups,
    Solve,
    State,
    Traits,
    assemble,
    check_inputs,
    pick,
    rounding_gain,
    stack,
    step_lanes,
    step_one,
    structure,
    traits,
)
from ._features import as_one_input
from ._noisy import without_noise
from ._parts import check_part


class Parallel(AbstractSystem):
    """A field on a line or a ring, cut into equal groups of sites that each drive a local system.

    A group's system takes the group's own sites and `overlap` more on either side, so the field has
    `groups * (local.input_size - 2 * overlap)` sites. The output joins the groups' outputs. `fit`
    divides the targets among the groups too, and each group's readout sees that group alone.

    After Pathak, Hunt, Girvan, Lu and Ott, "Model-free prediction of large spatiotemporally chaotic
    systems from data: a reservoir computing approach".

    Args:
        local: One system, whose weights all groups use, or a list of one for each group, which
            differ only in the values of their arrays.
        groups: How many groups there are.
        overlap: Sites that a group sees beyond either end of its own.
        periodic: Whether the field is a ring. If not, it is zero beyond its ends, after scaling.
        shared: Whether one readout and one scaling serve all groups, and learn from all of them.
            The field must obey the same law everywhere, and `local` must be one system.
    """

    local: AbstractSystem
    """If `stacked`, its arrays have the groups on their first axis."""
    groups: int = eqx.field(static=True)
    overlap: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)
    shared: bool = eqx.field(static=True)
    stacked: bool = eqx.field(static=True)
    input_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]
    output_size: int = eqx.field(static=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    def __init__(
        self,
        local: AbstractSystem | Sequence[AbstractSystem],
        groups: int,
        *,
        overlap: int,
        periodic: bool = True,
        shared: bool = False,
    ) -> None:
        self.groups, self.overlap = as_size("groups", groups), as_size("overlap", overlap, 0)
        self.periodic, self.shared = bool(periodic), bool(shared)
        self.stacked = isinstance(local, Sequence)
        systems = _as_locals(local, self.groups, self.shared)
        first = systems[0]
        if first.input_size <= 2 * self.overlap:
            raise ValueError(
                f"`local` takes {first.input_size} inputs, and an `overlap` of {self.overlap} on "
                "either side leaves none for a group's own sites; build it for "
                "sites / groups + 2 * overlap inputs."
            )
        require_memory(
            8 * self.groups * (first.state_size + first.output_size),
            f"A step of {self.groups:,} groups",
            "lower `groups`, or the size of `local`",
        )
        self.local = stack(systems) if self.stacked else first
        self.input_size = self.groups * (first.input_size - 2 * self.overlap)  # pyright: ignore[reportIncompatibleMethodOverride]
        self.output_size = self.groups * first.output_size  # pyright: ignore[reportIncompatibleMethodOverride]

    @property
    def input_bound(self) -> float:
        """That of the local system. The attribute is absent if it declares none."""
        return self.local.input_bound  # pyright: ignore[reportAttributeAccessIssue]

    def init_state(self) -> State:
        """The groups' states: along a first axis if `stacked`, and otherwise along a last."""
        if self.stacked:
            return self._each(lambda system: system.init_state())
        first = self.local.init_state()
        return jax.tree.map(lambda a: jnp.repeat(jnp.asarray(a)[..., None], self.groups, -1), first)

    def step(
        self, state: State, u: Float[Array, " sites"]
    ) -> tuple[State, Float[Array, " outputs"]]:
        windows = self._windows(as_one_input(self, u))
        if self.stacked:
            state, y = self._each(step_one, state, windows)
            return state, y.ravel()
        # Groups with the same weights are lanes.
        state, y = step_lanes(self.local, state, windows.T)
        return state, y.T.ravel()

    def _advance_lanes(
        self, state: State, u: Float[Array, "sites lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        windows = self._windows(u)
        if self.stacked:
            state, y = self._each(step_lanes, state, windows)
            return state, lax.collapse(y, 0, 2)
        both = jax.tree.map(lambda a: lax.collapse(a, a.ndim - 2), (state, windows.swapaxes(0, 1)))
        state, y = jax.tree.map(
            lambda a: a.reshape(*a.shape[:-1], self.groups, u.shape[1]),
            step_lanes(self.local, *both),
        )
        return state, lax.collapse(y.swapaxes(0, 1), 0, 2)

    def _each(self, function: Callable[..., Any], *along: Any) -> Any:
        return eqx.filter_vmap(function, axis_size=self.groups)(self.local, *along)

    def _pick(self, group: Any) -> AbstractSystem:
        return pick(self.local, group) if self.stacked else self.local

    def _windows(self, field: Float[Array, "sites *rest"]) -> Float[Array, "groups window *rest"]:
        """What each group sees."""
        width = self.input_size // self.groups
        if not self.overlap:
            return field.reshape(self.groups, width, *field.shape[1:])
        reach = np.arange(-self.overlap, width + self.overlap)
        sites = width * np.arange(self.groups)[:, None] + reach[None]
        if self.periodic:
            return field[sites % self.input_size]
        padding = [(self.overlap, self.overlap)] + [(0, 0)] * (field.ndim - 1)
        return namespace(field).pad(field, padding)[sites + self.overlap]

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        rows, outputs = data.targets.shape
        if outputs % self.groups:
            raise ValueError(
                f"`targets` has {outputs} channels, which the {self.groups} `groups` of a Parallel "
                f"cannot divide among them; expected a multiple, such as {self.input_size}."
            )
        inputs = self._windows(data.inputs.T).swapaxes(1, 2)
        targets = data.targets.reshape(rows, self.groups, -1).swapaxes(0, 1)
        if self.shared:
            # The groups are so many more series.
            joined = (a.reshape(self.groups * rows, -1) for a in (inputs, targets))
            repeated = (namespace(a).tile(a, self.groups) for a in (data.weight, data.positions))
            _, readout, status = self.local._prepare(Dataset(*joined, *repeated), options, solve)
        else:

            def one(group: Any) -> tuple[AbstractSystem, Int[Array, ""]]:
                u, y = (namespace(a, group).asarray(a)[group] for a in (inputs, targets))
                own = options._replace(key=jax.random.fold_in(options.key, group))
                rows = data._replace(inputs=u, targets=y)
                return self._pick(group)._prepare(rows, own, solve)[1:]

            readout, status = _in_turn(one, self.groups, not is_direct())
            failed = has_failed(status)
            status = jnp.where(failed.any(), status[failed.argmax()], status.max())
        fields = dict(local=readout, overlap=0, stacked=not self.shared)
        sizes = dict(input_size=self.output_size, output_size=outputs)
        readouts = assemble(Parallel, **vars(self) | fields | sizes)
        return FitResult(without_noise(self), readouts, status)

    def _traits(self) -> Traits:
        def largest_gain() -> Float[Array, ""]:
            return self._each(lambda system: jnp.asarray(rounding_gain(system))).max()

        inner = traits(self.local)
        return Traits(
            stack_shape=inner.stack_shape[:-1] if self.stacked else inner.stack_shape,
            linear=inner.linear,
            groups=Groups(self.groups, self.shared),
            check_inputs=inner.check_inputs and functools.partial(Parallel._check_windows, self),
            rounding_gain=largest_gain if self.stacked else inner.rounding_gain,
            step_lanes=functools.partial(Parallel._advance_lanes, self),
        )

    def _check_windows(self, inputs: Float[np.ndarray, "time sites"]) -> None:
        windows: Any = self._windows(inputs.T).swapaxes(1, 2)  # pyright: ignore[reportArgumentType]
        local = jax.device_get(self.local) if self.stacked else self.local
        if hasattr(self, "input_bound") or not self.stacked:
            first = pick(local, 0) if self.stacked else local
            check_inputs(first, windows.reshape(-1, windows.shape[2]))
            return
        # Fitted models differ in the range that they scale into their bound.
        for group, own in enumerate(windows):
            check_inputs(pick(local, group), own)


def _as_locals(local: Any, groups: int, shared: bool) -> list[AbstractSystem]:
    listed = isinstance(local, Sequence)
    if listed and shared:
        raise ValueError("`shared=True` needs one system as `local`, but it is a list.")
    if listed and len(local) != groups:
        raise ValueError(
            f"`local` lists {len(local)} systems, expected `groups`, which is {groups}."
        )
    systems = list(local) if listed else [local]
    for i, system in enumerate(systems):
        name = f"local[{i}]" if listed else "local"
        check_part(name, system, "Parallel")
        if raw := traits(system).raw_channels:
            raise ValueError(
                f"`{name}` reads channel {raw[0]} in the user's units, as for a time step, but "
                "every input of a Parallel is a site of the field; use a system with fixed steps."
            )
        if structure(system) != structure(systems[0]):
            raise ValueError(
                f"`{name}` differs from `local[0]` in its class, a size or its precision; build "
                "all by the same call, with different keys or numbers."
            )
    return systems


def _in_turn(function: Callable[[Any], Any], count: int, traced: bool) -> Any:
    """The stacked results for each index. Only one call holds memory at a time."""
    if not traced:
        return stack([jax.block_until_ready(function(i)) for i in range(count)])
    rest = []

    def arrays(index: Array) -> Any:
        found, others = eqx.partition(function(index), eqx.is_array)
        rest.append(others)
        return found

    again = jax.checkpoint(arrays, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    return eqx.combine(lax.map(again, jnp.arange(count)), rest[0])
