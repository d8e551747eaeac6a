"""The kernel, interpreted, gives the scan's forecast and a NumPy loop's, and it lowers."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
from jax.experimental.pallas import mosaic_gpu

import jaxrc
from jaxrc import _platform, _programs
from jaxrc.core import LinearReadout, ModuleReadout, Scaling, assemble
from jaxrc.families import LinearCore, assemble_esn
from jaxrc.kernels import pallas
from jaxrc.operators import BlockDiagonal, Dense
from jaxrc.training._fused import check_fusable
from tests.lowering import PLATFORMS, choices_of, faults, lower
from tests.oracles import central_difference, count_compilations

# Only a CPU runs the kernel in float64.
pytestmark = pytest.mark.usefixtures("on_cpu")

RNG = np.random.default_rng(0)
HISTORY, KNOWN = RNG.normal(size=(2051, 3)), RNG.normal(size=(2053, 1))
EPS = np.finfo(np.float32).eps
IN_NUMPY = {
    jnp.tanh: np.tanh,
    jax.nn.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    jax.nn.relu: lambda x: np.maximum(x, 0),
    jax.nn.identity: lambda x: x,
}


def model(neurons, states=None, inputs=3, outputs=2, activation=jnp.tanh, seed=0):
    """A full network, or with `states` a reduced one, whose closed loop forgets rounding errors."""
    rng, size = np.random.default_rng(seed), states or neurons

    def draw(*shape, low=-1.0, high=1.0):
        return jnp.asarray(rng.uniform(low, high, shape))

    def matrix(*shape):
        return draw(*shape) / max(shape) ** 0.5 / 1.5

    fields = Dense(matrix(neurons, size)), draw(neurons, inputs), draw(neurons)
    leak = draw(*(() if states else (size,)), low=0.5)
    reduced = (matrix(size, neurons), draw(size), draw(size)) if states else ()
    return jaxrc.Model(
        Scaling(draw(inputs), draw(inputs, low=1, high=3)),
        assemble_esn(*fields, leak, activation, *reduced),
        LinearReadout(matrix(size, outputs), draw(outputs), draw()),
        jnp.int32(0),
    )


def loop(model, history, known):
    model = jax.tree.map(lambda a: np.asarray(a, float), model)
    net, f = model.reservoir, IN_NUMPY[model.reservoir.activation]
    x, rows = np.zeros(net.size) if net.x0 is None else net.x0, []
    for t in range(len(history) + len(known) - 1):
        u = history[t] if t < len(history) else np.append(rows[-1], known[t - len(history)])
        h = f(
            net.A.matrix @ x + net.B @ ((u - model.scaling.shift) / model.scaling.scale) + net.bias
        )
        x = (1 - net.leak) * x + net.leak * (h if net.E is None else net.E @ h + net.e)
        rows.append(x @ model.readout.weights + model.readout.intercept)
    return np.array(rows[len(history) - 1 :])


def forecast(model, history=HISTORY[:9], fused=True):
    return jaxrc.forecast(model, history, 12, known=KNOWN[:12], fused=fused)


@pytest.fixture
def gpu_kernels(monkeypatch, float32):
    """Runs what a GPU gets, in Mosaic GPU's own interpreter, and lists the kernels that it made."""
    made, kernel = [], mosaic_gpu.kernel

    def interpreted(*arguments, **options):
        made.append(options["out_type"])
        return kernel(*arguments, interpret=InterpretGPUParams(), **options)

    monkeypatch.setattr(mosaic_gpu, "kernel", interpreted)
    monkeypatch.setattr(_programs, "_lasting", _programs._Recent(100))
    if jax.__version_info__ < (0, 12):
        # Their interpreter lacks these operations, which only say which thread holds each number.
        monkeypatch.setattr(mosaic_gpu, "load", lambda ref, layout, optimized: ref[...])
        monkeypatch.setattr(mosaic_gpu, "layout_cast", lambda tile, layout: tile)
        monkeypatch.setattr(mosaic_gpu, "store", None, raising=False)
    with choices_of("cuda"):
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(70, 5, 3, 2), (256, 32, 9, 8)], ids=["small", "largest"])
def test_the_kernel_of_a_gpu_matches(sizes, gpu_kernels):
    small, history = model(*sizes), np.tile(HISTORY[:3], 3)[:, : sizes[2]]
    # Under `jit` no steps are added, each of which is slow to interpret.
    fused = jax.jit(partial(jaxrc.forecast, steps=4, known=KNOWN[:4], fused=True))(small, history)
    np.testing.assert_allclose(fused, loop(small, history, KNOWN[:4]), rtol=0, atol=32 * EPS)
    assert gpu_kernels


