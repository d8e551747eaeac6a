"""The C file computes what the model does."""

import re
import subprocess
import warnings
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Chain, Concat, operators
from jaxrc.core import assemble, scan
from jaxrc.families import LinearCore, assemble_esn, assemble_linear
from jaxrc.linalg._base import Scaled
from jaxrc.reduction import ProjectedSystem
from jaxrc.storage._registry import _BUILT_IN
from tests.export.compiler import build, run_in_c, tool
from tests.export.models import Draw, U, flat
from tests.manual.examples import page_blocks
from tests.oracles import esn_states, memory_task


@eqx.filter_jit
def run_in_jax(system, inputs):
    return scan(system, system.init_state(), inputs)


def assert_same(folder, system, inputs=U, level="-O0", tolerance=None):
    state, outputs = run_in_c(folder, system, inputs, level)
    last, expected = run_in_jax(system, jnp.asarray(inputs, outputs.dtype))
    assert outputs.dtype == expected.dtype
    tolerance = tolerance or (1e-5 if outputs.dtype == np.float32 else 1e-12)
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=tolerance, equal_nan=False)
    np.testing.assert_allclose(state, flat(last), rtol=0, atol=tolerance, equal_nan=False)


def test_a_network_follows_its_equation(tmp_path, dtype):
    draw = Draw()
    model = draw.model(draw.network(7, leak=np.linspace(0.2, 1, 7)))
    shift, scale, weights, intercept = map(
        np.asarray, jax.tree.leaves((model.scaling, model.readout))[:4]
    )
    states = esn_states(model.reservoir, (U - shift) / scale)
    state, outputs = run_in_c(tmp_path, model, U)
    tolerance = 10 * np.finfo(dtype).eps
    assert outputs.dtype == dtype
    np.testing.assert_allclose(outputs, states @ weights + intercept, rtol=0, atol=tolerance)
    np.testing.assert_allclose(state, states[-1], rtol=0, atol=tolerance)


def test_32_states_and_96_neurons_fit_in_40_kb_and_allocate_nothing(tmp_path, float32):
    draw = Draw()
    assert_same(tmp_path, draw.model(draw.reduced(32, 96)), level="-O2")
    tool(tmp_path, "cc", "-std=c99", "-O2", "-fno-stack-protector", "-c", "model.c")
    assert 4 * 2 * 32 * 96 < (tmp_path / "model.o").stat().st_size < 40_000
    symbols = [line.split()[-2:] for line in tool(tmp_path, "nm", "model.o").splitlines()]
    named = lambda kinds: {name.lstrip("_") for kind, name in symbols if kind in kinds}  # noqa: E731
    # A compiler may turn a loop into a call of the last three, even without a C library.
    assert {"tanhf"} <= named("U") <= {"tanhf", "memcpy", "memmove", "memset"}
    assert named("T") == {"model_reset", "model_step"}
    assert not named("bBdDC")


@pytest.mark.parametrize("linear, mixed", [(8, False), (8, True), (5, True), (24, True)])
def test_a_linear_core_has_no_product_to_spare(linear, mixed, tmp_path, float32):
    network = Draw().reduced(8, 24)
    E = network.E if mixed else network.E.at[:, :8].set(np.eye(8))
    network = assemble(
        jaxrc.ESN, **vars(network) | {"E": E, "activation": LinearCore(linear, jnp.tanh)}
    )
    np.testing.assert_allclose(run_in_c(tmp_path, network, U)[1], network(U), atol=1e-5)
    columns = 16 if linear == 8 else 24
    assert re.search(rf"model_E\d+\[{8 * columns}\]", (tmp_path / "model.c").read_text())


