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


@pytest.mark.parametrize(
    ("pole", "gain", "start", "rows"),
    [
        (0.9, 1, 100, 1),
        (0.9, 1, 100, 3),
        (0.9, 1, 1e12, 3),
        (0.9, 1, 1e-12, 3),
        (0.9, 1e-4, 10, 3),
        (1.05, 1, 1e3, 20),
        (1, 1, 1e4, 20),
    ],
)
def test_exact_outputs_give_the_exact_state_at_any_scale(dtype, pole, gain, start, rows):
    tank = jaxrc.LinearSystem([[pole]], [[gain]], [[1.0]])
    outputs = start * pole ** np.arange(1.0, rows + 1)
    found = jaxrc.estimate_state(tank, np.zeros(rows), outputs)
    np.testing.assert_allclose(found, outputs[-1:], rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("unit", "gain"), [(1e10, 1), (1e-5, 1), (1, 0)])
def test_exact_outputs_give_states_in_unequal_units_or_out_of_reach(dtype, unit, gain):
    poles, units = np.array([0.9, 0.7]), np.array([1, unit])
    model = jaxrc.LinearSystem(np.diag(poles), [[1.0], [gain * unit]], [1 / units])
    states = 1e3 * poles ** np.arange(1, 11)[:, None]
    found = jaxrc.estimate_state(model, np.zeros(10), states.sum(1))
    np.testing.assert_allclose(found, states[-1] * units, rtol=1e3 * np.finfo(dtype).eps)


def test_noise_is_not_taken_for_a_state_that_barely_shows():
    model = jaxrc.LinearSystem(np.diag([0.9, 0.99]), [[0.1], [0.01]], [[1.0, 1e-4]])
    for noise in np.random.default_rng(1).normal(0, 0.1, (20, 4)):
        # Inputs take either state to about 1, and least squares alone gives thousands.
        assert np.abs(jaxrc.estimate_state(model, np.zeros(4), noise)).max() < 2


@pytest.mark.parametrize(
    ("gain", "noise", "missing"),
    [(1, 4, 0), (1, 1e-3, 0), (1e-5, 1, 0), (1, 0.01, 1), (1, 0.01, 0.5)],
    ids=["noisy", "precise", "nearly constant", "absent", "in turns"],
)
def test_each_measured_entry_counts_by_its_noise(dtype, gain, noise, missing):
    A, C = np.array([[0.97, 0.2], [-0.2, 0.97]]), np.diag([1, gain])
    model, rng = jaxrc.LinearSystem(A, [[1.0], [0.0]], C), np.random.default_rng(2)
    powers = np.array([np.linalg.matrix_power(A, t) for t in range(1, 61)])
    noises = np.tile([0.01, noise], (60, 1))
    outputs = C @ powers @ [2, -1] + rng.normal(0, noises)
    known = np.ones((60, 2), bool)
    if missing:
        known[:, 0] = rng.random(60) < missing
        known[:, 1] = ~known[:, 0]
    design = (C @ powers / noises[..., None])[known]
    expected = powers[-1] @ np.linalg.lstsq(design, (outputs / noises)[known])[0]
    error = np.sqrt(np.diag(powers[-1] @ np.linalg.inv(design.T @ design) @ powers[-1].T))
    found = jaxrc.estimate_state(model, np.zeros(60), np.where(known, outputs, np.nan))
    np.testing.assert_array_less(np.abs(found - expected), 0.5 * error)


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


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("at", [0.0, 0.3])
def test_derivatives_follow_the_equilibrium(dtype, derivative, at):
    A, B = np.array([[0.5, -0.6], [0.2, 0.3]]), np.array([[2.0], [-1.0]])

    def found(p):
        linear = jaxrc.linearize(jaxrc.ESN.from_weights(p[0] * A, B, 0.1), p[1])
        return linear.A[0, 1] + linear.B.sum()

    def expected(p):
        x = np.zeros(2)
        for _ in range(200):
            x = np.tanh(p[0] * A @ x + B[:, 0] * p[1] + 0.1)
        return (1 - x[0] ** 2) * p[0] * A[0, 1] + (1 - x**2) @ B[:, 0]

    p = np.array([1, at])
    slopes = [(expected(p + h) - expected(p - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    tolerance = 1e-4 if dtype == np.float32 else 1e-7
    np.testing.assert_allclose(jax.jit(derivative(found))(p.astype(dtype)), slopes, rtol=tolerance)


def test_the_radius_at_rest_has_a_gradient(dtype):
    def radius(bias):
        neuron = jaxrc.ESN.from_weights([[0.5]], [[1.0]], bias)
        return jaxrc.echo_state_conditions(neuron).rest_radius

    x = 0.6
    slope = 1 - x**2
    found = jax.grad(radius)(dtype.type(np.arctanh(x) - 0.5 * x))
    np.testing.assert_allclose(found, -x * slope / (1 - 0.5 * slope), rtol=1e-4)


def test_an_integrator_has_no_equilibrium_under_a_load():
    integrator = jaxrc.LinearSystem([[1.0]], [[1.0]], [[1.0]])
    assert jaxrc.linearize(integrator).A[0, 0] == 1
    with pytest.raises(ValueError, match=r"No equilibrium.*\[2\]"):
        jaxrc.linearize(integrator, 2.0)


def test_an_integrator_has_a_gradient_only_where_it_stands_still():
    def gain(b, u):
        return jaxrc.linearize(jaxrc.LinearSystem([[1.0]], b[None, None], [[1.0]]), u).B.sum()

    slopes = jax.vmap(jax.grad(gain))(np.ones(2), np.array([0.0, 2.0]))
    np.testing.assert_array_equal(slopes, [1, np.nan])
