"""Training a classifier."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._checks import as_key, as_size, is_traced
from .._frames import Schema
from .._memory import require_memory
from .._padding import namespace, pad_rows, padded_size, to_device
from .._programs import program
from .._status import Status, has_failed
from ..core import (
    AbstractSystem,
    Dataset,
    LinearReadout,
    as_scaling,
    check_inputs,
    check_solvable,
    has_fit_hook,
    schema_of,
    system_dtype,
    warn_if_transposed,
)
from ..families import Model, VolterraKernel
from ..readouts import (
    AbstractEstimator,
    RelativeRidge,
    Ridge,
    as_estimator,
    choose_penalty,
    feature_scaling,
    unscaled,
)
from ._calibration import FOLDS, calibrate, fold_of, interleaving
from ._classifier import Classifier, layout_for, read
from ._fit import check_variation, data_fault, fit, mark_fault, report, scale_inputs
from ._groups import Layout, step_outputs
from ._labels import Labels, as_labels
from ._pooling import Pooling, fit_pooling, pool
from ._regress import regress
from ._representations import (
    AbstractSummary,
    Last,
    Mean,
    ModelSpace,
    as_summary,
    principal_components,
    summarise,
)
from ._sequences import Sequences, as_sequences

_FEW_HELD_ROWS = 1024
_STEP_PENALTY = 10.0
# The default penalty is chosen on at most so many sequences.
_SAMPLE = 512


class _Parts(NamedTuple):
    """The fields of a `Classifier` that are fitted."""

    model: Model
    readout: AbstractSystem | None
    calibration: Float[Array, " 1+classes"]
    status: Int[Array, ""]
    summary: AbstractSummary | Pooling | None = None


def fit_classifier(
    reservoir: AbstractSystem,
    inputs: Any,
    labels: Any,
    *,
    representation: str | ModelSpace | Pooling = "mean",
    readout: AbstractEstimator | None = None,
    washout: int = 0,
    standardize: bool = True,
    classes: Any = None,
    key: PRNGKeyArray | None = None,
) -> Classifier:
    """Fit a classifier of whole sequences, or of single steps.

    The readout is fitted to one-hot rows. A softmax turns its scores into probabilities, at a
    temperature that is chosen on rows which further fits leave out. If the probabilities would miss
    the classes' shares there, each class's score gets an offset too.

    Args:
        reservoir: Any system.
        inputs: A list of sequences `(time, channels)` of any lengths, or a stack of them. With
            "steps", also one series. Each starts from the reservoir's initial state.
        labels: A hashable value for each sequence; with "steps", that or one for each step. `None`,
            NaN and pandas' NA are missing, and are left out.
        representation: The readout's features for a sequence: the "last" output of the reservoir,
            their "mean", their "model_space", or their "pooled" statistics. A `ModelSpace` or a
            `Pooling` gives the last two other settings. "steps" classifies every step by itself.
        readout: Any estimator. `None` is ridge regression on standardised features, with the
            penalty of least leave-one-out error; for "steps", a penalty of ten times the features'
            mean variance.
        washout: Steps at the start of each sequence that drive the reservoir but are not used.
        standardize: Whether each input channel is scaled to mean 0 and variance 1, as by `fit`.
        classes: The labels that can occur, in the order of the scores. `None` means those that do,
            sorted if they can be. Traced labels need it.
        key: For estimators that draw random numbers, and for the noise of a `Noisy` reservoir.

    Returns:
        The classifier. A direct call raises if the fit fails. Under `jit` or `vmap` it cannot: the
        classifier's `status` names the fault and its scores are NaN.

    Examples:
        >>> import jax, numpy as np, jaxrc
        >>> waves = [np.sin(rate * np.arange(n)) for rate in (0.2, 1.5) for n in range(30, 40)]
        >>> names = 10 * ["slow"] + 10 * ["fast"]
        >>> network = jaxrc.ESN(1, 30, key=jax.random.key(0))
        >>> classifier = jaxrc.fit_classifier(network, waves, names, representation="model_space")
        >>> classifier.predict(np.sin(1.4 * np.arange(50)))
        'fast'
    """
    check_solvable("reservoir", reservoir)
    estimator = None if readout is None else as_estimator(readout)
    summary, washout = as_summary(representation), as_size("washout", washout, 0)
    dtype, schema = system_dtype(reservoir), schema_of(reservoir).filled(inputs)
    sequences, known = as_examples(
        inputs, labels, summary, washout, reservoir.input_size, dtype, schema, classes
    )
    known = known.of_steps(sequences, washout) if summary is None else known
    known.require_two_classes()
    options = estimator, washout, bool(standardize), as_key(key)
    if summary is None:
        fitted = _fit_steps(reservoir, sequences, known, *options)
    else:
        check_variation(reservoir, sequences.data, bool(standardize), schema.inputs)
        fitted = _fit_sequences(reservoir, summary, sequences.data, known, *options)
    return _finish(fitted, known, washout, estimator, schema)


def pooled_classifier(
    model: Model,
    pooling: Pooling,
    readout: AbstractSystem,
    scores: Float[np.ndarray, "sequences classes"],
    labels: Labels,
    schema: Schema,
) -> Classifier:
    """From fitted parts, and the scores of these labels' sequences when they were left out."""
    y, success = labels.one_hot(system_dtype(model)), np.int32(Status.SUCCESS)
    statuses = model.status, success, np.full(FOLDS, success)
    calibrated = _calibrate(readout, scores.astype(y.dtype), y, fold_of(y) >= 0, *statuses)
    return _finish(_Parts(model, readout, *calibrated, pooling), labels, 0, None, schema)