@pytest.mark.slow
def test_the_kernel_of_a_gpu_matches_under_vmap(gpu_kernels):
    members = [model(9, 3, seed=seed) for seed in range(2)]
    stack = jax.tree.map(lambda *a: jnp.stack(a), *members)
    expected = [loop(member, HISTORY[:9], KNOWN[:12]) for member in members]
    np.testing.assert_allclose(jax.jit(jax.vmap(forecast))(stack), expected, rtol=0, atol=32 * EPS)
    assert gpu_kernels


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(70, 5, 3, 2), (256, 32, 9, 8)], ids=["small", "largest"])
def test_the_kernel_matches_on_a_real_gpu(sizes, float32):
    card = jax.devices()[0]
    if card.platform != "gpu":
        pytest.skip("there is no GPU")
    if float(card.compute_capability) < 9 and jax.__version_info__ < (0, 11):
        pytest.skip("this JAX cannot compile the kernel for this card")
    small, history = jax.device_put(model(*sizes), card), np.tile(HISTORY, 3)[:, : sizes[2]]
    fused = jaxrc.forecast(small, history, len(KNOWN), known=KNOWN, fused=True)
    np.testing.assert_allclose(fused, loop(small, history, KNOWN), rtol=0, atol=32 * EPS)
    assert fused.devices() == {card}


def test_a_model_that_could_spill_registers_runs_by_the_scan(monkeypatch):
    monkeypatch.delattr(pallas, "run_kernel")
    wide = model(5, 65)
    np.testing.assert_allclose(forecast(wide), loop(wide, HISTORY[:9], KNOWN[:12]), atol=1e-12)


def test_a_model_committed_to_the_cpu_runs_there_beside_a_gpu(monkeypatch):
    # The first CPU device stands for the card, which takes neither float64 nor the interpreter.
    in_use, (first, second) = _platform.device, jax.devices("cpu")[:2]
    with choices_of("cuda"):
        card = _platform.device()
    monkeypatch.setattr(_platform, "device", lambda: card if in_use() == first else in_use())
    with pytest.raises(TypeError, match="float32 on an accelerator"):
        forecast(small := model(6))
    fused = forecast(jax.device_put(small, second))
    np.testing.assert_allclose(fused, loop(small, HISTORY[:9], KNOWN[:12]), atol=1e-12)
    assert fused.devices() == {second}


def test_an_older_card_is_refused_on_the_jax_that_would_abort(monkeypatch, float32):
    small = model(6)
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    for capability in ("7.5", "8.0", "8.9"):
        with choices_of("cuda", capability), pytest.raises(ValueError, match=r"JAX 0\.11 or later"):
            forecast(small)
    for version, capability in [((0, 10, 2), "9.0"), ((0, 10, 2), "10.0"), ((0, 11, 0), "8.0")]:
        monkeypatch.setattr(jax, "__version_info__", version)
        with choices_of("cuda", capability):
            check_fusable(small)


def test_nearby_lengths_compile_nothing():
    small = model(6)
    forecast(small)
    run = lambda: jaxrc.forecast(small, HISTORY[:21], 17, known=KNOWN[:17], fused=True)  # noqa: E731
    assert count_compilations(run) == 0
    np.testing.assert_allclose(run(), loop(small, HISTORY[:21], KNOWN[:17]), atol=1e-12)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_linear_core_matches(on_gpu, request, float32):
    plain = model(20, states=6)
    network = assemble(jaxrc.ESN, **vars(plain.reservoir) | {"activation": LinearCore(6, jnp.tanh)})
    expected = forecast(plain._around(network), fused=False)
    assert np.abs(expected - forecast(plain, fused=False)).max() > 1e-3
    if on_gpu:
        request.getfixturevalue("gpu_kernels")
    np.testing.assert_allclose(forecast(plain._around(network)), expected, atol=1e-5)


def test_input_weights_may_be_an_operator():
    blocks = BlockDiagonal(RNG.normal(size=(3, 2, 1)))
    dense, operator = (
        eqx.tree_at(lambda m: m.reservoir.B, model(6), B) for B in (blocks.as_matrix(), blocks)
    )
    np.testing.assert_allclose(forecast(operator), loop(dense, HISTORY[:9], KNOWN[:12]), atol=1e-12)


