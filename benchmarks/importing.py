"""The time of `import jaxrc`, beside that of the three libraries that it is built on.

python benchmarks/importing.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from _harness import at_least, describe_cpu, figure, print_table

MOST = 1.3
IMPORTS = ["jax, equinox, optax", "jaxrc"]
SCRIPT = """from time import perf_counter, process_time
start = perf_counter(), process_time()
import {}
print(perf_counter() - start[0], process_time() - start[1])
"""


def measure(modules: str, cache: str) -> list[float]:
    """The seconds on the clock and on the CPU of one import in a new process."""
    # An installed package has its bytecode compiled, which a clone may lack.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", SCRIPT.format(modules)]
    return [float(word) for word in subprocess.check_output(command, env=environment).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--repeats", type=at_least(1), default=15)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as cache:
        measure(", ".join(IMPORTS), cache)
        pairs = [[measure(modules, cache) for modules in IMPORTS] for _ in range(repeats)]
    rows, ratios = [], []
    for kind, name in enumerate(["Clock", "CPU"]):
        base, ours = (statistics.median(pair[i][kind] for pair in pairs) for i in (0, 1))
        ratios.append(ours / base)
        rows.append([name, figure(base), figure(ours), figure(ratios[-1])])
    header = ["Time", *(f"`import {modules}`, s" for modules in IMPORTS), "Ratio"]
    print_table(f"{describe_cpu()}; medians of {repeats}, taken in turn", header, rows)
    if ratios[0] > MOST:
        raise SystemExit(f"The ratio is beyond {MOST}.")


if __name__ == "__main__":
    main()
