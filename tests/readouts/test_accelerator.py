"""Under an accelerator's choices, readouts are as accurate as the CPU's, from fewer calls."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc
from tests.lowering import choices_of, lower
from tests.oracles import ridge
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
