import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrc
from jaxrc import Status, reduce
from tests.reduction.held import held_rows

WASHOUT, PENALTY = 50, 1e-3
SIZES = {"states": 10, "neurons": 20, "washout": WASHOUT}
NARROW = jaxrc.OptaxReadout(
    optax.sgd(0.1), "squared", 1, module=eqx.nn.Linear(10, 1, key=jax.random.key(0))
)


def noisy_series(seed):
    """A noisy, distorted oscillation, far from zero mean and unit variance."""
    phase = 0.4 * np.arange(1001)
    series = np.sin(phase) + 0.5 * np.sin(0.37 * phase) ** 3
    return 5 + 3 * (series + np.random.default_rng(seed).normal(0, 0.05, 1001))[:, None]


INPUTS, TARGETS = noisy_series(0)[:-1], noisy_series(0)[1:]
NEW_INPUTS, NEW_TARGETS = noisy_series(1)[:-1], noisy_series(1)[1:]
HELD = held_rows(TARGETS, WASHOUT)


def train(inputs=INPUTS, targets=TARGETS, **options):
    reservoir = jaxrc.ESN(1, 60, key=jax.random.key(0), **{"leak": 0.8} | options)
    return jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(PENALTY), washout=WASHOUT)


@pytest.fixture(scope="module", autouse=True)
def brief_polish():
    """Later rounds repeat the first; the benchmark runs them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxrc.reduction._search._GIVEN_ROUNDS", 2)
        patch.setattr("jaxrc.reduction._search._FINAL_ROUNDS", 1)
        patch.setattr("jaxrc.reduction._cores._STEPS", 40)
        yield


@pytest.fixture(scope="module")
def model():
    return train()


@pytest.fixture(scope="module")
def reduction(model):
    return reduce(model, INPUTS, TARGETS, **SIZES)


def states_of(model, inputs):
    """The reservoir's states, by a NumPy loop over the recurrence."""
    net = jax.tree.map(np.asarray, model.reservoir)
    A, x, states = np.asarray(model.reservoir.A.as_matrix()), np.asarray(net.init_state()), []
    for u in (inputs - np.asarray(model.scaling.shift)) / np.asarray(model.scaling.scale):
        update, linear = A @ x + net.B @ u + net.bias, getattr(net.activation, "linear", 0)
        if net.activation is not jax.nn.identity:
            update[linear:] = np.tanh(update[linear:])
        x = (1 - net.leak) * x + net.leak * (update if net.E is None else net.E @ update + net.e)
        states.append(x)
    return np.array(states)


def ridge(states, targets, rows, penalty=PENALTY):
    """The weights, then the intercept, of a fit on `rows`, by augmented least squares."""
    design, size = np.column_stack([states, np.ones(len(states))]), states.shape[1]
    stacked = np.vstack([design[rows], penalty**0.5 * np.eye(size, size + 1)])
    return np.linalg.lstsq(stacked, np.vstack([targets[rows], np.zeros((size, 1))]))[0]


def ridge_predictions(states, *problem):
    solution = ridge(states, *problem)
    return states @ solution[:-1] + solution[-1]


def nrmse(predictions, targets):
    return np.sqrt(np.mean(np.mean((np.asarray(predictions) - targets) ** 2, 0) / targets.var(0)))


def held_out_error(model, targets=TARGETS):
    used = ~np.isnan(targets[:, 0]) & (np.arange(len(targets)) >= WASHOUT)
    held_out = used & held_rows(targets, WASHOUT)
    training = used & ~held_out
    predictions = ridge_predictions(states_of(model, INPUTS), targets, training)
    return nrmse(predictions[held_out], targets[held_out])


def new_error(model):
    return nrmse(model(NEW_INPUTS)[WASHOUT:], NEW_TARGETS[WASHOUT:])


def test_given_sizes_come_back_with_their_true_error(model, reduction):
    small = reduction.model
    assert (small.state_size, small.reservoir.size) == (10, 20)
    assert reduction.status == Status.SUCCESS and reduction.bound is None
    assert_allclose(reduction.baseline, held_out_error(model), rtol=1e-7)
    assert_allclose(reduction.error, held_out_error(small), rtol=1e-7)
    assert new_error(small) <= new_error(model) + 0.01


def test_the_readout_is_refitted_on_all_rows_with_the_same_penalty(reduction):
    expected = ridge_predictions(states_of(reduction.model, INPUTS), TARGETS, slice(WASHOUT, None))
    assert_allclose(reduction.model(INPUTS), expected, atol=1e-8)


