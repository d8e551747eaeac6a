import jax
import numpy as np
import pytest

import jaxrc
from tests.oracles import ridge
from tests.reduction.held import held_rows


@pytest.mark.parametrize("states", [12, None])
def test_a_penalty_that_the_model_needs_still_restrains_the_reduced_one(states):
    """Few rows, and targets that are mostly noise: without its penalty a readout overfits."""
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(2, 60, 1))
    network = jaxrc.ESN(1, 12, key=jax.random.key(0), input_scale=0.05)
    model = jaxrc.fit(network, inputs, targets, readout=jaxrc.Ridge(100.0), standardize=False)
    options = dict(states=states, neurons=12, tolerance=1e-5, validation=0.5)
    reduction = jaxrc.reduce(model, inputs, targets, **options)

    x, held = np.asarray(network(inputs)), held_rows(targets, share=0.5)
    matrix, intercept = ridge(x[~held], targets[~held], 100.0)
    error = (
        np.sqrt(np.mean((x[held] @ matrix + intercept - targets[held]) ** 2)) / targets[held].std()
    )
    assert reduction.status == jaxrc.Status.SUCCESS and reduction.error <= error + 1e-5
    if states is None:
        assert reduction.model.state_size < 12
    else:
        assert reduction.error == pytest.approx(error, abs=1e-8)
        np.testing.assert_allclose(reduction.model(inputs), model(inputs), atol=1e-8)
