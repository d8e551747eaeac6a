"""A small model of a measured plant, in one call."""

import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._candidates import Candidate, Candidates
from .._checks import as_dtype, as_key, as_size, require_host, shape_series, warn
from .._frames import Schema
from .._padding import to_device
from .._progress import progress
from .._status import Status
from ..core import (
    Dataset,
    LinearReadout,
    as_batch,
    as_dataset,
    as_scaling,
    run_outputs,
    standard_moments,
)
from ..families import Model
from ..reduction import cost_of, reduce, small_network
from ..refinement import REST_STEPS, Errors, Objective, resting_input, resting_state
from ..search import Selection
from ._growth import NEGLIGIBLE, Fitted, Growth, smallest_near
from ._linear import fir_errors, linear_starts
from ._reservoirs import Fitter, Pair, driven, fed_back

_MOST_STATES, _FEWEST_ROWS = 48, 20
# A model is close to the best within this share, or what luck can do on few validation rows.
_CLOSE, _LUCK = 0.05, 4
# Multiply-adds for each candidate of the budget: about a second and a half on two cores.
_WORK = 6e10
_RESERVOIR_ROWS, _LONGEST_WASHOUT = 16_384, 200


def simulator(
    inputs: Any,
    targets: Any,
    *,
    states: int | None = None,
    validation: Any = 0.2,
    budget: int = 64,
    key: PRNGKeyArray | None = None,
) -> Selection:
    """A small system that gives the targets from the inputs alone, and starts at rest.

    It tries linear models, reservoirs with and without output feedback, and small networks refined
    from both. Of those close to the least validation error, it returns the one of fewest states,
    and then neurons, after fitting it on all rows. Errors are the mean of the outputs' NRMSEs in a
    free run, and no lower than on the training rows. The baseline is the best linear model.

    Args:
        inputs: One series, a stack or a list of experiments, as for `fit`. Each may begin in any
            state, which is estimated.
        targets: The measured outputs in the same rows, with NaN where missing.
        states: The most states that the model may have.
        validation: A share of the rows, in stretches spread through the data, or an
            `(inputs, targets)` pair, of which the first tenth, up to 200 rows, sets the state.
        budget: The most candidates. It also bounds the work on them, to about two seconds each.
        key: Draws the reservoirs and the new weights.

    Returns:
        A `Selection`, whose model is a `Model` of an `ESN`.

    Examples:
        >>> import numpy as np, jaxrc
        >>> pump = np.random.default_rng(0).uniform(size=300)
        >>> level = jaxrc.LinearSystem([[0.9]], [[1.0]], [[1.0]])(pump)
        >>> jaxrc.auto.simulator(pump, level, states=2, budget=2).model.state_size
        1
    """
    require_host("auto.simulator", "`fit`", inputs, targets, validation, key)
    most = None if states is None else as_size("states", states)
    budget, keys = as_size("budget", budget), jax.random.split(as_key(key), 4)
    record = _Record.of(inputs, targets, validation)
    rng = np.random.default_rng(int(jax.random.bits(keys[0])))
    with progress(None, "Identifying", "steps") as bar, warnings.catch_warnings(action="ignore"):
        limits = min(most or _MOST_STATES, _MOST_STATES), budget, budget * _WORK
        growth = Growth(record.objective(), record.data, record.rest, *limits, rng, bar.update)
        training = record.data.only(~record.held)
        growth.try_orders(linear_starts(training, limits[0], lambda n: growth.start("", n).error))
        baseline = growth.best.error
        growth.grow()
        large = _reservoirs(record, growth, keys[1:]) if len(growth.fitted) + 3 <= budget else []
        close = max(_CLOSE, _LUCK / np.sum(record.held & record.data.used) ** 0.5)
        rows = [*map(_row, growth.fitted), *(row for row, _ in large)]
        allowed = [pair for pair in large if most is None or (pair[0].states or 0) <= most]
        # A reservoir is far larger, and the best of hundreds on those rows, so it must win clearly.
        least = min((row.error for row, _ in allowed), default=np.inf)
        small = growth.best.error <= (1 + close) ** 3 * least + NEGLIGIBLE
        chosen, whole = smallest_near(growth.fitted, close), record.whole()
        if chosen.network.hidden or not small:
            rival = growth.best if small else chosen._replace(errors=least)
            if linear := growth.linear_on_all_rows(whole, rival, _CLOSE):
                chosen, small, baseline = linear, True, min(baseline, linear.error)
        if small:
            chosen, network = growth.finish(chosen, whole)
            row, network = _row(chosen), network.rescaled(*record.units)
            parts = network.as_esn(record.dtype), network.as_readout(0, record.dtype)
            model = Model(record.scaling, *parts, to_device(np.int32(Status.SUCCESS)))
        else:
            row, fitter = min(allowed, key=lambda pair: pair[0].error)
            model = record.in_units(fitter(record.pair(np.ones_like(record.held))))
    _warn_if_beaten(record, row.error)
    names = {"input_names": record.schema.inputs, "output_names": record.schema.outputs}
    model = Model(model.scaling, model.reservoir, model.readout, model.status, **names)
    settings = {"method": row.method, "states": row.states, "neurons": row.neurons}
    return Selection(model, row.error, baseline, settings, Candidates(rows))


