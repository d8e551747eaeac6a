import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxrc
from jaxrc import LinearSystem
from tests import planted

RNG = np.random.default_rng(0)
(A, B, C), D = planted.dense(RNG, 12, 2, 2), RNG.normal(size=(2, 2))


@pytest.mark.parametrize("reads", ["current", "previous"])
def test_responses_and_norms_agree_with_a_long_convolution(reads):
    system, taps = LinearSystem(A, B, C, D, bias=1.0, reads=reads), planted.markov(A, B, C, 512)
    taps = np.r_[[taps[0] + D], taps[1:]] if reads == "current" else np.r_[[D], taps[:-1]]
    np.testing.assert_allclose(jaxrc.impulse_response(system, 512), taps, atol=1e-12)
    spectrum = np.fft.rfft(taps, 2**17, axis=0)
    frequencies = np.linspace(0, np.pi, len(spectrum))[::4096]
    np.testing.assert_allclose(
        jaxrc.frequency_response(system, frequencies), spectrum[::4096], atol=1e-11
    )
    assert jaxrc.h2_norm(system) == pytest.approx(np.linalg.norm(taps), rel=1e-12)
    peak = np.linalg.norm(spectrum, 2, axis=(1, 2)).max()
    assert peak * (1 - 1e-12) <= jaxrc.peak_norm(system) <= peak * (1 + 1e-7)
    assert jaxrc.l1_norm(system) == pytest.approx(np.abs(taps).sum((0, 2)).max(), rel=1e-9)


def test_the_peak_is_found_between_poles_and_in_a_narrow_resonance():
    ripple = scipy.signal.zpk2ss(*scipy.signal.cheby1(6, 3, 0.4, output="zpk"))
    assert jaxrc.peak_norm(LinearSystem(*ripple, reads="previous")) == pytest.approx(1, rel=1e-8)
    radius, angle = 1 - 1e-6, 1.2345
    resonator = scipy.signal.tf2ss([1, 0, 0], [1, -2 * radius * np.cos(angle), radius**2])
    peak = jaxrc.peak_norm(LinearSystem(*resonator, reads="previous"))
    assert peak == pytest.approx(1 / ((1 - radius**2) * np.sin(angle)), rel=1e-8)


def test_norms_batch_and_differentiate(dtype):
    """One pole a has the norms 1 / √(1 - a²), 1 / (1 - a) and 1 / (1 - a)."""

    def norms(pole):
        system = LinearSystem(pole * jnp.ones((1, 1)), [[1.0]], [[1.0]])
        values = jnp.stack([f(system) for f in (jaxrc.h2_norm, jaxrc.peak_norm, jaxrc.l1_norm)])
        return values, values

    slopes, values = jax.jit(jax.vmap(jax.jacrev(norms, has_aux=True)))(
        jnp.array([0.6, 0.9999, 1.2])
    )
    error = 1e-5 if dtype == np.float32 else 1e-10
    np.testing.assert_allclose(values[0], [1.25, 2.5, 2.5], rtol=error)
    np.testing.assert_allclose(slopes[0], [0.6 / 0.8**3, 6.25, 6.25], rtol=error)
    # Most of this sum lies beyond the steps that a traced call takes, and is bounded instead.
    assert 1 <= values[1, 2] * (1 - dtype.type(0.9999)) <= 1.2
    assert np.isnan(values[2]).all()


def test_the_washout_is_the_least_that_the_worst_past_allows():
    system, taps = LinearSystem(A, B, C), planted.markov(A, B, C, 600)
    washout = jaxrc.washout_length(system, 1e-4)

    def worst_effect(row):
        """The past whose signs match the response moves an output the most."""
        pasts = [np.sign(taps[row + 1 : row + 401, output])[::-1] for output in range(2)]
        runs = [np.vstack([past, np.zeros((row + 1, 2))]) for past in pasts]
        return max(planted.linear_outputs(A, B, C, 0 * D, u)[-1, i] for i, u in enumerate(runs))

    assert worst_effect(washout) <= 1e-4 < worst_effect(washout - 1)
    assert jaxrc.l1_norm(system, start=washout + 1) == pytest.approx(worst_effect(washout))


def test_a_slow_system_is_summed_to_the_end():
    system = LinearSystem([[0.9999]], [[1.0]], [[1.0]])
    assert jaxrc.l1_norm(system) == pytest.approx(1e4, rel=1e-8)
    assert jaxrc.washout_length(system, 1) == np.ceil(np.log(1e-4) / np.log(0.9999)) - 1


@pytest.mark.parametrize(
    "norm", [jaxrc.h2_norm, jaxrc.peak_norm, jaxrc.l1_norm, jaxrc.washout_length]
)
def test_an_unstable_system_has_no_norm(norm):
    with pytest.raises(ValueError, match=r"spectral radius is 1\.8,"):
        norm(LinearSystem(2 * A, B, C))
