"""An accelerator's choices give the CPU's numbers, and the entry points lower for it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from jax import lax

import jaxrc
from jaxrc import _platform
from jaxrc._programs import compiler_options
from jaxrc.core import LinearReadout, ModuleReadout, Scaling
from jaxrc.core._chunks import chunking
from jaxrc.core._drive import run_chunk
from jaxrc.core._lanes import lane_count
from jaxrc.core._recurrence import Sizes
from jaxrc.families import assemble_esn
from jaxrc.metrics import mse, nmse, nrmse, rmse, valid_time
from jaxrc.operators import Dense, FixedDegree
from tests.lowering import PLATFORMS, choices_of, faults, traced_faults
from tests.oracles import esn_states
from tests.test_every_system import SYSTEMS

U = np.random.default_rng(0).normal(size=(16_411, 1)).astype(np.float32)
SHORT = U[:1100]


def ones(*shape):
    return np.ones(shape, np.float32)


def network(**options):
    return jaxrc.ESN(1, 64, key=None, **options)


def as_model(reservoir):
    weights = np.linspace(-0.1, 0.1, reservoir.output_size, dtype=reservoir.B.dtype)[:, None]
    readout = LinearReadout(weights, ones(1), ones())
    return jaxrc.Model(Scaling(ones(1), ones(1)), reservoir, readout, np.int32(0))


def reduced():
    fields = Dense(ones(20, 6)), ones(20, 1), ones(20), ones()
    return as_model(assemble_esn(*fields, jnp.tanh, ones(6, 20), ones(6), ones(6)))


def gradient(model, inputs):
    return eqx.filter_grad(lambda m: jnp.sum(m(inputs) ** 2))(model)


ENTRY_POINTS = {
    "construction": lambda: (
        lambda k: [jaxrc.ESN(1, n, key=k) for n in (64, 300)],
        jax.random.key(0),
    ),
    "run": lambda: (jaxrc.Model.run, as_model(network()), SHORT),
    "fit": lambda: (jaxrc.fit, network(), SHORT, SHORT),
    "forecast": lambda: (jaxrc.forecast, as_model(network()), U[:20], 48),
    "gradient": lambda: (gradient, as_model(network()), U[:400]),
    "metrics": lambda: (lambda y: [f(y, -y) for f in (mse, rmse, nmse, nrmse, valid_time)], SHORT),
    "projection": lambda: (jaxrc.balanced_projection, as_model(network()), U[:100], 4),
    "truncation": lambda: (
        jaxrc.balanced_truncation,
        jaxrc.LinearSystem(ones(4, 4) / 8, ones(4, 1), ones(2, 4)),
        2,
    ),
    "reduced step": lambda: (jaxrc.Model.step, reduced(), ones(6), U[0]),
}


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_points_lower_with_nothing_for_the_host_to_do(name, platform, float32):
    assert faults(platform, *ENTRY_POINTS[name]()) == []


class Stepping(jaxrc.AbstractSystem):
    """x' = function(x + u)."""

    function: object = eqx.field(static=True)
    input_size = output_size = 1

    def init_state(self):
        return jnp.zeros(1)

    def step(self, state, u):
        state = self.function(state + u)
        return state, state


def by_way_of_the_host(x):
    return jax.device_put(jax.device_put(x, jax.memory.Space.Host), jax.memory.Space.Device)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    "function, fault",
    [
        (lambda x: jax.pure_callback(np.sin, x, x), "a host callback"),
        (by_way_of_the_host, "a transfer in a loop"),
        (lambda x: ones(1, 1) @ x, "a product that may round"),
        (lambda x: lax.while_loop(lambda x: x[0] > 1, jnp.sin, x), "a wait in a time loop"),
        (lambda x: x.at[x.astype(int)].add(1), "a scatter in a time loop"),
    ],
)
def test_the_check_can_fail(function, fault, platform, float32):
    (found,) = faults(platform, Stepping(function), U[:32])
    assert found.startswith(fault)


def test_the_check_sees_steps_in_a_loop_of_unknown_length():
    def run(inputs, count):
        return lax.fori_loop(0, count, lambda t, x: x / 2 + inputs[t], inputs[0])

    assert traced_faults(run, U, np.int32(5)) == ["a step in a loop of unknown length"]


@pytest.mark.parametrize("name", [name for name in SYSTEMS if name != "volterra"])
def test_no_system_makes_the_host_wait_for_its_steps(name):
    def run(key, inputs, count):
        system = SYSTEMS[name](key, 0.5)
        return [
            run_chunk(system, system.init_state(), inputs, rows, cut)[:2]
            for rows, cut in [(count, True), (count, False), (len(inputs), True)]
        ]

    found = traced_faults(run, jax.random.key(0), np.ones((4096, 2)), np.int32(3000))
    # An adaptive solver cannot know its number of steps.
    assert bool(found) == (name == "continuous"), found


def test_the_device_that_holds_the_weights_decides():
    seen, other = [], jax.devices("cpu")[1]

    def activation(x):
        seen.append(_platform.device())
        return jnp.tanh(x)

    esn = jax.device_put(network(activation=activation), other)
    esn(U[:8])
    assert seen[-1] == other
    esn.step(esn.init_state(), U[0])
    assert seen[-1] == other


