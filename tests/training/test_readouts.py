"""Each estimator behind `fit`: on different systems, in blocks, in batches and in files."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrc
from jaxrc import Status
from jaxrc.core import _chunks
from jaxrc.storage import _registry
from tests.oracles import Oscillators, esn_states, memory_task, oscillators, ridge
from tests.readouts.rows import solve_as_planned

U, Y = memory_task(120)


def mlp():
    activations = jax.nn.relu, jax.nn.identity
    module = eqx.nn.MLP(24, 1, 8, 1, *activations, key=jax.random.key(0))
    return jaxrc.OptaxReadout(optax.adam(1e-2), "huber", 20, module=module)


def linear():
    return jaxrc.LinearSystem(np.diag(np.linspace(-0.8, 0.8, 24)), np.ones((24, 1)), np.eye(24))


PAIRS = {
    "dual": (lambda: jaxrc.KernelRidge(1e-2), oscillators),
    "rank": (lambda: jaxrc.Ridge(1e-2, rank=23), linear),
    "online": (jaxrc.LMS, lambda: jaxrc.StateAffine(1, 24, key=None)),
    "tuned": (jaxrc.RidgeCV, lambda: jaxrc.BarronReservoir(1, 24, key=None)),
    "constrained": (lambda: jaxrc.ConstrainedLeastSquares(2.0), oscillators),
    "robust": (lambda: jaxrc.Representer("huber", 0.1), lambda: jaxrc.ESN(1, 24, key=None)),
    "module": (mlp, lambda: jaxrc.RandomFeatures(1, 24, key=None)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_fit_is_the_estimator_on_the_outputs_and_saves(name, tmp_path, monkeypatch):
    estimator, system = (build() for build in PAIRS[name])
    inputs, targets = U.reshape(2, 60, 1), Y.reshape(2, 60, 1)
    model = jaxrc.fit(system, inputs, targets, readout=estimator, washout=5, standardize=False)
    outputs = np.vstack([system(u) for u in inputs])
    readout, _ = solve_as_planned(estimator, outputs, Y, (np.arange(120) % 60 >= 5).astype(float))
    for ours, theirs in zip(*(jax.tree.leaves(r) for r in (model.readout, readout)), strict=True):
        assert ours is theirs or np.allclose(ours, theirs, rtol=0, atol=1e-7)

    monkeypatch.setattr(_registry, "_registered", {})
    for cls in (Oscillators, eqx.nn.MLP, eqx.nn.Linear):
        jaxrc.register(f"test.{cls.__name__}", cls)
    jaxrc.save(tmp_path / "model.npz", model)
    assert eqx.tree_equal(jaxrc.load(tmp_path / "model.npz"), model)


@pytest.mark.usefixtures("on_cpu")
def test_ordered_estimators_get_their_rows_in_order_across_lanes_and_blocks(monkeypatch):
    monkeypatch.setattr(_chunks, "_CHUNK_BYTES", 0)
    (u, y), network = memory_task(9001), jaxrc.ESN(1, 8, key=None)
    states, options = esn_states(network, u)[9:], {"washout": 9, "standardize": False}
    exact = jaxrc.fit(network, u, y, readout=jaxrc.RLS(1e-6), **options).readout
    np.testing.assert_allclose(exact.weights, ridge(states, y[9:], 1e-6)[0], atol=1e-6, rtol=0)

    solution = np.zeros((9, 1))
    for row, target in zip(np.column_stack([np.ones(len(states)), states]), y[9:], strict=True):
        solution += 0.1 * np.outer(row, target - row @ solution) / (row @ row)
    latest = jaxrc.fit(network, u, y, readout=jaxrc.LMS(), **options).readout
    np.testing.assert_allclose(latest.weights, solution[1:], atol=1e-10)


@pytest.mark.parametrize("estimator", [jaxrc.RLS, jaxrc.ConstrainedLeastSquares, jaxrc.Ridge])
def test_a_bad_setting_spoils_only_its_own_member_of_a_wide_batch(estimator):
    network, u, y = jaxrc.ESN(1, 24, key=None), U[:20], Y[:20]

    def fit(setting):
        return jaxrc.fit(network, u, y, readout=estimator(setting), standardize=False)

    models = eqx.filter_jit(eqx.filter_vmap(fit))(jnp.array([0.5, -1.0]))
    assert models.status.tolist() == [Status.SUCCESS, Status.INVALID_PENALTY]
    assert np.isnan(models.readout.weights[1]).all()
    x, weights = esn_states(network, u), np.asarray(models.readout.weights[0])
    residual = y - x @ weights - np.asarray(models.readout.intercept[0])
    np.testing.assert_allclose(x.T @ residual, models.readout.penalty[0] * weights, atol=1e-10)


def test_a_failed_solve_gets_its_own_estimators_advice():
    with pytest.raises(ValueError, match="LMS diverged; lower `rate`"):
        jaxrc.fit(jaxrc.ESN(1, 24, key=None), U, Y, readout=jaxrc.LMS(1e6, normalize=False))


@pytest.mark.parametrize(
    "readout", [jaxrc.LMS(0.42, normalize=False), jaxrc.OptaxReadout(optax.sgd(3.0), "squared", 20)]
)
def test_a_search_that_diverges_but_stays_finite_fails(readout):
    reservoir = jaxrc.ESN(1, 30, input_scale=0.1, key=jax.random.key(0))
    with pytest.raises(ValueError, match="diverged"):
        jaxrc.fit(reservoir, *jaxrc.datasets.narma(600), readout=readout, washout=20)
