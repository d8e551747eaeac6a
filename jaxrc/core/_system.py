"""The system interface."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import as_real, as_weights, check_values, is_traced, shape_series, warn
from .._memory import require_memory
from .._padding import namespace
from .._programs import is_direct, program
from ._data import Dataset
from ._prepare import FitOptions, FitResult, Solve
from ._recurrence import AbstractRecurrence, State, sizes, system_dtype
from ._rollout import run
from ._subclasses import behaves_as
from ._summary import summarize
from ._traits import Count, Groups, Traits, check_inputs, traits

System = TypeVar("System", bound="AbstractSystem")


class AbstractSystem(AbstractRecurrence):
    """A system `(x_t, y_t) = step(x_{t-1}, u_t)`, where `u` and `y` are vectors.

    A subclass defines `init_state`, `step`, `input_size` and `output_size`, and then works with
    every function that takes a system. The state is any pytree of floating arrays.
    """

    _settings: ClassVar[tuple[str, ...]] = ()
    """The fields that `train` leaves alone unless it is asked."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # An inherited fast step would compute the parent's recurrence, not this one's.
        for name in ("_step_lanes", "_run_whole"):
            if name not in vars(cls) and not behaves_as(cls, cls.__mro__[1]):
                setattr(cls, name, vars(AbstractSystem)[name])
        if cls.__module__.startswith("jaxrc.") and "step" in vars(cls):
            cls.step = _compiled_when_direct(vars(cls)["step"])

    def _traits(self) -> Traits:
        """What the system knows about itself beyond its four members."""
        return Traits(
            stack_shape=self._stack_shape(),
            settings=self._settings,
            raw_channels=self._raw_channels(),
            copied_channels=self._copied_channels(),
            groups=self._groups(),
            check_inputs=self._warn_beyond_bound,
            rounding_gain=self._rounding_gain,
            step_lanes=self._step_lanes,
            run_whole=self._run_whole,
            with_readout=self._hearing,
        )

    def _step_lanes(
        self, state: State, u: Float[Array, "inputs lanes"]
    ) -> tuple[State, Float[Array, "outputs lanes"]]:
        """`step` on many states at once, held along a last axis."""
        return jax.vmap(lambda x, v: self.step(x, v), in_axes=-1, out_axes=-1)(state, u)

    def _run_whole(
        self, state: State, inputs: Float[Array, "time inputs"], count: Count
    ) -> tuple[State, Float[Array, "time outputs"]] | None:
        """A long run's values, where the system has a faster way than lanes."""
        return None

    def _warn_beyond_bound(self, inputs: Float[Array, "time inputs"]) -> None:
        """Warn if the system declares an `input_bound` and `inputs` exceed it."""
        bound = getattr(self, "input_bound", None)
        if bound is None or is_traced(inputs, bound):
            return
        if (largest := np.abs(np.asarray(inputs)).max()) > np.asarray(bound, inputs.dtype):
            warn(
                f"The inputs reach the {type(self).__name__} at up to {largest:.3g}, beyond its "
                f"`input_bound` of {bound:.3g}, so it may not forget its past. Rescale them."
            )

    def _raw_channels(self) -> tuple[int, ...]:
        """Input channels, such as a time step, that `fit` must leave in the user's units."""
        return ()

    def _copied_channels(self) -> dict[int, int]:
        """Each output that is an input unchanged, and that input."""
        return {}

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        """The fit hook. It may change the system or the scaled data before it calls `solve`."""
        return solve(self, data, options.key)

    def _hearing(self, readout: "AbstractSystem") -> "AbstractSystem":
        """The system for a model with this readout, where it depends on that."""
        return self

    def _groups(self) -> Groups:
        """How `_prepare` divides the inputs and the features."""
        return Groups()

    def _stack_shape(self) -> tuple[int, ...]:
        """The axes that `vmap` has added, where the system can tell."""
        return ()

    def _rounding_gain(self) -> Float[Array, ""] | float:
        """How many steps' rounding errors an output holds at once."""
        return 1.0

    @property
    def state_size(self) -> int:
        """How many real numbers the state holds."""
        return sizes(self).states

    def run(
        self, inputs: Any, state: State | None = None
    ) -> tuple[State, Float[Array, "time outputs"]]:
        """Drive the system with `(time, input_size)` inputs, from `state` or the initial state.

        Returns the last state, from which a later call can go on, and every output.
        """
        check_system("system", self)
        inputs = as_inputs(self, inputs)
        require_memory(
            2 * len(inputs) * self.output_size * inputs.dtype.itemsize,
            f"Holding {len(inputs):,} steps of {self.output_size:,} outputs",
            "run the series in pieces, passing `state` on, or use `fit`, which streams",
        )
        return run(self, inputs, None if state is None else _as_state(self, state))

    def __call__(self, inputs: Any) -> Float[Array, "time outputs"]:
        """The outputs of a run from the initial state."""
        return self.run(inputs)[1]

    def __repr__(self) -> str:
        """A summary; `equinox.tree_pprint` shows every field. A user's class prints as a module."""
        return summarize(self) if type(self).__module__.startswith("jaxrc.") else super().__repr__()


