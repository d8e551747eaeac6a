"""A system from its impulse response."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._checks import as_dtype, as_real, as_size, as_weights, require_host
from .._memory import require_memory
from .._programs import program
from ..families import LinearSystem, Reads, as_reads, assemble_linear
from ..linalg import Shift, matmul
from ._subspaces import balanced_subspaces

Response = Float[Array, "length outputs inputs"]

_FIRST_ROWS = 512
_GAP = 1e3


def realize(
    response: ArrayLike, *, order: int | None = None, reads: Reads = "current"
) -> LinearSystem:
    """The canonical system with this impulse response, from its block Hankel matrix.

    Args:
        response: `(length, outputs, inputs)`, or `(length,)` for one of each. It must be long
            enough to show its order: with one channel, over twice as long.
        order: `None` finds it, on the host. A given order is the best fit of that size, as a noisy
            response needs, and works under `jit`, `vmap` and `grad`. Above the response's own
            order the extra states are zeros, and the derivative leaves them so.
        reads: With "current", D is zero. With "previous", D is row 0, and the rest is realized.

    Examples:
        >>> import numpy as np, jaxrc
        >>> jaxrc.realize(0.5 ** np.arange(20) + (-0.8) ** np.arange(20)).state_size
        2
    """
    response, reads = _as_response("response", response), as_reads(reads)
    D = response[0] if reads == "previous" else jnp.zeros_like(response[0])
    taps = response[1:] if reads == "previous" else response
    outputs, inputs = D.shape
    # Enough block rows to make the Hankel matrix about square, with no more rows than columns.
    most = len(taps) * inputs // (outputs + inputs)
    if order is None:
        require_host("realize", "it with an `order`", response, jnp.zeros(1))
        _check_fading(np.asarray(taps))
        order, blocks = _find_order(np.asarray(taps), most, len(response))
    else:
        order = as_size("order", order, 0)
        blocks = min(most, -(-max(_FIRST_ROWS, 4 * order) // outputs))
        if order > blocks * outputs:
            raise ValueError(
                f"`response` is too short: its {len(response)} rows fix an order of at most "
                f"{blocks * outputs}, but `order` is {order}."
            )
    if order == 0:
        return assemble_linear(D[:0, :0], D[:0], D[:, :0], D, reads)
    return assemble_linear(*_factor(taps, blocks, order), D, reads)


def shift_register(taps: ArrayLike) -> LinearSystem:
    """The system with output Σ taps[k] u_{t-k}, whose state is the last inputs, newest first.

    `taps` is `(length,)` or `(length, outputs, inputs)`. The system is canonical only if the oldest
    tap has full column rank: with one input, if it is not zero.
    """
    taps = _as_response("taps", taps)
    length, outputs, inputs = taps.shape
    A = Shift(jnp.ones((length - 1) * inputs, taps.dtype), inputs)
    B, C = jnp.eye(length * inputs, inputs, dtype=taps.dtype), taps.transpose(1, 0, 2)
    return assemble_linear(A, B, C.reshape(outputs, -1), jnp.zeros_like(taps[0]), "current")


def _as_response(name: str, value: Any) -> Response:
    array = as_real(name, value)
    # Rounding that the data already has must not count as states.
    response = as_weights(name, array, np.float32 if array.dtype == np.float32 else as_dtype(None))
    if response.ndim not in (1, 3) or not response.size:
        raise ValueError(
            f"`{name}` has shape {response.shape}, expected (length,) or (length, outputs, inputs)."
        )
    return response[:, None, None] if response.ndim == 1 else response


def _hankel(taps: Any, blocks: int) -> Any:
    """The matrix whose block (i, j) is taps[i + j], out to the last tap."""
    columns = len(taps) - blocks + 1
    require_memory(
        6 * blocks * columns * taps[0].size * taps.dtype.itemsize,
        f"The Hankel matrix of a response of {len(taps):,} steps",
        "pass fewer rows of it",
    )
    lags = np.arange(blocks)[:, None] + np.arange(columns)
    return taps[lags].transpose(0, 2, 1, 3).reshape(blocks * taps.shape[1], -1)


def _check_fading(taps: np.ndarray) -> None:
    """Raise if late rows are so large that early ones would pass for their rounding."""
    sizes = np.abs(taps).max((1, 2))
    early, late = (part.max(initial=0) for part in np.array_split(sizes, 4)[::3])
    if 0 < 1e6 * early < late:
        raise ValueError(
            f"`response` grows from {early:.3g} to {late:.3g}, expected one that "
            "fades. Pass a longer one if it does, or else fewer rows or an `order`."
        )


def _find_order(taps: np.ndarray, most: int, length: int) -> tuple[int, int]:
    """The rank at which one more block row and column add nothing, and block rows that show it."""
    if len(taps) and not taps.any():
        return 0, 0
    blocks = 0
    while blocks < most:
        _, outputs, inputs = taps.shape
        blocks = min(most, max(2 * blocks, -(-_FIRST_ROWS // outputs)))
        for rows in dict.fromkeys((blocks, min(blocks, len(taps) - 2))):
            whole = _hankel(taps, rows + 1).astype(np.float64)
            values = np.linalg.svdvals(whole)
            order = _rank(values / values[0], float(np.finfo(taps.dtype).eps))
            inner = np.r_[np.linalg.svdvals(whole[:-outputs, :-inputs]), np.zeros(order)]
            if order < len(values) and inner[order - 1] > max(
                values[order], 1e-3 * values[order - 1]
            ):
                return order, rows
    raise ValueError(
        f"`response` is too short to fix the order, or too noisy: its {length} rows fit no order "
        "with rows to spare. Pass a longer one, or an `order`. If it is all of a finite filter, "
        "pad it with zeros to three times its length, or use `shift_register`."
    )


def _rank(values: np.ndarray, eps: float) -> int:
    """Where relative singular values drop into the noise by a wide gap, or else fade into it."""
    drops = np.flatnonzero((values[1:] <= eps**0.625) & (values[:-1] > _GAP * values[1:]))
    faded = int(np.sum(values > eps**0.75))
    return min(int(drops[0]) + 1, faded) if drops.size else faded


@program
def _factor(taps: Response, blocks: int, order: int) -> tuple[Array, Array, Array]:
    """A, B and C. The Hankel matrix is a factor of the Gramian of the state "future outputs"."""
    _, outputs, inputs = taps.shape
    hankel, shifted = _hankel(taps[:-1], blocks), _hankel(taps[1:], blocks)
    identity = jnp.eye(len(hankel), dtype=taps.dtype)
    floor = 4 * jnp.finfo(taps.dtype).eps * jnp.linalg.norm(hankel)
    encoder, decoder, _ = balanced_subspaces(order, hankel.T, identity, floor)
    states, later = matmul(encoder.T, hankel), matmul(encoder.T, shifted)
    # The rows of `states` are orthogonal, so these normal equations lose nothing.
    gram = matmul(states, states.T) + jnp.diag(~encoder.any(0)).astype(taps.dtype)
    return jnp.linalg.solve(gram, matmul(states, later.T)).T, states[:, :inputs], decoder[:outputs]
