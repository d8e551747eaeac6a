import importlib
from pathlib import Path

import jax
import pytest

import jaxrc
from jaxrc.datasets import narma


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr("jaxrc.storage._registry._registered", {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.fixture(scope="session")
def model():
    """A fitted sparse network in float64."""
    reservoir = jaxrc.ESN(1, 40, degree=3, leak=0.8, key=jax.random.key(0))
    return jaxrc.fit(reservoir, *narma(200), washout=20)
