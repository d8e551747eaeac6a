import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import StateAffine
from tests import planted
from tests.oracles import central_difference

KEY = jax.random.key(0)


def outputs_of(system, inputs, gain=1.0):
    A, b = np.asarray(system.A, float), np.asarray(system.b, float)
    return planted.affine_outputs(gain * A, b, np.eye(b.shape[1]), system.powers, inputs)


def test_a_long_run_equals_a_loop(dtype):
    system = StateAffine(2, 9, key=KEY)
    assert system.powers == ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    inputs = np.random.default_rng(0).uniform(-1, 1, (1100, 2))
    error = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(system(inputs), outputs_of(system, inputs), rtol=0, atol=error)


def test_transformations(dtype):
    inputs = np.random.default_rng(0).uniform(-1, 1, (30, 1))
    unit = StateAffine(1, 5, contraction=0.5, key=KEY)

    def energy(contraction):
        return jnp.mean(StateAffine(1, 5, contraction=contraction, key=KEY)(inputs) ** 2)

    def oracle(contraction):
        return np.mean(outputs_of(unit, inputs, 2 * contraction) ** 2)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(energy)))(jnp.array([0.4, 0.9, 1.5]))
    error = 1e-4 if dtype == np.float32 else 1e-7
    np.testing.assert_allclose(values[:2], [oracle(0.4), oracle(0.9)], rtol=error)
    np.testing.assert_allclose(slopes[1], central_difference(oracle, 0.9, 1e-6), rtol=error)
    assert np.isnan(values[2])


def test_a_random_system_contracts_on_its_whole_input_range():
    system = StateAffine(2, 9, contraction=0.8, input_bound=3, key=KEY)
    inputs = np.vstack([np.random.default_rng(0).uniform(-3, 3, (200, 2)), [[3, 3], [-3, 3]]])
    monomials = np.prod(inputs[:, None] ** np.array(system.powers), axis=2)
    norms = np.linalg.norm(np.tensordot(monomials, np.asarray(system.A), 1), 2, axis=(1, 2))
    assert 0.6 < norms.max() <= 0.8


def test_fit_scales_into_the_bound_and_a_run_beyond_it_warns():
    inputs = np.random.default_rng(0).uniform(100, 140, (600, 1))
    centred = (inputs - 120) / 20
    targets = centred * np.roll(centred, 1)
    reservoir = StateAffine(1, 40, input_bound=0.5, key=KEY)
    model = jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(1e-10), washout=50)
    scaled = model.scaling(inputs)
    np.testing.assert_allclose([scaled.min(), scaled.max()], [-0.4, 0.4])
    assert jaxrc.metrics.nrmse(model(inputs)[50:], targets[50:]) < 0.5
    with pytest.warns(UserWarning, match="beyond its `input_bound` of 0.5"):
        model(inputs + 10)
    with pytest.warns(UserWarning, match="beyond its `input_bound` of 0.5"):
        jaxrc.fit(reservoir, centred, targets, washout=50, standardize=False)


A, b = np.zeros((2, 3, 3)), np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StateAffine(1, 3, contraction=1, key=KEY), r"`contraction` must be in \[0, 1\)"),
        (lambda: StateAffine(1, 3, input_bound=0, key=KEY), "`input_bound` must be"),
        (lambda: StateAffine(50, 10_000, degree=5, key=KEY), "lower `size` or `degree`"),
        (lambda: StateAffine.from_weights(A[0], b), r"`A` has shape \(3, 3\)"),
        (lambda: StateAffine.from_weights(A, b.T), r"`b` has shape \(3, 2\)"),
        (lambda: StateAffine.from_weights(A, b, powers=[[1], [0]]), "start with a row of zeros"),
        (lambda: StateAffine.from_weights(A, b, powers=[[0], [0.5]]), "must hold integers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
