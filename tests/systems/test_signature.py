import itertools

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import SigSAS
from jaxrc.core import traits
from jaxrc.families._signature import draw_map

KEY = jax.random.key(0)
INPUTS = np.random.default_rng(0).uniform(-2, 2, (30, 2))


def test_the_state_holds_every_product_of_monomials():
    def rows(lag):
        a, b = np.vstack([np.zeros((lag, 2)), INPUTS])[:30].T / 2
        return [a**0, a, b, a * a, a * b, b * b]

    expected = [
        0.7 ** (2 if i else 1 if j else 0) * rows(2)[i] * rows(1)[j] * rows(0)[k]
        for i, j, k in itertools.product(range(6), repeat=3)
    ]
    system = SigSAS(2, 3, decay=0.7, input_bound=2)
    outputs = jax.jit(lambda s: (s(INPUTS), s.as_state_affine()(INPUTS)))(system)
    np.testing.assert_allclose(outputs, [np.transpose(expected)] * 2, rtol=0, atol=1e-15)


def test_the_projection_is_that_of_the_exact_system_and_contracts():
    @jax.jit
    def build():
        small = SigSAS.projected(1, 5, key=KEY, delays=3, contraction=0.8, input_bound=2)
        exact = SigSAS(1, 3, decay=0.5, input_bound=2).as_state_affine()
        return small, exact, draw_map(KEY, 5, 27, "float64"), traits(small).contraction()

    small, exact, S, bound = jax.tree.map(np.asarray, build())
    expected = S @ exact.A @ S.T
    np.testing.assert_allclose(small.A, expected * small.A[0, 0, 0] / expected[0, 0, 0])
    np.testing.assert_allclose(small.b, 2 * exact.b @ S.T)
    np.testing.assert_allclose(small.x0, small.A[0] @ small.x0 + small.b[0])
    steps = np.tensordot(np.linspace(-2, 2, 41)[:, None] ** np.arange(3), small.A, 1)
    assert 0.4 < np.linalg.norm(steps, 2, axis=(1, 2)).max() <= bound == pytest.approx(0.8)
    assert type(small) is jaxrc.StateAffine


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"`decay` must be in \(0, 1\)"):
        SigSAS(1, 3, decay=1)
    with pytest.raises(ValueError, match=r"3\^1000 products"):
        SigSAS.projected(1, 50, key=KEY, delays=1000)
    with pytest.raises(ValueError, match="dense matrices"):
        jaxrc.canonicalize(SigSAS(1, 14))
    with pytest.warns(UserWarning, match="beyond its `input_bound`"):
        SigSAS(1, 1, degree=1)([1.5])