def test_validation_targets_never_shape_the_projection(model, reduction):
    targets = TARGETS.copy()
    targets[HELD] = TARGETS[HELD][::-1]
    assert (held_rows(targets, WASHOUT) == HELD).all()
    other = reduce(model, INPUTS, targets, tolerance=1, **SIZES)
    assert_allclose(other.singular_values, reduction.singular_values, atol=1e-12)


def test_project_maps_the_states_of_one_model_to_the_other(model, reduction):
    projected = reduction.project(states_of(model, INPUTS)[WASHOUT:])
    assert np.abs(reduction.project(model.init_state())).max() <= np.abs(projected).max()
    read = jax.vmap(lambda z: reduction.model.readout.step((), z)[1])(projected)
    assert nrmse(read, np.asarray(reduction.model(INPUTS))[WASHOUT:]) < 0.1
    assert_allclose(reduction.project(reduction.lift(projected)), projected, atol=1e-7)


@pytest.mark.slow
def test_a_remote_initial_state_is_projected_in_among_the_sampled_ones():
    model = train(input_scale=0.003)
    reduction = reduce(model, INPUTS, TARGETS, **SIZES)
    assert np.abs(reduction.project(model.init_state())).max() < 5


def test_the_result_forecasts_refits_and_reduces_again(model, reduction):
    small = reduction.model
    assert eqx.tree_equal(small.scaling, model.scaling)
    history = INPUTS
    for _ in range(3):
        last = states_of(small, history)[-1]
        history = np.vstack([history, last @ small.readout.weights + small.readout.intercept])
    assert_allclose(jaxrc.forecast(small, INPUTS, 3), history[-3:], atol=1e-8)
    refitted = jaxrc.fit(
        small.reservoir, INPUTS, TARGETS, readout=jaxrc.Ridge(PENALTY), washout=WASHOUT
    )
    assert_allclose(refitted(INPUTS), small(INPUTS), atol=1e-8)
    # With every state and neuron kept, a second reduction only changes the basis.
    exact = jaxrc.fit(small.reservoir, INPUTS, TARGETS, readout=jaxrc.Ridge(1e-9), washout=WASHOUT)
    again = reduce(exact, INPUTS, TARGETS, **SIZES)
    assert_allclose(again.model(INPUTS)[WASHOUT:], exact(INPUTS)[WASHOUT:], atol=1e-4)


def test_a_smaller_network_holds_on_a_new_series(reduction):
    small = reduction.model
    smaller = reduce(small, INPUTS, TARGETS, states=8, neurons=12, washout=WASHOUT, tolerance=0.03)
    assert new_error(smaller.model) <= new_error(small) + 0.03


def error_in_other_phases(model, washout=WASHOUT):
    pairs = ((model(NEW_INPUTS[first:]), NEW_TARGETS[first:]) for first in (7, 100, 333))
    return max(nrmse(outputs[washout:], targets[washout:]) for outputs, targets in pairs)


@pytest.mark.slow
def test_a_reduction_of_a_periodic_record_holds_in_any_phase(model):
    found = reduce(model, INPUTS, TARGETS, **SIZES, key=jax.random.key(1))
    assert error_in_other_phases(found.model) < 1.25 * found.error < error_in_other_phases(model)


@pytest.mark.parametrize("washout", [0, pytest.param(WASHOUT, marks=pytest.mark.slow)])
def test_so_does_a_refinement(washout):
    tiny = jaxrc.fit(jaxrc.ESN(1, 8, key=jax.random.key(1)), INPUTS, TARGETS, washout=WASHOUT)
    refined = jaxrc.refine(tiny, INPUTS, TARGETS, washout=washout)
    assert error_in_other_phases(refined, washout or 100) < 0.6 * error_in_other_phases(tiny)


@pytest.mark.slow
def test_so_does_a_simulator():
    found = jaxrc.auto.simulator(INPUTS, TARGETS, budget=12, key=jax.random.key(1))
    assert error_in_other_phases(found.model, 200) < 1.25 * found.error < found.baseline


def test_a_network_that_keeps_time_by_itself_is_scored_by_restarts(model, monkeypatch):
    monkeypatch.setattr("jaxrc.reduction._cores.CoreBuilder.use_restarts", lambda _: None)
    found = reduce(model, INPUTS, TARGETS, **SIZES, key=jax.random.key(1))
    assert error_in_other_phases(found.model) < 1.25 * found.error


