"""A sweep's directory: it resumes to the same scores, and is refused by any other sweep."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.search.problems import CPUS, GRID, INPUTS, TARGETS, network, run


def test_only_missing_batches_run_and_give_the_same_bits(tmp_path, launches):
    path = tmp_path / "new/sweep"
    whole = run(directory=path, devices=CPUS[:1])
    files = sorted(path.glob("batch-*"))
    assert sum(count for count, *_ in launches) == 12 and len(files) == 4
    files[1].rename(path / ".jaxrc-0.tmp")
    for expected in (4, 0):
        launches.clear()
        again = run(directory=path, devices=CPUS[:1])
        assert sum(count for count, *_ in launches) == expected
        np.testing.assert_array_equal(again.scores, whole.scores)
        np.testing.assert_array_equal(again.status, whole.status)


@pytest.mark.slow
def test_a_process_killed_at_random_moments_resumes_to_identical_scores(tmp_path):
    script = """if True:
        import sys, tests.conftest, tests.search.problems
        tests.search.problems.run(directory=sys.argv[1], seeds=100)
    """
    finished = 0
    for delay in np.random.default_rng(0).uniform(0, 0.03, 2):
        command = [sys.executable, "-c", script, tmp_path]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
            while len(list(tmp_path.glob("batch-*"))) == finished and process.poll() is None:
                time.sleep(0.005)
            time.sleep(delay)
            process.kill()
        before, finished = finished, len(list(tmp_path.glob("batch-*")))
        assert before < finished < 200
    resumed = run(directory=tmp_path, seeds=100)
    np.testing.assert_array_equal(resumed.scores, run(seeds=100).scores)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"grid": GRID | {"leak": [0.3, 0.7, 1.0]}}, "grid"),
        ({"grid": dict(reversed(GRID.items()))}, "grid"),
        ({"key": jax.random.key(2)}, "key"),
        ({"seeds": 3}, "seeds"),
        ({"penalties": [1e-3, 2.0]}, "penalties"),
        ({"inputs": np.vstack([INPUTS[:-1], [[0.0]]])}, "inputs"),
        ({"targets": -TARGETS}, "targets"),
        ({"washout": 21}, "washout"),
        ({"validation": 0.3}, "validation"),
        ({"standardize": False}, "standardize"),
        ({"score": "mse"}, "score"),
        ({"build": lambda **point: network(**point, activation=jnp.sin)}, "build"),
    ],
)
def test_another_sweeps_directory_is_refused_and_left_as_it_is(tmp_path, change, name):
    run(directory=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"differs from this one in `{name}`"):
        run(directory=tmp_path, **change)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_a_score_that_differs_only_for_large_errors_is_refused(tmp_path):
    def capped(limit):
        return lambda predictions, targets: jnp.minimum(
            jnp.abs(predictions - targets), limit
        ).mean()

    run(directory=tmp_path, score=capped(1.0))
    run(directory=tmp_path, score=capped(1.0))
    with pytest.raises(ValueError, match="in `score function`"):
        run(directory=tmp_path, score=capped(2.0))


def test_foreign_damaged_and_newer_directories(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"holds 'notes\.txt' but no sweep\.json"):
        run(directory=tmp_path)
    path = tmp_path / "sweep"
    run(directory=path)
    batch, header = next(path.glob("batch-*")), path / "sweep.json"
    for size in (200, 3, 0):
        batch.write_bytes(batch.read_bytes()[:size])
        with pytest.raises(ValueError, match=f"{batch.name} is damaged.* Delete that file"):
            run(directory=path)
    header.write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="comes from a newer jaxrc"):
        run(directory=path)
    header.write_text("{")
    with pytest.raises(ValueError, match=r"sweep\.json is damaged"):
        run(directory=path)


def test_a_half_finished_directory_of_format_version_1_resumes(tmp_path, launches):
    shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "sweep")
    # Whole numbers, so that the data has the same bits on every machine.
    inputs, targets = (np.arange(300.0) ** power % 17 for power in (2, 3))
    resumed = run(GRID, inputs, targets, directory=tmp_path / "sweep")
    assert sum(count for count, *_ in launches) == 6
    expected = run(GRID, inputs, targets).scores.reshape(12, 2)
    for file in (Path(__file__).parent / "version_1").glob("batch-*"):
        with np.load(file) as saved:
            # Weights are drawn in float32, whose last bit differs between versions of JAX.
            np.testing.assert_allclose(saved["scores"], expected[saved["members"]], rtol=1e-5)
            expected[saved["members"]] = saved["scores"]
    np.testing.assert_array_equal(resumed.scores.reshape(12, 2), expected)
