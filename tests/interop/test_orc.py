"""Converted forecasters against orc's own runs and forecasts."""

import equinox as eqx
import jax
import numpy as np
import pytest
from orc import classifier, drivers, forecaster, readouts

import jaxrc
from jaxrc.interop import from_orc

N, SITES = 12, 4
TIME = np.arange(80.0)[:, None]
U = np.sin(0.3 * TIME + np.arange(SITES)) + 0.3 * np.cos(0.11 * TIME * np.arange(1, SITES + 1))


def untrained(kind=forecaster.ESNForecaster, size=N, **options):
    settings = {"Wr_density": 0.25, "embedding_scaling": 0.5, "bias": 0.4, "leak_rate": 0.7}
    return kind(SITES, size, use_sparse_eigs=False, **settings | options)


def with_readout(model):
    """Each shape that orc trains on compiles for seconds, and any weights serve as well."""
    weights = np.random.default_rng(0).normal(0, 0.2, model.readout.wout.shape)
    return model.set_readout(model.readout.set_wout(weights))


def outputs(model, state):
    return jax.vmap(model.readout.readout)(model.force(U, state))


def assert_close(ours, theirs):
    assert np.std(theirs, axis=0).min() > 1e-4
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)


@pytest.fixture(scope="module")
def trained():
    return forecaster.train_ESNForecaster(untrained(), U, spinup=10, beta=1e-4)


def test_a_trained_forecaster(trained):
    theirs, states = trained
    ours = from_orc(theirs)
    assert type(ours.reservoir) is jaxrc.ESN
    assert_close(ours.reservoir(U), states[:, 0])
    assert_close(jaxrc.forecast(ours, U, 20), theirs.forecast(20, states[-1]))
    assert_close(from_orc(theirs, state=states[-1])(U), outputs(theirs, states[-1]))


@pytest.mark.parametrize(
    "options",
    [
        {"quadratic": True},
        {"locality": 3},
        {"chunks": 2, "locality": 1, "quadratic": True},
        {"chunks": 2, "kind": forecaster.EnsembleESNForecaster},
    ],
    ids=["quadratic", "locality", "all three", "ensemble"],
)
def test_options(options, tmp_path):
    theirs = with_readout(untrained(**options))
    state = np.random.default_rng(1).uniform(-1, 1, (theirs.chunks, N))
    state[1:] = 0
    jaxrc.save(tmp_path / "model.npz", from_orc(theirs, state=state))
    assert_close(jaxrc.load(tmp_path / "model.npz")(U), outputs(theirs, state))


def test_sparse_chunks_of_unequal_degree():
    theirs, size = untrained(chunks=2, size=36), 36
    entries = np.array([[[0, 1], [5, 2], [5, 2], [6, 5]], [[1, 0], [2, 1], [2, 2], [size, size]]])
    wr = type(theirs.driver.wr)((np.full((2, 4), 0.4), entries), shape=(2, size, size))
    theirs = with_readout(eqx.tree_at(lambda m: m.driver.wr, theirs, wr))
    ours = from_orc(theirs)
    assert isinstance(ours.reservoir.local.A, jaxrc.operators.FixedDegree)
    assert_close(ours(U), outputs(theirs, np.zeros((2, size))))


def test_float32(trained):
    with jax.enable_x64(False):
        with pytest.warns(UserWarning, match="jax_enable_x64"):
            from_orc(trained[0])
        ours = np.asarray(from_orc(trained[0], dtype="float32")(U))
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, outputs(trained[0], np.zeros((1, N))), rtol=0, atol=1e-4)


def test_what_has_no_counterpart_is_refused_by_name(trained):
    theirs, states = trained
    dense = {"use_sparse_eigs": False, "Wr_density": 0.25}
    cubic = readouts.ParallelNonlinearReadout(SITES, N, [lambda x: x**3])
    flow = forecaster.CESNForecaster(SITES, N, **dense)
    for model, error, message in [
        (trained, TypeError, "pass the first"),
        (untrained(), ValueError, "not trained"),
        (with_readout(untrained(periodic=False)), ValueError, "`periodic=False`"),
        (with_readout(untrained(locality=5)), ValueError, "`locality` of 5"),
        (untrained(type("Mine", (forecaster.ESNForecaster,), {})), TypeError, "Mine"),
        (flow, TypeError, "CESNForecaster"),
        (eqx.tree_at(lambda m: m.driver, theirs, flow.driver), ValueError, "'continuous'"),
        (eqx.tree_at(lambda m: m.driver, theirs, drivers.GRUDriver(N, seed=0)), TypeError, "GRU"),
        (theirs.set_readout(cubic), TypeError, "readout is a .*ParallelNonlinearReadout"),
        (classifier.ESNClassifier(SITES, 2, N, **dense), TypeError, "ESNClassifier"),
    ]:
        with pytest.raises(error, match=message):
            from_orc(model)
    with pytest.raises(ValueError, match=r"`state` has shape \(80, 1, 12\), expected \(1, 12\)"):
        from_orc(theirs, state=states)
