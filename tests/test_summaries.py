import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.core import LinearReadout, Scaling
from tests.test_every_system import GAIN, KEY, SYSTEMS


def zeros(tree):
    """Arrays of the right shapes, without compiling the constructor."""
    return jax.tree.map(
        lambda a: np.zeros(a.shape, a.dtype) if isinstance(a, jax.ShapeDtypeStruct) else a, tree
    )


@pytest.fixture
def model():
    reservoir = jaxrc.ESN.from_weights(np.eye(3) / 2, np.ones((3, 2)), 0.0, leak=0.25)
    scaling = Scaling(jnp.zeros(2), jnp.ones(2))
    readout = LinearReadout(jnp.ones((3, 1)), jnp.zeros(1), jnp.array(1e-4))
    return jaxrc.Model(scaling, reservoir, readout, jnp.array(0))


def test_a_model_gives_its_sizes_settings_and_names_as_text(model):
    lines = repr(model.with_names(["u", "\x1b[2J\n"], ["y"])).splitlines()
    numbers = (2 + 2) + (9 + 6 + 3 + 1) + (3 + 1 + 1)
    assert lines[0] == (
        f"Model(2 inputs, 1 output, 3 states, {numbers} numbers in float64; status SUCCESS)"
    )
    assert "3 neurons" in lines[2] and "leak 0.25" in lines[2] and "penalty 0.0001" in lines[3]
    assert lines[4:] == [r"  input_names: ['u', '\x1b[2J\n']", "  output_names: ['y']"]


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_system_prints_briefly(name):
    system = zeros(eqx.filter_eval_shape(SYSTEMS[name], KEY, GAIN))
    text = repr(system)
    assert text.startswith(f"{type(system).__name__}(2 inputs, {system.output_size} outputs")
    assert text.count("\n") < 6


def test_what_transformations_make_of_a_model_prints_its_tree(model):
    arrays, rest = eqx.partition(model, eqx.is_array)
    stack = eqx.combine(jax.tree.map(lambda a: np.stack([a, a]), arrays), rest)
    traced = []
    eqx.filter_eval_shape(lambda m: traced.append(repr(m)), model)
    with jax.enable_x64(False):
        traced.append(repr(model))
    for text in (repr(stack), repr(rest), repr(jax.tree.map(jnp.shape, arrays)), *traced):
        assert text.startswith("Model(\n  scaling=Scaling(")


def test_a_reduction_shows_what_applies():
    system = jaxrc.LinearSystem(np.diag([0.5, 0.0]), np.array([[1.0], [0]]), np.array([[3.0, 0]]))
    lines = repr(jaxrc.balanced_truncation(system, 1)).splitlines()
    assert lines[0] == "Reduction(2 states to 1; status SUCCESS)"
    assert [line.split(":")[0] for line in lines[1:]] == ["  bound", "  singular_values", "  model"]
    # 3 / (1 - 0.5²)
    assert lines[2].startswith("  singular_values: [4")


def test_long_arrays_and_lists_are_cut(model):
    assert repr(jaxrc.RidgeCV(np.arange(1.0, 10), folds=3)) == (
        "RidgeCV(penalties=[1, 2, 3, 4, 5, 6, and 3 more], folds=3)"
    )
    assert repr(jaxrc.Concat(*[model.scaling] * 50)).endswith("\n  and 46 more systems")
    classifier = jaxrc.Classifier(model, None, jnp.array(2.0), None, tuple("abcdefgh"), "last", 0)
    assert repr(classifier).startswith(
        "Classifier(8 labels)\n  classes: ['a', 'b', 'c', 'd', 'e', 'f', and 2 more]\n"
    )
