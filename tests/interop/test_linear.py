"""Linear systems, both ways, against the simulations of python-control and SciPy."""

import sys
from typing import Any, NamedTuple

import control
import jax
import numpy as np
import pytest
import scipy.signal
import scipy.sparse

import jaxrc
from jaxrc.interop import from_control, from_scipy, to_control, to_scipy

RNG = np.random.default_rng(0)
A, B, C, D = (RNG.normal(size=shape) for shape in [(4, 4), (4, 2), (3, 4), (3, 2)])
A *= 0.8 / np.abs(np.linalg.eigvals(A)).max()
U, START = RNG.normal(size=(40, 2)), RNG.normal(size=4)
SHIFT = np.eye(4, k=-1)


class Peer(NamedTuple):
    build: Any
    simulate: Any
    read: Any
    write: Any


PEERS = {
    "control": Peer(
        lambda *matrices, dt=0.1: control.ss(*matrices, dt),
        lambda system, u, x0=None: (
            control.forced_response(system, U=u.T, X0=0 if x0 is None else x0, squeeze=False).y.T
        ),
        from_control,
        to_control,
    ),
    "scipy": Peer(
        lambda *matrices, dt=0.1: scipy.signal.StateSpace(*matrices, **{"dt": dt} if dt else {}),
        lambda system, u, x0=None: scipy.signal.dlsim(system, u, x0=x0)[1],
        from_scipy,
        to_scipy,
    ),
}


@pytest.fixture(params=PEERS)
def peer(request):
    return PEERS[request.param]


def assert_close(ours, theirs):
    assert np.std(theirs) > 1e-2
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)


def test_the_four_matrices_go_both_ways_unchanged(peer):
    ours = peer.read(theirs := peer.build(A, B, C, D))
    assert ours.reads == "previous"
    assert_close(ours.run(U, START)[1], peer.simulate(theirs, U, START))
    back = peer.write(ours, dt=0.25)
    assert (back.dt, peer.write(ours).dt) == (0.25, True)
    for system in (ours, back):
        for name, matrix in zip("ABCD", (A, B, C, D), strict=True):
            np.testing.assert_array_equal(getattr(system, name), matrix)


@pytest.mark.parametrize(
    ("matrices", "states"),
    [
        ((A, B, C, D), 4),
        ((SHIFT, B, C @ SHIFT, D), 4),
        ((SHIFT, B, C, D), 7),
        ((np.diag([0.5, -0.3, 0.2, 1e-11]), B, C, D), 7),
        ((1e-11 * A, B, C, D), 7),
        # What no C can read looks like rounding beside the rest of H, until the units count.
        ((np.diag([0.5, 0.3, 0.2, 0]), B * [[1], [1], [1], [1e18]], C * [1, 1, 1, 1e-18], D), 7),
    ],
    ids=["invertible", "singular but solvable", "singular", "nearly singular", "tiny", "units"],
)
def test_import_reading_the_current_state(peer, matrices, states):
    ours = peer.read(theirs := peer.build(*matrices), reads="current")
    assert (ours.reads, ours.state_size) == ("current", states)
    assert_close(ours(U), peer.simulate(theirs, U))
    assert_close(ours.run(U, np.pad(START, (0, states - 4)))[1], peer.simulate(theirs, U, START))


@pytest.mark.parametrize("matrix", [A, SHIFT, scipy.sparse.csr_array(SHIFT)])
def test_export_reading_the_current_state(peer, matrix):
    ours = jaxrc.LinearSystem(matrix, B, C, D)
    assert_close(ours.run(U, START)[1], peer.simulate(peer.write(ours), U, START))


@pytest.mark.parametrize("reads", ["current", "previous"])
def test_a_gain_has_no_state(peer, reads):
    ours = peer.read(peer.build(A[:0, :0], B[:0], C[:, :0], D), reads=reads)
    assert ours.state_size == 0
    assert_close(ours(U), U @ D.T)
    assert_close(peer.simulate(peer.write(ours), U), U @ D.T)


