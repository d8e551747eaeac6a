"""`jaxrc fit`: train a network, reduce it, and report on both beside a linear model."""

import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np

from .._checks import as_dtype
from .._text import count
from ..auto import simulator
from ..datasets import mackey_glass
from ..kernels import describe_path
from ..readouts import Ridge
from ..reduction import Reduction, reduce
from ..search import Search, linear_baseline
from ..storage import save
from ..training import fit
from ..weights import diagonals
from . import _figures
from ._data import Data, Series, for_fitting, open_table
from ._forecasting import fit_forecaster
from ._models import compare, error_of, output_names, outputs_of, show_data
from ._report import Report
from ._table import Dialect, Table

MIN_ROWS = 50
_HELD_OUT = 0.2
_BUDGET = 48
_MIN_TOLERANCE = 1e-3
_NOISE = 0.05
# A smaller loss on the test rows may be chance.
_MARGIN = 1.05

Pair = tuple[Series, Series]
Models = dict[str, Any]


def run_fit(options: Namespace, report: Report) -> None:
    """Do the whole job. The test rows are used for nothing but the printed errors."""
    table = _generated(options) if options.file is None else open_table(options.file, options)
    if options.horizon is not None:
        return fit_forecaster(table, options, report)
    data = for_fitting(table, options, as_dtype(None))
    inputs, targets = data.pairs()
    assert targets is not None
    _check_learnable(table, data)
    split = len(inputs) - round(_HELD_OUT * len(inputs))
    training = inputs[:split], targets[:split]
    complete = np.asarray(~np.isnan(targets).any(axis=1))
    _check_targets(table, data, complete, split)
    if options.simulator and data.ahead:
        raise ValueError(
            "--simulator gives targets from other columns alone; name --inputs and --targets that "
            "share none."
        )

    device, dtype = jax.devices()[0].device_kind, str(as_dtype(None))
    report.show("Device", f"{device}, {dtype}", device=device, dtype=dtype)
    report.show("Runs on", describe_path(), path=describe_path())
    show_data(report, table.path, data)
    task = "next row" if data.ahead else "same row"
    report.show("Task", f"predict the targets of the {task}", predicts=task)
    tested = len(inputs) - split
    text, scored = f"{split} to train and validate, {tested} to test", complete[split:].sum()
    if not complete.all():
        text += f"; {complete[:split].sum()} and {scored} have all their targets"
    report.show("Rows", text, test_rows=tested, scored_test_rows=scored)

    models, reduction = (_simulator if options.simulator else _network)(training, options, report)
    models = {"linear": linear_baseline(*training)} | models
    kind, last = list(models.items())[-1]
    if options.output is not None:
        named = last.with_names(data.input_names, data.target_names) if data.named else last
        save(options.output, named)

    # Each model is driven by the rows before the test rows too.
    tests = {name: outputs_of(model, inputs)[split:] for name, model in models.items()}
    errors = {name: error_of(own, targets[split:]) for name, own in tests.items()}
    compare(report, inputs, "Test NRMSE", **{name: (models[name], errors[name]) for name in models})
    _warn_if_beaten(kind, errors, data, split)
    report.write(options.output and f"\nSaved the {kind} model to {options.output}")
    report.write(output=options.output)
    if options.plot is not None:
        title, names = f"The {kind} model on the test rows", output_names(last, data)
        _figures.draw(options.plot, title, tests[kind], targets[split:], names, reduction)


