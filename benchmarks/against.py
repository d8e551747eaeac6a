"""This checkout's speed and memory beside another's, such as the last release. Prints Markdown.

Each job has a process for each checkout, and the two take turns, so that a machine whose speed
drifts slows both alike. A ratio is the median over the turns, and above 1 where this one is slower.
"""

import argparse
import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gradients
import loops
import numpy as np
import speed
import sweeps
from _contenders import Call, Jaxrc32, Jaxrc64
from _harness import at_least, clock, describe_cpu, figure, isolated, peak_bytes, print_table
from _problem import Problem, make_problem

DTYPES = "float32", "float64"
Calls = dict[str, Call]
_calls: Calls = {}


def speed_calls(problem: Problem, dtype: str) -> Calls:
    contender = (Jaxrc32 if dtype == "float32" else Jaxrc64)(problem, None)
    return {"fit": contender.fit} | contender.calls(contender.fit())


def sweep_calls(series: np.ndarray, size: int, dtype: str) -> Calls:
    return {"sweep": functools.partial(sweeps.sweeper(series, size, dtype), sweeps.GRID, 4)}


def gradient_calls(series: np.ndarray, dtype: str) -> Calls:
    return {"gradient": gradients.passes(1000, series, dtype, True)[1]}


def _enter(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    # An editable installation finds this checkout's modules, and its kernels, before any others.
    if checkout != Path(__file__).resolve().parents[1]:
        sys.meta_path[:] = [own for own in sys.meta_path if "jaxrc" not in type(own).__module__]


def _prepare(checkout: Path, make: Callable[[], Calls]) -> list[str]:
    _calls.update(make())
    if Path(sys.modules["jaxrc"].__file__).parents[1] != checkout:
        raise ValueError(f"{checkout} holds no jaxrc package.")
    return list(_calls)


def _time(name: str) -> float:
    return clock(_calls[name])[1]


@contextlib.contextmanager
def processes(checkouts: Sequence[Path]) -> Iterator[Callable[..., list[Any]]]:
    """A function that calls its argument in each checkout's process, one after the other."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [ProcessPoolExecutor(1, spawn, _enter, (checkout,)) for checkout in checkouts]
        pairs = list(zip(map(stack.enter_context, pools), checkouts, strict=True))
        yield lambda call: [pool.submit(call(checkout)).result() for pool, checkout in pairs]


def ratio(pairs: Sequence[Sequence[float]]) -> list[str]:
    """The median seconds there and here, and the median ratio."""
    there, here = np.transpose(pairs)
    return [*map(figure, (np.median(there), np.median(here))), f"{np.median(here / there):.2f}"]


def compare(
    options: argparse.Namespace, job: str, make: Callable[[], Calls], starts: int = 1
) -> Iterator[list[str]]:
    """A row for each call. With several `starts`, one more for the first call of a process."""
    cold: list[list[float]] = []
    for start in range(starts):
        with processes(options.checkouts) as each:
            names = each(lambda checkout: functools.partial(_prepare, checkout, make))[0]

            def turn(name: str) -> list[float]:
                return each(lambda _: functools.partial(_time, name))

            cold += map(turn, names)
            if start + 1 < starts:
                continue
            warm: dict[str, list[list[float]]] = {name: [] for name in names}
            for name, pairs in warm.items():
                while len(pairs) < options.turns or np.sum(pairs) < options.patience:
                    pairs.append(turn(name))
            peaks = [figure(peak / 1e6) for peak in each(lambda _: peak_bytes)]
    if starts > 1:
        yield [job, "cold", *ratio(cold), "", ""]
    for name, pairs in warm.items():
        yield [job, name, *ratio(pairs), *peaks]


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    if "speed" in options.only:
        counted = [speed.plan("10", size, None) for size in options.sizes]
        dense = [speed.plan(d, n, None) for d in ("10%", "100%") for n in options.sizes if n < 5000]
        for size, degree, steps in dict.fromkeys(
            (c.size, c.degree, c.steps) for c in counted + dense
        ):
            problem = isolated(make_problem, size, degree, steps, 1e-4)
            for dtype in DTYPES:
                make = functools.partial(speed_calls, problem, dtype)
                yield from compare(options, f"{size} neurons, {degree} links, {dtype}", make)
    if "sweeps" in options.only:
        series = isolated(gradients.make_series, 5000)
        for size, dtype in ((size, dtype) for size in options.sizes[:2] for dtype in DTYPES):
            make = functools.partial(sweep_calls, series, size, dtype)
            yield from compare(options, f"{size} neurons, {dtype}", make, options.turns)
    if "gradients" in options.only:
        series = isolated(gradients.make_series, 100_000)
        for dtype in DTYPES:
            make = functools.partial(gradient_calls, series, dtype)
            yield from compare(options, f"1000 neurons, {dtype}", make)
    if "first" in options.only:
        problem, pairs = isolated(make_problem, 300, 10, 6000, loops.PENALTY), []
        for _ in range(options.turns):
            with processes(options.checkouts) as each:
                found = each(lambda _: functools.partial(loops.first_result, problem, True))
            pairs.append([sum(seconds[1:]) for seconds in found])
        yield ["300 neurons, float32", "first result", *ratio(pairs), "", ""]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, jobs = parser.add_argument, ["speed", "sweeps", "gradients", "first"]
    add("checkout", type=Path, help="the other one, as from `git worktree add`")
    add("--only", nargs="+", choices=jobs, default=jobs, help="the jobs")
    add("--sizes", nargs="+", type=at_least(10), default=speed.SIZES, help="sweeps take two")
    add("--turns", type=at_least(1), default=3, help="the fewest of each call")
    add("--patience", type=float, default=2, help="seconds that the turns of a call fill")
    options = parser.parse_args(argv)
    options.checkouts = options.checkout.resolve(), Path(__file__).resolve().parents[1]
    header = "Job", "Call", "There, s", "Here, s", "Ratio", "Peak there, MB", "Here"
    print_table(f"# Against another checkout\n\n{describe_cpu()}.", header, rows(options))


if __name__ == "__main__":
    main()
