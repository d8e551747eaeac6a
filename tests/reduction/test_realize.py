import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import LinearSystem, StateAffine
from tests import planted
from tests.oracles import central_difference, oscillator_outputs, oscillators


def residuals(T, a, b):
    T, (A1, B1, C1), (A2, B2, C2) = (
        np.asarray(T),
        *[map(np.asarray, (s.A, s.B, s.C)) for s in (a, b)],
    )
    return max(np.abs(r).max() for r in (T @ A1 - A2 @ T, T @ B1 - B2, C1 - C2 @ T))


@pytest.mark.parametrize(("inputs", "outputs", "reads"), [(1, 1, "current"), (2, 3, "previous")])
def test_canonical_realizations_of_one_filter_are_isomorphic(inputs, outputs, reads):
    rng = np.random.default_rng(0)
    core = planted.minimal(rng, 8, inputs, outputs, least=1e-5)
    D = rng.normal(size=(outputs, inputs)) * (reads == "previous")
    large = [LinearSystem(*planted.kalman(rng, core, 40), D, reads=reads) for _ in range(2)]
    a, b = (jaxrc.canonicalize(system).model for system in large)
    realized = jaxrc.realize(jaxrc.impulse_response(large[0], 200), reads=reads)
    for other in (b, realized, LinearSystem(*core, D, reads=reads)):
        assert residuals(jaxrc.isomorphism(a, other), a, other) < 1e-8
    np.testing.assert_allclose(realized.D, D)


def test_change_basis_gives_the_other_realizations():
    rng = np.random.default_rng(0)
    a = LinearSystem(*planted.minimal(rng, 8), bias=rng.normal(size=8))
    T, inputs = rng.choice([1e-8, 1, 1e8], (8, 1)) * planted.basis(rng, 8), rng.normal(size=30)
    b = jaxrc.change_basis(a, T)
    np.testing.assert_allclose(b(inputs), a(inputs), atol=1e-9)
    np.testing.assert_allclose(jaxrc.isomorphism(a, b), T, rtol=1e-6)
    with pytest.raises(ValueError, match="`T` is singular"):
        jaxrc.change_basis(a, T[:, :7] @ rng.normal(size=(7, 8)))


@pytest.mark.parametrize("build", [lambda: oscillators(3), lambda: StateAffine(1, 6, key=None)])
def test_any_system_changes_basis_by_a_morphism(build):
    rng, a = np.random.default_rng(0), build()
    T, inputs = planted.basis(rng, 6, 10), rng.uniform(-1, 1, (30, 1))
    b = jaxrc.change_basis(a, T)
    np.testing.assert_allclose(b(inputs), a(inputs), atol=1e-12)
    assert max(jaxrc.morphism_residuals(T, a, b, inputs)) < 1e-12
    assert min(jaxrc.morphism_residuals(1.1 * T, a, b, inputs)) > 1e-3


def test_each_residual_measures_its_own_condition():
    a, inputs = oscillators(3), np.random.default_rng(0).normal(size=(30, 1))

    class Louder(type(a)):
        def step(self, state, u):
            state, y = super().step(state, u)
            return state, 2 * y

    found = jaxrc.morphism_residuals(lambda x: x, a, Louder(a.stiffness, a.gain, 9), inputs)
    assert found.state < 1e-15
    assert found.output == pytest.approx(np.abs(oscillator_outputs(a, inputs)).max())


