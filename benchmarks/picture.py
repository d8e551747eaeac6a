"""Reduce a network, and draw the README's picture of it.

python benchmarks/picture.py
"""

import argparse
import io
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import jaxrc
from jaxrc.metrics import nrmse

PICTURE = Path(__file__).resolve().parents[1] / "docs/images/reduction.png"
SIZE = 1000
TRAIN, TEST, WASHOUT, SHOWN = 8000, 2000, 200, 80
FULL, SMALL = "#1f77b4", "#d95f02"


def draw(full: jaxrc.Model, reduction: jaxrc.Reduction, u: np.ndarray, y: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 3.6), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])

    jaxrc.plot.error_against_cost(reduction, ax=left)
    left.set_title("Reduction searches for the cheapest model")

    outputs = [np.asarray(model(u))[TRAIN:] for model in (full, reduction.model)]
    errors = [float(nrmse(output, y[TRAIN:])) for output in outputs]
    print(f"Test NRMSE: {errors[0]:.4g} full, {errors[1]:.4g} reduced")
    right.plot(y[TRAIN:][:SHOWN], color="0.8", linewidth=5, label="truth")
    right.plot(outputs[0][:SHOWN], color=FULL, label=f"{SIZE:,} neurons: NRMSE {errors[0]:.3f}")
    states, neurons = reduction.model.state_size, reduction.model.reservoir.size
    name = f"reduced to {states} states and {neurons} neurons: NRMSE {errors[1]:.3f}"
    right.plot(outputs[1][:SHOWN], "o", color=SMALL, markersize=3, label=name)
    low, high = right.get_ylim()
    right.set(xlabel="Step of unseen data", ylabel="NARMA-10 output", xlim=(0, SHOWN - 1))
    right.set(title="That model does the same job", ylim=(low, high + 0.35 * (high - low)))
    right.legend(loc="upper left", frameon=False)
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--output", type=Path, default=PICTURE)
    output = parser.parse_args().output
    jax.config.update("jax_enable_x64", True)

    u, y = map(np.asarray, jaxrc.datasets.narma(TRAIN + TEST))
    weights_key, reduction_key = jax.random.split(jax.random.key(0))
    reservoir = jaxrc.ESN(1, SIZE, input_scale=0.03, bias_scale=0.1, key=weights_key)
    data = u[:TRAIN], y[:TRAIN]
    full = jaxrc.fit(reservoir, *data, readout=jaxrc.Ridge(1e-9), washout=WASHOUT)
    reduction = jaxrc.reduce(full, *data, washout=WASHOUT, key=reduction_key)

    draw(full, reduction, u, y).savefig(png := io.BytesIO(), format="png")
    # A palette takes a third of the room.
    Image.open(png).convert("RGB").quantize(128).save(output, optimize=True)
    print(f"Wrote {output}, {output.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
