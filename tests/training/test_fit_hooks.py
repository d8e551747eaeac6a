"""Reservoirs that have a say in their training: feedback, noise and parallel groups."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import ESN, Feedback, Noisy, Parallel, Ridge
from jaxrc.core import Dataset, FitOptions, FitResult
from jaxrc.training._parameters import split
from tests.oracles import esn_states, esn_step, ridge

PENALTY, WASHOUT = 0.1, 5
FIELD = np.cumsum(np.random.default_rng(0).normal(size=(81, 6)), 0) + np.arange(6)
U, Y = FIELD[:-1], FIELD[1:]


def network(inputs, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(5, 5)) / 5, rng.normal(size=(5, inputs)) / 4, rng.normal(size=5)
    return ESN.from_weights(*weights)


def fit(reservoir, u=U, y=Y, penalty=PENALTY, **options):
    return jaxrc.fit(reservoir, u, y, readout=Ridge(penalty), washout=WASHOUT, **options)


def posed(reservoir, u, y, position=None, key=0):
    """The system and the rows that `reservoir` hands to the solver."""
    seen = []

    def solve(system, data, key):
        seen.append((system, data))
        return FitResult(system, None, 0)

    data = Dataset(u, y, np.ones(len(u)), position)
    return reservoir._prepare(data, FitOptions(jax.random.key(key)), solve).reservoir, *seen[0]


def test_feedback_is_forced_in_training_and_free_afterwards():
    net, u, y = network(3), U[:, :1], 100 + 20 * Y[:, 1:3]
    y[[20, 21], 0] = y[50, 1] = np.nan
    model = fit(Feedback(net, 2), [u[:50], u[50:]], [y[:50], y[50:]])

    scaled, mean, deviation = (u - u.mean()) / u.std(), np.nanmean(y, 0), np.nanstd(y, 0)
    rows, x = [], []
    for first, end in (0, 50), (50, 80):
        state, heard = np.zeros(5), np.zeros(2)
        for t in range(first, end):
            state = esn_step(net, state, np.append(heard, scaled[t]))
            heard = np.where(np.isnan(y[t]), heard, (y[t] - mean) / deviation)
            if t - first >= WASHOUT and not np.isnan(y[t - 1 : t + 1]).any():
                rows.append(t)
                x.append(state)
    weights, intercept = ridge(x, y[rows], PENALTY)
    np.testing.assert_allclose(model.readout.weights, weights, rtol=1e-8)

    state, outputs = np.zeros(5), [mean]
    for row in scaled:
        state = esn_step(net, state, np.append((outputs[-1] - mean) / deviation, row))
        outputs.append(state @ weights + intercept)
    np.testing.assert_allclose(model(u), outputs[1:], rtol=1e-7)

    # Gradient training moves one readout, which both gives the outputs and is fed back.
    parameters, frozen = split(model, lambda m: m.readout.weights)
    moved = frozen.model(jax.tree.map(lambda a: 2 * a, parameters))
    np.testing.assert_allclose(moved.reservoir.readout.weights, 2 * weights, rtol=1e-8)
    # So it does where the model is a part.
    parameters, frozen = split(jaxrc.Concat(model), lambda m: m.systems[0].readout.weights)
    moved = frozen.model(jax.tree.map(lambda a: 2 * a, parameters)).systems[0]
    np.testing.assert_allclose(moved.reservoir.readout.weights, 2 * weights, rtol=1e-8)


def test_feedback_refuses_logits_and_noise_that_reaches_nothing():
    reservoir, readout = Feedback(network(7), 1), jaxrc.Representer("logistic", 1.0)
    for system in reservoir, Noisy(reservoir, 0.1):
        with pytest.raises(ValueError, match="labels in training, and logits after"):
            jaxrc.fit(system, U, Y[:, 0] > 0, readout=readout)
    with pytest.raises(ValueError, match="is a Feedback around a NVAR without a state"):
        Noisy(Feedback(jaxrc.NVAR(2, 1), 1), 0.1)


def test_what_is_heard_through_gaps_and_at_the_start_of_a_series():
    y = np.array([[1.0], [np.nan], [3], [np.nan], [5], [6]])
    data = posed(Feedback(network(2), 1), np.zeros((6, 1)), y, np.array([0, 1, 2] * 2))[2]
    np.testing.assert_array_equal(data.inputs[:, 0], [0, 1, 1, 0, 0, 5])
    np.testing.assert_array_equal(data.weight, [1, 1, 0, 1, 0, 1])


def test_feedback_equals_reservoirpy():
    peer = pytest.importorskip("reservoirpy").ESN(
        units=5, sr=0.5, ridge=PENALTY, feedback=True, input_connectivity=1.0, bias=0.3, seed=0
    )
    u, y = U[:, :1] / 10, Y[:, 1:3] / 10
    peer.fit(u, y, warmup=WASHOUT)
    inner = peer.reservoir
    net = ESN.from_weights(inner.W.toarray(), np.roll(inner.Win, 2, 1), inner.bias)
    data = posed(Feedback(net, 2), u, y)[2]
    weights = ridge(esn_states(net, data.inputs)[WASHOUT:], y[WASHOUT:], PENALTY)[0]
    np.testing.assert_allclose(weights, peer.readout.Wout, atol=1e-9)


def test_noise_is_white_and_belongs_to_its_row():
    # The state is half of the noise that it was just given, and half of itself.
    net = ESN.from_weights(np.eye(3) / 2, np.zeros((3, 1)), 0, activation=jax.nn.identity)
    u = np.zeros((4096, 1))
    reservoir, noisy, data = posed(Noisy(net, 0.3), u, u)
    assert reservoir is net
    x = np.asarray(noisy(data.inputs))
    in_sequence = jaxrc.systems.scan(noisy, noisy.init_state(), data.inputs)[1]
    np.testing.assert_allclose(x, in_sequence, atol=1e-7)
    noise = (2 * x[1:] - x[:-1]) / 0.3
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(np.hstack([noise[1:], noise[:-1]]).T), np.eye(6), atol=0.08)
    other = posed(Noisy(net, 0.3), u, u, key=1)[2]
    assert abs(np.corrcoef(x[:, 0], noisy(other.inputs)[:, 0])[0, 1]) < 0.08


@pytest.mark.parametrize("kind", ["own networks on a line", "one network", "shared"])
def test_parallel_groups(kind):
    listed, shared = kind == "own networks on a line", kind == "shared"
    nets = [network(4, seed * listed) for seed in range(3)]
    reservoir = Parallel(
        nets if listed else nets[0], 3, overlap=1, periodic=not listed, shared=shared
    )
    model = fit(reservoir)

    like = np.tile(U.reshape(-1, 2), 3) if shared else U
    padded = np.pad(
        (U - like.mean(0)) / like.std(0), ((0, 0), (1, 1)), "constant" if listed else "wrap"
    )
    x = np.array([esn_states(net, padded[:, 2 * g : 2 * g + 4]) for g, net in enumerate(nets)])
    problems = x[:, WASHOUT:], np.array(np.split(Y[WASHOUT:], 3, 1))
    if shared:
        readouts = [ridge(*map(np.vstack, problems), PENALTY)] * 3
    else:
        readouts = [ridge(*own, PENALTY) for own in zip(*problems, strict=True)]
    expected = np.hstack([own @ w + c for own, (w, c) in zip(x, readouts, strict=True)])
    np.testing.assert_allclose(model(U), expected, atol=1e-8)
    # A batch runs as lanes.
    np.testing.assert_allclose(jax.vmap(model)(np.stack([-U, U]))[1], expected, atol=1e-8)


def test_a_sweep_scores_the_free_run_of_a_noisy_feedback_model():
    def build(key, noise):
        return Noisy(Feedback(network(8), 2), noise)

    y, noises, penalties = Y[:, :2], [0.0, 0.3], [1.0, 10.0]
    options = {"penalties": penalties, "washout": WASHOUT, "devices": jax.devices()[:1]}
    result = jaxrc.sweep(build, {"noise": noises}, U, y, key=None, **options)
    for i, j in np.ndindex(2, 2):
        model = fit(build(None, noises[i]), U[:64], y[:64], penalties[j])
        expected = jaxrc.metrics.nrmse(model(U)[64:], y[64:])
        np.testing.assert_allclose(result.scores[i, 0, j], expected, rtol=1e-7)
    assert type(model.reservoir) is Feedback
    assert np.all(np.abs(result.scores[1] / result.scores[0] - 1) > 1e-3)


def test_a_sweep_scores_the_forecasts_of_parallel_groups():
    def build(key):
        return Parallel(network(4), 3, overlap=1)

    # There is room for one forecast, from the first row after the washout.
    held, penalties = FIELD[20 : 20 + WASHOUT + 5], [PENALTY, 10.0]
    options = {"penalties": penalties, "washout": WASHOUT, "devices": jax.devices()[:1]}
    result = jaxrc.sweep(
        build, [{}], U, Y, key=None, validation=(held[:-1], held[1:]), horizon=4, **options
    )
    for score, penalty in zip(result.scores.ravel(), penalties, strict=True):
        future = jaxrc.forecast(fit(build(None), penalty=penalty), held[: WASHOUT + 1], 4)
        np.testing.assert_allclose(score, jaxrc.metrics.nrmse(future, held[-4:]), rtol=1e-7)