def test_transfer_functions_and_connections():
    b, a = scipy.signal.butter(4, 0.3)
    expected = scipy.signal.lfilter(b, a, U[:, :1], axis=0)
    for ours in (
        from_scipy(scipy.signal.dlti(b, a)),
        from_scipy(scipy.signal.dlti(*scipy.signal.tf2zpk(b, a), dt=2.0)),
        from_control(control.tf(b, a, True)),
        from_control(control.interconnect([control.ss(control.tf(b, a, 1))], inplist=0, outlist=0)),
    ):
        assert_close(ours(U[:, :1]), expected)


@pytest.fixture(scope="module")
def fitted():
    reservoir = jaxrc.DelayLine(2, 3)
    return jaxrc.fit(reservoir, 5 + 3 * U, 7 + np.roll(U, 1, axis=0) @ D.T)


def test_constants_need_an_input_of_their_own(peer, fitted):
    for system, held in [
        (jaxrc.LinearSystem(A, B, C, D, offset=1.0), "has an output offset, which"),
        (jaxrc.LinearSystem(A, B, C, D, bias=START), "a bias and .* an initial state"),
        (jaxrc.LinearSystem(np.eye(4), B, C, bias=START, reads="previous"), "has a bias, which"),
        (fitted, "a bias and an output offset"),
    ]:
        with pytest.raises(ValueError, match=f"{held}.*constant_input=True"):
            peer.write(system)
        theirs = peer.write(system, constant_input=True)
        assert_close(system(U), peer.simulate(theirs, np.column_stack([U, np.ones(len(U))])))


def test_other_linear_reservoirs(peer):
    for system in (
        jaxrc.DelayLine(2, 3),
        jaxrc.DiagonalReservoir.from_weights([0.5 + 0.4j, -0.3j], B[:2] + 1j * B[2:]),
    ):
        assert_close(system(U), peer.simulate(peer.write(system), U))


def test_float32(peer, float32):
    theirs = peer.build(A, B, C, D)
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        peer.read(theirs)
    ours = peer.read(theirs, reads="current", dtype="float32")
    assert ours.A.dtype == np.float32
    np.testing.assert_allclose(ours(U), peer.simulate(theirs, U), rtol=0, atol=1e-4)


def test_refusals(peer):
    ours, theirs = jaxrc.LinearSystem(A, B, C, D), peer.build(A, B, C, D)
    network = jaxrc.ESN.from_weights(A, B, 0.0)
    mine = peer.build(A, B, C, D)
    mine.__class__ = type("Mine", (type(mine),), {})
    for call, error, message in [
        (lambda: peer.read(peer.build(A, B, C, D, dt=0)), ValueError, "continuous time"),
        (lambda: peer.read((A, B, C, D)), TypeError, "tuple, expected"),
        (lambda: peer.read(mine), TypeError, "Mine"),
        (lambda: peer.read(peer.build(A * np.nan, B, C, D)), ValueError, "`A` holds NaN"),
        (lambda: peer.read(theirs, reads="next"), ValueError, "`reads`"),
        (lambda: peer.write(network), TypeError, "is a ESN, expected a LinearSystem"),
        (lambda: peer.write(theirs), TypeError, "must be a system"),
        (lambda: peer.write(ours, dt=0), ValueError, "`dt` must be finite and positive"),
        (lambda: peer.write(ours, dt=None), TypeError, "`dt`"),
        (lambda: jax.jit(peer.write)(ours), TypeError, "on the host"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_systems_that_only_one_peer_can_hold():
    with pytest.raises(ValueError, match="no time base"):
        from_control(control.ss(A, B, C, D, None))
    with pytest.raises(TypeError, match="real numbers"):
        from_scipy(scipy.signal.dlti(1j * A, B, C, D))


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(ImportError, match=r"pip install .*\[control\]"):
        to_control(jaxrc.LinearSystem(A, B, C, D))


def test_a_float32_model_of_inputs_far_from_zero_loses_nothing(float32):
    u = np.round(4 * U[:, :1]) / 4 + 101_325
    model = jaxrc.fit(jaxrc.DelayLine(1, 4), u, np.roll(U[:, 0], 2), washout=5)
    outputs = scipy.signal.dlsim(to_scipy(model, constant_input=True), np.c_[u, np.ones(40)])[1]
    np.testing.assert_allclose(outputs, model(u), atol=2e-6)
