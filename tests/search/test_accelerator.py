"""What a sweep asks of a device: batched solves, no needless rerun, and the memory that it has."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import _platform
from jaxrc.search import _launch, _plan
from tests.labelled import waves
from tests.lowering import choices_of, lower
from tests.search.problems import CPUS, INPUTS, TARGETS, members, network, numpy_score, run

LEAKS = {"leak": [0.5, 1.0]}
_SEQUENCES, _LABELS = waves(40)
KINDS = {
    "many penalties": {"penalties": np.logspace(-3, 2, 41)},
    "few rows": {
        "inputs": INPUTS[:60],
        "targets": TARGETS[:60],
        "build": lambda key, leak: network(key, 70, leak=leak),
    },
    "sequences": {
        "inputs": _SEQUENCES,
        "targets": _LABELS,
        "build": lambda key, leak: jaxrc.ESN(2, 70, leak=leak, key=key),
        "representation": "mean",
        "washout": 0,
        "penalties": [0.1, 1.0],
    },
    "dual form": {"readout": jaxrc.KernelRidge()},
    "low rank": {
        "readout": jaxrc.Ridge(rank=6),
        "build": lambda key, leak: network(key, 12, leak=leak),
    },
    "kernel": {
        "inputs": INPUTS[:80],
        "targets": TARGETS[:80],
        "build": lambda key, leak: jaxrc.VolterraKernel(1, gain=0.6 * leak, decay=0.6),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_cholesky_factors_give_the_scores_that_decompositions_do(kind, launches):
    with choices_of("cuda"):
        result = run(LEAKS, **KINDS[kind])
    ((_, use_qr, (launcher, batches)),) = launches
    batch = jax.tree.map(lambda a: a[0], batches)
    text = lower("cuda", lambda job, *rest: job(*rest), launcher._job, batch, use_qr)
    assert set(re.findall(r"@cu(?:solver|blas)_([a-z]+)", text)) <= {"potrf"}
    expected = run(LEAKS, **KINDS[kind], devices=CPUS[:1])
    np.testing.assert_allclose(result.scores, expected.scores, rtol=1e-9)


@pytest.mark.parametrize(
    ("platform", "weak", "reruns"),
    [
        ("cpu", [0.5, 2e-4, 0.4, 3e-4], [(1, 1), (1, 1)]),
        pytest.param("cuda", [0.5, 0.4, 2e-4, 0.3], [(1, 1)], marks=pytest.mark.slow),
        pytest.param("cuda", [3e-4, *[0.5] * 17, 2e-4], [(2, 16)], marks=pytest.mark.slow),
    ],
)
def test_only_what_float32_normal_equations_lose_runs_again(
    platform, weak, reruns, float32, launches
):
    rng = np.random.default_rng(0)
    basis, inputs = np.linalg.qr(rng.normal(size=(120, 120)))[0], rng.normal(size=(750, 120))
    targets = inputs @ rng.normal(size=(120, 1)) + rng.normal(size=(750, 1))

    def build(key, weak):
        mixing = basis * jnp.where(np.arange(120) < 60, 1, weak)[None]
        return jaxrc.LinearSystem(np.zeros((1, 1)), np.zeros((1, 120)), np.zeros((120, 1)), mixing)

    options = {"seeds": 1, "penalties": [1e-5, 1.0], "batch_size": 32, "devices": CPUS[:1]}
    with choices_of(platform) if platform == "cuda" else contextlib.nullcontext():
        result = run({"weak": weak}, inputs, targets, build, **options)
    first, *later = launches
    assert first[:2] == (len(weak), False) and not result.status.any()
    assert [(count, batches.values.shape[1]) for count, _, (_, batches) in later] == reruns
    assert all(use_qr and not batches.chosen.at_once for _, use_qr, (_, batches) in later)
    for index, point, key, penalty in list(members(result))[-8:]:
        mixed = lambda system, u: u @ np.asarray(system.D, float).T  # noqa: E731
        expected = numpy_score(build(key, **point), penalty, mixed, inputs, targets)
        assert result.scores[index] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "cpu"])
@pytest.mark.parametrize("share", [0.002, 0.05, 0.9])
def test_reruns_hold_each_failure_once(platform, share):
    rng = np.random.default_rng(0)
    failed = rng.random((40, 50)) < share
    failed[:20] = False
    failures = [
        _plan.Tile(top + np.arange(20), np.arange(50), failed[top : top + 20]) for top in (0, 20)
    ]
    seen = np.zeros(failed.shape, int)
    with choices_of(platform):
        again = list(_plan.reruns(failures))
    for seeds, points, wanted in again:
        np.add.at(seen, (seeds[:, None], points[None]), wanted)
    np.testing.assert_array_equal(seen, failed)
    assert len(again) == (1 if platform == "cuda" else failed.sum())


@pytest.mark.parametrize("factor", [0.02, 5])
@pytest.mark.slow
def test_batches_fill_their_memory_whatever_the_first_reckoning(factor, monkeypatch, launches):
    reckon = _plan.Blueprint.numbers
    monkeypatch.setattr(
        _plan.Blueprint, "numbers", lambda *a: tuple(int(factor * n) for n in reckon(*a))
    )
    with choices_of("cuda"):
        run({"leak": np.linspace(0.1, 1, 200)}, seeds=1, batch_size=None, memory=2e7)
    launcher, batches = launches[-1][2]
    assert (
        1e7 < launcher.compiled(batches, False).compiled.memory_analysis().temp_size_in_bytes < 2e7
    )


@pytest.mark.slow
def test_a_sweep_is_built_and_compiled_for_its_own_devices(monkeypatch):
    built, compiled = set(), set()

    def build(key, leak):
        built.add(_platform.device())
        return network(key, leak=leak)

    monkeypatch.setattr(_launch, "compiler_options", lambda _: compiled.add(_platform.device()))
    assert not run(LEAKS, build=build, seeds=1, devices=CPUS[2:]).status.any()
    assert built == compiled == {CPUS[2]}
