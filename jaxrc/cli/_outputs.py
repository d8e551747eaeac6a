"""The files that commands write, each checked before any work is done."""

import csv
import io
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._atomic import atomic_write, check_writable
from ._report import Report

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def check_outputs(options: Namespace) -> None:
    """Raise unless `--output` and `--plot` can be written without the loss of another file."""
    given = vars(options)
    taken = [given[name] for name in ("file", "model", "known") if given.get(name) is not None]
    outputs = {name: given[name] for name in ("output", "plot") if given.get(name) is not None}
    targets = {name: check_writable(path) for name, path in outputs.items()}
    for name, target in targets.items():
        if target.exists() and any(os.path.samefile(path, target) for path in taken):
            raise ValueError(f"--{name} {outputs[name]} is the input file; choose another path.")
    if len(set(targets.values())) < len(targets):
        raise ValueError(f"--output and --plot are both {outputs['plot']}; choose another path.")


def check_series_output(path: str | None, report: Report) -> None:
    if path is None:
        report.leave_output()
    elif Path(path).suffix.lower() not in (".csv", ".tsv", ".txt", ".npy"):
        raise ValueError(f"--output {path} must end in .csv, .tsv, .txt or .npy.")


def write_series(
    path: str | None, series: Any, names: Sequence[str], key: str, report: Report
) -> None:
    """To a file in the form that its name asks for, or else as CSV or within the JSON report."""
    series = np.asarray(series)
    report.write(output_names=list(names), output=path)
    if path is None:
        if report.as_json:
            report.write(**{key: series})
        else:
            # An unbuffered stream ignores a short write. Print's own line end then raises.
            print(_as_text(series, names, ".csv").removesuffix("\n"), flush=True)
        return
    with atomic_write(path) as file:
        if (suffix := Path(path).suffix.lower()) == ".npy":
            np.save(file, series)
        else:
            file.write(_as_text(series, names, suffix).encode())
    report.show("Saved", f"{len(series)} x {len(names)} to {path}")


def _as_text(series: np.ndarray, names: Sequence[str], suffix: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t", lineterminator="\n")
    if suffix != ".txt":
        writer.writerow("'" * name.lstrip(" ").startswith(_FORMULA) + name for name in names)
    writer.writerows(series.astype(str))
    return text.getvalue()
