"""How far a map between two state spaces is from a morphism."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, Float

from .._checks import as_weights
from .._padding import to_device
from .._text import record
from ..core import (
    AbstractSystem,
    State,
    as_inputs,
    check_inputs,
    system_dtype,
)
from ..families import check_working
from ..linalg import matmul
from ._runs import Probe, in_sequence


class Residuals(NamedTuple):
    """The largest absolute violation of each condition of a morphism."""

    state: Float[Array, ""]
    output: Float[Array, ""]

    __repr__ = record


def morphism_residuals(
    f: Callable[[State], State] | Any, a: AbstractSystem, b: AbstractSystem, inputs: Any
) -> Residuals:
    """Test that `f` carries system `a` onto `b`, along the run of `a` on `inputs`.

    From each state x of that run, `a` takes a step and `b` takes one from f(x). `.state` compares
    f of the first result with the second, and `.output` the two outputs. The systems may be of any
    kind. `f` is a function, such as a reduction's `project`, or a matrix that acts on flat states.
    `inputs` is `(time, input_size)`.

    Examples:
        >>> import jaxrc
        >>> a = jaxrc.LinearSystem([[0.5]], [[1.0]], [[2.0]])
        >>> b = jaxrc.LinearSystem([[0.5]], [[2.0]], [[1.0]])
        >>> [float(gap) for gap in jaxrc.morphism_residuals([[2.0]], a, b, [1.0, -1.0, 0.5])]
        [0.0, 0.0]
    """
    check_working("a", a)
    check_working("b", b)
    check_channels(a, b)
    dtype = system_dtype(a)
    inputs = as_inputs(a, inputs)
    check_inputs(b, inputs)
    if not callable(f):
        matrix = as_weights("f", f, dtype)
        if matrix.shape != (b.state_size, a.state_size):
            raise ValueError(
                f"`f` has shape {matrix.shape}, expected ({b.state_size}, {a.state_size})."
            )
        f = Partial(_apply, matrix, b.init_state())
    image = jax.eval_shape(lambda: f(a.init_state()))
    given, expected = jax.tree.map(jnp.shape, (image, b.init_state()))
    if given != expected:
        raise ValueError(f"`f` gives a state of shape {given}, expected {expected}, that of `b`.")
    gaps = in_sequence(Probe(a, Partial(_residuals, f, b), 2), inputs)[1]
    return Residuals(*map(to_device, gaps.max(0)))


def check_channels(a: AbstractSystem, b: AbstractSystem) -> None:
    """Raise unless both systems take the same inputs and give the same outputs."""
    if (a.input_size, a.output_size) != (b.input_size, b.output_size):
        raise ValueError(
            f"`a` has {a.input_size} inputs and {a.output_size} outputs, but `b` has "
            f"{b.input_size} and {b.output_size}; a morphism needs the same."
        )


def _apply(matrix: Array, like: State, x: State) -> State:
    flat, unravel = ravel_pytree(like)
    return unravel(matmul(matrix, ravel_pytree(x)[0]).astype(flat.dtype))


def _residuals(
    f: Any, b: AbstractSystem, x: State, u: Array, after: State, y: Array
) -> Float[Array, " 2"]:
    image, other = b.step(f(x), u)
    return jnp.stack([_distance(f(after), image), _distance(y, other)])


def _distance(x: State, y: State) -> Float[Array, ""]:
    return jnp.abs(ravel_pytree(x)[0] - ravel_pytree(y)[0]).max(initial=0)
