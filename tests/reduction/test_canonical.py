import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import LinearSystem, StateAffine, Status
from tests import planted


@pytest.mark.parametrize(
    ("size", "order", "channels"), [(12, 5, 2), (40, 1, 1), (40, 12, 1), (200, 20, 3)]
)
def test_planted_orders_are_found_in_any_units(size, order, channels):
    rng = np.random.default_rng(size + order)
    for _ in range(3):
        core = planted.minimal(rng, order, channels, channels)
        A, B, C = planted.kalman(rng, core, size)
        expected, values = planted.markov(*core, 100), planted.hankel_values(*core)
        for units in (np.ones((size, 1)), rng.choice([1e-8, 1, 1e8], (size, 1))):
            reduction = jaxrc.canonicalize(
                LinearSystem(units * A / units.T, units * B, C / units.T)
            )
            small = reduction.model
            assert (small.state_size, reduction.status) == (order, Status.SUCCESS)
            found = planted.markov(*map(np.asarray, (small.A, small.B, small.C)), 100)
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
            np.testing.assert_allclose(
                reduction.singular_values[:order], values, atol=1e-10 * values[0]
            )


@pytest.mark.parametrize("reads", ["current", "previous"])
def test_the_canonical_system_is_the_image_of_a_morphism(reads, dtype):
    rng = np.random.default_rng(0)
    A, B, C = planted.kalman(rng, planted.minimal(rng, 5, 2, 2, least=1e-2), 12, condition=3)
    D, bias, inputs = rng.normal(size=(2, 2)), rng.normal(size=12), rng.normal(size=(50, 2))
    system = LinearSystem(A, B, C, D, bias=bias, reads=reads)
    reduction, error = jaxrc.canonicalize(system), 3000 * np.finfo(dtype).eps
    small, expected = reduction.model, planted.linear_outputs(A, B, C, D, inputs, bias, reads)
    assert (small.state_size, small.reads, small.A.dtype) == (5, reads, dtype)
    np.testing.assert_allclose(small(inputs), expected, rtol=0, atol=error)
    assert max(jaxrc.morphism_residuals(reduction.project, system, small, inputs)) < error
    z = rng.normal(size=5)
    np.testing.assert_allclose(reduction.project(reduction.lift(z)), z, atol=error)


def test_a_tolerance_drops_small_values():
    system = LinearSystem(*(matrices := planted.dense(np.random.default_rng(0), 40)))
    values = planted.hankel_values(*matrices)
    order = np.sum(values > 1e-4 * values[0])
    reduction = jaxrc.canonicalize(system, tolerance=1e-4)
    assert reduction.model.state_size == order
    assert reduction.bound == pytest.approx(2 * values[order:].sum())


@pytest.fixture(scope="module")
def fitted():
    """A model of two channels in very different units, and its data."""
    rng = np.random.default_rng(0)
    A, B, _ = planted.partly_reachable(rng, 12, 7, inputs=2)
    white = rng.normal(size=(600, 2))
    inputs = white * [1e3, 1e-2] + [5e3, 1]
    targets = planted.linear_outputs(*planted.dense(rng, 2, 2, 2, 0.5), np.eye(2), white) + 7
    reservoir = LinearSystem(A, B, rng.normal(size=(14, 12)), rng.normal(size=(14, 2)), bias=0.3)
    return jaxrc.fit(reservoir, inputs, targets, washout=50), inputs, targets


def test_a_model_stays_a_model(fitted):
    model, inputs, _ = fitted
    small = jaxrc.canonicalize(model).model
    assert isinstance(small, jaxrc.Model) and small.state_size == 7
    assert eqx.tree_equal(small.scaling, model.scaling)
    np.testing.assert_allclose(small(inputs), model(inputs), atol=1e-9)
    kick = np.zeros((600, 2))
    kick[0, 1] = 1
    response = jaxrc.impulse_response(small, 600)[:, :, 1]
    np.testing.assert_allclose(response, model(inputs + kick) - model(inputs), atol=1e-8)


def test_the_bound_of_a_model_holds_in_the_users_units(fitted):
    reduction, frequencies = jaxrc.balanced_truncation(fitted[0], 3), np.linspace(0, np.pi, 200)
    full, small = (jaxrc.frequency_response(m, frequencies) for m in (fitted[0], reduction.model))
    assert (
        reduction.bound / 30 < np.linalg.norm(full - small, 2, axis=(1, 2)).max() <= reduction.bound
    )


def test_models_subtract(fitted):
    model, inputs, _ = fitted
    small = jaxrc.balanced_truncation(model, 3).model
    np.testing.assert_allclose((model - small)(inputs), model(inputs) - small(inputs), atol=1e-9)


def test_reduce_takes_the_exact_route(fitted):
    model, inputs, targets = fitted
    exact = jaxrc.reduce(model, inputs, tolerance=1e-9, washout=50)
    assert isinstance(exact.model.reservoir, LinearSystem) and exact.model.state_size == 7
    assert exact.error < 1e-9 and exact.bound < 1e-6

    refitted = jaxrc.reduce(model, inputs, targets, tolerance=0.05, washout=50)
    assert isinstance(refitted.model.reservoir, LinearSystem) and refitted.model.state_size < 7
    assert refitted.error <= refitted.baseline + 0.05 and refitted.bound is None
    with pytest.warns(UserWarning, match="With 1 states the error is"):
        assert jaxrc.reduce(model, inputs, states=1, washout=50).status == Status.TOLERANCE_MISSED


