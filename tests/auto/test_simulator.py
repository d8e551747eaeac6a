import jax
import numpy as np
import pandas as pd
import pytest
import scipy.signal

import jaxrc
from jaxrc.auto import simulator
from jaxrc.auto._growth import Fitted, Growth

RANDOM = np.random.default_rng(0)
INPUTS, FRESH = RANDOM.normal(size=(2, 1500, 1))


def filtered(numerator, poles, u):
    return scipy.signal.lfilter(numerator, np.poly(poles).real, u, axis=0)


def resonance(u):
    return 40 + filtered([0.1, 0.05], 0.98 * np.exp([0.3j, -0.3j]), u)


def duffing(u):
    y = np.zeros((len(u) + 2, 1))
    for t in range(len(u)):
        y[t + 2] = 1.3 * y[t + 1] - 0.7 * y[t] - 0.6 * np.tanh(y[t + 1]) + 0.6 * u[t]
    return y[2:]


def noisy(y, share=0.02):
    return y + share * y.std() * RANDOM.normal(size=y.shape)


def error(model, u, y, given=50):
    state = jaxrc.estimate_state(model, u[:given], y[:given])
    return float(jaxrc.metrics.nrmse(model.run(u[given:], state)[1], y[given:]))


def test_a_resonance_with_offsets_from_experiments_that_start_anywhere(dtype, tmp_path):
    parts = slice(200, 700), slice(800, 1100), slice(1200, None)
    targets = np.where(np.arange(1500)[:, None] % 50, noisy(resonance(INPUTS)), np.nan)
    inputs = [pd.DataFrame({"force": 100 + INPUTS[part, 0], "spare": 7.0}) for part in parts]
    found = simulator(inputs, [targets[part] for part in parts], states=3, budget=4)
    assert found.settings["states"] == found.settings["neurons"] == found.model.state_size == 2
    assert 0.015 < found.error < 0.03 and found.error <= 1.25 * found.baseline
    fresh = np.column_stack([100 + FRESH, np.full(1500, 7)])
    assert error(found.model, fresh[300:], resonance(FRESH)[300:]) < 0.01
    poles = np.linalg.eigvals(jaxrc.linearize(found.model, [100, 7]).A)
    np.testing.assert_allclose(np.sort_complex(poles), 0.98 * np.exp([-0.3j, 0.3j]), atol=1e-3)
    jaxrc.save(tmp_path / "plant.npz", found.model)
    loaded = jaxrc.load(tmp_path / "plant.npz")
    assert loaded.input_names == ("force", "spare") and loaded(fresh).dtype == dtype
    np.testing.assert_array_equal(loaded(fresh), found.model(fresh))


def test_an_integrator():
    found = simulator(INPUTS, noisy(filtered([0.1], [1, 0.8], INPUTS), 0.005), states=2, budget=4)
    assert error(found.model, FRESH, filtered([0.1], [1, 0.8], FRESH)) < 0.05
    assert jaxrc.metrics.nrmse(found.model(INPUTS), filtered([0.1], [1, 0.8], INPUTS)) < 0.01


def test_an_unpredictable_output_does_not_hide_the_loss_on_another():
    def plant(u):
        slow, fast = 0.95 * np.exp([0.45j, -0.45j]), 0.9 * np.exp([2.1j, -2.1j])
        return filtered([0.2], slow, u) + filtered([0.08], fast, u)

    noise = np.random.default_rng(1).normal(size=(1500, 2))
    targets = np.hstack([plant(INPUTS), 0 * INPUTS]) + [0.01, 1] * noise
    model = simulator(INPUTS, targets, states=4, budget=8).model
    assert jaxrc.metrics.nrmse(model(FRESH)[100:, :1], plant(FRESH)[100:]) < 0.01


