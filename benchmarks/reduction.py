"""Reduce large networks, beside small ones that are trained from random weights. Prints Markdown.

Each reduction runs in a fresh process, so its time includes compilation. With `--search`, it
finds the smallest sizes that keep the full model's accuracy. The task `readme` is `jaxrc fit`.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from _harness import describe_cpu, isolated, print_table, repeat, spread, start_jax
from _tasks import SANTA_FE, in_16_bits, object_kilobytes, stays_in_range, valid_times

WASHOUT, STARTS, HORIZON = 200, 20, 1200
# The Lorenz series is sampled every 0.02, and its largest Lyapunov exponent is 0.9056.
LYAPUNOV_STEP = 0.02 * 0.9056


class Task(NamedTuple):
    settings: tuple[float, float, float, float]
    """The spectral radius, the leak, and the scales of the input and the bias."""
    penalty: float
    sizes: tuple[int, int]
    dtype: str = "float64"
    size: int = 1000
    rows: int = 8000
    horizon: int | None = None


TASKS = {
    "santa-fe": Task((0.8, 1.0, 0.5, 0.5), 1e-4, (8, 24), "float32"),
    "narma": Task((0.9, 1.0, 0.03, 0.1), 1e-9, (16, 28)),
    "mackey-glass": Task((0.95, 0.5, 0.3, 0.5), 1e-9, (32, 96)),
    "lorenz": Task((0.4, 1.0, 0.3, 1.0), 1e-12, (50, 150), size=500, rows=10_000, horizon=HORIZON),
}


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """NARMA-10, the laser or Lorenz one step ahead, or Mackey-Glass twenty ahead."""
    from jaxrc import datasets

    rows = TASKS[name].rows
    if name == "lorenz":
        series = np.asarray(datasets.lorenz(rows + STARTS * HORIZON + 1))
        return series[:-1], series[1:]
    if name == "narma":
        inputs, targets = datasets.narma(10_000)
        return np.asarray(inputs), np.asarray(targets)
    if name == "santa-fe":
        series, ahead = np.loadtxt(SANTA_FE)[:, None], 1
    else:
        series, ahead = np.asarray(datasets.mackey_glass(10_020)), 20
    series = (series - series[:rows].mean()) / series[:rows].std()
    return series[:-ahead], series[ahead:]


def measure(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    """Test NRMSEs, or for a forecaster mean valid times in Lyapunov times, and what else counts."""
    start_jax((task := TASKS[name]).dtype)
    import jax
    from _rivals import Rivals

    import jaxrc

    inputs, targets = load(name)
    training, keys = (
        (inputs[: task.rows], targets[: task.rows]),
        jax.random.split(jax.random.key(seed)),
    )

    def test(model: Any) -> float:
        if task.horizon is None:
            return float(jaxrc.metrics.nrmse(model(inputs)[task.rows :], targets[task.rows :]))
        starts, loop = (
            task.rows + HORIZON * np.arange(STARTS),
            {"horizon": HORIZON, "dt": LYAPUNOV_STEP},
        )
        return float(np.mean(valid_times(model, inputs, targets, starts, washout=WASHOUT, **loop)))

    def loop_time(model: Any) -> float:
        return repeat(lambda: jaxrc.forecast(model, inputs[:WASHOUT], 200_000), 3, 1)[1].best

    # The table shows the losses that a missed tolerance or a runaway would warn of.
    warnings.simplefilter("ignore")
    names = "spectral_radius", "leak", "input_scale", "bias_scale"
    network = jaxrc.ESN(
        inputs.shape[1], task.size, key=keys[0], **dict(zip(names, task.settings, strict=True))
    )
    full = jaxrc.fit(network, *training, readout=jaxrc.Ridge(task.penalty), washout=WASHOUT)
    states, neurons = (None, None) if options.search else options.sizes or task.sizes
    tolerance = (
        0.1
        if task.horizon
        else float(jaxrc.metrics.nrmse(full(training[0])[WASHOUT:], training[1][WASHOUT:])) / 10
    )
    settings = {
        "states": states,
        "neurons": neurons,
        "horizon": task.horizon,
        "tolerance": tolerance,
    }
    began = time.perf_counter()
    small: Any = jaxrc.reduce(full, *training, washout=WASHOUT, key=keys[1], **settings).model
    seconds = time.perf_counter() - began

    row = {"Full": test(full), "Reduced": test(small), "Ratio": test(small) / test(full)}
    row |= {"States": small.state_size, "Neurons": small.reservoir.size, "Seconds": seconds}
    row["In 16 bits, ratio"] = test(in_16_bits(small)) / test(small)
    row["The full model in 16 bits, ratio"] = test(in_16_bits(full)) / test(full)
    row["In range at rest"] = stays_in_range(small, training[1])
    row["C object, KB"] = object_kilobytes(small, options.cc)
    if name == "santa-fe":
        row["Closed loop, times faster"] = loop_time(full) / loop_time(small)
    if seed in options.keys[: options.rivals]:
        rivals = Rivals(full, *training, WASHOUT)
        sizes = rivals.sizes(small.state_size, small.reservoir.size)
        row["From random weights"] = test(rivals.from_random(*sizes, seconds, seed))
        if options.sysid:
            model, row["jax-sysid's seconds"] = rivals.by_sysid(*sizes, options.sysid, seed)
            row["jax-sysid"] = test(model)
    return row


def front_door(seed: int) -> dict[str, float]:
    """The README's command, with no compiled programs on disk."""
    command = [Path(sys.executable).with_name("jaxrc"), "fit", "--json", "--no-cache"]
    began = time.perf_counter()
    done = subprocess.run([*command, "--seed", str(seed)], capture_output=True, check=True)
    seconds, report = time.perf_counter() - began, json.loads(done.stdout)
    linear, full, small = (report[name] for name in ("linear", "full", "reduced"))
    row = {"Linear": linear["test_nrmse"], "Full": full["test_nrmse"]}
    row |= {"Reduced": small["test_nrmse"], "Ratio": small["test_nrmse"] / full["test_nrmse"]}
    return row | {"States": small["states"], "Neurons": small["neurons"], "Seconds": seconds}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=[*TASKS, "readme"], default=[*TASKS, "readme"])
    add("--keys", nargs="+", type=int, default=list(range(5)))
    add("--sizes", nargs=2, type=int, metavar=("STATES", "NEURONS"), help="in place of each task's")
    add("--search", action="store_true", help="find the sizes, at a tolerance of a tenth")
    add("--rivals", type=int, help="for how many keys to train the rivals (default: all)")
    add("--cc", default="cc -O2", help="the C compiler, with its flags")
    add("--sysid", metavar="PYTHON", help="one that has jax-sysid")
    options = parser.parse_args(argv)
    print(f"# Reduction\n\n{describe_cpu()}. Medians and ranges over the keys {options.keys}.")
    for name in options.tasks:
        if name == "santa-fe" and not SANTA_FE.exists():
            print(f"\nSkipping Santa Fe: {SANTA_FE} does not exist.")
            continue
        rows = [
            front_door(seed) if name == "readme" else isolated(measure, name, seed, options)
            for seed in options.keys
        ]
        cells = (
            [column, spread([row[column] for row in rows if column in row])] for column in rows[0]
        )
        print_table(f"## {name}", ["Figure", "Value"], cells)


if __name__ == "__main__":
    main()
