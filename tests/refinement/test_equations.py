"""The Gauss-Newton equations, against finite differences of a NumPy loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrc.core import Dataset
from jaxrc.refinement import Objective, random_network
from jaxrc.refinement._normal_equations import normal_equations
from tests.kernels.paths import using


def outputs_by_loop(network, z, inputs, feedback=None, forced=None):
    rows = []
    for t, u in enumerate(inputs):
        u = u + feedback @ rows[-1] if forced and t >= forced else u
        features = np.concatenate([z, u, [1]])
        z = network.core @ features + network.outer @ np.tanh(network.inner @ features)
        rows.append(network.readout @ np.append(z, 1))
    return np.array(rows)


@pytest.mark.parametrize("kind", ["open", "free", "closed"])
@pytest.mark.parametrize("scan", [False, True])
def test_the_equations_are_those_of_the_jacobian(kind, scan, monkeypatch):
    monkeypatch.setattr("jaxrc.refinement._normal_equations._CHUNK_NUMBERS", 1)
    random = np.random.default_rng(0)
    network = random_network(3, 3, 9, 2, jnp.tanh, random)
    network = network._replace(readout=0.3 * random.normal(size=(2, 4)), outer=3 * network.outer)
    inputs, targets = random.normal(size=(50, 3)), random.normal(size=(50, 2))
    used, held = np.arange(50) % 7 > 0, np.arange(50) % 10 == 3
    used &= (np.arange(50) % 25 >= 9) | (kind != "closed")
    data = Dataset(inputs, targets, used, np.arange(50) % 25)
    objective = Objective.of(targets).with_series(data, held, kind == "free")
    loop = (np.eye(3, 2), 9) if kind == "closed" else (None, None)
    (windows,) = objective.windows
    objective = objective._replace(windows=[windows._replace(forced=loop[1])], feedback=loop[0])
    starts, learning, weights = random.normal(size=(2, 3)), network.learning(), np.array([1, 2.0])

    def residuals(parameters):
        table = network.table()
        table[learning] = parameters[:-6]
        pairs = zip(parameters[-6:].reshape(2, 3), windows.inputs, strict=True)
        y = np.array([outputs_by_loop(network.with_table(table), *pair, *loop) for pair in pairs])
        return (weights**0.5 * (y - windows.targets)).reshape(50, 2)[used & ~held].ravel()

    at = np.append(network.table()[learning], starts)
    J = np.column_stack([residuals(at + h) - residuals(at - h) for h in 1e-6 * np.eye(len(at))])
    J, prior = J / 2e-6, np.r_[np.zeros(len(at) - 6), np.full(6, 0.5)]
    matrix, gradient = J.T @ J + np.diag(prior), J.T @ residuals(at) + prior * at
    with using(None) if scan else jax.enable_x64(False):
        errors = objective.errors(network, [starts])
        found = normal_equations(
            objective, network, learning, [starts], errors, weights, 0.5, random
        )
    assert weights @ errors.fitted * np.sum(used & ~held) == pytest.approx(
        np.sum(residuals(at) ** 2)
    )
    along = -np.linalg.solve(matrix[-6:, -6:], matrix[-6:, :-6]) * (kind == "free")
    expected = matrix[:-6, :-6] + matrix[:-6, -6:] @ along, gradient[:-6] + gradient[-6:] @ along
    for own, wanted in zip(found[:2], expected, strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-5 * np.abs(wanted).max())
    if kind == "free":
        np.testing.assert_allclose(found.shooting[0].along.reshape(6, -1), along, atol=1e-4)


def test_a_sketch_of_a_long_run_keeps_the_gradient_and_nearly_the_matrix(monkeypatch):
    random = np.random.default_rng(0)
    network = random_network(2, 1, 2, 1, jnp.tanh, random)._replace(readout=np.ones((1, 3)))
    inputs, targets = random.normal(size=(2, 9000, 1))
    data = Dataset(inputs, targets, np.ones(9000))
    objective = Objective.of(targets).with_series(data, np.zeros(9000, bool))
    starts = objective.starts(network)
    given = network.learning(), starts, objective.errors(network, starts), np.ones(1), 1.0, random
    monkeypatch.setattr("jaxrc.refinement._normal_equations._CHUNK_NUMBERS", 1)
    sketched = normal_equations(objective, network, *given)
    monkeypatch.setattr("jaxrc.refinement._normal_equations._FEWEST_ROWS", 10_000)
    exact = normal_equations(objective, network, *given)
    np.testing.assert_allclose(sketched.gradient, exact.gradient, rtol=1e-4, atol=1e-2)
    assert 0 < np.linalg.norm(sketched.matrix - exact.matrix) < 0.1 * np.linalg.norm(exact.matrix)