def test_state_affine_systems_reduce_exactly(dtype):
    rng = np.random.default_rng(0)
    A, b, C = planted.affine(rng, 4, 16)
    system, inputs = StateAffine.from_weights(A, b, C), rng.uniform(-1, 1, (200, 1))
    reduction, error = jaxrc.canonicalize(system), 300 * np.finfo(dtype).eps
    small = reduction.model
    assert isinstance(small, StateAffine) and small.state_size == 4 and reduction.bound is None
    expected = planted.affine_outputs(A, b, C, system.powers, inputs)
    np.testing.assert_allclose(small(inputs), expected, rtol=0, atol=error)
    assert max(jaxrc.morphism_residuals(reduction.project, system, small, inputs)) < error


def test_a_state_affine_model_reduces_even_if_its_bound_is_too_generous():
    rng = np.random.default_rng(0)
    reservoir = StateAffine.from_weights(*planted.affine(rng, 4, 16), input_bound=20)
    inputs = rng.uniform(-1, 1, (200, 1))
    model = jaxrc.fit(reservoir, inputs, inputs * np.roll(inputs, 1), standardize=False)
    small = jaxrc.reduce(model, inputs, tolerance=1e-10).model
    assert isinstance(small.reservoir, StateAffine) and small.state_size == 4
    np.testing.assert_allclose(small(inputs), model(inputs), atol=1e-12)


def test_nothing_reachable_and_observable_gives_a_working_system_of_order_zero():
    rng = np.random.default_rng(0)
    A, B, C = planted.kalman(rng, planted.dense(rng, 0, 2, 2), 12)
    system, inputs = LinearSystem(A, B, C, np.eye(2), bias=1.0), rng.normal(size=(1100, 2))
    small = jaxrc.canonicalize(system).model
    assert small.state_size == 0
    expected = planted.linear_outputs(A, B, C, np.eye(2), inputs, np.ones(12))
    np.testing.assert_allclose(small(inputs), expected, atol=1e-9)
    assert jaxrc.canonicalize(small).model.state_size == 0


def test_float32_warns_when_rounding_hides_states(float32):
    system = LinearSystem(np.diag([0.5, 0.5, -0.7]), [[1e3], [1e3], [0.1]], [[1e2, -1e2, 10]])
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        assert jaxrc.canonicalize(system).status == Status.LOW_PRECISION


@pytest.mark.parametrize("radius", [1, 1.05])
@pytest.mark.parametrize("call", [jaxrc.canonicalize, lambda s: jaxrc.reduce(s, np.ones((50, 2)))])
def test_an_unstable_or_marginal_system_is_refused(call, radius, dtype):
    rng = np.random.default_rng(0)
    A, B, C = planted.dense(rng, 12, 2, 2)
    # The offending mode is neither reachable nor observable.
    A[-2:], A[:, -2:], B[-2:], C[:, -2:] = 0, 0, 0, 0
    A = 0.5 * A
    A[-2:, -2:] = radius * np.array([[0.6, 0.8], [-0.8, 0.6]])
    with pytest.raises(ValueError, match=f"spectral radius is {radius},"):
        call(LinearSystem(A, B, C))


def test_bad_input():
    system = LinearSystem(*planted.dense(np.random.default_rng(0), 12, 2, 2))
    with pytest.raises(ValueError, match="`system` holds NaN"):
        jaxrc.canonicalize(eqx.tree_at(lambda s: s.C, system, system.C * np.nan))
    with pytest.raises(ValueError, match="`tolerance` must be"):
        jaxrc.canonicalize(system, tolerance=-1)
    for call in (
        lambda: jax.jit(jaxrc.canonicalize)(system),
        jax.jit(lambda: jaxrc.canonicalize(system)),
    ):
        with pytest.raises(TypeError, match="`canonicalize` works on the host"):
            call()


@pytest.mark.parametrize("gain", [0.95, 1.3])
def test_states_that_only_long_paths_reach_are_kept(gain):
    rng = np.random.default_rng(0)
    A, b, C = (
        [np.zeros((40, 40)), gain * planted.basis(rng, 40, 1)],
        *(rng.normal(size=(k, 40)) for k in (2, 1)),
    )
    system, inputs = StateAffine.from_weights(A, b, C), np.full((300, 1), 0.95 / gain)
    small = jaxrc.canonicalize(system).model
    assert small.state_size == 40
    expected = planted.affine_outputs(np.array(A), b, C, system.powers, inputs)
    np.testing.assert_allclose(small(inputs), expected, atol=1e-10)


def test_no_channel_is_lost_for_its_units(float32):
    poles, units = np.diag([0.5, -0.5]), np.diag([1e20, 1e12])
    for B, C in [(np.eye(2), units), (units, np.eye(2))]:
        reduction = jaxrc.canonicalize(system := LinearSystem(poles, B, C))
        assert jaxrc.is_canonical(system) and reduction.model.state_size == 2
        np.testing.assert_allclose(
            jaxrc.impulse_response(reduction.model, 2)[1].diagonal(), [5e19, -5e11], rtol=1e-5
        )
        np.testing.assert_allclose(reduction.singular_values, units.diagonal() / 0.75, rtol=1e-5)
        assert jaxrc.h2_norm(system) == pytest.approx(1e20 / 0.75**0.5, rel=1e-5)


def test_weights_changed_after_construction_reduce_to_the_same_steady_outputs():
    rng = np.random.default_rng(0)
    system = LinearSystem(*planted.kalman(rng, planted.minimal(rng, 5, 2, 2), 12, 3), bias=1.0)
    system, inputs = eqx.tree_at(lambda s: s.A, system, system.A / 2), rng.normal(size=(50, 2))
    np.testing.assert_allclose(
        jaxrc.canonicalize(system).model(inputs)[40:], system(inputs)[40:], atol=1e-9
    )
