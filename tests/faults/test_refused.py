"""Jobs that must work whatever their units, their number of outputs or how they are composed."""

import threading

import jax
import numpy as np
import pytest
import scipy.signal

import jaxrc
from jaxrc import Chain, Concat, Feedback, Noisy, _memory
from tests.oracles import esn_states, ridge

KEY, RIDGE, RNG = jax.random.key(0), jaxrc.Ridge(1e-3), np.random.default_rng(0)
U = RNG.normal(size=(200, 1))
Y = np.convolve(U[:, 0], 0.6 ** np.arange(30))[:200, None] + 0.1 * RNG.normal(size=(200, 1))


def network(channels=1, size=8, **options):
    return jaxrc.ESN(channels, size, spectral_radius=0.5, key=KEY, **options)


def fit(reservoir, targets=Y, readout=RIDGE):
    return jaxrc.fit(reservoir, U, targets, readout=readout, washout=20, standardize=False)


@pytest.mark.parametrize(
    "readout",
    [
        RIDGE,
        jaxrc.Ridge(1e-3, rank=4),
        jaxrc.RidgeCV([1e-3, 1.0, 1e3]),
        jaxrc.ConstrainedLeastSquares(1e9),
    ],
    ids=["ridge", "rank", "cv", "constrained"],
)
@pytest.mark.slow
def test_memory_is_linear_in_the_outputs(readout, monkeypatch):
    """Copies of two targets must each get the readout that the two get alone."""
    monkeypatch.setattr(_memory, "device_bytes", lambda: 3e9)
    pair = np.hstack([Y, Y**2])
    few, many = (fit(network(), np.tile(pair, n), readout).readout for n in (1, 20_000))
    np.testing.assert_allclose(many.weights, np.tile(few.weights, 20_000), rtol=1e-6, atol=1e-9)
    assert many.penalty == few.penalty


@pytest.mark.slow
def test_a_sweep_of_many_outputs(monkeypatch):
    monkeypatch.setattr("jaxrc.search._study.device_bytes", lambda: 8e9)
    options = dict(key=KEY, penalties=[1e-3], washout=20, devices=jax.devices()[:1])
    few, many = (
        jaxrc.sweep(lambda key: network(), {}, U, np.tile(Y, n), **options) for n in (1, 20_000)
    )
    np.testing.assert_allclose(many.scores, few.scores, rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 0.05, 1.0, 1e3, 1e6])
def test_a_quantile_holds_in_any_units(scale, dtype):
    readout = jaxrc.Representer(jaxrc.losses.Quantile(0.9), 1e-6)
    covered = (fit(network(), scale * Y, readout)(U) >= scale * Y)[20:]
    assert covered.mean() == pytest.approx(0.9, abs=0.03)
    robust = fit(network(), scale * Y, jaxrc.Representer("huber", 1e-6))
    assert jaxrc.metrics.nrmse(robust(U)[20:], scale * Y[20:]) < 0.5


def line(channels=1):
    return jaxrc.DelayLine(channels, 3)


LINEAR = {
    "feedback": lambda: fit(Feedback(line(2), 1)),
    "chain": lambda: fit(Chain(line(), jaxrc.LinearSystem.random(3, 4, key=KEY))),
    "concat": lambda: fit(Concat(jaxrc.DiagonalReservoir(1, 4, key=KEY), jaxrc.Identity(1))),
    "network": lambda: fit(network(activation=jax.nn.identity)),
    "ensemble": lambda: jaxrc.Ensemble([fit(line()), fit(jaxrc.DelayLine(1, 5))]),
    "parallel": lambda: fit(jaxrc.Parallel(line(), 1, overlap=0)),
    "bare": lambda: Chain(line(), line(3)),
    "diagonal": lambda: fit(jaxrc.DiagonalReservoir(1, 8, max_radius=0.7, key=KEY)),
}


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.slow
def test_whatever_is_linear_gets_the_exact_tools(name):
    system = LINEAR[name]()
    exported = jaxrc.interop.to_scipy(system, constant_input=True)
    np.testing.assert_allclose(
        scipy.signal.dlsim(exported, np.hstack([U, U**0]))[1], system(U), atol=1e-9
    )
    np.testing.assert_allclose(jaxrc.canonicalize(system).model(U)[99:], system(U)[99:], atol=1e-6)
    if name in ("feedback", "chain", "diagonal"):
        reduction = jaxrc.reduce(system, U, Y, tolerance=0.05, washout=20)
        assert type(reduction.model.reservoir) is jaxrc.LinearSystem
        assert reduction.model.state_size < system.state_size
        lifted = reduction.lift(reduction.model.init_state())
        assert jax.tree.structure(lifted) == jax.tree.structure(system.init_state())


