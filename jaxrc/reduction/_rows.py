"""The data of a reduction: the rows that build candidates, and those that judge them."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from .._checks import as_series, as_washout, shape_series, warn_if_unresolved
from ..core import AbstractSystem, as_inputs, as_share, scan, system_dtype
from ..families import Model


class Rows(NamedTuple):
    """One series, or two laid end to end where the validation data is a series of its own."""

    series: tuple[Float[Array, "time inputs"], ...]
    """As the reservoir sees them, after a model's scaling."""
    given: tuple[Float[Array, "time inputs"], ...]
    """In the user's units."""
    targets: Float[np.ndarray, "rows outputs"]
    washout: int
    split: int
    """The first row that is kept out of the reduction."""
    usable: Bool[np.ndarray, " rows"]
    """Past its series' washout, and with a target."""

    @property
    def training(self) -> Bool[np.ndarray, " rows"]:
        return self.usable & (np.arange(len(self.usable)) < self.split)

    @property
    def held_out(self) -> Bool[np.ndarray, " rows"]:
        return self.usable & ~self.training


def split_rows(
    model: AbstractSystem, inputs: Any, targets: Any, washout: int, validation: Any, closed: bool
) -> Rows:
    """Check the data, and divide its rows.

    Without targets, the model's outputs stand in, or for a `closed` loop the next inputs.
    """
    as_part = functools.partial(_as_part, model, washout, closed)
    parts = [as_part("inputs", inputs, "targets", targets)]
    split = len(parts[0][0])
    if isinstance(validation, tuple | list):
        if len(validation) != 2 or (validation[1] is None) != (targets is None):
            raise ValueError(
                "`validation` must be a fraction or an (inputs, targets) pair, whose targets are "
                "None exactly when `targets` is."
            )
        parts.append(as_part("validation[0]", validation[0], "validation[1]", validation[1]))
    else:
        held = round(as_share(validation) * split)
        if held < 2 or split - held < washout + 2:
            raise ValueError(
                f"Of the {split} rows of `inputs`, `washout` takes {washout} and `validation` "
                f"{held}; the reduction and its validation need at least 2 rows each."
            )
        split -= held

    given = series = tuple(u for u, _ in parts)
    if isinstance(model, Model):
        series = tuple(apply_to_rows(model.scaling, u) for u in series)
    wanted = np.concatenate([y for _, y in parts])
    settled = np.concatenate([np.arange(len(u)) >= washout for u in series])
    rows = Rows(series, given, wanted, washout, split, settled & ~np.isnan(wanted).any(axis=1))
    for role, mask in (("training", rows.training), ("validation", rows.held_out)):
        if not mask.any():
            raise ValueError(f"The targets are NaN in every {role} row after the washout.")
    return rows


def _as_part(
    model: AbstractSystem,
    washout: int,
    closed: bool,
    name: str,
    inputs: Any,
    target_name: str,
    targets: Any,
) -> tuple[Array, np.ndarray]:
    dtype = system_dtype(model)
    listed = isinstance(inputs, list | tuple) and inputs and getattr(inputs[0], "ndim", 0) > 1
    if listed or getattr(inputs, "ndim", 0) == 3:
        raise ValueError(
            f"`{name}` holds {len(inputs)} series, and `reduce` takes one. Pass the longest, and "
            "another with its targets as `validation`."
        )
    given = shape_series(name, inputs, model.input_size)
    inputs = as_inputs(model, given, name)
    warn_if_unresolved(name, given, dtype)
    as_washout(washout, len(inputs), f"rows of `{name}`")
    if targets is None and closed:
        following = np.asarray(inputs)[1:, : model.output_size]
        return inputs, np.pad(following, ((0, 1), (0, 0)), constant_values=np.nan)
    if targets is None:
        outputs = np.asarray(outputs_of(model, inputs))
        if not np.isfinite(outputs).all():
            raise ValueError(f"The outputs of `model` reach NaN or infinity on `{name}`.")
        return inputs, outputs
    given = shape_series(target_name, targets, model.output_size)
    targets = as_series(target_name, given, dtype, missing=True)
    warn_if_unresolved(target_name, given, dtype)
    if len(targets) != len(inputs):
        raise ValueError(
            f"`{name}` has {len(inputs)} rows and `{target_name}` {len(targets)}, expected as many."
        )
    return inputs, np.asarray(targets)


@eqx.filter_jit
def outputs_of(system: AbstractSystem, inputs: Array) -> Array:
    """The outputs from the initial state."""
    # A candidate runs a few times at most, so the plain scan's short compilation wins.
    return scan(system, system.init_state(), inputs)[1]


@eqx.filter_jit
def apply_to_rows(stateless: AbstractSystem, rows: Array | np.ndarray) -> Array:
    """The outputs of a system without memory."""
    return jax.vmap(lambda row: stateless.step((), row)[1])(rows)
