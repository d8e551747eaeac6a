"""Write a network and its reduction in C, and print their size, error and time per step.

python benchmarks/deploy.py
python benchmarks/deploy.py --cross "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -Os"
"""

import argparse
import ctypes
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from _harness import at_least, describe_cpu, figure, print_table, repeat
from _tasks import STRICT, object_kilobytes

import jaxrc

TRAIN, TEST, WASHOUT = 4000, 10_000, 200
# In a file of its own, so that each step is a call, as it is in firmware.
LOOP = """
#define MODEL_HEADER_ONLY
#include "model.c"
const long ram = sizeof(model_state);
void run(const model_real *inputs, model_real *outputs, int steps)
{
    static model_state state;
    model_reset(&state);
    for (int t = 0; t < steps; ++t)
        model_step(&state, inputs + t * MODEL_INPUTS, outputs + t * MODEL_OUTPUTS);
}
"""


def measure(
    model: jaxrc.Model, inputs: np.ndarray, exact: np.ndarray, options: argparse.Namespace
) -> dict[str, str]:
    """One row of the table. `exact` holds the outputs of the same weights in float64."""
    outputs, row = np.empty(exact.shape, inputs.dtype), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.c").write_text(jaxrc.export.to_c(model))
        (folder / "loop.c").write_text(LOOP)
        row["object, KB"] = f"{object_kilobytes(model, options.cc):.1f}"
        if options.cross:
            row["cross object, KB"] = f"{object_kilobytes(model, options.cross):.1f}"
        link = ["-shared", "-fPIC", "model.c", "loop.c", "-lm", "-o", "model.so"]
        subprocess.run([*shlex.split(options.cc), *STRICT, *link], cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / "model.so"))
    row["RAM, bytes"] = f"{ctypes.c_long.in_dll(library, 'ram').value:,}"

    start, series = jaxrc.export.init_state(model).call(), jnp.asarray(inputs)
    run, step = (jax.jit(write(model).call) for write in (jaxrc.export.run, jaxrc.export.step))

    def by_steps() -> jax.Array:
        state = start
        for u in inputs:
            state, _ = step(state, u)
        return state

    calls = {
        "C": lambda: library.run(inputs.ctypes, outputs.ctypes, len(inputs)),
        "JAX run": lambda: run(start, series),
        "JAX step from Python": by_steps,
    }
    seconds = {name: repeat(call, 5, options.patience)[1].best for name, call in calls.items()}
    own = np.asarray(model(inputs))
    pairs = {"C to JAX": (outputs, own), "C to float64": (outputs, exact)}
    for name, (a, b) in (pairs | {"JAX to float64": (own, exact)}).items():
        row[name] = f"{np.abs(a - b).max():.1e}"
    return row | {f"{name}, µs": figure(1e6 * s / len(inputs)) for name, s in seconds.items()}


def models(options: argparse.Namespace) -> Iterator[tuple[str, jaxrc.Model, np.ndarray]]:
    """Each with its task and test inputs. The last has large weights, which magnify rounding."""
    key, series = jax.random.key(0), np.asarray(jaxrc.datasets.mackey_glass(TRAIN + TEST, dt=6.0))
    reservoir = jaxrc.ESN(1, options.size, spectral_radius=0.8, key=key)
    data = series[:TRAIN], series[1 : TRAIN + 1]
    full = jaxrc.fit(reservoir, *data, readout=jaxrc.Ridge(1e-4), washout=WASHOUT)
    yield "Mackey-Glass", full, series[TRAIN:]
    sizes = {"states": options.states, "neurons": options.neurons}
    yield "Mackey-Glass", jaxrc.reduce(full, *data, washout=WASHOUT, **sizes).model, series[TRAIN:]

    u, y = map(np.asarray, jaxrc.datasets.narma(TRAIN + TEST))
    reservoir = jaxrc.ESN(1, options.size, input_scale=0.03, bias_scale=0.1, key=key)
    yield "NARMA-10", jaxrc.fit(reservoir, u[:TRAIN], y[:TRAIN], washout=WASHOUT), u[TRAIN:]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--size", type=at_least(2), default=1000, help="neurons of the full model")
    parser.add_argument("--states", type=at_least(1), default=8)
    parser.add_argument("--neurons", type=at_least(1), default=24)
    parser.add_argument("--cc", default="cc -O2", help="the compiler, with its flags")
    parser.add_argument("--cross", help="another, whose object file is only measured")
    parser.add_argument("--patience", type=float, default=3, help="seconds for each timing")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    print(f"{describe_cpu()}, JAX {jax.__version__}, {options.cc}")

    rows = {}
    for task, model, inputs in models(options):
        name = f"{task}, {model.state_size:,} states, {model.reservoir.size:,} neurons"
        print(f"{name}: readout weights of norm {figure(np.linalg.norm(model.readout.weights))}")
        with jax.enable_x64(True):
            double = jax.tree.map(lambda a: a.astype(float) if a.dtype.kind == "f" else a, model)
            exact = np.asarray(double(inputs))
            in_double = measure(double, inputs.astype(float), exact, options)
        rows[f"{name}, float32"] = measure(model, inputs, exact, options)
        rows[f"{name}, float64"] = in_double
    title = f"Sizes, the largest differences in {TEST:,} outputs, and times per step"
    print_table(title, ["model", *in_double], ([name, *row.values()] for name, row in rows.items()))


if __name__ == "__main__":
    main()
