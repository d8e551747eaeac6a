"""The system interface."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._checks import as_real, as_weights, check_values, shape_series
from .._frames import conform
from .._memory import require_memory
from .._padding import namespace
from ._data import Dataset
from ._methods import compiled_when_direct, light_method
from ._prepare import FitOptions, FitResult, Solve
from ._recurrence import AbstractRecurrence, State, sizes, system_dtype
from ._rollout import run
from ._summary import summarize
from ._traits import Traits, bound_check, check_inputs, schema_of, traits
from ._warnings import warn_if_nonfinite

System = TypeVar("System", bound="AbstractSystem")


class AbstractSystem(AbstractRecurrence):
    """A system `(x_t, y_t) = step(x_{t-1}, u_t)`, where `u` and `y` are vectors.

    A subclass defines `init_state`, `step`, `input_size` and `output_size`, and then works with
    every function that takes a system. The state is any pytree of floating arrays.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("jaxrc.") and "step" in vars(cls):
            cls.step = compiled_when_direct(vars(cls)["step"])  # pyright: ignore[reportAttributeAccessIssue]

    def _traits(self) -> Traits:
        """What the system knows about itself beyond its four members. Read it by `traits`.

        Every direct call asks for it, so it does no work on arrays.
        """
        return Traits(check_inputs=bound_check(self))

    def _prepare(self, data: Dataset, options: FitOptions, solve: Solve) -> FitResult:
        """The fit hook. It may change the system or the scaled data before it calls `solve`."""
        return solve(self, data, options.key)

    @property
    def state_size(self) -> int:
        """How many real numbers the state holds."""
        return sizes(self).states

    def run(
        self, inputs: Any, state: State | None = None
    ) -> tuple[State, Float[Array, "time outputs"]]:
        """Drive the system with `(time, input_size)` inputs, from `state` or the initial state.

        Returns the last state, from which a later call can go on, and every output. A direct call
        compiles nothing for a new length, so a live series can be run piece by piece.

        Examples:
            >>> import jax, numpy as np, jaxrc
            >>> reservoir, series = jaxrc.ESN(1, 20, key=jax.random.key(0)), np.sin(np.arange(9))
            >>> state, first = reservoir.run(series[:5])
            >>> state, rest = reservoir.run(series[5:], state)
            >>> bool(np.allclose(np.concatenate([first, rest]), reservoir(series)))
            True
        """
        check_system("system", self)
        inputs = as_inputs(self, inputs)
        require_memory(
            2 * len(inputs) * self.output_size * inputs.dtype.itemsize,
            f"Holding {len(inputs):,} steps of {self.output_size:,} outputs",
            "run the series in pieces, passing `state` on, or use `fit`, which streams",
        )
        state, outputs = run(self, inputs, None if state is None else _as_state(self, state))
        warn_if_nonfinite(outputs)
        return state, outputs

    def __call__(self, inputs: Any) -> Float[Array, "time outputs"]:
        """The outputs of a run from the initial state."""
        return self.run(inputs)[1]

    def __repr__(self) -> str:
        """A summary; `equinox.tree_pprint` shows every field. A user's class prints as a module."""
        return summarize(self) if type(self).__module__.startswith("jaxrc.") else super().__repr__()


AbstractSystem.run = light_method(AbstractSystem.run)  # pyright: ignore[reportAttributeAccessIssue]


def assemble(cls: type[System], **fields: Any) -> System:
    """A system from its fields, without its constructor or any check."""
    system = object.__new__(cls)
    vars(system).update(fields)
    return system


def as_inputs(
    system: AbstractSystem, inputs: Any, name: str = "inputs"
) -> Float[Array, "time inputs"]:
    """`inputs` as a checked series that can drive `system`, in NumPy unless it is traced."""
    if not isinstance(inputs, np.ndarray | jax.Array):
        schema = schema_of(system)
        inputs = conform(name, inputs, schema.inputs, schema.spacing)
    dtype, inputs = system_dtype(system), shape_series(name, inputs, system.input_size)
    check_values(name, inputs, dtype)
    inputs = namespace(inputs).asarray(inputs, dtype)
    check_inputs(system, inputs)
    return inputs


def as_step_input(
    system: AbstractSystem, state: Float[Array, "states *lanes"], u: Any
) -> Float[Array, "inputs *lanes"]:
    """`u` as an array with one input for each lane of `state`."""
    u = jnp.asarray(u, state.dtype if eqx.is_inexact_array(state) else None)
    if u.shape != (system.input_size, *state.shape[1:]):
        raise ValueError(f"`u` has shape {u.shape}, expected ({system.input_size},).")
    return u


def as_floats(system: AbstractSystem, u: Any) -> Array:
    """The input of a step that has no state to take a precision from."""
    u = jnp.asarray(u)
    return u if u.dtype in (np.float32, np.float64) else u.astype(system_dtype(system))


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


def check_solvable(name: str, system: Any) -> None:
    """Raise unless `system` is one system, in a precision that linear algebra can work in."""
    check_system(name, system)
    if (dtype := system_dtype(system)).itemsize < 4:
        raise TypeError(
            f"`{name}` computes in {dtype}, expected float32 or float64. Cast it to half precision "
            "only to run it."
        )


def has_fit_hook(system: AbstractSystem) -> bool:
    """Whether fitting a readout to `system` is more than a regression on its outputs."""
    return type(system)._prepare is not AbstractSystem._prepare and traits(system).prepares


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
