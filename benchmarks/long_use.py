"""Whether memory and compilations level off, over many models with changing hyperparameters.

python benchmarks/long_use.py
python benchmarks/long_use.py --only reduction gradients --rounds 100
"""

import argparse
import gc

import numpy as np
from _harness import (
    at_least,
    describe_cpu,
    isolated,
    peak_bytes,
    print_table,
    start_jax,
    watch_compilations,
)

QUICK = ["network", "sizes", "families", "readouts", "classifier", "sweep", "files"]
SLOW = ["reduction", "gradients"]
MOST_GROWTH = 1.05


def measure(name: str, rounds: int, size: int) -> list[tuple[int, int, int, int]]:
    """Compilations so far, live programs, live arrays and peak bytes, after each fifth."""
    start_jax("float32")
    import jax
    from _rounds import ROUNDS
    from jax.extend.backend import get_backend

    compiled, rng, marks = watch_compilations(), np.random.default_rng(0), []
    for fifth in np.array_split(range(rounds), 5):
        for _ in fifth:
            jax.block_until_ready(ROUNDS[name](rng, size))
        gc.collect()
        live = get_backend().live_executables(), jax.live_arrays()
        marks.append((len(compiled), *map(len, live), peak_bytes()))
        del live
    return marks


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--rounds", type=at_least(5), default=500)
    parser.add_argument("--size", type=at_least(10), default=50, help="neurons; an even number")
    parser.add_argument("--only", nargs="+", choices=QUICK + SLOW, default=QUICK)
    arguments, growing = parser.parse_args(), []

    def row(name: str) -> list[str]:
        marks = isolated(measure, name, arguments.rounds, arguments.size)
        compilations, programs, arrays, peak = zip(*marks, strict=True)
        if programs[4] > programs[2] or arrays[4] > arrays[2] or peak[4] > MOST_GROWTH * peak[2]:
            growing.append(name)
        columns = compilations, programs, arrays, [round(size / 1e6) for size in peak]
        return [f"`{name}`", *(", ".join(map(str, column[::2])) for column in columns)]

    after = ", ".join(str(part[-1] + 1) for part in np.array_split(range(arguments.rounds), 5)[::2])
    title = f"{describe_cpu()}, float32, {arguments.size} neurons; after {after} rounds"
    header = ["Round", "Compilations", "Programs held", "Arrays held", "Peak memory, MB"]
    print_table(title, header, map(row, arguments.only))
    if growing:
        raise SystemExit(f"Still growing: {', '.join(growing)}.")


if __name__ == "__main__":
    main()
