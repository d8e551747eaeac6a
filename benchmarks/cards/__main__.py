"""Compile the main calls for GPUs that are not there, and hold each to its limits. Prints Markdown.

Run it by `.ci/gpu`, which makes the environment that it needs. Nothing is run on a GPU, so no
figure here is a speed.
"""

import argparse
import importlib.metadata
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from _calls import CALLS
from _cards import CARDS
from _harness import isolated, print_table
from _report import HEADER, Report, report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    arguments = parser.parse_args()
    # The compilers tell of spilled registers only in their logs.
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="0", MOSAIC_GPU_DUMP_PTXAS="1")

    def reports(name: str) -> list[Report]:
        try:
            return isolated(report, name, arguments.cards)
        except BrokenProcessPool:
            return [Report([CALLS[name].title, "", "aborted"], [f"{name}: the compiler aborted"])]

    faults = []

    def row(found: Report) -> list[str]:
        faults.extend(found.faults)
        return found.cells + [""] * (len(HEADER) - len(found.cells))

    with ThreadPoolExecutor(2) as pool:
        rows = (row(found) for group in pool.map(reports, arguments.calls) for found in group)
        print_table(f"Compiled by JAX {importlib.metadata.version('jax')}", HEADER, rows)
    print("".join(f"\nOver a limit: {fault}" for fault in faults))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
