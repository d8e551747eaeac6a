"""Saved fields are fixed by the layouts, whatever becomes of the classes."""

import dataclasses
import json

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.storage import _layouts, _registry


@pytest.mark.parametrize("name", _layouts.LAYOUTS)
def test_a_layout_fills_every_attribute_of_its_class(name):
    layout = _layouts.LAYOUTS[name]
    attributes = layout.from_file(dict.fromkeys(layout.fields.split(), 0))
    assert set(attributes) == {field.name for field in dataclasses.fields(layout.cls)}


class Reorganised(jaxrc.AbstractSystem):
    """`Identity` as a later release might define it."""

    shape: tuple[int] = eqx.field(static=True)
    input_size = output_size = property(lambda self: self.shape[0])

    def init_state(self):
        return ()

    def step(self, state, u):
        return state, u


def test_a_class_with_other_attributes_reads_and_writes_the_same_files(tmp_path, monkeypatch):
    network = jaxrc.ESN(3, 4, key=jax.random.key(0))
    jaxrc.save(old := tmp_path / "old.npz", jaxrc.Chain(jaxrc.Identity(3), network))
    layout = _layouts.LAYOUTS["jaxrc.Identity"]._replace(
        cls=Reorganised,
        save=lambda attributes: {"input_size": attributes["shape"][0]},
        load=lambda fields: {"shape": (fields["input_size"],)},
    )
    monkeypatch.setitem(_layouts.LAYOUTS, "jaxrc.Identity", layout)
    monkeypatch.setitem(_registry._BUILT_IN, "jaxrc.Identity", Reorganised)
    loaded = jaxrc.load(old)
    assert loaded.systems[0] == Reorganised((3,))
    jaxrc.save(new := tmp_path / "new.npz", loaded)
    with np.load(old) as a, np.load(new) as b:
        assert json.loads(a["jaxrc.json"]) == json.loads(b["jaxrc.json"])
