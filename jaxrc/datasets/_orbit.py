"""The compiled loop behind the generators that are written in JAX."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._checks import as_dtype, as_key, as_scalar, as_weights, is_traced
from .._padding import padded_size, to_device
from .._platform import device

Step = Callable[..., Array]


@contextlib.contextmanager
def precise(*arguments: Any) -> Iterator[np.dtype]:
    """Compute at once, in float64 and on the CPU, unless any of `arguments` is traced.

    A TPU has neither float64 nor complex128, and a GPU's rounding would give another orbit.
    """
    if is_traced(arguments):
        yield as_dtype(None)
        return
    with jax.ensure_compile_time_eval(), jax.enable_x64(True), jax.default_device(_cpu()):
        yield np.dtype(np.float64)


def _cpu() -> Any:
    """The first CPU device, or the one in use if `JAX_PLATFORMS` has left the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return device()


def _on_host(value: Any) -> Any:
    """An array that is committed to an accelerator would draw the whole computation there."""
    return np.asarray(value) if isinstance(value, jax.Array) and not is_traced(value) else value


def as_parameters(dtype: np.dtype, **values: Any) -> tuple[Float[Array, ""], ...]:
    """Each of `values` as one finite number."""
    return tuple(
        as_scalar(name, _on_host(v), dtype, lambda x: x == x, "finite")
        for name, v in values.items()
    )


def as_start(
    initial: Any, key: PRNGKeyArray | None, size: int, centre: Any, spread: float, dtype: np.dtype
) -> Float[Array, " size"]:
    """`initial`, or a point that `key` draws within `spread` of `centre`."""
    if initial is None:
        uniform = jax.random.uniform(as_key(key), (size,), jnp.float32, -1, 1)
        return centre + spread * jnp.asarray(_on_host(uniform), dtype)
    start = jnp.atleast_1d(as_weights("initial", _on_host(initial), dtype))
    if start.shape != (size,):
        raise ValueError(f"`initial` has shape {np.shape(initial)}, expected ({size},).")
    return start


def subdivide(dt: float, longest: float) -> tuple[int, float]:
    """The fewest equal steps of at most `longest` that make up `dt`, and their length."""
    count = math.ceil(dt / longest)
    return count, dt / count


def orbit(
    step: Step, start: Array, parameters: Any, length: int, substeps: int, skipped: int
) -> Array:
    """`start` after `skipped` calls of `step(x, *parameters)`, and after every `substeps` more.

    A direct call gives at least `length` rows, so that nearby lengths share a program.
    """
    rows = length if is_traced(start, parameters) else padded_size(length, 32, per_doubling=4)
    return _orbit(step, start, parameters, rows, substeps, skipped)


# Not `program`: other compiler options may round otherwise, and chaos would show it.
@functools.partial(jax.jit, static_argnames=("step", "length", "substeps", "skipped"))
def _orbit(
    step: Step, start: Array, parameters: Any, length: int, substeps: int, skipped: int
) -> Array:
    def advance(x: Array, count: int) -> Array:
        return lax.fori_loop(0, count, lambda _, x: step(x, *parameters), x)

    first = advance(start, skipped)
    return lax.scan(lambda x, _: (advance(x, substeps), x), first, length=length)[1]


def deliver(
    name: str, series: Array, length: int, dtype: np.dtype
) -> Float[Array, "time channels"]:
    """The first `length` rows of `series` in `dtype`, unless they have diverged."""
    if is_traced(series):
        return series[:length].astype(dtype)
    values = np.asarray(series)[:length]
    if not (np.abs(values) <= np.finfo(dtype).max).all():
        raise ValueError(
            f"The orbit of `{name}` runs off to infinity with these parameters and this start; "
            "move them towards the defaults."
        )
    return to_device(values, dtype)
