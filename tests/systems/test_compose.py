"""Chains, concatenations and the plain parts, against NumPy."""

import jax
import numpy as np
import pytest

import jaxrc
from jaxrc import ESN, Chain, Concat, Feedback, Identity, Noisy, Parallel, Squares
from jaxrc._frames import Schema
from jaxrc.core import as_dataset, check_inputs, run_whole, traits
from jaxrc.training import scale_inputs
from tests.oracles import esn_states

RNG = np.random.default_rng(0)
# Long enough for lanes.
U = RNG.normal(size=(1100, 2))


def network(inputs, leak=1.0):
    weights = RNG.normal(size=(3, 3)) / 4, RNG.normal(size=(3, inputs)), RNG.normal(size=3)
    return ESN.from_weights(*weights, leak=leak)


class Timed(jaxrc.AbstractSystem):
    """Its last input is a time step."""

    input_size: int
    input_bound: float = 2.0
    output_size = 1

    def init_state(self):
        return ()

    def step(self, state, u):
        return state, u[:1] * u[-1:]

    def _traits(self):
        return super()._traits()._replace(raw_channels=(self.input_size - 1,))


def test_a_deep_network_with_inputs_and_squares():
    first, second = network(2, 0.5), network(3)
    deep = Chain(first, Concat(Identity(3), second))
    system = Chain(Concat(deep, Identity(2)), Squares(8, alternate=True), Squares(8))
    lower = esn_states(first, U)
    x = np.hstack([lower, esn_states(second, lower), U])
    x[:, 1::2] **= 2
    assert (system.input_size, system.output_size, system.state_size) == (2, 16, 6)
    np.testing.assert_allclose(system(U), np.hstack([x, x**2]), atol=1e-12)


def test_parts_that_all_run_whole_do_so_together():
    features = jaxrc.RandomFeatures(2, 3, key=None, activation=jax.numpy.tanh)
    system = Chain(Concat(features, Identity(2)), Squares(5, alternate=True))
    x = np.hstack([np.tanh(U @ np.asarray(features.weights).T + np.asarray(features.bias)), U])
    x[:, 1::2] **= 2
    whole = jax.jit(lambda u: run_whole(system, system.init_state(), u, len(u))[1])(U)
    np.testing.assert_allclose(whole, x, atol=1e-12)
    mixed = Concat(Identity(2), Chain(network(2), Squares(3)))
    assert run_whole(mixed, mixed.init_state(), U, len(U)) is None


def test_bounds_and_time_steps_reach_the_scaling_through_copies():
    system = Chain(Concat(network(2), Identity(2)), Concat(Timed(5), Timed(5, 0.5)))
    data = as_dataset(U, U, 2, 0, U.dtype, Schema())
    scaled = scale_inputs(system, data, True)[1].inputs
    np.testing.assert_allclose(np.abs(scaled[:, 0]).max(), 0.8 * 0.5)
    np.testing.assert_array_equal(scaled[:, 1], U[:, 1])
    with pytest.warns(UserWarning, match="`input_bound` of 0.5"):
        check_inputs(system, U.clip(-1, 1))
    hidden = Chain(network(2), Timed(3))
    assert not hasattr(hidden, "input_bound")
    assert traits(hidden).raw_channels == ()
    assert traits(Feedback(Timed(3), 1)).raw_channels == (1,)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda n: Chain(), TypeError, "empty"),
        (lambda n: Concat([n, n]), TypeError, r"Concat\(\*layers\)"),
        (lambda n: Chain(n, jaxrc.Ridge()), TypeError, r"`systems\[1\]` must be a system"),
        (lambda n: Chain(n, Squares(4)), ValueError, "gives 3 outputs.*takes 4 inputs"),
        (lambda n: Concat(n, Identity(3)), ValueError, "takes 3 inputs.* 2"),
        (lambda n: Concat(n, jaxrc.VolterraKernel(2)), TypeError, "VolterraKernel"),
        (lambda n: Chain(Feedback(n, 1), Squares(3)), TypeError, "around the whole"),
        (lambda n: Concat(Noisy(Feedback(n, 1), 0.1)), TypeError, "around the whole"),
        (lambda n: Concat(n, jax.tree.map(np.float32, n)), TypeError, "float32 and float64"),
        (lambda n: Concat(jax.tree.map(lambda a: a[None], n)), ValueError, "stack"),
        (lambda n: Noisy(n, -1), ValueError, "`scale`"),
        (lambda n: Noisy(Identity(2), 1), ValueError, "without a state"),
        (lambda n: Feedback(n, 2), ValueError, "leaves none of the 2 inputs"),
        (lambda n: Parallel(n, 4, overlap=1), ValueError, "none for a group's own sites"),
        (lambda n: Parallel([n], 2, overlap=0), ValueError, "lists 1 systems"),
        (lambda n: Parallel([n, n], 2, overlap=0, shared=True), ValueError, "one system"),
        (lambda n: Parallel([n, Identity(2)], 2, overlap=0), ValueError, r"`local\[1\]` differs"),
        (lambda n: Parallel(Timed(3), 2, overlap=1), ValueError, "time step"),
        (lambda n: jaxrc.fit(Feedback(n, 1), U[:, 0], U), ValueError, "2 channels.*channels=1"),
        (
            lambda n: jaxrc.fit(Parallel(Identity(1), 2, overlap=0), U, U[:, 0]),
            ValueError,
            "divide",
        ),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make(network(2))
