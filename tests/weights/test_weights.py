import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxrc
from jaxrc import weights
from jaxrc.operators import Banded, BlockDiagonal, Cycle, Dense, FixedDegree

KEY = jax.random.key(3)
SIZE = 300
OFFSETS = (np.arange(SIZE)[None] - np.arange(SIZE)[:, None] + SIZE // 2) % SIZE - SIZE // 2


def matrix(draw, *sizes, **options):
    return np.asarray(draw(*sizes or [SIZE], key=KEY, **options).as_matrix())


@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (weights.random, FixedDegree),
        (weights.orthogonal, Dense),
        (weights.cycle, Cycle),
        (weights.cycle_with_jumps, FixedDegree),
        (weights.banded, Banded),
        (weights.block_diagonal, BlockDiagonal),
        (weights.small_world, FixedDegree),
        (weights.diagonals, FixedDegree),
    ],
)
def test_each_has_its_radius_and_its_fast_form_in_both_precisions(draw, kind):
    A = draw(SIZE, key=KEY, spectral_radius=0.7)
    assert type(A) is kind
    assert np.abs(np.linalg.eigvals(A.as_matrix())).max() == pytest.approx(0.7, rel=0.01)
    with jax.enable_x64(False):
        single = jax.tree.leaves(draw(SIZE, key=KEY, spectral_radius=0.7))
    assert single[-1].dtype == np.float32
    for a, b in zip(single, jax.tree.leaves(A), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5)


@pytest.mark.parametrize("count", [1, 7, 10_000])
def test_diagonals_are_whole_and_distinct(count):
    rows, columns = np.nonzero(matrix(weights.diagonals, count=count))
    filled = np.bincount((columns - rows) % SIZE)
    assert filled[filled > 0].tolist() == [SIZE] * min(count, SIZE)


