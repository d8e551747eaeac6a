"""Time a backward pass through a long run, against the forward pass. Prints Markdown.

The gradient is that of the mean squared error with respect to every array of a model, and its time
includes the forward pass. Each row is measured in a fresh process.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from _harness import at_least, figure, isolated, peak_bytes, print_table, repeat, start_jax
from _problem import WASHOUT, draw_network, noisy_lorenz


def make_series(steps: int) -> np.ndarray:
    start_jax("float64")
    return noisy_lorenz(steps + 1)


def passes(size: int, series: np.ndarray, dtype: str, ours: bool) -> tuple[Any, Any]:
    """The forward call and the gradient's. With `ours` off, JAX differentiates the plain scan."""
    start_jax(dtype)
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    import jaxrc

    inputs, targets = jnp.asarray(series[:-1]), jnp.asarray(series[1:])
    start = inputs[: 2 * WASHOUT], targets[: 2 * WASHOUT]
    model = jaxrc.fit(draw_network(size), *start, readout=jaxrc.LMS())

    def plain(model: Any, inputs: Any) -> Any:
        return jax.lax.scan(lambda x, u: model.step(x, u), model.init_state(), inputs)[1]

    def loss(model: Any, inputs: Any, targets: Any) -> Any:
        return jnp.mean(((model(inputs) if ours else plain(model, inputs)) - targets) ** 2)

    forward = eqx.filter_jit(jaxrc.Model.__call__ if ours else plain)
    backward = eqx.filter_jit(eqx.filter_grad(loss))
    return lambda: forward(model, inputs), lambda: backward(model, inputs, targets)


def measure(size: int, series: np.ndarray, dtype: str, ours: bool) -> list[str]:
    device, (forward, backward) = start_jax(dtype), passes(size, series, dtype, ours)
    run = repeat(forward, 5, 20)[1].best
    gradient, timing = repeat(backward, 5, 20)
    return [
        "`model(inputs)`" if ours else "`lax.scan` over `step`",
        f"{dtype}, {device}",
        *map(figure, (run, timing.best, timing.best / run, peak_bytes() / 1e9)),
        f"{np.linalg.norm(gradient.reservoir.bias):.4g}",
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size", type=at_least(10), default=1000, help="neurons")
    parser.add_argument("--steps", type=at_least(2 * WASHOUT), default=100_000, help="steps")
    options = parser.parse_args(argv)
    series = isolated(make_series, options.steps)
    print_table(
        f"## {options.size:,} neurons on {options.steps:,} steps",
        ["Through", "On", "Forward, s", "Gradient, s", "Ratio", "Peak, GB", "Its norm in bias"],
        (
            isolated(measure, options.size, series, dtype, ours)
            for dtype in ("float32", "float64")
            for ours in (True, False)
        ),
    )


if __name__ == "__main__":
    main()
