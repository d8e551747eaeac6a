import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxrc
from jaxrc import LinearSystem, Status
from jaxrc.operators import Diagonal
from tests import planted
from tests.oracles import central_difference


def textbook(A, B, C, order):
    """The square-root method, from explicit reachability and observability matrices."""
    powers = [np.linalg.matrix_power(A, k) for k in range(400)]
    reach = np.linalg.qr(np.vstack([(p @ B).T for p in powers]), mode="r").T
    observe = np.linalg.qr(np.vstack([C @ p for p in powers]), mode="r").T
    u, values, vt = np.linalg.svd(observe.T @ reach)
    S, T = (m[:, :order] / values[:order] ** 0.5 for m in (observe @ u, reach @ vt.T))
    return S.T @ A @ T, S.T @ B, C @ T


def matrices(system):
    return tuple(map(np.asarray, (system.A, system.B, system.C)))


def test_the_bound_holds_at_every_order():
    A, B, C = planted.dense(np.random.default_rng(0), 6, radius=0.999)
    frequencies = np.r_[np.linspace(0, np.pi, 3000), np.abs(np.angle(np.linalg.eigvals(A)))]
    system, full = LinearSystem(A, B, C), planted.gains(A, B, C, frequencies)
    for order in range(7):
        reduction = jaxrc.balanced_truncation(system, order)
        values = reduction.singular_values
        error = np.abs(full - planted.gains(*matrices(reduction.model), frequencies)).max()
        assert error <= reduction.bound + 1e-8 * values[0]
        assert order == 6 or error > values[order] / 2
        assert reduction.bound == pytest.approx(2 * values[order:].sum())


def test_a_batch_equals_a_loop_and_faults_stay_with_their_member(dtype):
    rng = np.random.default_rng(0)
    members = [planted.dense(rng, 12, 2, 2, radius) for radius in (0.5, 0.9, 1.1, 0.9)]
    members[3][1][0, 0] = np.nan
    members.append(planted.kalman(rng, core := planted.minimal(rng, 2, 2, 2, 0.1), 12, 3))
    truncate = jax.jit(jax.vmap(lambda *m: jaxrc.balanced_truncation(LinearSystem(*m), 4)))
    batch = truncate(*map(np.stack, zip(*members, strict=True)))
    assert batch.status.tolist() == [0, 0, Status.UNSTABLE, Status.NONFINITE_WEIGHTS, 0]
    responses = jax.vmap(lambda s: jaxrc.impulse_response(s, 40))(batch.model)
    for i, expected in [(0, textbook(*members[0], 4)), (1, textbook(*members[1], 4)), (4, core)]:
        error = 2000 * np.finfo(dtype).eps
        np.testing.assert_allclose(responses[i], planted.markov(*expected, 40), rtol=0, atol=error)
    assert np.isnan(responses[2:4]).all() and np.isnan(batch.bound[2:4]).all()
    A, B, C = (m[4] for m in matrices(batch.model))
    assert not (A[2:].any() or A[:, 2:].any() or B[2:].any() or C[:, 2:].any())


WEIGHTS = np.random.default_rng(1).normal(size=(30, 2, 2))


def loss(matrices, order):
    reduction = jaxrc.balanced_truncation(LinearSystem(*matrices), order)
    return jnp.sum(
        WEIGHTS.astype(matrices[0].dtype) * jaxrc.impulse_response(reduction.model, 30)
    ), reduction.status


slope = jax.jit(jax.grad(loss, has_aux=True), static_argnums=1)


def check_slopes(found, system, order, error):
    rng = np.random.default_rng(2)
    for i, gradient in enumerate(found):
        direction = rng.normal(size=gradient.shape)

        def oracle(step, i=i, direction=direction):
            moved = [m + step * direction if j == i else m for j, m in enumerate(system)]
            return np.sum(WEIGHTS * planted.markov(*textbook(*moved, order), 30))

        expected = central_difference(oracle, 0, 1e-7)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=error)


@pytest.mark.parametrize("true_order", [12, 7, 4])
def test_gradients_equal_finite_differences_at_any_rank(true_order, dtype):
    rng = np.random.default_rng(true_order)
    system = planted.kalman(rng, planted.minimal(rng, true_order, 2, 2, 1e-4), 12, condition=3)
    found, status = slope(tuple(map(jnp.asarray, system)), 4)
    assert status == Status.SUCCESS
    check_slopes(found, system, 4, 1e-5 if dtype == np.float64 else 1e-2)


