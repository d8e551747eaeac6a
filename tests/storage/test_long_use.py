"""New hyperparameters compile nothing, and programs that must be new are let go."""

import gc

import jax
import numpy as np
import optax
import pytest
from jax.extend.backend import get_backend

import jaxrc
from jaxrc import _programs
from jaxrc.datasets import narma
from tests.oracles import count_compilations


def programs_held():
    gc.collect()
    return len(get_backend().live_executables())


def test_new_hyperparameters_compile_nothing(path):
    def job(seed):
        radius, leak, scale, bias, penalty = np.random.default_rng(seed).uniform(0.3, 0.9, 5)
        settings = dict(spectral_radius=radius, leak=leak, input_scale=scale, bias_scale=bias)
        reservoir = jaxrc.ESN(1, 40, degree=3, key=jax.random.key(seed), **settings)
        inputs, targets = narma(200)
        model = jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(penalty), washout=seed)
        jaxrc.save(path, model)
        return jaxrc.load(path)(inputs)

    job(1)
    assert count_compilations(lambda: [job(seed) for seed in range(2, 12)]) == 0


@pytest.mark.slow
def test_only_the_programs_of_recent_functions_are_kept(monkeypatch):
    monkeypatch.setattr(_programs, "_passing", _programs._Recent(2))
    apply = _programs.program(lambda f, x, label: (f(x), label))
    x, held, before = np.ones(2), [], programs_held()
    for factor in range(5):
        scale = lambda x, factor=factor: factor * x  # noqa: E731
        y, label = apply(scale, x, "y")
        assert (y.tolist(), label) == ([factor, factor], "y")
        held.append(programs_held() - before)
    assert count_compilations(lambda: apply(scale, 2 * x, "y")) == 0
    assert held == [1, 2, 2, 2, 2]


@pytest.mark.manual
@pytest.mark.parametrize("through", ["train", "fit"])
def test_a_new_optimizer_in_every_round_holds_no_more_programs(through):
    u, network = np.sin(np.arange(20.0)), jaxrc.ESN.from_weights([[0.5]], [[1.0]], 0)
    held = []
    for rate in np.linspace(1e-4, 1e-3, _programs._MOST_WITH_FUNCTIONS + 2):
        if through == "train":
            jaxrc.train(network, u, u, optimizer=optax.sgd(rate), steps=1)
        else:
            jaxrc.fit(network, u, u, readout=jaxrc.OptaxReadout(optax.sgd(rate), "squared", 2))
        held.append(programs_held())
    assert held[-1] <= held[-3]
