import jax.numpy as jnp
import numpy as np
import pytest

from jaxrc.reduction._neurons import _select
from jaxrc.reduction._output_layer import OutputRegression
from jaxrc.reduction._polish import polish
from jaxrc.reduction._search import smallest


def residual(values, targets):
    design = np.column_stack([values, np.ones(len(values))])
    return np.linalg.norm(design @ np.linalg.lstsq(design, targets)[0] - targets)


def test_selection_equals_trying_every_column_at_each_pick():
    rng = np.random.default_rng(0)
    values = np.tanh(rng.normal(size=(80, 4)) @ rng.normal(size=(4, 25)) + rng.normal(size=25))
    targets, chosen = rng.normal(size=(80, 3)), []
    for _ in range(8):
        chosen.append(min(range(25), key=lambda j: residual(values[:, [*chosen, j]], targets)))
    assert _select(values, targets, 8) == chosen


def test_selection_never_repeats_a_neuron():
    values = np.ones((10, 6))
    assert sorted(_select(values, np.zeros((10, 1)), 6)) == list(range(6))


@pytest.mark.parametrize(("activation", "twin"), [(jnp.tanh, np.tanh), (jnp.sin, np.sin)])
def test_polishing_recovers_a_planted_layer(activation, twin):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(300, 4)), 0.7 * rng.normal(size=(4, 3))
    targets = twin(features @ weights) @ rng.normal(size=(3, 3)) + 2
    start = weights + 0.2 * rng.normal(size=(4, 3))
    polished = polish(activation, start, features, targets, 200)
    assert residual(twin(features @ polished), targets) < 1e-5


@pytest.mark.parametrize("leak", [1.0, 0.4])
def test_output_neurons_are_found_and_tuned_to_a_planted_layer(leak):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(300, 4)), 0.7 * rng.normal(size=(4, 3))
    updates = np.tanh(features @ weights) @ rng.normal(size=(3, 2)) + 2
    regression = OutputRegression(jnp.tanh, leak, features, updates, 1e-20, np.arange(300) == 0)
    fixed = weights[:, :1]
    near = weights[:, 1:] + 0.05 * rng.normal(size=(4, 2))
    free = regression.choose(fixed, np.hstack([rng.normal(size=(4, 5)), near]), 2)
    inner = np.hstack([fixed, regression.tune(fixed, free, [0, 1, 2, 3])])
    outer, offset = regression.solve(inner)
    np.testing.assert_allclose(np.tanh(features @ inner) @ outer + offset, updates, atol=1e-9)


def test_the_size_search_finds_every_threshold():
    for threshold in range(1, 41):
        assert smallest(lambda size, t=threshold: size >= t, 8, 40, 0) == threshold
    assert smallest(lambda size: False, 8, 40, 0) is None
