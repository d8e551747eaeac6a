"""Which path is taken, and that the number of threads changes no bit."""

import os
import threading
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.core._compiled import has_kernel
from jaxrc.kernels import _library, describe_path
from jaxrc.operators import Dense


@pytest.fixture
def fresh(monkeypatch):
    """Forgets the library and the choice, for one test."""
    for name in ("supported_sets", "instruction_set"):
        monkeypatch.setattr(_library, name, getattr(_library, name).__wrapped__)
    with jax.default_device(jax.devices("cpu")[0]):
        yield monkeypatch


def test_the_environment_chooses(fresh):
    if not _library.supported_sets():
        pytest.skip("this installation has no kernels")
    for value, said in [
        ("0", "XLA's scan (JAXRC_KERNELS is 0)"),
        ("baseline", "kernels (baseline)"),
    ]:
        fresh.setenv("JAXRC_KERNELS", value)
        assert describe_path().endswith(said)
    fresh.setenv("JAXRC_KERNELS", "off")
    with pytest.raises(ValueError, match="JAXRC_KERNELS is 'off', expected 0"):
        describe_path()


def test_without_the_library_the_scan_runs(fresh):
    fresh.delenv("JAXRC_KERNELS", raising=False)
    fresh.setattr(_library, "_FILE", Path("absent.so"))
    assert describe_path() == "XLA's scan (installed without a C++ compiler)"
    assert not has_kernel(jaxrc.ESN(1, 8, key=None))


def test_what_the_kernels_do_not_know_takes_the_scan(best_set):
    class Halved(jaxrc.ESN):
        def step(self, state, u):
            return super().step(state / 2, u)

    class Negated(Dense):
        def mv(self, x):
            return -super().mv(x)

    esn = jaxrc.ESN(1, 8, key=None)
    assert has_kernel(esn) and has_kernel(jaxrc.Noisy(esn, 0.1))
    others = [
        Halved(1, 8, key=None),
        jaxrc.ESN(1, 8, key=None, activation=jnp.sin),
        eqx.tree_at(lambda e: e.A, esn, Negated(esn.A.matrix)),
        eqx.tree_at(lambda e: e.B, esn, esn.B.astype(np.float32)),
        eqx.tree_at(lambda e: e.bias, esn, jnp.zeros(1)),
    ]
    assert not any(map(has_kernel, others))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
def test_results_do_not_depend_on_the_threads(best_set):
    cores, esn = os.sched_getaffinity(0), jaxrc.ESN(1, 70, key=None, dtype=np.float32)
    inputs = np.random.default_rng(0).normal(size=(9000, 1)).astype(np.float32)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda esn: jnp.sum(esn(inputs) ** 2)))

    def results():
        model = jaxrc.fit(esn, inputs, np.roll(inputs, 2), readout=jaxrc.Ridge(1.0))
        return jax.block_until_ready([esn(inputs), gradient(esn), model.readout])

    def confine(allowed):
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), allowed)

    expected, at_once = results(), []
    try:
        confine({min(cores)})
        assert eqx.tree_equal(results(), expected)
    finally:
        confine(cores)
    # A caller who finds the pool busy works alone.
    run = jax.jit(lambda u: esn(u)).lower(inputs).compile()
    threads = [
        threading.Thread(target=lambda: at_once.append(np.asarray(run(inputs)))) for _ in range(6)
    ]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    np.testing.assert_array_equal(at_once, [run(inputs)] * 6)