def test_every_registered_activation_is_written(tmp_path, dtype):
    functions = [f for f in _BUILT_IN.values() if not isinstance(f, type)]
    zero, one = jnp.asarray(np.zeros((1, 1))), jnp.asarray(np.ones((1, 1)))
    parts = operators.Dense(zero), one, jnp.asarray(np.zeros(1)), jnp.asarray(1.0)
    system = Concat(*(assemble_esn(*parts, function) for function in functions))
    v = np.r_[-1e4, -100, np.linspace(-6, 6, 25), 1e-6, 100, 1e4, np.nan].astype(dtype)
    expected = jax.jit(lambda v: jnp.stack([function(v) for function in functions], 1))(v)
    outputs, tolerance = run_in_c(tmp_path, system, v)[1], 8 * np.finfo(dtype).eps
    np.testing.assert_allclose(outputs, expected, rtol=tolerance, atol=tolerance)


class Doubled(operators.Diagonal):
    """A user's operator, whose parent's fields would give the wrong matrix."""

    def mv(self, x):
        return 2 * super().mv(x)

    def as_matrix(self):
        return jnp.asarray(np.diag(2 * np.asarray(self.weights)))


def test_every_operator_multiplies_as_it_does_in_jax(tmp_path):
    draw, size = Draw(), 12
    # Some links share a column.
    indices = draw.rng.integers(0, size, (4, size)).astype(np.int32)
    sparse = operators.FixedDegree(jnp.asarray(indices), draw(4, size), size)
    matrices = [
        operators.Banded(draw(3, size)),
        operators.BlockDiagonal(draw(4, 3, 3)),
        operators.Cycle(draw(size)),
        operators.Dense(draw(size, size)),
        operators.Diagonal(draw(size)),
        operators.Shift(draw(size - 2), 2),
        sparse,
        sparse.transpose(),
        Scaled(sparse, jnp.asarray(0.5)),
        Doubled(draw(size)),
    ]
    known = {getattr(operators, name) for name in operators.__all__}
    assert known - set(map(type, matrices)) == {operators.AbstractOperator}
    B, C, D = operators.BlockDiagonal(draw(2, 6, 1)), draw(1, size), draw(1, 2)
    start = {"reads": "current", "x0": draw(size)}
    assert_same(tmp_path, Concat(*(assemble_linear(A, B, C, D, **start) for A in matrices)))


@pytest.mark.parametrize("size", [255, 256, pytest.param(2**16 + 1, marks=pytest.mark.manual)])
def test_a_large_ring_stays_sparse_and_its_indices_fit(tmp_path, size):
    ring, ones = np.linspace(0.5, 0.9, size).round(2), np.ones((size, 1))
    A, B = operators.Cycle(jnp.asarray(ring)), jnp.asarray(ones)
    network = assemble_esn(A, B, jnp.asarray(0 * ring), jnp.asarray(1.0), jnp.tanh, x0=A.weights)
    expected = np.tanh(ring * np.roll(ring, 1) + 0.25)
    np.testing.assert_allclose(run_in_c(tmp_path, network, [0.25])[0], expected, rtol=1e-14)
    assert (tmp_path / "model.c").stat().st_size < 5000 + 50 * size


def test_compositions(tmp_path, dtype):
    draw = Draw()
    inner = Concat(draw.network(4, inputs=4), jaxrc.Identity(4))
    loop = assemble(jaxrc.Feedback, system=inner, scaling=draw.scaling(), readout=draw.readout(8))
    pair = Chain(draw.network(3), draw.network(2, inputs=3, leak=1.0))
    layer = assemble(jaxrc.RandomFeatures, weights=draw(3, 2), bias=draw(3), activation=jnp.sin)
    parts = (
        draw.model(loop),
        draw.linear(4, "current"),
        draw.linear(4, "previous"),
        draw.linear(0, "current"),
        Chain(draw.reduced(3, 6), jaxrc.Squares(3)),
        Chain(layer, jaxrc.Squares(3, alternate=True)),
        ProjectedSystem(pair, draw(5, 2), draw(5, 2), draw(5), draw(2)),
        assemble(jaxrc.Noisy, system=draw.network(), scale=jnp.asarray(1.0)),
    )
    assert_same(tmp_path, assemble(Concat, systems=parts), level="-O2")


