import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxrc
from jaxrc import BarronReservoir, RandomFeatures
from jaxrc.core import assemble, check_inputs
from tests.oracles import Oscillators, central_difference, oscillator_outputs

KEY = jax.random.key(0)
LONG = np.random.default_rng(0).uniform(-1, 1, (1100, 2))
SHORT = LONG[:12]


def lagged(inputs, lags, contraction=1.0):
    """Row t holds contraction^k u_{t-k} for each k in `range(lags)`."""
    padded = np.pad(inputs, ((lags, 0), (0, 0)))
    return np.hstack([contraction**k * padded[lags - k :][: len(inputs)] for k in range(lags)])


def layer(features, read, activation=lambda z: np.maximum(z, 0)):
    weights, bias = np.asarray(features.weights, float), np.asarray(features.bias, float)
    return activation(read @ weights.T + bias)


def of_previous(features, states, inputs, **options):
    previous = np.pad(states[:-1], ((1, 0), (0, 0)))
    return layer(features, np.hstack([previous, inputs]), **options)


def test_features_read_the_previous_state_and_the_current_input(dtype):
    reservoir, states = BarronReservoir(2, 5, key=KEY), lagged(LONG, 3, 0.8)[:, :5]
    state, outputs = reservoir.run(LONG)
    assert outputs.dtype == dtype
    error = 50 * np.finfo(dtype).eps
    np.testing.assert_allclose(outputs, of_previous(reservoir.features, states, LONG), atol=error)
    np.testing.assert_allclose(state, states[-1], atol=error)


def test_any_system_can_be_the_network():
    network = Oscillators(np.linspace(0.3, 2, 3), np.linspace(-1.5, 1, 3), 9)
    reservoir = BarronReservoir(1, 5, key=KEY, network=network, activation=jnp.tanh)
    inputs = LONG[:, :1]
    p = oscillator_outputs(network, inputs)[:, 6:]
    # The state is a dict, whose entries are read in the order of their keys.
    states = np.hstack([p, 0.1 + 0.5 * np.cumsum(p, 0)])
    previous = np.vstack([[0, 0, 0, 0.1, 0.1, 0.1], states[:-1]])
    expected = layer(reservoir.features, np.hstack([previous, inputs]), np.tanh)
    np.testing.assert_allclose(reservoir(inputs), expected, atol=1e-11)


def test_the_variant_in_a_ball_reads_the_current_state_of_a_delay_line():
    reservoir = BarronReservoir.in_ball(2, 3000, key=KEY, lags=2, radius=3, input_norm=0.5)
    batch = np.stack([SHORT, -SHORT])
    expected = [layer(reservoir.features, lagged(inputs, 3)) for inputs in batch]
    np.testing.assert_allclose(jax.vmap(lambda u: reservoir(u))(batch), expected, atol=1e-13)

    weights, bias = np.asarray(reservoir.features.weights), np.asarray(reservoir.features.bias)
    lengths = np.linalg.norm(weights, axis=1)
    assert lengths.max() <= 3 and np.abs(bias).max() <= 1.5
    # In six dimensions, a coordinate of a uniform direction has a beta law.
    beta = scipy.stats.beta(2.5, 2.5, loc=-1, scale=2)
    for sample in (lengths / 3) ** 6, beta.cdf(weights[:, 0] / lengths), bias / 3 + 0.5:
        assert scipy.stats.kstest(sample, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "law"), [("normal", scipy.stats.norm()), ("uniform", scipy.stats.uniform(-1, 2))]
)
def test_a_named_distribution_has_its_law_in_both_precisions(name, law):
    options = dict(key=KEY, distribution=name, scale=2, bias_scale=0.5)
    double = RandomFeatures(2, 3000, **options)
    with jax.enable_x64(False):
        single = RandomFeatures(2, 3000, **options)
    assert (double.weights.dtype, single.weights.dtype) == (np.float64, np.float32)
    np.testing.assert_array_equal(double.weights, single.weights)
    np.testing.assert_array_equal(double.bias, single.bias)
    for sample in np.ravel(np.asarray(double.weights)) / 2, np.asarray(double.bias) * 2:
        assert scipy.stats.kstest(sample, law.cdf).pvalue > 0.01


def test_features_from_a_users_distribution_or_weights():
    rows = np.arange(9.0).reshape(3, 3) - 4
    drawn = RandomFeatures(2, 3, key=KEY, distribution=lambda *_: rows, scale=2, activation=jnp.sin)
    given = RandomFeatures.from_weights(2 * rows[:, :2], rows[:, 2], activation=jnp.sin)
    expected = np.sin(2 * LONG @ rows[:, :2].T + rows[:, 2])
    for features in drawn, given:
        assert features.state_size == 0
        np.testing.assert_allclose(features(LONG), expected, atol=1e-13)


def test_the_default_delay_line_has_as_many_states_as_features_up_to_64_lags():
    def states(*sizes):
        return eqx.filter_eval_shape(BarronReservoir, *sizes, key=KEY).network.A.shape[0]

    assert [states(1, 1), states(5, 3), states(2, 100), states(2, 1000)] == [1, 3, 100, 128]


