"""One record of what a system knows about itself beyond its four members."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .._checks import is_traced, warn
from .._frames import Names, Schema, Spacing
from ..kernels import Network
from ._recurrence import AbstractRecurrence, State, sizes
from ._subclasses import as_built_in, behaves_as

Count = int | Int[Array, ""]
Step = Callable[[AbstractRecurrence, State, Array], tuple[State, Array]]
"""`step_one` or `step_lanes`."""


class Groups(NamedTuple):
    """How many equal parts the inputs and features fall into, and whether one readout reads all."""

    number: int = 1
    shared: bool = False


class Traits(NamedTuple):
    """Every entry is optional. What must be computed from arrays is given as a function."""

    stack_shape: tuple[int, ...] = ()
    """The axes that `vmap` has added, where the system can tell."""
    settings: tuple[str, ...] = ()
    """The fields that `train` leaves alone unless it is asked."""
    records: tuple[str, ...] = ()
    """The fields that only tell how it was made, or how exactly it runs. They never learn."""
    names: tuple[Names, Names] = (None, None)
    """Those of the input channels and of the output channels."""
    input_moments: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    """Each input's shift and scale, if the system is fitted and its initial state tells no past."""
    raw_channels: tuple[int, ...] = ()
    """Input channels, such as a time step, that `fit` must leave in the user's units."""
    copied_channels: Callable[[], Mapping[int, int]] = dict
    """Each output that is an input unchanged, and that input."""
    groups: Groups = Groups()
    prepares: bool = True
    """`False` if a class's own `_prepare` hook has nothing to do for this instance."""
    noise: Callable[[], Float[Array, " states"]] | None = None
    """The deviation of each state entry's noise in training, if a fit changes in nothing else."""
    linear: bool = False
    """Whether a step is an affine map of the state and the input."""
    check_inputs: Callable[[np.ndarray], None] | None = None
    """Warns or raises if a series is outside the system's range. `None` if all are within it."""
    rounding_gain: Callable[[], Any] | None = None
    """How many steps' rounding errors an output holds at once; `None` is one."""
    step_lanes: Callable[[State, Array], tuple[State, Array]] | None = None
    """`step` on many states along a last axis, where that is faster than `vmap`."""
    stages: tuple[AbstractRecurrence, AbstractRecurrence, AbstractRecurrence] | None = None
    """Three systems in series that make it up, of which only the second has a state."""
    run_whole: Callable[[State, Array, Count], tuple[State, Array] | None] | None = None
    """A long run without a time loop: the state after `count` rows, and every output."""
    with_readout: Callable[[Any], Any] | None = None
    """The system for a model with this readout, where it depends on that."""
    contraction: Callable[[], Float[Array, ""]] | None = None
    """A proved factor by which a step shrinks distances, for inputs within `input_bound`."""
    normal_form: Callable[[], Any] | None = None
    """An `ESN`, `LinearSystem` or `StateAffine` with the same state and outputs."""
    network: Callable[[], Network | None] | None = None
    """What the CPU kernels need to run it, from the normal form of the `ESN` that it holds."""


def traits(system: Any) -> Traits:
    """The record of `system`."""
    if not hasattr(cls := type(system), "_traits"):
        return Traits()
    # Equinox would make a pytree of the bound method, which costs more than the record.
    record = cls._traits(system)
    if _inherits_unchanged(cls):
        return record
    # These entries would compute the parent's recurrence, which a subclass may have changed.
    return record._replace(
        copied_channels=dict,
        check_inputs=record.check_inputs or bound_check(system),
        linear=False,
        step_lanes=None,
        stages=None,
        run_whole=None,
        contraction=None,
        normal_form=None,
        network=None,
    )


@functools.lru_cache(maxsize=1024)
def _inherits_unchanged(cls: type) -> bool:
    return behaves_as(cls, next(kind for kind in cls.__mro__ if "_traits" in vars(kind)))


def schema_of(system: AbstractRecurrence) -> Schema:
    """What `system` expects of a frame. One that is told its time steps needs no even ones."""
    known = traits(system)
    spacing = Spacing.RISING if known.raw_channels else Spacing.EVEN
    # A kernel has no state until it is fitted, and no outputs either.
    remembers = sizes(system).states or not system.output_size
    return Schema(*known.names, spacing if remembers else Spacing.ANY)


def normal_form(system: AbstractRecurrence) -> Any:
    """An equivalent system of exactly the class `ESN`, `LinearSystem` or `StateAffine`, or `None`.

    It has the same state and the same outputs.
    """
    form = traits(system).normal_form
    return None if form is None else as_built_in(form())


def network_of(system: AbstractRecurrence) -> Network | None:
    """`system` as the CPU kernels take it, or `None` if they cannot."""
    network = traits(system).network
    return None if network is None else network()


def step_one(
    system: AbstractRecurrence, state: State, u: Float[Array, " inputs"]
) -> tuple[State, Float[Array, " outputs"]]:
    """`system.step`, called as `step_lanes` is, so that a composition is written once for both."""
    return system.step(state, u)


def step_lanes(
    system: AbstractRecurrence, state: State, u: Float[Array, "inputs lanes"]
) -> tuple[State, Float[Array, "outputs lanes"]]:
    """`step` on many states at once, held along a last axis."""
    if (fast := traits(system).step_lanes) is not None:
        return fast(state, u)
    return jax.vmap(lambda x, v: system.step(x, v), in_axes=-1, out_axes=-1)(state, u)


def run_whole(
    system: AbstractRecurrence, state: State, inputs: Float[Array, "time inputs"], count: Count
) -> tuple[State, Float[Array, "time outputs"]] | None:
    """The state after `count` rows and the outputs, if the system has a faster way than lanes."""
    fast = traits(system).run_whole
    return None if fast is None else fast(state, inputs, count)


def check_inputs(system: AbstractRecurrence, inputs: Float[Any, "time inputs"]) -> None:
    """Warn or raise if known `inputs` are outside the range that `system` declares."""
    if (check := traits(system).check_inputs) is not None and not is_traced(inputs):
        check(np.asarray(inputs))


def bound_check(system: Any) -> Callable[[np.ndarray], None] | None:
    """The check that warns of inputs beyond `input_bound`, if `system` declares one."""
    if (bound := getattr(system, "input_bound", None)) is None:
        return None

    def check(inputs: Float[np.ndarray, "time inputs"]) -> None:
        if is_traced(bound):
            return
        if (largest := np.abs(inputs).max()) > np.asarray(bound, inputs.dtype):
            warn(
                f"The inputs reach the {type(system).__name__} at up to {largest:.3g}, beyond its "
                f"`input_bound` of {bound:.3g}, so it may not forget its past. Rescale them."
            )

    return check


def rounding_gain(system: AbstractRecurrence) -> Float[Array, ""] | float:
    """How many steps' rounding errors an output holds at once."""
    gain = traits(system).rounding_gain
    return 1.0 if gain is None else gain()
