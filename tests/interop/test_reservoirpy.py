"""Converted models against ReservoirPy's own runs."""

import copy
import importlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reservoirpy as rpy
import reservoirpy.jax as rpy_jax
import scipy.special
from reservoirpy import mat_gen, nodes

import jaxrc
from jaxrc.interop import from_reservoirpy

N = 12
RNG = np.random.default_rng(0)
U, NEW = RNG.uniform(-1, 1, (120, 2)), RNG.uniform(-1, 1, (30, 2))
Y = np.column_stack([np.roll(U[:, 0], 1) * U[:, 1], 2 + np.roll(U[:, 1], 2)])
LEAKS, BIASES = RNG.uniform(0.2, 1, N), RNG.normal(0, 0.3, N)
HAG = {"target": 0.5, "spread": 0.1, "weight_increment": 0.1, "min_window": 10}
DENSE = {"input_connectivity": 1.0, "rc_connectivity": 1.0}


def reservoir(peer=rpy, kind="Reservoir", units=N, **options):
    defaults = {"sr": 0.8, "seed": 1, "input_connectivity": 0.5, "rc_connectivity": 0.3}
    return getattr(peer.nodes, kind)(units, **defaults | options)


def ridge(peer=rpy, **options):
    return peer.nodes.Ridge(1e-3, **options)


def trained(model):
    return model.fit(U, Y, warmup=10)


def assert_agrees(theirs, **options):
    """The conversion comes first, since the peer's run moves its state on."""
    ours = from_reservoirpy(theirs, **options)
    if options.get("reset"):
        theirs.reset()
    expected = np.asarray(theirs.run(NEW))
    assert expected.std(0).max() > 1e-2
    np.testing.assert_allclose(ours(NEW), expected, rtol=0, atol=1e-10)
    return ours


@pytest.mark.parametrize("peer", [rpy, rpy_jax], ids=["numpy", "jax"])
class TestBothBackEnds:
    @pytest.mark.parametrize(
        "options",
        [{}, DENSE | {"lr": 0.4, "bias": 0.2}, {"lr": LEAKS, "bias": BIASES}],
        ids=["sparse", "dense", "vectors"],
    )
    def test_weights_leak_and_bias(self, peer, options):
        theirs = trained(reservoir(peer, **options) >> ridge(peer))
        network, readout = theirs.nodes
        for weights in (network.W, network.Win):
            assert isinstance(weights, np.ndarray | jax.Array) == (DENSE.keys() <= options.keys())
        ours = from_reservoirpy(theirs)
        assert type(ours.reservoir) is jaxrc.ESN
        # The JAX back end cannot run a model with several leaks, but it can run its nodes.
        with jax.numpy_rank_promotion("allow"):
            expected = readout.run(network.run(NEW))
        np.testing.assert_allclose(ours(NEW), expected, rtol=0, atol=1e-10)

    @pytest.mark.parametrize("feedback", [False, True])
    @pytest.mark.parametrize("direct", [False, True])
    def test_esn_from_its_carried_state_and_from_zero(self, peer, feedback, direct, tmp_path):
        network = reservoir(peer, lr=0.6, bias=0.1, input_scaling=0.3)
        theirs = peer.ESN(network, ridge(peer), feedback=feedback, input_to_readout=direct)
        carried, zero = assert_agrees(trained(theirs)), assert_agrees(theirs, reset=True)
        assert np.abs(carried(NEW) - zero(NEW)).max() > 1e-3
        jaxrc.save(tmp_path / "model.npz", carried)
        np.testing.assert_array_equal(jaxrc.load(tmp_path / "model.npz")(NEW), carried(NEW))

    @pytest.mark.parametrize("name", ["sigmoid", "relu", "softplus", "identity"])
    def test_activations(self, peer, name, tmp_path):
        theirs = reservoir(peer, activation=name, sr=0.5)
        theirs.initialize(U)
        jaxrc.save(tmp_path / "network.npz", assert_agrees(theirs))

    @pytest.mark.parametrize(
        "build",
        [
            lambda peer: reservoir(peer, "ES2N", proximity=0.3, bias=0.1),
            lambda peer: reservoir(peer, "IPReservoir", learning_rate=1e-2).fit(U[:20]),
            lambda peer: peer.nodes.NVAR(delay=3, order=2, strides=2),
        ],
        ids=["ES2N", "IPReservoir", "NVAR"],
    )
    def test_other_reservoirs_with_their_state(self, peer, build):
        theirs = build(peer)
        theirs.run(U[:30])
        assert_agrees(theirs)


def test_wide_sparse_weights_stay_sparse():
    for peer in (rpy, rpy_jax):
        theirs = ready(reservoir(peer, units=60, sr=None, W=peer.mat_gen.normal(degree=2)))
        assert isinstance(assert_agrees(theirs).A, jaxrc.operators.FixedDegree)


