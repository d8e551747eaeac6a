"""Under an accelerator's choices, readouts are as accurate as the CPU's, from fewer calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.readouts import RegularizationPath
from jaxrc.readouts._orthonormal import orthonormal
from jaxrc.readouts._rows import sample_rows
from tests.lowering import choices_of, lower
from tests.oracles import central_difference, ridge
from tests.readouts.rows import predict, problem, solve, with_gaps


def test_a_long_chunk_is_summed_in_short_runs_without_a_loop(float32):
    x, y = (a.astype("f4") for a in problem(40_003, 40, weakest=1e-3))
    given, repeated = with_gaps(x, y)
    weights, intercept = ridge(*repeated, 1e-4)
    with choices_of("cuda"):
        readout, status = solve(jaxrc.Ridge(1e-4), *given)
    assert status == 0
    np.testing.assert_allclose(predict(readout, x), x @ weights + intercept, atol=1e-5)
    text = lower("cuda", solve, jaxrc.Ridge(1e-4), x, y)
    assert "(tensor<40x40x1001xf32>, tensor<40x40x1001xf32>) -> tensor<40x40x40xf32>" in text


def test_sums_keep_the_panels_that_they_began_with():
    (x, y), estimator = problem(60, 400), jaxrc.Ridge(0.1)
    rows = jnp.asarray(x), jnp.asarray(y), jnp.ones(60), jnp.arange(60)
    with choices_of("cuda"):
        carry = estimator.init(400, 2, dtype=x.dtype, key=jax.random.key(0))
    assert len(carry.gram) < len(estimator.init(400, 2, dtype=x.dtype, key=jax.random.key(0)).gram)
    readout, _ = jax.jit(lambda c: estimator.finish(estimator.update(c, *rows)))(carry)
    np.testing.assert_allclose(readout.weights, ridge(x, y, 0.1)[0], atol=1e-9)


@pytest.mark.parametrize("used", [[], [999], range(3, 1000, 50), range(0, 1000, 4), range(1000)])
def test_a_sample_is_spread_over_the_rows_that_have_weight(used):
    rows = jnp.arange(1000.0)[None]
    with choices_of("cuda"):
        x, _, found = jax.jit(sample_rows, static_argnums=3)(rows, rows, np.isin(rows[0], used), 50)
    taken = np.asarray(x[0])[np.asarray(found) > 0]
    assert len(set(taken)) == min(len(used), 50) and set(taken) <= set(used)
    if len(used) > 50:
        assert np.array_equal(taken // 20, np.arange(50)) and len(set(taken % 20)) >= 5


def hard_matrices(rows, columns):
    rng = np.random.default_rng(0)
    a, turn = rng.normal(size=(rows, columns)), np.linalg.qr(rng.normal(size=(columns,) * 2))[0]
    graded = [a * np.geomspace(1, weakest, columns) @ turn for weakest in (1e-3, 1e-7, 1e-30)]
    few = np.where(np.arange(rows)[:, None] < 3, a, 0)
    twice = a[:, np.arange(columns) // 2]
    return np.stack([a, *graded, few, twice, 1 + 0 * a, 0 * a, 1e30 * a, 1e-30 * a, 1 + 1e-6 * a])


@pytest.mark.parametrize("shape", [(1, 1), (32, 32), (500, 64)])
def test_a_batch_of_bases_is_orthonormal_and_nested_at_any_rank(shape, dtype):
    matrices, eps = hard_matrices(*shape).astype(dtype), np.finfo(dtype).eps
    with choices_of("cuda"):
        bases = np.asarray(
            jax.jit(jax.vmap(orthonormal))(np.append(matrices, [np.nan * matrices[0]], 0)), float
        )
    assert np.isnan(bases[-1]).all()
    for a, q in zip(matrices.astype(float), bases, strict=False):
        np.testing.assert_allclose(q.T @ q, np.eye(shape[1]), atol=16 * eps)
        missed = np.linalg.norm(a - q @ np.triu(q.T @ a), axis=0)
        assert np.all(missed <= 32 * eps * np.linalg.norm(a, axis=0))


def test_a_batch_of_bases_has_the_derivative_of_each():
    a, change = np.random.default_rng(0).normal(size=(2, 2, 9, 4))

    def size(q):
        return ((q @ q.swapaxes(1, 2)) ** 3).sum()

    with choices_of("cuda"):
        found = jax.jit(jax.grad(lambda t: size(jax.vmap(orthonormal)(a + t * change))))(0.0)
    slope = central_difference(lambda t: size(np.linalg.qr(a + t * change)[0]), 0, 1e-6)
    assert found == pytest.approx(slope, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(500, 70), (50, 70)], ids=["many rows", "few rows"])
def test_a_batch_of_paths_in_float32_gives_the_float64_fits_on_hard_data(shape, float32):
    (x, y), penalties = problem(*shape, weakest=1e-6), np.logspace(-7, 1, 9)
    twice, constant = x[:, np.arange(70) // 2], np.where(np.arange(70) < 60, 0.3, x)
    states = np.tanh(np.cumsum(x[:, :1] - 0.5, 0) * np.linspace(0.1, 1, 70))
    batch, y = np.stack([x, twice, constant, states, 0 * x]).astype("f4"), y.astype("f4")

    def fit(x):
        path = RegularizationPath(jaxrc.Ridge(), jnp.asarray(penalties))
        return solve(path.plan(70, np.ones(len(x)), None, 2), x, y)

    with choices_of("cuda"):
        readouts, status = jax.tree.map(np.asarray, jax.jit(jax.vmap(fit))(batch))
    failed = status == jaxrc.Status.SOLVE_FAILED
    assert not failed[:, 2:].any()
    for member, column in np.argwhere(~failed):
        x, penalty = batch[member].astype(float), penalties[column]
        found = readouts.weights[member, column], readouts.intercept[member, column]
        losses = [
            np.sum((x @ w + c - y) ** 2) + penalty * np.sum(w.astype(float) ** 2)
            for w, c in (found, ridge(x, y, penalty))
        ]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
