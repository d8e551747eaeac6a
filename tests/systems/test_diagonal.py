import jax
import numpy as np
import pytest
import scipy.signal

import jaxrc
from jaxrc import DiagonalReservoir
from jaxrc.core import scan

KEY = jax.random.key(0)
EIGENVALUES = np.array([0, 0.6j, 0.9999 * np.exp(0.3j), np.exp(2j)])
B = np.random.default_rng(0).normal(size=(4, 2, 2)) @ [1, 1j]


def test_the_associative_scan_equals_the_plain_scan_and_a_filter():
    inputs, state = np.random.default_rng(1).normal(size=(1101, 2)), np.linspace(-1, 1, 8)
    starts = EIGENVALUES * (state[:4] + 1j * state[4:])
    modes = [
        scipy.signal.lfilter([1], [1, -value], inputs @ row, zi=[start])[0]
        for value, row, start in zip(EIGENVALUES, B, starts, strict=True)
    ]
    expected = np.vstack([np.real(modes), np.imag(modes)]).T
    system = DiagonalReservoir.from_weights(EIGENVALUES, B)
    twins = jax.jit(lambda s: [scan(each, state, inputs) for each in (s, s.as_linear())])(system)
    for last, outputs in (system.run(inputs, state), *twins):
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-11)
        np.testing.assert_array_equal(last, outputs[-1])


def test_eigenvalues_fill_their_part_of_the_ring():
    ranges = dict(min_radius=0.2, max_radius=0.9, min_phase=0.5, max_phase=2.0)
    system = jax.jit(lambda: DiagonalReservoir(1, 4000, key=KEY, **ranges))()
    values = np.asarray(system.real) + 1j * np.asarray(system.imag)
    areas, angles = (np.abs(values) ** 2 - 0.04) / 0.77, (np.angle(values) - 0.5) / 1.5
    weights = np.asarray(system.B)[:, 0] / np.tile(np.sqrt(1 - np.abs(values) ** 2), 2) + 0.5
    for uniform in (areas, angles, weights):
        assert 0 <= uniform.min() <= uniform.max() <= 1
        np.testing.assert_allclose(np.sort(uniform), np.linspace(0, 1, len(uniform)), atol=0.05)


def test_truncation_drops_a_repeated_mode():
    system = DiagonalReservoir.from_weights([0.5j, 0.5j], [[1], [2j]])
    small = jaxrc.balanced_truncation(system, 2).model
    A, B, C = (np.asarray(m) for m in (small.A, small.B, small.C))
    for lag in range(4):
        z = 0.5j**lag * np.array([1, 2j])
        response = C @ np.linalg.matrix_power(A, lag) @ B
        np.testing.assert_allclose(response[:, 0], [*z.real, *z.imag], atol=1e-12)


def test_bad_arguments():
    with pytest.raises(ValueError, match="`size` is 7, expected an even number"):
        DiagonalReservoir(1, 7, key=KEY)
    with pytest.raises(ValueError, match=r"`max_radius` must be in \[0, 1\)"):
        DiagonalReservoir(1, 8, key=KEY, max_radius=1)
    with pytest.raises(ValueError, match="`min_phase` is 2, expected at most `max_phase`, 1"):
        DiagonalReservoir(1, 8, key=KEY, min_phase=2, max_phase=1)
    with pytest.raises(ValueError, match=r"a modulus of 1\.1,"):
        DiagonalReservoir.from_weights(1.1 * EIGENVALUES, B)
    with pytest.raises(ValueError, match=r"`B` has shape \(2, 4\), expected \(4, input_size\)"):
        DiagonalReservoir.from_weights(EIGENVALUES, B.T)
