import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxrc
from jaxrc import ContinuousESN
from jaxrc.reduction import ProjectedSystem
from tests.oracles import central_difference

pytest.importorskip("diffrax", reason="Diffrax is not installed")

RNG = np.random.default_rng(0)
A, B, BIAS = RNG.normal(size=(4, 4)) / 2, RNG.normal(size=(4, 1)), RNG.normal(size=4) / 2
TIME_CONSTANTS = np.array([0.5, 1, 2, 4])
INPUTS = np.column_stack([RNG.normal(size=6), [0.3, 0, 1e-4, 2.5, 400, 0.7]])


def build():
    return ContinuousESN.from_weights(A, B, BIAS, time_constant=TIME_CONSTANTS, tolerance=1e-10)


def integrate(inputs):
    def slope(_, x, u):
        return (np.tanh(A @ x + B @ [u] + BIAS) - x) / TIME_CONSTANTS

    states = [np.zeros(4)]
    for u, gap in inputs:
        solution = solve_ivp(
            slope, (0, gap), states[-1], "DOP853", args=(u,), rtol=1e-13, atol=1e-13
        )
        states.append(solution.y[:, -1])
    return np.array(states[1:])


def test_states_equal_scipy_and_a_bad_traced_gap_gives_nan():
    run = jax.jit(lambda network, inputs: network(inputs))
    states = np.asarray(run(build(), INPUTS))
    np.testing.assert_allclose(states, integrate(INPUTS), rtol=0, atol=1e-9)
    np.testing.assert_array_equal(states[1], states[0])
    for gap in (-0.1, 501):
        spoiled = np.asarray(run(build(), np.where(INPUTS == 2.5, gap, INPUTS)))
        np.testing.assert_array_equal(spoiled[:3], states[:3])
        assert np.isnan(spoiled[3:]).all()

    # A million turns within one gap are more than the solver may follow.
    turning = 1e6 * np.kron(np.eye(2), [[0, 1], [-1, 0]])
    stiff = ContinuousESN.from_weights(
        turning, B, BIAS, time_constant=TIME_CONSTANTS, tolerance=1e-15
    )
    assert np.isnan(np.asarray(run(stiff, INPUTS))[-1]).all()


def test_derivatives_by_inputs_and_gaps_equal_differences_of_scipy():
    # A gradient transposes the forward derivative, so this covers both.
    network, direction = build(), np.random.default_rng(1).normal(size=(4, 2))
    gradient = jax.jit(jax.grad(lambda inputs: network(inputs).sum()))(INPUTS[:4])
    expected = central_difference(lambda h: integrate(INPUTS[:4] + h * direction).sum(), 0, 1e-5)
    np.testing.assert_allclose(np.sum(np.asarray(gradient) * direction), expected, rtol=1e-6)


def test_fit_leaves_the_gaps_unscaled_and_checks_them():
    with pytest.raises(ValueError, match=r"holds -0\.25 at row 3.*sort the rows"):
        jaxrc.fit(build(), np.where(INPUTS == 2.5, -0.25, INPUTS), INPUTS)
    scaling = jaxrc.systems.Scaling(jnp.zeros(2), jnp.ones(2))
    readout = jaxrc.systems.LinearReadout(jnp.ones((4, 1)), jnp.zeros(1), jnp.zeros(()))
    with pytest.raises(ValueError, match=r"holds 800 at row 4.*from 0 to 500"):
        jaxrc.Model(scaling, build(), readout, jnp.int32(0))(2 * INPUTS)


def test_gaps_are_checked_in_any_composition():
    def model(reservoir):
        scaling = jaxrc.systems.Scaling(jnp.zeros(2), jnp.ones(2))
        weights = jnp.ones((reservoir.output_size, 1))
        readout = jaxrc.systems.LinearReadout(weights, jnp.zeros(1), jnp.zeros(()))
        return jaxrc.Model(scaling, reservoir, readout, jnp.int32(0))

    beside = jaxrc.Concat(build(), jaxrc.Identity(2))
    fed = ContinuousESN.from_weights(A, np.hstack([B, B]), BIAS)
    for system in (
        model(beside),
        model(jaxrc.Chain(build(), jaxrc.Squares(4))),
        model(jaxrc.Chain(jaxrc.Identity(2), model(build()))),
        model(jaxrc.Feedback(jaxrc.Concat(fed, jaxrc.Identity(3)), 1)),
        jaxrc.Ensemble([model(beside)] * 2),
        model(ProjectedSystem(build(), jnp.eye(4, 2), jnp.eye(4, 2), jnp.zeros(4), jnp.zeros(2))),
    ):
        with pytest.raises(ValueError, match=r"holds -0\.25 at row 3"):
            system(np.where(INPUTS == 2.5, -0.25, INPUTS))
    gaps = np.where(INPUTS == 2.5, -0.25, INPUTS)[:, 1:]
    with pytest.raises(ValueError, match=r"holds -0\.25 at row 3"):
        jaxrc.forecast(model(build()), INPUTS, len(gaps), known=gaps)


def test_bad_arguments():
    with pytest.raises(ValueError, match="`input_size` is 1, expected at least 2"):
        ContinuousESN(1, 4, key=None)
    with pytest.raises(ValueError, match="`time_constant` must be finite and positive"):
        ContinuousESN.from_weights(A, B, BIAS, time_constant=0)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        ContinuousESN.from_weights(A, B, BIAS, tolerance=1e-10, dtype="float32")


def test_a_step_without_diffrax_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "diffrax", None)
    network = ContinuousESN.from_weights(A[:1, :1], B[:1], 0)
    with pytest.raises(ImportError, match=r'pip install "\.\[continuous\]"'):
        network(INPUTS)