def test_dead_time_gets_its_states_or_a_warning():
    def plant(u):
        return filtered([0] * 10 + [0.2], [0.8], u)

    targets = plant(INPUTS) + 0.003 * np.random.default_rng(1).normal(size=INPUTS.shape)
    model = simulator(INPUTS, targets, states=12, budget=6).model
    assert jaxrc.metrics.nrmse(model(FRESH)[100:], plant(FRESH)[100:]) < 0.01
    with pytest.warns(UserWarning, match="about 10 rows of dead time"):
        simulator(INPUTS, targets, states=2, budget=2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_step_test_whose_only_transient_is_held_out(seed):
    def plant(u):
        return filtered([0.005], [0.95, 0.9], u)

    rng, step = np.random.default_rng(seed), 1.0 * (np.arange(500) >= 100)
    stairs = np.repeat(rng.uniform(size=20), 100)
    found = simulator(step, plant(step) + rng.normal(0, 0.005, 500))
    assert found.model.reservoir.activation is jax.nn.identity
    assert jaxrc.metrics.nrmse(found.model(stairs), plant(stairs)) < 0.01


def test_a_nonlinear_plant_beats_the_linear_baseline_and_starts_at_rest():
    found = simulator(INPUTS, noisy(duffing(INPUTS)), states=2, budget=4, key=jax.random.key(1))
    assert found.error < found.baseline / 4 and error(found.model, FRESH, duffing(FRESH)) < 0.02
    resting = np.asarray(found.model(np.zeros(200)))
    assert np.ptp(resting) < 1e-6 and abs(resting[0, 0]) < 0.02
    assert len(found.candidates) <= 4 and "baseline" in repr(found)


@pytest.mark.slow
def test_a_repair_that_gives_up_the_fit_is_not_returned(monkeypatch):
    def silenced(growth, descent, whole, allowed):
        network = descent.best._replace(readout=0 * descent.best.readout)
        return growth._runner(
            Fitted("", network, descent.starts[: len(whole.windows)], 0), whole
        ), 0

    monkeypatch.setattr(Growth, "_from_rest", silenced)
    found = simulator(INPUTS, duffing(INPUTS), states=2, budget=4, key=jax.random.key(1))
    assert found.settings["neurons"] == found.settings["states"]
    assert error(found.model, FRESH, duffing(FRESH)) < 1.25 * found.baseline < 0.5


@pytest.mark.slow
def test_reservoirs_are_tried_and_a_large_one_can_win(monkeypatch):
    monkeypatch.setattr("jaxrc.auto._growth.Growth.grow", lambda _: None)
    monkeypatch.setattr("jaxrc.auto._growth.Growth.has_room", lambda _, share=1: share < 1)
    pair = FRESH, duffing(FRESH)
    found = simulator(5 + INPUTS, 3 * duffing(INPUTS), validation=(5 + pair[0], 3 * pair[1]))
    assert {"reservoir", "reservoir with feedback"} < {row.method for row in found.candidates}
    assert found.model.state_size >= 100 and found.error < found.baseline / 2
    assert (
        jaxrc.metrics.nrmse(found.model(5 + FRESH[::-1])[50:], 3 * duffing(FRESH[::-1])[50:])
        < 2 * found.error
    )


@pytest.mark.parametrize("targets", [np.full((200, 1), 3.0), RANDOM.normal(size=(40, 1))])
def test_what_the_inputs_do_not_explain_gets_about_its_mean(targets):
    model = simulator(INPUTS[: len(targets)], targets, states=2, budget=4).model
    assert np.abs(np.asarray(model(FRESH)) - targets.mean()).mean() <= 0.5 * targets.std() + 1e-6


def test_more_channels_than_a_regression_has_rows_for():
    inputs = RANDOM.normal(size=(40, 12))
    found = simulator(inputs, inputs[:, :1], states=1, budget=1)
    assert jaxrc.metrics.nrmse(found.model(inputs)[1:], inputs[1:, :1]) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": INPUTS[:99]}, "1500 rows and `targets` 99"),
        ({"targets": np.nan * INPUTS}, "Only 0 rows"),
        ({"states": 0}, "`states` must be at least 1"),
        ({"budget": 0}, "`budget` must be at least 1"),
        ({"validation": (FRESH, np.nan * FRESH)}, "no row with a target"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        simulator(**{"inputs": INPUTS, "targets": INPUTS} | change)
