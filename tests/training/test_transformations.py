"""Construction and `fit` together, under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Status
from tests.oracles import central_difference, esn_states, memory_task, ridge

U, Y = memory_task(1400)
POINT = np.array([0.8, 0.7, 0.6, 0.05])


def network(point, key=None):
    radius, leak, scale, _ = point
    return jaxrc.ESN(1, 64, key=key, spectral_radius=radius, leak=leak, input_scale=scale)


def validation_loss(point, key=None):
    readout = jaxrc.Ridge(point[3])
    model = jaxrc.fit(
        network(point, key), U[:1100], Y[:1100], readout=readout, washout=20, standardize=False
    )
    return jnp.mean((model(U)[1100:] - Y[1100:]) ** 2)


def oracle_loss(point, key=None):
    with jax.enable_x64(True):
        x = esn_states(network(point, key), U)
    weights, intercept = ridge(x[20:1100], Y[20:1100], point[3])
    return np.mean((x[1100:] @ weights + intercept - Y[1100:]) ** 2)


def test_gradient_matches_finite_differences(dtype):
    value, gradient = jax.jit(jax.value_and_grad(validation_loss))(jnp.asarray(POINT))
    slopes = [
        central_difference(lambda t, axis=axis: oracle_loss(POINT + t * axis), 0, 1e-6)
        for axis in np.eye(4)
    ]
    tolerance = 1e-6 if dtype == np.float64 else 1e-3
    assert value == pytest.approx(oracle_loss(POINT), rel=tolerance)
    np.testing.assert_allclose(gradient, slopes, rtol=tolerance)


def test_vmap_over_keys_and_radii(dtype):
    keys, radii = jax.random.split(jax.random.key(0), 2), [0.3, 1.1]
    by_radius = jax.vmap(lambda radius, key: validation_loss([radius, *POINT[1:]], key), (0, None))
    losses = jax.jit(jax.vmap(by_radius, (None, 0)))(jnp.array(radii), keys)
    expected = [[oracle_loss([radius, *POINT[1:]], key) for radius in radii] for key in keys]
    np.testing.assert_allclose(losses, expected, rtol=2e3 * np.finfo(dtype).eps)


def test_one_bad_member_gets_a_status_and_stops_no_other():
    def train(leak, penalty, u, y):
        return jaxrc.fit(jaxrc.ESN(1, 20, key=None, leak=leak), u, y, readout=jaxrc.Ridge(penalty))

    leak, penalty = np.full(6, 0.5), np.full(6, 0.1)
    u, y = np.stack([U[:100]] * 6), np.stack([Y[:100]] * 6)
    u[1, 5], y[2, 5], y[3], leak[4], penalty[5] = np.nan, np.inf, np.nan, 2.0, -1.0
    models = jax.jit(jax.vmap(train))(leak, penalty, u, y)
    assert [Status(code).name for code in models.status.tolist()] == [
        "SUCCESS",
        "NONFINITE_INPUTS",
        "INFINITE_TARGETS",
        "NO_ROWS",
        "NONFINITE_STATES",
        "INVALID_PENALTY",
    ]
    alone = train(0.5, 0.1, u[0], y[0])
    np.testing.assert_allclose(models.readout.weights[0], alone.readout.weights, atol=1e-11)
    assert np.isnan(models.readout.weights[1:]).all()
