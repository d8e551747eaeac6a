"""`tune` beside the best of many random trials, at the same size. Prints Markdown.

Both choose on the last fifth of the training rows, refit on all of them, and are then tested on
later rows. Each `tune` runs in a fresh process, so its time includes compilation.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from _harness import at_least, clock, figure, isolated, print_table, spread, start_jax
from _tasks import DATA, SANTA_FE, valid_times

TASKS = ["santa-fe", "narma", "mackey-glass", "lorenz"]
SHORT_TASKS = [f"{name} with noise" for name in ("NARMA-10", "Mackey-Glass", "Wiener system")]
SHORT_TASKS += ["Autoregression", "White noise", "Airline"]
AIRLINE = DATA / "airline/Airline.csv"
TRAIN, WASHOUT = 8000, 200
# The Lorenz series is sampled every 0.02, and its largest Lyapunov exponent is 0.9056.
HORIZON, STARTS, LYAPUNOV_STEP = 1000, 20, 0.02 * 0.9056


def load(task: str, santa_fe: Path) -> tuple[np.ndarray, np.ndarray]:
    """NARMA-10, the laser or Lorenz one step ahead, or Mackey-Glass twenty ahead."""
    start_jax("float64")
    import jaxrc

    if task == "narma":
        return tuple(map(np.asarray, jaxrc.datasets.narma(10_000)))
    if task == "mackey-glass":
        series = np.asarray(jaxrc.datasets.mackey_glass(10_020))
        return series[:-20], series[20:]
    if task == "lorenz":
        series = np.asarray(jaxrc.datasets.lorenz(TRAIN + STARTS * HORIZON + 1))
    else:
        series = np.loadtxt(santa_fe)[:, None]
    return series[:-1], series[1:]


def judging(task: str) -> dict[str, Any]:
    return {"washout": WASHOUT} | ({"score": "valid_time"} if task == "lorenz" else {})


def test(task: str, model: Any, inputs: np.ndarray, targets: np.ndarray) -> float:
    """The NRMSE, or for Lorenz the mean valid time of forecasts that do not overlap."""
    import jaxrc

    if task != "lorenz":
        return float(jaxrc.metrics.nrmse(model(inputs)[TRAIN:], targets[TRAIN:]))
    starts = TRAIN + HORIZON * np.arange(STARTS)
    options = {"washout": WASHOUT, "horizon": HORIZON, "dt": LYAPUNOV_STEP}
    times = valid_times(model, inputs, targets, starts, **options)
    return float(np.mean(times))


def tuned(task: str, data: Any, size: int, seed: int, dtype: str) -> tuple[float, float]:
    start_jax(dtype)
    warnings.filterwarnings("ignore", "float32 cannot resolve")
    import jax

    import jaxrc

    training, key = [a[:TRAIN] for a in data], jax.random.key(seed)
    model, seconds = clock(lambda: jaxrc.tune(*training, size=size, key=key, **judging(task)))
    return test(task, model, *data), seconds


def random_best(task: str, data: Any, size: int, seed: int, dtype: str, trials: int) -> float:
    """Each trial has a network, settings and a penalty of its own."""
    start_jax(dtype)
    warnings.filterwarnings("ignore", "float32 cannot resolve")
    import jax

    import jaxrc

    rng = np.random.default_rng(seed)
    penalties = 10 ** rng.uniform(*((-12, -2) if dtype == "float64" else (-7, 0)), trials)
    points = [
        {
            "draw": float(draw),
            "spectral_radius": rng.uniform(0.3, 1.3),
            "leak": min(1.0, rng.uniform(0.2, 1.4)),
            "input_scale": 10 ** rng.uniform(-2, 0.3),
            "bias_scale": 10 ** rng.uniform(-1.5, 0.2),
        }
        for draw in range(trials)
    ]

    def build(key: Any, draw: Any, **settings: Any) -> Any:
        own = jax.random.fold_in(key, jax.numpy.int32(draw))
        return jaxrc.ESN(data[0].shape[1], size, key=own, **settings)

    training, key = [a[:TRAIN] for a in data], jax.random.key(seed)
    results = [
        jaxrc.sweep(build, [point], *training, key=key, penalties=[penalty], **judging(task))
        for point, penalty in zip(points, penalties, strict=True)
    ]
    return test(task, min(results, key=lambda result: result.scores.item()).model, *data)


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    def cell(values: Any) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(*np.quantile(values, [0.5, 0, 1]))

    for task in options.tasks:
        data = isolated(load, task, options.santa_fe)
        calls = [(task, data, options.size, seed, options.dtype) for seed in options.keys]
        ours, seconds = np.transpose([isolated(tuned, *call) for call in calls])
        theirs = np.array([isolated(random_best, *call, options.trials) for call in calls])
        wins = np.sum(ours >= theirs if task == "lorenz" else ours <= theirs)
        yield [task, cell(ours), cell(theirs), f"{wins} of {len(ours)}", figure(seconds.max())]


def short_task(task: str, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Inputs, targets, and how many rows train. The airline's test rows are its years 9 and 10."""
    from scipy.signal import lfilter

    import jaxrc

    noise = np.random.default_rng(100 + seed).normal(size=(3, 2301, 1))
    if task == "NARMA-10 with noise":
        inputs, targets = (np.asarray(a)[-2301:] for a in jaxrc.datasets.narma(2301 + 300 * seed))
        return inputs, targets + 0.3 * targets.std() * noise[0], 300
    if task == "Wiener system with noise":
        clean = np.tanh(lfilter([0.5], [1, -0.8], noise[1], axis=0))
        return np.hstack(noise[1:]), clean + 0.5 * noise[0], 200
    if task == "Airline":
        series = np.loadtxt(AIRLINE, delimiter=",", skiprows=1, usecols=[1], ndmin=2)[:120]
        return series[:-1], series[1:], 95
    chaos = np.asarray(jaxrc.datasets.mackey_glass(2301, dt=6.0))
    series = {
        "Mackey-Glass with noise": chaos + 0.2 * chaos.std() * noise[0],
        "Autoregression": lfilter([1], [1, -0.6, 0.3], noise[0], axis=0),
        "White noise": noise[0],
    }[task]
    return series[:-1], series[1:], 300