def test_the_search_finds_a_small_model_within_the_tolerance(dtype, capsys):
    model = train()
    reduction = reduce(model, INPUTS, TARGETS, tolerance=0.01, washout=WASHOUT)
    small = reduction.model
    assert small.state_size <= 20 and small.reservoir.size <= 30
    assert small(INPUTS).dtype == dtype
    assert held_out_error(small) <= held_out_error(model) + 0.01
    assert new_error(small) <= new_error(model) + 0.02
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("given", ["states", "neurons"])
@pytest.mark.slow
def test_one_size_given_and_the_other_searched(model, given):
    small = reduce(model, INPUTS, TARGETS, washout=WASHOUT, **{given: SIZES[given]}).model
    assert {"states": small.state_size, "neurons": small.reservoir.size}[given] == SIZES[given]
    assert held_out_error(small) <= held_out_error(model) + 0.01


def test_given_sizes_beyond_the_tolerance_warn(model):
    with pytest.warns(UserWarning, match="1 states and 1 neurons the error is"):
        reduction = reduce(model, INPUTS, TARGETS, states=1, neurons=1, washout=WASHOUT)
    assert reduction.status == Status.TOLERANCE_MISSED
    assert_allclose(reduction.error, held_out_error(reduction.model), rtol=1e-7)


def test_a_tolerance_that_nothing_meets_gives_the_original(model):
    with pytest.warns(UserWarning, match="original is returned"):
        reduction = reduce(model, INPUTS, tolerance=0, washout=WASHOUT)
    assert reduction.model is model and reduction.status == Status.TOLERANCE_MISSED
    assert_allclose(reduction.lift(reduction.project(np.arange(60.0))), np.arange(60.0))


def test_without_targets_the_error_is_against_the_models_own_outputs(model):
    reduction = reduce(model, INPUTS, tolerance=0.05, **SIZES)
    assert reduction.baseline == 0
    own = np.asarray(model(INPUTS))
    held = held_rows(own, WASHOUT)
    training = ~held & (np.arange(1000) >= WASHOUT)
    predictions = ridge_predictions(states_of(reduction.model, INPUTS), own, training, 1e-6)
    assert_allclose(reduction.error, nrmse(predictions[held], own[held]), rtol=1e-7)


@pytest.mark.slow
def test_missing_targets_are_left_out(model):
    targets = np.where(np.arange(1000)[:, None] % 3 == 0, np.nan, TARGETS)
    reduction = reduce(model, INPUTS, targets, **SIZES)
    assert_allclose(reduction.baseline, held_out_error(model, targets), rtol=1e-7)
    assert_allclose(reduction.error, held_out_error(reduction.model, targets), rtol=1e-7)


@pytest.mark.slow
def test_a_validation_pair_runs_from_the_initial_state(model):
    pair = (NEW_INPUTS, NEW_TARGETS)
    reduction = reduce(model, INPUTS, TARGETS, validation=pair, **SIZES)
    assert_allclose(reduction.baseline, new_error(model), rtol=1e-7)
    assert_allclose(reduction.error, new_error(reduction.model), rtol=1e-7)


@pytest.mark.slow
def test_another_readout_estimator(model):
    small = reduce(model, INPUTS, TARGETS, readout=jaxrc.Ridge(30.0), tolerance=1, **SIZES).model
    expected = ridge_predictions(states_of(small, INPUTS), TARGETS, slice(WASHOUT, None), 30.0)
    assert_allclose(small(INPUTS), expected, atol=1e-8)


def test_a_readout_without_an_intercept_keeps_the_targets_mean(model):
    small = reduce(model, INPUTS, TARGETS, readout=jaxrc.ConstrainedLeastSquares(50.0), **SIZES)
    assert new_error(small.model) <= new_error(model) + 0.02


@pytest.mark.slow
def test_a_bare_network_with_another_activation_keeps_its_outputs():
    network = jaxrc.ESN(
        1, 16, key=jax.random.key(0), spectral_radius=0.4, activation=jnp.sin, dtype="float32"
    )
    inputs = (INPUTS[:300] - 5) / 3
    small = reduce(network, inputs, states=8, neurons=12, washout=20, tolerance=0.05).model
    assert small.reservoir.activation is jnp.sin and small(inputs).dtype == np.float32
    assert nrmse(small(inputs[::-1])[20:], np.asarray(network(inputs[::-1]))[20:]) < 0.05


def test_a_users_own_system_is_projected_to_its_planted_order(linear, planted, noise):
    system = linear(*planted)
    with pytest.warns(UserWarning, match="no faster"):
        small = reduce(system, noise, tolerance=1e-9).model
    assert small.state_size == 3
    assert_allclose(small(noise[::-1]), system(noise[::-1]), atol=1e-11)


