"""One fit on several devices, and the blocks of a very wide one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import Ridge, Status
from jaxrc.core import _chunks
from jaxrc.readouts._qr import RidgeByQR
from jaxrc.readouts._rank import Sketch
from jaxrc.training import _segments
from tests.oracles import esn_states, memory_task, oscillator_outputs, oscillators, ridge
from tests.readouts.rows import problem, solve, with_gaps

pytestmark = pytest.mark.usefixtures("on_cpu")

CPUS = jax.devices("cpu")
# Three segments that are long enough for lanes, and not equal.
U, Y = memory_task(3100)
Y = np.hstack([Y, 100 + 0.01 * np.roll(U, 1)])


def network(**options):
    return jaxrc.ESN(1, 40, key=None, **options)


def shared_fit(reservoir, u, y, readout=None, **options):
    readout = readout or Ridge(1e-2)
    options = {"standardize": False, "devices": CPUS} | options
    return jaxrc.fit(reservoir, u, y, readout=readout, **options)


def assert_is_ridge(readout, x, y, atol=1e-10):
    known = ~np.isnan(y).any(1)
    weights, intercept = ridge(x[known], y[known], 1e-2)
    ours = x @ np.asarray(readout.weights, float) + np.asarray(readout.intercept)
    np.testing.assert_allclose(ours, x @ weights + intercept, rtol=0, atol=atol)


@pytest.fixture
def passes(monkeypatch):
    """For each pass over the segments, whether it fed the estimator or only ran the reservoir."""
    record, on_each = [], _segments._on_each

    def spy(function, mesh, common, own):
        if function is _segments._run:
            record.append(bool(common[-1]))
        return on_each(function, mesh, common, own)

    monkeypatch.setattr(_segments, "_on_each", spy)
    return record


@pytest.mark.parametrize("leak, expected", [(1.0, [True]), (1e-4, [True, False, True])])
def test_boundaries_are_repaired_only_where_the_reservoir_remembers(leak, expected, dtype, passes):
    y = Y - [0, 100]
    model = shared_fit(network(leak=leak), U, y, washout=20)
    assert passes == expected and model.status == Status.SUCCESS
    states = esn_states(network(leak=leak), U)
    assert_is_ridge(model.readout, states[20:], y[20:], 2e3 * np.finfo(dtype).eps)
    for leaf in jax.tree.leaves(model):
        assert leaf.devices() == {CPUS[0]} and not leaf.committed


@pytest.mark.parametrize("missing", [slice(1030), slice(1000, 2100), slice(500, None)])
def test_a_segment_may_have_few_rows_or_none(missing):
    y = Y.copy()
    y[missing] = np.nan
    assert_is_ridge(shared_fit(network(), U, y).readout, esn_states(network(), U), y)


def test_a_failure_on_one_device_is_reported():
    with pytest.raises(ValueError, match="NaN in every row"):
        shared_fit(network(), U, Y * np.nan)
    huge = eqx.tree_at(lambda esn: esn.B, network(activation=jax.nn.relu), jnp.full((40, 1), 1e10))
    # Only the last row overflows.
    with pytest.raises(ValueError, match="outputs of `reservoir` reached NaN"):
        shared_fit(huge, np.vstack([U[:-1], [[1e300]]]), Y)


@pytest.mark.parametrize("cuts, repaired", [([50], False), ([40, 80], False), ([3, 5, 90], True)])
def test_ragged_series_of_a_users_system_in_many_blocks(cuts, repaired, monkeypatch, passes):
    # Segments begin at rows 40 and 80. A warm-up that meets the start of a series is exact.
    monkeypatch.setattr(_chunks, "_LONG_CHUNK_BYTES", 0)
    monkeypatch.setattr(_chunks, "_CHUNK_BYTES", 6 * 8)
    system = eqx.tree_at(lambda s: s.stiffness, oscillators(2), jnp.array([1e-3, 1.0], float))
    u, y = np.split(U[:100], cuts), np.split(Y[:100], cuts)
    model = shared_fit(system, u, y, washout=1, devices=CPUS[::-1])
    x = np.vstack([oscillator_outputs(system, series)[1:] for series in u])
    assert_is_ridge(model.readout, x, np.vstack([series[1:] for series in y]))
    assert (len(passes) > 1) == repaired


def test_fewer_rows_than_devices():
    single, u, y = jaxrc.ESN(1, 1, key=None), U[:2], Y[:2, :1]
    x = esn_states(single, u)
    model = shared_fit(single, u, y, jaxrc.ConstrainedLeastSquares(1e3))
    np.testing.assert_allclose(model.readout.weights, np.linalg.lstsq(x, y)[0], rtol=1e-12)


def merged(estimator, x, y, weight, cut):
    """What `estimator` finishes with, from one carry for the rows before `cut` and one after."""

    @eqx.filter_jit
    def run(estimator, weights):
        def carry(own):
            options = {"dtype": x.dtype, "key": jax.random.key(0)}
            start = estimator.init(x.shape[1], y.shape[1], **options)
            return estimator.update(start, *map(jnp.asarray, (x, y)), own, jnp.arange(len(x)))

        both = jax.lax.map(carry, weights)
        return estimator.finish(
            estimator.merge(*(jax.tree.map(lambda a, i=i: a[i], both) for i in (0, 1)))
        )

    before = np.arange(len(x)) < cut
    return run(estimator, np.stack([weight * before, weight * ~before]))[0]


def test_square_roots_merge_across_origins():
    x, y = problem(120, 5)
    x[40:] += 3
    y[40:] *= 50
    gappy, repeated = with_gaps(x, y)
    assert_is_ridge(merged(RidgeByQR(jnp.asarray(1e-2)), *gappy, 40), *repeated)

    penalties, weight = [1e-2, 1e2, 1e6], np.ones(120)
    blocks = [np.arange(120) // 60 == fold for fold in (0, 1)]

    def error(penalty, held):
        weights, intercept = ridge(x[~held], y[~held], penalty)
        return np.sum((x[held] @ weights + intercept - y[held]) ** 2 / y.var(0))

    best = min(penalties, key=lambda penalty: sum(error(penalty, held) for held in blocks))
    readout = merged(jaxrc.RidgeCV(penalties, folds=2).plan(5, weight, None), x, y, weight, 40)
    assert readout.penalty == best
    np.testing.assert_allclose(readout.weights, ridge(x, y, best)[0], atol=1e-10)


def test_a_low_rank_has_the_span_of_one_device_and_repairs_its_seams_once(passes):
    esn, u, y = network(leak=1e-2), U[:1700], Y[:1700]
    model = shared_fit(esn, u, y, Ridge(1e-2, rank=4))
    assert passes == [True, False, True, True]
    x = esn_states(esn, u)
    basis = np.asarray(solve(Sketch(4, jax.numpy.arange(1, len(x) + 1)), x, y)[0])
    weights = basis @ ridge(x @ basis, y, 1e-2)[0]
    np.testing.assert_allclose(model.readout.weights, weights, rtol=0, atol=1e-10)


def test_an_ordered_estimator_says_that_it_runs_on_one_device():
    devices = CPUS[1:]
    with pytest.warns(UserWarning, match=r"RLS learns from the rows in order.*id=1\) alone"):
        model = shared_fit(network(), U[:50], Y[:50], jaxrc.RLS(1e-2), devices=devices)
    assert_is_ridge(model.readout, esn_states(network(), U[:50]), Y[:50])


def test_bad_devices_and_tracers_are_refused():
    first = CPUS[0]
    for devices in (first, 3, "cpu", [0, 1]):
        with pytest.raises(TypeError, match=r"`devices` must be a sequence.*jax.devices\(\)"):
            shared_fit(network(), U, Y, devices=devices)
    for devices, message in (([], "`devices` is empty"), ([first, first], "more than once")):
        with pytest.raises(ValueError, match=message):
            shared_fit(network(), U, Y, devices=devices)
    with pytest.raises(TypeError, match=r"cannot run under jit.*`devices=None`"):
        jax.eval_shape(lambda: shared_fit(network(), U, Y))


def test_a_million_neurons_are_streamed_in_small_blocks_or_refused(float32):
    esn = eqx.filter_eval_shape(jaxrc.ESN, 1, 10**6, key=None)
    series = jax.ShapeDtypeStruct((5000, 1), jnp.float32)

    def program(readout, targets=series):
        fit = jax.jit(lambda esn, u, y: jaxrc.fit(esn, u, y, readout=readout).readout)
        return fit.trace(esn, series, targets)

    assert program(jaxrc.LMS()).lower().compile().memory_analysis().temp_size_in_bytes < 5e8
    with pytest.raises(ValueError, match=r"1,000,000 features to 1,000,000 outputs.*GB"):
        program(jaxrc.LMS(), jax.ShapeDtypeStruct((5000, 10**6), jnp.float32))
