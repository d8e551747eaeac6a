"""Channel names, which format version 2 adds. Never regenerate the file in `version_2`."""

import dataclasses
import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc import load, save
from jaxrc.datasets import narma

HERE = Path(__file__).parent


def names(model):
    return model.input_names, model.output_names


def version(path):
    with np.load(path) as file:
        return json.loads(file["jaxrc.json"])["version"]


def test_a_file_gives_the_names_and_the_outputs_that_it_gave():
    model = load(HERE / "version_2/named.npz")
    assert names(model) == (("flow (m³/s)", 'valve "A"'), ("level",))
    assert model([[3.0, 10.0]]) == 3 * (3 - 1) / 2 + 5 * (10 - 2) / 4 + 7


@pytest.mark.parametrize("name", ["version_1/sparse", "version_1/projected", "version_2/named"])
def test_a_model_is_written_as_it_was_byte_for_byte(path, name):
    save(path, load(HERE / f"{name}.npz"))
    assert path.read_bytes() == (HERE / f"{name}.npz").read_bytes()


def test_a_model_without_names_has_the_structure_of_a_new_one(model):
    assert jax.tree.structure(load(HERE / "version_1/sparse.npz")) == jax.tree.structure(model)


def test_names_anywhere_make_version_2(path, model):
    named = model.with_names(["u"], ["y"])
    for system, expected in [
        (model, 1),
        (named, 2),
        (dataclasses.replace(model, output_names=("y",)), 2),
        (jaxrc.Ensemble([model, named]), 2),
    ]:
        save(path, system)
        assert version(path) == expected
        assert eqx.tree_equal(load(path), system)


def test_names_that_would_not_load_are_not_saved(path, model):
    with pytest.raises(ValueError, match="`input_names` must be a tuple of 1 different strings"):
        save(path, dataclasses.replace(model, input_names=("a", "b")))


DATA = narma(200)
CHANGES = {
    "reduce": lambda model: jaxrc.reduce(model, *DATA, tolerance=1, states=2, neurons=4).model,
    "train": lambda model: jaxrc.train(model, *DATA, optimizer=optax.sgd(0.1), steps=1)[0],
    "project": lambda model: jaxrc.balanced_projection(model, DATA[0], 2).model,
}
EXACT_CHANGES = {
    "reduce": lambda model: jaxrc.reduce(model, DATA[0], tolerance=1, states=2).model,
    "canonicalize": lambda model: jaxrc.canonicalize(model).model,
    "truncate": lambda model: jaxrc.balanced_truncation(model, 2).model,
    "basis": lambda model: jaxrc.change_basis(model, 2 * np.eye(model.state_size)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_network_keeps_its_names(model, change):
    assert names(CHANGES[change](model.with_names(["u"], ["y"]))) == (("u",), ("y",))


@pytest.mark.parametrize("change", EXACT_CHANGES)
def test_a_linear_model_keeps_its_names(model, change):
    readout = jax.tree.map(lambda a: a[:4] if a.ndim == 2 else a, model.readout)
    linear = jaxrc.Model(model.scaling, jaxrc.DelayLine(1, 4).as_linear(), readout, model.status)
    assert names(EXACT_CHANGES[change](linear.with_names(["u"], ["y"]))) == (("u",), ("y",))
