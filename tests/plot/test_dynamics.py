import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import plot
from jaxrc.analysis._forgetting import EchoStateTest, Forgetting
from tests.export.models import Draw, U
from tests.oracles import esn_states
from tests.plot.drawn import assert_points, labelled, legend

DECAY = 0.5 ** np.arange(4)


def assert_eigenvalues(line, expected):
    """As the roots of one polynomial, which spares sorting them."""
    np.testing.assert_allclose(np.poly(line.get_xydata() @ [1, 1j]), np.poly(expected), atol=1e-12)


def test_memory_starts_at_lag_0(ax):
    assert_points(plot.memory_curve(jnp.asarray(DECAY), ax=ax).lines[0], range(4), DECAY)
    with pytest.raises(TypeError, match=r"is a ESN.*jaxrc.memory_curve\(system, lags\)"):
        plot.memory_curve(Draw().network())


def test_outputs_get_a_curve_if_they_are_not_the_state(ax):
    plot.forgetting_curve(Forgetting(DECAY, DECAY), label="bare", ax=ax)
    plot.forgetting_curve(Forgetting(DECAY, 3 * DECAY), label="fit", ax=ax)
    assert legend(ax) == ["bare", "fit, state", "fit, output"]
    assert_points(labelled(ax, "fit, state"), range(4), DECAY)
    assert_points(labelled(ax, "fit, output"), range(4), 3 * DECAY)
    assert ax.get_yscale() == "log"


def test_a_test_shows_its_washout_or_where_runs_diverged(ax):
    plot.forgetting_curve(EchoStateTest(True, 2, DECAY), ax=ax)
    plot.forgetting_curve(EchoStateTest(False, 4, np.array([1, 9, 99, np.inf])), ax=ax)
    assert legend(ax) == ["washout of 2", "diverged"]
    assert [labelled(ax, name).get_xdata()[0] for name in legend(ax)] == [2, 3]


def test_a_ring_has_the_roots_of_unity(ax):
    points, circle = plot.eigenvalues(jaxrc.operators.Cycle(np.full(5, 0.8)), ax=ax).lines
    assert_eigenvalues(points, 0.8 * np.exp(2j * np.pi * np.arange(5) / 5))
    np.testing.assert_allclose(np.hypot(*circle.get_data()), 1)
    assert ax.get_aspect() == 1


def test_a_system_gives_its_matrix_or_the_derivative_of_its_last_step(ax):
    draw = Draw()
    network, linear = draw.network(), draw.linear(3, "current")
    A, B, bias = map(np.asarray, (network.A.matrix, network.B, network.bias))
    assert_eigenvalues(plot.eigenvalues(draw.model(network), ax=ax).lines[-2], A)
    assert_eigenvalues(plot.eigenvalues(linear, ax=ax).lines[-2], np.asarray(linear.A))
    slope = np.cosh(A @ esn_states(network, U)[-2] + B @ U[-1] + bias) ** -2
    expected = 0.3 * np.eye(5) + 0.7 * slope[:, None] * A
    assert_eigenvalues(plot.eigenvalues(network, U, ax=ax).lines[-2], expected)


def test_what_has_no_eigenvalues():
    # Its A is square, but acts on states and gives neurons.
    with pytest.raises(TypeError, match=r"is a reduced ESN.*pass `inputs`"):
        plot.eigenvalues(Draw().reduced(3, 3))
    with pytest.raises(ValueError, match=r"shape \(2, 3\), expected a square"):
        plot.eigenvalues(np.ones((2, 3)))
    with pytest.raises(ValueError, match="NaN"):
        plot.eigenvalues([[np.nan]])
