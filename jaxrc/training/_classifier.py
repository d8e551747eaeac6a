"""A trained classifier."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .._blas import one_blas_thread
from .._checks import is_traced, require_host
from .._copying import Module
from .._padding import namespace, pad_rows, to_device
from .._programs import is_direct, program
from .._text import count, outline
from ..core import (
    AbstractSystem,
    Dataset,
    LinearReadout,
    check_inputs,
    schema_of,
    step_lanes,
    system_dtype,
)
from ..families import Model, check_working
from . import _calibration
from ._groups import Layout, lane_width, lay_out, step_outputs
from ._labels import as_array, as_labels
from ._pooling import Pooling, pool
from ._representations import AbstractSummary, ModelSpace, as_summary, summarise
from ._sequences import Sequences, as_sequences, is_table

_READ_ROWS = 128


class Classifier(Module):
    """What `fit_classifier` returns.

    Its methods take one sequence `(time, channels)`, a stack `(batch, time, channels)` or a list of
    sequences of any lengths. One sequence gives one result, and several give an array of them.
    A pooled classifier of one channel also takes a table with one sequence in each row.
    Where steps are classified, a sequence's result has an axis of time, and a list gives a list.

    Attributes:
        model: An ordinary model. Its outputs are the class scores at each step, of which a sequence
            gets the last or the mean, unless there is a `readout`.
        readout: The map from a sequence's representation to its scores, where that cannot be
            applied step by step, or else `None`. It reads the model space of `model`'s outputs,
            which are then principal components, or their pooled statistics, or it is not linear
            and reads their mean.
        temperature: What the scores are divided by before the softmax.
        model_space: The `ModelSpace`, if that is the representation.
        classes: The labels, in the order of the columns of scores and probabilities.
        representation: "last", "mean", "model_space", "pooled" or "steps".
        washout: Steps at the start of a sequence that its representation leaves out.
        pooling: The fitted `Pooling`, if that is the representation.
    """

    model: Model
    readout: AbstractSystem | None
    temperature: Float[Array, ""]
    model_space: ModelSpace | None
    classes: tuple[Any, ...] = eqx.field(static=True)
    representation: str = eqx.field(static=True)
    washout: int = eqx.field(static=True)
    pooling: Pooling | None = eqx.field(default=None, kw_only=True)

    def __repr__(self) -> str:
        names = "classes", "representation", "washout", "temperature", "model_space", "pooling"
        return outline(
            f"Classifier({count(len(self.classes), 'label')})",
            **{name: getattr(self, name) for name in (*names, "model", "readout")},
        )

    @property
    def status(self) -> Int[Array, ""]:
        """The `Status` code of the fit, which is 0 on success."""
        return self.model.status

    def scores(self, inputs: Any) -> Float[Array, "... classes"] | Any:
        """The readout's score for each class, along a last axis. The highest wins."""
        sequences = self._check(inputs)
        return self._shaped(sequences, self._scores(sequences))

    def predict_proba(self, inputs: Any) -> Float[Array, "... classes"] | Any:
        """The probability of each class, along a last axis."""
        sequences = self._check(inputs)
        return self._shaped(sequences, self._probabilities(sequences))

    def predict(self, inputs: Any) -> Any:
        """The most probable labels, in NumPy arrays; for one whole sequence, the label itself."""
        require_host("predict", "`predict_proba`", self, inputs)
        sequences = self._check(inputs)
        best = self._probabilities(sequences).argmax(1)
        if sequences.form == "one" and not self._by_step:
            return self.classes[best[0]]
        return sequences.shaped(as_array(self.classes)[best], self._by_step)

    def error_rate(self, inputs: Any, labels: Any) -> Float[Array, ""]:
        """The share of wrong predictions. Missing labels and the washout are left out."""
        return self._score_by(_calibration.error_rate, inputs, labels)

    def log_loss(self, inputs: Any, labels: Any) -> Float[Array, ""]:
        """The mean of minus the natural logarithm of the true label's probability, likewise."""
        return self._score_by(_calibration.log_loss, inputs, labels)

    def with_model(self, model: Model) -> "Classifier":
        """The classifier on another model with the same outputs, such as a reduction of its own."""
        if not isinstance(model, Model):
            hint = "; pass its `.model`" if hasattr(model, "model") else ""
            raise TypeError(f"`model` must be a Model, but is a {type(model).__name__}{hint}.")
        given, own = (
            f"{m.input_size} inputs and {m.output_size} outputs in {system_dtype(m)}"
            for m in (model, self.model)
        )
        if given != own:
            raise ValueError(f"`model` has {given}, expected {own}, like the classifier's own.")
        return dataclasses.replace(self, model=model)

    @property
    def _by_step(self) -> bool:
        return self.representation == "steps"

    @property
    def _summary(self) -> AbstractSummary | Pooling | None:
        return as_summary(self.pooling or self.model_space or self.representation)

    def _check(self, inputs: Any) -> Sequences:
        check_working("classifier", self.model)
        model = self.model
        if self.pooling and model.input_size == 1 and not model.input_names and is_table(inputs):
            inputs = namespace(inputs).asarray(inputs)[..., None]
        sequences = as_sequences(inputs, model.input_size, system_dtype(model), schema_of(model))
        if (summary := self._summary) is not None:
            sequences.require_steps(self.washout, summary._least)
        check_inputs(self.model, sequences.data.inputs)
        return sequences

    def _scores(self, sequences: Sequences) -> Float[Any, "rows classes"]:
        """Of each sequence or step; in NumPy unless they are traced."""
        model, summary, data = self.model, self._summary, sequences.data
        if summary is None:
            batches = [step_outputs(model, data)]
        elif isinstance(summary, Pooling):
            batches = pool(summary, model, data, self.washout)
        else:
            batches = [summarise(model, summary, layout_for(model, summary, data, self.washout))]
        batches = [x if self.readout is None else read(self.readout, x) for x in batches]
        scores = namespace(batches).concatenate(batches, dtype=data.inputs.dtype)
        if not is_traced(scores) and not np.isfinite(scores).all():
            row = np.isfinite(scores).all(1).argmin()
            name = sequences.name(sequences.owner[row] if self._by_step else row)
            raise ValueError(
                f"The classifier's reservoir reached NaN or infinity on `{name}`, so no class can "
                "be given; lower its spectral radius or input scale, or give it a bounded "
                "activation."
            )
        return scores

    def _logits(self, sequences: Sequences) -> Float[Any, "rows classes"]:
        scores = self._scores(sequences)
        return scores / namespace(scores, self.temperature).asarray(self.temperature)

    def _probabilities(self, sequences: Sequences) -> Float[Any, "rows classes"]:
        return _calibration.softmax(self._logits(sequences))

    def _shaped(self, sequences: Sequences, values: Any) -> Any:
        if is_traced(values):
            return sequences.shaped(values, self._by_step)
        return jax.device_put(sequences.shaped(np.ascontiguousarray(values), self._by_step))

    def _score_by(self, metric: Any, inputs: Any, labels: Any) -> Float[Array, ""]:
        sequences = self._check(inputs)
        labels = [labels] if sequences.form == "one" and not self._by_step else labels
        known = as_labels(labels, sequences, self._by_step, self.classes)
        known = known.of_steps(sequences, self.washout) if self._by_step else known
        if not is_traced(known.codes) and (known.codes < 0).all():
            raise ValueError("Every one of `labels` is missing or in the washout: none is scored.")
        logits = self._logits(sequences)
        score = metric(logits, known.one_hot(logits.dtype))
        return to_device(namespace(score).where(known.has_unknown(), np.nan, score), logits.dtype)


def layout_for(model: Model, summary: AbstractSummary, data: Dataset, washout: int) -> Layout:
    """The groups in which `summarise` runs a model."""
    width = lane_width(model.state_size, model.output_size)
    return lay_out(data, width + 4 * summary._size(model.output_size), washout)


def read(readout: AbstractSystem, features: Float[Any, "rows size"]) -> Float[Any, "rows outputs"]:
    """A readout's outputs for each row. A direct call compiles for no number of rows."""
    if not is_direct():
        return _read(readout, features)
    if type(readout) is LinearReadout:
        with np.errstate(all="ignore"), one_blas_thread():
            return features @ np.asarray(readout.weights) + np.asarray(readout.intercept)
    blocks = np.split(features, range(_READ_ROWS, len(features), _READ_ROWS))
    outputs = [_read(readout, pad_rows(block, _READ_ROWS, block[0])) for block in blocks]
    return np.concatenate(outputs)[: len(features)]


@program
def _read(readout: AbstractSystem, features: Float[Array, "rows size"]) -> Array:
    return step_lanes(readout, (), features.T)[1].T.astype(features.dtype)
