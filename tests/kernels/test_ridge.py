"""The kernels of a ridge regression, against NumPy."""

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxrc import kernels
from tests.kernels.paths import assert_close


@pytest.mark.parametrize(
    "rows, features, outputs, strong, panels",
    [
        (1, 1, 1, 1, [1]),
        (77, 37, 3, 5, [16, 21]),
        (4100, 50, 18, 50, [50]),
        (530, 833, 1, 52, [400, 433]),
    ],
)
def test_ridge_sums(rows, features, outputs, strong, panels, each_set, dtype):
    random = np.random.default_rng(0)
    shapes = (
        (rows, features),
        (rows, outputs),
        features,
        outputs,
        outputs,
        (features, strong),
        (strong, outputs),
    )
    x, y, x0, y0, scale, V, guess = (random.uniform(0.5, 1.5, s).astype(dtype) for s in shapes)
    weight = np.where(np.arange(rows) % 5 == 3, 0, random.uniform(0.5, 2, rows)).astype(dtype)
    x[weight == 0], V = np.nan, V / features
    sizes = (1 + outputs + strong, *panels)
    blocks = jax.jit(kernels.ridge_sums, static_argnums=0)(
        sizes, x, y, weight, x0, y0, scale, V, guess
    )

    x, y = (x - x0)[weight > 0].astype(float), ((y - y0) / scale)[weight > 0]
    p = x @ V
    channels = np.hstack([np.ones((len(x), 1)), y - p @ guess, p, x - p @ V.T])
    parts = np.split(
        channels * np.sqrt(weight[weight > 0, None].astype(float)), np.cumsum(sizes)[:-1], 1
    )
    assert_close(blocks, [a.T @ b for i, a in enumerate(parts) for b in parts[i:]], dtype)


@pytest.mark.parametrize("rank, rows", [(0, 50), (3, 900), (3, 2), (41, 900), (41, 0)])
def test_a_frame_is_orthonormal_and_holds_the_strong_directions(rank, rows, each_set, dtype):
    random = np.random.default_rng(0)
    x = (5 + random.normal(size=(901, rank)) @ random.normal(size=(rank, 41))).astype(dtype)
    # Constant channels leave no rounding from which a further direction could grow.
    x[:, 9 if rank == 3 else 41 :] = 7
    y, weight = x[:, :2].copy(), (np.arange(901) < rows).astype(dtype)
    x[rows:], find = np.nan, jax.jit(kernels.ridge_frame)
    empty = [np.zeros(shape, dtype) for shape in (41, 2, 2, (41, 19), (19, 2))]
    frame = find(x, y, weight, *empty, dtype.type(0), dtype.type(0))
    x0, y0, scale, V, guess = (np.asarray(a, float) for a in frame)
    assert_close(V.T @ V, np.eye(19), dtype, 16)
    assert np.isfinite(guess).all() and (scale > 0).all()
    if rank < 19:
        centred = x[:rows] - x0
        assert_close(x0 + centred @ V @ V.T, x[:rows], dtype)
        np.testing.assert_allclose(y0 + scale * (centred @ V @ guess), y[:rows], atol=1e-2)
    assert eqx.tree_equal(find(-x, y, weight, *frame, dtype.type(1), dtype.type(0)), frame)


@pytest.mark.parametrize(
    "strong, outputs, panels", [(1, 1, [1]), (5, 16, [16, 21]), (32, 2, [160]), (50, 3, [384, 401])]
)
def test_the_normal_equations_are_solved_or_refused(strong, outputs, panels, each_set, dtype):
    random, features = np.random.default_rng(0), sum(panels)
    sizes, size = (1 + outputs + strong, *panels), strong + features
    rows = random.normal(size=(3 * size, sum(sizes))).astype(dtype)
    parts = np.split(rows, np.cumsum(sizes)[:-1], 1)
    blocks = [a.T @ b for i, a in enumerate(parts) for b in parts[i:]]
    shapes = (features, strong), size, (size, outputs), (size, 8)
    V, means, right, probes = (random.normal(size=s).astype(dtype) / size**0.5 for s in shapes)
    solve = jax.jit(kernels.ridge_solution, static_argnums=0)

    channels = rows[:, 1 + outputs :].astype(float)
    matrix = channels.T @ channels - 0.1 * np.outer(means, means) + 2 * np.eye(size)
    matrix[strong:, strong:] += 30 * V @ V.T
    gain = np.trace(probes.T @ np.linalg.solve(matrix, probes))
    found = solve(sizes, V, means, right, probes, *np.array([0.1, 30, 2], dtype), *blocks)
    assert_close(list(found), [np.linalg.solve(matrix, right), gain, 1.0], dtype)
    for penalty in (-9 * size, np.nan):
        found = solve(sizes, V, means, right, probes, *np.array([0, 0, penalty], dtype), *blocks)
        assert not any(np.any(result) for result in found)
    with pytest.raises(jax.errors.JaxRuntimeError, match="a block of the wrong size"):
        jax.block_until_ready(
            solve(sizes, V, means, right, probes, *np.ones(3, dtype), *blocks[:-1], blocks[-1][1:])
        )
