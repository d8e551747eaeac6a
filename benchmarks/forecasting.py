"""Forecast real and generated series by `auto.forecaster` at its defaults.

Each run has a fresh process, in float32, so its first call includes compilation. Each is repeated
without reservoirs, and stands beside a plain forecast that NumPy computes here. Prints Markdown.
"""

import argparse
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from _harness import clock, describe_cpu, isolated, peak_bytes, print_table, spread, start_jax
from _tasks import DATA

Row = dict[str, float]
Fit = Callable[..., Any]
"""`auto.forecaster` with its key, which gives the model. `None` asks for the plain forecast."""


def read(path: str, **options: Any) -> Any:
    import pandas as pd

    return pd.read_csv(DATA / path, **options)


def m4_series(part: str) -> list[np.ndarray]:
    return [row[~np.isnan(row)] for row in read(f"m4_hourly/Hourly-{part}.csv", index_col=0).values]


def covered(bounds: Any, truth: np.ndarray) -> Row:
    lower, upper = (np.reshape(bound, truth.shape) for bound in bounds)
    return {"Within the 90% interval, %": 100 * np.mean((lower <= truth) & (truth <= upper))}


def m4(fit: Fit | None) -> Row:
    """414 hourly series, 48 steps; the plain forecast is seasonal naive"""
    from jaxrc import metrics

    past, truth, row = m4_series("train"), np.array(m4_series("test")), {}
    if fit is None:
        found = [np.resize(own[-24:], 48) for own in past]
    else:
        model = fit(past, 48, period=24)
        found, row = model.predict(past), covered(model.interval(past), truth)
    scaled = [metrics.mase(*own, period=24) for own in zip(found, truth, past, strict=True)]
    return {"MASE": np.mean(scaled), "sMAPE": metrics.smape(np.ravel(found), truth.ravel())} | row


def rolling(fit: Fit | None, series: np.ndarray, start: int, steps: int, period: int) -> Row:
    import jaxrc

    origins, ahead, row = np.arange(start, len(series) - steps + 1), np.arange(steps), {}
    truth, found = (
        series[origins[:, None] + ahead],
        series[origins[:, None] - period + ahead % period],
    )
    if fit is not None:
        model = fit(series[:start], steps, period=period)
        for name in ("Backtest, first call, s", "Backtest, warm, s"):
            found, row[name] = clock(lambda: jaxrc.backtest(model, series, steps, start=start))
        bounds = zip(*(model.interval(series[:end]) for end in origins[::7]), strict=True)
        row |= covered(bounds, truth[::7])
    return {"MSE": np.mean((found - truth) ** 2), "MAE": np.mean(np.abs(found - truth))} | row


def ett(fit: Fit | None) -> Row:
    """ETTh1, 96 steps from 2,785 origins, fitted on 11,520 rows; seasonal naive"""
    series = read("ett/ETTh1.csv", index_col=0).values[:14_400]
    return rolling(fit, (series - series[:8640].mean(0)) / series[:8640].std(0), 11_520, 96, 24)


def laser(fit: Fit | None) -> Row:
    """The Santa Fe laser, 20 steps from each row after 8,000; the last value"""
    return rolling(fit, np.loadtxt(DATA / "santafe/santafe_laser.txt")[:, None], 8000, 20, 1)


def co2(fit: Fit | None) -> Row:
    """Mauna Loa's monthly CO2, 24 steps from each row after 660; seasonal naive"""
    return rolling(fit, read("messy/co2_mm_mlo.csv", comment="#")[["average"]].values, 660, 24, 12)


def airline(fit: Fit | None) -> Row:
    """Airline passengers, 24 steps after 120 rows, the period from the dates; seasonal naive"""
    series = read("airline/Airline.csv", index_col=0, parse_dates=True).iloc[:, 0]
    past, truth, row = series[:120], series.values[120:], {}
    found = np.resize(past.values[-12:], 24)
    if fit is not None:
        model = fit(past, 24)
        found, row = model.predict(past).values, covered(model.interval(past), truth)
    return {"MAPE": 100 * np.mean(np.abs(found / truth - 1))} | row


def chaos(fit: Fit | None, series: np.ndarray, steps: int) -> Row:
    import jax

    import jaxrc

    past, row = series[:5000], {}
    if fit is None:
        options: Any = {"size": 400, "key": jax.random.key(0), "score": "valid_time"}
        with warnings.catch_warnings(action="ignore"):  # Float32 limits it, and it says so.
            model, seconds = clock(lambda: jaxrc.tune(past[:-1], past[1:], **options))
        row = {"Fit, first call, s": seconds}
    else:
        model = fit(past, steps)
    found = np.asarray(jaxrc.backtest(model, series, steps, start=5000, stride=300))
    truths = (series[first : first + steps] for first in range(5000, len(series), 300))
    return {"Valid steps": np.mean([*map(jaxrc.metrics.valid_time, found, truths)])} | row


