"""Reduce large networks, to given sizes and by search, and print medians and ranges.

python benchmarks/reduction.py
python benchmarks/reduction.py --tasks narma --modes given --keys 0
python benchmarks/reduction.py --modes precise closed --keys 0 1 2
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from _tasks import SANTA_FE

import jaxrc
from jaxrc.core import drive
from jaxrc.metrics import nrmse, valid_time

TRAIN, VALIDATE, WASHOUT = 8000, 6400, 200
STATES, NEURONS = 32, 96
PRECISE_SIZES, CLOSED_SIZES = ((32, 96), (64, 200)), ((50, 150), (None, None))
# The Lorenz series is sampled every 0.02, and its largest Lyapunov exponent is 0.9056.
LORENZ_TRAIN, HORIZON, STARTS, LYAPUNOV_STEP = 10_000, 1200, 20, 0.02 * 0.9056

Sizes = tuple[int | None, int | None]


class Settings(NamedTuple):
    spectral_radius: float
    leak: float
    input_scale: float
    bias_scale: float
    penalty: float


class Task(NamedTuple):
    settings: Settings
    float64: bool
    modes: tuple[str, ...]


TASKS = {
    "santa-fe": Task(Settings(0.8, 1.0, 0.5, 0.5, 1e-4), False, ("given", "searched")),
    "narma": Task(Settings(0.9, 1.0, 0.03, 0.1, 1e-9), True, ("given", "searched")),
    "mackey-glass": Task(Settings(0.95, 0.5, 0.3, 0.5, 1e-9), True, ("searched", "precise")),
    "lorenz": Task(Settings(0.4, 1.0, 0.3, 1.0, 1e-12), True, ("closed",)),
}


def load(task: str, santa_fe: Path) -> tuple[np.ndarray, np.ndarray]:
    """NARMA-10, the laser or Lorenz one step ahead, or Mackey-Glass twenty ahead."""
    if task == "lorenz":
        series = np.asarray(jaxrc.datasets.lorenz(LORENZ_TRAIN + STARTS * HORIZON + 1))
        return series[:-1], series[1:]
    if task == "narma":
        inputs, targets = jaxrc.datasets.narma(10_000)
        return np.asarray(inputs), np.asarray(targets)
    if task == "santa-fe":
        series, ahead = np.loadtxt(santa_fe)[:, None], 1
    else:
        series, ahead = np.asarray(jaxrc.datasets.mackey_glass(10_020)), 20
    series = (series - series[:TRAIN].mean()) / series[:TRAIN].std()
    return series[:-ahead], series[ahead:]


def train(
    size: int, settings: Settings, key: jax.Array, inputs: np.ndarray, targets: np.ndarray
) -> jaxrc.Model:
    options = settings._asdict()
    readout = jaxrc.Ridge(options.pop("penalty"))
    reservoir = jaxrc.ESN(inputs.shape[1], size, key=key, **options)
    return jaxrc.fit(reservoir, inputs, targets, readout=readout, washout=WASHOUT)


def error_from(
    row: int, model: jaxrc.AbstractSystem, inputs: np.ndarray, targets: np.ndarray
) -> jax.Array:
    return nrmse(model(inputs)[row:], targets[row:])


@jax.jit
def validation_error(
    settings: Settings, key: jax.Array, inputs: np.ndarray, targets: np.ndarray
) -> jax.Array:
    model = train(NEURONS, settings, key, inputs[:VALIDATE], targets[:VALIDATE])
    return error_from(VALIDATE, model, inputs[:TRAIN], targets[:TRAIN])


def fresh_error(seed: int, trials: int, inputs: np.ndarray, targets: np.ndarray) -> float:
    """The test error of the small network, among random ones, that is best on validation rows."""
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        draws = [
            (
                Settings(
                    spectral_radius=rng.uniform(0.3, 1.3),
                    leak=min(1.0, rng.uniform(0.4, 1.4)),
                    input_scale=10 ** rng.uniform(-2, 0.3),
                    bias_scale=10 ** rng.uniform(-1.5, 0.2),
                    penalty=10 ** rng.uniform(-10, -2),
                ),
                key,
            )
            for key in jax.random.split(jax.random.key(seed), trials)
        ]
        best = np.nanargmin([validation_error(*draw, inputs, targets) for draw in draws])
        model = train(NEURONS, *draws[best], inputs[:TRAIN], targets[:TRAIN])
        return float(error_from(TRAIN, model, inputs, targets))


@eqx.filter_jit
def run_in_sequence(model: jaxrc.AbstractSystem, inputs: jax.Array) -> jax.Array:
    return drive(model, model.init_state(), inputs, cut=False)[1]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def step_time(model: jaxrc.AbstractSystem, inputs: np.ndarray) -> float:
    """Microseconds per step, one step after another, at best of several warm runs."""
    series = jax.numpy.asarray(inputs)
    return (
        1e6 * min(seconds(lambda: run_in_sequence(model, series)) for _ in range(8)) / len(inputs)
    )


def shrink(
    full: jaxrc.Model, inputs: np.ndarray, targets: np.ndarray, sizes: Sizes, **options: Any
) -> tuple[jaxrc.Model, float]:
    """The reduced model, and the seconds that it took."""
    start = time.perf_counter()
    with warnings.catch_warnings():
        # The tables report the losses that a missed tolerance would warn of.
        warnings.filterwarnings("ignore", "With .* the (error|valid time) is|No smaller model")
        reduction = jaxrc.reduce(
            full, inputs, targets, states=sizes[0], neurons=sizes[1], washout=WASHOUT, **options
        )
    return reduction.model, time.perf_counter() - start


def measure_precise(
    task: Task, sizes: Sizes, seed: int, inputs: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    """Test errors at given sizes, for a task whose error is tiny."""
    weights_key, reduction_key = jax.random.split(jax.random.key(seed))
    training = inputs[:TRAIN], targets[:TRAIN]
    full = train(1000, task.settings, weights_key, *training)
    small, elapsed = shrink(full, *training, sizes, key=reduction_key)
    before, after = (float(error_from(TRAIN, m, inputs, targets)) for m in (full, small))
    return {"full NRMSE": before, "reduced NRMSE": after, "seconds": elapsed}


def mean_valid_time(model: jaxrc.Model, inputs: np.ndarray, targets: np.ndarray) -> float:
    """In Lyapunov times, over forecasts that follow the training rows and do not overlap."""
    times = []
    for start in LORENZ_TRAIN + HORIZON * np.arange(STARTS):
        predicted = jaxrc.forecast(model, inputs[start - WASHOUT : start + 1], HORIZON)
        times.append(valid_time(predicted, targets[start : start + HORIZON], dt=LYAPUNOV_STEP))
    return float(np.mean(times))


def measure_closed(
    task: Task, sizes: Sizes, seed: int, inputs: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    """Valid times of a forecaster of 500 neurons that may lose a tenth."""
    weights_key, reduction_key = jax.random.split(jax.random.key(seed))
    training = inputs[:LORENZ_TRAIN], targets[:LORENZ_TRAIN]
    full = train(500, task.settings, weights_key, *training)
    options = {"horizon": HORIZON, "tolerance": 0.1, "key": reduction_key}
    small, elapsed = shrink(full, *training, sizes, **options)
    before, after = (mean_valid_time(model, inputs, targets) for model in (full, small))
    row = {"full valid time": before, "reduced valid time": after, "ratio": after / before}
    return row | {"states": small.state_size, "neurons": small.reservoir.size, "seconds": elapsed}


def measure(
    task: Task, mode: str, seed: int, trials: int, inputs: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    """One row of a table, for one key."""
    weights_key, reduction_key = jax.random.split(jax.random.key(seed))
    training = inputs[:TRAIN], targets[:TRAIN]
    full = train(1000, task.settings, weights_key, *training)
    full_error = float(error_from(TRAIN, full, inputs, targets))
    tolerance = full_error / 10
    sizes = (STATES, NEURONS) if mode == "given" else (None, None)
    small, elapsed = shrink(full, *training, sizes, tolerance=tolerance, key=reduction_key)
    error = float(error_from(TRAIN, small, inputs, targets))
    row = {"full NRMSE": full_error, "reduced NRMSE": error}
    if mode == "given":
        row["ratio"] = error / full_error
        row["fresh NRMSE"] = fresh_error(seed, trials, inputs, targets)
    else:
        row["rise / tolerance"] = (error - full_error) / tolerance
        row["states"], row["neurons"] = small.state_size, small.reservoir.size
    slow, fast = step_time(full, inputs), step_time(small, inputs)
    return row | {"full µs": slow, "reduced µs": fast, "speed-up": slow / fast, "seconds": elapsed}


def print_table(title: str, results: dict[str, list[dict[str, float]]]) -> None:
    columns = list(next(iter(results.values()))[0])
    print(f"\n{title}\n\n| task | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name, rows in results.items():
        spreads = (np.quantile([row[column] for row in rows], [0.5, 0, 1]) for column in columns)
        cells = ("{:.4g} ({:.3g} to {:.3g})".format(*spread) for spread in spreads)
        print(f"| {name} | {' | '.join(cells)} |")


def measure_all(
    name: str, mode: str, seed: int, trials: int, data: tuple[np.ndarray, np.ndarray]
) -> Iterator[tuple[str, dict[str, float]]]:
    """The labelled rows of one task in one mode, for one key."""
    if mode in ("given", "searched"):
        yield name, measure(TASKS[name], mode, seed, trials, *data)
        return
    for sizes in PRECISE_SIZES if mode == "precise" else CLOSED_SIZES:
        row = (measure_precise if mode == "precise" else measure_closed)(
            TASKS[name], sizes, seed, *data
        )
        yield f"{name}, {sizes if sizes[0] else 'searched'}", row


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--santa-fe", type=Path, default=SANTA_FE, help="the laser series")
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    modes = ["given", "searched", "precise", "closed"]
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--keys", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--trials", type=int, default=200, help="random tries for a fresh network")
    options = parser.parse_args()
    device = jax.devices()[0]
    print(f"Device: {device.platform} ({device.device_kind}), JAX {jax.__version__}")
    if "santa-fe" in options.tasks and not options.santa_fe.exists():
        print(f"Skipping Santa Fe: {options.santa_fe} does not exist; give its path as --santa-fe.")
        options.tasks = [name for name in options.tasks if name != "santa-fe"]

    tables: dict[str, dict[str, list[dict[str, float]]]] = {}
    for mode in options.modes:
        for name in options.tasks:
            if mode not in TASKS[name].modes:
                continue
            with jax.enable_x64(TASKS[name].float64):
                data = load(name, options.santa_fe)
                for seed in options.keys:
                    for label, row in measure_all(name, mode, seed, options.trials, data):
                        tables.setdefault(mode, {}).setdefault(label, []).append(row)
                        cells = ", ".join(f"{column} {value:.4g}" for column, value in row.items())
                        print(f"{label}, {mode}, key {seed}: {cells}", flush=True)
    titles = {
        "given": f"Sizes given: {STATES} states and {NEURONS} neurons",
        "searched": "Sizes searched, with a tolerance of a tenth of the full model's error",
        "precise": "States and neurons given, where the full model's error is tiny",
        "closed": "Forecasters judged by valid time, with a tolerance of a tenth",
    }
    for mode, results in tables.items():
        print_table(f"{titles[mode]}; medians and ranges of {len(options.keys)} keys", results)


if __name__ == "__main__":
    main()