@pytest.mark.parametrize(
    "build",
    [
        lambda: reservoir(activation=np.tanh) >> ridge(fit_bias=False),
        lambda: reservoir(activation=scipy.special.expit) >> ridge(solver="svd"),
        lambda: reservoir(bias=mat_gen.bernoulli, dtype=np.float32) >> ridge(),
        lambda: reservoir(W=mat_gen.ring, sr=None) >> ridge(),
        lambda: reservoir() >> nodes.RLS(alpha=1e-2),
        lambda: reservoir() >> nodes.LMS(1e-2),
        lambda: reservoir(kind="LocalPlasticityReservoir", lr=0.6).fit(U[:20]),
        lambda: nodes.HAGReservoir(N, lr=0.7, seed=0, **HAG).fit(U),
        lambda: nodes.NVAR(delay=1, order=1),
        lambda: nodes.Input() >> reservoir() >> nodes.Identity() >> ridge() >> nodes.Output(),
        lambda: reservoir() >> nodes.ReLU() >> ridge() >> nodes.Sigmoid(),
        ridge,
    ],
)
def test_other_nodes_and_settings(build):
    theirs = build()
    if isinstance(theirs, rpy.Model | nodes.Ridge):
        trained(theirs)
    theirs.run(U[:5])
    assert_agrees(theirs)


def graph(*links):
    """A model on an input (0), three reservoirs (1 to 3) and a readout (4)."""
    layers = [reservoir(units=3 + i, seed=i, input_scaling=0.3, **DENSE) for i in (1, 2, 3)]
    parts = [nodes.Input(), *layers, ridge()]
    edges = [(parts[a], delay[0] if delay else 0, parts[b]) for a, b, *delay in links]
    return rpy.Model([part for part in parts if any(part in edge for edge in edges)], edges)


@pytest.mark.parametrize(
    ("links", "states"),
    [
        ([(1, 2), (2, 3), (3, 4)], 15),
        ([(1, 2), (2, 3), (1, 4), (2, 4), (3, 4)], 15),
        ([(0, 1), (0, 2), (2, 4), (0, 4), (1, 4)], 9),
        # No nesting shares the first reservoir between its two readers, so each has a copy.
        ([(0, 1), (0, 2), (1, 2), (2, 4), (1, 4)], 13),
        ([(1, 2), (2, 4), (4, 2, 1), (4, 4, 1)], 11),
    ],
    ids=["chain", "deep", "side by side", "crossed", "feedback to later nodes"],
)
def test_graphs(links, states):
    assert assert_agrees(trained(graph(*links))).state_size == states


def test_a_model_put_together_from_trained_nodes():
    esn = trained(rpy.ESN(reservoir(), ridge(name="readout"), return_reservoir_activity=True))
    with pytest.raises(ValueError, match=r"2 output nodes \(Ridge 'readout', Output 'reservoir'\)"):
        from_reservoirpy(esn)
    assert_agrees(esn.reservoir >> esn.readout)


def test_forecast_is_the_peers_closed_loop():
    series = np.asarray(jaxrc.datasets.henon(200))
    theirs = (reservoir(bias=0.3) >> ridge()).fit(series[:-1], series[1:], warmup=10)
    ours = jaxrc.forecast(from_reservoirpy(theirs), series[-1:], 10)
    expected = [series[-1]]
    for _ in range(10):
        expected.append(theirs(expected[-1]))
    np.testing.assert_allclose(ours, expected[1:], rtol=0, atol=1e-10)


def test_imported_reduced_and_run():
    u = np.random.default_rng(1).uniform(-1, 1, (500, 1))
    y = np.roll(u, 1) + 0.5 * u
    network = reservoir(units=40, sr=0.4, lr=np.full(40, 0.9), input_scaling=0.3)
    theirs = (network >> ridge()).fit(u[:400], y[:400], warmup=20)

    model = from_reservoirpy(theirs)
    small = jaxrc.reduce(model, u[:400], y[:400], states=4, neurons=8, tolerance=0.1, washout=20)
    outputs = small.model(u[400:])

    assert (small.model.state_size, small.model.reservoir.size) == (4, 8)
    assert model.readout.penalty == 1e-3
    # From the first row on: the reduced model goes on from the carried state too.
    np.testing.assert_allclose(outputs, theirs.run(u[400:]), rtol=0, atol=0.15)