@pytest.mark.parametrize("kind", ["banded", "wide band", "blocks"])
def test_products_match_a_matrix_built_entry_by_entry(kind, dtype):
    rng = np.random.default_rng(0)
    if kind == "blocks":
        blocks = rng.normal(size=(3, 2, 5))
        operator, m = BlockDiagonal(blocks), linalg.block_diag(*blocks)
    else:
        diagonals, m = rng.normal(size=(5 if kind == "banded" else 35, 20)), np.zeros((20, 20))
        for k, i in np.ndindex(diagonals.shape):
            if 0 <= (j := i + k - len(diagonals) // 2) < 20:
                m[i, j] = diagonals[k, i]
        operator = Banded(diagonals)
    x, y = (rng.normal(size=(size, 4)).astype(dtype) for size in m.shape[::-1])

    @jax.jit
    def products(op):
        return op.as_matrix(), op.mv(x), op.mv(x[:, 0]), op.transpose().mv(y)

    for got, want in zip(products(operator), [m, m @ x, m @ x[:, 0], m.T @ y], strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=200 * np.finfo(dtype).eps)


def test_distributions():
    def draw(name):
        return matrix(weights.dense_input, SIZE, 3, scale=1, distribution=name).ravel()

    assert stats.kstest(draw("normal"), "norm").pvalue > 0.01
    assert stats.kstest(draw("uniform"), "uniform", (-1, 2)).pvalue > 0.01
    assert set(draw("bernoulli")) == {-1, 1} and abs(draw("bernoulli").mean()) < 0.1
    assert len(np.unique(matrix(weights.random, distribution="bernoulli"))) == 3


def test_patterns():
    Q = matrix(weights.orthogonal, spectral_radius=1)
    np.testing.assert_allclose(Q @ Q.T, np.eye(SIZE), atol=1e-13)
    # Plain QR leaves most of the diagonal negative, and the trace is standard normal without that.
    assert abs(np.trace(Q)) < 4
    np.testing.assert_array_equal(matrix(weights.cycle), 0.9 * (OFFSETS == -1))
    rows, columns = np.indices((SIZE, SIZE))
    np.testing.assert_array_equal(matrix(weights.banded) != 0, abs(rows - columns) <= 5)
    np.testing.assert_array_equal(matrix(weights.block_diagonal) != 0, rows // 10 == columns // 10)


@pytest.mark.parametrize(("size", "hubs"), [(9, [0, 3, 6, 0]), (11, [0, 3, 6, 9])])
def test_jumps_join_every_third_neuron(size, hubs):
    expected = np.roll(np.eye(size), 1, 0)
    expected[hubs[:-1], hubs[1:]] = expected[hubs[1:], hubs[:-1]] = 0.25
    expected *= 0.9 / np.abs(np.linalg.eigvals(expected)).max()
    got = matrix(weights.cycle_with_jumps, size, jump=3, jump_weight=0.25)
    np.testing.assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("rewiring", [0.0, 0.3, 1.0])
def test_a_small_world_moves_its_share_of_links(rewiring):
    linked = matrix(weights.small_world, rewiring=rewiring) != 0
    assert (linked.sum(1) == 10).all() and not linked.diagonal().any()
    assert np.mean(abs(OFFSETS[linked]) > 5) == pytest.approx(rewiring, abs=0.03)


def test_input_patterns_and_scales():
    options = dict(scale=[1, 2, 3], distribution="bernoulli")
    block = abs(matrix(weights.block_input, 7, 3, **options))
    np.testing.assert_array_equal(block, np.diag([1, 2, 3])[[0, 0, 0, 1, 1, 2, 2]])
    sparse = abs(matrix(weights.sparse_input, SIZE, 3, degree=2, fraction=0.6, **options))
    assert set(np.count_nonzero(sparse, 1)) == {0, 2} and list(sparse.max(0)) == [1, 2, 3]
    np.testing.assert_allclose(np.mean(sparse > 0, 0), 0.4, atol=0.08)
    scaled, plain = (jaxrc.ESN(2, 8, key=KEY, input_scale=s) for s in ([0, 3], 1))
    np.testing.assert_allclose(scaled.B, plain.B * np.array([[0, 3]]))


def test_a_network_runs_on_the_weights_that_it_is_given():
    options = dict(weights=weights.cycle, input_weights=weights.block_input)
    network = jaxrc.ESN(2, 8, key=KEY, spectral_radius=0.6, input_scale=[1, 0], **options)
    assert type(network.A) is Cycle and type(network.B) is FixedDegree
    inputs, x = np.random.default_rng(0).normal(size=(6, 2)), np.zeros(8)
    B = np.asarray(network.B.as_matrix())
    assert B[:4, 0].all() and np.count_nonzero(B) == 4
    for u in inputs:
        x = np.tanh(0.6 * np.roll(x, 1) + B @ u + network.bias)
    np.testing.assert_allclose(network(inputs)[-1], x, atol=1e-14)


def test_bad_traced_probabilities_give_nan():
    drawn = jax.jit(
        lambda p: (
            weights.small_world(SIZE, key=KEY, rewiring=p).values,
            weights.sparse_input(7, 3, key=KEY, fraction=p).values,
        )
    )(1.5)
    assert all(np.isnan(values).all() for values in drawn)


def test_weights_without_an_eigenvalue_are_refused():
    draw = functools.partial(weights.random, 2, distribution="bernoulli")
    with pytest.raises(ValueError, match="Every eigenvalue"):
        for seed in range(50):
            draw(key=jax.random.key(seed))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(weights=np.eye(8)), TypeError, "`weights` must be a function"),
        (dict(weights=weights.cycle, degree=3), ValueError, "`weights` decides the links"),
        (dict(weights=lambda *_, **__: jnp.eye(3)), ValueError, r"\(3, 3\), expected \(8, 8\)"),
        (dict(weights=weights.block_diagonal), ValueError, "a divisor of `size`, 8"),
        (dict(weights=weights.small_world), ValueError, "under half of `size`"),
        (dict(weights=weights.cycle_with_jumps), ValueError, "`jump` is 5"),
        (dict(weights=functools.partial(weights.banded, distribution="x")), ValueError, "'normal'"),
        (dict(input_scale=[1, 2, 3]), ValueError, r"expected one number or \(2,\)"),
        (dict(input_scale=[1, -2]), ValueError, "not negative"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        jaxrc.ESN(2, 8, key=KEY, **options)
