import jax
import numpy as np
import pytest

import jaxrc
from tests.oracles import ridge
from tests.reduction.held import held_rows


@pytest.mark.parametrize("shared", [False, True])
def test_the_baseline_of_a_parallel_model_is_not_a_training_error(shared):
    inputs, targets = np.random.default_rng(0).normal(size=(2, 60, 2))
    local = jaxrc.ESN(3, 6, key=jax.random.key(0))
    reservoir = jaxrc.Parallel(local, 2, overlap=1, shared=shared)
    model = jaxrc.fit(reservoir, inputs, targets, readout=jaxrc.Ridge(0.1), standardize=False)
    with pytest.warns(UserWarning, match="no faster"):
        reduction = jaxrc.reduce(model, inputs, targets, states=5, tolerance=10)

    def by_groups(reservoir, rows):
        x, y = np.split(np.asarray(reservoir(inputs)), 2, 1), np.split(targets, 2, 1)
        sets = [[0, 1]] * 2 if shared else [[0], [1]]
        fits = [ridge(*(np.vstack([a[i][rows] for i in s]) for a in (x, y)), 0.1) for s in sets]
        return np.hstack([own @ weights + b for own, (weights, b) in zip(x, fits, strict=True)])

    held = held_rows(targets)
    expected = jaxrc.metrics.nrmse(by_groups(reservoir, ~held)[held], targets[held])
    assert reduction.baseline == pytest.approx(float(expected), rel=1e-9)
    small = reduction.model
    np.testing.assert_allclose(small(inputs), by_groups(small.reservoir, slice(None)), atol=1e-9)
