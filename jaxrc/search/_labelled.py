"""Labelled data, split for a sweep, and the scores of a classifier."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from .._frames import Schema
from ..core import Dataset, Evaluation, as_share, checking_pair, is_pair
from ..training import AbstractSummary, Labels, Sequences, as_examples, error_rate, log_loss
from ._data import SweepData, split_data
from ._scoring import Score, as_evaluation

# Each takes the scores over the temperature, and one-hot targets.
LABEL_SCORES: dict[str, Score] = {"log_loss": log_loss, "error_rate": error_rate}


def error_rate_then_loss(logits: Array, targets: Array) -> Array:
    """The error rate, plus less than one error that grows with the log loss, to break ties."""
    loss = log_loss(logits, targets)
    return error_rate(logits, targets) + loss / (1 + loss) / (2 * targets.sum())


def as_label_evaluation(score: Any, horizon: int | None, data: SweepData) -> Evaluation:
    """The evaluation that the arguments of `sweep` ask for, when it has a `representation`."""
    if horizon is not None:
        raise ValueError(
            f"`horizon` is {horizon!r}, but a classifier makes no forecast; leave it out."
        )
    if isinstance(score, str) and score in LABEL_SCORES:
        return as_evaluation(LABEL_SCORES[score], None, data, 0)
    if not callable(score):
        raise ValueError(
            f"`score` is {score!r}, but a classifier's is one of {list(LABEL_SCORES)} or a "
            "function of probabilities and one-hot targets."
        )
    if score is error_rate_then_loss:
        return as_evaluation(score, None, data, 0)
    return as_evaluation(lambda logits, targets: score(jax.nn.softmax(logits), targets), None, data)


class _Examples(NamedTuple):
    sequences: Sequences
    labels: Labels

    def subset(self, chosen: Bool[np.ndarray, " sequences"]) -> "_Examples":
        """Some of the sequences, each of which has one label."""
        sequences = Sequences(self.sequences.data.rows(chosen[self.sequences.owner]))
        return _Examples(sequences, self.labels._replace(codes=self.labels.codes[chosen]))

    def dataset(self) -> Dataset:
        """With a row of targets for each sequence."""
        data = self.sequences.data
        targets = self.labels.one_hot(data.inputs.dtype, np.nan)
        return data._replace(targets=targets, position=data.positions)

    def regression(self) -> tuple[Any, Any]:
        """Inputs and targets for `fit`."""
        sequences = self.sequences
        targets = self.labels.of_steps(sequences).one_hot(sequences.data.inputs.dtype, np.nan)
        return sequences.shaped(sequences.data.inputs, True), sequences.shaped(targets, True)


def split_labelled(
    inputs: Any,
    labels: Any,
    summary: AbstractSummary | None,
    validation: Any,
    washout: int,
    input_size: int,
    dtype: np.dtype,
    schema: Schema,
) -> SweepData:
    """One-hot targets: a row for each sequence if there is a summary, or else for each step."""
    layout = washout, input_size, dtype, schema
    shared = summary, *layout
    training = _Examples(*as_examples(inputs, labels, *shared))
    sequences, known = training
    (known.of_steps(sequences, washout) if summary is None else known).require_two_classes()
    if is_pair(validation):
        with checking_pair():
            held = _Examples(*as_examples(validation[0], validation[1], *shared, known.classes))
    elif known.by_step:
        data = split_data(*training.regression(), validation, *layout)
        return _with_every_class(data, known.classes)
    else:
        late = _last_of_each_class(np.asarray(known.codes), as_share(validation))
        training, held = training.subset(~late), training.subset(late)
    if not (held.labels.codes >= 0).any():
        raise ValueError(
            "`validation` leaves no label to score. A fraction needs a class with at least two "
            "sequences, and a pair needs a label that is not missing."
        )
    if summary is None:
        return split_data(*training.regression(), held.regression(), *layout)
    scored = np.ones(len(held.labels.codes), bool)
    return SweepData(training.dataset(), held.dataset(), scored, False, washout)


def _last_of_each_class(
    codes: Int[np.ndarray, " sequences"], fraction: float
) -> Bool[np.ndarray, " sequences"]:
    """At least one of each class that has two, and never all."""
    late = np.zeros(len(codes), bool)
    for code in np.unique(codes[codes >= 0]):
        own = np.flatnonzero(codes == code)
        count = min(max(round(fraction * len(own)), 1), len(own) - 1)
        late[own[len(own) - count :]] = True
    return late


def _with_every_class(data: SweepData, classes: tuple[Any, ...]) -> SweepData:
    fitted, scored = data.training.used, data.held.used
    seen, asked = (
        np.asarray(part.targets)[rows].any(0)
        for part, rows in ((data.training, fitted), (data.held, scored))
    )
    if (unseen := np.flatnonzero(asked & ~seen)).size:
        raise ValueError(
            f"The class {classes[unseen[0]]!r} is only in the trailing steps that `validation` "
            "takes, so no member could learn it; pass an (inputs, labels) pair as `validation`."
        )
    return data