def test_state_affine_systems(tmp_path):
    draw, powers = Draw(), [[0, 0], [0, 1], [2, 1]]
    weights = draw(3, 4, 4) / 2, draw(3, 4)
    plain = jaxrc.StateAffine.from_weights(*weights, powers=powers)
    read = jaxrc.StateAffine.from_weights(*weights, powers=powers, C=draw(3, 4), offset=draw(3))
    assert_same(tmp_path, assemble(Concat, systems=(plain, Chain(draw.network(2), read))))


def test_a_system_that_ignores_its_state_or_its_inputs(tmp_path):
    draw = Draw()
    np.testing.assert_array_equal(run_in_c(tmp_path, jaxrc.Identity(2), U)[1], U.astype(float))
    constant = jaxrc.systems.LinearReadout(jnp.asarray(np.zeros((2, 1))), draw(1), 0.0)
    np.testing.assert_array_equal(run_in_c(tmp_path, constant, U)[1], constant.intercept[0])


def test_weights_keep_every_bit(tmp_path, dtype):
    info = np.finfo(dtype)
    values = np.array([info.max, info.min, info.tiny, info.smallest_subnormal, 1 / 3, 1e7], dtype)
    values = np.r_[values, np.random.default_rng(0).lognormal(0, 15, 50).astype(dtype)]
    weights = jnp.asarray(np.zeros((1, len(values))))
    constant = jaxrc.systems.LinearReadout(weights, jnp.asarray(values), 0.0)
    np.testing.assert_array_equal(run_in_c(tmp_path, constant, [0.0])[1][0], values)


@pytest.mark.manual
@pytest.mark.parametrize(
    "case", ["reduced", "projected", "tuned", "truncated", "canonical", "delays", "diagonal"]
)
def test_what_the_library_returns(tmp_path, case):
    (u, y), key = memory_task(400), jax.random.key(0)
    fit = lambda reservoir: jaxrc.fit(reservoir, u, y, readout=jaxrc.Ridge(1e-2), washout=20)  # noqa: E731
    linear = lambda: fit(jaxrc.LinearSystem.random(1, 20, key=key))  # noqa: E731

    def reduced(leak):
        model = fit(jaxrc.ESN(1, 40, key=key, leak=leak))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(is no faster|`neurons` is ignored)")
            return jaxrc.reduce(model, u, y, states=6, neurons=12, tolerance=1, washout=20).model

    cases = {
        "reduced": lambda: reduced(0.8),
        "projected": lambda: reduced(np.linspace(0.5, 1, 40)),
        "tuned": lambda: jaxrc.tune(u, y, size=20, key=key),
        "truncated": lambda: jaxrc.balanced_truncation(linear(), 5).model,
        "canonical": lambda: jaxrc.canonicalize(linear()).model,
        "delays": lambda: fit(jaxrc.DelayLine(1, 4, stride=2)),
        "diagonal": lambda: fit(jaxrc.DiagonalReservoir(1, 8, key=key)),
    }
    assert_same(tmp_path, cases[case](), u, "-O2", tolerance=1e-9)


@pytest.mark.manual
def test_a_model_from_reservoirpy(tmp_path):
    reservoirpy = pytest.importorskip("reservoirpy")
    u, y = memory_task(200)
    peer = reservoirpy.ESN(units=30, ridge=1e-2, feedback=True, input_to_readout=True, seed=0)
    model = jaxrc.interop.from_reservoirpy(peer.fit(u, y))
    np.testing.assert_allclose(run_in_c(tmp_path, model, u)[1], peer.run(u), rtol=0, atol=1e-10)


@pytest.mark.manual
def test_the_manuals_program_forecasts(tmp_path):
    page = Path(__file__).parents[2] / "docs/deploy.md"
    (source,) = (block.source for block in page_blocks(page) if block.language == "c")
    draw, history = Draw(), U[:, 0]
    network = draw.network(inputs=1)
    model = draw.model(network)._around(network, draw.readout(5, 1))
    (tmp_path / "glass.c").write_text(jaxrc.export.to_c(model, name="glass"))
    program, text = build(tmp_path, source, "glass.c"), " ".join(map(str, history))
    printed = subprocess.run([program], input=text, capture_output=True, text=True).stdout
    expected = jaxrc.forecast(model, history, 20)[:, 0]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-8)
