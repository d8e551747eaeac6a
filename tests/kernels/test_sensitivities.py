import jax
import numpy as np
import pytest

from jaxrc import kernels
from tests.kernels.paths import assert_close


def problem(size, depth, columns, dtype):
    random = np.random.default_rng(0)
    shapes = (
        (2, 11, size, depth),
        (size, 3),
        (2, 11, 3),
        (2, 11, 56),
        (2, size, columns),
        *[(2, 11, 2)] * 2,
    )
    J, effects, slopes, values, *rest = (random.normal(size=s).astype(dtype) for s in shapes)
    unit, feature = (
        np.sort(random.choice(120, columns, False)).astype(np.int32)[None] // [[40], [1]] % 40
    ).astype(np.int32)
    return kernels.Linearization(J / depth, effects, slopes, values, unit, feature), *rest


@pytest.mark.parametrize("size, depth, columns", [(2, 1, 1), (5, 5, 37), (11, 9, 120)])
def test_sensitivities_agree_with_a_loop(size, depth, columns, each_set, dtype):
    steps, S, weights, residuals = given = problem(size, depth, columns, dtype)
    found = jax.jit(lambda *given: kernels.propagate(*given, 4))(*given)
    sketch, gradient = np.zeros((2, 4, 2, columns)), np.zeros((2, columns))
    for t in range(11):
        direct = steps.slopes[:, t, steps.unit] * steps.values[:, t, steps.feature]
        S = steps.jacobians[:, t] @ S[:, :depth] + steps.effects[:, steps.unit] * direct[:, None]
        sketch[:, t % 4] += weights[:, t, :, None] * S[:, -2:]
        gradient += np.sum(residuals[:, t, :, None] * S[:, -2:], 1)
    assert_close(list(found), [S, sketch, gradient], dtype)


@pytest.mark.parametrize("field, index", [("unit", 3), ("unit", -1), ("feature", 41)])
def test_an_index_out_of_range_is_refused(field, index, best_set):
    steps, *rest = problem(3, 2, 5, np.float32)
    steps = steps._replace(**{field: np.full(5, index, np.int32)})
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"a {field} that is out of range"):
        jax.block_until_ready(kernels.propagate(steps, *rest, 4))
