import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.core import LinearReadout, Scaling


class Henon(jaxrc.AbstractSystem):
    """Forecasts x. Its state is the x before, so the output that is fed back is no duplicate."""

    a: jax.Array
    b: jax.Array
    input_size = output_size = 1

    def init_state(self):
        return {"before": jnp.zeros(()), "nothing": ()}

    def step(self, state, u):
        return state | {"before": u[0]}, 1 - self.a * u**2 + self.b * state["before"]


class Logistic(jaxrc.AbstractSystem):
    """Has no state. Its rate is a known channel."""

    input_size, output_size = 2, 1

    def init_state(self):
        return ()

    def step(self, state, u):
        return state, u[1:] * u[:1] * (1 - u[:1])


class Latch(jaxrc.AbstractSystem):
    """x' = tanh(2 x + u) has two stable states unless u is strong."""

    input_size = output_size = 1

    def init_state(self):
        return (jnp.zeros(1),)

    def step(self, state, u):
        x = jnp.tanh(2 * state[0] + u)
        return (x,), x


def model_of(reservoir, weights, shift, scale):
    readout = LinearReadout(weights, np.full(weights.shape[1], shift), np.zeros(()))
    scaling = Scaling(*(np.full(reservoir.input_size, a) for a in (shift, scale)))
    return jaxrc.Model(scaling, reservoir, readout, np.int32(0))


RNG = np.random.default_rng(0)
A, B = np.diag([0.9, -0.5, 0.2]) + np.eye(3, k=1), np.array([[1.0], [0.5], [-1.0]])
LINEAR = jaxrc.LinearSystem(A, B, np.eye(3))
C = np.array([[0.02, -0.1, 0.3]])
# Its inputs and outputs are in units of a million.
MODEL = model_of(LINEAR, 1e6 * C.T, 5e6, 1e6)
WHITE = RNG.uniform(-1, 1, (300, 1))


def test_the_henon_map_has_its_published_spectrum_under_jit_and_vmap():
    def both(a):
        exponents = jaxrc.lyapunov_spectrum(Henon(a, 0.3), jnp.zeros(2), 20_000, count=2)
        return exponents, jaxrc.kaplan_yorke_dimension(exponents)

    exponents, dimensions = jax.jit(jax.vmap(both))(np.array([1.4, 0.1, 3.0]))
    np.testing.assert_allclose(exponents[0], [0.4192, -1.6232], atol=0.01)
    np.testing.assert_allclose(exponents[:2].sum(1), np.log(0.3), rtol=1e-10)
    fixed = (np.sqrt(0.7**2 + 0.4) - 0.7) / 0.2
    roots = np.sort(np.abs(np.roots([1, 0.2 * fixed, -0.3])))[::-1]
    np.testing.assert_allclose(exponents[1], np.log(roots), rtol=1e-10)
    # The last member leaves for infinity.
    np.testing.assert_allclose(dimensions, [1.258, 0, np.nan], atol=0.005)


def test_known_channels_drive_the_loop_and_the_transient_is_dropped():
    def exponent(rates):
        known = np.repeat(rates, [1000, 9000])
        return jaxrc.lyapunov_spectrum(Logistic(), [[0.3, 3.0]], 10_000, count=1, known=known)[0]

    assert exponent([3.9, 4.0]) == pytest.approx(np.log(2), abs=2e-3)
    assert exponent([3.2, 2.5]) == pytest.approx(np.log(0.5), abs=2e-3)
    with pytest.warns(UserWarning, match="closed loop of `model` diverged"):
        assert np.isnan(exponent([5.0, 5.0]))


def test_a_linear_loop_has_its_eigenvalues_and_no_exponent_for_its_output():
    exponents = jaxrc.lyapunov_spectrum(MODEL, np.full(2, 6e6), 2000, count=4)
    moduli = np.sort(np.abs(np.linalg.eigvals(A + B @ C)))[::-1]
    np.testing.assert_allclose(exponents, [*np.log(moduli), -np.inf], atol=1e-3)


def test_the_conditional_spectrum_agrees_with_dense_jacobians():
    W, inputs = RNG.normal(size=(3, 3)), 7 + 3 * WHITE
    network = jaxrc.ESN.from_weights(W, B, 0.1, leak=0.6)
    x, frame, logs = np.zeros(3), np.eye(3), []
    for u in WHITE:
        active = np.tanh(W @ x + B @ u + 0.1)
        frame, R = np.linalg.qr((0.4 * np.eye(3) + 0.6 * (1 - active**2)[:, None] * W) @ frame)
        x, logs = 0.4 * x + 0.6 * active, [*logs, np.log(np.abs(np.diag(R)))]
    model = model_of(network, C.T, 7.0, 3.0)
    exponents = jaxrc.conditional_lyapunov_spectrum(model, inputs, count=2, washout=150)
    np.testing.assert_allclose(exponents, np.mean(logs[150:], 0)[:2], atol=1e-6)
    assert jaxrc.conditional_lyapunov_spectrum(Logistic(), np.ones((5, 2)), count=1) == -np.inf


def test_a_delay_line_adds_no_exponents_of_rounding(dtype):
    """Its matrix is nilpotent, and the chain's is block triangular."""
    last = jaxrc.LinearSystem(np.diag([0.2, 0.1]), np.ones((2, 40)), np.eye(2))
    chain = jaxrc.Chain(jaxrc.DelayLine(1, 40), last)
    exponents = jaxrc.conditional_lyapunov_spectrum(chain, WHITE, count=5, washout=100)
    np.testing.assert_allclose(exponents, [*np.log([0.2, 0.1]), *[-np.inf] * 3], atol=1e-4)


