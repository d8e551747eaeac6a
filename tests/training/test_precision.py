"""Float32 gives the float64 answer, by QR where need be, or says that it cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Ridge, Status
from jaxrc.readouts._qr import RidgeByQR
from tests.oracles import central_difference, esn_states, ridge


def rmse(predictions, targets):
    return np.sqrt(np.mean((np.asarray(predictions) - targets) ** 2))


def errors(esn, u, y, penalty):
    """Test errors of `fit` and of least squares in float64, and the model's status."""
    model = jaxrc.fit(
        esn, u[:8000], y[:8000], readout=Ridge(penalty), washout=200, standardize=False
    )
    x = esn_states(esn, u)
    weights, intercept = ridge(x[200:8000], y[200:8000], penalty)
    exact = x[8000:] @ weights + intercept
    return rmse(model(u)[8000:], y[8000:]), rmse(exact, y[8000:]), model.status


@pytest.mark.parametrize("penalty", [1e-4, 1e-6])
def test_santa_fe_in_float32(santa_fe, penalty, float32):
    esn = jaxrc.ESN(1, 100, key=None, spectral_radius=0.8)
    single, double, status = errors(esn, santa_fe[:10_000], santa_fe[1:10_001], penalty)
    assert status == Status.SUCCESS
    assert single == pytest.approx(double, rel=0.02)


def test_a_penalty_that_float32_cannot_resolve_warns(float32):
    series = np.asarray(jaxrc.datasets.mackey_glass(10_001)) - 0.9
    esn = jaxrc.ESN(1, 100, key=None, input_scale=0.1)
    with pytest.warns(UserWarning, match="jax_enable_x64") as caught:
        single, double, status = errors(esn, series[:-1], series[1:], 1e-14)
    assert status == Status.LOW_PRECISION and caught[0].filename == __file__
    assert 1.02 * double < single < 0.01


def test_an_error_near_the_rounding_of_the_outputs_warns(float32):
    u = np.random.default_rng(0).normal(size=(10_000, 1))
    esn = jaxrc.ESN(1, 100, key=None, spectral_radius=0.1)
    y = esn_states(esn, u) @ np.asarray(esn.B, float)
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        single, double, _ = errors(esn, u, y, 1e-8)
    assert single > 1.02 * double


def test_rounding_that_a_slow_leak_gathers_warns(float32):
    series = (np.sin(0.2 * np.arange(10_001)) + np.sin(0.311 * np.arange(10_001)))[:, None]
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        errors(jaxrc.ESN(1, 100, key=None, leak=0.02), series[:-1], series[1:], 1e-9)


def test_an_exact_fit_of_few_noisy_rows_does_not_warn(float32):
    u = np.sin(0.3 * np.arange(101))[:, None] + 0.1 * np.random.default_rng(0).normal(size=(101, 1))
    esn = jaxrc.ESN(1, 500, key=None)
    model = jaxrc.fit(esn, u[:-1], u[1:], standardize=False)
    weights, intercept = ridge(esn_states(esn, u[:-1]), u[1:], 1e-6)
    assert rmse(model(-u), esn_states(esn, -u) @ weights + intercept) < 1e-3


def test_data_that_float32_cannot_resolve_warns(float32):
    u = 1e7 + np.sin(np.arange(10_000.0))
    with pytest.warns(UserWarning, match="channel 0 of `inputs`.*jax_enable_x64") as caught:
        jaxrc.fit(jaxrc.ESN(1, 100, key=None), u[:8000], u[:8000] - 1e7, readout=Ridge(1.0))
    assert caught[0].filename == __file__


class Mixer(jaxrc.AbstractSystem):
    """Outputs of which half the directions are strong, too many for the normal equations."""

    matrix: jax.Array
    input_size = output_size = 120

    def init_state(self):
        return ()

    def step(self, state, u):
        return state, self.matrix @ u


RNG = np.random.default_rng(0)
BASIS = np.linalg.qr(RNG.normal(size=(120, 120)))[0]
U = RNG.normal(size=(600, 120))
Y = U @ RNG.normal(size=(120, 1)) + RNG.normal(size=(600, 1))


def mixing(weak):
    return BASIS * jnp.where(np.arange(120) < 60, 1, weak)[None]


def predictions(weak, estimator=Ridge):
    model = jaxrc.fit(Mixer(mixing(weak)), U, Y, readout=estimator(1e-5), standardize=False)
    return model(U), model.status


def exact_predictions(weak):
    x = U @ (BASIS * np.where(np.arange(120) < 60, 1, weak)).T
    weights, intercept = ridge(x, Y, 1e-5)
    return x @ weights + intercept


def test_fit_falls_back_to_qr(float32, monkeypatch):
    outputs, status = predictions(2e-4)
    assert status == Status.SUCCESS
    assert rmse(outputs, exact_predictions(2e-4)) < 0.01
    np.testing.assert_array_equal(
        outputs, predictions(2e-4, lambda p: RidgeByQR(jnp.float32(p)))[0]
    )
    monkeypatch.setattr(Ridge, "fallback", lambda self: None)
    with pytest.raises(ValueError, match="no finite solution"):
        predictions(2e-4)


def test_the_fallback_under_jit_vmap_and_grad(float32):
    def loss(weak):
        return jnp.mean((predictions(weak)[0] - Y) ** 2)

    def exact_loss(weak):
        return rmse(exact_predictions(weak), Y) ** 2

    weak = [2e-4, 0.01]
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(jnp.array(weak))
    np.testing.assert_allclose(values, [exact_loss(w) for w in weak], rtol=1e-3)
    assert slopes[0] == pytest.approx(central_difference(exact_loss, weak[0], 1e-9), rel=0.01)
    assert np.isfinite(slopes[1])
