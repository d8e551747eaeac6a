from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.signal
import scipy.sparse

import jaxrc
from jaxrc import LinearSystem
from tests import planted
from tests.lowering import choices_of


def test_gramians_and_values_agree_with_their_sums(dtype):
    A, B, C = planted.dense(np.random.default_rng(0), 12, 2, 2)
    system, error = LinearSystem(A, B, C), 300 * np.finfo(dtype).eps
    P, Q = np.zeros((2, 12, 12), np.longdouble)
    for _ in range(400):
        P, Q = A @ P @ A.T + B @ B.T, A.T @ Q @ A + C.T @ C
    for found, expected in zip(jaxrc.gramians(system), (P, Q), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=error * np.abs(expected).max())
    values = planted.hankel_values(A, B, C)
    np.testing.assert_allclose(jaxrc.hankel_singular_values(system), values, atol=error * values[0])


@pytest.mark.parametrize("name", ["building", "CDplayer", "iss", "beam"])
def test_published_values_and_the_bound(name):
    """Chahlaoui and Van Dooren's benchmark models."""
    path = Path(__file__).parents[3] / f"shared/data/slicot/{name}.mat"
    if not path.exists():
        pytest.skip("the SLICOT models are not in ../shared/data")
    data = scipy.io.loadmat(path)
    system = LinearSystem.from_continuous(data["A"], data["B"], data["C"])
    published = data["hsv"].ravel()
    large = published > 1e-6 * published[0]
    reduction = jaxrc.balanced_truncation(system, 10)
    np.testing.assert_allclose(reduction.singular_values[large], published[large], rtol=1e-7)

    poles = np.abs(np.angle(np.linalg.eigvals(system.A)))
    frequencies = np.r_[poles, np.linspace(0, np.pi, 500)]
    full, small = (
        planted.gains(*map(np.asarray, (s.A, s.B, s.C)), frequencies)
        for s in (system, reduction.model)
    )
    assert 0 < np.linalg.norm(full - small, 2, axis=(1, 2)).max() <= reduction.bound


def test_the_echo_state_property_is_a_radius_below_one():
    A, B, C = planted.dense(np.random.default_rng(0), 12, 2, 2, radius=1)
    build = jax.vmap(lambda radius: LinearSystem(radius * A, B, C))
    radii = np.array([0, 0.5, 0.999999, 1, 1.1])
    systems = build(radii)
    np.testing.assert_allclose(jax.vmap(jaxrc.spectral_radius)(systems), radii, rtol=1e-12)
    assert jax.vmap(jaxrc.has_echo_state_property)(systems).tolist() == [True] * 3 + [False] * 2


def test_the_companion_form_of_a_filter_is_right_or_flagged():
    """Squaring this matrix loses every digit. Second-order sections give the true response."""
    system = LinearSystem(*scipy.signal.tf2ss(*scipy.signal.butter(6, 0.02)), reads="previous")
    response = scipy.signal.sosfilt(scipy.signal.butter(6, 0.02, output="sos"), np.eye(1, 1500)[0])
    poles = scipy.signal.butter(6, 0.02, output="zpk")[1]
    assert jaxrc.spectral_radius(system) == pytest.approx(np.abs(poles).max(), rel=1e-7)
    values = np.linalg.svdvals(scipy.linalg.hankel(response[1:]))[:6]
    np.testing.assert_allclose(jaxrc.hankel_singular_values(system), values, atol=1e-6)
    traced = jax.jit(lambda s: jaxrc.balanced_truncation(s, 2))(system)
    assert traced.status == jaxrc.Status.ILL_CONDITIONED and np.isnan(traced.singular_values).all()


def test_an_accelerator_tells_a_bad_basis_from_instability_without_eigenvalues(on_cpu):
    A, B, C, D = scipy.signal.tf2ss(*scipy.signal.butter(6, 0.02))
    plain = planted.dense(np.random.default_rng(0), 6, 1, 1, radius=1)[0]

    def status(A):
        return jaxrc.balanced_truncation(LinearSystem(A, B, C, D, reads="previous"), 2).status

    with choices_of("cuda"):
        found = jax.jit(jax.vmap(status))(np.stack([A, 0.9 * plain, 1.01 * plain, np.eye(6)]))
    names = [jaxrc.Status(code).name for code in found.tolist()]
    assert names == ["ILL_CONDITIONED", "SUCCESS", "UNSTABLE", "UNSTABLE"]


def test_an_estimated_radius_near_one_gets_a_warning():
    A = scipy.sparse.diags_array(np.r_[1.001, np.linspace(0, 0.999, 2999)])
    with pytest.warns(UserWarning, match="too near 1 to tell"):
        jaxrc.has_echo_state_property(LinearSystem(A, np.eye(3000, 1), np.eye(1, 3000)))


def test_a_slow_state_affine_gramian_equals_its_closed_form():
    system = jaxrc.StateAffine.from_weights([[[0.0]], [[0.99]]], [[0.0], [1.0]])
    np.testing.assert_allclose(np.ravel(jaxrc.gramians(system)), 1 / (1 - 0.99**2), rtol=1e-12)


def test_is_canonical():
    rng = np.random.default_rng(0)
    assert jaxrc.is_canonical(LinearSystem(*planted.minimal(rng, 12, 2, 2)))
    assert not jaxrc.is_canonical(
        LinearSystem(*planted.kalman(rng, planted.minimal(rng, 11, 2, 2), 12))
    )


def test_other_systems_are_refused():
    with pytest.raises(TypeError, match=r"must be a LinearSystem or StateAffine.*but is ESN"):
        jaxrc.hankel_singular_values(jaxrc.ESN(1, 5, key=None))
