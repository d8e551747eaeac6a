"""jaxrc in a user's own loop, beside ReservoirPy's NumPy back end. Prints Markdown.

Each job runs in a fresh process, on the same weights and data. jaxrc computes in float32 and its
times include compilation; ReservoirPy computes in float64.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from _contenders import Jaxrc32, ReservoirPyNumPy
from _harness import (
    at_least,
    clock,
    describe_cpu,
    figure,
    isolated,
    print_table,
    repeat,
    start_jax,
    watch_compilations,
)
from _problem import WASHOUT, Problem, draw_network, make_problem

PENALTY, STEPS = 1e-2, 1000


def mappings() -> int:
    """The memory mappings of this process; zero where the system does not tell."""
    path = Path("/proc/self/maps")
    return path.read_bytes().count(b"\n") if path.exists() else 0


def windows(problem: Problem, rounds: int) -> Iterator[tuple[np.ndarray, int]]:
    """From a third of the series to all of it, each with a horizon of its own."""
    horizons = np.random.default_rng(0).integers(10, 200, rounds)
    for end, horizon in zip(np.linspace(1 / 3, 1, rounds) * problem.steps, horizons, strict=True):
        yield problem.train[: int(end) + 1], int(horizon)


def fit(network: Any, inputs: Any, targets: Any, washout: int = WASHOUT) -> Any:
    import jaxrc

    options = {"readout": jaxrc.Ridge(PENALTY), "washout": washout, "standardize": False}
    return jaxrc.fit(network, inputs, targets, **options)


def our_backtest(problem: Problem, rounds: int) -> tuple[np.ndarray, list[Any]]:
    """Each round's score and first forecast, and the seconds, compilations and mappings so far."""
    network = Jaxrc32(problem, None).esn
    import jaxrc

    compiled, answers, marks, seconds = watch_compilations(), [], [], 0.0
    for series, horizon in windows(problem, rounds):
        start = time.perf_counter()
        model = fit(network, series[:-1], series[1:])
        predictions = np.asarray(model(series[:-1]))
        score = jaxrc.metrics.nrmse(predictions[WASHOUT:], series[WASHOUT + 1 :])
        future = np.asarray(jaxrc.forecast(model, series[:-1], horizon))
        answers.append((float(score), future[5, 0]))
        seconds += time.perf_counter() - start
        marks.append((seconds, len(compiled), mappings()))
    return np.array(answers), marks


def peer_backtest(problem: Problem, rounds: int) -> tuple[np.ndarray, float]:
    peer = ReservoirPyNumPy(problem, None)
    from reservoirpy.observables import nrmse

    def one(series: np.ndarray, horizon: int) -> tuple[float, float]:
        reservoir, ridge = peer.reservoir(), peer.nodes.Ridge(ridge=PENALTY, solver="cholesky")
        (reservoir >> ridge).fit(series[:-1], series[1:], warmup=WASHOUT)
        reservoir.reset()
        predictions = ridge.run(reservoir.run(series[:-1]))
        truth, future = series[WASHOUT + 1 :], [predictions[-1]]
        for _ in range(horizon - 1):
            future.append(ridge.step(reservoir.step(future[-1])))
        return nrmse(truth, predictions[WASHOUT:], norm_value=truth.std()), future[5][0]

    return clock(lambda: np.array([one(*window) for window in windows(problem, rounds)]))