def _compiled_when_direct(step: Callable[..., Any]) -> Callable[..., Any]:
    """`step` as one cached program, where op by op it would take milliseconds."""
    compiled = program(step)

    @functools.wraps(step)
    def call(self: AbstractSystem, state: State, u: Any) -> tuple[State, Array]:
        if not is_direct():
            return step(self, state, u)
        return compiled(self, _as_arrays(state), u if eqx.is_array(u) else as_real("u", u))

    return call


def _as_arrays(state: State) -> State:
    """Python numbers as arrays: a program would take them for constants."""
    if eqx.is_array(state):
        return state
    return jax.tree.map(lambda a: a if eqx.is_array(a) else jnp.asarray(a), state)


def assemble(cls: type[System], **fields: Any) -> System:
    """A system from its fields, without its constructor or any check."""
    system = object.__new__(cls)
    vars(system).update(fields)
    return system


def as_inputs(
    system: AbstractSystem, inputs: Any, name: str = "inputs"
) -> Float[Array, "time inputs"]:
    """`inputs` as a checked series that can drive `system`, in NumPy unless it is traced."""
    dtype, inputs = system_dtype(system), shape_series(name, inputs, system.input_size)
    check_values(name, inputs, dtype)
    inputs = namespace(inputs).asarray(inputs, dtype)
    check_inputs(system, inputs)
    return inputs


def as_step_input(
    system: AbstractSystem, state: Float[Array, "states *lanes"], u: Any
) -> Float[Array, "inputs *lanes"]:
    """`u` as an array with one input for each lane of `state`."""
    u = jnp.asarray(u)
    if u.shape != (system.input_size, *state.shape[1:]):
        raise ValueError(f"`u` has shape {u.shape}, expected ({system.input_size},).")
    return u


def check_system(name: str, system: Any) -> None:
    """Raise unless `system` is one system."""
    if not isinstance(system, AbstractSystem):
        raise TypeError(
            f"`{name}` must be a system, such as jaxrc.ESN(...), but is a {type(system).__name__}."
        )
    if shape := traits(system).stack_shape:
        raise ValueError(
            f"`{name}` is a stack of shape {shape}, as `jax.vmap` returns. Use it under vmap, "
            f"or pick a member with jax.tree.map(lambda a: a[0], {name})."
        )


def has_fit_hook(system: AbstractSystem) -> bool:
    """Whether fitting a readout to `system` is more than a regression on its outputs."""
    return type(system)._prepare is not AbstractSystem._prepare


def checks_inputs(system: AbstractSystem) -> bool:
    """Whether `system` or a part of it has a bound or a time step for `_warn_beyond_bound`."""
    if hasattr(system, "input_bound") or system._raw_channels():
        return True
    return any(map(checks_inputs, parts_of(system)))


def parts_of(system: AbstractSystem) -> list[AbstractSystem]:
    """The systems that `system` holds directly."""
    leaves = jax.tree.leaves(vars(system), lambda x: isinstance(x, AbstractSystem))
    return [leaf for leaf in leaves if isinstance(leaf, AbstractSystem)]


def _as_state(system: AbstractSystem, state: Any) -> State:
    like = sizes(system).state
    if isinstance(like, jax.ShapeDtypeStruct) and isinstance(state, list):
        state = as_real("state", state)
    expected, given = jax.tree.map(np.shape, (like, state))
    if expected != given:
        raise ValueError(f"`state` has shape {given}, expected {expected}, like `init_state()`.")
    return jax.tree.map(lambda a, b: as_weights("state", a, b.dtype), state, like)
