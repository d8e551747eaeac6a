"""The directions of a system's state that inputs reach and that outputs can tell apart."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._memory import require_memory
from .._padding import namespace, pad_rows, stop_gradient
from ._subspaces import balanced_subspaces

DIVERGED = (
    "The states of `model`, or their sensitivity to earlier states, overflow on these inputs. "
    "Only a system that forgets its past can be reduced; for an ESN, lower the spectral radius."
)

# How many times the rounding noise a singular value must exceed to count towards the order.
_NOISE_MARGIN = 32


class Balancing(NamedTuple):
    """Balanced coordinates z = (x - mean) @ encoder, with x close to mean + decoder @ z.

    Coordinate i has variance `values[i]`. Columns beyond the numerical order are zero.
    """

    encoder: Float[Any, "state kept"]
    decoder: Float[Any, "state kept"]
    mean: Float[Any, " state"]
    values: Float[Any, " values"]
    finite: Bool[Any, ""]


def require_room(rows: int, state_size: int, itemsize: int) -> None:
    """Refuse a run whose states, adjoints and factors cannot be held."""
    require_memory(
        itemsize * state_size * (6 * rows + 8 * min(rows, state_size)),
        f"Balancing {state_size:,} states over {rows:,} steps",
        "pass a shorter stretch of `inputs`",
    )


@np.errstate(all="ignore")
def balance(
    states: Float[Any, "rows state"],
    adjoints: Float[Any, "rows state"],
    used: Bool[Any, " rows"],
    kept: int,
) -> Balancing:
    """The `kept` leading balanced coordinates of the used rows of sampled states and adjoints."""
    xp = namespace(states, adjoints, used)
    if xp is np:
        states, adjoints, counted = states[used], adjoints[used], np.ones((1, 1), bool)
        count, origin = len(states), -1
    else:
        counted, count, origin = used[:, None], used.sum(dtype=states.dtype), used.argmax()
        states, adjoints = xp.where(counted, states, 0), xp.where(counted, adjoints, 0)
    if states.shape[1] == 0:
        return Balancing(states[:0], states[:0], states[0], states[0], np.True_)
    # Squares are tested, since the factorisation sums them.
    finite = xp.isfinite(xp.sum(states**2)) & xp.isfinite(xp.sum(adjoints**2))
    if xp is not np or not finite:
        states, adjoints = xp.where(finite, states, 0), xp.where(finite, adjoints, 0)
    # Measuring from one row first centres a constant state exactly.
    offsets = states - states[origin][None]
    # NumPy adds rows one by one, which in float32 would pass for a direction of the state.
    precise = {"dtype": np.float64} if xp is np else {"where": counted}
    shift, scale = offsets.mean(axis=0, **precise).astype(states.dtype), count**0.5
    reach, observe = xp.where(counted, offsets - shift[None], 0) / scale, adjoints / scale

    # Each state is rounded in proportion to its size, and reaches the outputs through its
    # adjoint, so this floor does not depend on the states' units.
    gains = xp.linalg.norm(states, axis=0) / scale * xp.linalg.norm(observe, axis=0)
    floor = _NOISE_MARGIN * np.finfo(states.dtype).eps * xp.linalg.norm(gains)
    if kept > len(states):
        reach, observe = pad_rows(reach, kept), pad_rows(observe, kept)
    encoder, decoder, values = balanced_subspaces(kept, reach, observe, stop_gradient(floor))
    return Balancing(encoder, decoder, states[origin] + shift, values, finite)