def _finish(
    fitted: _Parts, known: Labels, washout: int, estimator: AbstractEstimator | None, schema: Schema
) -> Classifier:
    model, status, summary = fitted.model, fitted.status, fitted.summary
    parts: Any = _calibrated(model.readout, fitted.readout, fitted.calibration)
    if is_traced(status):
        fault = jnp.where(known.has_unknown(), Status.INVALID_LABELS, Status.SUCCESS)
        parts, status = mark_fault(parts, status, fault)
    # `fit` has already warned of a step model's precision.
    elif summary is not None or int(status) != Status.LOW_PRECISION:
        report(Status(int(status)), estimator)
    return Classifier(
        Model(model.scaling, model.reservoir, parts[0], status, input_names=schema.inputs),
        parts[1],
        parts[2],
        summary if isinstance(summary, ModelSpace) else None,
        known.classes,
        "steps" if summary is None else summary._name,
        washout,
        pooling=summary if isinstance(summary, Pooling) else None,
    )


def _calibrated(
    each_step: AbstractSystem, last: AbstractSystem | None, calibration: Float[Array, " 1+classes"]
) -> tuple[AbstractSystem, AbstractSystem | None, Float[Array, ""]]:
    """Both readouts, and the temperature. The one that gives the scores gets the offsets."""
    xp = namespace(calibration)
    found = xp.asarray(calibration)
    temperature, offsets = to_device(found[0]), found[1:]

    def shifted(readout: AbstractSystem) -> AbstractSystem:
        if not _takes_offsets(readout, calibration) or (xp is np and not offsets.any()):
            return readout
        if isinstance(readout, LinearReadout):
            intercept = namespace(readout, offsets).asarray(readout.intercept) + offsets
            return LinearReadout(readout.weights, to_device(intercept), readout.penalty)
        before = as_scaling(np.zeros(readout.input_size), np.ones(readout.input_size), found.dtype)
        after = as_scaling(-offsets, np.ones(len(offsets)), found.dtype)
        return Model(before, readout, after, to_device(Status.SUCCESS, np.int32))

    if last is None:
        return shifted(each_step), None, temperature
    return each_step, shifted(last), temperature


def _takes_offsets(readout: AbstractSystem, *values: Any) -> bool:
    """A readout that is not linear is wrapped for them, which traced values cannot decide."""
    return isinstance(readout, LinearReadout) or not is_traced(values)


