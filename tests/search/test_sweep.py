"""Each member's score is that of its own fit, however the members are batched."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Status
from jaxrc.search import _fitting, _study
from tests.lowering import PLATFORMS, choices_of, faults
from tests.oracles import (
    Oscillators,
    count_compilations,
    esn_states,
    memory_task,
    oscillator_outputs,
    ridge,
)
from tests.search.problems import (
    CPUS,
    GRID,
    INPUTS,
    TARGETS,
    WASHOUT,
    members,
    network,
    numpy_nrmse,
    numpy_score,
    run,
)


def test_scores_equal_a_numpy_loop(dtype):
    result = run()
    assert list(result.axes) == ["spectral_radius", "leak", "seed", "penalty"]
    assert result.scores.shape == (2, 3, 2, 2) and not result.status.any()
    for index, point, key, penalty in members(result):
        expected = numpy_score(network(key, **point), penalty)
        assert result.scores[index] == pytest.approx(expected, rel=3e-5 if dtype == "f4" else 1e-11)


def test_devices_batches_and_blocks_that_do_not_divide_change_nothing(monkeypatch):
    expected = run(seeds=5, devices=CPUS[:1]).scores
    monkeypatch.setattr(_fitting, "BLOCK_ROWS", 37)
    shared = run(seeds=5, devices=CPUS, batch_size=32)
    assert len(CPUS) == 3
    np.testing.assert_allclose(shared.scores, expected, rtol=1e-11)
    np.testing.assert_array_equal(run(devices=CPUS[:1]).scores, expected[:, :, :2])


def test_more_members_and_new_values_compile_nothing():
    run(seeds=3, devices=CPUS[:1])
    grid = {"spectral_radius": np.linspace(0.1, 1, 11), "leak": [0.5, 1]}
    options = {"seeds": 3, "penalties": [0.1, 0.2], "devices": CPUS[:1]}
    assert count_compilations(lambda: run(grid, **options).scores) == 0


def test_build_and_score_are_taken_as_they_are_at_the_call():
    def build(key, **point):
        return network(key, input_scale=scale, **point)

    def score(predictions, targets):
        return sign * jaxrc.metrics.nrmse(predictions, targets)

    scale, sign, targets = 0.5, 1, TARGETS.copy()
    first = run(build=build, score=score, targets=targets)
    assert count_compilations(lambda: run(build=lambda **p: build(**p), score=score).scores) == 0
    scale, sign, targets[:] = 0.1, -1, 0
    second = run(build=build, score=score)
    for index, point, key, penalty in list(members(second))[::5]:
        assert second.scores[index] == pytest.approx(-numpy_score(build(key, **point), penalty))
    assert eqx.tree_equal(first.model, run().model)


def test_a_member_with_nan_weights_is_marked_ranked_last_and_harms_no_other():
    result = run(GRID | {"leak": [0.3, 1.5, 1.0]})
    np.testing.assert_array_equal(result.scores[:, ::2], run().scores[:, ::2])
    assert (result.status[:, 1] == Status.NONFINITE_STATES).all()
    assert np.isposinf(result.scores[:, 1]).all() and not result.status[:, ::2].any()
    *_, last, note = result.table().splitlines()
    assert "1.5" in last and "2 NONFINITE_STATES" in last and note.startswith("8 of 24")
    with pytest.warns(UserWarning, match="Every member .* NONFINITE_STATES"):
        hopeless = run(GRID | {"leak": [1.5, 2.0]})
    with pytest.raises(ValueError, match="none is best"):
        _ = hopeless.best


def test_a_list_of_points_with_sizes_that_are_dense_and_wider_than_the_rows():
    points = [{"size": size, "leak": leak} for size, leak in ((8, 0.5), (250, 1), (8, 0.9))]
    result = run(points, seeds=1, batch_size=2)
    assert list(result.axes) == ["point", "seed", "penalty"]
    for index, point, key, penalty in members(result):
        expected = numpy_score(network(key, **points[point["point"]]), penalty)
        assert result.scores[index] == pytest.approx(expected, rel=1e-10)


def test_a_users_system_score_and_ragged_series_with_a_long_path_of_penalties():
    def build(key, top):
        return Oscillators(jnp.linspace(0.3, top, 4), jax.random.normal(key, (4,)), 12)

    def worst(predictions, targets):
        return jnp.log(0.9 - jnp.abs(predictions - targets).mean())

    inputs, targets = zip(*(memory_task(n, seed=n) for n in (100, 60)), strict=True)
    penalties = np.logspace(-4, 4, 40)
    options = {"penalties": penalties, "score": worst, "standardize": False}
    result = run({"top": [1.0, 2.0]}, list(inputs), list(targets), build, **options)
    for index, point, key, penalty in list(members(result))[::13]:
        x = [oscillator_outputs(build(key, **point), u) for u in inputs]
        early = [np.concatenate([a[WASHOUT : len(a) * 4 // 5] for a in s]) for s in (x, targets)]
        late = [np.concatenate([a[len(a) * 4 // 5 :] for a in s]) for s in (x, targets)]
        weights, intercept = ridge(*early, penalty)
        expected = np.log(0.9 - np.abs(late[0] @ weights + intercept - late[1]).mean())
        assert result.scores[index] == pytest.approx(expected, rel=1e-9)


def test_a_kernel_on_a_validation_pair_scores_as_its_fit_does():
    held, rows = memory_task(60, seed=3), slice(80)
    build = lambda key, gain: jaxrc.VolterraKernel(1, gain=gain, decay=0.6)  # noqa: E731
    held = 0.8 * held[0], held[1]
    result = run({"gain": [0.3, 0.7]}, INPUTS[rows], TARGETS[rows], build, seeds=1, validation=held)
    for index, point, key, penalty in members(result):
        options = {"readout": jaxrc.Ridge(penalty), "washout": WASHOUT}
        model = jaxrc.fit(build(key, **point), INPUTS[rows], TARGETS[rows], **options)
        expected = numpy_nrmse(np.asarray(model(held[0]))[WASHOUT:], held[1][WASHOUT:])
        assert result.scores[index] == pytest.approx(expected, rel=1e-8)


def test_valid_time_is_that_of_forecasts_with_a_known_channel():
    time = np.arange(301)[:, None]
    drive = np.random.default_rng(0).uniform(-1, 1, (301, 1))
    series = np.hstack(
        [5 + np.sin(0.4 * time) * np.cos(0.09 * time) + np.roll(drive, 1) / 3, drive]
    )
    build = lambda key, leak: jaxrc.ESN(2, 36, degree=3, leak=leak, key=key)  # noqa: E731
    options = {"score": "valid_time", "horizon": 41, "seeds": 1}
    result = run({"leak": [0.5, 1.0]}, series[:-1], series[1:, :1], build, **options)
    assert len(np.unique(result.scores)) == 4
    shift, scale = series[:240].mean(0), series[:240].std(0)
    for index, point, key, penalty in members(result):
        reservoir, times = build(key, **point), []
        states = esn_states(reservoir, (series - shift) / scale)
        weights, intercept = ridge(states[WASHOUT:240], series[WASHOUT + 1 : 241, :1], penalty)
        A, B, bias = (np.asarray(a) for a in (reservoir.A.as_matrix(), reservoir.B, reservoir.bias))
        for start in range(240, 260):
            x, truth, errors = states[start], series[start + 1 : start + 42], []
            for row in truth:
                y = x @ weights + intercept
                errors.append(abs(y[0] - row[0]) / truth[:, 0].std())
                u = (np.append(y, row[1]) - shift) / scale
                x = x + point["leak"] * (np.tanh(A @ x + B @ u + bias) - x)
            times.append(np.argmax(np.append(errors, 1) > 0.4))
        assert result.scores[index] == pytest.approx(-np.mean(times))


@pytest.mark.parametrize("score", ["nrmse", "valid_time"])
def test_an_accelerators_program_gives_the_same_scores_and_lowers(score, launches, float32):
    series = np.sin(0.4 * np.arange(301)) + 0.02 * np.append(INPUTS, 0)
    data = {"inputs": series[:-1], "targets": series[1:], "score": score, "penalties": [1.0, 300]}
    with choices_of("cuda"):
        result = run(**data, batch_size=None)
    (count, _, (launcher, batches)), *later = launches
    assert count == 12 and not later
    np.testing.assert_allclose(result.scores, run(**data).scores, rtol=1e-4)
    batch = jax.tree.map(lambda a: a[0], batches)
    for platform, use_qr in zip(PLATFORMS, (score == "nrmse", score != "nrmse"), strict=True):
        assert faults(platform, lambda job, *rest: job(*rest), launcher._job, batch, use_qr) == []


def test_the_memory_budget_narrows_the_batches(monkeypatch, launches, on_scan):
    monkeypatch.setattr(_study, "most_threads", lambda _: 2)
    expected = run().scores
    narrow = run(batch_size=16, memory=4e6, devices=CPUS[:1])
    np.testing.assert_allclose(narrow.scores, expected, rtol=1e-11)
    launcher, batches = launches[-1][2]
    assert 1 < batches.values.shape[1] < 8
    needs = launcher.compiled(batches, False).compiled.memory_analysis()
    assert 1e6 < 2 * needs.temp_size_in_bytes < 4e6


def test_a_build_that_calls_lapack_on_a_batch_runs_one_batch_at_a_time(launches):
    def build(key, leak):
        A = jnp.linalg.qr(jax.random.normal(key, (100, 100)))[0]
        return jaxrc.ESN.from_weights(0.9 * A, np.ones((100, 1)), 0.1, leak=leak)

    assert not run({"leak": [0.5]}, build=build, seeds=40, devices=CPUS[:1]).status.any()
    assert hasattr(launches[-1][2][0]._turn, "locked")
    run(devices=CPUS[:1])
    assert not hasattr(launches[-1][2][0]._turn, "locked")
    run({"leak": [0.5]}, build=build, seeds=6, devices=CPUS)
    assert [count for count, *_ in launches[-2:]] == [3, 3]


def test_keys_of_another_generator_build_what_they_build_alone():
    key = jax.random.key(1, impl="rbg")
    result = run({}, key=key)
    for seed, own in enumerate(jax.random.split(key)):
        assert result.scores[seed, 0] == pytest.approx(numpy_score(network(own), 1e-3), rel=1e-10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"grid": {"leak": 0.5}}, TypeError, "expected a list of values"),
        ({"grid": {"leak": []}}, ValueError, "is empty"),
        ({"grid": {"penalty": [1.0]}}, ValueError, "pass `penalties`"),
        ({"grid": [{"leak": 0.5}, {"size": 9}]}, ValueError, "the same in every point"),
        ({"grid": [0.5]}, TypeError, "must map names to values"),
        ({"grid": {"size": [9, 0]}}, ValueError, "`size` must be at least 1"),
        ({"build": lambda key, leak, **_: network(key, int(leak))}, TypeError, "traced argument"),
        ({"build": lambda **_: None}, TypeError, "must be a system"),
        ({"build": 3}, TypeError, "must be a function"),
        ({"seeds": 0}, ValueError, "`seeds` must be at least 1"),
        ({"penalties": [1, -1]}, ValueError, "not negative, but holds -1"),
        ({"penalties": []}, ValueError, "expected a list of numbers"),
        ({"inputs": INPUTS[1:]}, ValueError, "299 rows and `targets` 300"),
        ({"inputs": TARGETS}, ValueError, "nan at row 40"),
        ({"validation": 1.0}, ValueError, "a fraction in"),
        ({"validation": 0.001}, ValueError, "leaves 0 rows"),
        ({"validation": 0.95}, ValueError, "leaves none to fit"),
        ({"validation": (INPUTS, np.ones((300, 2)))}, ValueError, "2 channels"),
        ({"score": lambda a, b: np.abs(a - b).max()}, TypeError, "must compute with jax.numpy"),
        ({"score": "accuracy"}, ValueError, "expected one of"),
        ({"score": lambda a, b: a - b}, ValueError, "expected one number"),
        ({"score": "valid_time"}, ValueError, "needs a one-step forecaster"),
        ({"targets": np.roll(INPUTS, -1), "horizon": 61}, ValueError, "has 60; lower it"),
        ({"memory": 1000}, ValueError, "and `memory` is 1,000"),
        ({"grid": {"size": [10**6]}, "targets": np.ones((300, 10**4))}, ValueError, "needs about"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


def test_a_tracer_is_refused():
    with pytest.raises(TypeError, match="works on the host"):
        jax.make_jaxpr(lambda u: run(inputs=u).scores)(INPUTS)
