import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import jaxrc
from jaxrc.linalg._build import as_operator
from jaxrc.operators import Dense, FixedDegree


def sparse_pair(rows, columns, degree, seed=0):
    """An operator with repeated links, and its matrix built entry by entry."""
    rng = np.random.default_rng(seed)
    indices, values = rng.integers(0, columns, (degree, rows)), rng.normal(size=(degree, rows))
    matrix = np.zeros((rows, columns))
    for k, i in np.ndindex(degree, rows):
        matrix[i, indices[k, i]] += values[k, i]
    return FixedDegree(jnp.asarray(indices), jnp.asarray(values), columns), matrix


@pytest.mark.parametrize("kind", ["dense", "narrow", "sparse", "many links"])
def test_products_match_the_matrix_under_every_transformation(kind, dtype):
    operator, matrix = sparse_pair(7, 3 if kind == "narrow" else 9, 37 if "many" in kind else 3)
    if kind in ("dense", "narrow"):
        operator = Dense(jnp.asarray(matrix))
    close = dict(rtol=0, atol=200 * np.finfo(dtype).eps)
    for op, m in [(operator, matrix), (operator.transpose(), matrix.T)]:
        x = np.random.default_rng(1).normal(size=(m.shape[1], 4)).astype(dtype)
        assert op.shape == m.shape and op.dtype == dtype

        @jax.jit
        def products(op, x):
            pulled = jax.grad(lambda v: op.mv(v).sum())(x[:, 0])
            return op.as_matrix(), op.mv(x), jax.vmap(lambda v: op.mv(v), 1, 1)(x), pulled

        for got, want in zip(products(op, x), [m, m @ x, m @ x, m.sum(0)], strict=True):
            np.testing.assert_allclose(got, want, **close)


def test_sparse_derivatives_in_the_vector_and_the_values_match_the_matrix(dtype):
    operator, matrix = sparse_pair(7, 9, 3)
    rng = np.random.default_rng(1)
    x, dx, w = (rng.normal(size=size).astype(dtype) for size in (9, 9, 7))

    def product(values, x):
        return FixedDegree(operator.indices, values, 9).mv(x)

    @jax.jit
    def derivatives(values, x):
        pushed = jax.jvp(product, (values, x), (values, dx))[1]
        return pushed, *jax.vjp(product, values, x)[1](w)

    expected = matrix @ (x + dx), w[None] * x[np.asarray(operator.indices)], w @ matrix
    for got, want in zip(derivatives(operator.values, x), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=200 * np.finfo(dtype).eps)


@given(st.integers(0, 999), st.sampled_from([0.0, 0.02, 0.5]), st.sampled_from(["csr", "coo"]))
def test_scipy_matrices_convert_exactly(seed, density, layout):
    matrix = scipy.sparse.random(60, 60, density, layout, random_state=seed)
    operator = as_operator("A", matrix, np.dtype(float))
    assert isinstance(operator, Dense if density == 0.5 else FixedDegree)
    np.testing.assert_array_equal(operator.as_matrix(), matrix.toarray())


@pytest.mark.parametrize(
    "size, degree, kind, error",
    [
        (1, 10, Dense, 1e-5),
        (40, 10, Dense, 1e-5),
        (200, 10, FixedDegree, 1e-5),
        (300, 1, FixedDegree, 1e-2),
        (300, 3, FixedDegree, 1e-2),
        (400, 10, FixedDegree, 1e-2),
        (300, 300, Dense, 1e-2),
    ],
)
def test_random_operators_have_their_radius_and_degree(size, degree, kind, error, float32):
    for seed in range(4):
        A = jaxrc.ESN(1, size, key=jax.random.key(seed), spectral_radius=0.7, degree=degree).A
        matrix = np.asarray(A.as_matrix(), float)
        assert isinstance(A, kind)
        assert abs(np.linalg.eigvals(matrix)).max() == pytest.approx(0.7, rel=error)
        assert (np.count_nonzero(matrix, axis=1) == min(degree, size)).all()


def test_small_radius_is_exact_in_float64():
    A = jaxrc.ESN(1, 40, key=None, spectral_radius=0.7).A
    assert abs(np.linalg.eigvals(A.as_matrix())).max() == pytest.approx(0.7, rel=1e-12)


def test_bad_operands_and_indices_are_refused():
    with pytest.raises(ValueError, match=r"`x` has shape \(5,\), expected \(9,\)"):
        sparse_pair(7, 9, 3)[0].mv(jnp.ones(5))
    with pytest.raises(ValueError, match="spans 0 to 4, expected 0 to 3"):
        FixedDegree(jnp.array([[0, 4]]), jnp.ones((1, 2)), 4)
