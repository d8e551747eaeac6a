"""The commands that take a saved model."""

import os
import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np

from .._atomic import atomic_write
from .._frames import Spacing
from .._text import count, status_name
from .._times import rises
from ..auto import Forecaster, following_dates
from ..core import AbstractSystem, system_dtype, traits
from ..reduction import reduce
from ..storage import save
from ..training import Classifier, forecast
from . import _figures
from ._data import (
    Data,
    by_names,
    fed_places,
    for_model,
    gather,
    is_forecaster,
    open_known,
    open_table,
)
from ._forecasting import continue_series
from ._models import (
    as_system,
    compare,
    error_of,
    neurons,
    output_names,
    outputs_of,
    show_columns,
    show_data,
)
from ._outputs import check_series_output, write_series
from ._report import Report
from ._table import Table
from ._time import as_dated, check_times, on_local_clocks, rows_after, times_after


def run_predict(saved: Any, options: Namespace, report: Report) -> None:
    """The model's output after each row, and its error if the file holds the targets."""
    check_series_output(options.output, report)
    if isinstance(saved, Classifier):
        return _classify(saved, options, report)
    model = as_system(saved, options.model)
    table = open_table(options.file, options)
    data = for_model(table, options, model)
    inputs, targets = data.pairs()
    washout = _washout(options, len(inputs))
    show_data(report, options.file, data)
    _show_no_targets(report, model, data)
    if dropped := data.dropped:
        warnings.warn(
            f"--gaps drop left out {count(dropped, 'row')}, so the predictions do not line up with "
            "the file's rows. With --gaps hold they do.",
            stacklevel=1,
        )
    predicted, names = outputs_of(model, data.inputs), output_names(model, data)
    scored = predicted[washout : len(inputs)], None if targets is None else targets[washout:]
    if scored[1] is not None:
        error = error_of(*scored)  # pyright: ignore[reportArgumentType]
        text = f"{error:.4g}, after a washout of {count(washout, 'row')}"
        report.show("NRMSE", text, nrmse=error, washout=washout)
    write_series(options.output, predicted, names, "predictions", report)
    if options.plot is not None:
        _figures.draw(options.plot, "Predictions after the washout", *scored, names)


def _show_no_targets(report: Report, model: AbstractSystem, data: Data) -> None:
    if data.targets is None and is_forecaster(model) is None:
        report.show("Targets", "none, as the model has no names to find them by; see --targets")


def _classify(classifier: Classifier, options: Namespace, report: Report) -> None:
    if options.targets or options.plot is not None:
        raise ValueError(f"`{options.model}` is a classifier: leave out --targets and --plot.")
    model = as_system(classifier.model, options.model)
    data = for_model(open_table(options.file, options), options, model, scored=False)
    show_data(report, options.file, data)
    probabilities = np.atleast_2d(classifier.predict_proba(data.inputs))
    names = [str(label) for label in classifier.classes]
    write_series(options.output, probabilities, names, "probabilities", report)


def run_forecast(saved: Any, options: Namespace, report: Report) -> None:
    """Continue the file: by a network in closed loop, or by a `Forecaster`."""
    check_series_output(options.output, report)
    if isinstance(saved, Forecaster):
        return continue_series(saved, options, report)
    model = as_system(saved, options.model)
    if options.level is not None or options.series is not None:
        raise ValueError(
            "--level and --series are for a model of `jaxrc fit --horizon`, which "
            f"`{options.model}` is not."
        )
    if is_forecaster(model) is False or model.input_size < model.output_size:
        raise ValueError(
            f"`{options.model}` does not predict its own inputs, so it cannot continue a series. "
            "Use `jaxrc predict`, or fit one with its targets among its inputs."
        )
    table = open_table(options.file, options)
    data = for_model(table, options, model, scored=False)
    given = data.input_names if table.header else None
    inputs = given if options.inputs else getattr(model, "input_names", None) or given
    fed = fed_places(model)
    others = inputs and [name for place, name in enumerate(inputs) if place not in fed]
    future = _known(model, options, others, table, data)
    if future is None and options.steps is None:
        raise ValueError("Pass --steps N, the number of rows to forecast.")
    show_data(report, options.file, data)
    known = None
    if future is not None:
        known, text = future.inputs[: options.steps], count(len(future.inputs), "row")
        report.show("Known", f"{options.known}, {text}", known_columns=future.columns)
        show_columns(report, future)
    steps = len(known) if known is not None else options.steps
    predicted = np.asarray(forecast(model, data.inputs, steps, known=known))
    own = tuple(data.input_names[place] for place in fed)
    names = output_names(model, data._replace(target_names=own))
    labels = {"dates": _dates_after(table, data, predicted)} if options.dates else {}
    write_series(options.output, predicted, names, "forecast", report, labels)
    if options.plot is not None:
        history = data.inputs[-2 * steps :, fed]
        _figures.draw(options.plot, "Forecast", predicted, None, names, history=history)


def _dates_after(table: Table, data: Data, predicted: np.ndarray) -> tuple[str, list[Any]]:
    if data.times is None or not rises(data.times):
        raise ValueError(f"--dates needs rising times in `{table.path}`; see --time.")
    if data.times.dtype.kind == "M":
        utc, table = table.time, on_local_clocks(table)
        assert utc is not None and table.time is not None
        times = table.time.values[np.isin(utc.values, data.times)]
        later = following_dates(as_dated(np.zeros(len(times)), times), len(predicted))
        predicted = as_dated(predicted, later.to_numpy())
    return times_after(table, [data.times], [predicted])


