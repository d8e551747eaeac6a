"""Identify measured plants by `auto.simulator` at its defaults, and simulate their test records.

The first rows of a test set the state, as each benchmark allows, and are not scored. Each run has a
fresh process, in float32, so its time includes compilation. Prints Markdown.
"""

import argparse
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from _harness import describe_cpu, isolated, peak_bytes, print_table, spread, start_jax
from _tasks import DATA, in_16_bits, stays_in_range

Pair = tuple[list[np.ndarray], list[np.ndarray]]


class Plant(NamedTuple):
    training: Pair
    tests: dict[str, Pair]
    given: int
    unit: str


def silverbox() -> Plant:
    record = scipy.io.loadmat(DATA / "silverbox/SNLS80mV.mat")

    def rows(first: int, end: int) -> Pair:
        return [record["V1"].T[first:end]], [1000 * record["V2"].T[first:end]]

    tests = {"multisine": rows(105_712, 127_400), "whole arrow": rows(100, 40_575)}
    return Plant(rows(40_650, 105_712), tests, 50, "mV")


def mirror() -> Plant:
    record = np.load(DATA / "mirror/mirror_300mV.npz")
    training, test = (
        (list(record[f"u_{part}"]), list(record[f"y_{part}"])) for part in ("train", "test")
    )
    return Plant(training, {"test": test}, 100, "µm")


def emps() -> Plant:
    records = (scipy.io.loadmat(DATA / f"emps/DATA_EMPS{end}.mat") for end in ("", "_PULSES"))
    training, test = (([record["vir"]], [1000 * record["qm"]]) for record in records)
    return Plant(training, {"test": test}, 20, "mm")


def tanks() -> Plant:
    table = np.genfromtxt(DATA / "cascaded_tanks/dataBenchmark.csv", delimiter=",", names=True)
    training, test = (
        ([table[f"u{part}"][:, None]], [table[f"y{part}"][:, None]]) for part in ("Est", "Val")
    )
    return Plant(training, {"test": test}, 50, "V")


PLANTS = {plant.__name__: plant for plant in (silverbox, mirror, emps, tanks)}


def simulation_error(model: Any, test: Pair, given: int) -> float:
    """The RMSE, as the mean over experiments and outputs."""
    import jaxrc

    errors = []
    for u, y in zip(*test, strict=True):
        simulated = model.run(u[given:], jaxrc.estimate_state(model, u[:given], y[:given]))[1]
        errors.append(np.sqrt(np.mean((np.asarray(simulated) - y[given:]) ** 2, 0)))
    return float(np.mean(errors))


def measure(name: str, seed: int, linear: bool) -> dict[str, float]:
    """With `linear`, the search stops after the linear models."""
    start_jax("float32")
    import jax

    import jaxrc

    if linear:
        jaxrc.auto._growth.Growth.grow = lambda _: None
        jaxrc.auto._simulator._reservoirs = lambda *_: []
    plant, began = PLANTS[name](), time.perf_counter()
    model = jaxrc.auto.simulator(*plant.training, key=jax.random.key(seed)).model
    row = {"Seconds": time.perf_counter() - began, "Peak, GB": peak_bytes() / 1e9}
    row |= {"States": model.state_size, "Neurons": model.reservoir.size}
    for label, test in plant.tests.items():
        row[f"RMSE in {plant.unit}, {label}"] = error = simulation_error(model, test, plant.given)
        row[f"In 16 bits, ratio, {label}"] = (
            simulation_error(in_16_bits(model), test, plant.given) / error
        )
    return row | {"In range at rest": stays_in_range(model, np.concatenate(plant.training[1]))}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", choices=list(PLANTS), default=list(PLANTS))
    parser.add_argument("--keys", nargs="+", type=int, default=list(range(5)))
    options = parser.parse_args(argv)
    if not DATA.exists():
        parser.error(f"the records are not in {DATA}")
    print(f"# Plants\n\n{describe_cpu()}. Medians and ranges over the keys {options.keys}.")
    for name in options.plants:
        rows, linear = (
            [isolated(measure, name, seed, False) for seed in options.keys],
            isolated(measure, name, 0, True),
        )
        cells = ([key, spread([row[key] for row in rows]), spread([linear[key]])] for key in linear)
        print_table(f"## {name}", ["Figure", "Simulator", "Its best linear model"], cells)


if __name__ == "__main__":
    main()