def short_errors(task: str, seeds: list[int]) -> np.ndarray:
    """Test NRMSEs of `tune`, of the same search on the last fifth alone, and of ridge on lags."""
    start_jax("float32")
    warnings.simplefilter("ignore")
    import jax

    import jaxrc
    from jaxrc.search import Search, linear_baseline

    def errors(seed: int) -> list[float]:
        (inputs, targets, rows), key = short_task(task, seed), jax.random.key(seed)
        training = inputs[:rows], targets[:rows]
        best = (search := Search(*training, 100, None)).run(key, 256)
        network, readout = search.build(key=best.key, **best.settings), jaxrc.Ridge(best.penalty)
        models = (
            jaxrc.tune(*training, size=100, key=key),
            jaxrc.fit(network, *training, readout=readout, washout=search.washout),
            linear_baseline(*training),
        )
        return [float(jaxrc.metrics.nrmse(m(inputs)[rows:], targets[rows:])) for m in models]

    return np.transpose([errors(seed) for seed in seeds])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--santa-fe", type=Path, default=SANTA_FE, help="the laser series")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS, help="Lorenz runs in closed loop")
    add("--size", type=at_least(1), default=300, help="neurons")
    add("--keys", type=at_least(0), nargs="+", default=[0, 1, 2], help="one run for each")
    add("--trials", type=at_least(1), default=200, help="of the random search")
    add("--dtype", choices=["float32", "float64"], default="float64", help="of both")
    add("--short", action="store_true", help="100 neurons on a few hundred rows, in float32")
    options = parser.parse_args(argv)
    if options.short:
        tasks = [task for task in SHORT_TASKS if task != "Airline" or AIRLINE.exists()]
        header = ["Task", "`tune`", "On the last fifth alone", "Ridge on lags"]
        found = ([task, *map(spread, isolated(short_errors, task, options.keys))] for task in tasks)
        return print_table("## Test NRMSE after a few hundred rows", header, found)
    if "santa-fe" in options.tasks and not options.santa_fe.exists():
        parser.error(f"{options.santa_fe} does not exist; give its path as --santa-fe")
    print_table(
        f"## {options.size} neurons in {options.dtype}, on {isolated(start_jax, options.dtype)}",
        ["Task", "`tune`", f"Best of {options.trials}", "No worse in", "Longest `tune`, s"],
        rows(options),
    )


if __name__ == "__main__":
    main()