def test_transformations(float32):
    features = BarronReservoir(2, 5, key=KEY).features

    def energy(contraction):
        outputs = BarronReservoir(2, 5, contraction=contraction, key=KEY)(SHORT)
        return jnp.mean(outputs**2), outputs

    def oracle(contraction):
        return np.mean(of_previous(features, lagged(SHORT, 3, contraction)[:, :5], SHORT) ** 2)

    transformed = jax.jit(jax.vmap(jax.value_and_grad(energy, has_aux=True)))
    (values, outputs), slopes = jax.device_get(transformed(np.array([0.4, 0.9, 1.5])))
    np.testing.assert_allclose(values[:2], [oracle(0.4), oracle(0.9)], rtol=1e-5)
    np.testing.assert_allclose(slopes[1], central_difference(oracle, 0.9, 1e-6), rtol=1e-4)
    assert np.isnan(outputs[2]).all()


def test_a_model_forecasts_reduces_and_is_saved(tmp_path):
    wave = np.sin(0.3 * np.arange(321))[:, None]
    reservoir = BarronReservoir(1, 20, key=KEY)
    readout = jaxrc.ConstrainedLeastSquares(10)
    model = jaxrc.fit(reservoir, wave[:300], wave[1:301], readout=readout, washout=30)
    jaxrc.save(tmp_path / "model.npz", model)
    model = jaxrc.load(tmp_path / "model.npz")
    np.testing.assert_allclose(jaxrc.forecast(model, wave[:300], 21), wave[300:], atol=0.05)
    # A sine moves the delay line in a plane.
    small = jaxrc.balanced_projection(model, wave[:300], 2, washout=30).model
    assert small.state_size == 2
    np.testing.assert_allclose(np.asarray(small(wave[:300]))[30:], wave[31:301], atol=0.05)


def test_the_networks_input_bound_is_kept():
    network = jaxrc.StateAffine.from_weights(np.zeros((2, 1, 1)), np.ones((2, 1)), input_bound=0.5)
    reservoir = BarronReservoir(1, 5, key=KEY, network=network)
    assert reservoir.input_bound == 0.5
    with pytest.warns(UserWarning, match="beyond its `input_bound` of 0.5"):
        check_inputs(reservoir, SHORT[:, :1])
    assert not hasattr(BarronReservoir(2, 5, key=KEY), "input_bound")


def line():
    return BarronReservoir(2, 5, key=KEY).network


def stack():
    reservoir = BarronReservoir(2, 5, key=KEY)
    features = jax.tree.map(lambda a: np.stack([a, a]), reservoir.features)
    return assemble(BarronReservoir, **vars(reservoir) | dict(features=features))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomFeatures(2, 0, key=KEY), "`size` must be at least 1"),
        (lambda: RandomFeatures(2, 3, key=KEY, scale=-1), "`scale` must be"),
        (lambda: RandomFeatures(2, 3, key=KEY, activation="relu"), "must be a function"),
        (lambda: RandomFeatures(2, 3, key=KEY, distribution="gauss"), 'must be "normal", '),
        (
            lambda: RandomFeatures(2, 3, key=KEY, distribution=lambda *_: SHORT),
            r"expected \(3, 3\)",
        ),
        (lambda: RandomFeatures(2, 3, key=KEY, distribution=lambda *_: np.nan), "holds NaN"),
        (lambda: RandomFeatures(10**6, 10**8, key=KEY), "lower `size`"),
        (lambda: RandomFeatures.from_weights(np.ones(3), 0), r"`weights` has shape \(3,\)"),
        (lambda: RandomFeatures.from_weights(SHORT, np.ones(2)), r"`bias` has shape \(2,\)"),
        (lambda: BarronReservoir(2, 5, key=KEY, contraction=1), r"must be in \(0, 1\)"),
        (lambda: BarronReservoir(2, 5, key=KEY, states=10**13), "lower `size` or `states`"),
        (lambda: BarronReservoir(2, 5, key=KEY, network=line(), states=5), "leave them out"),
        (lambda: BarronReservoir(1, 5, key=KEY, network=line()), "takes 2 channels"),
        (lambda: BarronReservoir(2, 5, key=KEY, network=line(), dtype="float32"), "in float64"),
        (lambda: BarronReservoir(2, 5, key=KEY, network=SHORT), "`network` must be a system"),
        (
            lambda: BarronReservoir(2, 5, key=KEY, network=RandomFeatures.from_weights(SHORT, 0)),
            "no state",
        ),
        (lambda: BarronReservoir(2, 5, key=KEY).step(np.zeros(5), np.ones(3)), r"expected \(2,\)"),
        (lambda: BarronReservoir.in_ball(2, 5, key=KEY, lags=-1), "`lags` must be at least 0"),
        (lambda: BarronReservoir.in_ball(2, 5, key=KEY, lags=1, radius=0), "`radius` must be"),
        (lambda: stack()(SHORT), r"is a stack of shape \(2,\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