def _warn_if_beaten(record: "_Record", error: float) -> None:
    errors, delay = fir_errors(record.data, record.held)
    if 2 * errors.mean() + _CLOSE < error:
        warn(
            f"The simulator's error is {error:.3g}, and that of a long FIR model "
            f"{errors.mean():.3g}: the plant needs more states than `states`, `budget` or the "
            f"limit of {_MOST_STATES} allow."
            + f" It has about {delay} rows of dead time, each of which costs a state, so delay the "
            "inputs by that much first." * (delay > 1)
        )


def _row(fitted: Fitted) -> Candidate:
    network = fitted.network
    cost = cost_of(network.as_esn(np.float32), len(network.readout))
    return Candidate(fitted.method, network.states, sum(fitted.size), cost, fitted.error)


def _reservoirs(
    record: "_Record", growth: Growth, keys: PRNGKeyArray
) -> list[tuple[Candidate, Fitter]]:
    """Both kinds. The better one, if it is in the running, also starts a small network."""
    training, held = (record.pair(rows, _RESERVOIR_ROWS) for rows in (~record.held, record.held))
    if any(all(np.isnan(y[record.washout :]).all() for y in pair[1]) for pair in (training, held)):
        return []
    fitters = {
        "reservoir": driven(training, held, record.washout, keys[0]),
        "reservoir with feedback": fed_back(training, record.error, record.washout, keys[1]),
    }
    found, models = [], []
    for method, fitter in fitters.items():
        if fitter is not None:
            models.append(model := fitter(training))
            cost, size = cost_of(model.reservoir, model.output_size), model.state_size
            found.append((Candidate(method, size, size, cost, record.error(model)), fitter))
    model, (row, _) = min(zip(models, found, strict=True), key=lambda pair: pair[1][0].error)
    if growth.has_room() and row.error < (1 + 4 * _CLOSE) * growth.best.error:
        states = growth.order_after(growth.best.network.states + 1)
        sizes: Any = {"states": states, "neurons": states + max(growth.best.network.hidden, 8)}
        small = reduce(
            model, *training, **sizes, validation=held, washout=record.washout, key=keys[2]
        )
        network = small_network(small.model)
        growth.refine([growth.start(f"{row.method}, reduced", network._replace(leak=None))], 60)
    return found


