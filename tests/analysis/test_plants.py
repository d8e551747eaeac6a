"""`estimate_state` and `linearize`."""

import jax
import numpy as np
import pytest
import scipy.optimize

import jaxrc

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(60, 2))


def slow_model():
    network = jaxrc.ESN(2, 3, key=None, leak=0.05, input_scale=2.0)
    return jaxrc.fit(network, 3 + INPUTS, np.cumsum(INPUTS, 0), readout=jaxrc.Ridge(0.1))


def test_a_state_is_recovered_from_outputs_with_gaps(dtype):
    model = slow_model()
    after, outputs = model.run(3 + INPUTS[:12], np.array([0.6, -0.7, 0.5], dtype))
    outputs = np.where(np.arange(12)[:, None] % 3, outputs, np.nan)
    found = jaxrc.estimate_state(model, 3 + INPUTS[:12], outputs)
    assert found.dtype == dtype and np.abs(model.run(3 + INPUTS[:12])[0] - after).max() > 0.2
    np.testing.assert_allclose(found, after, atol=1e-3)


def test_noise_is_averaged_out_of_a_composed_state():
    slow = jaxrc.LinearSystem([[0.99]], [[0.1, 0.1]], [[1.0]])
    chain = jaxrc.Chain(slow, jaxrc.LinearSystem([[0.5]], [[0.5]], [[1.0]]))
    after, outputs = chain.run(INPUTS, jax.tree.map(lambda a: a + 2, chain.init_state()))
    found = jaxrc.estimate_state(chain, INPUTS, outputs + RANDOM.normal(0, 0.2, (60, 1)))
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(after), atol=0.06)


def test_outputs_that_tell_nothing_are_refused():
    with pytest.raises(ValueError, match="NaN in every row"):
        jaxrc.estimate_state(slow_model(), INPUTS, np.nan * INPUTS)
    with pytest.raises(ValueError, match=r"`outputs`.*expected \(time, 2\)"):
        jaxrc.estimate_state(slow_model(), INPUTS, INPUTS[:, :1])


def test_a_linearisation_has_the_closed_form_and_follows_small_inputs(dtype):
    model, u = slow_model(), np.array([3.5, 2.0])
    net, scale = model.reservoir, np.asarray(model.scaling.scale)
    A, B = np.asarray(net.A.as_matrix()), np.asarray(net.B) / scale
    drive = B @ (u - np.asarray(model.scaling.shift)) + np.asarray(net.bias)
    x = scipy.optimize.fsolve(lambda x: np.tanh(A @ x + drive) - x, np.zeros(3), xtol=1e-12)
    slopes, linear = 0.05 * (1 - x[:, None] ** 2), jaxrc.linearize(model, u)
    np.testing.assert_allclose(linear.A, 0.95 * np.eye(3) + slopes * A, atol=1e-5)
    np.testing.assert_allclose(linear.B, slopes * B, atol=1e-5)
    above, below = (model.run(u + size * INPUTS, x.astype(dtype))[1] for size in (0.01, -0.01))
    assert jaxrc.metrics.nrmse(linear(0.01 * INPUTS), (above - below) / 2) < 0.02
    both = jax.jit(jax.vmap(lambda u: jaxrc.linearize(model, u).B))(np.array([u, 0 * u], dtype))
    np.testing.assert_allclose(both, [linear.B, jaxrc.linearize(model).B], atol=1e-6)


def test_an_integrator_has_no_equilibrium_under_a_load():
    integrator = jaxrc.LinearSystem([[1.0]], [[1.0]], [[1.0]])
    assert jaxrc.linearize(integrator).A[0, 0] == 1
    with pytest.raises(ValueError, match=r"No equilibrium.*\[2\]"):
        jaxrc.linearize(integrator, 2.0)
