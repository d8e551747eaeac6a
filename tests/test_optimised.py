"""The main paths against NumPy, compiled with XLA's optimisations as they are for users.

Series are long enough to be cut into lanes and padded.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrc
from tests.labelled import SIZE, classify, waves
from tests.oracles import central_difference, esn_states, esn_step, memory_task, ridge
from tests.search.problems import members, network, numpy_nrmse, numpy_score, run

pytestmark = pytest.mark.usefixtures("optimised")

KEY, WASHOUT, PENALTY = jax.random.key(0), 50, 0.1
TIME = np.arange(3001)[:, None]
SERIES = np.sin(0.4 * TIME) * np.cos(0.09 * TIME) + 0.05 * memory_task(3001)[0]


def numpy_fit(reservoir, penalty=PENALTY):
    """The states, and the readout's weights and intercept."""
    x = esn_states(reservoir, SERIES[:-1])
    return x, *ridge(x[WASHOUT:], SERIES[WASHOUT + 1 :], penalty)


def fit(reservoir, penalty=PENALTY):
    options = {"readout": jaxrc.Ridge(penalty), "washout": WASHOUT, "standardize": False}
    return jaxrc.fit(reservoir, SERIES[:-1], SERIES[1:], **options)


def test_fit_run_step_and_forecast(dtype):
    reservoir = jaxrc.ESN(1, 120, leak=0.7, key=KEY)
    model, (x, weights, intercept) = fit(reservoir), numpy_fit(reservoir)
    tolerance = 1e-4 if dtype == np.float32 else 1e-10
    state, outputs = model.run(SERIES[:-1])
    assert_allclose(outputs, x @ weights + intercept, atol=tolerance)
    last, expected = x[-1], []
    for _ in range(10):
        expected.append(last @ weights + intercept)
        last = esn_step(reservoir, last, expected[-1])
    assert_allclose(jaxrc.forecast(model, SERIES[:-1], 10), expected, atol=10 * tolerance)
    assert_allclose(model.step(state, expected[0])[1], expected[1], atol=tolerance)


def test_the_gradient_of_a_fit():
    def loss(leak):
        model = fit(jaxrc.ESN(1, 30, leak=leak, key=KEY))
        return jnp.mean((model(SERIES[:-1]) - SERIES[1:])[WASHOUT:] ** 2)

    def numpy_loss(leak):
        x, weights, intercept = numpy_fit(jaxrc.ESN(1, 30, leak=leak, key=KEY))
        return np.mean((x @ weights + intercept - SERIES[1:])[WASHOUT:] ** 2)

    expected = central_difference(numpy_loss, 0.6, 1e-5)
    assert_allclose(jax.jit(jax.grad(loss))(0.6), expected, rtol=1e-6)


def test_a_sweep(float32):
    inputs, targets = memory_task(3000)
    result = run({"leak": [0.5, 1.0]}, inputs, targets, seeds=1, penalties=[1e-2, 1.0])
    for index, point, key, penalty in members(result):
        expected = numpy_score(network(key, **point), penalty, inputs=inputs, targets=targets)
        assert result.scores[index] == pytest.approx(expected, rel=1e-4)


def test_a_classifier():
    (sequences, labels), (new, _), reservoir = waves(70), waves(20, 1), jaxrc.ESN(2, SIZE, key=KEY)
    options = {"representation": "mean", "readout": jaxrc.Ridge(PENALTY), "washout": 1}
    classifier = jaxrc.fit_classifier(reservoir, sequences, labels, **options)
    expected = classify(reservoir, "mean", sequences, labels, new, PENALTY, 1)[1]
    assert_allclose(classifier.predict_proba(new), expected, atol=1e-7)


def test_a_reduction_reports_its_true_error(float32):
    model, new = fit(jaxrc.ESN(1, 60, key=KEY)), -SERIES[:1000]
    options = {"states": 8, "neurons": 16, "tolerance": 0.05, "washout": WASHOUT}
    reduction = jaxrc.reduce(model, SERIES, validation=(new, None), **options)

    def outputs(model):
        net, states = jax.tree.map(np.asarray, model.reservoir), []
        A, x = np.asarray(model.reservoir.A.as_matrix()), np.asarray(net.init_state())
        for u in new:
            x, linear = A @ x + net.B @ u + net.bias, getattr(net.activation, "linear", 0)
            x[linear:] = np.tanh(x[linear:])
            states.append(x := x if net.E is None else net.E @ x + net.e)
        x = np.array(states[WASHOUT:])
        return x @ np.asarray(model.readout.weights) + np.asarray(model.readout.intercept)

    expected = numpy_nrmse(outputs(reduction.model), outputs(model))
    assert float(reduction.error) == pytest.approx(expected, abs=2e-3) and expected < 0.05
