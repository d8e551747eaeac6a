"""What a reduction returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int

from .._candidates import Candidates
from .._checks import as_real
from .._copying import Module
from .._padding import namespace, to_device
from .._text import outline, status_name
from ..core import AbstractSystem, State
from ..linalg import matmul
from ._goal import Score

Series = ArrayLike | Sequence[ArrayLike]
"""One series `(time, channels)`, a stack `(batch, time, channels)`, or a list of series."""


class Coordinates(NamedTuple):
    """z = (x - mean) @ encoder and x = mean + decoder @ z, for flat states x shaped like `like`."""

    encoder: Float[Array, "state kept"]
    decoder: Float[Array, "state kept"]
    mean: Float[Array, " state"]
    like: State

    def project(self, x: Float[Any, "*time state"]) -> Float[Array, "*time kept"]:
        """The coordinates of flat states."""
        xp = namespace(self, x)
        offsets = xp.asarray(x) - xp.broadcast_to(xp.asarray(self.mean), x.shape)
        return to_device(_product(offsets, xp.asarray(self.encoder)))

    def lift(self, z: Float[Any, "*time kept"]) -> State:
        """The states, shaped like `like`, at these coordinates."""
        xp = namespace(self, z)
        offsets = _product(xp.asarray(z), xp.asarray(self.decoder).T)
        flat = offsets + xp.broadcast_to(xp.asarray(self.mean), offsets.shape)
        leaves, layout = jax.tree.flatten(self.like)
        parts = xp.split(flat, np.cumsum([leaf.size for leaf in leaves]), axis=-1)
        return layout.unflatten(
            to_device(part.reshape((*z.shape[:-1], *leaf.shape)), leaf.dtype)
            for part, leaf in zip(parts, leaves, strict=False)
        )


class Choice(NamedTuple):
    """The winner of `reduce`, before its readout is fitted on all rows."""

    reservoir: AbstractSystem
    readout: AbstractSystem | None
    """The one that it keeps if none is fitted."""
    method: str
    size: str
    score: Score
    coordinates: Coordinates
    bound: Float[Array, ""] | None = None


class Reduction(Module):
    """A reduced system, with what is known about it. What does not apply is `None`.

    Attributes:
        model: The reduced system. A `Model` stays a `Model`, with the same scaling.
        status: A `Status` code, which is 0 on success.
        singular_values: How much each balanced direction of the original matters, descending.
        error: The reduced system's NRMSE, measured on rows kept out of the reduction. With a
            `horizon`, the share of the original's valid time that it loses; a gain is negative.
        baseline: The original's error on those rows, which is zero with a `horizon`.
        bound: For a linear system, a proved bound on the peak error of the frequency response.
        valid_time: With a `horizon`, the reduced system's mean valid time on those rows, in steps.
        baseline_valid_time: The original's.
        errors: The NRMSE of each output, for which the tolerance holds.
        baselines: The original's.
        method: What gave the model, or for a refined network the start that won.
        candidates: The best of each size that was tried, with its cost and its `error`.
    """

    model: AbstractSystem
    status: Int[Array, ""]
    singular_values: Float[Array, " values"] | None
    error: Float[Array, ""] | None
    baseline: Float[Array, ""] | None
    bound: Float[Array, ""] | None
    _coordinates: Coordinates | None = eqx.field(repr=False)
    """`None` where `model` is the original."""
    valid_time: Float[Array, ""] | None = None
    baseline_valid_time: Float[Array, ""] | None = None
    errors: Float[Array, " outputs"] | None = None
    baselines: Float[Array, " outputs"] | None = None
    method: str | None = eqx.field(static=True, default=None)
    candidates: Candidates | None = eqx.field(static=True, default=None)

    def __repr__(self) -> str:
        encoder = getattr(self._coordinates, "encoder", None)
        sizes = getattr(encoder, "shape", ())
        change = "{:,} states to {:,}; ".format(*sizes) if len(sizes) == 2 else ""
        each = ("errors", "baselines") if getattr(self.errors, "size", 0) > 1 else ()
        names = "method", "error", "baseline", *each, "bound", "valid_time", "baseline_valid_time"
        return outline(
            f"Reduction({change}status {status_name(self.status)})",
            **{name: getattr(self, name) for name in (*names, "singular_values", "model")},
        )

    def project(self, x: State) -> State:
        """The reduced state for a state of the original, or for each row of `(time, state)`."""
        if self._coordinates is None:
            return x
        _, _, mean, like = self._coordinates
        if _is_tree(like) and jax.tree.structure(x) == jax.tree.structure(like):
            given, expected = jax.tree.map(jnp.shape, (x, like))
            if given == expected:
                x = ravel_pytree(x)[0]
            elif not eqx.is_array(x):
                raise ValueError(f"`x` has shape {given}, expected {expected}.")
        return self._coordinates.project(_as_rows("x", x, len(mean)))

    def lift(self, z: State) -> State:
        """The original's state for a reduced one, or for each row of `(time, states)`."""
        if self._coordinates is None:
            return z
        return self._coordinates.lift(_as_rows("z", z, self._coordinates.decoder.shape[1]))


def _product(a: Any, b: Any) -> Any:
    return a @ b if namespace(a, b) is np else matmul(a, b)


def _is_tree(state: State) -> bool:
    return not (eqx.is_array(state) and state.ndim == 1)


def _as_rows(name: str, value: Any, size: int) -> Array | np.ndarray:
    rows = as_real(name, value)
    if rows.ndim not in (1, 2) or rows.shape[-1] != size:
        raise ValueError(f"`{name}` has shape {rows.shape}, expected ({size},) or (time, {size}).")
    return rows
