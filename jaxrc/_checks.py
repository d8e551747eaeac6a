"""Checks that entry points run on their arguments. Shapes are always checked, values if known."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from ._padding import namespace, to_device

USE_FLOAT64 = 'call jax.config.update("jax_enable_x64", True) first and build the model in float64'
ROUNDING = {np.dtype(np.float32): 2.0**-21, np.dtype(np.float64): 2.0**-42}
"""A channel whose range is at most this share of its size varies by rounding alone."""


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer of `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def warn(message: str) -> None:
    """A `UserWarning` that points at the line which called the library."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("jaxrc", "equinox"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def needs_float64(tree: Any) -> bool:
    """Whether `tree` holds a JAX array of a precision that is now switched off."""
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return any(
        jnp.issubdtype(a.dtype, jnp.inexact) and jax.dtypes.canonicalize_dtype(a.dtype) != a.dtype
        for a in arrays
    )


def require_precision(system: Any) -> None:
    """Raise if JAX would round the system's arrays."""
    if needs_float64(system):
        raise ValueError(
            f"The {type(system).__name__} holds float64 arrays, which JAX would round to float32; "
            'call jax.config.update("jax_enable_x64", True) in this process before using it, or '
            "set JAX_ENABLE_X64=1, which worker processes inherit."
        )


def require_host(function: str, instead: str, *trees: Any) -> None:
    """Raise if a function whose result decides a size, or drives a search, is being traced."""
    if is_traced(trees):
        raise TypeError(
            f"`{function}` works on the host, so it cannot run under jit, vmap or grad, but it "
            f"was given a tracer. Call it directly{instead and f', or use {instead}, which can'}."
        )


def as_size(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as a static integer of at least `minimum`."""
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(
            f"`{name}` must be a Python integer, since it fixes a shape, but is {value!r}."
        ) from None
    if size < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, but is {size}.")
    return size


def as_washout(washout: Any, rows: int, what: str) -> int:
    """`washout`, which must leave some of the `rows` that `what` describes."""
    if (washout := as_size("washout", washout, 0)) >= rows:
        raise ValueError(f"`washout` is {washout}, which leaves none of the {rows} {what}.")
    return washout


def as_dtype(dtype: DTypeLike | None) -> np.dtype:
    """A precision that JAX can deliver; `None` is JAX's default."""
    if dtype is None:
        return jnp.result_type(float)
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"`dtype` must be float32 or float64, but is {dtype}.")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"`dtype` is float64, which JAX has switched off; {USE_FLOAT64}.")
    return dtype


def as_key(key: Any) -> PRNGKeyArray:
    """`key`, or a fixed one for `None`."""
    if key is None:
        return jax.random.key(0)
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"`key` must be a JAX key, but is {key!r}; pass jax.random.key(0).")
    return key if isinstance(key, jax.Array) else to_device(key.copy())


