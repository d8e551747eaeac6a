"""`auto.classifier` beside plain baselines and MiniRocket, on published splits. Prints Markdown.

Every method is fitted on the training file with its defaults, and scored on the test file. A time
is that of fitting and predicting together. Each method runs in a fresh process for each data set,
after its imports, so a first call includes compilation; Numba reads its own from a cache on disk.
MiniRocket is sktime's, with the scaler and the ridge classifier of its `RocketClassifier`.
It and the nearest neighbour get the vowels resampled to their greatest length.
"""

import argparse
import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from _harness import at_least, clock, figure, isolated, peak_bytes, print_table, spread, start_jax
from accuracy.vowels import Examples, read_ts

DATA = Path(__file__).resolve().parents[2] / "shared/data"
FILES = {name: f"ucr/{name}" for name in ("GunPoint", "ArrowHead", "OSULeaf")}
FILES |= {"Vowels": "japanese_vowels/JapaneseVowels"}

Method = Callable[[int], tuple[np.ndarray, str]]
"""From a seed to the test sequences' labels, and what was chosen."""


def resampled(*parts: list[np.ndarray]) -> list[np.ndarray]:
    """As `(cases, channels, time)`, at the length of the first part's longest."""
    times = np.linspace(0, 1, max(map(len, parts[0])))
    return [
        np.array([[np.interp(times, np.linspace(0, 1, len(c)), c) for c in u.T] for u in part])
        for part in parts
    ]


def automatic(training: Examples, test: list[np.ndarray]) -> Method:
    import jax

    import jaxrc

    def run(seed: int) -> tuple[np.ndarray, str]:
        selection = jaxrc.auto.classifier(*training, key=jax.random.key(seed))
        return selection.model.predict(test), selection.settings["method"]

    return run


def pooled_inputs(training: Examples, test: list[np.ndarray]) -> Method:
    import jaxrc

    inputs, pooling = jaxrc.Identity(test[0].shape[1]), jaxrc.Pooling(segments=6)
    fit = functools.partial(jaxrc.fit_classifier, inputs, *training, representation=pooling)
    return lambda _: (fit().predict(test), "")


def nearest_neighbour(training: Examples, test: list[np.ndarray]) -> Method:
    from scipy.spatial.distance import cdist

    known, new = (part.reshape(len(part), -1) for part in resampled(training[0], test))
    return lambda _: (training[1][cdist(new, known).argmin(1)], "")


def minirocket(training: Examples, test: list[np.ndarray], all_cores: bool = False) -> Method:
    import numba
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sktime.transformations.rocket import MiniRocket, MiniRocketMultivariate

    known, new = resampled(training[0], test)
    threads = numba.get_num_threads() if all_cores else 1
    kind = MiniRocket if known.shape[1] == 1 else MiniRocketMultivariate

    def run(seed: int) -> tuple[np.ndarray, str]:
        transform = kind(random_state=seed, n_jobs=threads).fit(known)
        ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
        ridge.fit(np.asarray(transform.transform(known)), training[1])
        return ridge.predict(np.asarray(transform.transform(new))), ""

    return run


METHODS = {
    "`auto.classifier`": automatic,
    "Pooling without a reservoir": pooled_inputs,
    "Nearest neighbour": nearest_neighbour,
    "MiniRocket": minirocket,
    "MiniRocket, on all cores": functools.partial(minirocket, all_cores=True),
}


def measure(
    method: str, stem: Path, seeds: list[int]
) -> tuple[list[float], set[str], float, float]:
    """Each seed's accuracy, what was chosen, and the first and the median warm time."""
    training, (test, truth) = (read_ts(Path(f"{stem}_{part}.ts")) for part in ("TRAIN", "TEST"))
    if METHODS[method] in (automatic, pooled_inputs):
        start_jax("float32")
    run = METHODS[method](training, test)
    first = clock(functools.partial(run, seeds[0]))[1]
    results = [clock(functools.partial(run, seed)) for seed in seeds]
    accuracies = [100 * float(np.mean(labels == truth)) for (labels, _), _ in results]
    chosen = {name for (_, name), _ in results if name}
    return accuracies, chosen, first, float(np.median([seconds for _, seconds in results]))


def growth(count: int) -> tuple[float, int]:
    """The warm time and the peak memory for this many noisy waves of 100 steps."""
    start_jax("float32")
    import jaxrc

    rng, labels = np.random.default_rng(0), np.arange(count) % 3
    phases = (0.5 + 0.05 * labels[:, None]) * np.arange(100) + rng.uniform(0, 7, (count, 1))
    waves = np.sin(phases) + 2 * rng.normal(size=phases.shape)
    jaxrc.auto.classifier(waves[:30], labels[:30])
    return clock(lambda: jaxrc.auto.classifier(waves, labels))[1], peak_bytes()


def accuracy_rows(results: dict[str, dict[str, Any]]) -> Iterator[list[str]]:
    for method, own in results.items():
        medians = [np.median(own[name][0]) for name in own if name != "Vowels"]
        mean = figure(float(np.mean(medians))) if medians else "-"
        yield [method, *(spread(found[0]) for found in own.values()), mean]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, default=DATA, help="the folder that holds ucr/ and japanese_vowels/")
    add("--sets", nargs="+", choices=list(FILES), default=list(FILES), help="data sets")
    add("--keys", type=at_least(0), nargs="+", default=[0, 1, 2, 3, 4], help="one run for each")
    add("--growth", type=at_least(30), nargs="*", default=[200, 2000, 20_000], help="sequences")
    options = parser.parse_args(argv)
    if not options.data.exists():
        parser.error(f"{options.data} does not exist; give its path as --data")
    methods = list(METHODS)
    if not all(map(importlib.util.find_spec, ("sktime", "numba"))):
        methods = [method for method in methods if "MiniRocket" not in method]
        print("Not installed: MiniRocket, which needs sktime and numba")
    results = {
        method: {
            name: isolated(measure, method, options.data / FILES[name], options.keys)
            for name in options.sets
        }
        for method in methods
    }
    title = f"## Test accuracy, %: median (range) of {len(options.keys)} keys"
    print_table(title, ["Method", *options.sets, "Mean without the vowels"], accuracy_rows(results))
    print()
    for name, found in results[methods[0]].items():
        print(f"- {name} chose: {'; '.join(sorted(found[1]))}")
    print_table(
        f"## Seconds to fit and predict, first call / warm, on {isolated(start_jax, 'float32')}",
        ["Method", *options.sets],
        (
            [method, *(" / ".join(map(figure, found[2:])) for found in own.values())]
            for method, own in results.items()
        ),
    )
    sizes = ((count, *isolated(growth, count)) for count in options.growth)
    print_table(
        "## `auto.classifier` on many sequences of 100 steps",
        ["Sequences", "Warm, s", "Peak memory, MB"],
        ([f"{count:,}", figure(seconds), figure(peak / 1e6)] for count, seconds, peak in sizes),
    )


if __name__ == "__main__":
    main()
