"""No call shares or changes its caller's arrays, or computes in their type."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrc
from tests.hardening.calls import calls
from tests.hardening.test_accepted import marked, numbers
from tests.test_every_system import GAIN, KEY, SYSTEMS


def aligned(array, offset=0):
    """A copy at such an address, since JAX takes those at a multiple of 64 without copying."""
    raw = np.zeros(array.nbytes + 128, np.uint8)
    own = raw[-raw.ctypes.data % 64 + offset :][: array.nbytes].view(array.dtype)
    own[:] = array.ravel()
    return own.reshape(array.shape)


def arrays_of(call):
    return {name: a for name, a in call.keywords.items() if isinstance(a, np.ndarray)}


@pytest.mark.parametrize("name", marked(name for name, c in calls().items() if arrays_of(c)))
@settings(max_examples=3)
@given(offset=st.sampled_from([0, 8]), junk=st.integers(2, 9))
def test_a_result_outlives_the_arrays_that_it_was_made_from(name, offset, junk):
    call = calls()[name]
    expected, mine = numbers(call()), {k: aligned(a, offset) for k, a in arrays_of(call).items()}
    result = call(**mine)
    for parameter, array in mine.items():
        np.testing.assert_array_equal(array, call.keywords[parameter])
        array[...] = junk
    np.testing.assert_array_equal(numbers(result), expected)


def test_a_key_of_raw_numbers_is_copied():
    raw = aligned(np.asarray(jax.random.PRNGKey(3)))
    expected, key = jaxrc.ESN(1, 5, key=jax.random.PRNGKey(3)), jaxrc._checks.as_key(raw)
    raw[:] = 0
    np.testing.assert_array_equal(jaxrc.ESN(1, 5, key=key).B, expected.B)


@functools.cache
def built(name):
    if name in SYSTEMS:
        return SYSTEMS[name](KEY, GAIN)
    return {"identity": jaxrc.Identity, "squares": jaxrc.Squares}[name](2)


@pytest.mark.parametrize("name", ["identity", "squares", "delays", "nvar", "static", "blocks"])
@given(row=st.lists(st.integers(12, 127), min_size=2, max_size=2))
def test_a_step_takes_its_own_floating_copy(name, row):
    system = built(name)
    expected = system(np.array([row], float))[0]
    for kind in (np.int8, np.float16, np.float64):
        u, state = (
            aligned(np.array(row, kind)),
            jax.tree.map(aligned, jax.device_get(system.init_state())),
        )
        y = system.step(state, u)[1]
        for array in (u, *jax.tree.leaves(state)):
            array[...] = 1
        assert y.dtype == np.float64
        np.testing.assert_allclose(y, expected, rtol=1e-12)
    traced = step(system, system.init_state(), np.array(row, np.int8))
    np.testing.assert_allclose(traced, expected, rtol=1e-12)


@jax.jit
def step(system, state, u):
    return system.step(state, u)[1]


def test_a_step_keeps_the_systems_precision_and_takes_a_state_of_integers():
    network = jaxrc.ESN(2, 4, key=KEY, dtype="float32")
    state, y = network.step(np.zeros(4, int), np.array([0.3, 0.1]))
    assert state.dtype == y.dtype == np.float32
    np.testing.assert_allclose(y, network([[0.3, 0.1]])[0], rtol=1e-6)