class _Record(NamedTuple):
    """The experiments end to end, with any for validation last, in standard units and float64."""

    data: Dataset
    held: np.ndarray
    scaling: Any
    units: tuple[np.ndarray, np.ndarray]
    """The targets' mean and deviation."""
    rest: np.ndarray
    washout: int
    schema: Schema
    dtype: np.dtype

    @staticmethod
    def of(inputs: Any, targets: Any, validation: Any) -> "_Record":
        dtype, schema = as_dtype(None), Schema().filled(inputs, targets)
        channels = shape_series("inputs", as_batch("inputs", inputs)[0]).shape[1]

        def read(inputs: Any, targets: Any) -> Dataset:
            return as_dataset(inputs, targets, channels, 0, dtype, schema)

        data = read(inputs, targets)
        if data.used.sum() < _FEWEST_ROWS:
            raise ValueError(
                f"Only {data.used.sum()} rows of `targets` are known, and a simulator needs at "
                f"least {_FEWEST_ROWS}."
            )
        washout = min(_LONGEST_WASHOUT, int(data.lengths.min()) // 10)
        late = data.only(data.positions >= washout)
        _, other, held, overlaps = late.split(validation, washout, read, 1)
        if not overlaps:
            washout = min(washout, int(other.lengths.min()) // 10)
            held = np.append(np.zeros_like(data.used), other.positions >= washout)
            parts = ([*own[:3], own.positions] for own in (data, other))
            data = Dataset(*map(np.concatenate, zip(*parts, strict=True)))
        if not (held & data.used).any():
            raise ValueError("`validation` holds no row with a target; give it more rows.")
        scaling, units = (
            as_scaling(*standard_moments(data.inputs, None), dtype),
            Objective.of(data.targets[data.used]),
        )
        rest = scaling.apply(resting_input(data.inputs)[None])[0].astype(np.float64)
        scaled = (
            scaling.apply(data.inputs).astype(np.float64),
            (data.targets - units.shift) / units.scale,
        )
        data = Dataset(*scaled, *data[2:])
        return _Record(
            data, held, scaling, (units.shift, units.scale), rest, washout, schema, dtype
        )

    def objective(self) -> Objective:
        """Each run ends with a held-out stretch, so that no fitted row after it can steer it."""
        after = np.flatnonzero(self.held[:-1] & ~self.held[1:]) + 1
        firsts = np.union1d(self.data.starts, after)
        ends = np.append(firsts[1:], len(self.held))
        return (
            self._empty().with_rows(self.data, self.held, firsts, ends, True).with_rest(self.rest)
        )

    def whole(self) -> Objective:
        """Every series in one piece, with all rows fitted."""
        return (
            self._empty()
            .with_series(self.data, np.zeros_like(self.held), True)
            .with_rest(self.rest)
        )

    def _empty(self) -> Objective:
        return Objective.of(self.data.targets[self.data.used])

    def pair(self, chosen: np.ndarray, most: int | None = None) -> Pair:
        """The series, with targets in the chosen rows, cut to about `most` rows in all."""
        targets = np.where(chosen[:, None], self.data.targets, np.nan)
        longest = None if most is None else max(most // len(self.data.starts), 4 * self.washout + 1)
        inputs, targets = (
            [part[:longest] for part in np.split(a.astype(self.dtype), self.data.starts[1:])]
            for a in (self.data.inputs, targets)
        )
        return inputs, targets

    def error(self, model: Model) -> float:
        """That of a model in standard units, on the held-out rows."""
        run = self.data._replace(inputs=self.data.inputs.astype(self.dtype))
        misses = run_outputs(model, run, cut=False)[1] - self.data.targets
        used = self.data.used & (self.data.positions >= self.washout)
        squares = (np.mean(misses[used & own] ** 2, 0) for own in (~self.held, self.held))
        return Errors([], *(np.nan_to_num(own, nan=np.inf) for own in squares)).score

    def in_units(self, model: Any) -> Model:
        """A model in standard units, in the user's, and starting at rest."""
        inputs = Dataset(np.tile(self.rest.astype(self.dtype), (REST_STEPS, 1)))
        start = to_device(resting_state(run_outputs(model.reservoir, inputs, cut=False)[1]).copy())
        network = eqx.tree_at(
            lambda own: own.x0, model.reservoir, start, is_leaf=lambda x: x is None
        )
        weights = np.asarray(model.readout.weights) * self.units[1]
        intercept = self.units[0] + np.asarray(model.readout.intercept) * self.units[1]
        readout = LinearReadout(
            to_device(weights, self.dtype), to_device(intercept, self.dtype), model.readout.penalty
        )
        return Model(self.scaling, network, readout, model.status)
