"""A reduction's verdict cannot be fooled, and its model is safe to deploy."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.core import Dataset
from tests.reduction.held import held_rows

RANDOM = np.random.default_rng(0)
INPUTS, FRESH = RANDOM.uniform(-1, 1, (2, 1200, 1))


def plant(u):
    y = np.zeros((len(u) + 2, 1))
    for t in range(len(u)):
        y[t + 2] = 1.2 * y[t + 1] - 0.6 * y[t] + np.tanh(2 * u[t])
    return y[2:]


def fitted(inputs, targets, **options):
    network = jaxrc.ESN(1, 80, key=None, **options)
    return jaxrc.fit(network, inputs, targets, readout=jaxrc.Ridge(1e-6), washout=30)


def error(model, output=0):
    return float(jaxrc.metrics.nrmse(model(FRESH)[30:, output], plant(FRESH)[30:, 0]))


@pytest.fixture(scope="module")
def reduced():
    targets = plant(INPUTS) + RANDOM.normal(0, 0.03, INPUTS.shape)
    return jaxrc.reduce(fitted(INPUTS, targets), INPUTS, targets, tolerance=0.005, washout=30)


def test_stretches_are_spread_and_leave_out_the_washout():
    held = held_rows(RANDOM.normal(size=(5100, 1)), washout=100)
    assert not held[:100].any() and held.sum() == 1000
    assert held[100:].reshape(10, -1).sum(1).tolist() == [100] * 10


def test_stretches_find_the_only_active_part_of_a_record():
    targets = np.zeros((5000, 1))
    targets[2000:2150] = RANDOM.normal(size=(150, 1))
    held = held_rows(targets)
    assert 0.5 < targets[held].var() / targets[~held].var() < 2


def test_a_stretch_does_not_run_on_into_the_next_washout():
    position = np.tile(np.arange(20), 50)
    data = Dataset(INPUTS[:1000], INPUTS[:1000], position >= 5, position)
    assert not data.stretches(0.2)[position < 5].any()


def test_a_record_that_ends_at_rest_is_judged_where_it_moves():
    inputs = np.where(np.arange(1200)[:, None] < 800, INPUTS, 0)
    model = fitted(inputs, plant(inputs))
    reduction = jaxrc.reduce(model, inputs, plant(inputs), washout=30)
    assert error(reduction.model) < error(model) + 0.015
    assert reduction.error > error(reduction.model) / 3


def test_an_unpredictable_output_hides_no_loss_on_another():
    targets = np.hstack([RANDOM.normal(size=(1200, 1)), plant(INPUTS)])
    model = fitted(INPUTS, targets)
    reduction = jaxrc.reduce(model, INPUTS, targets, washout=30)
    assert reduction.baselines[0] > 0.9 and (reduction.errors <= reduction.baselines + 0.01).all()
    assert error(reduction.model, 1) < error(model, 1) + 0.015
    with pytest.warns(UserWarning, match="on output 1, against"):
        missed = jaxrc.reduce(model, INPUTS, targets, states=1, neurons=2, washout=30)
    assert missed.status == jaxrc.Status.TOLERANCE_MISSED


def test_the_search_finds_the_plants_order_and_lists_its_candidates(reduced):
    network, rows = reduced.model.reservoir, reduced.candidates
    assert network.output_size == network.activation.linear == 2 and error(reduced.model) < 0.02
    (own,) = [row for row in rows if (row.states, row.neurons) == (2, network.size)]
    hidden = network.size - 2
    assert own == (reduced.method, 2, network.size, 8 + 5 * hidden, pytest.approx(reduced.error))
    assert rows[-1][:3] == ("original", 80, 80) and list(rows) == sorted(rows, key=lambda r: r.cost)
    assert repr(rows).splitlines()[0].split() == ["method", "states", "neurons", "cost", "error"]


def test_it_starts_at_rest_and_survives_16_bits(reduced):
    outputs = np.asarray(reduced.model(np.zeros(500)))
    assert np.ptp(outputs) < 1e-9 and abs(outputs[0, 0]) < 0.05

    def rounded(a):
        if not eqx.is_inexact_array(a) or a.ndim < 2:
            return a
        unit = np.abs(a).max() / 32767
        return (a / unit).round() * unit

    assert error(jax.tree.map(rounded, reduced.model)) < 1.1 * error(reduced.model)


def test_a_linear_core_is_reduced_again(reduced):
    again = jaxrc.reduce(reduced.model, INPUTS, states=2, neurons=3, tolerance=0.05, washout=30)
    assert again.model.reservoir.size == 3 and error(again.model) < 0.05
    # One neuron leaves no room for a core.
    with pytest.warns(UserWarning, match="With 2 states and 1 neurons"):
        least = jaxrc.reduce(reduced.model, INPUTS, states=2, neurons=1, washout=30)
    assert least.model.reservoir.size == 1 and error(least.model) < 1


def test_a_size_too_large_to_refine_is_filled_with_a_smaller_core(monkeypatch):
    monkeypatch.setattr("jaxrc.reduction._cores.MOST_WEIGHTS", 100)
    monkeypatch.setattr("jaxrc.reduction._cores._USUAL_WEIGHTS", 60)
    model = fitted(INPUTS, plant(INPUTS))
    small = jaxrc.reduce(model, INPUTS, plant(INPUTS), states=8, neurons=20, washout=30).model
    assert (small.state_size, small.reservoir.size) == (8, 20)
    assert small.reservoir.activation.linear == 3 and error(small) < error(model)
