import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
import scipy.sparse

import jaxrc
from jaxrc import LinearSystem
from jaxrc.families import _linear
from jaxrc.operators import Cycle, Diagonal, FixedDegree, Shift
from tests import planted
from tests.oracles import central_difference, ridge


@pytest.mark.parametrize(
    ("reads", "steps"), [("current", 50), ("previous", 3001), ("current", 3001)]
)
def test_a_run_equals_a_loop(reads, steps, dtype, monkeypatch):
    calls, run_blocks = [], _linear.run_blocks
    monkeypatch.setattr(_linear, "run_blocks", lambda *a: calls.append(1) or run_blocks(*a))
    rng = np.random.default_rng(0)
    (A, B, C), D = planted.dense(rng, 7, 2, 3, radius=0.99), rng.normal(size=(3, 2))
    bias, inputs = rng.normal(size=7), rng.normal(size=(steps, 2))
    system = LinearSystem(A, B, C, D, bias=bias, offset=2.0, reads=reads)
    state, outputs = system.run(inputs)
    expected = planted.linear_outputs(A, B, C, D, inputs, bias, reads) + 2
    states = planted.linear_outputs(A, B, np.eye(7), 0 * B, inputs, bias)
    error = 300 * np.finfo(dtype).eps
    assert outputs.dtype == dtype
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=error * np.abs(expected).max())
    np.testing.assert_allclose(state, states[-1], rtol=0, atol=error * np.abs(states).max())
    assert bool(calls) == (steps > 1000)
    np.testing.assert_allclose(system.A, A, rtol=1e-6)


def test_long_runs_are_right_where_powers_cannot_be_trusted():
    inputs = np.random.default_rng(0).normal(size=(3001, 1))
    design = scipy.signal.butter(6, 0.02)
    run = jax.jit(lambda system, u: system(u))
    filtered = run(LinearSystem(*scipy.signal.tf2ss(*design), reads="previous"), inputs)
    np.testing.assert_allclose(filtered, scipy.signal.lfilter(*design, inputs, axis=0), atol=1e-7)

    # An unstable mode that nothing excites overflows its powers, but not the run.
    A, B, C = np.diag([1.0, 3, 0, 0, 0, 0]), np.eye(6, 1), np.ones((1, 6))
    summed = LinearSystem(A, B, C, reads="previous")
    np.testing.assert_allclose(run(summed, inputs)[1:], np.cumsum(inputs, 0)[:-1], atol=1e-11)

    inputs[2000] = np.nan
    outputs = run(LinearSystem(A / 4, B, C, reads="previous"), inputs)
    assert np.isfinite(outputs[:2000]).all() and np.isnan(outputs[2001:]).all()


@pytest.mark.parametrize(
    ("operator", "matrix"),
    [
        (lambda: Diagonal([1.0, -2, 3]), [[1, 0, 0], [0, -2, 0], [0, 0, 3]]),
        (lambda: Cycle([1.0, -2, 3]), [[0, 0, 1], [-2, 0, 0], [0, 3, 0]]),
        (lambda: Shift([1.0, -2]), [[0, 0, 0], [1, 0, 0], [0, -2, 0]]),
        (lambda: Shift([5.0], stride=2), [[0, 0, 0], [0, 0, 0], [5, 0, 0]]),
    ],
)
def test_structured_operators_act_as_their_matrices(operator, matrix, dtype):
    operator, matrix = operator(), np.array(matrix, dtype)
    x = jnp.arange(6, dtype=dtype).reshape(3, 2)
    np.testing.assert_array_equal(operator.as_matrix(), matrix)
    np.testing.assert_array_equal(jax.vmap(lambda v: operator.mv(v), 1, 1)(x), matrix @ x)
    np.testing.assert_array_equal(operator.transpose().mv(x), matrix.T @ x)
    radius = np.abs(np.linalg.eigvals(matrix)).max()
    assert jaxrc.spectral_radius(operator) == pytest.approx(radius, rel=1e-6)


def test_a_large_sparse_system_starts_at_its_fixed_point():
    rng = np.random.default_rng(0)
    A = 0.2 * scipy.sparse.random_array((3000, 3000), density=1e-3, rng=rng)
    bias = rng.normal(size=3000)
    system = LinearSystem(A, np.ones((3000, 1)), np.ones((1, 3000)), bias=bias)
    assert isinstance(system.A, FixedDegree)
    np.testing.assert_allclose(A @ np.asarray(system.x0) + bias, system.x0, atol=1e-13)


def test_an_integrator_with_a_bias_starts_at_zero():
    system = LinearSystem([[1]], [[1]], [[1]], bias=1)
    np.testing.assert_array_equal(system(np.zeros(3))[:, 0], [1, 2, 3])
    # Rounding leaves this I - A barely invertible.
    mixing = LinearSystem([[0.7, 0.3], [0.3, 0.7]], [[1], [0]], [[1, 0]], bias=1)
    np.testing.assert_allclose(mixing(np.ones(3))[:, 0], [2, 3.7, 5.28])


