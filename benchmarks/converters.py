"""Compare converted models with the peers' own float64 runs, in both precisions.

Prints Markdown. Exits with an error if a float64 difference is over 1e-10.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.signal
from _harness import at_least, print_table, start_jax
from _problem import standardized

import jaxrc
from jaxrc import interop

TRAIN, TEST, WASHOUT, PENALTY, LIMIT = 2000, 500, 100, 1e-6, 1e-10
Case = tuple[str, Callable[..., Any], Callable[[], Any]]
"""A name, the conversion as a function of `dtype`, and the peer's run on the test rows."""


def reservoirpy_cases(size: int, series: np.ndarray) -> Iterator[Case]:
    import reservoirpy
    import reservoirpy.jax

    for back_end, peer in (("NumPy", reservoirpy), ("JAX", reservoirpy.jax)):
        for option in ("", "input_to_readout", "feedback"):
            options = {option: True} if option else {}
            model = peer.ESN(
                units=size, sr=0.8, lr=0.7, input_scaling=0.3, ridge=PENALTY, seed=0, **options
            )
            model.fit(series[:TRAIN], series[1 : TRAIN + 1], warmup=WASHOUT)
            name = f"ReservoirPy, {back_end}" + (option and f", `{option}`")
            yield name, partial(interop.from_reservoirpy, model), partial(model.run, series[TRAIN:])


def orc_cases(size: int, series: np.ndarray) -> Iterator[Case]:
    from orc.forecaster import ESNForecaster, train_ESNForecaster

    def run(model: Any, state: Any) -> Any:
        return jax.vmap(model.readout.readout)(model.force(series[TRAIN:], state))

    for options in ({}, {"quadratic": True}, {"chunks": 3, "locality": 1}):
        model = ESNForecaster(3, size, Wr_density=10 / size, use_sparse_eigs=False, **options)
        model, states = train_ESNForecaster(model, series[:TRAIN], spinup=WASHOUT, beta=PENALTY)
        name = ", ".join(["orc", *(f"`{key}={value}`" for key, value in options.items())])
        convert = partial(interop.from_orc, model, state=np.asarray(states[-1]))
        yield name, convert, partial(run, model, states[-1])


def linear_cases(size: int, series: np.ndarray) -> Iterator[Case]:
    import control

    rng = np.random.default_rng(0)
    A, B, C, D = (rng.normal(size=shape) for shape in [(size, size), (size, 3), (3, size), (3, 3)])
    matrices = 0.9 * A / np.abs(np.linalg.eigvals(A)).max(), B, C / size**0.5, D
    first, second, u = control.ss(*matrices, True), scipy.signal.dlti(*matrices), series[TRAIN:]
    for reads in ("previous", "current"):
        yield (
            f'python-control, `reads="{reads}"`',
            partial(interop.from_control, first, reads=reads),
            lambda: control.forced_response(first, U=u.T).outputs.T,
        )
        yield (
            f'SciPy, `reads="{reads}"`',
            partial(interop.from_scipy, second, reads=reads),
            lambda: scipy.signal.dlsim(second, u)[1],
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=at_least(20), default=300, help="neurons or states")
    size = parser.parse_args(arguments).size
    device = start_jax("float64")
    series = standardized(jaxrc.datasets.lorenz(TRAIN + TEST))
    rows, worst = [], 0.0
    for cases in (reservoirpy_cases, orc_cases, linear_cases):
        for name, convert, run in cases(size, series):
            # The peer's run moves its state on, so it comes last.
            ours = [convert(dtype=dtype)(series[TRAIN:]) for dtype in ("float64", "float32")]
            theirs = np.asarray(run())
            errors = [np.abs(np.asarray(outputs) - theirs).max() for outputs in ours]
            rows.append([name, *(f"{error:.0e}" for error in errors)])
            worst = np.maximum(worst, errors[0])
    print_table(
        f"Largest difference, {size} states, {device}", ["From", "float64", "float32"], rows
    )
    if not worst <= LIMIT:
        sys.exit(f"A float64 difference of {worst:.1e} is over {LIMIT:g}.")


if __name__ == "__main__":
    main()
