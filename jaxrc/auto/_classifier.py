"""A classifier of whole sequences, in one call."""

import functools
import itertools
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from .._blas import one_blas_thread
from .._candidates import Candidate, Candidates
from .._checks import as_dtype, as_key, as_size, require_host, shape_series
from .._frames import Schema
from .._indexing import places_in_groups
from .._progress import progress
from ..core import AbstractSystem, Dataset, as_batch, as_scaling, warn_if_transposed
from ..families import ESN, Identity, Model
from ..readouts import feature_scaling
from ..search import Selection
from ..training import (
    STATISTICS,
    Labels,
    Pooling,
    as_examples,
    bare_model,
    check_variation,
    fit_pooling,
    is_table,
    pool,
    pooled_classifier,
)
from ..weights import cycle
from ._class_readouts import Batches, Sample, Tried, kernel_ridge, most_common, nearest_neighbor

# So many sequences choose among the candidates, and a readout lies in the span of so many.
_LEADING, _SAMPLE = 384, 1024
_SEGMENTS, _RESAMPLED_STEPS = 6, 256
# The slowest time scale leaves a typical sequence so many steps.
_FEWEST_STEPS, _MOST_RATES = 8, 5
# Neurons for each channel, up to so many channels.
_NEURONS, _MOST_CHANNELS = 48, 5
# The spectral radius, the input scale for one channel, and the bias scale, in the order of trial.
_RESERVOIRS = ((1.0, 0.7, 0.6), (0.9, 0.2, 0.5), (1.0, 2.0, 1.0), (0.6, 0.7, 0.5))
_POOLING_SETTINGS = "rates", "statistics", "segments", "differences", "backwards"


def classifier(
    sequences: Any, labels: Any, *, budget: int = 4, key: PRNGKeyArray | None = None
) -> Selection:
    """A classifier of whole sequences, from a reservoir's pooled outputs at several time scales.

    A ring of neurons runs on the views of a `Pooling`. Ridge regression reads its statistics, its
    means over segments, or both, and a Gaussian kernel reads those means. The baselines are the
    most common class, the nearest neighbour, and ridge regression on the resampled or the pooled
    inputs. Of the candidates that make no more mistakes than the best baseline, the one with the
    least squared error wins. Errors are leave-one-out error rates, on up to 384 sequences.

    Args:
        sequences: A list of `(time, channels)` arrays or frames of any lengths, a stack of them,
            or a table with one sequence in each row.
        labels: A hashable value for each sequence. `None`, NaN and pandas' NA are left out.
        budget: The most candidates beside the baselines. Each reservoir gives four, and there are
            up to four reservoirs.
        key: Draws the reservoirs, and the sample of many sequences.

    Returns:
        A `Selection`, whose model is a `Classifier`.

    Examples:
        >>> import numpy as np, jaxrc
        >>> waves = [np.sin(rate * np.arange(n) + n) for rate in (0.2, 0.5) for n in range(30, 40)]
        >>> selection = jaxrc.auto.classifier(waves, 10 * ["slow"] + 10 * ["fast"])
        >>> selection.model.predict(np.sin(0.5 * np.arange(36)))
        'fast'
    """
    require_host("auto.classifier", "`fit_classifier`", sequences, labels, key)
    budget, key = as_size("budget", budget), as_key(key)
    examples = _Examples.of(sequences, labels, key)
    with progress(None, "Choosing", "candidates") as bar, one_blas_thread():
        options = []
        for option in itertools.chain(
            _baselines(examples), itertools.islice(_reservoirs(examples, key), budget)
        ):
            options.append(option)
            bar.update()
    baseline = min(own.row.error for own in options if own.row.neurons is None)
    best = min((own for own in options if own.row.error <= baseline), key=lambda o: o.tried.loss)
    readout = best.tried.fit(examples.batches(best.pooling, best.model))
    parts = best.model, best.pooling, readout, best.tried.scores
    model = pooled_classifier(*parts, examples.leading, examples.schema)
    settings = {"method": best.row.method} | best.settings
    settings |= {name: getattr(best.pooling, name) for name in _POOLING_SETTINGS}
    settings |= {} if best.tried.penalty is None else {"penalty": best.tried.penalty}
    table = Candidates(own.row for own in options)
    return Selection(model, best.row.error, baseline, settings, table)


