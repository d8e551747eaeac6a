"""Training a classifier."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._checks import as_key, as_size, is_traced
from .._memory import require_memory
from .._padding import to_device
from .._status import Status, has_failed
from ..core import (
    AbstractSystem,
    Dataset,
    Scaling,
    check_inputs,
    check_system,
    has_fit_hook,
    system_dtype,
)
from ..families import Model, VolterraKernel
from ..readouts import AbstractEstimator, Ridge, as_estimator
from ._calibration import FOLDS, fold_of, interleaving, temperature
from ._classifier import Classifier, layout_for, read
from ._fit import data_fault, fit, mark_fault, report, scale_inputs
from ._labels import Labels, as_labels
from ._regress import regress
from ._representations import (
    AbstractSummary,
    Last,
    ModelSpace,
    as_summary,
    principal_components,
    summarise,
)
from ._sequences import Layout, Sequences, as_sequences

Fitted = tuple[Model, AbstractSystem | None, Float[Array, ""], Int[Array, ""]]
"""A classifier's model, readout and temperature, and a status."""


def fit_classifier(
    reservoir: AbstractSystem,
    inputs: Any,
    labels: Any,
    *,
    representation: str | ModelSpace = "mean",
    readout: AbstractEstimator | None = None,
    washout: int = 0,
    standardize: bool = True,
    classes: Any = None,
    key: PRNGKeyArray | None = None,
) -> Classifier:
    """Fit a classifier of whole sequences, or of single steps.

    The readout is fitted to one-hot rows. A softmax turns its scores into probabilities, at a
    temperature that is chosen on rows which further fits leave out.

    Args:
        reservoir: Any system.
        inputs: A list of sequences `(time, channels)` of any lengths, or a stack of them. With
            "steps", also one series. Each starts from the reservoir's initial state.
        labels: A hashable value for each sequence; with "steps", that or one for each step. `None`,
            NaN and pandas' NA are missing, and are left out.
        representation: What the readout sees of a sequence: the "last" output of the reservoir,
            their "mean", or their "model_space", for which a `ModelSpace` gives other settings.
            "steps" classifies every step by itself.
        readout: Any estimator; `None` means `Ridge(1.0)`.
        washout: Steps at the start of each sequence that drive the reservoir but are not used.
        standardize: As for `fit`.
        classes: The labels that can occur, in the order of the scores. `None` means those that do,
            sorted if they can be. Traced labels need it.
        key: As for `fit`.

    Returns:
        The classifier. A direct call raises if the fit fails. Under `jit` or `vmap` it cannot: the
        classifier's `status` names the fault and its scores are NaN.
    """
    check_system("reservoir", reservoir)
    estimator = Ridge(1.0) if readout is None else as_estimator(readout)
    summary, washout = as_summary(representation), as_size("washout", washout, 0)
    dtype = system_dtype(reservoir)
    sequences, known = as_examples(
        inputs, labels, summary, washout, reservoir.input_size, dtype, classes
    )
    known = known.of_steps(sequences, washout) if summary is None else known
    known.require_two_classes()
    options = estimator, washout, bool(standardize), as_key(key)
    if summary is None:
        model, head, heat, status = _fit_steps(reservoir, sequences, known, *options)
    else:
        model, head, heat, status = _fit_sequences(reservoir, summary, sequences, known, *options)
    fault = jnp.where(known.has_unknown(), Status.INVALID_LABELS, Status.SUCCESS)
    (first, head, heat), status = mark_fault((model.readout, head, heat), status, fault)  # pyright: ignore
    # `fit` has already warned of a step model's precision.
    if not is_traced(status) and (summary is not None or status != Status.LOW_PRECISION):
        report(Status(int(status)), estimator)
    return Classifier(
        Model(model.scaling, model.reservoir, first, status),
        head,
        heat,
        summary if isinstance(summary, ModelSpace) else None,
        known.classes,
        "steps" if summary is None else summary._name,
        washout,
    )


def as_examples(
    inputs: Any,
    labels: Any,
    summary: AbstractSummary | None,
    washout: int,
    input_size: int,
    dtype: np.dtype,
    classes: Any = None,
) -> tuple[Sequences, Labels]:
    """Check labelled sequences."""
    sequences = as_sequences(inputs, input_size, dtype)
    if summary is not None and sequences.form == "one":
        raise ValueError(
            f"`inputs` is one series of {len(sequences.rows)} steps, expected a list or a stack of "
            'sequences. For a label at each step, pass representation="steps".'
        )
    sequences.require_steps(washout, 1 if summary is None else summary._least)
    return sequences, as_labels(labels, sequences, summary is None, classes)


def require_plain(name: str, reservoir: AbstractSystem) -> None:
    """Raise if the system has its own way of being fitted, which only steps go through."""
    if has_fit_hook(reservoir):
        raise ValueError(
            f"`{name}` is a {type(reservoir).__name__}, which changes how single steps are fitted "
            'and means nothing for whole sequences; leave it out, or pass representation="steps".'
        )


def unlabelled(sequences: Sequences) -> Dataset:
    """The rows from which the scaling is found."""
    rows: Any = sequences.rows
    position: Any = sequences.position
    targets: Any = np.zeros((len(rows), 1), rows.dtype)
    return Dataset(rows, targets, np.ones(len(rows), rows.dtype), position)


def bare_model(reservoir: AbstractSystem, rows: Dataset, standardize: bool) -> Model:
    """A model whose outputs are the reservoir's own, with any fault in the rows as its status."""
    scaling, (scaled, *_) = scale_inputs(reservoir, rows, standardize)
    check_inputs(reservoir, scaled)
    if isinstance(reservoir, VolterraKernel):
        reservoir = reservoir._anchored(scaled, jnp.asarray(rows.position) == 0)
    zeros = jnp.zeros(reservoir.output_size, scaled.dtype)
    return Model(scaling, reservoir, Scaling(zeros, zeros + 1), to_device(data_fault(rows)))