def test_transformations(dtype):
    rng = np.random.default_rng(1)
    (A, B, C), bias, inputs = planted.dense(rng, 4), rng.normal(size=4), rng.normal(size=(40, 1))

    def energy(gain):
        return jnp.mean(LinearSystem(gain * A, B, C, bias=bias)(inputs) ** 2)

    def oracle(gain):
        return np.mean(planted.linear_outputs(gain * A, B, C, np.zeros((1, 1)), inputs, bias) ** 2)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(energy)))(jnp.array([0.5, 1.0]))
    error = 1e-4 if dtype == np.float32 else 1e-7
    np.testing.assert_allclose(values, [oracle(0.5), oracle(1)], rtol=error)
    np.testing.assert_allclose(
        slopes, [central_difference(oracle, g, 1e-6) for g in (0.5, 1)], rtol=error
    )


def test_a_random_reservoir_has_its_radius_and_fits_like_ridge():
    reservoir = LinearSystem.random(1, 300, spectral_radius=0.999, key=jax.random.key(0))
    A, B = np.asarray(reservoir.A.as_matrix()), np.asarray(reservoir.B)
    assert np.abs(np.linalg.eigvals(A)).max() == pytest.approx(0.999, abs=2e-4)

    reservoir = LinearSystem.random(1, 20, key=jax.random.key(0))
    A, B = np.asarray(reservoir.A), np.asarray(reservoir.B)
    inputs = np.random.default_rng(0).normal(3, 2, (2000, 1))
    targets = np.roll(inputs, 4)
    model = jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(1e-3), washout=10)
    states = planted.linear_outputs(
        A, B, np.eye(20), 0 * B, (inputs - inputs.mean()) / inputs.std()
    )
    weights, intercept = ridge(states[10:], targets[10:], 1e-3)
    np.testing.assert_allclose(model(inputs), states @ weights + intercept, atol=1e-8)


@pytest.mark.parametrize("method", ["bilinear", "zoh"])
def test_continuous_time_equals_scipy(method):
    rng = np.random.default_rng(0)
    (A, B, C), D = planted.dense(rng, 5, 2, 2), rng.normal(size=(2, 2))
    A, inputs = A - np.eye(5), rng.normal(size=(30, 2))
    expected = scipy.signal.dlsim(scipy.signal.cont2discrete((A, B, C, D), 0.3, method), inputs)[1]
    system = LinearSystem.from_continuous(A, B, C, D, dt=0.3, method=method)
    np.testing.assert_allclose(system(inputs), expected, atol=1e-12)


def test_the_chosen_step_has_the_right_derivative():
    def total(a):
        A = jnp.array([[-1, a, 0], [-1, -1, 0], [0, 0, -0.1]])
        return LinearSystem.from_continuous(A, np.ones((3, 1)), np.ones((1, 3)))(np.ones(5)).sum()

    assert jax.grad(total)(3.0) == pytest.approx(float(central_difference(total, 3.0, 1e-5)))


def test_a_difference_of_systems_gives_the_difference_of_outputs():
    rng = np.random.default_rng(0)
    a = LinearSystem(*planted.dense(rng, 3), bias=1.0)
    b = LinearSystem(*planted.dense(rng, 4), [[2.0]], offset=3.0, reads="previous")
    inputs = rng.normal(size=20)
    np.testing.assert_allclose((a - b)(inputs), a(inputs) - b(inputs), atol=1e-12)


A, B, C = np.eye(3) / 2, np.ones((3, 2)), np.ones((1, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LinearSystem(A[:2], B, C), r"`A` has shape \(2, 3\)"),
        (lambda: LinearSystem(A, B.T, C), r"`B` has shape \(2, 3\), expected \(3, inputs\)"),
        (lambda: LinearSystem(A, B, C.T), r"`C` has shape \(3, 1\)"),
        (lambda: LinearSystem(A, B, C, [[1.0]]), r"`D` has shape \(1, 1\), expected \(1, 2\)"),
        (lambda: LinearSystem(A * np.nan, B, C), "`A` holds NaN"),
        (lambda: LinearSystem(A, B, C, bias=[1, 2]), r"`bias` has shape \(2,\)"),
        (lambda: LinearSystem(A, B, C, reads="next"), "`reads` must be"),
        (lambda: LinearSystem.from_continuous(A, B, C, method="zoh"), "pass `dt`"),
        (lambda: LinearSystem.from_continuous(0 * A, B, C), "pass `dt`"),
        (lambda: LinearSystem.from_continuous(A, B, C, dt=-1), "`dt` must be"),
        (lambda: Cycle(0.9), "expected a vector"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
