"""The lanes must give what a plain loop gives, whether or not the reservoir forgets."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxrc
from jaxrc.core._lanes import Tiling, _passes, lane_count
from tests.oracles import (
    central_difference,
    esn_states,
    esn_step,
    oscillator_outputs,
    oscillators,
)

U = np.random.default_rng(0).normal(size=(2503, 1))


def network(**options):
    return jaxrc.ESN(1, 64, key=None, **options)


def plain(system, inputs):
    return jax.lax.scan(lambda x, u: system.step(x, u), system.init_state(), inputs)[1]


class Decay(jaxrc.AbstractSystem):
    """x' = rate x + gain u, entry by entry."""

    rate: jax.Array
    gain: jax.Array
    input_size = 1
    output_size = 2

    def init_state(self):
        return jnp.zeros(2)

    def step(self, state, u):
        state = self.rate * state + self.gain * u
        return state, state


@pytest.mark.parametrize("leak", [1.0, 0.3, 0.1, 0.03, 0.001])
def test_values_match_a_loop_however_slowly_the_reservoir_forgets(leak, dtype):
    assert lane_count(len(U)) > 1
    esn, start = network(leak=leak), np.linspace(-1, 1, 64)
    state, outputs = esn.run(U, start)
    # A state that leaks slowly adds up the rounding of about 1 / leak steps.
    tolerance = np.finfo(dtype).eps * (32 + 1 / leak)
    np.testing.assert_allclose(outputs, esn_states(esn, U, start), rtol=0, atol=tolerance)
    np.testing.assert_allclose(state, outputs[-1], rtol=0, atol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("steps", [1, 1023, 1024, 1025, 8192, 9999])
def test_every_length_is_cut_correctly(steps):
    esn, u = network(), np.random.default_rng(steps).normal(size=(steps, 1))
    state, outputs = esn.run(u)
    expected = esn_states(esn, u)
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-14)
    np.testing.assert_allclose(state, expected[-1], rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    "leak, met, passes", [(1.0, True, (1, 1.5)), (0.2, True, (2, 4)), (0.001, False, (2, 2))]
)
@pytest.mark.usefixtures("on_cpu")
def test_the_overlap_grows_with_the_memory_and_gives_up_early(leak, met, passes, float32):
    esn = network(leak=leak)
    inputs = jnp.asarray(U[:2048])
    progress = eqx.filter_jit(_passes)(esn, esn.init_state(), inputs, Tiling.of(2048), 2048)
    assert (progress.gap <= 1) == met
    assert passes[0] <= progress.done / 8 <= passes[1]


def test_a_chaotic_reservoir_satisfies_the_recurrence_at_every_step(dtype):
    esn = network(spectral_radius=3.0, input_scale=0.05, bias_scale=0.0)
    x = np.asarray(esn(U), float)
    assert abs(x - esn.run(U, np.full(64, 1e-3))[1])[-100:].max() > 0.1
    before = np.vstack([np.zeros(64), x[:-1]])
    np.testing.assert_allclose(x, esn_step(esn, before, U), rtol=0, atol=32 * np.finfo(dtype).eps)


def test_a_small_integrator_does_not_hide_beside_a_large_variable(dtype):
    outputs = Decay(jnp.array([0.1, 1.0]), jnp.array([1e6, 1e-12]))(U)
    np.testing.assert_allclose(outputs[:, 1] * 1e12, np.cumsum(U), atol=2e4 * np.finfo(dtype).eps)


def test_an_integrator_keeps_a_drift_of_a_few_ulps_in_each_lane(dtype):
    start, u = 1 / np.finfo(dtype).eps, (np.arange(len(U)) % 128 == 5).astype(float)
    _, outputs = Decay(jnp.ones(2), jnp.ones(2)).run(u, np.full(2, start))
    np.testing.assert_array_equal(outputs[:, 0] - start, np.cumsum(u))