def as_examples(
    inputs: Any,
    labels: Any,
    summary: AbstractSummary | Pooling | None,
    washout: int,
    input_size: int,
    dtype: np.dtype,
    schema: Schema,
    classes: Any = None,
    name: str = "inputs",
) -> tuple[Sequences, Labels]:
    """Check labelled sequences."""
    sequences = as_sequences(inputs, input_size, dtype, schema, name)
    if summary is not None and sequences.form == "one":
        raise ValueError(
            f"`{name}` is one series of {len(sequences.data.inputs)} steps, expected a list or a "
            "stack of sequences. For a label at each step, give `fit_classifier` "
            'representation="steps".'
        )
    if schema.spacing and sequences.form != "one" and sequences.data.lengths.max() == 1:
        warn_if_transposed(name, 1, input_size, 1)
    sequences.require_steps(washout, 1 if summary is None else summary._least)
    return sequences, as_labels(labels, sequences, summary is None, classes)


def require_plain(name: str, reservoir: AbstractSystem) -> None:
    """Raise if the system has its own way of being fitted, which only steps go through."""
    if has_fit_hook(reservoir):
        raise ValueError(
            f"`{name}` is a {type(reservoir).__name__}, which changes how single steps are fitted "
            'and means nothing for whole sequences; leave it out, or pass representation="steps".'
        )


def bare_model(
    reservoir: AbstractSystem, data: Dataset, standardize: bool, length: Any = None
) -> Model:
    """A model whose outputs are the reservoir's own, with any fault in the rows as its status."""
    scaling, (scaled, *_) = scale_inputs(reservoir, data, standardize, length)
    check_inputs(reservoir, scaled)
    if isinstance(reservoir, VolterraKernel):
        reservoir = reservoir._anchored(scaled, to_device(data.positions == 0))
    zeros = np.zeros(reservoir.output_size)
    identity = as_scaling(zeros, zeros + 1, scaled.dtype)
    return Model(scaling, reservoir, identity, to_device(data_fault(data)))


def represent(
    bare: Model, summary: AbstractSummary, layout: Layout
) -> tuple[Model, Float[Any, "sequences size"]]:
    """The model whose outputs are summarised, and the vector of each training sequence."""
    if isinstance(summary, ModelSpace):
        bare = _read_by(bare, principal_components(bare, summary.components, layout))
    return bare, summarise(bare, summary, layout)


def _read_by(model: Model, readout: AbstractSystem) -> Model:
    return Model(model.scaling, model.reservoir, readout, model.status)


def _fit_sequences(
    reservoir: AbstractSystem,
    summary: AbstractSummary | Pooling,
    data: Dataset,
    labels: Labels,
    estimator: AbstractEstimator | None,
    washout: int,
    standardize: bool,
    key: PRNGKeyArray,
) -> _Parts:
    require_plain("reservoir", reservoir)
    bare = bare_model(reservoir, data, standardize)
    count, size, dtype = len(labels.codes), summary._size(bare.output_size), data.inputs.dtype
    scatter = 6 * bare.output_size**2 if isinstance(summary, ModelSpace) else 0
    require_memory(
        (4 * count * size + scatter) * dtype.itemsize,
        f"Representing {count:,} sequences of {bare.output_size:,} outputs by {size:,} numbers",
        "lower the reservoir's `size`" + " or the `components` of `ModelSpace`" * bool(scatter),
    )
    (estimator or Ridge()).check(size, len(labels.classes), count, dtype)
    if isinstance(summary, Pooling):
        summary, model = fit_pooling(summary, bare, data, standardize)
        batches = list(pool(summary, model, data, washout))
        x = namespace(batches).concatenate(batches)
    else:
        model, x = represent(bare, summary, layout_for(bare, summary, data, washout))
    y = labels.one_hot(dtype)
    folds, scaling = fold_of(y), None
    if estimator is None:
        scaling = feature_scaling(x, y.any(1))
        x = scaling.apply(x)
        estimator = _default_ridge(x, y)
    if estimator.ordered:
        # Data sets often come sorted by class, and such an estimator would forget the first.
        order = interleaving(y)
        x, y, folds = (namespace(a, order).asarray(a)[order] for a in (x, y, folds))

    def fit_without(fold: Any) -> tuple[AbstractSystem, Array]:
        weight = namespace(y, fold).where(folds == fold, 0, y.sum(1))
        return regress(None, Dataset(x, y, weight), estimator, key)

    def validate(fold: Any) -> tuple[Any, Array]:
        readout, status = fit_without(fold)
        scores = read(readout, x)
        return namespace(scores, y, fold).where((folds == fold)[:, None], scores, 0), status

    readout, status = fit_without(FOLDS)
    scores, others = _each_fold(validate, is_traced(x, y, estimator, key))
    calibrated = _calibrate(readout, scores.sum(0), y, folds >= 0, bare.status, status, others)
    readout = readout if scaling is None else unscaled(readout, scaling)  # pyright: ignore
    # A linear readout of the mean is the mean of its outputs at each step.
    if isinstance(summary, Last) or (estimator.linear and isinstance(summary, Mean)):
        return _Parts(_read_by(model, readout), None, *calibrated, summary)
    return _Parts(model, readout, *calibrated, summary)


