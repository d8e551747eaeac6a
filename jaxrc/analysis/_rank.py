"""How many directions a run uses."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

from .._checks import as_washout, is_traced
from .._memory import require_memory
from ..core import AbstractSystem, as_inputs, drive
from ..families import Model, check_working
from ..linalg import safe_norm, singular_values
from ._runs import Viewed, centre, reservoir_of


def effective_rank(
    system: AbstractSystem, inputs: Any, *, washout: int = 0, features: bool = False
) -> Float[Array, ""]:
    """How many directions the states spread over, while `inputs` drive `system`.

    It is exp(-Σ p log p), where p are the shares of the singular values of the states less their
    mean: Roy and Vetterli, "The effective rank: a measure of effective dimensionality". States that
    are constant or empty have 0. With `features`, it is that of what a readout sees instead: the
    outputs of `system`, or of a model's reservoir.
    """
    check_working("system", system)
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
    rank = _rank(system, inputs, washout, bool(features))
    if not is_traced(rank) and jnp.isnan(rank):
        raise ValueError("The run of `system` on `inputs` holds NaN or infinity: it diverged.")
    return rank


@eqx.filter_jit
def _rank(system: AbstractSystem, inputs: Array, washout: int, features: bool) -> Array:
    if isinstance(system, Model):
        system, inputs = system.reservoir, system.scaling.step((), inputs.T)[1].T
    rows = drive(Viewed(system, not features), system.init_state(), inputs)[1][washout:]
    finite = jnp.isfinite(rows).all()
    rows = jnp.where(finite, rows, 0)
    values = singular_values(centre(rows))
    kept = values > 2 * jnp.finfo(rows.dtype).eps * safe_norm(rows)
    total = jnp.sum(values, where=kept)
    entropy = entr(jnp.where(kept, values / jnp.where(kept.any(), total, 1), 1)).sum()
    return jnp.where(finite, kept.any() * jnp.exp(entropy), jnp.nan)