def test_a_complex_state_is_refused():
    with pytest.raises(TypeError, match="real and imaginary"):
        jax.jit(
            lambda u: jaxrc.systems.scan(Decay(1j * jnp.ones(2), jnp.ones(2)), jnp.zeros(2), u)
        )(U)


def test_a_stack_of_systems_is_named():
    stack = jax.tree.map(lambda a: jnp.stack([a, a]), network())
    for call in (stack, lambda u: jaxrc.fit(stack, u, u), lambda u: jaxrc.reduce(stack, u)):
        with pytest.raises(ValueError, match=r"a stack of shape \(2,\)"):
            call(U)


def test_nan_reaches_every_later_step_and_no_earlier_one():
    esn, u = network(), U.copy()
    u[1500] = np.nan
    outputs = jax.jit(lambda u: esn(u))(u)
    np.testing.assert_allclose(outputs[:1500], esn_states(esn, U)[:1500], rtol=0, atol=1e-14)
    assert np.isnan(outputs[1500:]).all()


def test_a_users_system_takes_the_lanes(dtype):
    system = oscillators()
    assert system.state_size == 16
    expected = oscillator_outputs(system, U)
    np.testing.assert_allclose(system(U), expected, rtol=0, atol=200 * np.finfo(dtype).eps)


def test_a_subclass_runs_its_own_step():
    class Negated(jaxrc.ESN):
        def step(self, state, u):
            state, y = super().step(state, u)
            return state, -y

    np.testing.assert_allclose(Negated(1, 64, key=None)(U), -esn_states(network(), U), atol=1e-14)


def test_derivatives_are_right_where_seams_match_but_derivatives_do_not(dtype):
    # With no gain every lane stays at zero, yet the derivative sums the whole past.
    def last(gain):
        return Decay(jnp.ones(2), gain * jnp.ones(2))(U)[-1, 0]

    tolerance = 1e3 * float(np.finfo(dtype).eps)
    assert jax.grad(last)(0.0) == pytest.approx(U.sum(), rel=tolerance)
    assert jax.jacfwd(last)(0.0) == pytest.approx(U.sum(), rel=tolerance)


@pytest.mark.parametrize("make", [lambda: network(leak=0.001), oscillators])
def test_gradients_match_the_plain_scan(make, dtype):
    def gradient(run):
        loss = lambda both: jnp.sum(run(*both)[::7] ** 2)  # noqa: E731
        return jax.tree.leaves(eqx.filter_jit(eqx.filter_grad(loss))((make(), jnp.asarray(U))))

    for got, want in zip(gradient(lambda s, u: s(u)), gradient(plain), strict=True):
        assert abs(want).max() > 0
        np.testing.assert_allclose(got, want, atol=300 * np.finfo(dtype).eps * abs(want).max())


def test_second_derivatives_and_values_closed_over_by_the_step():
    def loss(gain):
        return jnp.sum(network(activation=lambda x: jnp.tanh(gain * x))(U) ** 2)

    def oracle(gain):
        esn = network(spectral_radius=0.9 * gain, input_scale=0.5 * gain, bias_scale=0.5 * gain)
        return np.sum(esn_states(esn, U) ** 2)

    assert jax.grad(loss)(1.0) == pytest.approx(central_difference(oracle, 1.0, 1e-5), rel=1e-7)
    slope = jax.jit(jax.grad(lambda leak: jnp.sum(network(leak=leak)(U) ** 2)))
    assert jax.grad(slope)(0.5) == pytest.approx(
        float(central_difference(slope, 0.5, 1e-5)), rel=1e-6
    )