def represent(
    bare: Model, summary: AbstractSummary, layout: Layout
) -> tuple[Model, Float[Array, "sequences size"]]:
    """The model whose outputs are summed up, and the vector of each training sequence."""
    if isinstance(summary, ModelSpace):
        bare = _read_by(bare, principal_components(bare, summary.components, *layout[:2]))
    return bare, summarise(bare, summary, *layout[:2])[layout.places]


def _read_by(model: Model, readout: AbstractSystem) -> Model:
    return Model(model.scaling, model.reservoir, readout, model.status)


def _fit_sequences(
    reservoir: AbstractSystem,
    summary: AbstractSummary,
    sequences: Sequences,
    labels: Labels,
    estimator: AbstractEstimator,
    washout: int,
    standardize: bool,
    key: PRNGKeyArray,
) -> Fitted:
    require_plain("reservoir", reservoir)
    bare = bare_model(reservoir, unlabelled(sequences), standardize)
    count, size, dtype = len(labels.codes), summary._size(bare.output_size), sequences.rows.dtype
    scatter = 6 * bare.output_size**2 if isinstance(summary, ModelSpace) else 0
    require_memory(
        (4 * count * size + scatter) * dtype.itemsize,
        f"Representing {count:,} sequences of {bare.output_size:,} outputs by {size:,} numbers",
        "lower the reservoir's `size`" + " or the `components` of `ModelSpace`" * bool(scatter),
    )
    estimator.check(size, len(labels.classes), count, dtype)
    model, x = represent(bare, summary, layout_for(bare, summary, sequences, washout))
    y = jnp.asarray(labels.one_hot(dtype))
    folds = fold_of(y)
    if estimator.ordered:
        # Data sets often come sorted by class, and such an estimator would forget the first.
        x, y, folds = _pick((x, y, folds), interleaving(y))

    def fit_without(fold: Any) -> tuple[AbstractSystem, Array]:
        return regress(None, Dataset(x, y, _weight(y, folds, fold)), estimator, key)

    def try_without(fold: Any) -> tuple[Array, Array]:
        readout, status = fit_without(fold)
        return _scores_of_fold(readout, x, folds, fold), status

    readout, status = fit_without(np.int32(FOLDS))
    scores, others = _each_fold(try_without, is_traced(x, y, estimator, key))
    heat, status = _conclude(scores, y, folds, status, others, bare.status)
    # A linear readout of the mean is the mean of its outputs at each step.
    if isinstance(summary, Last) or (estimator.linear and not isinstance(summary, ModelSpace)):
        return _read_by(model, readout), None, heat, status
    return model, readout, heat, status


def _each_fold(function: Callable[[Any], Any], traced: bool) -> Any:
    folds = np.arange(FOLDS, dtype=np.int32)
    if traced:
        return lax.map(function, folds)
    # A direct call of `regress` compiles its fallback only if it needs it.
    return tuple(np.stack(parts) for parts in zip(*map(function, folds), strict=True))


@eqx.filter_jit
def _pick(arrays: Any, order: Array) -> Any:
    return [a[order] for a in arrays]


@eqx.filter_jit
def _weight(targets: Array, folds: Array, without: Array) -> Float[Array, " rows"]:
    return jnp.where(folds == without, 0, targets.sum(1))


@eqx.filter_jit
def _scores_of_fold(readout: AbstractSystem, x: Array, folds: Array, fold: Array) -> Array:
    return jnp.where((folds == fold)[:, None], read(readout, x), 0).astype(x.dtype)


@eqx.filter_jit
def _conclude(
    scores: Float[Array, "folds rows classes"],
    targets: Array,
    folds: Array,
    status: Array,
    others: Int[Array, " folds"],
    fault: Array,
) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The temperature, and the first failure of the data, the fit, the folds and their scores."""
    held = (folds >= 0) & (folds < len(scores))
    heat = temperature(scores.sum(0), jnp.where(held[:, None], targets, 0))
    last = jnp.where(jnp.isfinite(heat), Status.SUCCESS, Status.NONFINITE_STATES)
    codes = jnp.concatenate([jnp.stack([fault, status]), others, last[None]]).astype(jnp.int32)
    failed = has_failed(codes)
    return heat, jnp.where(failed.any(), codes[failed.argmax()], status)


def _fit_steps(
    reservoir: AbstractSystem,
    sequences: Sequences,
    labels: Labels,
    estimator: AbstractEstimator,
    washout: int,
    standardize: bool,
    key: PRNGKeyArray,
) -> Fitted:
    inputs, dtype = sequences.shaped(sequences.rows, True), sequences.rows.dtype

    def fit_to(labels: Labels) -> Model:
        targets = sequences.shaped(labels.one_hot(dtype, np.nan), True)
        options: Any = {"washout": washout, "standardize": standardize, "key": key}
        return fit(reservoir, inputs, targets, readout=estimator, **options)

    # Steps are many and each fit is a run, so only the last fold is held out.
    targets = labels.one_hot(dtype)
    folds = fold_of(targets)
    model, other = fit_to(labels), fit_to(labels.without(folds == 0))
    layout = layout_for(other, None, sequences, washout)
    scores = summarise(other, None, *layout[:2])[layout.places]
    statuses = model.status, other.status[None], jnp.int32(Status.SUCCESS)
    return model, None, *_conclude(scores[None], targets, folds, *statuses)