def test_a_network_with_several_leaks_is_projected():
    model = train(leak=np.linspace(0.5, 1, 60))
    with pytest.warns(UserWarning, match="no faster"):
        small = reduce(model, INPUTS, TARGETS, states=20, washout=WASHOUT).model
    assert small.state_size == 20
    assert new_error(small) <= new_error(model) + 0.01


def test_nothing_observable_gives_a_system_of_order_zero(linear, planted, noise):
    A, B, C = planted
    with pytest.warns(UserWarning, match="no faster"):
        small = reduce(linear(A, B, 0 * C), noise).model
    assert small.state_size == 0
    assert_allclose(small(noise), np.zeros((400, 2)))


def test_nothing_reachable_gives_a_network_of_order_zero():
    small = reduce(train(input_scale=0, bias_scale=0), INPUTS, TARGETS, washout=WASHOUT).model
    assert (small.state_size, small.reservoir.size) == (0, 0)
    assert_allclose(small(INPUTS), np.full((1000, 1), TARGETS[WASHOUT:].mean()))


def mean_valid_steps(model, series, horizon):
    """Start by start, with the readout refitted on the training rows."""
    held = held_rows(np.vstack([series[1:-1], [np.nan]]), WASHOUT, shortest=horizon + 40)
    (first, *_, last), training = np.flatnonzero(held), ~held & (np.arange(1000) >= WASHOUT)
    training[-1] = False
    solution = ridge(states_of(model, series[:-1]), series[1:], training)
    parts = jnp.asarray(solution[:-1]), jnp.asarray(solution[-1])
    model = eqx.tree_at(lambda m: (m.readout.weights, m.readout.intercept), model, parts)
    steps = []
    for start in 1 + np.linspace(first, last + 1 - horizon, 20).round().astype(int):
        predicted = jaxrc.forecast(model, series[:start], horizon)
        steps.append(jaxrc.metrics.valid_time(predicted, series[start : start + horizon]))
    return np.mean(steps)


def test_a_state_and_neurons_for_the_output_beat_a_readout_of_the_state(monkeypatch):
    model, sizes = train(targets=np.sin(INPUTS), leak=1.0), SIZES | {"states": 2}
    monkeypatch.setattr("jaxrc.reduction._cores.CoreBuilder.serves", lambda *_: False)
    reduction = reduce(model, INPUTS, tolerance=1, **sizes)
    monkeypatch.setattr("jaxrc.reduction._search.SizeSearch.has_room_for_outputs", lambda *_: False)
    assert reduction.error < reduce(model, INPUTS, tolerance=1, **sizes).error
    assert not reduction.model.reservoir.A.as_matrix()[:, -1].any()
    held = held_rows(np.asarray(model(INPUTS)), WASHOUT)
    # The last state is the output, so it misses its projection by the reduction's own error.
    projected = np.asarray(reduction.project(states_of(model, INPUTS)[held]))
    miss = nrmse(states_of(reduction.model, INPUTS)[held, -1:], projected[:, -1:])
    assert_allclose(miss, reduction.error, rtol=0.01)
    assert_allclose(reduction.project(reduction.lift(projected)), projected, atol=1e-7)


def test_a_forecaster_is_judged_by_its_valid_time():
    series = np.asarray(jaxrc.datasets.mackey_glass(1001, dt=12.0))
    model = train(series[:-1], series[1:])
    reduction = reduce(model, series[:-1], horizon=150, tolerance=0.3, washout=WASHOUT)
    full, kept = (mean_valid_steps(m, series, 150) for m in (model, reduction.model))
    assert reduction.model.reservoir.size < 60 and 5 < 0.7 * full <= kept
    assert_allclose([reduction.baseline_valid_time, reduction.valid_time], [full, kept])
    assert_allclose([reduction.baseline, reduction.error], [0, 1 - kept / full], atol=1e-12)
    with pytest.warns(UserWarning, match="1 neurons the valid time is .* loss of 1% of"):
        tiny = reduce(model, series[:-1], horizon=150, states=1, neurons=1, washout=WASHOUT)
    assert tiny.status == Status.TOLERANCE_MISSED


def test_a_linear_forecaster_gets_its_known_channel_and_a_capped_time_warns(noise):
    push, series = noise[:, 0], np.zeros(400)
    for t in range(399):
        series[t + 1] = 0.8 * series[t] + push[t]
    inputs = np.column_stack([series, push])
    system = jaxrc.LinearSystem(np.diag([0.0, 0.5]), [[0.8, 1], [1, 0]], [[1.0, 0]])
    with pytest.warns(UserWarning, match="20 of the original's 20 forecasts are still valid"):
        reduction = reduce(system, inputs, horizon=30)
    assert isinstance(reduction.model, jaxrc.LinearSystem) and reduction.model.state_size == 1
    assert reduction.valid_time == 30


