import jax
import numpy as np
import pytest

from jaxrc import ES2N
from jaxrc.analysis._contraction import contraction
from jaxrc.operators import Cycle, Diagonal

KEY = jax.random.key(0)


def test_reservoirpy_weights_give_reservoirpy_states():
    nodes = pytest.importorskip("reservoirpy.nodes", reason="ReservoirPy is not installed")
    inputs = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    peer = nodes.ES2N(20, proximity=0.1, bias=0.2, input_connectivity=1.0, seed=0)
    expected = peer.run(inputs)
    network = ES2N.from_weights(peer.W, peer.Win, peer.bias, peer.O, proximity=0.1)
    np.testing.assert_allclose(network(inputs), expected, rtol=0, atol=1e-12)


def test_the_jacobian_has_its_eigenvalues_in_a_ring():
    @jax.jit
    def measure():
        network = ES2N(1, 20, key=KEY, proximity=0.1, spectral_radius=0.3)
        jacobian = jax.jacfwd(lambda x: network.step(x, np.ones(1))[0])(np.full(20, 0.1))
        return jacobian, network.network.A.as_matrix(), contraction(network)

    jacobian, A, bound = map(np.asarray, measure())
    moduli, width = np.abs(np.linalg.eigvals(jacobian)), 0.1 * np.linalg.norm(A, 2)
    assert 0.9 - width <= moduli.min() <= moduli.max() <= np.linalg.norm(jacobian, 2) <= bound < 1
    assert bound == pytest.approx(0.9 + width)


def test_a_large_network_gets_its_bound_without_a_dense_matrix():
    ones = np.ones(200_000)
    weights = Diagonal(np.linspace(-2, 1, len(ones))), ones[:, None], 0, Cycle(ones)
    network = ES2N.from_weights(*weights, proximity=0.1, activation=jax.nn.sigmoid)
    assert contraction(network) == pytest.approx(0.9 + 0.1 * 2 / 4)


def test_a_rotation_that_is_not_orthogonal_is_warned_of():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0]
    weights = np.eye(20), np.ones((20, 1)), 0
    ES2N.from_weights(*weights, turn.round(4), proximity=0.1)
    for rotation in (0.9 * turn, np.triu(turn), Cycle(np.full(20, 1.1))):
        with pytest.warns(UserWarning, match="`rotation` is not orthogonal"):
            ES2N.from_weights(*weights, rotation, proximity=0.1)
    with pytest.warns(UserWarning, match="`rotation` is not orthogonal"):
        ES2N(1, 20, key=KEY, rotation=lambda size, **_: 2 * turn)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"`proximity` must be in \(0, 1\]"):
        ES2N(1, 20, key=KEY, proximity=0)
    with pytest.raises(TypeError, match="takes no `leak`"):
        ES2N(1, 20, key=KEY, leak=0.5)
    with pytest.raises(TypeError, match="`rotation` must be a function"):
        ES2N(1, 20, key=KEY, rotation=Cycle(np.ones(20)))
    with pytest.raises(ValueError, match=r"`rotation` has shape \(3, 3\), expected \(2, 2\)"):
        ES2N.from_weights(np.eye(2), np.eye(2), 0, np.eye(3), proximity=0.1)
