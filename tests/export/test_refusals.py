"""What cannot be exported is refused by name."""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import export
from jaxrc.core import ModuleReadout, assemble
from tests.export.models import Draw

EVERY = pytest.mark.parametrize("write", [getattr(export, name) for name in export.__all__])


@pytest.fixture
def model():
    draw = Draw()
    return draw.model(draw.network())


def spoiled(model, value):
    weights = np.array(model.readout.weights)
    weights[1, 0] = value
    return eqx.tree_at(lambda m: m.readout.weights, model, jnp.asarray(weights))


@EVERY
def test_unsound_systems(write, model):
    with pytest.raises(ValueError, match=r"`system.readout.weights` holds nan"):
        write(spoiled(model, np.nan))
    with pytest.raises(ValueError, match=r"failed fit.*SOLVE_FAILED"):
        write(Draw().model(model.reservoir, jaxrc.Status.SOLVE_FAILED))
    with pytest.raises(ValueError, match=r"`system` is a stack of shape \(2,\)"):
        write(jax.tree.map(lambda a: np.stack([a, a]), model))
    with pytest.raises(TypeError, match=r"is a Reduction.*pass its `.model`"):
        write(jaxrc.Reduction(model, model.status, None, None, None, None, None))
    with pytest.raises(TypeError, match="must be a system"):
        write("model.npz")
    with pytest.raises(TypeError, match="cannot run under jit"):
        eqx.filter_jit(write)(model)


@EVERY
def test_float64_is_not_rounded_in_silence(write, model):
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        write(model)


def test_c_refuses_infinity_and_a_failed_part(model):
    with pytest.raises(ValueError, match=r"`system.readout.weights` holds -inf"):
        export.to_c(spoiled(model, -np.inf))
    failed = Draw().model(model.reservoir, jaxrc.Status.NO_ROWS)
    with pytest.raises(ValueError, match="NO_ROWS"):
        export.to_c(assemble(jaxrc.Chain, systems=(model, failed)))


def test_c_names_the_part_that_it_cannot_write(model):
    class Clipped(jaxrc.ESN):
        def step(self, state, u):
            return super().step(state, jnp.clip(u, -1, 1))

    def swish(x):
        return x

    draw = Draw()
    parts = {
        r"`system.reservoir.systems\[1\]` is a NVAR": jaxrc.Concat(model, jaxrc.NVAR(2, 2)),
        "`system.reservoir` is a Clipped": assemble(Clipped, **vars(model.reservoir)),
        "`system.reservoir.activation` is swish.*tanh": draw.network(activation=swish),
    }
    for message, reservoir in parts.items():
        with pytest.raises(TypeError, match=f"{message}.*export.step"):
            export.to_c(draw.model(reservoir))
    with pytest.raises(TypeError, match=r"`system.readout` is a ModuleReadout"):
        export.to_c(model._around(model.reservoir, ModuleReadout(jnp.sum, 5, 1)))
    with pytest.raises(ValueError, match=r"`system.readout` takes 3 inputs, but is given 5"):
        export.to_c(model._around(model.reservoir, draw.readout(3)))


@pytest.mark.parametrize("platforms", ["cpu", [], ["gpu"], 3])
def test_bad_platforms(model, platforms):
    with pytest.raises(ValueError, match=r"`platforms` is .*cuda"):
        export.step(model, platforms=platforms)


def test_bad_steps(model):
    with pytest.raises(ValueError, match="`steps` must be at least 1"):
        export.run(model, steps=0)


def test_only_jax_programs_need_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    with pytest.raises(ImportError, match="pip install flatbuffers"):
        export.step(model)
    assert "model_step" in export.to_c(model)
