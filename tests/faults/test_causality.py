"""However a run is cut up, each row is the sequential scan's, at that row's own scale."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrc

STEPS, KEY = 8192, jax.random.key(0)


class Normaliser(jaxrc.AbstractSystem):
    """Standardises by a running mean and variance, which are held in one array."""

    input_size = output_size = 1

    def init_state(self):
        return jnp.array([0.0, 1.0], jnp.float32)

    def step(self, state, u):
        mean, variance = state
        moved = jnp.stack([u[0], (u[0] - mean) ** 2])
        return 0.9 * state + 0.1 * moved, (u - mean) / jnp.sqrt(variance)


@functools.cache
def built(name):
    network = functools.partial(jaxrc.ESN, 1, 50, bias_scale=0, spectral_radius=0.8, key=KEY)
    return {
        "network": network,
        "slow": lambda: network(leak=0.2),
        "normaliser": Normaliser,
        "deep": lambda: jaxrc.Concat(network(), jaxrc.NVAR(1, 2)),
        "linear": lambda: jaxrc.LinearSystem.random(1, 8, key=KEY),
        "diagonal": lambda: jaxrc.DiagonalReservoir(1, 8, max_radius=0.8, key=KEY),
    }[name]()


@jax.jit
def scanned(system, inputs):
    return jax.lax.scan(lambda x, u: system.step(x, u), system.init_state(), inputs)[1]


def assert_rows_agree(outputs, expected):
    sizes = np.abs(expected).max(1)
    # A row's scale is that of the rows just before it too, since it may be passing through zero.
    scale = np.lib.stride_tricks.sliding_window_view(np.pad(sizes, (7, 0)), 8).max(1)
    assert (np.abs(outputs - expected).max(1) <= 1e-4 * scale).all()


@pytest.mark.parametrize("name", ["network", "slow", "normaliser", "deep", "linear", "diagonal"])
@settings(max_examples=12)
@given(
    first=st.integers(1, STEPS - 1), count=st.sampled_from([1, 40, STEPS]), power=st.integers(3, 12)
)
def test_outputs_never_depend_on_later_inputs(name, first, count, power):
    with jax.enable_x64(False):
        system = built(name)
        quiet = 1e-6 * np.random.default_rng(first).normal(size=(STEPS, 1)).astype(np.float32)
        loud = quiet.copy()
        loud[first : first + count] *= 10.0**power
        outputs = np.asarray(system(loud))
        assert_rows_agree(outputs[:first], np.asarray(system(quiet))[:first])
        assert_rows_agree(outputs, np.asarray(scanned(system, loud)))


@pytest.mark.slow
def test_a_loud_segment_on_one_device_does_not_excuse_another(float32):
    quiet = 1e-6 * np.random.default_rng(0).normal(size=(6000, 1))
    inputs = np.where(np.arange(6000)[:, None] > 3000, 1e6 * quiet, quiet)
    network = jaxrc.ESN(1, 6, bias_scale=0, leak=0.004, spectral_radius=0.5, key=KEY)
    targets = (
        np.array(scanned(network, inputs.astype(np.float32)))[:, :1]
        + 1e-9 * inputs[::-1].clip(-1e-6, 1e-6) * 1e6
    )
    targets[3000:] = np.nan
    options = dict(readout=jaxrc.Ridge(1e-14), standardize=False)
    one, shared = (
        jaxrc.fit(network, inputs, targets, devices=d, **options)
        for d in (None, jax.devices("cpu"))
    )
    np.testing.assert_allclose(shared(quiet), one(quiet), atol=1e-3 * np.nanstd(targets))
