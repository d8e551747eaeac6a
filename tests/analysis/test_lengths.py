"""Analyses of a user's series share their programs between lengths."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.analysis import _forgetting
from tests.export.models import Draw
from tests.oracles import central_difference, count_compilations, esn_states

U = np.random.default_rng(0).uniform(-1, 1, (80, 2))


def models():
    draw = Draw()
    return draw.model(draw.network(3)), draw.linear(3, "current")


CALLS = {
    "rank": lambda m, _, n: jaxrc.effective_rank(m, U[:n], washout=n - 65),
    "echo": lambda m, _, n: jaxrc.echo_state_test(m, U[:n]),
    "pasts": lambda m, _, n: jaxrc.input_forgetting(m, U[:n], pasts=np.stack([U[:n], -U[:n]])),
    "closed": lambda m, _, n: jaxrc.lyapunov_spectrum(m, U[:n], 2 * n, count=2),
    "driven": lambda m, _, n: jaxrc.conditional_lyapunov_spectrum(m, U[:n], count=2),
    "morphism": lambda m, _, n: jaxrc.morphism_residuals(np.eye(3), m, m, U[:n]),
    "kernel": lambda m, _, n: jaxrc.reservoir_kernel(m, U[:n], U[1:n]),
    "response": lambda _, s, n: jaxrc.impulse_response(s, n),
    "generated": lambda _, __, n: (jaxrc.datasets.henon(n), jaxrc.datasets.narma(n)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_new_length_compiles_nothing(name):
    systems = models()
    CALLS[name](*systems, 70)
    assert count_compilations(lambda: CALLS[name](*systems, 77)) == 0


def test_shifted_pasts_are_rolled_inputs_however_they_are_cut(monkeypatch):
    network, key = models()[0].reservoir, jax.random.key(3)
    inputs, shifts = U[:7], np.asarray(jax.random.choice(key, 7, (2,), replace=False))
    runs = [esn_states(network, np.r_[np.roll(inputs, -k, 0), inputs])[7:] for k in shifts]
    monkeypatch.setattr(_forgetting, "_MOST_SHIFTED", 12)
    curve = jaxrc.input_forgetting(network, inputs, pasts=2, key=key).state
    np.testing.assert_allclose(curve, np.abs(runs[0] - runs[1]).max(1), rtol=1e-9)


def test_transformed_calls_agree_with_direct_ones():
    model = models()[0]

    def figures(gain):
        inputs = gain * U[:20]
        exponent = jaxrc.conditional_lyapunov_spectrum(model, inputs, count=1)[0]
        return exponent + jaxrc.state_forgetting(model, inputs, starts=2, scale=1.0).state[2]

    gains = np.array([0.5, 1.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(figures))(gains), [*map(figures, gains)])
    gradient = jax.jit(jax.grad(figures))(1.0)
    np.testing.assert_allclose(gradient, central_difference(figures, 1.0, 1e-5), rtol=1e-6)