def test_what_is_not_linear_does_not():
    for system in (fit(Feedback(network(2), 1)), Chain(line(), jaxrc.Squares(3))):
        with pytest.raises(TypeError, match="expected a LinearSystem"):
            jaxrc.interop.to_scipy(system)


@pytest.mark.slow
def test_noise_in_a_part_reaches_that_part_alone():
    first, second = network(), network(size=4)
    # Noise this strong buries the first part, and leaves the second its own regression.
    model = jaxrc.fit(
        Concat(Noisy(jaxrc.DelayLine(1, 2), 1e6), second), U, Y, readout=RIDGE, standardize=False
    )
    assert type(model.reservoir.systems[0]) is jaxrc.DelayLine
    weights = ridge(np.hstack([U, esn_states(second, U)]), Y, 1e-3)[0]
    assert abs(model.readout.weights[1, 0]) < 1e-6
    np.testing.assert_allclose(
        np.delete(model.readout.weights, 1, 0), weights, atol=0.1 * np.abs(weights).max()
    )
    inside, outside = (
        Chain(Noisy(first, 0.1), jaxrc.Squares(8)),
        Noisy(Chain(first, jaxrc.Squares(8)), 0.1),
    )
    np.testing.assert_allclose(fit(inside)(U), fit(outside)(U), rtol=1e-9)
    assert np.abs(fit(inside)(U) - fit(outside.system)(U)).max() > 1e-2
    two = network(2)
    np.testing.assert_allclose(
        fit(Feedback(Noisy(two, 0.1), 1))(U), fit(Noisy(Feedback(two, 1), 0.1))(U), rtol=1e-9
    )
    groups = lambda local: jaxrc.Parallel(local, 1, overlap=0)  # noqa: E731
    np.testing.assert_allclose(
        fit(groups(Noisy(first, 0.1)))(U), fit(Noisy(groups(first), 0.1))(U), rtol=1e-9
    )
    options = dict(key=KEY, penalties=[1e-3], washout=20)
    scores = [
        jaxrc.sweep(lambda key, s=s: s, {}, U, Y, **options).scores for s in (inside, outside)
    ]
    np.testing.assert_allclose(*scores, rtol=1e-9)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": "5000"}),
        ("4:cpu:/a\n3:memory:/docker/id", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_memory_is_that_of_the_processs_control_group(line, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "absent")
    assert 1e8 < _memory.host_bytes.__wrapped__() < np.inf
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    assert _memory.host_bytes.__wrapped__() == 5000


def test_ctrl_c_does_not_wait_for_a_sweeps_batch(monkeypatch):
    began, released, ended = (threading.Event() for _ in range(3))

    def batch(*_):
        began.set()
        released.wait(20)
        ended.set()
        return ()

    def interrupted(_):
        began.wait(20)
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxrc.search._launch.Launcher.compiled", lambda *_: batch)
    monkeypatch.setattr("jaxrc.search._launch.Future.result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxrc.sweep(lambda key: network(), {}, U, Y, key=KEY)
    assert began.is_set() and not ended.is_set()
    released.set()