def _known(
    model: AbstractSystem, options: Namespace, names: Any, history: Table, past: Data
) -> Data | None:
    """The future of the inputs that the model does not predict."""
    size = model.input_size - model.output_size
    if options.known is None:
        if size:
            which = f", {list(names)}" if names else ""
            raise ValueError(
                f"`{options.model}` has {count(size, 'input')} that it does not predict{which}. "
                "Pass --known FILE, with a row of their values for each step."
            )
        return None
    if not size:
        raise ValueError(f"`{options.model}` predicts all its inputs, so leave out --known.")
    table = open_known(options.known, options, history)
    if table.time is not None:
        rows = rows_after(table.path, table.time.values, past.times, options.steps)
        time = table.time._replace(values=table.time.values[rows])
        table = table._replace(columns=[column[rows] for column in table.columns], time=time)
    check_times(table, Spacing.RISING)
    places = by_names(table, names if table.header else None, size)
    if len(places) != size:
        raise ValueError(
            f"`{options.known}` has {count(len(places), 'column')}, expected {size}: the inputs "
            "that the model does not predict, in order."
        )
    known = gather(table, places, [], options.gaps, system_dtype(model))
    if known.dropped:
        raise ValueError(
            f"`{options.known}` has gaps, and to drop their rows would shift the future. Fill "
            "them, or pass --gaps hold."
        )
    if (rows := len(known.inputs)) < (options.steps or 0):
        raise ValueError(f"`{options.known}` has {rows} rows, and --steps is {options.steps}.")
    return known


def run_reduce(saved: Any, options: Namespace, report: Report) -> None:
    """Shrink the model on the file's rows, against their targets or else its own outputs."""
    model = as_system(saved, options.model)
    data = for_model(open_table(options.file, options), options, model)
    same_row = is_forecaster(model) is False or data.targets is not None
    if options.horizon is not None and same_row and not data.ahead:
        raise ValueError(f"--horizon is for forecasters, and `{options.model}` is not one.")
    show_data(report, options.file, data)
    if options.horizon is None:
        _show_no_targets(report, model, data)
    inputs, targets = data.pairs()
    against = "the model's own outputs" if targets is None and not options.horizon else "the file"
    report.show("Against", against, against=against)
    report.progress(f"reducing {count(model.state_size, 'state')}")
    reduction = reduce(
        model,
        inputs,
        targets,
        **{name: getattr(options, name) for name in ("tolerance", "states", "neurons", "horizon")},
        washout=(washout := _washout(options, len(inputs))),
        key=jax.random.key(options.seed),
    )
    save(options.output, reduction.model)
    if options.horizon is None:
        rows = {"full": (model, reduction.baseline), "reduced": (reduction.model, reduction.error)}
        compare(report, inputs, "Validation NRMSE", **rows)
    else:
        times = reduction.baseline_valid_time, reduction.valid_time
        compare(
            report,
            inputs,
            "Valid time",
            full=(model, times[0]),
            reduced=(reduction.model, times[1]),
        )
    facts = {"status": status_name(reduction.status), "output": options.output}
    report.write(f"\nSaved the reduced model to {options.output}", washout=washout, **facts)
    if options.plot is not None:
        last = slice(-max(len(inputs) // 5, 1), None)
        predicted = outputs_of(reduction.model, inputs)
        truth = outputs_of(model, inputs) if targets is None else targets
        title = f"The reduced model against {'the full one' if targets is None else 'the file'}"
        names = output_names(model, data)
        _figures.draw(options.plot, title, predicted[last], truth[last], names, reduction)


def run_info(saved: Any, options: Namespace, report: Report) -> None:
    """What the file holds."""
    size, kind = os.path.getsize(options.model), type(saved).__name__
    report.show("File", f"{options.model}, {count(size, 'byte')}", file=options.model, bytes=size)
    if isinstance(saved, Forecaster):
        facts = "horizon", "period", "method", "names", "known_names", "series_name"
        return report.write(f"\n{saved!r}", kind=kind, **{f: getattr(saved, f) for f in facts})
    model = saved.model if isinstance(saved, Classifier) else saved
    for side in ("input", "output"):
        names = getattr(model, f"{side}_names", None)
        report.write(**{f"{side}_names": names})
        if names is not None:
            report.show(f"{side.title()}s", ", ".join(map(repr, names)))
    if isinstance(saved, Classifier):
        report.write(classes=[str(label) for label in saved.classes])
    if stack := traits(model).stack_shape:
        report.show("Stack", f"of shape {stack}", stack=stack)
    else:
        report.write(
            **{name: getattr(model, name) for name in ("input_size", "output_size", "state_size")},
            neurons=neurons(model),
            dtype=str(system_dtype(model)),
            status=status_name(getattr(model, "status", 0)),
        )
    report.write(f"\n{saved!r}", kind=kind)


def run_export(saved: Any, options: Namespace, report: Report) -> None:
    """The model as C source, or one of its functions as `jax.export` serializes it."""
    from .. import export

    model = as_system(saved, options.model)
    if options.format == "c":
        content = export.to_c(model, name=options.name).encode()
    else:
        content = getattr(export, options.function)(model).serialize()
    with atomic_write(options.output) as file:
        file.write(content)
    what = "C99 source" if options.format == "c" else f"`{options.function}`, by jax.export"
    facts = {"format": options.format, "output": options.output, "bytes": len(content)}
    report.show("Saved", f"{what}, {count(len(content), 'byte')}, to {options.output}", **facts)


def _washout(options: Namespace, rows: int) -> int:
    if options.washout is None:
        return min(200, rows // 10)
    if options.washout >= rows:
        raise ValueError(f"--washout is {options.washout}, which leaves none of the {rows} rows.")
    return options.washout
