"""What the CPU kernels do that the other benchmarks do not show. Prints Markdown.

Each job runs in a fresh process, in float32 unless it says otherwise.
"""

import argparse
import functools
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from _harness import Timing, figure, isolated, print_table, repeat, start_jax
from _problem import WASHOUT, draw_network, noisy_lorenz
from _tasks import SANTA_FE

STEPS = 20_000


def series(steps: int, dtype: str = "float32") -> np.ndarray:
    start_jax(dtype)
    return noisy_lorenz(steps + 1).astype(dtype)


def fitted(network: Any, rows: np.ndarray) -> Any:
    import jaxrc

    return jaxrc.fit(network, rows[:-1], rows[1:], readout=jaxrc.Ridge(1e-2), washout=WASHOUT)


def both(timing: Timing, scale: float = 1) -> list[str]:
    return [figure(timing.best * scale), figure(timing.first)]


def gram(size: int, dtype: str) -> list[str]:
    """A whole fit, beside the Gram product alone by SciPy's BLAS."""
    from scipy.linalg import get_blas_funcs

    rows = series(STEPS, dtype)
    ours = repeat(functools.partial(fitted, draw_network(size), rows), 3, 10)[1]
    states = np.random.default_rng(0).standard_normal((STEPS, size), dtype)
    syrk = repeat(functools.partial(get_blas_funcs("syrk", dtype=dtype), 1, states.T), 3, 10)[1]
    share = f"{syrk.best / ours.best:.0%}"
    return [f"{size:,}", dtype, *both(ours), figure(syrk.best), share]


def closed_loops() -> list[list[str]]:
    rows = series(5000)
    import jaxrc

    full = fitted(draw_network(1000), rows)
    sizes = {"states": 32, "neurons": 96, "washout": WASHOUT}
    models = {
        "1,000 neurons, random links": full,
        "1,000 neurons, ten diagonals": fitted(draw_network(1000, diagonals=True), rows),
        "32 states and 96 neurons": jaxrc.reduce(full, rows[:-1], rows[1:], **sizes).model,
    }
    calls = (functools.partial(jaxrc.forecast, m, rows[:2000], 10 * STEPS) for m in models.values())
    times = [repeat(call, 5, 3)[1] for call in calls]
    return [
        [name, *both(own, 1e5 / STEPS), figure(times[0].best / own.best)]
        for name, own in zip(models, times, strict=True)
    ]


def batched_gradient() -> list[list[str]]:
    rows = series(32 * 400)
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    model = fitted(draw_network(200), rows)
    inputs, targets = (jnp.asarray(a.reshape(32, 400, 1)) for a in (rows[:-1], rows[1:]))
    esn, read = model.reservoir, model.readout

    def ours(model: Any) -> Any:
        return jnp.mean((jax.vmap(model)(inputs) - targets) ** 2)

    def by_hand(weights: Any) -> Any:
        A, B, bias, W, c = weights

        def step(x: Any, u: Any) -> Any:
            x = jnp.tanh(x @ A.T + u @ B.T + bias)
            return x, x @ W + c

        scaled = (inputs.swapaxes(0, 1) - model.scaling.shift) / model.scaling.scale
        outputs = jax.lax.scan(step, jnp.zeros((32, 200)), scaled)[1]
        return jnp.mean((outputs.swapaxes(0, 1) - targets) ** 2)

    weights = esn.A.as_matrix(), esn.B, esn.bias, read.weights, read.intercept
    found, fast = repeat(functools.partial(eqx.filter_jit(eqx.filter_grad(ours)), model), 9, 3)
    expected, plain = repeat(functools.partial(jax.jit(jax.grad(by_hand)), weights), 9, 3)
    np.testing.assert_allclose(
        found.reservoir.bias, expected[2], atol=1e-2 * abs(expected[2]).max()
    )
    return [
        ["`vmap(model)`", *both(fast, 1e3), figure(plain.best / fast.best)],
        ["A hand-written dense `lax.scan`", *both(plain, 1e3), "1"],
    ]


