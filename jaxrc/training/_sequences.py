"""A classifier's inputs: a data set, and the form in which its sequences were given."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from .._checks import as_real
from .._frames import Schema, conform
from ..core import Dataset, as_unlabelled, is_listed


class Sequences(NamedTuple):
    data: Dataset
    form: Literal["one", "stack", "list"] = "list"
    argument: str = "inputs"
    """What the caller names them."""

    @property
    def owner(self) -> Int[np.ndarray, " rows"]:
        """Each row's sequence."""
        return np.cumsum(self.data.positions == 0) - 1

    def shaped(self, values: Any, by_step: bool) -> Any:
        """A value for each step, or for each sequence, in the form that the inputs came in."""
        if not by_step:
            return values[0] if self.form == "one" else values
        starts, lengths = self.data.starts, self.data.lengths
        if self.form == "list":
            return [values[a : a + n] for a, n in zip(starts, lengths, strict=True)]
        if self.form == "stack":
            return values.reshape(len(lengths), -1, *values.shape[1:])
        return values

    def name(self, index: Any) -> str:
        """What a message calls this sequence."""
        return self.argument if self.form == "one" else f"{self.argument}[{index}]"

    def require_steps(self, washout: int, least: int) -> None:
        """Raise unless every sequence has `least` steps after the washout."""
        lengths = self.data.lengths
        for short in np.flatnonzero(lengths < washout + least)[:1]:
            why = "; the model space predicts one step from another" if least > 1 else ""
            raise ValueError(
                f"`{self.name(short)}` has length {lengths[short]}, expected at least {least} "
                f"after the `washout` of {washout}{why}."
            )


def as_sequences(
    inputs: Any, input_size: int, dtype: np.dtype, schema: Schema, name: str = "inputs"
) -> Sequences:
    """Check one sequence, a stack or a list."""
    _refuse_ragged(name, inputs)
    form = "list"
    if not is_listed(name, inputs):
        inputs = as_real(name, conform(name, inputs, schema.inputs, schema.spacing))
        form = "stack" if inputs.ndim == 3 else "one"
        if input_size == 1 and inputs.ndim == 2 and inputs.shape[1] > 1:
            raise ValueError(
                f"`{name}` has shape {inputs.shape}, expected (time, 1) or (batch, time, 1). If "
                f"each row is a sequence, pass `{name}[..., None]`."
            )
    return Sequences(as_unlabelled(name, inputs, input_size, 0, dtype, schema), form, name)


def is_table(inputs: Any) -> bool:
    """Whether `inputs` is one array of several columns, whose rows could each be a sequence."""
    if is_listed("inputs", inputs):
        return False
    ragged = isinstance(inputs, list | tuple) and len({np.shape(row) for row in inputs}) > 1
    return not ragged and np.ndim(inputs) == 2 and np.shape(inputs)[-1] > 1


def _refuse_ragged(name: str, inputs: Any) -> None:
    """Name the working call for sequences of unequal length that are not a list of arrays."""
    objects = getattr(inputs, "dtype", None) == np.dtype(object) and inputs.ndim == 1
    if objects and any(np.ndim(x) for x in inputs):
        held = "an array of objects that are sequences"
    elif (
        isinstance(inputs, list | tuple)
        and all(isinstance(x, list | tuple) for x in inputs)
        and len({len(x) for x in inputs}) > 1
        and np.isscalar(next(iter(inputs[0]), 0))
    ):
        held = "a list of plain lists of unequal length"
    else:
        return
    raise TypeError(
        f"`{name}` is {held}, expected a list of arrays; pass [np.asarray(x) for x in {name}]."
    )
