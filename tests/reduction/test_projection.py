import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

import jaxrc
from jaxrc import Status, balanced_projection

SERIES = np.sin(0.3 * np.arange(201))[:, None] + np.random.default_rng(0).normal(0, 0.3, (201, 1))
INPUTS, TARGETS = SERIES[:-1], SERIES[1:]


def simulate(A, B, C, inputs):
    x, outputs = np.zeros(len(A)), []
    for u in inputs:
        outputs.append(C @ x)
        x = A @ x + B @ u
    return np.array(outputs)


def trained(seed):
    reservoir = jaxrc.ESN(1, 12, key=jax.random.key(seed))
    return jaxrc.fit(reservoir, INPUTS, TARGETS, readout=jaxrc.Ridge(1e-2), washout=10)


def test_singular_values_of_a_linear_system_are_its_hankel_values(linear, planted):
    A, B, C = planted
    product = solve_discrete_lyapunov(A, B @ B.T) @ solve_discrete_lyapunov(A.T, C.T @ C)
    hankel = np.sort(np.abs(np.linalg.eigvals(product)))[::-1][:3] ** 0.5
    inputs = np.random.default_rng(2).normal(size=(100_000, 2))
    values = balanced_projection(linear(A, B, C), inputs, 3).singular_values
    # Sampling 100,000 steps leaves each value about half a percent off.
    assert_allclose(values[:3], hankel, rtol=0.02)
    assert np.all(values[3:] < 1e-12)


def test_states_beyond_the_order_are_decoupled_zeros(linear, planted, noise, dtype):
    small = balanced_projection(linear(*planted), noise, 5).model
    state, outputs = small.run(noise[::-1])
    assert small.state_size == 5
    assert outputs.dtype == dtype
    assert np.all(state[:3] != 0) and np.all(state[3:] == 0)
    assert_allclose(outputs, simulate(*planted, noise[::-1]), atol=1000 * np.finfo(dtype).eps)
    disturbed = small.run(noise[::-1], small.init_state().at[3:].set(7.0))[1]
    assert_allclose(disturbed, outputs, atol=1000 * np.finfo(dtype).eps)


def test_the_units_of_the_states_do_not_matter(linear, planted, noise):
    A, B, C = planted
    units = 10.0 ** np.arange(-4, 4)
    rescaled = linear(units[:, None] * A / units, units[:, None] * B, C / units)
    values = [balanced_projection(s, noise, 5).singular_values for s in (linear(A, B, C), rescaled)]
    assert_allclose(*values, atol=1e-9)
    assert np.count_nonzero(balanced_projection(rescaled, noise, 5).model.run(noise)[0]) == 3


@pytest.mark.parametrize("silenced", [1, 2], ids=["unreachable", "unobservable"])
def test_a_system_that_passes_nothing_on_still_works(linear, planted, noise, silenced):
    system = linear(*(0 * m if i == silenced else m for i, m in enumerate(planted)))
    reduction = balanced_projection(system, noise, 5)
    assert reduction.status == Status.SUCCESS
    assert not np.any(reduction.singular_values)
    assert not np.any(reduction.model(noise))


def test_project_and_lift_map_between_the_two_states(linear, planted, noise):
    system = linear(*planted)
    reduction = balanced_projection(system, noise, 5)
    state, small_state = system.run(noise)[0], reduction.model.run(noise)[0]
    assert_allclose(reduction.project(state), small_state, atol=1e-12)
    assert_allclose(reduction.project(system.init_state()), reduction.model.init_state())
    lifted = reduction.lift(small_state)
    assert_allclose(reduction.project(lifted), small_state, atol=1e-12)
    assert_allclose(system.step(lifted, noise[0])[1], system.step(state, noise[0])[1], atol=1e-12)
    assert reduction.lift(np.zeros((6, 5)))["tail"].shape == (6, 7)
    assert reduction.project(np.zeros((6, 8))).shape == (6, 5)
    with pytest.raises(ValueError, match=r"`z` has shape \(4,\), expected \(5,\)"):
        reduction.lift(np.zeros(4))
    with pytest.raises(ValueError, match="`x` has shape"):
        reduction.project({"head": 0.0, "tail": np.zeros(3)})


def test_fewer_rows_than_states(linear, planted, noise):
    state, outputs = balanced_projection(linear(*planted), noise[:3], 5).model.run(noise)
    assert np.isfinite(outputs).all() and np.count_nonzero(state) == 2


