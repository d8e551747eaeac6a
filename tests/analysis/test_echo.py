import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import jaxrc
from jaxrc import ESN
from jaxrc.analysis._contraction import _SLOPES, contraction
from jaxrc.families import assemble_esn

RNG = np.random.default_rng(0)
Q, B = np.linalg.qr(RNG.normal(size=(4, 4)))[0], np.ones((4, 1))
LEAKS = np.array([0.1, 0.4, 0.7, 1.0])


def network(A, bias=0.0, leak=1.0, **options):
    return ESN.from_weights(A, B, bias, leak=leak * np.ones(4), **options)


def radius(matrix):
    return np.abs(np.linalg.eigvals(matrix)).max()


def test_the_bound_sees_through_a_scaling_of_the_neurons():
    scale = np.array([1e-3, 1, 30, 1e3])
    hidden = 0.9 * scale[:, None] * Q / scale
    assert jaxrc.echo_state_conditions(network(hidden)).contraction == pytest.approx(0.9)
    leaky = jaxrc.echo_state_conditions(network(hidden, leak=LEAKS))
    assert leaky.sufficient and leaky.contraction == pytest.approx(1 - 0.1 * (1 - 0.9))
    assert jaxrc.has_echo_state_property(network(np.diag([0.5] * 4) + 50 * np.eye(4, k=1)))


def test_no_product_of_derivatives_outgrows_the_bound():
    for _ in range(20):
        A, leak = RNG.normal(size=(4, 4)) * RNG.uniform(0.1, 0.6), RNG.uniform(0.05, 1, 4)
        found = jaxrc.echo_state_conditions(network(A, leak=leak))
        slopes = RNG.integers(0, 2, (2, 100, 4, 1))
        first, second = np.diag(1 - leak) + leak[:, None] * slopes * A
        plain = np.max(1 - leak + leak * np.linalg.norm(A, 2))
        assert radius(first @ second) ** 0.5 - 1e-12 <= found.contraction <= plain + 1e-12
        effective = radius(np.diag(1 - leak) + leak[:, None] * A)
        np.testing.assert_allclose([found.effective_radius, found.rest_radius], effective)


def test_rest_decides_what_the_effective_radius_cannot():
    unstable, biased = network(1.2 * Q), network(1.2 * Q, 1.5)
    assert not jaxrc.echo_state_conditions(unstable).necessary
    assert not jaxrc.has_echo_state_property(unstable)
    found = jaxrc.echo_state_conditions(biased)
    rest = scipy.optimize.fsolve(lambda x: np.tanh(1.2 * Q @ x + 1.5) - x, np.ones(4), xtol=1e-13)
    assert found.rest_radius == pytest.approx(radius((1 - rest**2)[:, None] * 1.2 * Q))
    assert found.necessary and not found.sufficient and found.effective_radius > 1
    with pytest.warns(UserWarning, match="neither proved nor ruled out.*is 1.2,"):
        assert not jaxrc.has_echo_state_property(biased)
    # Runs spiral away from this rest state, so only Newton's method finds it.
    spiral = np.kron(np.eye(2), [[1.3, -2], [2, 1.3]])
    rest = scipy.optimize.fsolve(lambda x: np.tanh(spiral @ x + 0.2) - x, np.zeros(4), xtol=1e-13)
    found = jaxrc.echo_state_conditions(network(spiral, 0.2))
    assert found.rest_radius == pytest.approx(radius((1 - rest**2)[:, None] * spiral))


def test_the_listed_slopes_are_the_largest():
    steepest = jax.jit(lambda x: [jnp.abs(jax.jvp(f, (x,), (x**0,))[1]).max() for f, _ in _SLOPES])
    found = np.array(steepest(np.linspace(-20, 20, 40_000)))
    listed = np.array([slope for _, slope in _SLOPES])
    assert (found <= listed + 1e-12).all() and (found > 0.99 * listed).all()


def test_nothing_is_proved_for_an_unknown_activation_or_another_step():
    class Doubled(ESN):
        def step(self, state, u):
            return super().step(2 * state, u)

    doubled = object.__new__(Doubled)
    vars(doubled).update(vars(network(0.9 * Q)))
    assert contraction(doubled) == np.inf
    assert contraction(network(0.9 * Q, activation=lambda x: jnp.tanh(3 * x))) == np.inf


def test_a_large_sparse_network_is_bounded_from_above():
    # Rows of a stochastic matrix, with random signs: the absolute values have radius 1.
    size, weights = 3000, RNG.dirichlet(np.ones(2), 3000) * RNG.choice([-1, 1], (3000, 2))
    places = np.repeat(np.arange(size), 2), RNG.integers(0, size, 2 * size)
    A = scipy.sparse.csr_array((0.99 * weights.ravel(), places), (size, size))
    bound = jax.jit(contraction)(ESN.from_weights(A, np.ones((size, 1)), 0.0))
    assert 0.98 < bound <= 0.99 + 1e-12


def test_reduced_and_composed_systems():
    first, layer = network(0.5 * Q), ESN.from_weights(0.7 * np.eye(2), np.ones((2, 4)), 0.0)
    units = np.array([1e-2, 1, 10, 1e2])
    A = jaxrc.operators.Dense(0.8 * Q / units[:, None])
    reduced = assemble_esn(A, B, np.zeros(4), np.array(0.5), jnp.tanh, Q.T * units)
    powers = np.eye(2, 4, -1, dtype=int)
    bounded = jaxrc.StateAffine.from_weights([[[0.2]], [[0.4]]], np.ones((2, 1)), powers=powers)
    unbounded = jaxrc.LinearSystem(np.diag([0.1]), np.ones((1, 1)), B)
    systems = [
        reduced,
        jaxrc.Chain(first, jaxrc.Concat(layer, jaxrc.Identity(4))),
        jaxrc.Chain(first, bounded),
        jaxrc.Chain(unbounded, bounded),
    ]
    bounds = jax.jit(lambda systems: list(map(contraction, systems)))(systems)
    np.testing.assert_allclose(bounds, [0.5 + 0.5 * 0.8, 0.7, 0.6, np.inf])


def test_nothing_is_proved_where_two_runs_stay_apart():
    """Both parts halve their states, but the second hears only the sign of the first's."""
    half = jaxrc.LinearSystem(np.diag([0.5]), np.ones((1, 1)), np.ones((1, 1)))
    sign, smooth = (
        jaxrc.RandomFeatures.from_weights([[1.0]], 0.0, activation=f) for f in (jnp.sign, jnp.tanh)
    )
    jumping = jaxrc.Chain(half, sign, half)
    ends = [jumping.run(np.zeros(30), (np.array([x]), (), np.zeros(1)))[1][-1] for x in (1.0, -1.0)]
    assert ends[0] - ends[1] == pytest.approx(4)
    # Until it is fitted, a Feedback has no output to hear.
    unheard = jaxrc.Feedback(ESN.from_weights(0.5 * Q, np.ones((4, 2)), 0.0), 1)
    systems = [jumping, unheard, jaxrc.Chain(sign, half, smooth, half, sign)]
    bounds = jax.jit(lambda systems: list(map(contraction, systems)))(systems)
    np.testing.assert_allclose(bounds, [np.inf, np.inf, 0.5])