def test_gradients_survive_exact_zeros_and_ties_away_from_the_cut():
    rng = np.random.default_rng(0)
    A, B, C = planted.minimal(rng, 3)
    # Two copies give every value twice; six more states are not connected at all.
    A = scipy.linalg.block_diag(A, A, np.zeros((6, 6)))
    B = np.pad(scipy.linalg.block_diag(B, B), ((0, 6), (0, 0)))
    system = A, B, np.pad(scipy.linalg.block_diag(C, C), ((0, 0), (0, 6)))
    found, status = slope(tuple(map(jnp.asarray, system)), 4)
    assert status == Status.SUCCESS
    check_slopes(found, system, 4, 1e-5)

    with pytest.warns(UserWarning, match="Hankel values 3 and 4 are equal"):
        assert jaxrc.balanced_truncation(LinearSystem(*system), 3).status == Status.TIED_VALUES


def test_a_cut_among_zeros_has_a_finite_gradient_and_says_that_it_is_tied():
    rng = np.random.default_rng(0)
    system = planted.kalman(rng, planted.minimal(rng, 2, 2, 2, 0.1), 12, condition=3)
    found, status = slope(tuple(map(jnp.asarray, system)), 4)
    assert status == Status.TIED_VALUES
    check_slopes(found, system, 2, 1e-5)


def test_an_order_above_the_size_is_refused():
    with pytest.raises(ValueError, match="`order` is 3, but `system` has only 2 states"):
        jaxrc.balanced_truncation(LinearSystem(np.eye(2) / 2, [[1], [1]], [[1, 1]]), 3)


@pytest.fixture(scope="module")
def sparse():
    reservoir = LinearSystem.random(1, 2500, spectral_radius=0.8, key=jax.random.key(0))
    return reservoir.A, reservoir.B, np.random.default_rng(0).normal(size=(2, 2500))


def test_a_large_sparse_system_reduces_from_products_alone(sparse, monkeypatch):
    A, B, C = sparse
    matrix, states, taps = np.asarray(A.as_matrix()), np.asarray(B), []
    for _ in range(200):
        taps.append(C @ states)
        states = matrix @ states
    monkeypatch.setattr(type(A), "as_matrix", None)
    reduction = jaxrc.balanced_truncation(LinearSystem(A, B, C), 30)
    hankel = np.vstack([scipy.linalg.hankel(row) for row in np.array(taps)[:, :, 0].T])
    values = np.linalg.svdvals(hankel)
    np.testing.assert_allclose(reduction.singular_values[:200], values, atol=1e-12 * values[0])
    error = np.abs(planted.markov(*matrices(reduction.model), 200) - taps).max()
    assert error <= reduction.bound < 0.02 * values[0]


@pytest.mark.slow
def test_a_large_system_under_transformations(sparse, optimised):
    A, B, C = sparse

    def energy(gain):
        scaled = type(A)(A.indices, gain * A.values, A.columns)
        reduction = jaxrc.balanced_truncation(LinearSystem(scaled, B, C[:1]), 5)
        return jnp.sum(jaxrc.impulse_response(reduction.model, 20) ** 2), reduction.status

    traced = jax.jit(jax.value_and_grad(energy, has_aux=True))
    (value, status), found = traced(1.0)
    assert status == Status.SUCCESS and value == pytest.approx(float(energy(1.0)[0]), rel=1e-10)
    assert found == pytest.approx(
        central_difference(lambda g: float(energy(g)[0]), 1.0, 1e-6), rel=1e-5
    )
    assert traced(1.24)[0][1] == Status.NOT_CONVERGED
    with pytest.raises(ValueError, match=r"spectral radius is 1\.(19|2)"):
        energy(1.5)


def test_a_slow_large_system_is_compressed_as_it_grows():
    poles = np.resize([0.99, -0.8, 0.3], 2500)
    system = LinearSystem(Diagonal(poles), np.ones((2500, 1)), np.ones((1, 2500)))
    assert jaxrc.gramian_factors(system)[0].shape[1] < 600
    small = jaxrc.canonicalize(system).model
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(small.A)), [-0.8, 0.3, 0.99], rtol=1e-10)