class _Examples(NamedTuple):
    data: Dataset
    labels: Labels
    schema: Schema
    chosen: Int[np.ndarray, " sample"]
    """The sample's sequences. Its leading ones hold every class, in about its share."""
    sample: Dataset
    leading: Labels

    @staticmethod
    def of(sequences: Any, labels: Any, key: PRNGKeyArray) -> "_Examples":
        if is_table(sequences) and isinstance(labels, Sized) and len(labels) == len(sequences):
            sequences = np.asarray(sequences)[..., None]
        dtype, schema = as_dtype(None), Schema().filled(sequences)
        # What is ragged goes on to `as_examples`, which names the call that works.
        apart = isinstance(sequences, list | tuple) or getattr(sequences, "dtype", None) == "O"
        first = next(iter(sequences), []) if apart else as_batch("sequences", sequences)[0]
        channels = shape_series("sequences", first).shape[1]
        layout = Pooling(), 0, channels, dtype, schema
        given, known = as_examples(sequences, labels, *layout, name="sequences")
        known.require_two_classes()
        data, codes = given.data, np.asarray(known.codes)
        if (steps := int(data.lengths.max())) > 1:
            warn_if_transposed("sequences", steps, channels, 4)
        check_variation(Identity(channels), data, True, schema.inputs)
        leading = max(_LEADING, 2 * len(known.classes))
        chosen = np.flatnonzero(codes >= 0)
        if len(chosen) > leading:
            chosen = _stratified(codes, key)[: max(_SAMPLE, leading)]
        lengths = data.lengths[chosen]
        sample = data.rows(np.repeat(data.starts[chosen], lengths) + places_in_groups(lengths))
        own = known._replace(codes=codes[chosen[:leading]])
        return _Examples(data, known, schema, chosen, sample, own)

    @property
    def steps(self) -> int:
        """The length of a typical sequence."""
        return int(np.median(self.sample.lengths))

    @property
    def rates(self) -> list[int]:
        count = max(self.steps // _FEWEST_STEPS, 2).bit_length()
        return [2**power for power in range(min(count, _MOST_RATES))]

    def features(self, system: AbstractSystem, pooling: Pooling) -> tuple[Pooling, Model, Any]:
        """The fitted pooling, the model that it pools, and the sample's features."""
        pooling, model = fit_pooling(pooling, bare_model(system, self.sample, True), self.sample)
        return pooling, model, np.concatenate(list(pool(pooling, model, self.sample)))

    def as_sample(self, x: np.ndarray, standardize: bool = True) -> Sample:
        if standardize:
            scaling = feature_scaling(x, np.ones(len(x), bool))
        else:
            scaling = as_scaling(x.mean(0), np.ones(x.shape[1]), x.dtype)
        x, count = scaling.apply(x), len(self.leading.codes)
        y = self.labels._replace(codes=self.labels.codes[self.chosen]).one_hot(x.dtype)
        return Sample(x, y, scaling, x[:count] @ x[:count].T)

    def batches(self, pooling: Pooling, model: Model) -> Batches | None:
        """The features and targets beyond the sample; `None` if the leading sequences are all."""
        others = np.asarray(self.labels.codes) >= 0
        others[self.chosen] = False

        def each() -> Batches:
            codes = self.labels.codes[others]
            for x in pool(pooling, model, self.data.rows(np.repeat(others, self.data.lengths))):
                own, codes = np.split(codes, [len(x)])
                yield x, self.labels._replace(codes=own).one_hot(x.dtype)

        if others.any():
            return each()
        return [] if len(self.chosen) > len(self.leading.codes) else None


def _stratified(codes: np.ndarray, key: PRNGKeyArray) -> Int[np.ndarray, " labelled"]:
    """The labelled sequences at random: two of each class, and then all classes in proportion."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    order = rng.permutation(np.flatnonzero(codes >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    counts = np.bincount(codes[order])
    ranks = places_in_groups(counts)
    shares = np.where(ranks < 2, 0, (ranks + 0.5) / np.repeat(counts, counts))
    return order[np.argsort(shares, kind="stable")]


class _Option(NamedTuple):
    row: Candidate
    tried: Tried
    pooling: Pooling
    model: Model
    settings: dict[str, Any]


def _option(
    examples: _Examples,
    pooling: Pooling,
    model: Model,
    method: str,
    tried: Tried,
    **settings: Any,
) -> _Option:
    codes = examples.leading.codes
    # No method can name a class whose only sequence is left out.
    error = float(np.mean((tried.scores.argmax(1) != codes) | (np.bincount(codes)[codes] == 1)))
    row = Candidate(method, None, settings.get("size"), None, error)
    return _Option(row, tried, pooling, model, settings)


def _baselines(examples: _Examples) -> Iterator[_Option]:
    inputs = Identity(examples.data.inputs.shape[1])
    alone: Any = {"statistics": (), "differences": False, "backwards": False}
    resampling = Pooling([1], segments=min(examples.steps, _RESAMPLED_STEPS), **alone)
    pooling, model, x = examples.features(inputs, resampling)
    sample = examples.as_sample(x, standardize=False)
    option = functools.partial(_option, examples, pooling, model)
    yield option("most common class", most_common(sample))
    yield option("nearest neighbour", nearest_neighbor(sample))
    yield option("ridge on resampled inputs", kernel_ridge(sample))
    pooling, model, x = examples.features(inputs, Pooling(examples.rates, segments=_SEGMENTS))
    tried = kernel_ridge(examples.as_sample(x))
    yield _option(examples, pooling, model, "ridge on pooled inputs", tried)


def _reservoirs(examples: _Examples, key: PRNGKeyArray) -> Iterator[_Option]:
    channels, rates = examples.data.inputs.shape[1], examples.rates
    size = _NEURONS * min(channels, _MOST_CHANNELS)
    for number, (radius, scale, bias) in enumerate(_RESERVOIRS):
        settings = {"size": size, "spectral_radius": radius, "bias_scale": bias}
        settings |= {"input_scale": scale / channels**0.5}
        own = jax.random.fold_in(key, number) if number else key
        network = ESN(channels, key=own, weights=cycle, **settings)
        pooling, model, x = examples.features(network, Pooling(rates, segments=_SEGMENTS))
        edge = len(STATISTICS) * x.shape[1] // (len(STATISTICS) + _SEGMENTS)
        whole, parts = (examples.as_sample(own) for own in np.split(x, [edge], 1))
        del x
        scaling = jax.tree.map(lambda *a: np.concatenate(a), whole.scaling, parts.scaling)
        both = Sample(np.hstack([whole.x, parts.x]), whole.y, scaling, whole.gram + parts.gram)
        timeless, timed = pooling._having(segments=0), pooling._having(statistics=())
        for method, chosen, *readout in [
            ("reservoir, statistics", timeless, whole),
            ("reservoir, statistics and segments", pooling, both),
            ("reservoir, segments", timed, parts),
            ("reservoir, segments, Gaussian kernel", timed, parts, True),
        ]:
            yield _option(examples, chosen, model, method, kernel_ridge(*readout), **settings)
