"""`jaxrc fit --horizon`, and `jaxrc forecast` with the model that it saves."""

import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np

from .._text import count
from ..auto import Forecaster, forecaster
from ..storage import save
from . import _figures
from ._columns import as_header, find, name_of, usable
from ._data import by_names, in_order, open_table, require_columns
from ._outputs import write_series
from ._panel import Panel, name_column, read_panel, with_future
from ._report import Report
from ._table import Table
from ._time import describe_time, on_local_clocks, times_after

_PLOTTED_LEVEL = 0.9


def fit_forecaster(table: Table, options: Namespace, report: Report) -> None:
    """Choose by backtests, and fit the winner on every row."""
    table = on_local_clocks(name_column(table, options.series))
    inputs = find(table, options.inputs or (), "--inputs")
    targets = find(table, options.targets or (), "--targets") or inputs or usable(table)
    known = [place for place in inputs if place not in targets]
    panel = _read(table, targets, known, options, report)
    report.show("Task", f"forecast {count(options.horizon, 'step')}", horizon=options.horizon)
    report.progress("backtesting naive forecasts, lags and reservoirs")
    # Last rows without targets hold the covariates' future.
    pasts = [own.rows(slice(own.observed)) for own in panel.values()]
    chosen = forecaster(
        [own.dated() for own in pasts],
        options.horizon,
        period=options.period,
        known=[own.known for own in pasts] if known else None,
        key=jax.random.key(options.seed),
    )
    names, others = ([name_of(table, place) for place in own] for own in (targets, known))
    column = None if table.series is None else name_of(table, table.series)
    whole = table.header is None and targets == list(range(len(table.columns)))
    model = chosen.model if whole else chosen.model.with_names(names, others or None, column)
    if options.output is not None:
        save(options.output, model)

    period = f"{model.period} rows" if model.period > 1 else "none; see --period"
    report.show("Period", period, period=model.period)
    report.show("Tried", count(len(chosen.candidates), "candidate"), settings=chosen.settings)
    baseline = next(row for row in chosen.candidates if row.error == chosen.baseline)
    rows = {"baseline": (baseline.method, chosen.baseline), "chosen": (model.method, chosen.error)}
    report.write(f"\n{'Model':<10}{'Backtest MASE':>13}  Method")
    for name, (method, error) in rows.items():
        facts = {name: {"method": method, "backtest_mase": error}}
        report.write(f"{name:<10}{error:>13.4g}  {method}", **facts)
    report.write(options.output and f"\nSaved the chosen model to {options.output}")
    report.write(output=options.output, candidates=[row._asdict() for row in chosen.candidates])
    if options.plot is not None:
        held = [np.pad(own.known, [(0, model.horizon), (0, 0)], "edge") for own in pasts]
        panel = dict(zip(panel, pasts, strict=True))
        title = _title(_PLOTTED_LEVEL) + ", if the covariates stay as they are" * bool(known)
        found = _forecasts(model, panel, held, model.horizon, _PLOTTED_LEVEL)
        _figures.draw_forecasts(options.plot, title, names, panel, found)


def _title(level: float | None) -> str:
    return "Forecast" if level is None else f"Forecast, in its {100 * level:g}% interval"


def continue_series(model: Forecaster, options: Namespace, report: Report) -> None:
    """The rows after each series of the file, with their dates and any interval."""
    if (steps := options.steps or model.horizon) > model.horizon:
        raise ValueError(
            f"--steps is {steps}, but `{options.model}` forecasts {model.horizon}. Fit it again "
            f"with --horizon {steps}."
        )
    if options.known is not None and not model.known_channels:
        raise ValueError(f"`{options.model}` predicts all its inputs, so leave out --known.")
    source = "--series" if options.series else "the model"
    table = on_local_clocks(open_table(options.file, options))
    table = name_column(table, options.series or model.series_name, source)
    if table.time is None and options.dates is not False and (options.dates or model._step):
        warnings.warn(
            f"Found no dates in `{table.path}`, so its rows are taken as steps, and the forecast "
            "has none. Pass --time and --date-format, or --no-dates.",
            stacklevel=1,
        )
    names = model.names and (*model.names, *(model.known_names or ()))
    size = model.channels + model.known_channels
    if options.inputs:
        places = in_order(table, options.inputs, names, "--inputs")
    else:
        places = by_names(table, names, size)
    require_columns(table, places, size, "input", "--inputs")
    targets, others = places[: model.channels], places[model.channels :]
    panel, known = _read(table, targets, others, options, report), None
    if others:
        wanted = [name_of(table, place) for place in others]
        panel, known = with_future(panel, table, options, wanted, model.horizon)
    found = _forecasts(model, panel, known, steps, options.level)

    names = as_header(name_of(table, place) for place in targets)
    labels: dict[str, Any] = {}
    if table.series is not None:
        labels["series"] = name_of(table, table.series), np.repeat(list(panel), steps).tolist()
    if table.time is not None and options.dates is not False:
        labels["dates"] = times_after(table, [own.times for own in panel.values()], found[0])
    middle, *bounds = (np.concatenate([np.asarray(own) for own in part]) for part in found)
    report.show("Method", model.method, method=model.method, level=options.level)
    write_series(options.output, middle, names, "forecast", report, labels, bounds)
    if options.plot is not None:
        _figures.draw_forecasts(options.plot, _title(options.level), names, panel, found)


def _forecasts(
    model: Forecaster, panel: Panel, known: Any, steps: int, level: float | None
) -> list[list[Any]]:
    """Each series' forecast, and with a `level` then each one's lower and upper bound."""
    given = [own.dated() for own in panel.values()], known if model.known_channels else None
    parts = [model.predict(*given), *(model.interval(*given, level) if level else ())]
    return [[own[:steps] for own in part] for part in parts]


def _read(
    table: Table, targets: list[int], known: list[int], options: Namespace, report: Report
) -> Panel:
    panel, columns = read_panel(table, targets, known, options.gaps)
    lengths, names = [len(own.values) for own in panel.values()], [c["name"] for c in columns]
    text = f"{table.path}, {sum(lengths)} x {len(columns)}"
    if table.series is not None:
        text += f", in {len(panel):,} series of {min(lengths)} to {max(lengths)} rows"
    facts = {"input_names": names, "target_names": names[: len(targets)], "columns": columns}
    report.show("Series", text, file=table.path, rows=sum(lengths), **facts)
    roles = {"target": names[: len(targets)], "known": names[len(targets) :]}
    report.show_columns(describe_time(table), columns, roles)
    return panel
