"""Exported programs give the system's numbers, without jaxrc."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import export
from tests import test_every_system as every
from tests.export.models import Draw, U, flat
from tests.oracles import Oscillators, esn_states, oscillator_outputs

ELSEWHERE = """
import sys
from pathlib import Path
sys.modules["jaxrc"] = sys.modules["equinox"] = None
import jax
import numpy as np

start, step, run = (jax.export.deserialize(Path(n).read_bytes()) for n in ("start", "step", "run"))
inputs = np.load("inputs.npy")
state, first = step.call(start.call(), inputs[0])
state, rest = run.call(state, inputs[1:])
np.save("outputs.npy", np.vstack([first, rest]))
"""


def revived(exported):
    return jax.export.deserialize(exported.serialize())


def test_a_system_of_ones_own_runs_in_a_process_without_jaxrc(tmp_path, float32):
    system = Oscillators(jnp.asarray([0.3, 0.9]), jnp.asarray([-1.0, 0.5]), 6)
    for name, write in {"start": export.init_state, "step": export.step, "run": export.run}.items():
        (tmp_path / name).write_bytes(write(system).serialize())
    np.save(tmp_path / "inputs.npy", U[:, :1].astype(np.float32))
    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=tmp_path, check=True)
    expected = oscillator_outputs(system, U)
    np.testing.assert_allclose(np.load(tmp_path / "outputs.npy"), expected, atol=1e-5)


def test_a_run_takes_any_length_or_the_given_one():
    network = Draw().network()
    expected, run = esn_states(network, U), revived(export.run(network))
    state, first = run.call(np.zeros(5), U[:1])
    state, rest = run.call(state, U[1:])
    np.testing.assert_allclose(np.vstack([first, rest, state]), [*expected, expected[-1]], 1e-12)
    fixed = revived(export.run(network, steps=len(U) - 1))
    np.testing.assert_allclose(fixed.call(expected[0], U[1:])[1], expected[1:], 1e-12)
    with pytest.raises(ValueError, match="Shape mismatch"):
        fixed.call(np.zeros(5), U)


def test_a_system_without_memory_has_an_empty_state():
    squares = jaxrc.Squares(2)
    state = revived(export.init_state(squares)).call()
    assert (state.shape, state.dtype) == ((0,), np.float64)
    np.testing.assert_array_equal(export.step(squares).call(state, U[0])[1], [*U[0], *U[0] ** 2])


@pytest.mark.parametrize("write", [export.step, export.run])
def test_products_keep_their_precision_on_accelerators(write, float32):
    draw = Draw()
    model = draw.model(draw.reduced(6, 8))
    exported = write(model, platforms=["cpu", "cuda", "tpu"])
    assert revived(exported).platforms == ("cpu", "cuda", "tpu")
    products = [line for line in exported.mlir_module().split("\n") if "hlo.dot_general" in line]
    assert len(products) >= 3
    assert all("HIGHEST" in line for line in products)
    assert "HIGHEST" not in write(model).mlir_module()


@pytest.mark.manual
@pytest.mark.parametrize("name", [*every.SYSTEMS, "projected", "ensemble"])
def test_every_system(name):
    model = every.train(every.SYSTEMS.get(name, every.deep)(every.KEY, every.GAIN))
    if name == "projected":
        model = jaxrc.balanced_projection(model, every.U, 4).model
    elif name == "ensemble":
        model = jaxrc.Ensemble([model, every.train(every.deep(every.KEY, 0.2))])
    # Long enough for a run of a fixed length to be cut into lanes.
    inputs = np.tile(every.U, (40, 1))
    last, expected = every.by_steps(model, inputs)
    start = revived(export.init_state(model)).call()
    assert start.shape == (model.state_size,)
    state, first = revived(export.step(model)).call(start, inputs[0])
    for steps in (None, len(inputs) - 1):
        after, rest = revived(export.run(model, steps=steps)).call(state, inputs[1:])
        np.testing.assert_allclose(np.vstack([first, rest]), expected, atol=1e-10)
        np.testing.assert_allclose(after, flat(last), atol=1e-10)