def test_the_peer_is_left_alone_and_shares_no_memory():
    theirs = trained(rpy.ESN(reservoir(**DENSE, input_scaling=0.3), ridge(), feedback=True))
    untouched = copy.deepcopy(theirs)
    from_reservoirpy(theirs, reset=True)
    ours = from_reservoirpy(theirs)
    expected = untouched.run(NEW)
    np.testing.assert_array_equal(copy.deepcopy(theirs).run(NEW), expected)
    for array in (theirs.reservoir.W, theirs.reservoir.state["out"], theirs.readout.Wout):
        array *= 0
    np.testing.assert_allclose(ours(NEW), expected, rtol=0, atol=1e-10)


def test_float32_warns_unless_it_is_asked_for(float32):
    theirs = trained(reservoir() >> ridge())
    with pytest.warns(UserWarning, match="jax_enable_x64") as caught:
        from_reservoirpy(theirs)
    assert caught[0].filename == __file__
    outputs = from_reservoirpy(theirs, dtype="float32")(NEW)
    assert outputs.dtype == np.float32
    np.testing.assert_allclose(outputs, theirs.run(NEW), rtol=0, atol=1e-5)
    narrow = reservoir(dtype=np.float32)
    narrow.initialize(U)
    from_reservoirpy(narrow)


class Shifted(nodes.Reservoir):
    def _step(self, state, x):
        return super()._step(state, x + 1)


class Ridge(nodes.Ridge):
    pass


def tanh(x):
    return 2 * np.tanh(x)


def ready(model, inputs=U):
    model.initialize(inputs)
    return model


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: None, TypeError, "NoneType"),
        (lambda: ready(Shifted(N)), TypeError, "Shifted"),
        (lambda: trained(reservoir() >> Ridge(1.0)), TypeError, r"test_reservoirpy\.Ridge"),
        (lambda: type("Mine", (rpy.ESN,), {})(units=N), TypeError, "Mine"),
        (lambda: nodes.LIF(N), TypeError, "LIF"),
        (lambda: trained(reservoir() >> ridge() >> nodes.Softmax()), TypeError, "Softmax"),
        (lambda: reservoir(name="first") >> ridge(), ValueError, "'first' .* not initialised"),
        (lambda: ready(reservoir()) >> ridge(), ValueError, "Ridge of `model` is not trained"),
        (lambda: ready(nodes.RLS(output_dim=1)), ValueError, "RLS of `model` is not trained"),
        (lambda: ready(reservoir(activation="softmax")), ValueError, "activation is softmax"),
        (lambda: ready(reservoir(activation=tanh)), ValueError, "activation is tanh, which"),
        (lambda: ready(reservoir(lr=1.5)), ValueError, r"Reservoir .* \(0, 1\], but holds 1.5"),
        (lambda: ready(reservoir(bias=np.nan)), ValueError, "`bias` holds NaN"),
        (lambda: ready(reservoir(kind="IPReservoir", lr=0.5)), ValueError, "`lr` is 0.5"),
        (lambda: ready(reservoir(kind="ES2N", proximity=LEAKS)), ValueError, "`proximity` differs"),
        (lambda: trained(graph((1, 4), (4, 1, 2))), ValueError, "Ridge reaches .* delay of 2"),
        (
            lambda: ready(reservoir()) >> 1 >> ready(reservoir(), U[:, [0] * N]),
            ValueError,
            "Reservoir reaches its Res",
        ),
        (
            lambda: trained([reservoir(name="a"), reservoir(name="b")] >> ridge()),
            ValueError,
            "2 input nodes",
        ),
        (
            lambda: trained(rpy.ESN(reservoir(), ridge(), feedback=True) >> nodes.Tanh()),
            ValueError,
            "Ridge reaches its Reservoir",
        ),
        (
            lambda: rpy.ESN(reservoir(), ridge(), feedback=True).fit(U[:, :0], Y),
            ValueError,
            "no input channel",
        ),
    ],
)
def test_what_has_no_counterpart_is_refused_by_name(build, error, message):
    theirs = build()
    with pytest.raises(error, match=message):
        from_reservoirpy(theirs)


def test_a_jax_activation_is_kept():
    theirs = ready(reservoir(rpy_jax, activation=jnp.sin))
    assert assert_agrees(theirs).activation is jnp.sin


def test_the_converters_load_without_any_peer(monkeypatch):
    theirs = trained(ridge())
    monkeypatch.setattr(jaxrc, "interop", jaxrc.interop)
    for name in list(sys.modules):
        if name.startswith("jaxrc.interop"):
            monkeypatch.delitem(sys.modules, name)
        elif name.partition(".")[0] in ("reservoirpy", "orc", "control"):
            monkeypatch.setitem(sys.modules, name, None)
    reloaded = importlib.import_module("jaxrc.interop").from_reservoirpy
    assert reloaded is not from_reservoirpy
    assert reloaded(theirs).output_size == 2