def test_a_reduced_model_matches_over_several_launches(dtype):
    small = model(70, 5)
    fused = jaxrc.forecast(small, HISTORY, len(KNOWN), known=KNOWN, fused=True)
    # It forgets, so the scan need not compile lanes for the whole history.
    scanned = jaxrc.forecast(small, HISTORY[-200:], len(KNOWN), known=KNOWN)
    assert fused.dtype == dtype
    for expected in (scanned, loop(small, HISTORY, KNOWN)):
        np.testing.assert_allclose(fused, expected, rtol=0, atol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("activation", IN_NUMPY)
def test_a_full_model_matches_with_no_known_channel(activation):
    full, history = model(11, inputs=1, outputs=1, activation=activation), HISTORY[:1, :1]
    expected = loop(full, history, np.zeros((20, 0)))
    np.testing.assert_allclose(
        jaxrc.forecast(full, history, 20, fused=True), expected, rtol=0, atol=1e-14
    )


def test_a_readout_that_cancels_loses_no_more_than_in_the_scan(float32):
    # Twin neurons with large, opposite weights, as a small penalty leaves them.
    base = model(8, inputs=1, outputs=1)
    net, twice = base.reservoir, lambda a: np.concatenate([a, a])
    A = np.kron(np.eye(2), net.A.matrix)
    twins = jaxrc.ESN.from_weights(A, twice(net.B), twice(net.bias), leak=twice(net.leak))
    weights = twice(base.readout.weights) / 2 + np.repeat([300, -300], 8)[:, None]
    readout = LinearReadout(jnp.asarray(weights), base.readout.intercept, base.readout.penalty)
    sharp, history = jaxrc.Model(base.scaling, twins, readout, base.status), HISTORY[:9, :1]
    np.testing.assert_allclose(
        jaxrc.forecast(sharp, history, 20, fused=True),
        loop(sharp, history, np.zeros((20, 0))),
        atol=16 * 300 * np.finfo(np.float32).eps,
    )


def test_vmap_and_its_gradient():
    members = [model(9, 3, seed=seed) for seed in range(3)]
    stack = jax.tree.map(lambda *a: jnp.stack(a), *members)
    expected = [loop(member, HISTORY[:9], KNOWN[:12]) for member in members]
    np.testing.assert_allclose(jax.jit(jax.vmap(forecast))(stack), expected, rtol=0, atol=1e-14)

    mix = RNG.normal(size=(3, 12, 2))
    slope = jax.jit(
        jax.grad(lambda s: jnp.sum(mix * jax.vmap(lambda m: forecast(m, s * HISTORY[:9]))(stack)))
    )
    by_loop = central_difference(
        lambda s: np.sum(mix * [loop(m, s * HISTORY[:9], KNOWN[:12]) for m in members]), 1.0, 1e-5
    )
    np.testing.assert_allclose(slope(1.0), by_loop, rtol=1e-6)


@pytest.mark.parametrize(
    "platform, kernel", [("cuda", "mosaic_gpu"), ("tpu", "tpu_custom_call")], ids=PLATFORMS
)
def test_the_kernel_lowers(platform, kernel, float32):
    # The batch below has the first activation.
    for activation in list(IN_NUMPY)[1:]:
        assert kernel in lower(platform, forecast, model(11, activation=activation))
    stack = jax.tree.map(lambda a: np.stack([a, a]), model(70, 5))
    assert faults(platform, jax.vmap(forecast), stack) == []


def test_refusals():
    small = model(11)
    nonlinear = eqx.tree_at(lambda m: m.readout, small, ModuleReadout(jnp.sin, 11, 2))
    for refused, error, words in [
        (small.reservoir, TypeError, "from `fit` or `reduce`, but `model` is of type ESN"),
        (nonlinear, TypeError, "linear readout, but .* ModuleReadout"),
        (model(11, activation=jnp.sin), ValueError, "activation sin"),
        (model(129, 41), ValueError, "129 neurons and 41 states; `reduce`"),
        (model(257, 2), ValueError, "257 neurons"),
        (model(11, inputs=10, outputs=9), ValueError, "at most 8 outputs"),
    ]:
        with pytest.raises(error, match=words):
            forecast(refused)
    with choices_of("cuda"), pytest.raises(TypeError, match="float32 on an accelerator"):
        forecast(small)