def lorenz(fit: Fit | None) -> Row:
    """Lorenz every 0.02, 1,000 steps from 50 origins after 5,000 rows; `tune` with 400 neurons"""
    import jaxrc

    return chaos(fit, np.asarray(jaxrc.datasets.lorenz(20_700, dt=0.02)), 1000)


def rossler(fit: Fit | None) -> Row:
    """Rössler every 0.1, 2,500 steps from 50 origins after 5,000 rows; `tune` with 400 neurons"""
    import jaxrc

    return chaos(fit, np.asarray(jaxrc.datasets.rossler(22_200)), 2500)


def trivial(fit: Fit | None) -> Row:
    """RMSE of 10 steps over 50 draws; the last value, the mean or the drift, whichever is right"""
    kinds = {
        "Random walk": (lambda e, t: 100 + e.cumsum(), lambda x: x[-1]),
        "White noise": (lambda e, t: 10 + e, np.mean),
        "Ramp": (lambda e, t: e[0] + e[1] * t, None),
        "Ramp with noise": (lambda e, t: t + e, None),
        "Constant": (lambda e, t: e[0] + 0 * t, lambda x: x[-1]),
    }
    row = {}
    for name, (draw, plain) in kinds.items():
        for rows in (30, 200):
            misses = []
            for seed in range(50):
                noise = np.random.default_rng([rows, seed]).normal(size=rows + 10)
                past, truth = np.split(draw(noise, np.arange(rows + 10)), [rows])
                drift = past[-1] + (past[-1] - past[0]) / (rows - 1) * np.arange(1, 11)
                found = plain(past) if plain else drift
                found = fit(past, 10).predict(past)[:, 0] if fit else found
                misses.append(found - truth)
            row[f"{name}, {rows} rows"] = np.sqrt(np.mean(np.square(misses))).round(9)
    return row


def growth(count: int) -> Row:
    """The first call on so many generated hourly series of 700 rows."""
    start_jax("float32")
    from scipy.signal import lfilter

    import jaxrc

    rng, angle = np.random.default_rng(0), 2 * np.pi * np.arange(700) / 24
    noise = lfilter([0.05], [1, -0.9], rng.normal(size=(count, 700)))
    season = rng.uniform(size=(count, 1)) * np.sin(angle + rng.uniform(0, 7, (count, 1)))
    series = list(np.exp(rng.normal(size=(count, 1)) + season + noise))
    seconds = clock(lambda: jaxrc.auto.forecaster(series, 48, period=24).model.predict(series))[1]
    return {"Seconds": seconds, "Peak, GB": peak_bytes() / 1e9}


TASKS = {task.__name__: task for task in (m4, ett, airline, co2, laser, lorenz, rossler, trivial)}


def measure(name: str, seed: int | None, reservoirs: bool = True, warm: bool = False) -> Row:
    """Without a `seed`, the plain forecast. With `warm`, the first fit is timed again."""
    start_jax("float32")
    import jax

    import jaxrc
    from jaxrc.auto._forecasting import _ridge_search, _search

    if not reservoirs:
        _ridge_search._LEAKS, _search.is_promising = (), lambda *_: False
    times = {}

    def fit(*arguments: Any, **options: Any) -> Any:
        key = jax.random.key(seed)
        call = functools.partial(jaxrc.auto.forecaster, *arguments, key=key, **options)
        chosen, seconds = clock(call)
        if not times:
            times["Fit, first call, s"] = seconds
            times.update({"Fit, warm, s": clock(call)[1]} if warm else {})
        return chosen.model

    row = TASKS[name](None if seed is None else fit) | times
    return {key: float(value) for key, value in row.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TASKS, "growth"], default=[*TASKS, "growth"])
    parser.add_argument("--keys", nargs="+", type=int, default=list(range(5)))
    options = parser.parse_args(argv)
    if not DATA.exists() and set(options.only) & {"m4", "ett", "airline", "co2", "laser"}:
        parser.error(f"the series are not in {DATA}")
    print(f"# Forecasting\n\n{describe_cpu()}. Medians and ranges over the keys {options.keys}.")
    for name in (name for name in options.only if name in TASKS):
        first = options.keys[0]
        columns = (
            [isolated(measure, name, seed, True, seed == first) for seed in options.keys],
            [isolated(measure, name, first, False)],
            [isolated(measure, name, None)],
        )
        found = (
            [key, *([r[key] for r in rows if key in r] for rows in columns)]
            for key in columns[0][0]
        )
        cells = ([key, *(spread(own) if own else "" for own in values)] for key, *values in found)
        header = ["Figure", "Forecaster", "Without reservoirs", "Plain"]
        print_table(f"## {name}\n\n{TASKS[name].__doc__}.", header, cells)
    if "growth" in options.only:
        rows = ((count, isolated(growth, count)) for count in (20, 200, 2000))
        cells = ([f"{n:,}", *(spread([value]) for value in row.values())] for n, row in rows)
        print_table("## growth", ["Series of 700 rows", "Seconds", "Peak, GB"], cells)


if __name__ == "__main__":
    main()