def test_directions_that_the_washout_wipes_out_come_back():
    rates = np.repeat([0.0, 2.5], [1, 9999])
    exponent = jaxrc.lyapunov_spectrum(Logistic(), [[0.3, 3.0]], 10_000, count=1, known=rates)
    # A rate of 0 leads to the fixed point 0, where the slope is the rate.
    assert exponent[0] == pytest.approx(np.log(2.5))


def test_states_in_different_units_are_not_wiped_out(float32):
    system = jaxrc.LinearSystem(np.array([[0.9, 1e4], [0, 0.5]]), np.ones((2, 1)), np.eye(2))
    exponents = jaxrc.conditional_lyapunov_spectrum(system, WHITE, count=2)
    np.testing.assert_allclose(exponents, np.log([0.9, 0.5]), atol=1e-4)


def test_the_kaplan_yorke_dimension():
    assert jaxrc.kaplan_yorke_dimension([-14.57, 0.906, 0]) == pytest.approx(2 + 0.906 / 14.57)
    assert jaxrc.kaplan_yorke_dimension([1, -0.5, -np.inf]) == 2
    with pytest.warns(UserWarning, match="dimension is at least 3"):
        assert jaxrc.kaplan_yorke_dimension([1, 0, -0.5]) == 3


def test_input_forgetting_is_the_decay_of_what_the_pasts_left():
    pasts = RNG.normal(size=(3, 4, 1))
    states = sum(np.linalg.matrix_power(A, 3 - t) @ B @ pasts[:, t].T for t in range(4))
    later = np.array([np.linalg.matrix_power(A, t + 1) @ states for t in range(20)])
    curves = jaxrc.input_forgetting(MODEL, 5e6 + 1e6 * WHITE[:20], pasts=5e6 + 1e6 * pasts)
    np.testing.assert_allclose(curves.state, np.ptp(later, axis=2).max(1))
    np.testing.assert_allclose(curves.output, 1e6 * np.ptp(C @ later, axis=2)[:, 0])


def test_a_state_that_inputs_cannot_reach_spoils_state_forgetting_alone():
    system = jaxrc.LinearSystem(np.diag([0.5, 1.0]), np.eye(2, 1), np.eye(1, 2))
    by_state = jaxrc.state_forgetting(system, WHITE[:20], scale=3.0)
    by_input = jaxrc.input_forgetting(system, WHITE[:20])
    assert 5 < by_state.state[-1] <= 6 and 2.5 < by_state.output[0] <= 3
    for curve in map(np.asarray, (by_state.output, *by_input)):
        np.testing.assert_allclose(curve[1:] / curve[:-1], 0.5)


def test_the_echo_state_test_depends_on_the_input():
    weak = jaxrc.echo_state_test(Latch(), 0.1 * WHITE)
    assert not weak.passed and weak.washout == 300 and weak.distances[-1] > 0.9
    # One strong input puts every run on the same side, which is too late in the last tenth.
    for row, passed in ((100, True), (290, False)):
        test = jaxrc.echo_state_test(Latch(), 0.1 * WHITE + 20 * np.eye(300, 1, -row))
        assert (test.passed, test.washout) == (passed, row)


def test_the_effective_rank_is_the_entropy_of_the_singular_values():
    x, states = np.zeros(3), []
    for u in WHITE:
        states.append(x := A @ x + B @ u)
    values = np.linalg.svdvals(states[50:] - np.mean(states[50:], 0))
    shares = values / values.sum()
    rank = jaxrc.effective_rank(MODEL, 5e6 + 1e6 * WHITE, washout=50)
    assert rank == pytest.approx(np.exp(-shares @ np.log(shares)))
    assert jaxrc.effective_rank(MODEL, np.full((300, 1), 5e6), washout=50) == 0
    assert jaxrc.effective_rank(Logistic(), np.eye(2)) == 0
    assert jaxrc.effective_rank(Logistic(), [[0.5, 1], [0.5, 2]], features=True) == 1


FAILED = eqx.tree_at(lambda m: m.status, MODEL, np.int32(jaxrc.Status.SOLVE_FAILED))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxrc.lyapunov_spectrum(MODEL, WHITE, 9, count=5), "only 4 exponents"),
        (lambda: jaxrc.lyapunov_spectrum(LINEAR, WHITE, 9, count=1), "conditional_lyapunov"),
        (lambda: jaxrc.lyapunov_spectrum(FAILED, WHITE, 9, count=1), "failed fit"),
        (lambda: jaxrc.lyapunov_spectrum(MODEL, WHITE, 9, count=1, washout=9), "none of the 9"),
        (lambda: jaxrc.lyapunov_spectrum(MODEL, WHITE, 9, count=1, known=WHITE), "leave it out"),
        (lambda: jaxrc.lyapunov_spectrum(Logistic(), np.eye(2), 9, count=1), r"shape \(9, 1\)"),
        (lambda: jaxrc.kaplan_yorke_dimension(np.eye(2)), "expected a vector"),
        (lambda: jaxrc.state_forgetting(MODEL, WHITE, starts=1), "`starts` must be at least 2"),
        (lambda: jaxrc.echo_state_test(MODEL, WHITE, tolerance=1), "`tolerance` must be in"),
        (lambda: jaxrc.input_forgetting(MODEL, WHITE, pasts=WHITE), "`pasts` has shape"),
        (lambda: jaxrc.input_forgetting(MODEL, np.ones(20)), "All 20 rows"),
        (lambda: jaxrc.effective_rank(jaxrc.VolterraKernel(1), WHITE), "pass the fitted model"),
        (lambda: jaxrc.effective_rank(MODEL, [0, np.nan]), "row 1, channel 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
