import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrc
from jaxrc.metrics import nrmse
from jaxrc.refinement import free_run, random_network, well_scaled

RANDOM = np.random.default_rng(0)
INPUTS, FRESH = RANDOM.normal(size=(2, 700, 2))


def planted(**options):
    """A model, its outputs, and the same with its weights disturbed."""
    network = jaxrc.ESN(2, 4, key=None, spectral_radius=0.6, **options)
    true = jaxrc.fit(network, INPUTS, np.roll(INPUTS, 1, 0) * [1, 500], readout=jaxrc.Ridge(1.0))
    return (
        true,
        np.asarray(true(INPUTS)),
        eqx.tree_at(lambda m: m.reservoir.B, true, 0.7 * network.B),
    )


def miss(model, true):
    return float(nrmse(model(FRESH)[20:], true(FRESH)[20:]))


@pytest.mark.parametrize("options", [{}, {"leak": [0.4, 0.6, 0.8, 1.0]}, {"activation": jnp.sin}])
def test_a_planted_model_is_recovered_from_ragged_series_with_gaps(options, dtype):
    true, _, start = planted(**options)
    inputs = np.split(INPUTS, [90, 400])
    targets = [np.where(np.arange(len(u))[:, None] % 4, true(u), np.nan) for u in inputs]
    refined = jaxrc.refine(start, inputs, targets, washout=5, steps=40)
    assert miss(refined, true) < 2e-3 < 0.1 < miss(start, true)
    assert (refined.state_size, refined.reservoir.size, refined(FRESH).dtype) == (4, 4, dtype)
    np.testing.assert_array_equal(refined.reservoir.leak, start.reservoir.leak)


def test_names_are_kept_and_a_model_that_cannot_gain_comes_back():
    true, targets, start = planted()
    frames = pd.DataFrame(INPUTS, columns=["a", "b"]), pd.DataFrame(targets, columns=["c", "d"])
    named = start.with_names(["a", "b"], ["c", "d"])
    refined = jaxrc.refine(named, frames[0][["b", "a"]], frames[1], validation=None, steps=20)
    assert refined.input_names == ("a", "b") and miss(refined, true) < 0.01
    with pytest.warns(UserWarning, match="No step lowered the validation error"):
        pair = FRESH, np.asarray(true(FRESH))
        assert jaxrc.refine(true, INPUTS, -targets, validation=pair, steps=3) is true


def test_closed_loop_windows_lengthen_a_noisy_forecast():
    """Noise on its inputs makes a one-step fit damp the wave. Its known channel comes first."""
    push = RANDOM.normal(size=1501)
    wave = np.sin(0.4 * np.arange(1501)) + 0.3 * np.roll(push, 1)
    rows = np.column_stack([push, wave + RANDOM.normal(0, 0.3, 1501)])
    model = jaxrc.fit(jaxrc.ESN(2, 5, key=None), rows[:-1], rows[1:, 1:], washout=30)
    model = model.with_names(["push", "wave"], ["wave"])

    def error(model):
        starts = range(1200, 1460, 20)
        found = [jaxrc.forecast(model, rows[:t], 30, known=rows[t : t + 30, :1]) for t in starts]
        return float(
            nrmse(np.concatenate(found), np.concatenate([wave[t : t + 30] for t in starts]))
        )

    refined = jaxrc.refine(model, rows[:1200], washout=30, horizon=30, steps=60)
    assert error(refined) < 0.3 < 0.6 < error(model)


def test_a_model_with_too_many_weights_keeps_its_links_and_gains(monkeypatch):
    monkeypatch.setattr("jaxrc.reduction._refine.MOST_WEIGHTS", 10)
    true, targets, start = planted(degree=2)
    refined = jaxrc.refine(start, INPUTS, targets, washout=20, steps=30)
    assert type(refined.reservoir.A) is type(start.reservoir.A)
    assert miss(refined, true) < miss(start, true) / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "`steps` must be at least 1"),
        ({"targets": np.full((700, 2), np.nan)}, "NaN in every training row"),
        ({"horizon": 20}, "one-step forecaster"),
        ({"validation": 2}, "`validation` must be a fraction"),
    ],
)
def test_bad_arguments(change, message):
    _, targets, start = planted()
    with pytest.raises(ValueError, match=message):
        jaxrc.refine(start, **{"inputs": INPUTS, "targets": targets} | change)
    with pytest.raises(TypeError, match="on the host"):
        jax.jit(lambda u: jaxrc.refine(start, u, targets))(INPUTS)


def test_a_memory_beyond_the_washout_is_kept_with_a_warning():
    def level(u):
        return jaxrc.LinearSystem([[0.99]], [[0.1, 0.0]], [[1.0]])(u)

    network = jaxrc.ESN(2, 2, key=None, spectral_radius=0.5, input_scale=0.1, leak=0.5)
    model = jaxrc.fit(network, INPUTS, level(INPUTS), washout=10)
    with pytest.warns(UserWarning, match="still depends on its initial state"):
        refined = jaxrc.refine(model, INPUTS, level(INPUTS), washout=10, steps=60)
    assert nrmse(refined(INPUTS)[10:], level(INPUTS)[10:]) < 0.05


@pytest.mark.parametrize("poles", [(0.9, -0.5), (0.9999, 0.99)])
def test_scaling_keeps_the_map_and_lets_it_survive_16_bits(poles):
    rng = np.random.default_rng(1)
    network = random_network(2, 2, 3, 1, jnp.tanh, rng)
    gain = (1 - np.abs(poles))[:, None]
    core = np.column_stack([np.diag(poles), gain**0.5 * network.core[:, 2:]])
    network = network._replace(core=core, outer=gain * network.outer, readout=np.ones((1, 3)))
    skewed = network.in_basis(np.array([[1, 1], [1, 1.001]]), np.zeros(2))
    z = free_run(skewed, skewed.start[None], INPUTS[None])[0]
    scaled, exact = well_scaled(skewed, z[:-1], INPUTS[1:]), outputs_of(network)

    def rounded(a):
        unit = np.abs(a).max() / 32767
        return (a / unit).round() * unit if a.ndim == 2 else a

    np.testing.assert_allclose(outputs_of(scaled), exact, atol=1e-6)
    assert (scaled.core_leak < 1) == (min(poles) > 0.9)
    assert nrmse(outputs_of(scaled, rounded), exact) < 2e-4
    assert nrmse(outputs_of(skewed, rounded), exact) > 1e-2


def outputs_of(network, change=lambda a: a):
    return network.read(np.asarray(jax.tree.map(change, network.as_esn())(FRESH)))
