"""Windows of a data set, each run from the initial state, and a model's loss on them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._padding import pad_rows, padded_size, to_device
from ..core import AbstractSystem, Copies, Dataset, TeacherForced, scan
from ..readouts import Loss, row_losses

_FEW_ROWS = 8192


class Windows(NamedTuple):
    """Window i is `length` rows from `starts[i]`, cut short at `ends[i]`."""

    inputs: Float[Array, "rows inputs"]
    targets: Float[Array, "rows outputs"]
    used: Bool[Array, " rows"]
    starts: Int[Array, " windows"]
    ends: Int[Array, " windows"]
    count: Int[Any, ""]
    """How many windows are not padding."""
    washout: int
    length: int

    def pick(self, chosen: Int[Array, " picked"]) -> "Windows":
        return self._replace(starts=self.starts[chosen], ends=self.ends[chosen])


def cut(data: Dataset, washout: int, window: int | None, sampled: bool) -> Windows:
    """Windows that score the used rows: whole series, or `window` rows each.

    Those that are `sampled` begin at every row. Sizes are padded, by at most an eighth where the
    padding is run.
    """
    starts, ends = data.windows(window, 1 if sampled else window)
    starts, used = starts - (0 if window is None else washout), data.used
    length = padded_size(int((ends - starts).max()), per_doubling=8)
    # Any loss must be finite on a row that is not used, or its derivative would spread NaN.
    targets = np.where(used[:, None], data.targets, data.targets[used.argmax()][None])
    rows = padded_size(len(used), _FEW_ROWS)
    count = rows if sampled else padded_size(len(starts), per_doubling=8)
    # A window of padding begins at the end of the last, and so scores no row.
    arrays: Any = [to_device(pad_rows(a, rows)) for a in (data.inputs, targets, used)]
    arrays += [to_device(pad_rows(a, count, ends[-1]), np.int32) for a in (starts, ends)]
    length = length if window is None else min(length, washout + window)
    return Windows._make([*arrays, np.int32(len(starts)), washout, length])


def mean_loss(
    model: AbstractSystem, windows: Windows, loss: Loss, horizon: int
) -> Float[Array, ""]:
    """The loss per scored row. The windows run side by side.

    With a `horizon`, the model is fed its own outputs, and forced back once every `horizon` rows.
    """
    offsets = jnp.arange(windows.length, dtype=jnp.int32)[:, None]
    rows, later = offsets + windows.starts[None], offsets - windows.washout
    inside, rows = rows < windows.ends[None], jnp.minimum(rows, windows.ends[None] - 1)
    inputs, targets = (jnp.swapaxes(a[rows], 1, 2) for a in (windows.inputs, windows.targets))
    weight = (inside & windows.used[rows] & (later >= 0)).astype(targets.dtype)
    if horizon > 1:
        returns = jnp.broadcast_to((later < 0) | (later % horizon == 0), inside.shape)
        # Past its end, a window idles in open loop, where it cannot diverge.
        flags = jnp.stack([returns, returns | ~inside], 1).astype(inputs.dtype)
        inputs = jnp.concatenate([inputs, flags], 1)
    copies = Copies(TeacherForced(model) if horizon > 1 else model, len(windows.starts))
    outputs = scan(copies, copies.init_state(), lax.collapse(inputs, 1))[1].reshape(targets.shape)
    losses = jax.vmap(lambda p, y: row_losses(loss, p, y))(outputs, targets)
    return jnp.sum(jnp.where(weight > 0, losses, 0)) / weight.sum()