def _network(training: Pair, options: Namespace, report: Report) -> tuple[Models, Reduction | None]:
    weights_key, reduction_key = jax.random.split(jax.random.key(options.seed))
    report.progress(f"tuning {_BUDGET} networks of {count(options.size, 'neuron')}")
    search = Search(
        *training, options.size, None, resolved=True, weights=diagonals, cross_validate=True
    )
    best, washout = search.run(weights_key, _BUDGET), search.washout
    chosen = best.settings | {"penalty": best.penalty}
    if options.reduce:
        usual = max(best.score / 10, _MIN_TOLERANCE)
        chosen["tolerance"] = usual if options.tolerance is None else options.tolerance
    text = ", ".join(f"{name} {value:.3g}" for name, value in chosen.items())
    report.show("Settings", text, settings=chosen | {"washout": washout})
    if search.limited:
        report.show("Precision", "float32 bounds the penalty; JAX_ENABLE_X64=1 may do better")
    report.write(precision_limited=search.limited)

    report.progress("fitting the best")
    reservoir = search.build(key=best.key, **best.settings)
    models: Models = {
        "full": fit(reservoir, *training, readout=Ridge(best.penalty), washout=washout)
    }
    reduction = None
    if options.reduce:
        report.progress("reducing it")
        settings = {"tolerance": chosen["tolerance"], "washout": washout, "key": reduction_key}
        reduction = reduce(models["full"], *training, **settings)
        models["reduced"] = reduction.model
    return models, reduction


def _simulator(training: Pair, options: Namespace, report: Report) -> tuple[Models, None]:
    report.progress("trying linear models and networks")
    found = simulator(*training, key=jax.random.key(options.seed))
    text = f"{found.settings['method']}, of {count(len(found.candidates), 'candidate')}"
    report.show("Chosen", text, settings=found.settings)
    return {"simulator": found.model}, None


def _warn_if_beaten(kind: str, errors: dict[str, float], data: Data, split: int) -> None:
    """By the linear model, the training mean, or a forecaster's last row."""
    inputs, targets = data.pairs()
    assert targets is not None
    tested, mean = targets[split:], np.nanmean(targets[:split], axis=0)
    plain = {
        "a linear model": errors["linear"],
        "the mean": error_of(np.broadcast_to(mean, tested.shape), tested),
    }
    if data.ahead:
        plain["repeating the last row"] = error_of(inputs[split:, : len(mean)], tested)
    name, least = min(plain.items(), key=lambda pair: pair[1])
    if errors[kind] > _MARGIN * least:
        advice = " For a real series, fit with --horizon N." * data.ahead
        warnings.warn(
            f"The {kind} model loses to {name} on the test rows: its NRMSE is {errors[kind]:.4g}, "
            f"against {least:.4g}.{advice}",
            stacklevel=1,
        )


def _generated(options: Namespace) -> Table:
    if options.inputs or options.targets:
        raise ValueError("--inputs and --targets need a FILE, which goes before them.")
    series = np.asarray(mackey_glass(10_000, dt=6.0), np.float64)
    series = series + _NOISE * series.std() * np.random.default_rng(0).standard_normal(series.shape)
    return Table(
        f"Mackey-Glass with {_NOISE:.0%} noise, generated", None, list(series.T), Dialect()
    )


def _check_targets(table: Table, data: Data, complete: np.ndarray, split: int) -> None:
    held = split - round(_HELD_OUT * split)
    parts = {"train": slice(0, held), "validate": slice(held, split), "test": slice(split, None)}
    for job, rows in parts.items():
        if not complete[rows].any():
            first, last = (place + data.ahead for place in rows.indices(len(complete))[:2])
            message = (
                f"Rows {first + 1} to {last} of `{table.path}` are to {job} on, but none has all "
                f"the targets, {list(data.target_names)}. Name other --targets, or cut the file "
                "with --footer N."
            )
            if job != "test":
                raise ValueError(message)
            warnings.warn(message, stacklevel=1)


def _check_learnable(table: Table, data: Data) -> None:
    rows, channels = data.inputs.shape
    if rows < MIN_ROWS:
        hint = "; time must run down the rows" if channels > rows else ""
        raise ValueError(
            f"`{table.path}` has {rows} rows of {channels}, and needs at least {MIN_ROWS} "
            f"rows{hint}."
        )
    if (data.inputs == data.inputs[0]).all():
        raise ValueError(
            f"Every row of the inputs in `{table.path}` is the same: there is nothing to forecast."
        )
