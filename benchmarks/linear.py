"""Exact reduction: its accuracy on planted and published systems, and its speed beside SLICOT.

python benchmarks/linear.py
python benchmarks/linear.py --parts speed scale
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from _harness import clock, figure, isolated, peak_bytes, print_table, repeat, start_jax

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))
from tests import planted  # noqa: E402

Rows = Iterator[list[str]]


def quietly(call: Callable[..., Any], *args: Any) -> tuple[Any, bool]:
    """The result of a call, and whether it warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(*args), bool(caught)


def matrices(system: Any) -> list[np.ndarray]:
    return [np.asarray(m, float) for m in (system.A, system.B, system.C)]


def orders() -> Rows:
    """Planted orders of 1 to 20 in 10 to 200 states, under changes of basis of condition 100."""
    import jax

    import jaxrc

    yield ["Precision", "States", "Right order", "Too low", "Too high", "Warned", "Worst response"]
    for dtype, scaled in (("float64", False), ("float64", True), ("float32", False)):
        rng, excess, errors, warned = np.random.default_rng(0), [], [], 0
        for trial in range(100):
            size, channels = (10, 20, 50, 100, 200)[trial % 5], 1 + trial % 2
            core = planted.minimal(rng, rng.integers(1, min(size, 20) + 1), channels, channels)
            A, B, C = planted.kalman(rng, core, size)
            units = rng.choice([1e-8, 1, 1e8], (size, 1)) ** scaled
            with jax.enable_x64(dtype == "float64"):
                system = jaxrc.LinearSystem(units * A / units.T, units * B, C / units.T)
                reduction, warning = quietly(jaxrc.canonicalize, system)
            found = matrices(reduction.model)
            excess.append(np.sign(len(found[0]) - len(core[0])))
            errors.append(np.abs(planted.markov(*found, 100) - planted.markov(*core, 100)).max())
            warned += warning
        counts = [str(excess.count(sign)) for sign in (0, -1, 1)]
        kind = "scaled by 1e-8, 1, 1e8" if scaled else "as drawn"
        yield [dtype, kind, *counts, str(warned), f"{max(errors):.0e}"]


