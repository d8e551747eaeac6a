import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxrc.metrics import mase, mse, nmse, nrmse, rmse, smape, valid_time

ERRORS = [mse, rmse, nmse, nrmse]
ORACLES = {
    mse: lambda p, t: np.mean((p - t) ** 2),
    rmse: lambda p, t: np.linalg.norm(p - t) / np.sqrt(t.size),
    nmse: lambda p, t: np.mean(np.mean((p - t) ** 2, axis=0) / t.var(axis=0)),
    nrmse: lambda p, t: np.linalg.norm((p - t) / t.std(axis=0)) / np.sqrt(t.size),
}


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=(40, 3)) * [1, 10, 100] + 5
    return targets + rng.normal(size=(40, 3)), targets


@pytest.mark.parametrize("metric", ERRORS)
def test_matches_numpy(metric, pair, dtype):
    score = metric(*pair)
    assert score.dtype == dtype
    np.testing.assert_allclose(score, ORACLES[metric](*pair), rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("metric", ERRORS)
def test_a_vector_is_one_channel(metric, pair):
    predictions, targets = (series[:, :1] for series in pair)
    np.testing.assert_allclose(
        metric(predictions, targets[:, 0]), ORACLES[metric](predictions, targets)
    )


@pytest.mark.parametrize("metric", [*ERRORS, valid_time])
@pytest.mark.parametrize("shape", [(40, 1), (40,), (1, 3), (39, 3), (3, 40)])
def test_shapes_are_never_broadcast(metric, pair, shape):
    with pytest.raises(ValueError, match=r"`predictions` has shape .* \(40, 3\)"):
        metric(np.zeros(shape), pair[1])


@pytest.mark.parametrize("metric", ERRORS)
def test_a_missing_target_leaves_its_step_out(metric, pair):
    predictions, targets = pair
    expected = ORACLES[metric](predictions[1:], targets[1:])
    targets[0, 1], predictions[0] = np.nan, np.inf
    score, gradients = jax.value_and_grad(metric, (0, 1))(predictions, targets)
    np.testing.assert_allclose(score, expected)
    for gradient in gradients:
        assert np.isfinite(gradient).all()
        assert not gradient[0].any()


@pytest.mark.parametrize("metric", ERRORS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_diverged_member_ranks_last(metric, pair, bad):
    predictions, targets = pair
    stack = jnp.stack([targets, predictions]).at[0, 7, 2].set(bad)
    scores = jax.jit(jax.vmap(metric, (0, None)))(stack, targets)
    np.testing.assert_allclose(scores, [np.inf, ORACLES[metric](predictions, targets)])


@pytest.mark.parametrize("metric", ERRORS)
def test_derivatives(metric, pair):
    check_grads(metric, pair, order=1)
    assert not jax.grad(metric)(pair[1], pair[1]).any()


@pytest.mark.parametrize("metric", [nrmse, valid_time])
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "nothing is left"), (np.inf, "row 0")])
def test_useless_targets_raise_or_give_nan_when_traced(metric, bad, message):
    with pytest.raises(ValueError, match=message):
        metric(np.zeros(4), np.full(4, bad))
    assert np.isnan(jax.jit(metric)(np.zeros(4), np.full(4, bad)))


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_float32_survives_units_whose_squares_it_cannot_hold(pair, unit, float32):
    scaled = [unit * series for series in pair]
    np.testing.assert_allclose(nrmse(*scaled), ORACLES[nrmse](*pair), rtol=1e-5)
    np.testing.assert_allclose(rmse(*scaled), unit * ORACLES[rmse](*pair), rtol=1e-5)


def test_float32_warns_of_targets_that_it_cannot_resolve(float32):
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        nrmse(1e9 + np.zeros(5), 1e9 + np.arange(5.0))


@pytest.mark.parametrize(("constant", "expected"), [(-4.0, 0.125), (0.0, 0.5)])
def test_a_constant_channel_is_measured_against_its_size(constant, expected):
    assert nrmse(np.full(7, constant + 0.5), np.full(7, constant)) == pytest.approx(expected)


def test_unsigned_integers_do_not_wrap():
    assert mse(np.array([0, 0], np.uint8), np.array([200, 0], np.uint8)) == 20000


def test_valid_time_stops_at_the_first_crossing():
    targets = np.tile([[1.0, 10.0], [-1.0, -10.0]], (5, 1))
    drift = np.array([0, 0.1, 0.2, 0.3, 0.5, 0, 0, 0.7, 0, 0])
    predictions = targets + drift[:, None] * [1, 10]
    assert valid_time(predictions, targets) == 4
    times = jax.vmap(lambda limit: valid_time(predictions, targets, threshold=limit, dt=0.5))
    np.testing.assert_array_equal(times(jnp.array([0.05, 0.6, 0.8, -1])), [0.5, 3.5, 5, np.nan])
    targets[4:6] = np.nan
    assert valid_time(predictions, targets) == 7
    predictions[2, 0] = np.nan
    assert valid_time(predictions, targets) == 2


@pytest.mark.parametrize("name", ["threshold", "dt"])
def test_valid_time_needs_positive_options(pair, name):
    with pytest.raises(ValueError, match=f"`{name}` must be positive"):
        valid_time(*pair, **{name: 0})


def test_mase_and_smape_follow_their_definitions_around_gaps(dtype):
    predicted, wanted, past = np.random.default_rng(0).normal(size=(3, 20, 2)).astype(dtype)
    predicted[0] = wanted[0] = 0
    wanted[4], past[7, 1] = np.nan, np.nan
    misses = np.abs(predicted - wanted)
    scaled = np.nanmean(misses / np.nanmean(np.abs(past[3:] - past[:-3]), 0))
    relative = 200 * np.nansum(misses[1:] / (np.abs(predicted) + np.abs(wanted))[1:]) / 38

    def both(p, t, h):
        return jnp.stack([mase(p, t, h, period=3), smape(p, t)])

    traced = jax.jit(jax.vmap(both))(predicted[None], wanted[None], past[None])[0]
    np.testing.assert_allclose(
        [both(predicted, wanted, past), traced], [[scaled, relative]] * 2, 1e-5
    )
    gradient = jax.grad(lambda p: both(p, wanted, past)[0])(predicted)
    expected = np.sign(predicted - wanted)[1] / np.nanmean(np.abs(past[3:] - past[:-3]), 0) / 38
    np.testing.assert_allclose(gradient[1], expected, 1e-5)
    assert np.isfinite(jax.grad(smape)(predicted, wanted)).all()


def test_mase_and_smape_of_a_flat_history_and_a_diverged_forecast():
    assert mase([1.0], [1.0], [1.0, 1.0]) == 0 and mase([2.0], [1.0], [1.0, 1.0]) == np.inf
    assert mase([np.nan], [1.0], [1.0, 2.0]) == smape([np.inf], [1.0]) == np.inf
    with pytest.raises(ValueError, match="2 rows, expected more than `period`, 2"):
        mase([1.0], [1.0], [1.0, 2.0], period=2)
