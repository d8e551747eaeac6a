"""Any system as a program of `jax.export`, with its weights inside and its state in one vector."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import Exported
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .._checks import as_size
from .._extras import needs_extra
from ..core import AbstractSystem, State, drive, settle_state
from ._sound import check_exportable

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Vector = Float[Array, " states"]


def init_state(system: AbstractSystem, *, platforms: Sequence[str] | None = None) -> Exported:
    """The program `() -> state`, which gives the initial state as a vector of `state_size` numbers.

    Its arguments are those of `step`.
    """
    flat = _Flat("init_state", system)
    return _export(lambda: flat.start, platforms)


def step(system: AbstractSystem, *, platforms: Sequence[str] | None = None) -> Exported:
    """The program `(state, u) -> (state, y)`, whose arguments and results are all vectors.

    Run it with its `.call`. Its `.serialize()` gives bytes that `jax.export.deserialize` reads
    in a process without jaxrc.

    Args:
        system: Any system. Its weights become constants of the program.
        platforms: Where it will run, from "cpu", "cuda", "rocm" and "tpu"; `None` is here.
    """
    flat = _Flat("step", system)

    def step(state: Vector, u: Array) -> tuple[Vector, Array]:
        after, y = system.step(flat.unravel(state), u)
        return flat.ravel(after), y

    return _export(step, platforms, flat.start, flat.inputs())


def run(
    system: AbstractSystem, *, steps: int | None = None, platforms: Sequence[str] | None = None
) -> Exported:
    """The program `(state, inputs) -> (state, outputs)`, for `(time, channels)` series.

    Args:
        system: Any system. Its weights become constants of the program.
        steps: The one length that it takes. `None` takes any, one step after another; a fixed
            length runs as `system.run` does, which is faster for a long series.
        platforms: As for `step`.
    """
    flat = _Flat("run", system)
    length = jax.export.symbolic_shape("time")[0] if steps is None else as_size("steps", steps)

    def run(state: Vector, inputs: Array) -> tuple[Vector, Array]:
        if steps is None:
            after, outputs = lax.scan(lambda x, u: system.step(x, u), flat.unravel(state), inputs)
        else:
            after, outputs = drive(system, flat.unravel(state), inputs)
        return flat.ravel(after), outputs

    return _export(run, platforms, flat.start, flat.inputs(length))


class _Flat:
    """A system's state as one vector."""

    def __init__(self, function: str, system: AbstractSystem) -> None:
        # An infinity may be a bound in a user's own system.
        self.dtype, self.channels = check_exportable(function, system, np.isnan), system.input_size
        state = settle_state(system, system.init_state(), jnp.zeros(self.channels, self.dtype))
        self.start, self.unravel = self.ravel(state), ravel_pytree(state)[1]

    def ravel(self, state: State) -> Vector:
        flat = ravel_pytree(state)[0]
        return flat if flat.size else flat.astype(self.dtype)

    def inputs(self, *time: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*time, self.channels), self.dtype)


def _export(function: Callable[..., Any], platforms: Any, *arguments: Any) -> Exported:
    # JAX would miss it only in `serialize`, where no message of ours can be given.
    with needs_extra("export", "flatbuffers", "Exporting a JAX program"):
        import flatbuffers  # noqa: F401
    names = _as_platforms(platforms)
    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in arguments]
    # Accelerators would round the factors of a product that was traced for a CPU.
    precision = None if names == ("cpu",) else "highest"
    with jax.default_matmul_precision(precision):
        return jax.export.export(jax.jit(function), platforms=names)(*shapes)


def _as_platforms(platforms: Any) -> tuple[str, ...]:
    if platforms is None:
        return (jax.export.default_export_platform(),)
    names = tuple(platforms) if isinstance(platforms, list | tuple) else ()
    if not names or not all(name in _PLATFORMS for name in names):
        raise ValueError(
            f"`platforms` is {platforms!r}, expected a list of names from {_PLATFORMS}, "
            'such as ["cpu", "cuda"].'
        )
    return tuple(dict.fromkeys(names))