def _default_ridge(x: Float[Any, "rows size"], y: Float[Any, "rows classes"]) -> Ridge:
    xp = namespace(x, y)
    # Evenly through each class, with the sequences that have no label left for last.
    order = namespace(y).lexsort((y.argmax(1), ~y.any(1)))
    count = namespace(y).clip(y.any(1).sum(), min(len(y), _SAMPLE), None)
    chosen = order[(np.linspace(0, 1, min(len(y), _SAMPLE)) * (count - 1)).round().astype(int)]
    x, y = xp.asarray(x)[chosen], xp.asarray(y)[chosen]
    return Ridge(choose_penalty(x, y, y.any(1)))


def _each_fold(function: Callable[[Any], Any], traced: bool) -> Any:
    folds = np.arange(FOLDS, dtype=np.int32)
    if traced:
        return lax.map(function, folds)
    # A direct call of `regress` compiles its fallback only if it needs it.
    return tuple(np.stack(parts) for parts in zip(*map(function, folds), strict=True))


def _calibrate(
    readout: AbstractSystem,
    scores: Float[Any, "rows classes"],
    targets: Float[Any, "rows classes"],
    held: Bool[Any, " rows"],
    *statuses: Any,
) -> tuple[Float[Array, " 1+classes"], Int[Array, ""]]:
    """The calibration that suits the held-out rows, and a status as from `_with_status`."""
    offsets = _takes_offsets(readout, scores, targets, held, statuses)
    if is_traced(scores, targets, held):
        return _with_status(offsets, scores, jnp.where(held[:, None], targets, 0), *statuses)
    size = padded_size(int(held.sum()), _FEW_HELD_ROWS)
    rows = (pad_rows(np.asarray(a)[held], size) for a in (scores, targets))
    return _with_status(offsets, *rows, *statuses)


@program
def _with_status(
    offsets: bool,
    scores: Array,
    targets: Array,
    fault: Array,
    status: Array,
    folds: Int[Array, "*folds"],
) -> tuple[Float[Array, " 1+classes"], Int[Array, ""]]:
    """The calibration, and the first failure of the data, the fit, the folds and their scores."""
    found = calibrate(scores, targets, offsets)
    last = jnp.where(jnp.isfinite(found).all(), Status.SUCCESS, Status.NONFINITE_STATES)
    codes = jnp.hstack([fault, status, folds, last]).astype(jnp.int32)
    failed = has_failed(codes)
    return found, jnp.where(failed.any(), codes[failed.argmax()], status)


def _fit_steps(
    reservoir: AbstractSystem,
    sequences: Sequences,
    labels: Labels,
    estimator: AbstractEstimator | None,
    washout: int,
    standardize: bool,
    key: PRNGKeyArray,
) -> _Parts:
    data, estimator = sequences.data, estimator or RelativeRidge(_STEP_PENALTY)
    inputs, dtype = sequences.shaped(data.inputs, True), data.inputs.dtype

    def fit_to(labels: Labels) -> Model:
        targets = sequences.shaped(labels.one_hot(dtype, np.nan), True)
        options: Any = {"washout": washout, "standardize": standardize, "key": key}
        return fit(reservoir, inputs, targets, readout=estimator, **options)

    # Steps are many and each fit is a run, so only the last fold is held out.
    targets = labels.one_hot(dtype)
    held = fold_of(targets) == 0
    model, other = fit_to(labels), fit_to(labels.without(held))
    statuses = np.int32(Status.SUCCESS), model.status, other.status
    return _Parts(
        model, None, *_calibrate(model.readout, step_outputs(other, data), targets, held, *statuses)
    )
