"""How many directions a run uses."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from .._checks import as_washout, is_traced
from .._memory import require_memory
from .._padding import pad_rows, padded_size
from .._programs import is_direct, program
from ..core import AbstractSystem, Dataset, WithState, as_inputs, check_solvable, run_outputs
from ..families import Model, check_working
from ..linalg import safe_norm, singular_values
from ._runs import reservoir_of


def effective_rank(
    system: AbstractSystem, inputs: Any, *, washout: int = 0, features: bool = False
) -> Float[Array, ""]:
    """How many directions the states spread over, while `inputs` drive `system`.

    It is exp(-Σ p log p), where p are the shares of the singular values of the states less their
    mean: Roy and Vetterli, "The effective rank: a measure of effective dimensionality". States that
    are constant or empty have 0. With `features`, it is that of what a readout sees instead: the
    outputs of `system`, or of a model's reservoir.

    Args:
        system: Any system.
        inputs: `(time, input_size)`.
        washout: The first rows, which are not counted.
        features: Whether to measure the reservoir's outputs in place of its state.

    Examples:
        >>> import numpy as np, jaxrc
        >>> circle = np.sin(np.arange(100)[:, None] * np.pi / 2 + [[0, np.pi / 2]])
        >>> round(float(jaxrc.effective_rank(jaxrc.Identity(2), circle, features=True)), 3)
        2.0
    """
    check_working("system", system)
    check_solvable("system", system)
    inputs = as_inputs(system, inputs)
    washout = as_washout(
        len(inputs) // 10 if washout is None else washout, len(inputs), "rows of `inputs`"
    )
    reservoir = reservoir_of(system)
    columns = reservoir.output_size if features else reservoir.state_size
    require_memory(
        4 * len(inputs) * columns * inputs.dtype.itemsize,
        f"Holding {len(inputs):,} steps of {columns:,} numbers",
        "pass a shorter stretch of `inputs`",
    )
    if not columns:
        return jnp.zeros((), inputs.dtype)
    if isinstance(system, Model):
        inputs = system.scaling.apply(inputs)
    shown = reservoir if features else WithState(reservoir)
    rows, count = run_outputs(shown, Dataset(inputs))[1][washout:, -columns:], len(inputs) - washout
    if is_direct():
        rows = pad_rows(rows, padded_size(count, 32, per_doubling=4))
    rank = _rank(rows, np.int32(count))
    if not is_traced(rank) and jnp.isnan(rank):
        raise ValueError("The run of `system` on `inputs` holds NaN or infinity: it diverged.")
    return rank


@program
def _rank(rows: Float[Array, "padded columns"], count: Int[Any, ""]) -> Float[Array, ""]:
    """Rows of zeros change no singular value."""
    finite, used = jnp.isfinite(rows).all(), jnp.arange(len(rows))[:, None] < count
    rows = jnp.where(finite, rows, 0)
    # Subtracting a row first makes a constant column exactly zero.
    shifted = jnp.where(used, rows - rows[count - 1][None], 0)
    mean = shifted.sum(0, keepdims=True) / count.astype(rows.dtype)
    values = singular_values(jnp.where(used, shifted - mean, 0))
    kept = values > 2 * jnp.finfo(rows.dtype).eps * safe_norm(rows)
    total = jnp.sum(values, where=kept)
    entropy = entr(jnp.where(kept, values / jnp.where(kept.any(), total, 1), 1)).sum()
    return jnp.where(finite, kept.any() * jnp.exp(entropy), jnp.nan)