def backtest_rows(problem: Problem, rounds: int) -> Iterator[list[str]]:
    answers, marks = isolated(our_backtest, problem, rounds)
    expected, peer = isolated(peer_backtest, problem, rounds)
    np.testing.assert_allclose(answers, expected, atol=1e-2)
    seconds, compiled, maps = zip(*marks, strict=True)
    yield [
        *map(figure, (seconds[-1], seconds[0], peer, peer / seconds[-1])),
        f"{compiled[0]} + {compiled[-1] - compiled[0]}",
        ", ".join(f"{maps[i]:,}" for i in (0, 3 * rounds // 4, -1)),
    ]


def ragged(problem: Problem, count: int, on_device: bool, flat: bool) -> list[str]:
    """A fit to all series, and then a prediction for each."""
    network = Jaxrc32(problem, None).esn
    import jax

    def given(rows: np.ndarray) -> Any:
        rows = np.float32(rows[:, 0] if flat else rows)
        return jax.device_put(rows) if on_device else rows

    series = [problem.train[3 * i : 4 * i + 51] for i in range(count)]
    inputs, targets = [given(s[:-1]) for s in series], [given(s[1:]) for s in series]
    compiled = watch_compilations()

    def job() -> list[Any]:
        return list(map(fit(network, inputs, targets, 10), inputs))

    seconds = clock(job)[1], clock(job)[1]
    form = f"{'JAX' if on_device else 'NumPy'}, {'1-D' if flat else '2-D'}"
    return [form, str(len(compiled)), *map(figure, seconds)]


def live(problem: Problem, ours: bool) -> tuple[np.ndarray, float, float, float]:
    """The last output, the first step's seconds, and the seconds for a step and for three rows."""
    rows = problem.test[:STEPS]
    if ours:
        model = fit(Jaxrc32(problem, None).esn, problem.train[:-1], problem.train[1:])
        start, step, run = model.init_state(), model.step, lambda x, u: model.run(u, x)
    else:
        peer = ReservoirPyNumPy(problem, None)
        readout = peer.fit()
        model = peer.reservoir() >> peer.ridge(readout)
        start, step, run = None, lambda _, u: (_, model.step(u)), lambda _, u: (_, model.run(u))

    def loop(advance: Any, pieces: Any) -> np.ndarray:
        state = start
        for piece in pieces:
            state, output = advance(state, piece)
            output = np.asarray(output)
        return output

    first = clock(lambda: step(start, rows[0]))[1]
    last, stepping = repeat(functools.partial(loop, step, list(rows)), 20, 3)
    pieces = np.split(rows[1:], STEPS // 3)
    running = repeat(functools.partial(loop, run, pieces), 20, 3)[1]
    return last, first, stepping.best / STEPS, running.best / len(pieces)


def live_rows(problem: Problem) -> Iterator[list[str]]:
    ours, peer = isolated(live, problem, True), isolated(live, problem, False)
    np.testing.assert_allclose(ours[0], peer[0], atol=1e-2)
    for name, (_, *seconds) in (("jaxrc", ours), ("ReservoirPy", peer)):
        yield [name, *(figure(1e6 * each) for each in seconds)]


def first_result(problem: Problem, ours: bool) -> list[float]:
    """Seconds to import, construct, fit, predict and forecast."""
    inputs, targets = problem.train[:-1], problem.train[1:]
    if not ours:
        peer, importing = clock(lambda: ReservoirPyNumPy(problem, None))
        constructing, (readout, fitting) = clock(peer.construct)[1], clock(peer.fit)
        reservoir, ridge = peer.reservoir(), peer.ridge(readout)
        y, predicting = clock(lambda: ridge.run(reservoir.run(inputs))[-1])
        loop = lambda: functools.reduce(lambda y, _: ridge(reservoir(y)), range(100), y)  # noqa: E731
        return [importing, constructing, fitting, predicting, clock(loop)[1]]
    jaxrc, importing = clock(lambda: start_jax("float32") and __import__("jaxrc"))
    network, constructing = clock(lambda: draw_network(problem.size))
    model, fitting = clock(lambda: fit(network, inputs, targets))
    calls = lambda: model(inputs), lambda: jaxrc.forecast(model, inputs, 100)
    return [importing, constructing, fitting, *(clock(call)[1] for call in calls)]


def first_rows(problem: Problem, repeats: int) -> Iterator[list[str]]:
    for name, ours in (("jaxrc", True), ("ReservoirPy", False)):
        seconds = np.median([isolated(first_result, problem, ours) for _ in range(repeats)], 0)
        yield [name, *map(figure, (*seconds, seconds[1:].sum()))]


def save_job(problem: Problem, folder: Path) -> None:
    network = Jaxrc32(problem, None).esn
    import jaxrc

    jaxrc.save(folder / "model.npz", fit(network, problem.train[:-1], problem.train[1:]))
    np.save(folder / "rows.npy", problem.test)


def command_rows(problem: Problem) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        isolated(save_job, problem, folder := Path(name))
        settings = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
        settings |= {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
        command = [sys.executable, "-m", "jaxrc", "predict", "model.npz", "rows.npy"]
        command += ["--output", "out.npy"]
        for turn in ("First", "Second"):
            (folder / "out.npy").unlink(missing_ok=True)
            before = len(list(folder.glob("cache/*")))
            options: Any = {"cwd": folder, "env": settings, "check": True, "capture_output": True}
            seconds = clock(functools.partial(subprocess.run, command, **options))[1]
            yield [turn, figure(seconds), str(len(list(folder.glob("cache/*"))) - before)]


def many_sizes(series: np.ndarray, count: int) -> list[str]:
    """A fit, a prediction and a forecast at each of so many sizes."""
    start_jax("float32")
    import jaxrc

    compiled, most, start = watch_compilations(), 0, time.perf_counter()
    for size in range(10, 10 + count):
        model = fit(draw_network(size), series[:-1], series[1:])
        np.testing.assert_array_less(jaxrc.metrics.nrmse(model(series[:-1]), series[1:]), 1)
        jaxrc.forecast(model, series, 10)
        most = max(most, mappings())
    return [str(count), figure(time.perf_counter() - start), f"{len(compiled):,}", f"{most:,}"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, jobs = parser.add_argument, ["backtest", "ragged", "live", "first", "command", "sizes"]
    add("--size", type=at_least(10), default=300, help="neurons")
    add("--steps", type=at_least(1500), default=6000, help="rows of the longest window")
    add("--rounds", type=at_least(2), default=200, help="windows of the backtest")
    add("--series", type=at_least(2), default=300, help="series of unequal length")
    add("--repeats", type=at_least(1), default=5, help="new processes for the first result")
    add("--sizes", type=at_least(1), default=150, help="model sizes in one process")
    add("--only", nargs="+", choices=jobs, default=jobs[:-1], help="the jobs")
    options = parser.parse_args(argv)
    problem = isolated(make_problem, options.size, 10, options.steps, PENALTY)
    print(f"# Loops\n\n{describe_cpu()}; {options.size} neurons with 10 links each.")
    forms = [(on_device, flat) for on_device in (False, True) for flat in (True, False)]
    tables = {
        "backtest": (
            f"{options.rounds} growing windows: fit, predict, score and forecast",
            "jaxrc, s|Its first round|ReservoirPy, s|Times faster|Compilations, first + later|"
            "Mappings: first round, three quarters, end",
            lambda: backtest_rows(problem, options.rounds),
        ),
        "ragged": (
            f"{options.series} series of unequal length: one fit, and a prediction for each",
            "Arrays|Compilations|First, s|Again, s",
            lambda: (isolated(ragged, problem, options.series, *form) for form in forms),
        ),
        "live": (
            "Live use from Python, with NumPy rows in and out, in microseconds",
            "Library|First step|`step`|`run` on 3 rows",
            lambda: live_rows(problem),
        ),
        "first": (
            f"The first result on {options.steps:,} rows, in seconds",
            "Library|Import|Construct|Fit|Predict|Forecast|All but the import",
            lambda: first_rows(problem, options.repeats),
        ),
        "command": (
            "`jaxrc predict`",
            "Call|Seconds|Programs compiled",
            lambda: command_rows(problem),
        ),
        "sizes": (
            "Many model sizes in one process",
            "Sizes|Seconds|Compilations|Most mappings",
            lambda: [isolated(many_sizes, problem.train[:500], options.sizes)],
        ),
    }
    for job in options.only:
        title, header, rows = tables[job]
        print_table(f"## {title}", header.split("|"), rows())


if __name__ == "__main__":
    main()