def test_isomorphism_says_why_there_is_none():
    rng = np.random.default_rng(0)
    A, B, C = planted.minimal(rng, 8)
    a = LinearSystem(A, B, C)
    for b, reason in [
        (LinearSystem(*planted.kalman(rng, (A, B, C), 40)), "`b` is not canonical: 8 of its 40"),
        (LinearSystem([[0.5]], [[1]], [[1]]), "their orders are 8 and 1"),
        (LinearSystem(A, B, 1.001 * C), "impulse responses differ by 0.001"),
        (LinearSystem(A, B, C, reads="previous"), "impulse responses differ"),
        (LinearSystem(A, B, C, offset=1), "differ under zero input"),
        (LinearSystem(A, B, np.vstack([C, C])), "but `b` has 1 and 2"),
    ]:
        with pytest.raises(ValueError, match=reason):
            jaxrc.isomorphism(a, b)
    same = LinearSystem(A, B, C @ A, C @ B, reads="previous")
    np.testing.assert_allclose(jaxrc.isomorphism(a, same), np.eye(8), atol=1e-8)


def test_a_shift_register_is_canonical_only_with_its_oldest_tap():
    taps, inputs = [1.0, -2, 0, 3], np.random.default_rng(0).normal(size=20)
    register = jaxrc.shift_register(taps)
    np.testing.assert_allclose(register(inputs)[:, 0], np.convolve(inputs, taps)[:20], atol=1e-14)
    assert jaxrc.is_canonical(register)
    assert not jaxrc.is_canonical(jaxrc.shift_register([1.0, -2, 3, 0]))
    assert jaxrc.isomorphism(register, jaxrc.realize(taps + [0] * 8)).shape == (4, 4)
    taps = np.random.default_rng(0).normal(size=(3, 2, 4))
    np.testing.assert_array_equal(jaxrc.impulse_response(jaxrc.shift_register(taps), 3), taps)


def test_a_response_must_be_long_enough(dtype):
    core = planted.minimal(np.random.default_rng(0), 4, least=0.05)
    response = planted.markov(*core, 60)
    found = jaxrc.impulse_response(jaxrc.realize(response[:9]), 60)
    np.testing.assert_allclose(found, response, rtol=0, atol=1e4 * np.finfo(dtype).eps)
    for short in (response[:8], response[:1], [0, 0, 0, 1]):
        with pytest.raises(ValueError, match="too short to fix the order"):
            jaxrc.realize(short)
    with pytest.raises(ValueError, match="its 7 rows fix an order of at most 3"):
        jaxrc.realize(response[:7], order=4)
    assert jaxrc.realize(np.zeros(5)).state_size == 0


def test_a_given_order_fits_noisy_responses_in_a_batch_and_differentiates():
    rng = np.random.default_rng(0)
    clean = planted.markov(*planted.minimal(rng, 3, 2, 2, least=0.1), 60)
    noise = rng.normal(size=clean.shape)
    with pytest.raises(ValueError, match="or too noisy"):
        jaxrc.realize(clean + 1e-3 * noise)

    def fitted(level):
        return jaxrc.impulse_response(jaxrc.realize(clean + level * noise, order=3), 60)

    def drift(level):
        return jnp.sum(noise * fitted(level))

    levels, slopes = jnp.array([0, 1e-3]), jax.jit(jax.vmap(jax.grad(drift)))
    assert np.std(fitted(1e-3) - clean) < 5e-4
    np.testing.assert_allclose(
        slopes(levels), [central_difference(drift, x, 1e-6) for x in levels], rtol=1e-5
    )


def test_neither_a_weak_state_nor_a_large_feedthrough_hides_a_difference():
    weak = (LinearSystem(np.diag([0.9, pole]), [[1], [1]], [[1, 1e-9]]) for pole in (0.5, -0.5))
    with pytest.raises(ValueError, match="no linear map carries the states"):
        jaxrc.isomorphism(*weak)
    direct = (LinearSystem([[0.5]], [[1]], [[gain]], [[1e10]]) for gain in (1, 2))
    with pytest.raises(ValueError, match="impulse responses differ"):
        jaxrc.isomorphism(*direct)


def test_a_response_whose_growth_would_hide_states_is_refused():
    with pytest.raises(ValueError, match="`response` grows"):
        jaxrc.realize(2.0 ** np.arange(60) + 0.5 ** np.arange(60))
