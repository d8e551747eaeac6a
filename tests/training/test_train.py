import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse

import jaxrc
from jaxrc.core import LinearReadout, Scaling
from tests.oracles import central_difference, esn_states, esn_step, memory_task

U, Y = memory_task(400, channels=2)
NEXT = np.roll(U[:, :1], -1) + Y / 10
SGD, ADAM = optax.sgd(1e-3), optax.adam(1e-2)


def small_model(network=None):
    """A model with a random readout, which compiles no fit."""
    network = network or jaxrc.ESN(2, 80, leak=0.7, degree=3, key=None)
    weights = jnp.asarray(np.random.default_rng(0).normal(size=(network.size, 1)) / 10)
    readout = LinearReadout(weights, jnp.zeros(1), jnp.ones(()))
    return jaxrc.Model(Scaling(jnp.zeros(2), jnp.ones(2)), network, readout, jnp.int32(0))


def read(model, states):
    return states @ np.asarray(model.readout.weights) + np.asarray(model.readout.intercept)


def errors(model, u, y, washout, horizon=1):
    """The squared errors after the washout, by a NumPy loop."""
    states = np.vstack([np.zeros(model.state_size), esn_states(model.reservoir, u)])
    outputs = []
    for t in range(washout, len(u)):
        if (t - washout) % horizon == 0:
            state = states[t + 1]
        else:
            state = esn_step(model.reservoir, state, np.append(outputs[-1], u[t, 1]))
        outputs.append(read(model, state))
    return ((np.array(outputs) - y[washout:]) ** 2)[:, 0]


def assert_one_step_of_descent(model, objective, *data, **options):
    """An update moves the weights against the finite differences of `objective`."""
    after, losses = jaxrc.train(model, *data, optimizer=SGD, steps=1, **options)
    np.testing.assert_allclose(losses, [objective(model)], rtol=1e-12)
    for part in (
        lambda m: m.reservoir.A.values,
        lambda m: m.reservoir.B,
        lambda m: m.reservoir.bias,
        lambda m: m.readout.weights,
    ):
        direction = np.random.default_rng(0).normal(size=part(model).shape)

        def moved(t, part=part, direction=direction):
            return objective(eqx.tree_at(part, model, part(model) + t * direction))

        slope = np.sum((part(model) - part(after)) * direction) / 1e-3
        assert float(slope) == pytest.approx(central_difference(moved, 0, 1e-6), rel=1e-6)
    assert eqx.tree_equal(
        *((m.scaling, m.reservoir.leak, m.readout.penalty) for m in (model, after))
    )


@pytest.mark.parametrize("horizon", [1, 7])
def test_gradients_through_a_checkpointed_run_and_a_closed_loop(horizon):
    def objective(model):
        return errors(model, U, NEXT, 10, horizon).mean()

    assert_one_step_of_descent(small_model(), objective, U, NEXT, washout=10, horizon=horizon)


@pytest.mark.parametrize(("window", "horizon"), [(None, 1), (16, 5)])
def test_windows_score_every_row_of_ragged_series_once(window, horizon):
    y = np.where(np.arange(400)[:, None] == 20, np.nan, NEXT)
    parts = [(0, 60), (60, 95)]

    def objective(model):
        length = window or 400
        cuts = [slice(s, min(s + 4 + length, b)) for a, b in parts for s in range(a, b - 4, length)]
        return np.nanmean(np.concatenate([errors(model, U[c], y[c], 4, horizon) for c in cuts]))

    data = ([a[start:end] for start, end in parts] for a in (U, y))
    assert_one_step_of_descent(
        small_model(), objective, *data, washout=4, window=window, horizon=horizon
    )


@pytest.mark.slow
def test_minibatches_learn_repeatably_and_a_sparse_reservoir_stays_sparse(dtype):
    A = scipy.sparse.random(60, 60, 0.04, rng=0) * 0.4
    model = small_model(jaxrc.ESN.from_weights(A, np.sin(np.arange(120)).reshape(60, 2), 0.1))

    def run(key):
        options = {"washout": 5, "window": 10, "batch_size": 8, "key": jax.random.key(key)}
        return jaxrc.train(model, U[:300], Y[:300], optimizer=ADAM, steps=400, **options)

    assert isinstance(model.reservoir.A, jaxrc.operators.FixedDegree)
    after, losses = run(0)
    assert losses.shape == (400,) and losses.dtype == after.reservoir.B.dtype == dtype
    assert errors(after, U, Y, 300).mean() < 0.1 * errors(model, U, Y, 300).mean()
    np.testing.assert_array_equal(after.reservoir.A.as_matrix() != 0, A.toarray() != 0)
    assert eqx.tree_equal(run(0), (after, losses)) and not np.array_equal(run(1)[1], losses)


