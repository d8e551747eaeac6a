import warnings

import jax
import mpmath
import numpy as np
import pytest
import scipy.linalg

import jaxrc
from jaxrc import LinearSystem
from jaxrc.operators import Cycle, Diagonal, Shift
from tests import planted


def reservoir(A, B):
    return LinearSystem(A, B, np.ones((1, len(B))))


def precise_curve(A, B, lags):
    """The trace of (AᵏB)ᵀ P⁻¹ AᵏB, in 60 digits."""
    with mpmath.workdps(60):
        A, X = mpmath.matrix(A.tolist()), mpmath.matrix(B.tolist())
        P, power, curve = X * X.T, A, []
        for _ in range(10):
            P, power = P + power * P * power.T, power * power
        inverse = P**-1
        for _ in range(lags):
            shares = X.T * (inverse * X)
            curve.append(float(sum(shares[i, i] for i in range(shares.rows))))
            X = A * X
    return np.array(curve)


@pytest.mark.parametrize("inputs", [1, 3])
def test_the_curve_matches_high_precision(inputs):
    A, B, _ = planted.dense(np.random.default_rng(0), 20, inputs)
    curve = jaxrc.memory_curve(reservoir(A, B), 300)
    np.testing.assert_allclose(curve[:80], precise_curve(A, B, 80), rtol=0, atol=1e-10)
    assert curve.sum() == pytest.approx(20, abs=1e-8)


def test_reachable_dimensions_are_found_at_100_states():
    rng = np.random.default_rng(0)
    for dimension in (10, 40, 70, 99, 100):
        A, B, _ = planted.partly_reachable(rng, 100, dimension)
        assert jaxrc.memory_capacity(reservoir(A, B)) == dimension


def test_the_units_of_the_states_do_not_matter():
    rng = np.random.default_rng(1)
    (A, B, _), units = planted.partly_reachable(rng, 100, 60), rng.choice([1e-8, 1, 1e8], (100, 1))
    assert jaxrc.memory_capacity(reservoir(units * A / units.T, units * B)) == 60


def test_repeated_and_defective_eigenvalues():
    rng, first = np.random.default_rng(0), np.eye(100, 1)
    shift = reservoir(Shift(np.full(99, 0.5)), first)
    np.testing.assert_allclose(jaxrc.memory_curve(shift, 110), np.arange(110) < 100, atol=1e-12)
    T, line = planted.basis(rng, 100, 10), np.eye(100, k=-1)
    entering_late = reservoir(T @ line @ np.linalg.inv(T), T[:, 70:71])
    assert jaxrc.memory_capacity(entering_late) == 30
    assert jaxrc.memory_capacity(reservoir(Cycle(np.full(100, 0.9)), first)) == 100
    assert jaxrc.memory_capacity(reservoir(Cycle(np.full(100, 0.9)), np.ones((100, 1)))) == 1
    twice = np.repeat(np.linspace(-0.9, 0.9, 50), 2)
    assert jaxrc.memory_capacity(reservoir(Diagonal(twice), rng.normal(size=(100, 1)))) == 50
    twice = T * twice @ np.linalg.inv(T)
    assert jaxrc.memory_capacity(reservoir(twice, rng.normal(size=(100, 1)))) == 50
    assert jaxrc.memory_capacity(reservoir(twice, np.zeros((100, 1)))) == 0


def test_modes_that_fade_into_rounding_get_a_warning():
    rng = np.random.default_rng(0)
    T, couplings = planted.basis(rng, 100, 1), np.geomspace(1, 1e-20, 100)[:, None]
    system = reservoir(T * rng.uniform(-0.9, 0.9, 100) @ T.T, T @ couplings)
    with pytest.warns(UserWarning, match="reachable dimension of `system` cannot be told"):
        jaxrc.memory_capacity(system)


def test_float32_is_right_or_warns(float32):
    rng, silent = np.random.default_rng(0), 0
    for dimension in (3, 6, 9, 12):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = jaxrc.memory_capacity(
                reservoir(*planted.partly_reachable(rng, 12, dimension)[:2])
            )
        silent += not caught
        assert "jax_enable_x64" in str(caught[0].message) if caught else found == dimension
    assert silent


def test_bases_of_the_reachable_and_unobservable_subspaces():
    A, B, span = planted.partly_reachable(np.random.default_rng(0), 100, 45, inputs=2)
    reached = np.asarray(jaxrc.reachable_subspace(LinearSystem(A, B, B.T)))
    np.testing.assert_allclose(reached.T @ reached, np.eye(45), atol=1e-12)
    assert scipy.linalg.subspace_angles(reached, span).max() < 1e-9
    hidden = np.asarray(jaxrc.unobservable_subspace(LinearSystem(A.T, B, B.T)))
    np.testing.assert_allclose(hidden.T @ hidden, np.eye(55), atol=1e-12)
    assert np.abs(span.T @ hidden).max() < 1e-8


def test_the_estimate_approaches_the_exact_curve_and_a_saturated_network_remembers_less():
    A, B, _ = planted.dense(np.random.default_rng(0), 8)
    exact = jaxrc.memory_curve(reservoir(A, B), 20)
    estimate = jax.jit(
        jax.vmap(
            lambda gain: jaxrc.memory_curve(
                jaxrc.ESN.from_weights(A, gain * B, 0), 20, readout=jaxrc.Ridge(1e-12)
            )
        )
    )
    gentle, saturated = estimate(np.array([1e-3, 5]))
    np.testing.assert_allclose(gentle, exact, atol=0.04)
    assert saturated.sum() < 0.7 * gentle.sum()


def test_the_estimate_is_scored_on_held_out_steps():
    """With more neurons than rows, any lag fits the training rows perfectly."""
    network = jaxrc.ESN(1, 60, spectral_radius=0.5, key=None)
    assert jaxrc.memory_curve(network, 80, steps=50)[60:].max() < 0.3
