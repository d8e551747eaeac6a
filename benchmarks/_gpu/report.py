"""The results as Markdown."""

from collections.abc import Iterator, Sequence
from typing import Any

from _harness import figure, print_table

from .journal import Attempt, Row

_TITLES = {
    "agreement": "Agreement with the CPU",
    "sweep": "Sweeps",
    "fit": "Fit, predict and forecast",
    "forecast": "Forecasts of reduced models",
    "gradient": "Batched gradients",
    "choices": "Alternatives to the platform's settings",
}
_TIMED = ["Start, s", "First call, s", "Warm, s", "µs/step", "Times as long, cold / warm"]


def print_report(setting: dict[str, Any], attempts: dict[str, Attempt]) -> None:
    """A table for each group of jobs, with the contenders of a case together."""
    print(f"# {setting['device']}, JAX {setting['jax']}")
    if setting["rehearsal"]:
        print("\nA rehearsal at tiny sizes. Its figures say nothing about a GPU.")
    if (together := setting.get("together", 1)) > 1:
        print(f"\nUp to {together} jobs shared the machine, except during warm calls.")
    groups: dict[str, dict[str, list[Row]]] = {}
    for name, attempt in attempts.items():
        for row in attempt.rows:
            groups.setdefault(name.split("/")[0], {}).setdefault(row.case, []).append(row)
    for group, cases in groups.items():
        print_table(
            f"## {_TITLES[group]}{', rehearsed' * setting['rehearsal']} on {setting['device']}",
            ["Case", "Contender", *(_TIMED if group != "agreement" else []), "Difference"],
            (cells for rows in cases.values() for cells in _table_rows(rows)),
        )
    if set(groups) - {"agreement"}:
        print(
            "\nCold is the start of the process plus the first call. Ratios are to the first right "
            "answer of a case, and differences are from the CPU's answer."
        )


def _table_rows(rows: Sequence[Row]) -> Iterator[list[str]]:
    base = next((row for row in rows if row.right), rows[0])
    for row in rows:
        difference = f"{row.difference:.0e}" + ("" if row.right else " (wrong)")
        yield [row.case, row.contender, *_times(row, base), difference]


def _times(row: Row, base: Row) -> list[str]:
    if not (row.start and row.first and row.best and base.start and base.first and base.best):
        return []
    cold, warm = (row.start + row.first) / (base.start + base.first), row.best / base.best
    return [
        *map(figure, (row.start, row.first, row.best)),
        figure(row.best / row.steps * 1e6) if row.steps else "-",
        f"{figure(cold)} / {figure(warm)}" if row.right else "-",
    ]


def faults(attempts: dict[str, Attempt]) -> list[str]:
    """Each job that failed, and each wrong answer that has no excuse."""
    found = [f"{name}: {attempt.error}" for name, attempt in attempts.items() if attempt.error]
    return found + [
        f"{name}: {row.case} differs from the CPU's answer by {row.difference:.1e}"
        for name, attempt in attempts.items()
        for row in attempt.rows
        if not (row.right or row.excused)
    ]
