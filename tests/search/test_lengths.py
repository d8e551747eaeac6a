"""A sweep's programs serve many lengths, numbers of series and horizons."""

import jax
import numpy as np
import pytest

import jaxrc
from tests.labelled import waves
from tests.oracles import count_compilations
from tests.search.problems import INPUTS, TARGETS, network, run

WAVE = np.sin(0.4 * np.arange(301))
SEQUENCES, LABELS = waves(60)


def classifiers(count, representation):
    build = lambda key, leak: jaxrc.ESN(2, 8, leak=leak, key=key)  # noqa: E731
    options = {"representation": representation, "washout": 0, "seeds": 1}
    return run({"leak": [0.5]}, SEQUENCES[:count], LABELS[:count], build, **options)


def ragged(n):
    ends = range(n // 2, n, 40)
    return [INPUTS[e - 45 : e] for e in ends], [TARGETS[e - 45 : e] for e in ends]


CALLS = {
    "one step": lambda n: run(inputs=INPUTS[:n], targets=TARGETS[:n]),
    "ragged": lambda n: run({"leak": [0.5]}, *ragged(n), washout=n // 30),
    "forecasts": lambda n: run({"leak": [0.5]}, WAVE[:n], WAVE[1 : n + 1], horizon=n // 7),
    "noise": lambda n: run({}, INPUTS[:n], TARGETS[:n], lambda key: jaxrc.Noisy(network(key), 0.1)),
    "sequences": lambda n: classifiers(n // 20 + 45, "mean"),
    "reduce": lambda n: run({}, INPUTS[:n], TARGETS[:n], seeds=1).reduce([2, 4]),
    "tune": lambda n: jaxrc.tune(INPUTS[:n], TARGETS[:n], size=24, key=None, budget=64),
}


@pytest.mark.parametrize("name", CALLS)
def test_another_length_compiles_nothing(name, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: jax.local_devices()[:1])
    CALLS[name](300)
    assert count_compilations(lambda: CALLS[name](271) and None) == 0