def test_batches_of_series_states_and_networks(dtype):
    esn, close = network(), dict(rtol=0, atol=32 * np.finfo(dtype).eps)
    series = U[:2400].reshape(2, 1200, 1)
    expected = np.array([esn_states(esn, u) for u in series])
    np.testing.assert_allclose(jax.vmap(esn)(series), expected, **close)
    np.testing.assert_allclose(jax.vmap(jax.vmap(esn))(series[None])[0], expected, **close)

    starts = jnp.array([[0.0], [0.5]]) * jnp.ones((2, 64))
    outputs = jax.vmap(lambda x: esn.run(series[0], x)[1])(starts)
    np.testing.assert_allclose(outputs[1], esn_states(esn, series[0], starts[1]), **close)

    keys = jax.random.split(jax.random.key(1), 2)
    outputs = jax.vmap(lambda key, u: jaxrc.ESN(1, 64, key=key)(u))(keys, series)
    np.testing.assert_allclose(
        outputs[1], esn_states(jaxrc.ESN(1, 64, key=keys[1]), series[1]), **close
    )


@pytest.mark.parametrize("mapped", [("inputs",), ("leak",), ("state", "inputs")])
def test_the_gradient_of_a_batch_is_that_of_its_members(mapped):
    # With as many members as steps and states, a mix-up of axes would raise no error.
    rng, esn = np.random.default_rng(0), jaxrc.ESN(1, 4, key=None)
    shapes = {"inputs": (4, 1), "leak": (), "state": (4,)}
    point = {k: rng.uniform(size=(4,) * (k in mapped) + shape) for k, shape in shapes.items()}
    direction, weights = jax.tree.map(
        lambda a: rng.normal(size=a.shape), (point, np.ones((4,) * 3))
    )

    def parts(p):
        return eqx.tree_at(lambda n: n.leak, esn, p["leak"]), p["inputs"], p["state"]

    def ours(t):
        moved = jax.tree.map(lambda a, d: a + t * d, point, direction)
        axes = ({k: 0 if k in mapped else None for k in shapes},)
        last, outputs = jax.vmap(lambda p: jaxrc.ESN.run(*parts(p)), axes)(moved)
        return jnp.sum(weights * outputs) + jnp.sum(weights[0] * last)

    def theirs(t):
        moved = jax.tree.map(lambda a, d: a + t * d, point, direction)
        members = [{k: a[i] if k in mapped else a for k, a in moved.items()} for i in range(4)]
        outputs = np.array([esn_states(*parts(member)) for member in members])
        return np.sum(weights * outputs) + np.sum(weights[0] * outputs[:, -1])

    assert float(jax.jit(jax.grad(ours))(0.0)) == pytest.approx(central_difference(theirs, 0, 1e-6))


def test_the_backward_pass_does_not_hold_every_state():
    def loss(leak):
        return network(leak=leak).run(jnp.zeros((40_000, 1)))[0].sum()

    memory = jax.jit(jax.grad(loss)).lower(0.5).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 40_000 * 64 * 8 / 4


def test_a_step_that_breaks_its_contract_is_named():
    class Wrong(Decay):
        output_size = 3

    with pytest.raises(ValueError, match=r"`Wrong.step` gave an output of shape \(2,\).*\(3,\)"):
        Wrong(jnp.ones(2), jnp.ones(2))(U)


@pytest.mark.usefixtures("on_cpu")
def test_a_huge_network_runs_link_by_link_and_without_lanes(float32):
    size = 2**16 + 1
    A = scipy.sparse.diags_array([0.5, -0.3], offsets=[1, -2], shape=(size, size)).tocsr()
    B = np.random.default_rng(0).uniform(-1, 1, (size, 1))
    network, state = jaxrc.ESN.from_weights(A, B, 0.1), np.zeros(size)
    for u in (1.0, -0.5, 0.2):
        state = np.tanh(A @ state + u * B[:, 0] + 0.1)
    np.testing.assert_allclose(network.run([1.0, -0.5, 0.2])[0], state, atol=1e-6)
    huge = jax.ShapeDtypeStruct((10**6,), "float32")
    assert Tiling.of(20_000).fits(network.init_state()) and not Tiling.of(20_000).fits(huge)
