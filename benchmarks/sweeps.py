"""Time `sweep` beside two ReservoirPy loops, and as it grows. Prints Markdown.

All get the same weights and data, and must give the same scores. Each is measured in a fresh
process: ours with its construction and compilation, the peers' on weights that are handed to them.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import scipy.linalg
import threadpoolctl
from _harness import (
    at_least,
    clock,
    figure,
    isolated,
    peak_bytes,
    print_table,
    start_jax,
    watch_compilations,
)
from _problem import WASHOUT, noisy_lorenz
from scipy import sparse

GRID = {
    "spectral_radius": [0.5, 0.7, 0.9, 1.1],
    "leak": [0.25, 0.5, 0.75, 1.0],
    "input_scale": [0.1, 0.3, 0.6, 1.0],
}
PENALTIES = np.logspace(-5, 2, 8)


def make_problem(size: int, steps: int, seeds: int) -> tuple[np.ndarray, list[Any]]:
    """The series, and each seed's weights at a radius and an input scale of 1."""
    start_jax("float64")
    import jax

    import jaxrc

    keys = jax.random.split(jax.random.key(0), seeds)
    networks = [jaxrc.ESN(1, size, spectral_radius=1, input_scale=1, key=key) for key in keys]
    weights = [
        (sparse.csr_array(np.asarray(n.A.as_matrix())), np.asarray(n.B), np.asarray(n.bias))
        for n in networks
    ]
    return noisy_lorenz(steps + 1), weights


def sweeper(series: np.ndarray, size: int, dtype: str) -> Any:
    start_jax(dtype)
    import jax

    import jaxrc

    build = functools.partial(jaxrc.ESN, 1, size)
    options = {"penalties": PENALTIES, "washout": WASHOUT, "standardize": False}
    return lambda grid, seeds: jaxrc.sweep(
        build, grid, series[:-1], series[1:], key=jax.random.key(0), seeds=seeds, **options
    ).scores.reshape(-1, len(PENALTIES))


def ours(series: np.ndarray, size: int, seeds: int, dtype: str) -> tuple[Any, float, float]:
    run = functools.partial(sweeper(series, size, dtype), GRID, seeds)
    return *clock(run), clock(run)[1]


def peer_reservoir(point: Sequence[float], weights: Any) -> Any:
    from reservoirpy.nodes import Reservoir

    (radius, leak, scale), (A, B, bias) = point, weights
    # The faster of its two forms of matrix.
    W = radius * (A.toarray() if len(bias) <= 150 else A)
    return Reservoir(len(bias), W=W, Win=scale * B, bias=bias, lr=leak)


def nrmse(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean((predictions - targets) ** 2, axis=0)) / targets.std()


def usual_loop(series: np.ndarray, weights: list[Any], every: int) -> tuple[Any, float]:
    """One model for each point, seed and penalty. One in `every` runs, and the time is scaled."""
    from reservoirpy.nodes import Ridge

    warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
    split = (len(series) - 1) * 4 // 5
    members = list(itertools.product(itertools.product(*GRID.values()), weights, PENALTIES))

    def score(point: Sequence[float], own: Any, penalty: float) -> float:
        model = peer_reservoir(point, own) >> Ridge(ridge=penalty)
        model.fit(series[:split], series[1 : split + 1], warmup=WASHOUT)
        return nrmse(model.run(series[split:-1]), series[split + 1 :]).item()

    scores, seconds = clock(lambda: [score(*member) for member in members[::every]])
    return np.array(scores), seconds * len(members) / len(scores)


def score_path(series: np.ndarray, member: tuple[Sequence[float], Any]) -> np.ndarray:
    split = (len(series) - 1) * 4 // 5
    states = peer_reservoir(*member).run(series[:-1])
    x, y = states[WASHOUT:split], series[WASHOUT + 1 : split + 1]
    centred = x - x.mean(0)
    gram, right = centred.T @ centred, centred.T @ (y - y.mean())
    factors = (scipy.linalg.cho_factor(gram + p * np.eye(len(gram))) for p in PENALTIES)
    path = np.hstack([scipy.linalg.cho_solve(factor, right) for factor in factors])
    return nrmse((states[split:] - x.mean(0)) @ path + y.mean(), series[split + 1 :])


def best_loop(series: np.ndarray, weights: list[Any]) -> tuple[Any, float]:
    """A reservoir runs once, its Gram matrix serves all penalties, and each core has a process."""
    import reservoirpy.nodes  # noqa: F401  Imported before the clock starts, as jaxrc is.

    threadpoolctl.threadpool_limits(1)
    members = list(itertools.product(itertools.product(*GRID.values()), weights))

    def run() -> np.ndarray:
        with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("fork")) as pool:
            return np.array(list(pool.map(functools.partial(score_path, series), members)))

    return clock(run)


def speed_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for size in options.sizes:
        series, weights = isolated(make_problem, size, options.steps, options.seeds)
        some, usual = isolated(usual_loop, series, weights, options.every)
        expected, best = isolated(best_loop, series, weights)
        np.testing.assert_allclose(some, expected.ravel()[:: options.every], rtol=1e-5)
        for dtype, tolerance in (("float32", 2e-2), ("float64", 1e-5)):
            scores, first, second = isolated(ours, series, size, options.seeds, dtype)
            np.testing.assert_allclose(scores, expected, rtol=tolerance)
            times = first, second, usual, best, usual / first, best / first
            yield [
                str(size),
                dtype,
                *map(figure, times),
                f"{np.abs(scores / expected - 1).max():.1g}",
            ]


def grow(series: np.ndarray, size: int, counts: Sequence[int]) -> list[list[str]]:
    run, rows, events = sweeper(series, size, "float32"), [], watch_compilations()
    for count in counts:
        grid = {"spectral_radius": np.linspace(0.3, 1.1, count // 4)}
        events.clear()
        seconds = clock(functools.partial(run, grid, 4))[1]
        figures = seconds, count / seconds, peak_bytes() / 1e9
        rows.append([f"{count:,}", *map(figure, figures), str(len(events))])
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--sizes", type=at_least(10), nargs="+", default=[100, 500], help="neurons")
    add("--steps", type=at_least(3 * WASHOUT), default=5000, help="rows, a fifth to validate")
    add("--seeds", type=at_least(1), default=4, help="networks at each of the 64 points")
    add("--every", type=at_least(1), default=1, help="time one in so many of the usual loop's fits")
    add("--members", type=at_least(4), nargs="+", default=[1000, 1000, 10_000], help="in turn")
    add("--only", choices=["speed", "growth"], help="one table")
    options = parser.parse_args(argv)
    print(f"# Sweeps\n\n{isolated(start_jax, 'float32')}")
    if options.only != "growth":
        times = ["`sweep`, s", "Again, s", "Usual loop, s", "Best loop, s"]
        print_table(
            f"## 64 points, {options.seeds} seeds and 8 penalties, on {options.steps:,} steps",
            ["Neurons", "Precision", *times, "Over usual", "Over best", "Scores differ by"],
            speed_rows(options),
        )
    if options.only != "speed":
        series = isolated(make_problem, 10, options.steps, 1)[0]
        print_table(
            f"## Growth in one process, at {options.sizes[0]} neurons in float32",
            ["Members", "Seconds", "Members per second", "Peak, GB", "Compilations"],
            isolated(grow, series, options.sizes[0], options.members),
        )


if __name__ == "__main__":
    main()