def published() -> Rows:
    """SLICOT's models, and a random one: Hankel values, and the peak error less the bound."""
    import jaxrc

    yield ["Model", "States", "Numerical order", "Worst value", "Worst (error - bound) / σ₁"]
    for name in ("building", "CDplayer", "iss", "beam", "random"):
        if name == "random":
            drawn = planted.dense(np.random.default_rng(0), 200)
            system, values = jaxrc.LinearSystem(*drawn), planted.hankel_values(*drawn)
        elif (path := ROOT.parent / f"shared/data/slicot/{name}.mat").exists():
            data = scipy.io.loadmat(path)
            system = jaxrc.LinearSystem.from_continuous(data["A"], data["B"], data["C"])
            values = data["hsv"].ravel()
        else:
            continue
        canonical, size, excess = jaxrc.canonicalize(system), system.state_size, []
        order, large = canonical.model.state_size, values > 1e-6 * values[0]
        for kept in {1, 5, 20, order // 2, order - 1, order, size}:
            reduction, _ = quietly(jaxrc.balanced_truncation, system, kept)
            excess.append(float(jaxrc.peak_norm(system - reduction.model) - reduction.bound))
        worst = np.abs(canonical.singular_values[large] / values[large] - 1).max()
        yield [name, str(size), str(order), f"{worst:.0e}", f"{max(excess) / values[0]:.0e}"]


def memory() -> Rows:
    """Planted reachable dimensions of 10 to 100 in 100 states."""
    import jaxrc

    yield ["Condition of the basis", "Right", "Warned", "Wrong without a warning"]
    for condition in (1, 10, 100):
        rng, counts = np.random.default_rng(0), [0, 0, 0]
        for dimension in range(10, 101):
            A, B, _ = planted.partly_reachable(rng, 100, dimension, condition=condition)
            found, warned = quietly(jaxrc.memory_capacity, jaxrc.LinearSystem(A, B, B.T))
            counts[1 if warned else 0 if found == dimension else 2] += 1
        yield [str(condition), *map(str, counts)]


def speed() -> Rows:
    """Balanced truncation of dense systems with one input and output, at radius 0.9."""
    import jax

    import jaxrc

    def ours(A: Any, B: Any, C: Any, order: int) -> Any:
        return jaxrc.balanced_truncation(jaxrc.LinearSystem(A, B, C), order)

    def theirs(A: Any, B: Any, C: Any, order: int) -> Any:
        import slycot

        copies = (m.copy() for m in (A, B, C))
        return slycot.ab09ad("D", "B", "N", len(A), 1, 1, *copies, nr=order, tol=0.0)

    yield ["Job", "jaxrc, s", "Its first call, s", "slycot.ab09ad, s", "Times faster", "Difference"]
    rng, batched = np.random.default_rng(0), jax.jit(jax.vmap(lambda *m: ours(*m, 8)))
    one, many = planted.dense(rng, 1000), [planted.dense(rng, 32) for _ in range(1000)]
    stacks = [np.stack(m) for m in zip(*many, strict=True)]
    for job, call, systems, order in (
        ("1,000 states to 20", lambda: ours(*one, 20), [one], 20),
        ("1,000 systems of 32 states to 8", lambda: batched(*stacks), many, 8),
    ):
        result, timing = repeat(call, 5, 5)
        row = [job, figure(timing.best), figure(timing.first)]
        if not find_spec("slycot"):
            yield [*row, "not installed", "-", "-"]
            continue
        peers, peer = repeat(lambda s=systems, r=order: [theirs(*m, r) for m in s], 5, 5)
        last = [m.reshape(-1, *m.shape[-2:])[-1] for m in matrices(result.model)]
        expected = planted.markov(*peers[-1][1:4], 50)
        gap = np.abs(planted.markov(*last, 50) - expected).max() / np.abs(expected).max()
        if not gap < 1e-8:
            raise SystemExit(f"{job}: the impulse responses differ from SLICOT's by {gap:.0e}.")
        yield [*row, figure(peer.best), figure(peer.best / timing.best), f"{gap:.0e}"]


def scale() -> Rows:
    """A sparse system of 100,000 states, 10 links each, at radius 0.9, truncated to 50."""
    import jaxrc

    yield ["Construction, s", "First truncation, s", "Peak memory, GB", "Response error", "Bound"]
    reservoir, built = clock(lambda: jaxrc.LinearSystem.random(1, 100_000, key=None))
    C = np.random.default_rng(0).normal(size=(1, 100_000)) / 100
    system = jaxrc.LinearSystem(reservoir.A, reservoir.B, C)
    reduction, seconds = clock(lambda: jaxrc.balanced_truncation(system, 50))
    full, small = (jaxrc.impulse_response(s, 300) for s in (system, reduction.model))
    accuracy = (f"{float(x):.1e}" for x in (np.abs(full - small).max(), reduction.bound))
    yield [figure(built), figure(seconds), figure(peak_bytes() / 1e9), *accuracy]


def runs() -> Rows:
    """Microseconds per step over 100,000 steps of a dense system with one input and output."""
    import jaxrc
    from jaxrc.core import Traits

    class ByLanes(jaxrc.LinearSystem):
        """The system without its associative scan."""

        def _traits(self) -> Traits:
            return super()._traits()._replace(run_whole=None)

    yield ["States", "Radius", "As chosen", "By lanes alone", "Difference"]
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(100_000, 1))
    for size, radius in ((8, 0.9), (64, 0.9), (64, 0.9999), (500, 0.9)):
        drawn = planted.dense(rng, size, radius=radius)
        systems = (kind(*drawn) for kind in (jaxrc.LinearSystem, ByLanes))
        (a, fast), (b, slow) = (repeat(lambda s=s: s(inputs), 5, 1) for s in systems)
        times = (figure(10 * timing.best) for timing in (fast, slow))
        yield [str(size), str(radius), *times, f"{np.abs(a - b).max() / np.abs(b).max():.0e}"]


PARTS = {part.__name__: part for part in (orders, published, memory, speed, scale, runs)}


def show(name: str) -> None:
    device, rows = start_jax("float64"), PARTS[name]()
    print_table(f"## {PARTS[name].__doc__}\n\n{device}", next(rows), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    for name in parser.parse_args().parts:
        isolated(show, name)


if __name__ == "__main__":
    main()