def as_names(name: str, value: Any, channels: int) -> tuple[str, ...]:
    """A different string for each channel."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else None
    if names is None or not all(isinstance(entry, str) for entry in names):
        raise TypeError(f'`{name}` must be a list of strings, such as ["u"], but is {value!r:.80}.')
    if not len(names) == len(set(names)) == channels:
        raise ValueError(
            f"`{name}` must give {channels} different names, one for each channel, but is "
            f"{list(names)!r:.200}."
        )
    return tuple(map(str, names))


def as_real(name: str, value: Any) -> np.ndarray | Array:
    """`value` as an array of real numbers, still in its own precision."""
    if isinstance(value, jax.Array):
        array = value
    elif is_traced(value):
        array = jnp.asarray(value)
    else:
        try:
            array = _on_host(name, value)
        except (TypeError, ValueError) as error:
            columns = value.dtypes.items() if hasattr(value, "select_dtypes") else ()
            others = [column for column, dtype in columns if dtype.kind not in "biuf"]
            hint = f"; drop or convert the columns {others!r:.200}" if others else ""
            raise TypeError(f"`{name}` must be one array of real numbers: {error}{hint}") from None
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        held = "None" if value is None else array.dtype
        raise TypeError(f"`{name}` must hold real numbers, but holds {held}.")
    return array


def _on_host(name: str, value: Any) -> np.ndarray:
    """NumPy's conversion, with NaN for what a mask, NaT or pandas' NA marks as missing."""
    array = np.asarray(value)
    if array.dtype.kind == "m":
        warn(
            f"`{name}` holds durations, which are taken as counts of their unit, here "
            f"{np.datetime_data(array.dtype)[0]!r}. Divide them by the unit that you mean, such as "
            "np.timedelta64(1, 's')."
        )
        array = np.where(np.isnat(array), np.nan, array.astype(float))
    if np.ma.is_masked(value):
        array = np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype == object and value is not None:
        marked = np.where(value.isna(), np.nan, array) if hasattr(value, "isna") else array
        return marked.astype(float)
    # JAX knows neither the other byte order, which binary files bring, nor extended precision.
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        return array.astype(float)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_bounded(
    name: str, value: Any, dtype: DTypeLike, valid: Callable[[Any], Any], expected: str
) -> Float[Array, "..."]:
    """Finite numbers that pass `valid`. A bad traced one becomes NaN, as it cannot raise."""
    numbers = as_real(name, value)
    if is_traced(numbers):
        numbers = jnp.asarray(numbers, dtype)
        return jnp.where(jnp.isfinite(numbers) & valid(numbers), numbers, jnp.nan)
    known = np.asarray(numbers, np.float64)
    good = (np.abs(known) <= np.finfo(dtype).max) & valid(known)  # pyright: ignore
    if not good.all():
        held = known[~good][0]
        lost = np.dtype(dtype) == np.float32 and 0 < held < np.inf and not 1e-37 < held < 1e38
        hint = f", which float32 cannot hold; rescale it, or {USE_FLOAT64}" if lost else ""
        raise ValueError(f"`{name}` must be {expected}, but holds {held}{hint}.")
    return to_device(known.astype(dtype))


def as_scalar(
    name: str, value: Any, dtype: DTypeLike, valid: Callable[[Any], Any], expected: str
) -> Float[Array, ""]:
    """One number, checked as by `as_bounded`."""
    number = as_real(name, value)
    if number.shape != ():
        raise ValueError(
            f"`{name}` must be one number, but has shape {number.shape}; use jax.vmap for several."
        )
    return as_bounded(name, number, dtype, valid, expected)


def as_nonnegative(name: str, value: Any, dtype: DTypeLike) -> Float[Array, ""]:
    """A finite number of at least zero."""
    return as_scalar(name, value, dtype, lambda x: x >= 0, "finite and not negative")


def as_scales(name: str, value: Any, channels: int, dtype: DTypeLike) -> Float[Array, "*channels"]:
    """One finite number of at least zero, or one for each channel."""
    scales = as_real(name, value)
    if scales.shape not in ((), (channels,)):
        raise ValueError(
            f"`{name}` has shape {scales.shape}, expected one number or ({channels},), one for "
            "each channel; use jax.vmap for several."
        )
    return as_bounded(name, scales, dtype, lambda x: x >= 0, "finite and not negative")


def as_positive(name: str, value: Any, dtype: DTypeLike) -> Float[Array, ""]:
    """A finite number that is above zero, in `dtype` too."""
    least = np.finfo(dtype).tiny  # pyright: ignore
    return as_scalar(name, value, dtype, lambda x: x >= least, "finite and positive")


def as_weights(name: str, value: Any, dtype: DTypeLike) -> Float[Array, "..."]:
    """`value` as an array of `dtype`, all finite."""
    weights = as_real(name, value)
    if not isinstance(weights, jax.Array) or weights.dtype != dtype or weights.weak_type:
        with np.errstate(over="ignore"):
            weights = to_device(namespace(weights).array(weights, dtype))
    if not is_traced(weights) and not np.isfinite(weights).all():
        raise ValueError(
            f"`{name}` holds NaN or infinity in {weights.dtype}, expected finite weights."
        )
    return weights


def as_vector(name: str, value: Any, size: int, dtype: DTypeLike) -> Float[Array, " size"]:
    """One finite number, or `size` of them, as a vector."""
    vector = as_weights(name, value, dtype)
    if vector.shape not in ((), (size,)):
        raise ValueError(f"`{name}` has shape {vector.shape}, expected one number or ({size},).")
    return jnp.broadcast_to(vector, (size,))


def shape_series(name: str, value: Any, channels: int | None = None) -> np.ndarray | Array:
    """`value` as `(time, channels)`, with its shape checked and its values untouched.

    Values that are known come back in NumPy, where a new length compiles nothing.
    """
    series = as_real(name, value)
    series, shape = namespace(series).asarray(series), series.shape
    if series.ndim == 1:
        series = series[:, None]
    if series.ndim != 2:
        hint = "; use jax.vmap for a batch" if series.ndim == 3 else ""
        raise ValueError(f"`{name}` has shape {shape}, expected (time, channels){hint}.")
    if 0 in shape:
        raise ValueError(f"`{name}` is empty: it has shape {shape}, and needs at least 1 row.")
    if channels is not None and series.shape[1] != channels:
        hint = ""
        if shape[0] == channels:
            hint = (
                f"; pass `{name}.T`" if len(shape) == 2 else f"; pass `{name}[None]` for one step"
            )
        raise ValueError(
            f"`{name}` has shape {shape}, which is {series.shape[1]} channels, "
            f"expected (time, {channels}){hint}."
        )
    return series


def check_values(name: str, series: Any, dtype: DTypeLike, *, missing: bool = False) -> None:
    """Raise at the first value that is not finite in `dtype`. `missing` allows NaN."""
    if is_traced(series):
        return
    series = np.asarray(series)
    with np.errstate(over="ignore"):
        cast = series.astype(dtype, copy=False)
    bad = np.isinf(cast) if missing else ~np.isfinite(cast)
    if not bad.any():
        return
    row, channel = np.argwhere(bad)[0]
    held = series[row, channel]
    if np.isfinite(held):
        remedy = f"that overflows {np.dtype(dtype)}; rescale it, or {USE_FLOAT64}"
    else:
        remedy = "use NaN for a missing value" if missing else "fill or drop such rows"
    raise ValueError(f"`{name}` holds {held} at row {row}, channel {channel}: {remedy}.")


def warn_if_unresolved(name: str, series: Any, dtype: DTypeLike) -> None:
    """Warn if rounding to `dtype` moves a channel by over a ten-thousandth of its range."""
    if is_traced(series) or np.dtype(dtype) == np.float64 or series.dtype == dtype:
        return
    exact = np.ascontiguousarray(np.asarray(series).T, dtype=np.float64)
    spread = np.fmax.reduce(exact, axis=1) - np.fmin.reduce(exact, axis=1)
    # XLA takes numbers below the normal range for zero.
    rounded = np.where(np.abs(exact) < np.finfo(np.float32).tiny, 0, exact.astype(dtype))
    moved = np.fmax.reduce(np.abs(exact - rounded), axis=1)
    varies = spread > ROUNDING[np.dtype(np.float64)] * np.fmax.reduce(np.abs(exact), axis=1)
    lost = np.flatnonzero(varies & (moved > 1e-4 * spread))
    if lost.size:
        warn(
            f"{np.dtype(dtype)} cannot resolve channel {lost[0]} of `{name}`: it spans "
            f"{spread[lost[0]]:.3g} and rounding moves it by {moved[lost[0]]:.3g}. "
            f"Centre and rescale it, or {USE_FLOAT64}."
        )


def warn_of_partial_rows(targets: Any, names: Sequence[str] | None, *, few: bool = False) -> None:
    """Warn if many rows that have a target, or even a `few`, are left out for lack of another."""
    if is_traced(targets) or targets.shape[1] < 2 or not (absent := np.isnan(targets)).any():
        return
    some = ~absent.all(axis=1)
    if len(partial := absent[absent.any(axis=1) & some]) > (0 if few else max(some.sum() / 10, 9)):
        most = partial.sum(axis=0).argmax()
        warn(
            "A row that lacks any target is not fitted or scored, which leaves out known targets "
            f"in {len(partial):,} row{'s' * (len(partial) > 1)}. "
            f"{repr(names[most]) if names else f'Channel {most}'} is missing from the most; fit "
            "and score it by itself."
        )


def as_series(
    name: str, value: Any, dtype: DTypeLike, channels: int | None = None, *, missing: bool = False
) -> Float[Array, "time channels"]:
    """`value` as a checked `(time, channels)` array of `dtype`. `missing` allows NaN."""
    series = shape_series(name, value, channels)
    check_values(name, series, dtype, missing=missing)
    return to_device(series.astype(dtype))