@pytest.mark.parametrize(
    "size, memory, lanes", [(2000, 60, 1024), (5000, 60, 1024), (5000, 6, 256)]
)
def test_a_chunk_is_sized_from_the_card(size, memory, lanes):
    known = Sizes(np.dtype("float32"), (), size, 12 * size)
    with choices_of("cuda", memory=memory * 10**9):
        capacity, _ = chunking(known, size, 10**6, True)
        assert lane_count(capacity) == lanes
    assert 4 * size * capacity <= memory * 10**9 / 16


def test_options_that_the_user_has_set_stand(optimised, monkeypatch):
    with choices_of("cuda"):
        assert "WHILE" in compiler_options()["xla_gpu_enable_command_buffer"]
        monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
        assert list(compiler_options()) == ["xla_gpu_enable_triton_gemm"]


def test_choices_do_not_outlive_their_context():
    lanes = jax.jit(lambda: lane_count(10**6))
    with choices_of("cuda"):
        assert lanes() == 1024
    with choices_of("cpu"):
        assert lanes() == 64


@pytest.mark.parametrize(
    "platform, dtype", [("cuda", "float32"), ("tpu", "float64")], indirect=["dtype"]
)
def test_lanes_give_the_same_numbers(platform, dtype):
    # The lanes of the second meet after many passes, and those of the third never.
    for leak in (1.0, 0.1, 0.001):
        esn = network(leak=leak)
        with choices_of(platform):
            assert lane_count(len(U)) == 256
            state, outputs = esn.run(U)
        expected, tolerance = esn_states(esn, U), np.finfo(dtype).eps * (32 + 1 / leak)
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=tolerance)
        np.testing.assert_allclose(state, expected[-1], rtol=0, atol=tolerance)


@pytest.mark.parametrize("pole", [0.9, 1.0, 1.2])
def test_a_linear_run_gives_the_same_numbers(pole):
    # The powers of the last grow too fast for blocks, so all of it runs step by step.
    system, inputs = jaxrc.LinearSystem([[pole]], [[1.0]], [[1.0]]), U[:1500].astype(float)
    with choices_of("cuda"):
        state, outputs = system.run(inputs)
    states = scipy.signal.lfilter([1], [1, -pole], inputs, axis=0)
    np.testing.assert_allclose(outputs, states, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(state, states[-1], rtol=1e-9)


def test_forecasts_and_gradients_are_the_same():
    # Both accelerators multiply these links densely, while the CPU gathers them.
    model = as_model(jaxrc.ESN(1, 104, degree=17, key=None))

    def results():
        return jax.tree.leaves((jaxrc.forecast(model, U[:3], 150), gradient(model, U[:9])))

    with choices_of("cuda"):
        ours = results()
    for a, b in zip(ours, results(), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "platform, degree, gathers, unroll",
    [("cpu", 17, True, 1), ("cuda", 10, True, 8), ("cuda", 17, False, 8), ("tpu", 10, False, 4)],
)
def test_a_run_takes_the_platforms_form(platform, degree, gathers, unroll, on_scan):
    links = FixedDegree(np.zeros((degree, 104), np.int32), ones(degree, 104), 104)
    esn = assemble_esn(links, ones(104, 1), ones(104), ones(), jnp.tanh)
    with choices_of(platform):
        text = str(jax.make_jaxpr(lambda: esn(U[:16]))())
    assert ("gather[" in text) == gathers
    assert f"unroll={unroll}" in text


def test_a_key_gives_the_same_network():
    with choices_of("tpu"):
        ours = network()
    assert eqx.tree_equal(ours, network())


class Doubled(jaxrc.Model):
    def step(self, state, u):
        state, y = super().step(state, u)
        return state, 2 * y


@pytest.mark.parametrize(
    "kind, module, rows",
    [(jaxrc.Model, False, 263), (jaxrc.Model, True, 12), (Doubled, False, 12)],
)
def test_a_readout_outside_the_loop_gives_a_plain_scans_gradient(kind, module, rows, dtype):
    inner = as_model(jaxrc.ESN(1, 16, key=None, leak=0.5))
    layers = eqx.nn.MLP(16, 1, 4, 1, jnp.tanh, key=jax.random.key(0))
    readout = ModuleReadout(layers, 16, 1) if module else inner.readout
    model = kind(Scaling(ones(1) / 3, 2 * ones(1)), inner.reservoir, readout, inner.status)
    model = jax.tree.map(lambda a: jnp.asarray(a, dtype) if eqx.is_inexact_array(a) else a, model)
    batch = jnp.asarray(U[: 2 * rows].reshape(2, rows, 1), dtype)

    def plain(model, inputs):
        return lax.scan(lambda x, u: model.step(x, u), model.init_state(), inputs)[1]

    def slopes(run):
        def loss(both):
            return jnp.mean(jnp.sin(jax.vmap(run, (None, 0))(*both)))

        return eqx.filter_jit(eqx.filter_value_and_grad(loss))((model, batch))

    with choices_of("cuda"):
        ours = slopes(kind.__call__)
    tolerance = 100 * np.finfo(dtype).eps
    assert eqx.tree_equal(ours, slopes(plain), rtol=tolerance, atol=tolerance)
