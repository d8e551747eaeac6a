"""A small step's loop is one kernel; any other step must still run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.systems._sequence import run_in_sequence
from tests.oracles import esn_states

U = np.random.default_rng(0).normal(size=(40, 1))


def is_marked(step, state):
    program = jax.jit(lambda x, u: run_in_sequence(step, x, u)).lower(state, jnp.asarray(U))
    return "xla_cpu_small_call" in program.as_text()


@pytest.mark.parametrize(("size", "marked"), [(100, True), (200, False)])
def test_only_small_steps_are_marked_and_values_do_not_change(size, marked, dtype):
    A = np.random.default_rng(0).normal(size=(size, size)) / (2 * size**0.5)
    network = jaxrc.ESN.from_weights(A, np.ones((size, 1)), 0.1)
    found = is_marked(lambda x, u: network.step(x, u), network.init_state())
    assert found == (marked and jax.default_backend() == "cpu")
    np.testing.assert_allclose(network(U), esn_states(network, U), atol=20 * np.finfo(dtype).eps)


def test_a_step_that_needs_the_runtime_is_left_alone():
    def step(x, u):
        return jnp.sort(x.at[0].set(u[0])), x

    assert not is_marked(step, jnp.zeros(3))