def busy_job(ready: Any) -> tuple[float, float]:
    """When a warm loop of fits, predictions and forecasts started and ended."""
    rows = series(STEPS)
    import jaxrc

    def work(network: Any) -> None:
        model = fitted(network, rows)
        np.asarray(model(rows)), np.asarray(jaxrc.forecast(model, rows, 2000))

    work(network := draw_network(300))
    ready.wait()
    start = time.time()
    for _ in range(40):
        work(network)
    return start, time.time()


def busy(count: int) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, mp_context=context) as pool:
        times = np.array(list(pool.map(busy_job, [manager.Barrier(count)] * count)))
    return float(times.max() - times.min())


def busy_rows() -> Iterator[list[str]]:
    in_turn, at_once = sum(busy(1) for _ in range(4)), busy(4)
    yield [*map(figure, (in_turn, at_once, at_once / in_turn))]


def accuracy(task: str, keys: int) -> list[str]:
    """Each kind of weights is tuned on validation rows by itself, for each key."""
    start_jax("float64")
    import jax

    import jaxrc
    from jaxrc.search import Search

    if task == "Santa Fe":
        laser = np.loadtxt(SANTA_FE)[:, None]
        inputs, targets = laser[:-1], laser[1:]
    elif task == "NARMA-10":
        inputs, targets = map(np.asarray, jaxrc.datasets.narma(10_000))
    else:
        flow = np.asarray(jaxrc.datasets.mackey_glass(10_020))
        inputs, targets = flow[:-20], flow[20:]
    training = inputs[:8000], targets[:8000]

    def error(model: Any) -> float:
        return float(jaxrc.metrics.nrmse(model(inputs)[8000:], targets[8000:]))

    def tuned(weights: Any, key: int) -> float:
        best = (search := Search(*training, 300, 200, weights=weights)).run(jax.random.key(key), 48)
        network = search.build(key=best.key, **best.settings)
        return error(jaxrc.fit(network, *training, readout=jaxrc.Ridge(best.penalty), washout=200))

    kinds = None, jaxrc.weights.diagonals
    medians = [np.median([tuned(weights, key) for key in range(keys)]) for weights in kinds]
    linear = error(jaxrc.fit(jaxrc.DelayLine(1, 30), *training, washout=200))
    return [task, *(f"{value:.3g}" for value in (*medians, linear))]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = ["gram", "loop", "gradient", "busy", "accuracy"]
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    only = parser.parse_args(argv).only
    print(f"# Kernels\n\nOn {isolated(start_jax, 'float32')}.")
    if "gram" in only:
        header = ["Neurons", "Precision", "Fit, s", "First, s", "`syrk`, s", "Share of its speed"]
        rows = (isolated(gram, n, dtype) for n in (2000, 5000) for dtype in ("float32", "float64"))
        print_table(f"## A fit on {STEPS:,} rows", header, rows)
    if "loop" in only:
        header = ["Model", "µs per step", "First call, s", "Times faster"]
        print_table("## A closed loop", header, isolated(closed_loops))
    if "gradient" in only:
        title = "## The gradient of 200 neurons on 32 series of 400 steps"
        header = ["Through", "ms", "First call, s", "Times faster"]
        print_table(title, header, isolated(batched_gradient))
    if "busy" in only:
        print_table("## Four processes", ["In turn, s", "At once, s", "Ratio"], busy_rows())
    if "accuracy" in only:
        tasks = ["Santa Fe"] * SANTA_FE.exists() + ["NARMA-10", "Mackey-Glass, 20 ahead"]
        title = "## Test NRMSE of 300 tuned neurons in float64, median of five keys"
        header = ["Task", "Random links", "Ten diagonals", "Ridge on 30 lags"]
        print_table(title, header, (isolated(accuracy, task, 5) for task in tasks))


if __name__ == "__main__":
    main()