def test_only_chosen_leaves_learn_and_a_leak_stays_valid():
    model = small_model(jaxrc.ESN(2, 24, leak=0.99, degree=3, key=None))
    y = 2 * read(model, esn_states(eqx.tree_at(lambda n: n.leak, model.reservoir, 1.3), U))[:50]
    after, _ = jaxrc.train(
        model,
        U[:50],
        y,
        optimizer=optax.adamw(1e-2),
        steps=5,
        trainable=lambda m: (m.reservoir.leak, m.readout.weights),
    )
    changed = [
        not np.array_equal(*pair)
        for pair in zip(*map(jax.tree.leaves, (model, after)), strict=True)
    ]
    assert sum(changed) == 2 and after.reservoir.leak == 1


def test_early_stopping_returns_the_best_model_on_the_validation_rows():
    model, u, y = small_model(), U[:100], Y[:100]

    def run(steps, **options):
        return jaxrc.train(model, u, y, optimizer=ADAM, steps=steps, washout=5, **options)

    best, losses = run(2000, validation=0.6, patience=50)
    assert 50 < len(losses) < 2000 and losses[0] == pytest.approx(
        errors(model, u, y, 5)[:35].mean()
    )
    u, y, held = u[:40], y[:40], (u, y)
    scores = [errors(run(k)[0], *held, 40).mean() for k in range(10, len(losses) + 1, 10)]
    assert np.argmin(scores) == len(scores) - 6
    assert errors(best, *held, 40).mean() == pytest.approx(min(scores))
    # No update helps on targets that are the model's own outputs.
    own = read(model, esn_states(model.reservoir, held[0]))
    with pytest.warns(UserWarning, match="No update lowered the validation loss"):
        assert eqx.tree_equal(run(20, validation=(held[0], own))[0], model)


def test_divergence_warns_and_loses_nothing():
    with pytest.warns(UserWarning, match="NaN or infinity at update"):
        after, losses = jaxrc.train(
            small_model(), U[:50], Y[:50], optimizer=optax.sgd(1e6), steps=100
        )
    assert 0 < len(losses) < 100 and np.isfinite(losses).all()
    assert errors(after, U[:50], Y[:50], 0).mean() == pytest.approx(float(losses.min()))
    with pytest.warns(UserWarning, match="Training raised the loss"):
        jaxrc.train(small_model(), U[:50], Y[:50], optimizer=optax.sgd(1e6), steps=1)


def test_a_horizon_needs_a_forecasters_data_and_a_quantile_a_sharp_corner():
    with pytest.raises(ValueError, match="needs a one-step forecaster"):
        jaxrc.train(small_model(), U, Y, optimizer=SGD, steps=1, horizon=5)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(UserWarning, match="miss its level"),
    ):
        blunt = jaxrc.losses.Quantile(width=1e-3)
        jaxrc.train(small_model(), U, Y / 100, optimizer=SGD, steps=1, loss=blunt)


def test_a_frozen_reservoir_is_a_layer_of_a_users_own_model():
    class Network(eqx.Module):
        encoder: eqx.nn.Linear
        reservoir: jaxrc.ESN

        def __call__(self, u):
            return jax.lax.stop_gradient(self.reservoir)(jax.vmap(self.encoder)(u)).sum(1)

    network = Network(eqx.nn.Linear(2, 2, key=jax.random.key(0)), small_model().reservoir)
    batch = U.reshape(8, 50, 2)
    slopes = eqx.filter_jit(eqx.filter_grad(lambda n: jax.vmap(n)(batch).sum()))(network)

    def shifted(t):
        encoded = batch @ np.asarray(network.encoder.weight).T + np.asarray(
            network.encoder.bias + t
        )
        return sum(esn_states(network.reservoir, u).sum() for u in encoded)

    assert float(slopes.encoder.bias.sum()) == pytest.approx(central_difference(shifted, 0, 1e-6))
    assert not any(leaf.any() for leaf in jax.tree.leaves(slopes.reservoir))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optax.adam}, "`optimizer` must be from Optax"),
        ({"steps": 0}, "`steps` must be at least 1"),
        ({"targets": U}, "`targets` has 2 channels and `model` 1 outputs"),
        ({"targets": np.full(400, np.nan)}, "No training row has a target"),
        ({"patience": 5}, "`patience` needs `validation`"),
        ({"batch_size": 4}, "`batch_size` needs several series, or a `window`"),
        ({"window": 4, "horizon": 5}, "longer than the `window`"),
        ({"validation": 1.0}, "`validation` must be a fraction"),
        ({"validation": 1e-6}, "No validation row"),
        ({"validation": (U[:9], Y)}, "In `validation`: `inputs` has 9 rows"),
        ({"trainable": "readout"}, "`trainable` must be a function"),
        ({"trainable": lambda m: m.status}, "nothing can learn"),
        ({"loss": "logistic"}, "between 0 and 1"),
        ({"window": 300, "batch_size": 10**9}, "GB.*`batch_size`"),
    ],
)
def test_bad_arguments_are_named(options, message):
    arguments = {"inputs": U, "targets": Y, "optimizer": SGD, "steps": 1} | options
    with pytest.raises((ValueError, TypeError), match=message):
        jaxrc.train(small_model(), **arguments)
