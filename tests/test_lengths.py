"""A direct call compiles for a model and not for a length, shows progress, and can be stopped."""

import functools
import gc
import io
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrc
from jaxrc import _programs, _progress
from jaxrc.core import _rollout
from tests.oracles import count_compilations, esn_states, memory_task, ridge

KEY = jax.random.key(0)
INPUTS, TARGETS = memory_task(250)
WAVE = np.sin(0.4 * np.arange(251))[:, None] + 0.01 * memory_task(251)[0]
OPTIMIZER = optax.sgd(1e-3)


@functools.cache
def forecaster():
    reservoir = jaxrc.ESN(1, 12, key=KEY)
    return jaxrc.fit(reservoir, WAVE[:-1], WAVE[1:], readout=jaxrc.Ridge(1e-2), washout=20)


def fitting(readout, size=12):
    return lambda n: jaxrc.fit(
        jaxrc.ESN(1, size, key=KEY), INPUTS[:n], TARGETS[:n], readout=readout, washout=n // 10
    )


def training(n):
    options = {"optimizer": OPTIMIZER, "steps": n // 100, "window": 20, "batch_size": 4}
    return jaxrc.train(forecaster(), WAVE[:n], WAVE[1 : n + 1], washout=5, **options)


def reducing(n):
    options = {"states": 4, "neurons": 6, "tolerance": 0.2, "washout": 20}
    return jaxrc.reduce(forecaster(), [WAVE[:n], WAVE[: n - 100]], **options).model


CALLS = {
    "ridge": fitting(jaxrc.Ridge(1e-2)),
    "dual": fitting(jaxrc.Ridge(1e-2), 300),
    "rank": fitting(jaxrc.Ridge(1e-2, rank=4)),
    "cv": fitting(jaxrc.RidgeCV()),
    "constrained": fitting(jaxrc.ConstrainedLeastSquares(1.0)),
    "rls": fitting(jaxrc.RLS()),
    "lms": fitting(jaxrc.LMS(1e-2)),
    "representer": fitting(jaxrc.Representer("huber", 1e-2)),
    "optax": fitting(jaxrc.OptaxReadout(OPTIMIZER, "squared", 3)),
    "forecasts": lambda n: jaxrc.forecast(forecaster(), [WAVE[:k] for k in range(100, n, 9)], n),
    "metrics": lambda n: [f(WAVE[:n], -WAVE[:n]) for f in (jaxrc.metrics.nrmse, jaxrc.metrics.mse)],
    "plasticity": lambda n: jaxrc.intrinsic_plasticity(
        jaxrc.ESN(1, 9, key=KEY), WAVE[:n], epochs=2
    ),
    "train": training,
    "reduce": reducing,
    "projection": lambda n: jaxrc.balanced_projection(forecaster(), WAVE[:n], 3).model,
}


@pytest.mark.parametrize("name", CALLS)
def test_another_length_compiles_nothing(name):
    CALLS[name](250)
    assert count_compilations(lambda: CALLS[name](193)) == 0


@pytest.mark.parametrize("form", [np.ravel, jax.device_put])
def test_ragged_series_are_fitted_in_few_compilations(form):
    pairs = [memory_task(n, seed=n) for n in range(10, 310)]
    inputs, targets = ([form(pair[i]) for pair in pairs] for i in (0, 1))
    reservoir, models = jaxrc.ESN(1, 13, key=KEY), []
    options = {"readout": jaxrc.Ridge(0.1), "washout": 5, "standardize": False}

    def job():
        models.append(jaxrc.fit(reservoir, inputs, targets, **options))
        return [models[0](series) for series in inputs]

    assert count_compilations(job) <= 8
    x = np.concatenate([esn_states(reservoir, u)[5:] for u, _ in pairs])
    expected = ridge(x, np.concatenate([y[5:] for _, y in pairs]), 0.1)[0]
    assert_allclose(models[0].readout.weights, expected, rtol=1e-7)


def test_several_histories_give_the_forecast_of_each():
    series = np.hstack([WAVE, np.cos(np.arange(251))[:, None]])
    reservoir = jaxrc.ESN(2, 12, key=KEY)
    model = jaxrc.fit(reservoir, series[:-1], WAVE[1:], readout=jaxrc.Ridge(1e-2), washout=20)
    ends = range(100, 240, 4)
    histories, known = [series[:t] for t in ends], [series[t : t + 7, 1] for t in ends]
    expected = [jaxrc.forecast(model, h, 7, known=k) for h, k in zip(histories, known, strict=True)]
    assert_allclose(jaxrc.forecast(model, histories, 7, known=known), expected, atol=1e-10)

    stack, future = np.stack([series[:100], series[50:150]]), np.stack(known[:2])[..., None]
    expected = [jaxrc.forecast(model, h, 7, known=k) for h, k in zip(stack, future, strict=True)]
    stacked = lambda stack: jaxrc.forecast(model, stack, 7, known=future)  # noqa: E731
    assert_allclose([stacked(stack), jax.jit(stacked)(stack)], [expected] * 2, atol=1e-10)
    gradient = jax.grad(lambda stack: stacked(stack)[0].sum())(jnp.asarray(stack))
    assert np.any(gradient[0]) and not np.any(gradient[1])
    with pytest.raises(ValueError, match="`history` holds 35 series and `known` 2"):
        jaxrc.forecast(model, histories, 7, known=known[:2])
    with pytest.raises(ValueError, match=r"`history\[1\]`"):
        jaxrc.forecast(model, [series, series * np.nan], 7, known=known[:2])


def test_reduce_judges_every_series_of_a_stack_or_a_list():
    model, stack = forecaster(), np.stack([WAVE[:200], -WAVE[50:250]])
    options = {"states": 4, "neurons": 6, "tolerance": 0.2, "washout": 20}
    held = [WAVE[30:130], -WAVE[:70]]
    listed = jaxrc.reduce(model, list(stack), validation=(held, None), **options)
    stacked = jaxrc.reduce(model, stack, validation=(held, None), **options)
    assert stacked.error == listed.error
    small, full = (np.concatenate([m(u)[20:] for u in held]) for m in (listed.model, model))
    expected = np.sqrt(np.mean((small - full) ** 2)) / full.std()
    assert float(listed.error) == pytest.approx(expected, rel=0.05)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.usefixtures("on_cpu")
def test_a_long_call_shows_progress_and_stops_between_chunks(monkeypatch):
    monkeypatch.setattr("jaxrc.core._chunks._MOST_ROWS", 32)
    monkeypatch.setattr(_progress, "_DELAY", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    chunks, run_chunk = [], _rollout._run_quickly

    def interrupted(*arguments):
        chunks.append(arguments)
        if len(chunks) == 3:
            raise KeyboardInterrupt
        return run_chunk(*arguments)

    monkeypatch.setattr(_rollout, "_run_quickly", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitting(jaxrc.Ridge(1e-2))(250)
    assert len(chunks) == 3 and "/250" in terminal.getvalue()


def test_programs_are_dropped_before_the_mappings_run_out(monkeypatch, tmp_path):
    (limit := tmp_path / "limit").write_text("1000")
    monkeypatch.setattr(_programs, "_MAPPING_LIMIT", limit)
    monkeypatch.setattr(_programs, "_MAPPINGS", mappings := tmp_path / "mappings")
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(_programs, "_COUNT_EVERY", 1)
    double, cleared = _programs.program(lambda x: 2 * x), []
    for count, expected in ((400, []), (600, [True])):
        mappings.write_text("\n" * count)
        assert double(np.ones(count)).sum() == 2 * count and cleared == expected


def test_a_step_keeps_no_model_alive_and_sees_a_changed_list():
    network = jaxrc.ESN(1, 5, key=KEY)
    assert_allclose(network.step(np.zeros(5), WAVE[1])[1], esn_states(network, WAVE[1:2])[0])
    gone = weakref.ref(network)
    del network
    gc.collect()
    assert gone() is None

    class Gains(jaxrc.AbstractSystem):
        gains: list
        input_size = output_size = 1
        init_state = lambda self: ()  # noqa: E731
        step = lambda self, state, u: (state, sum(self.gains) * u)  # noqa: E731

    chain = jaxrc.Chain(jaxrc.Identity(1), Gains(gains := [np.array(2.0)]))
    assert chain.step(chain.init_state(), np.ones(1))[1] == 2
    gains.append(np.array(3.0))
    assert chain.step(chain.init_state(), np.ones(1))[1] == 5
