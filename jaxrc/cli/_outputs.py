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
Labels = dict[str, tuple[str, list[Any]]]
"""Columns that tell which row is which: by their key in JSON, each one's name and cells."""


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
    path: str | None,
    series: Any,
    names: Sequence[str],
    key: str,
    report: Report,
    labels: Labels | None = None,
    bounds: Sequence[np.ndarray] = (),
) -> None:
    """To a file in the form that its name asks for, or else as CSV or within the JSON report.

    `labels` go first, where there is a header. A lower and an upper bound follow each channel.
    """
    series, labels = np.asarray(series), labels or {}
    report.write(output_names=list(names), output=path)
    if path is None and report.as_json:
        parts: Any = dict(zip((key, "lower", "upper"), (series, *bounds), strict=False))
        return report.write(**parts | {kind: cells for kind, (_, cells) in labels.items()})
    if bounds:
        series = np.stack([series, *bounds], axis=2).reshape(len(series), -1)
        names = [name + side for name in names for side in ("", " lower", " upper")]
    if path is None:
        # An unbuffered stream ignores a short write. Print's own line end then raises.
        return print(_as_text(series, names, labels, ".csv").removesuffix("\n"), flush=True)
    with atomic_write(path) as file:
        if (suffix := Path(path).suffix.lower()) == ".npy":
            np.save(file, series)
        else:
            file.write(_as_text(series, names, labels, suffix).encode())
    report.show("Saved", f"{len(series)} x {len(names)} to {path}")


def _as_text(series: np.ndarray, names: Sequence[str], labels: Labels, suffix: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t", lineterminator="\n")
    first = [] if suffix == ".txt" else list(labels.values())
    if suffix != ".txt":
        writer.writerow(map(_as_cell, [*(name for name, _ in first), *names]))
    columns = [*(map(_as_cell, cells) for _, cells in first), *series.astype(str).T]
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def _as_cell(value: Any) -> Any:
    """Text stays text in a spreadsheet."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA) else value
    )
