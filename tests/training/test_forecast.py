import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from tests.oracles import central_difference, esn_step, oscillators

FORCE = np.random.default_rng(0).normal(size=(440, 1)) * 3 + 10
LEVEL = np.zeros((440, 1))
for t in range(439):
    LEVEL[t + 1] = 0.7 * LEVEL[t] + FORCE[t]
BOTH = np.hstack([LEVEL, FORCE])


def forced_model():
    esn = jaxrc.ESN(2, 64, key=None, spectral_radius=0.3, input_scale=0.1)
    return jaxrc.fit(esn, BOTH[:399], LEVEL[1:400], readout=jaxrc.Ridge(1e-3), washout=30)


def loop(model, history, known):
    shift, scale, weights, intercept = (
        np.asarray(a, float)
        for a in (*jax.tree.leaves(model.scaling), model.readout.weights, model.readout.intercept)
    )
    state, rows = np.zeros(64), []
    for u in history:
        state = esn_step(model.reservoir, state, (u - shift) / scale)
    for row in known:
        rows.append(state @ weights + intercept)
        state = esn_step(model.reservoir, state, (np.append(rows[-1], row) - shift) / scale)
    return np.array(rows)


def test_known_inputs_line_up_with_the_outputs(dtype):
    model = forced_model()
    future = jaxrc.forecast(model, BOTH[:400], 40, known=FORCE[400:])
    expected = loop(model, BOTH[:400], FORCE[400:])
    np.testing.assert_allclose(future, expected, rtol=100 * np.finfo(dtype).eps)
    assert abs(future - LEVEL[400:]).max() < 0.05 * LEVEL.std()


def test_under_jit_vmap_and_grad(dtype):
    model, tolerance = forced_model(), 100 * float(np.finfo(dtype).eps)
    histories, known = np.stack([BOTH[:50], BOTH[50:100]]), FORCE[:8]
    futures = jax.jit(jax.vmap(lambda h: jaxrc.forecast(model, h, 8, known=known)))(histories)
    np.testing.assert_allclose(futures, [loop(model, h, known) for h in histories], rtol=tolerance)

    slope = jax.grad(lambda t: jaxrc.forecast(model, histories[0] + t, 8, known=known + t).sum())
    expected = central_difference(lambda t: loop(model, histories[0] + t, known + t).sum(), 0, 1e-4)
    assert slope(0.0) == pytest.approx(expected, rel=max(tolerance, 1e-8))


@pytest.mark.parametrize("make", [lambda: jaxrc.ESN(1, 64, key=None), oscillators])
def test_a_sine_is_continued(make):
    wave = 5 + np.sin(0.3 * np.arange(700))
    model = jaxrc.fit(make(), wave[:599], wave[1:600], readout=jaxrc.Ridge(1e-6), washout=100)
    np.testing.assert_allclose(jaxrc.forecast(model, wave[:600], 100)[:, 0], wave[600:], atol=1e-2)
    np.testing.assert_allclose(jaxrc.forecast(model, wave[:600], 1), model(wave[:600])[-1:])


def test_bad_arguments_are_named():
    model = forced_model()
    for call, message in [
        (lambda: jaxrc.forecast(model, BOTH, 5), r"needs `known`, of shape \(5, 1\)"),
        (lambda: jaxrc.forecast(model, BOTH, 5, known=FORCE[:4]), "4 rows.*which is 5"),
        (lambda: jaxrc.forecast(model, LEVEL, 5, known=FORCE[:5]), r"`history`.*\(time, 2\)"),
        (lambda: jaxrc.forecast(model, BOTH, 1, known=[np.nan]), "`known` holds nan at row 0"),
        (lambda: jaxrc.forecast(model, BOTH, 0), "`steps` must be at least 1"),
        (lambda: jaxrc.forecast(model, BOTH, 10**13), "GB.*`steps`"),
        (lambda: jaxrc.forecast(model.reservoir, BOTH, 5), "2 inputs and 64 outputs"),
        (lambda: jaxrc.forecast(model.scaling, BOTH, 5, known=jnp.ones(5)), "no channel"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