def test_a_module_readout_is_kept_and_reads_the_lifted_state(model):
    module = eqx.nn.Linear(60, 1, key=jax.random.key(0))
    parts = model.readout.weights.T, model.readout.intercept
    module = eqx.tree_at(lambda m: (m.weight, m.bias), module, parts)
    wrapped = eqx.tree_at(lambda m: m.readout, model, jaxrc.systems.ModuleReadout(module, 60, 1))
    reduction = reduce(wrapped, INPUTS, TARGETS, tolerance=0.1, **SIZES)
    lifted = np.asarray(reduction.lift(states_of(reduction.model, INPUTS)))
    expected = lifted @ np.asarray(parts[0]).T + np.asarray(parts[1])[None]
    assert_allclose(reduction.model(INPUTS), expected, atol=1e-8)
    assert_allclose(reduction.error, nrmse(expected[HELD], TARGETS[HELD]), rtol=1e-7)


def test_a_tracer_is_refused(model):
    with pytest.raises(TypeError, match=r"on the host.*balanced_projection"):
        jax.jit(lambda inputs: reduce(model, inputs))(INPUTS)


def test_a_failed_fit_is_refused(model):
    failed = eqx.tree_at(lambda m: m.status, model, jnp.int32(Status.NO_ROWS))
    with pytest.raises(ValueError, match="failed fit or reduction, with status NO_ROWS"):
        reduce(failed, INPUTS, TARGETS)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"tolerance": -1}, ValueError, "`tolerance` must be"),
        ({"states": 61}, ValueError, "`states` is 61, but `model` has only 60"),
        ({"neurons": 61}, ValueError, "`neurons` is 61, but `model` has only 60"),
        ({"neurons": 0}, ValueError, "`neurons` must be at least 1"),
        ({"targets": TARGETS[:999]}, ValueError, "1000 rows and `targets` 999"),
        ({"targets": np.nan * TARGETS}, ValueError, "NaN in every training row"),
        ({"inputs": np.inf * INPUTS}, ValueError, "row 0, channel 0"),
        ({"inputs": [INPUTS, INPUTS[:9]]}, ValueError, "`inputs` holds 2 series and `targets` 1"),
        ({"targets": np.tile(TARGETS, 2)}, ValueError, r"`targets`.* expected \(time, 1\)"),
        ({"validation": ([INPUTS] * 2, TARGETS)}, ValueError, "In `validation`: .* 2 series"),
        ({"washout": 1000}, ValueError, "`washout` is 1000.* 1000 rows"),
        ({"washout": 999}, ValueError, "1 have a target after the `washout`.* a row each"),
        ({"validation": 1.0}, ValueError, r"`validation` must be a fraction in \(0, 1\)"),
        ({"validation": (INPUTS, None)}, ValueError, r"\(inputs, targets\) pair"),
        ({"validation": INPUTS}, ValueError, r"\(inputs, targets\) pair"),
        ({"horizon": 1}, ValueError, "`horizon` must be at least 2"),
        ({"horizon": 182}, ValueError, "200 validation rows; lower it to 181"),
        ({"horizon": 50, "tolerance": 1}, ValueError, "share of the valid time"),
        ({"horizon": 50, "targets": np.roll(TARGETS, -1)}, ValueError, "one-step forecaster"),
        ({"readout": jaxrc.Representer("logistic", 1.0)}, ValueError, "keeps the logits"),
        ({"readout": NARROW}, ValueError, "must map the reservoir's 60 outputs"),
        ({"readout": 1e-3}, TypeError, "`readout` must be an estimator"),
    ],
)
def test_bad_arguments(model, change, error, message):
    with pytest.raises(error, match=message):
        reduce(model, **{"inputs": INPUTS, "targets": TARGETS} | change)


def test_a_volterra_models_baseline_is_as_good_as_its_own_refit():
    series = np.asarray(jaxrc.datasets.mackey_glass(201, dt=6.0))
    inputs, targets, kernel = series[:-1], series[1:], jaxrc.VolterraKernel(1, gain=0.5, decay=0.85)
    held = held_rows(targets, 20)
    whole, early = (
        jaxrc.fit(kernel, inputs, own, readout=jaxrc.Ridge(1e-4), washout=20)
        for own in (targets, np.where(held[:, None], np.nan, targets))
    )
    with pytest.warns(UserWarning, match="no faster"):
        reduction = reduce(whole, inputs, targets, states=30, tolerance=1, washout=20)
    assert reduction.baseline < 1.2 * nrmse(np.asarray(early(inputs))[held], targets[held])
