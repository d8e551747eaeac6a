"""Opening a saved model, and measuring one for a report."""

import contextlib
import timeit
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from .._checks import as_series, needs_float64
from .._programs import program
from ..auto import Forecaster
from ..core import (
    AbstractSystem,
    Dataset,
    as_inputs,
    drive,
    run_outputs,
    sizes,
    system_dtype,
    traits,
    warn_if_nonfinite,
)
from ..families import ESN, check_fitted
from ..metrics import nrmse
from ..storage import load
from ..training import Classifier
from ._columns import as_header
from ._data import Data, Series
from ._report import Report

# Rows times weights that a sequential run covers in about the time that lanes take to compile.
_SHORT_RUN = 2**29


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    """What the file holds, with float64 switched on if that needs it."""
    with jax.enable_x64(True):
        saved = load(path)
    wide = needs_float64(saved)
    with jax.enable_x64(True) if wide else contextlib.nullcontext():
        yield saved if wide else load(path)


def as_system(saved: Any, path: str) -> AbstractSystem:
    """`saved`, if it is one working system."""
    if isinstance(saved, Classifier):
        raise ValueError(f"`{path}` holds a classifier, which only `predict` and `info` take.")
    if isinstance(saved, Forecaster):
        raise ValueError(
            f"`{path}` was fitted with --horizon, and only `forecast` and `info` take such a model."
        )
    if shape := traits(saved).stack_shape:
        raise ValueError(f"`{path}` holds a stack of models of shape {shape}; save one member.")
    check_fitted(saved, path)
    return saved


def output_names(model: AbstractSystem, data: Data) -> tuple[str, ...]:
    usual = tuple(f"output {place + 1}" for place in range(model.output_size))
    return as_header(getattr(model, "output_names", None) or data.target_names or usual)


def neurons(model: AbstractSystem) -> int | None:
    """How many activations a step evaluates, if the model is an echo state network."""
    reservoir = getattr(model, "reservoir", model)
    return reservoir.size if isinstance(reservoir, ESN) else None


def outputs_of(model: AbstractSystem, inputs: Series) -> Series:
    """`model(inputs)` on the host. Short runs are sequential, so one program serves them all."""
    if len(inputs) * sizes(model).weights > _SHORT_RUN:
        return np.asarray(model(inputs))
    outputs = run_outputs(model, Dataset(as_inputs(model, inputs)), cut=False)[1]
    warn_if_nonfinite(outputs)
    return outputs


def error_of(predicted: Any, targets: Series) -> float:
    """NRMSE, or NaN if no row has all its targets."""
    scored = not np.isnan(targets).any(axis=1).all()
    return float(nrmse(predicted, targets)) if scored else np.nan


def show_data(report: Report, path: str, data: Data) -> None:
    """Which columns are used, and for what."""
    rows, names = len(data.inputs), (data.input_names, data.target_names)
    facts = {"input_names": names[0], "target_names": names[1], "columns": data.columns}
    report.show("Series", f"{path}, {rows} x {len(data.columns)}", file=path, rows=rows, **facts)
    show_columns(report, data)


def show_columns(report: Report, data: Data) -> None:
    """The times, and each column's role, range and gaps."""
    roles = {"input": data.input_names, "target": data.target_names}
    report.show_columns(data.time_text, data.columns if data.named else [], roles)


def compare(
    report: Report, inputs: Series, measure: str, **models: tuple[AbstractSystem, Any]
) -> None:
    """A table of the models' sizes and speeds, with the figure that `measure` names."""
    width = len(measure) + 2
    lines = [f"\n{'Model':<10}{'States':>6}{'Neurons':>9}{measure:>{width}}{'Time per step':>15}"]
    facts = {}
    for name, (model, error) in models.items():
        states, size, seconds = model.state_size, neurons(model), _seconds_per_step(model, inputs)
        figures = f"{float(error):>{width}.4g}{1e6 * seconds:>12.2f} us"
        lines.append(f"{name:<10}{states:>6}{size or '-':>9}{figures}")
        facts[name] = {"states": states, "neurons": size, "seconds_per_step": seconds}
        facts[name][measure.lower().replace(" ", "_")] = float(error)
    report.write("\n".join(lines), **facts)


def _seconds_per_step(model: AbstractSystem, inputs: Series) -> float:
    """Steps taken one after another, as in live use; the best of several runs, once compiled."""
    series = as_series("inputs", np.resize(inputs, (5000, inputs.shape[1])), system_dtype(model))
    run, state = program(drive), model.init_state()
    times = timeit.repeat(
        lambda: jax.block_until_ready(run(model, state, series, cut=False)), number=1
    )
    return min(times) / len(series)
