"""A sparse product's transpose through tables, against the dense matrix."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.linalg import FixedDegree, with_transposed_links
from tests.lowering import choices_of, traced_faults

RANDOM = np.random.default_rng(0)


def product(indices, values, x):
    with choices_of("cuda"):
        return with_transposed_links(FixedDegree(indices, values, len(x))).mv(x)


def transposed(indices, values, y, columns):
    x = jnp.zeros((columns, *y.shape[1:]), y.dtype)
    return jax.vjp(lambda x: product(indices, values, x), x)[1](y)[0]


def links(kind, degree, rows, columns):
    """Even columns, a few hubs of every size, or one column that holds all links."""
    if kind == "hubs":
        return np.minimum(RANDOM.zipf(1.3, (degree, rows)), columns).astype(np.int32) - 1
    return RANDOM.integers(columns - 1 if kind == "one" else 0, columns, (degree, rows), np.int32)


@pytest.mark.parametrize("shape", [(1, 3, 5), (3, 11, 7), (10, 300, 300), (5, 2500, 900)])
def test_the_transpose_holds_every_link(shape, dtype):
    _, rows, columns = shape
    values, y = (RANDOM.integers(-9, 9, size).astype(dtype) for size in [shape[:2], (rows, 2)])
    for kind in "even", "hubs", "one":
        indices, dense = links(kind, *shape), np.zeros((rows, columns))
        np.add.at(dense, (np.arange(rows)[None], indices), values)
        found = jax.jit(transposed, static_argnums=3)(indices, values, y, columns)
        np.testing.assert_array_equal(found, dense.T @ y)


def test_infinity_reaches_only_the_columns_of_its_row():
    indices, y = links("even", 2, 40, 40), np.where(np.arange(40) == 0, np.inf, 1)
    found = jax.jit(transposed, static_argnums=3)(indices, np.ones((2, 40)), y, 40)
    assert set(np.flatnonzero(~np.isfinite(found))) == set(indices[:, 0])


def test_it_transforms_as_a_dense_product_does():
    indices = jnp.stack([links(kind, 3, 20, 20) for kind in ("hubs", "even")])
    values, x = RANDOM.normal(size=(3, 20)), RANDOM.normal(size=(2, 20))

    def results(multiply):
        def loss(indices, values, x):
            return jnp.sum(jnp.sin(multiply(indices, values, jnp.tanh(x))))

        members = jax.grad(lambda *a: jax.vmap(loss, (0, None, 0))(indices, *a).sum(), (0, 1))
        hessians = jax.vmap(jax.hessian(loss, 2), (0, None, 0))
        return members(values, x), hessians(indices, values, x)

    dense = jax.jit(lambda: results(lambda i, v, x: FixedDegree(i, v, 20).as_matrix() @ x))()
    assert eqx.tree_equal(jax.jit(lambda: results(product))(), dense, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("batch", [False, True])
def test_a_networks_gradient_has_no_scatter_and_is_the_cpus(batch):
    esn, inputs = jaxrc.ESN(1, 64, key=None), RANDOM.normal(size=(3, 12, 1))

    @eqx.filter_jit
    @eqx.filter_grad
    def gradient(esn):
        return jnp.sum((jax.vmap(esn)(inputs) if batch else esn(inputs[0])) ** 2)

    assert traced_faults(gradient, esn) == []
    with choices_of("cuda"):
        ours = gradient(esn)
    with choices_of("cpu"):
        assert eqx.tree_equal(ours, gradient(esn), rtol=1e-12, atol=1e-12)
