"""Two real processes on loopback, joined by `jax.distributed`. They run `process_worker.py`."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from tests import process_worker as worker
from tests.oracles import esn_states, ridge
from tests.search.problems import numpy_score

PATIENCE = 300


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """Where each process has left its results, once both have run every job."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # gRPC would send even loopback traffic to a proxy.
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env["JAX_PLATFORMS"] = "cpu"
    if jax.__version_info__ < (0, 11):
        env["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
    paths, processes = [tmp_path_factory.mktemp("process") for _ in worker.DEVICES], []
    try:
        for number, path in enumerate(paths):
            command = [sys.executable, "-m", worker.__name__, str(port), str(number), str(path)]
            with (path / "log").open("w") as log:
                options = {"cwd": Path(__file__).parents[1], "stdout": log, "stderr": log}
                processes.append(subprocess.Popen(command, env=env, **options))
        # Where one fails, the other would wait for it.
        deadline = time.monotonic() + PATIENCE
        while None in (codes := [p.poll() for p in processes]) and not any(codes):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert codes == [0] * len(paths), "\n\n".join((path / "log").read_text() for path in paths)
    return paths


def results(directories, job):
    """What `job` returned in each process."""
    return [dict(np.load(path / f"{job}.npz")) for path in directories]


@pytest.mark.parametrize("name", worker.LEAKS)
@pytest.mark.slow
def test_every_process_saves_the_same_right_model(directories, name):
    first, second = (jaxrc.load(path / f"{name}.npz") for path in directories)
    assert eqx.tree_equal(first, second)
    states = esn_states(first.reservoir, worker.U)
    weights, intercept = ridge(states[10:], worker.Y[10:], 1e-2)
    np.testing.assert_allclose(first.readout.weights, weights, rtol=0, atol=1e-10)
    np.testing.assert_allclose(first.readout.intercept, intercept, rtol=0, atol=1e-10)


def test_the_model_runs_in_each_process(directories):
    model = jaxrc.load(directories[0] / "remembers.npz")
    states = esn_states(model.reservoir, worker.U[:20])
    expected = states @ np.asarray(model.readout.weights) + np.asarray(model.readout.intercept)
    for result in results(directories, "fit"):
        assert result["owners"].tolist() == [0, 0, 1]
        np.testing.assert_allclose(result["outputs"], expected, rtol=0, atol=1e-12)


def test_other_data_and_only_foreign_devices_are_refused_in_every_process(directories):
    for number, result in enumerate(results(directories, "refusals")):
        assert "`targets` differs between processes 0 and 1" in str(result["data"])
        assert f"none of the devices of this process, number {number}" in str(result["devices"])


def test_a_sweep_is_shared_and_resumes_from_the_leaders_directory(directories):
    data = {"inputs": worker.U[:200], "targets": worker.Y[:200], "washout": 10}
    # The workers' own weights: the last bit of a normal draw follows the compiler's flags.
    network = jaxrc.load(directories[0] / "forgets.npz").reservoir
    networks = (eqx.tree_at(lambda n: n.leak, network, np.array(i / 5)) for i in range(1, 6))
    expected = [numpy_score(network, 1e-2, **data) for network in networks]
    for result in results(directories, "sweep"):
        np.testing.assert_allclose(result["whole"].ravel(), expected, rtol=1e-10)
        np.testing.assert_array_equal(result["resumed"], result["whole"])
        assert "`standardize` differs between processes" in str(result["refusal"])
    assert [len(list(path.glob("sweep/batch-*"))) for path in directories] == [2, 0]
