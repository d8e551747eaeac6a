"""Files written by jaxrc 0.1.0, with the outputs they gave then. Never regenerate them."""

import enum
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrc import AbstractSystem, Status, load, register
from jaxrc.storage._registry import _BUILT_IN, find_object

FOLDER = Path(__file__).parent / "version_1"


class Holder(AbstractSystem):
    contents: Any
    input_size = output_size = 1

    def init_state(self):
        return ()

    def step(self, state, u):
        return state, u


class Pair(NamedTuple):
    left: Any
    right: Any


class Colour(enum.Enum):
    RED = 1


class Squares(eqx.Module):
    weights: jax.Array

    def __call__(self, x):
        return self.weights @ x**2


def every_kind_of_node():
    return {
        "plain": [None, True, 3, "é", 0.1, -np.inf, 1 + 2j],
        "arrays": (jnp.arange(2.0), jnp.asarray(0.5), np.arange(2), np.float32(3)),
        "pair": Pair(Colour.RED, [jax.random.key(5), np.dtype("float32"), Status.LOW_PRECISION]),
        "numbered": {7: "seven"},
    }


@pytest.mark.parametrize(
    ("name", "precision", "states"),
    [
        ("sparse", "float32", 40),
        ("reduced", "float32", 4),
        ("projected", "float64", 5),
        ("transposed", "float64", 40),
    ],
)
def test_a_model_gives_the_outputs_that_it_gave(name, precision, states):
    with np.load(FOLDER / "expected.npz") as expected:
        inputs, outputs = expected["inputs"], expected[name]
    with jax.enable_x64(precision == "float64"):
        model = load(FOLDER / f"{name}.npz")
        assert (model.state_size, model.status) == (states, Status.SUCCESS)
        tolerance = 1000 * np.finfo(precision).eps
        np.testing.assert_allclose(model(inputs), outputs, atol=tolerance, rtol=0, strict=True)


@pytest.mark.parametrize("name", ["linear", "register", "affine"])
def test_a_linear_or_state_affine_system_gives_the_outputs_that_it_gave(name):
    with np.load(FOLDER / "expected_exact.npz") as expected:
        outputs = load(FOLDER / f"{name}.npz")(expected["inputs"])
        np.testing.assert_allclose(outputs, expected[name], atol=1e-13, rtol=0, strict=True)


@pytest.mark.parametrize("name", ["volterra", "module"])
def test_a_kernel_or_a_module_readout_gives_the_outputs_that_it_gave(name):
    register("test.Squares", Squares)
    with np.load(FOLDER / "expected_readouts.npz") as expected:
        outputs = load(FOLDER / f"{name}.npz")(expected["inputs"])
        np.testing.assert_allclose(outputs, expected[name], atol=1e-12, rtol=0, strict=True)


@pytest.mark.parametrize("name", ["barron", "ball", "functional"])
def test_a_barron_reservoir_or_target_gives_the_outputs_that_it_gave(name):
    with np.load(FOLDER / "expected_barron.npz") as expected:
        outputs = load(FOLDER / f"{name}.npz")(expected["inputs"])
        np.testing.assert_allclose(outputs, expected[name], atol=1e-13, rtol=0, strict=True)


def test_every_kind_of_node_keeps_its_meaning():
    for cls in (Holder, Pair, Colour):
        register(f"test.{cls.__name__}", cls)
    assert repr(load(FOLDER / "nodes.npz").contents) == repr(every_kind_of_node())


def test_no_activation_loses_its_name():
    names = "elu gelu hard_tanh identity leaky_relu relu sigmoid silu soft_sign softplus tanh"
    for module, functions in [(jax.nn, names.split()), (jnp, ["sin", "cos"])]:
        for name in functions:
            assert find_object(f"jaxrc.{name}") is getattr(module, name)


def test_an_ensemble_gives_the_mean_that_it_gave():
    ensemble = load(FOLDER / "ensemble.npz")
    assert [member.state_size for member in ensemble.members] == [1, 2, 1]
    poles = np.array([[0.5], [0.2], [0.1], [-0.3]])
    np.testing.assert_allclose(
        ensemble([1.0, 0, 0])[:, 0], (poles ** np.arange(3)[None]).sum(0) / 3
    )


@pytest.mark.parametrize(
    "name", ["families", "continuous", "feedback", "noisy", "parallel", "shared"]
)
def test_a_family_or_a_composition_gives_the_outputs_that_it_gave(name):
    with np.load(FOLDER / "expected_families.npz") as expected:
        outputs = load(FOLDER / f"{name}.npz")(expected["inputs"])
        np.testing.assert_allclose(outputs, expected[name], atol=1e-11, rtol=0, strict=True)


def test_blocks_keep_their_places():
    matrix = np.array([[0, 1, 0, 0], [2, 3, 0, 0], [0, 0, 4, 5], [0, 0, 6, 7]]) / 16
    np.testing.assert_array_equal(load(FOLDER / "blocks.npz").A.as_matrix(), matrix)


def test_a_classifier_gives_the_probabilities_that_it_gave():
    classifier = load(FOLDER / "classifier.npz")
    assert classifier.classes == ("a", "b")
    with np.load(FOLDER / "expected_families.npz") as expected:
        found = classifier.predict_proba(expected["inputs"])
        np.testing.assert_allclose(found, expected["classifier"], atol=1e-12, rtol=0)


def test_a_linear_core_gives_the_outputs_that_it_gave():
    outputs = load(FOLDER / "core.npz")([1.0, -2.0])
    first = 0.5 * 0.25 + 1 + 3 * np.tanh(0.25 + 2 + 0.5)
    np.testing.assert_allclose(
        outputs[:, 0], [first, first / 2 - 2 + 3 * np.tanh(first - 3.5)], 1e-6
    )


def test_every_built_in_class_is_in_a_file_and_in_the_manual():
    descriptions = ""
    for path in FOLDER.parent.glob("version_*/*.npz"):
        with np.load(path) as file:
            descriptions += file["jaxrc.json"].decode() if "jaxrc.json" in file else ""
    manual = (FOLDER.parents[2] / "docs/storage.md").read_text("utf-8")
    names = [name for name, thing in _BUILT_IN.items() if isinstance(thing, type)]
    assert [name for name in names if f'"{name}"' not in descriptions] == []
    assert [name for name in names if f"`{name}`" not in manual] == []
