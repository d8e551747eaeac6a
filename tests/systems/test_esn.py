import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxrc
from tests.oracles import esn_states

U = np.random.default_rng(0).normal(size=(60, 2))


def network(**options):
    return jaxrc.ESN(**{"input_size": 2, "size": 70, "key": None, **options})


@pytest.mark.parametrize("degree", [10, 70])
def test_states_follow_the_recurrence(degree, dtype):
    esn = network(leak=0.4, degree=degree)
    state, outputs = esn.run(U)
    assert outputs.dtype == dtype
    assert (esn.input_size, esn.output_size, esn.state_size, esn.size) == (2, 70, 70, 70)
    np.testing.assert_allclose(outputs, esn_states(esn, U), atol=20 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(state, outputs[-1])


def test_a_run_goes_on_from_its_last_state():
    esn = network()
    state, _ = esn.run(U[:30])
    np.testing.assert_allclose(esn.run(U[30:], state)[1], esn_states(esn, U)[30:], atol=1e-14)


def test_one_key_gives_one_network_in_both_precisions():
    wide, narrow = network(), network(dtype=jnp.float32)
    with jax.enable_x64(False):
        default = np.asarray(network()(U))
    assert narrow(U).dtype == np.float32
    np.testing.assert_allclose(narrow(U), wide(U), atol=1e-5)
    np.testing.assert_allclose(default, wide(U), atol=1e-5)


def test_scales_bound_the_uniform_weights():
    esn = network(input_scale=3.0, bias_scale=0.1)
    assert 2.7 < -esn.B.min() <= 3 and 2.7 < esn.B.max() <= 3
    assert 0.08 < abs(esn.bias).max() <= 0.1


def test_given_weights_may_be_dense_sparse_or_an_operator():
    esn, leak = network(), np.linspace(0.1, 1, 70)
    matrix = np.asarray(esn.A.as_matrix())
    for A in (matrix, scipy.sparse.csr_matrix(matrix), esn.A):
        twin = jaxrc.ESN.from_weights(A, scipy.sparse.csr_matrix(esn.B), 0.2, leak=leak)
        np.testing.assert_array_equal(twin.A.as_matrix(), matrix)
        np.testing.assert_array_equal(twin.leak, leak)
        np.testing.assert_allclose(twin(U), esn_states(twin, U), atol=1e-14)


def test_pandas_integers_and_lists_are_accepted():
    esn, counts = network(), np.arange(120).reshape(60, 2) % 3
    nullable = pd.DataFrame(counts, dtype="Int64")
    for data in (counts, pd.DataFrame(counts), nullable, counts.tolist(), jnp.asarray(counts)):
        np.testing.assert_allclose(esn(data), esn_states(esn, counts), atol=1e-14)


@pytest.mark.parametrize(
    "options, error, message",
    [
        (dict(leak=0.0), ValueError, r"`leak` must be in \(0, 1\], but holds 0.0"),
        (dict(leak=1.5), ValueError, "`leak`.*1.5"),
        (dict(leak=[0.5, 0.5]), ValueError, r"`leak` has shape \(2,\)"),
        (dict(size=0), ValueError, "`size` must be at least 1, but is 0"),
        (dict(size=10.5), TypeError, "`size` must be a Python integer"),
        (dict(input_size=0), ValueError, "`input_size`"),
        (dict(degree=0), ValueError, "`degree`"),
        (dict(spectral_radius=-1), ValueError, "`spectral_radius`.*-1"),
        (dict(input_scale=np.nan), ValueError, "`input_scale`.*nan"),
        (dict(key=3), TypeError, r"jax.random.key\(0\)"),
        (dict(activation="tanh"), TypeError, "`activation`"),
        (dict(dtype=int), TypeError, "`dtype`"),
        (dict(size=10**7, degree=10**7), ValueError, "10,000,000 neurons.*GB.*`degree`"),
    ],
)
def test_bad_settings_are_named(options, error, message):
    with pytest.raises(error, match=message):
        network(**options)


def test_float64_is_not_silently_narrowed(float32):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        network(dtype=np.float64)
    with pytest.raises(ValueError, match=r"row 0, channel 0.*overflows.*jax_enable_x64"):
        network()(U * 1e300)


@pytest.mark.parametrize(
    "inputs, error, message",
    [
        (U.T, ValueError, r"\(2, 60\).*\(time, 2\); pass `inputs.T`"),
        (U[:, 0], ValueError, r"1 channels, expected \(time, 2\)"),
        (U[:0], ValueError, "empty"),
        (U[None], ValueError, "jax.vmap"),
        (np.where(U[7, 1] == U, np.inf, U), ValueError, "inf at row 7, channel 1"),
        (U + 1j, TypeError, "real numbers"),
        ([["a", "b"]], TypeError, "real numbers"),
    ],
)
def test_bad_inputs_are_named(inputs, error, message):
    with pytest.raises(error, match=message):
        network()(inputs)


def test_bad_weights_and_states_are_named():
    with pytest.raises(ValueError, match=r"`A` has shape \(3, 4\)"):
        jaxrc.ESN.from_weights(np.ones((3, 4)), np.ones((3, 1)), 0)
    with pytest.raises(ValueError, match=r"`B` has shape \(1, 3\), expected \(3, input_size\)"):
        jaxrc.ESN.from_weights(np.eye(3), np.ones((1, 3)), 0)
    with pytest.raises(ValueError, match="`bias` holds NaN"):
        jaxrc.ESN.from_weights(np.eye(3), np.ones((3, 1)), np.nan)
    with pytest.raises(ValueError, match=r"`state` has shape \(3,\), expected \(70,\)"):
        network().run(U, np.zeros(3))


def test_a_traced_bad_value_spoils_its_member_alone():
    outputs = jax.vmap(lambda leak: network(leak=leak)(U))(jnp.array([0.5, 1.5]))
    np.testing.assert_allclose(outputs[0], esn_states(network(leak=0.5), U), atol=1e-14)
    assert np.isnan(outputs[1]).all()