def test_a_model_stays_a_model_and_projects_again():
    model = trained(0)
    whole = balanced_projection(model, INPUTS, 12, washout=10).model
    assert isinstance(whole, jaxrc.Model)
    assert eqx.tree_equal(whole.scaling, model.scaling)
    assert_allclose(whole(INPUTS), model(INPUTS), atol=1e-9)
    twice = balanced_projection(whole, INPUTS, 4, washout=10).model
    once = balanced_projection(model, INPUTS, 4, washout=10).model
    assert_allclose(twice(INPUTS), once(INPUTS), atol=1e-8)


def test_vmap_over_models_equals_a_loop_and_confines_a_fault():
    models = [trained(seed) for seed in range(3)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    series = np.stack([INPUTS] * 3)
    series[2, 50] = np.nan

    @eqx.filter_jit
    @eqx.filter_vmap
    def outputs(model, inputs):
        reduction = balanced_projection(model, inputs, 4, washout=10)
        return reduction.model(INPUTS), reduction.status

    batched, status = outputs(stacked, series)
    assert status.tolist() == [Status.SUCCESS, Status.SUCCESS, Status.NONFINITE_INPUTS]
    assert np.isnan(batched[2]).all()
    for model, member in zip(models[:2], batched, strict=False):
        looped = balanced_projection(model, INPUTS, 4, washout=10).model(INPUTS)
        assert_allclose(member, looped, atol=1e-9)


def assert_gradient_matches_differences(loss, point):
    value_and_grad = jax.jit(jax.value_and_grad(loss))
    point, h = np.asarray(point), 1e-6
    differences = [
        (value_and_grad(point + h * e)[0] - value_and_grad(point - h * e)[0]) / (2 * h)
        for e in np.eye(len(point))
    ]
    assert_allclose(value_and_grad(point)[1], differences, rtol=1e-5)


def test_gradient_through_a_network_with_more_states_than_rows():
    inputs, readout = INPUTS[:30], np.random.default_rng(3).normal(size=40)

    def loss(point):
        radius, leak, gain = point
        network = jaxrc.ESN(1, 40, key=jax.random.key(0), spectral_radius=radius, leak=leak)
        reduction = balanced_projection(network, gain * inputs, 3, washout=5)
        outputs = reduction.model(inputs) @ readout
        return jnp.mean(outputs**2) + reduction.singular_values[:5].sum()

    assert_gradient_matches_differences(loss, [0.8, 0.7, 1.1])


@pytest.mark.parametrize("states", [2, 5])
def test_gradient_at_rank_deficiency(linear, planted, noise, states):
    A, B, C = planted

    def loss(point):
        system = linear(point[0] * A + point[1] * A @ A, B * point[2:][None], C)
        return jnp.mean(balanced_projection(system, noise[:100], states).model(noise[100:200]) ** 2)

    assert_gradient_matches_differences(loss, [0.9, 0.1, 1.0, 0.5])


def test_a_system_that_diverges_is_refused(linear, planted, noise):
    A, B, C = planted
    with pytest.raises(ValueError, match="forgets its past"):
        balanced_projection(linear(20 * A, B, C), noise, 5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": "esn"}, TypeError, "`model` must be a system"),
        ({"states": 0}, ValueError, "`states` must be at least 1"),
        ({"states": 9}, ValueError, "`states` is 9, but `model` has only 8"),
        ({"states": 2.5}, TypeError, "`states` must be a Python integer"),
        ({"washout": 400}, ValueError, "`washout` is 400.* 400 rows"),
        ({"inputs": np.zeros((2, 400))}, ValueError, r"pass `inputs.T`"),
        ({"inputs": np.full((400, 2), np.nan)}, ValueError, "row 0, channel 0"),
    ],
)
def test_bad_arguments(linear, planted, noise, change, error, message):
    with pytest.raises(error, match=message):
        balanced_projection(**{"model": linear(*planted), "inputs": noise, "states": 3} | change)


def test_a_run_too_large_for_memory_is_refused(linear, planted, noise, monkeypatch):
    monkeypatch.setattr("jaxrc._memory.device_bytes", lambda: 1000)
    with pytest.raises(ValueError, match=r"8 states over 400 steps.*shorter"):
        balanced_projection(linear(*planted), noise, 3)
