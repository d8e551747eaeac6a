"""The kernels' values, against a NumPy loop, on every instruction set."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import kernels
from jaxrc.core import Dataset, run_outputs
from tests.kernels.paths import (
    ACTIVATIONS,
    KINDS,
    MOSTLY_SLOW,
    assert_close,
    by_loop,
    draw_model,
    using,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def direct(network, state, inputs, last=None, count=None):
    """The kernel alone, which compiles in milliseconds for any shape."""
    return jax.jit(kernels.run_network, static_argnums=5)(network, state, last, inputs, count, True)


@pytest.mark.parametrize("kind", MOSTLY_SLOW)
def test_random_shapes(kind, each_set, dtype):
    random = np.random.default_rng([KINDS.index(kind), dtype.itemsize, len(each_set)])
    # Single steps, time in lanes with a few groups, a batch in lanes, and a few series in turn.
    for batch, rows in [(1, 37), (1, 433), (1, 2311), (1, 12_307), (101, 9), (3, 40), (2, 401)]:
        states = int(random.choice([1, 3, 15, 16, 33, 70, 131][: 4 if rows > 9999 else 7]))
        outputs = int(random.choice([1, 2, 5, 17]))
        activation = list(ACTIVATIONS)[random.integers(len(ACTIVATIONS))]
        model = draw_model(random, kind, states, outputs + rows % 2, outputs, dtype, activation)
        inputs = random.normal(size=(batch, rows + 2, model.input_size)).astype(dtype)
        network = jaxrc.core.network_of(model).having(shows_state=True)
        start = np.tile(model.init_state(), (batch, 1))
        last, _, found = direct(network, start, inputs, count=np.int32(rows))
        assert not np.asarray(found)[:, rows:].any()
        for b in {0, batch - 1}:
            x, y = by_loop(model, inputs[b, :rows])
            assert_close(np.asarray(found)[b, :rows], np.hstack([y, x]), dtype)
            np.testing.assert_array_equal(
                np.asarray(last)[b], np.asarray(found)[b, rows - 1, outputs:]
            )
        if rows > 40:
            continue
        known = inputs[..., outputs:]
        loop = network.having(shows_state=False, closed=True)
        _, y, later = direct(loop, last, known, np.asarray(found)[:, rows - 1, :outputs])
        expected = by_loop(model, inputs[-1, :rows], rows + 2, known[-1])[1][rows:]
        assert_close([np.asarray(y)[-1], np.asarray(later)[-1]], [expected[-1], expected], dtype)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda f: f.__name__)
def test_activations_are_right_to_a_few_roundings(activation, each_set, dtype):
    sizes = np.r_[np.geomspace(1e-30, 80, 3000), np.linspace(0, 12, 3000)]
    inputs = np.r_[sizes, -sizes, 1e30, -1e30, np.inf, -np.inf, np.nan].astype(dtype)
    esn = jaxrc.ESN.from_weights([[0.0]], [[1.0]], 0.0, activation=activation)
    start = np.zeros((len(inputs), 1), dtype)
    found = np.ravel(direct(jaxrc.core.network_of(esn), start, inputs[:, None, None])[2])
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[activation](inputs.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(found, expected, rtol=3 * np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("leak, radius", [(0.05, 0.9), (1e-4, 0.9), (1e-9, 0.9), (1, 1.0)])
def test_reservoirs_that_forget_slowly_or_never(leak, radius, each_set, dtype):
    random = np.random.default_rng(0)
    model = draw_model(random, "cycle", 19, 1, 1, dtype, jax.nn.identity if leak == 1 else jnp.tanh)
    changed = jnp.full(19, radius, dtype), jnp.asarray(leak, dtype)
    model = eqx.tree_at(lambda m: (m.reservoir.A.weights, m.reservoir.leak), model, changed)
    inputs = random.normal(size=(4500, 1)).astype(dtype)
    in_sequence = run_outputs(model.reservoir, Dataset(model.scaling.apply(inputs)), cut=False)[1]
    assert_close(model.reservoir(model.scaling.apply(inputs)), in_sequence, dtype)
    assert_close(in_sequence, by_loop(model, inputs)[0], dtype, len(inputs))


def test_a_loud_stretch_excuses_no_error_in_a_quiet_one(each_set, dtype):
    esn = jaxrc.ESN(1, 21, key=None, bias_scale=0, leak=0.4, activation=jax.nn.identity)
    loudness = np.repeat(10.0 ** np.array([12, -12, 0, -20, 8]), 1500)[:, None]
    inputs = (loudness * np.random.default_rng(0).normal(size=loudness.shape)).astype(dtype)
    found = np.asarray(esn(inputs))
    with using(None):
        expected = run_outputs(esn, Dataset(inputs), cut=False)[1]
    scale = np.abs(expected).max(1, keepdims=True)
    assert (np.abs(found - expected) <= 256 * np.finfo(dtype).eps * scale).all()


@pytest.mark.parametrize("rows", [50, 3000])
@pytest.mark.parametrize("kind", ["sparse", "diagonals", "reduced"])
def test_nan_and_infinity_travel_as_in_the_scan(kind, rows, best_set):
    model = draw_model(np.random.default_rng(0), kind, 5, 2, 1, np.float64)
    inputs = np.random.default_rng(0).normal(size=(rows, 2))
    inputs[rows // 3, 0], inputs[rows // 2, 1] = np.inf, np.nan
    found = jax.jit(lambda u: model(u))(inputs)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, by_loop(model, inputs)[1], atol=1e-13)
    assert np.isnan(found).sum() == rows - rows // 2


def test_calls_reach_the_kernels_and_agree_with_the_scan(best_set):
    random = np.random.default_rng(0)
    series = [random.normal(size=(rows, 2)) for rows in (300, 41, 700, 5, 60, 90)]
    known, esn = random.normal(size=(6, 7, 1)), jaxrc.ESN(2, 70, key=None, leak=0.8)

    def results():
        model = jaxrc.fit(esn, series, [0.1 * u[:, 1:] for u in series], readout=jaxrc.Ridge(1.0))
        model = model.with_names(["drive", "level"], ["level"])
        one = jaxrc.forecast(model, series[2], 7, known=known[0])
        return model(series[2]), one, jaxrc.forecast(model, series, 7, known=list(known))

    with using(None):
        expected = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("jaxrc.core._drive._run_layout")
        patch.delattr("jaxrc.readouts._ridge.fold_rows")
        patch.delattr("jaxrc.readouts._ridge._find_frame")
        patch.delattr("jaxrc.readouts._ridge._solve")
        assert_close(results(), expected, np.float64, 1e4)


@pytest.mark.parametrize("index", [-1, 70, 2**31 - 1])
def test_an_index_out_of_range_is_refused(index, best_set):
    esn = jaxrc.ESN(1, 70, key=None)
    esn = eqx.tree_at(lambda e: e.A.indices, esn, esn.A.indices.at[9, 69].set(index))
    with pytest.raises(jax.errors.JaxRuntimeError, match="index is out of range"):
        esn(np.zeros(5))


def test_every_shape_is_checked(best_set):
    model = draw_model(np.random.default_rng(0), "reduced", 5, 2, 2, np.float64)
    network, state, inputs = jaxrc.core.network_of(model), np.zeros(5), np.zeros((4, 2))
    arrays, layout = jax.tree.flatten((network, state, inputs))
    for i, array in enumerate(arrays):
        shorter = array[..., :-1] if array.ndim else np.ones(2)
        with pytest.raises(jax.errors.JaxRuntimeError, match="kernel was given"):
            jax.block_until_ready(
                direct(*layout.unflatten([*arrays[:i], shorter, *arrays[i + 1 :]]))
            )
    with pytest.raises(jax.errors.JaxRuntimeError, match="count of rows"):
        jax.block_until_ready(direct(network, state, inputs, count=np.int32(5)))
