"""However the work is cut into lanes, blocks and batches, it gives what a NumPy loop gives.

Every example compiles, so the suite draws few. `JAXRC_EXAMPLES=200` draws that many of each.
"""

import contextlib
import itertools
import os
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import jaxrc
from jaxrc import _platform, _programs, operators
from jaxrc.core import LinearReadout, Scaling, _chunks, _lanes
from jaxrc.search import _fitting
from jaxrc.training import _groups
from tests.kernels.paths import using
from tests.oracles import esn_states, ridge

PENALTY = 0.1
CPUS = jax.devices("cpu")


def examples(count):
    """Without shrinking, which would compile for minutes."""
    count = int(os.environ.get("JAXRC_EXAMPLES", count))
    return settings(max_examples=count, phases=[Phase.generate])


def spread(low, high):
    """Integers that start in the middle, since Hypothesis tries its simplest values first."""
    return st.sampled_from(sorted(range(low, high + 1), key=lambda n: (n * 37 + 11) % 101))


@contextlib.contextmanager
def layout(draw):
    """A precision, a platform's choices, and limits so low that small problems are cut up."""
    dtype, block = draw(st.sampled_from(["float64", "float32"])), draw(spread(1, 150))
    platform = draw(st.sampled_from([_platform.CPU, _platform.GPU, _platform.TPU]))
    lanes, unroll = 2 ** draw(spread(1, 4)), draw(st.integers(1, 2))
    choices = platform._replace(lanes=lanes, unroll=unroll, segment=16, chunks_in_memory=None)
    with (
        jax.enable_x64(dtype == "float64"),
        # No kernel runs with an accelerator's choices.
        contextlib.nullcontext() if platform is _platform.CPU else using(None),
        mock.patch.multiple(_platform, CPU=choices, GPU=choices),
        mock.patch.multiple(_lanes, _MIN_LANES=2, SEQUENTIAL_ROWS=32),
        # Programs that were compiled under other limits must not be used.
        mock.patch.object(_programs, "_lasting", _programs._Recent(100)),
        mock.patch.object(_chunks, "_SMALL_SYSTEM", 0),
        mock.patch.multiple(_chunks, _CHUNK_BYTES=256 * block, _LONG_CHUNK_BYTES=256 * block),
        mock.patch.object(_fitting, "BLOCK_ROWS", block),
        mock.patch.object(_groups, "_BLOCK_STEPS", draw(st.sampled_from([1, 2, 8]))),
        warnings.catch_warnings(),
    ):
        # Exact fits of a few rows are at float32's limit. The answer is checked all the same.
        warnings.filterwarnings("ignore", "float32 cannot resolve this fit")
        # Targets are missing at random, and histories of any length.
        warnings.filterwarnings("ignore", "A row that lacks any target|A history of")
        yield np.random.default_rng(draw(st.integers(0, 999))), float(np.finfo(dtype).eps)


def draw_network(draw, rng, inputs):
    """A network that contracts, so that rounding stays small, on any kind of operator."""
    size, normal = draw(spread(1, 40)), rng.normal
    kinds = {
        "sparse": lambda: scipy.sparse.csr_array(normal(size=(size, size)) * np.eye(size)[::-1]),
        "dense": lambda: normal(size=(size, size)) / size**0.5,
        "cycle": lambda: operators.Cycle(normal(size=size)),
        "banded": lambda: operators.Banded(normal(size=(3, size))),
        "links": lambda: operators.FixedDegree(
            rng.integers(size, size=(3, size)), normal(size=(3, size)), size
        ),
    }
    A = jaxrc.ESN.from_weights(kinds[draw(st.sampled_from(list(kinds)))](), np.ones((size, 1)), 0).A
    gain = 0.9 / float(np.linalg.norm(A.as_matrix(), 2))
    A = jax.tree.map(lambda a: gain * a if a.dtype.kind == "f" else a, A)
    leak = draw(st.sampled_from([0.3, 1.0, 0.02, rng.uniform(0.1, 1, size)]))
    B, bias = normal(size=(size, inputs)), normal(size=size) / 2
    # `jit` knows nothing of the patched limits, but a new function makes it trace again.
    return jaxrc.ESN.from_weights(A, B, bias, leak=leak, activation=lambda x: jnp.tanh(x))


def draw_series(draw, rng, shortest, fewest=1, longest=120):
    """Inputs in awkward units, as a list or, if their lengths allow it, a stack."""
    channels, count = draw(spread(1, 3)), draw(spread(fewest, fewest + 5))
    lengths = draw(st.lists(spread(shortest, longest), min_size=count, max_size=count))
    stacked = draw(st.booleans())
    series = [3 * rng.normal(size=(lengths[0] if stacked else n, channels)) + 2 for n in lengths]
    return (np.stack if stacked else list)(series), np.stack if stacked else list


def draw_targets(draw, rng, inputs, washout):
    """Some are missing, but never the first two that count."""
    outputs, share = draw(spread(1, 3)), draw(st.sampled_from([0.2, 0.0, 0.6]))
    targets = [np.sin(u[:, :1]) + rng.normal(size=(len(u), outputs)) for u in inputs]
    for y in targets:
        y[washout + 2 :][rng.random(y[washout + 2 :].shape) < share] = np.nan
    return targets


def standardised(series, like):
    rows = np.concatenate(list(like))
    deviation = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
    return [(u - rows.mean(0)) / deviation for u in series]


def fitted(network, inputs, targets, washout):
    """The ridge readout, as a function of a series."""
    x = np.concatenate([esn_states(network, u)[washout:] for u in standardised(inputs, inputs)])
    y = np.concatenate([y[washout:] for y in targets])
    known = ~np.isnan(y).any(1)
    weights, intercept = ridge(x[known], y[known], PENALTY)
    return lambda u: esn_states(network, standardised([u], inputs)[0]) @ weights + intercept


def random_model(rng, network, outputs):
    """A model without a fit, and its step in NumPy."""
    inputs, size = network.input_size, network.size
    shift, scale = rng.normal(size=inputs), rng.uniform(1, 2, inputs)
    weights, intercept = rng.normal(size=(size, outputs)) / (8 * size), rng.normal(size=outputs)
    readout = LinearReadout(*map(jnp.asarray, (weights, intercept, 0.0)))
    model = jaxrc.Model(Scaling(jnp.asarray(shift), jnp.asarray(scale)), network, readout, 0)

    def run(u, state=None):
        x = esn_states(network, (u - shift) / scale, state)
        return x[-1], x @ weights + intercept

    return model, run


@examples(4)
@given(st.data())
def test_a_run(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        u = rng.normal(size=(draw(spread(1, 700)), draw(spread(1, 6))))
        network = draw_network(draw, rng, u.shape[1])
        start = rng.uniform(-1, 1, network.size)
        if draw(st.booleans()):
            batch = np.stack([rng.normal(size=u.shape)] * draw(st.integers(0, 3)) + [u])
            state, outputs = (a[-1] for a in jax.vmap(lambda u: network.run(u, start))(batch))
        else:
            state, outputs = network.run(u, start)
        expected = esn_states(network, u, start)
        assert (
            outputs.dtype == state.dtype == jnp.result_type(float)
            and outputs.shape == expected.shape
        )
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=100 * eps)
        np.testing.assert_allclose(state, expected[-1], rtol=0, atol=100 * eps)


def linear_case(draw, rng, u):
    size, outputs, reads = draw(spread(1, 12)), draw(spread(1, 3)), draw(st.booleans())
    A = 0.95 * np.linalg.qr(rng.normal(size=(size, size)))[0]
    B, C, D, bias = map(
        rng.standard_normal, [(size, u.shape[1]), (outputs, size), (outputs, u.shape[1]), size]
    )
    x = [np.linalg.solve(np.eye(size) - A, bias)]
    for row in u:
        x.append(A @ x[-1] + B @ row + bias)
    system = jaxrc.LinearSystem(A, B, C, D, bias=bias, reads="previous" if reads else "current")
    return system, x[-1], np.array(x[:-1] if reads else x[1:]) @ C.T + u @ D.T


def diagonal_case(draw, rng, u):
    modes = draw(spread(1, 8))
    values = 0.95 * np.exp(1j * rng.uniform(0, 3, modes))
    B = rng.normal(size=(modes, u.shape[1])) * (1 + 0.5j)
    z = np.array(list(itertools.accumulate(u @ B.T, lambda z, push: values * z + push)))
    x = np.hstack([z.real, z.imag])
    return jaxrc.DiagonalReservoir.from_weights(values, B), x[-1], x


def product_case(draw, rng, u):
    delays, stride = draw(spread(1, 4)), draw(spread(1, 3))
    reach = (delays - 1) * stride
    past = np.vstack([np.zeros((reach, u.shape[1])), u])
    taps = np.array([past[t : t + reach + 1][::-stride].ravel() for t in range(len(u))])
    products = [a * b for a, b in itertools.combinations_with_replacement(taps.T, 2)]
    system = jaxrc.NVAR(u.shape[1], delays, stride=stride)
    return system, past[::-1][:reach].ravel(), np.column_stack([taps, *products])


@pytest.mark.parametrize("case", [linear_case, diagonal_case, product_case])
@examples(2)
@given(st.data())
def test_a_run_in_one_piece(case, data):
    """These families have a way of their own to run a long series."""
    with layout(data.draw) as (rng, eps):
        u = rng.normal(size=(data.draw(spread(1, 700)), data.draw(spread(1, 3))))
        system, last, expected = case(data.draw, rng, u)
        state, outputs = system.run(u)
        tolerance = 300 * eps * max(np.abs(expected).max(), np.abs(last).max(initial=0))
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=tolerance)
        np.testing.assert_allclose(state, last, rtol=0, atol=tolerance)


@examples(3)
@given(st.data())
def test_a_fit_on_a_ragged_batch(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        washout = draw(spread(0, 10))
        inputs, form = draw_series(draw, rng, washout + 1)
        targets = draw_targets(draw, rng, inputs, washout)
        network = draw_network(draw, rng, inputs[0].shape[1])
        readout = draw(st.sampled_from([jaxrc.Ridge, jaxrc.RLS, jaxrc.KernelRidge]))(PENALTY)
        devices = CPUS[: draw(st.integers(1, 3))] if readout.merges else None
        options = dict(readout=readout, washout=washout, devices=devices)
        model = jaxrc.fit(network, inputs, form(targets), **options)
        expected = fitted(network, inputs, targets, washout)(inputs[-1])
        np.testing.assert_allclose(model(inputs[-1]), expected, rtol=0, atol=2e3 * eps)


@examples(2)
@given(st.data())
def test_a_forecast(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        outputs, channels, steps = draw(spread(1, 3)), draw(spread(0, 2)), draw(spread(1, 40))
        model, run = random_model(rng, draw_network(draw, rng, outputs + channels), outputs)
        history = rng.normal(size=(draw(spread(1, 200)), outputs + channels))
        known, (state, y) = rng.normal(size=(steps, channels)), run(history)
        expected = [y[-1]]
        for row in known[:-1]:
            state, y = run(np.concatenate([expected[-1], row])[None], state)
            expected.append(y[0])
        result = jaxrc.forecast(model, history, steps, known=known if channels else None)
        np.testing.assert_allclose(result, expected, rtol=0, atol=100 * eps)


@pytest.mark.manual
@examples(3)
@given(st.data())
def test_a_classifier_of_ragged_sequences(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        washout, representation = draw(spread(0, 5)), draw(st.sampled_from(["mean", "last"]))
        inputs, _ = draw_series(draw, rng, washout + 1, fewest=draw(spread(2, 20)), longest=60)
        network = draw_network(draw, rng, inputs[0].shape[1])
        labels = np.arange(len(inputs)) % draw(spread(2, 4))
        options = dict(representation=representation, washout=washout, readout=jaxrc.Ridge(PENALTY))
        classifier = jaxrc.fit_classifier(network, inputs, labels, **options)
        runs = [esn_states(network, u)[washout:] for u in standardised(inputs, inputs)]
        x = np.array([run.mean(0) if representation == "mean" else run[-1] for run in runs])
        weights, intercept = ridge(x, np.eye(labels.max() + 1)[labels], PENALTY)
        scores = classifier.scores(inputs)
        np.testing.assert_allclose(scores, x @ weights + intercept, rtol=0, atol=2e3 * eps)


@pytest.mark.manual
@examples(3)
@given(st.data())
def test_the_loss_that_training_starts_from(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        washout, window = draw(spread(0, 10)), draw(spread(1, 50) | st.none())
        inputs, form = draw_series(draw, rng, washout + 1)
        targets = draw_targets(draw, rng, inputs, washout)
        network = draw_network(draw, rng, inputs[0].shape[1])
        model, run = random_model(rng, network, targets[0].shape[1])
        errors = []
        for u, y in zip(inputs, targets, strict=True):
            for first in range(0, len(u) - washout, window or len(u)):
                rows = slice(first, first + washout + (window or len(u)))
                errors.extend(np.sum((run(u[rows])[1] - y[rows])[washout:] ** 2, 1))
        options = dict(optimizer=optax.sgd(0.0), steps=1, washout=washout, window=window)
        losses = jaxrc.train(model, inputs, form(targets), **options)[1]
        assert losses[0] == pytest.approx(np.nanmean(errors), rel=100 * eps)


@pytest.mark.manual
@examples(3)
@given(st.data())
def test_the_scores_of_a_sweep(data):
    draw = data.draw
    with layout(draw) as (rng, eps):
        washout = draw(spread(0, 5))
        inputs, form = draw_series(draw, rng, washout + 12)
        targets = draw_targets(draw, rng, inputs, washout)
        for y in targets:
            y[-2:] = rng.normal(size=y[-2:].shape)
        network, seeds = draw_network(draw, rng, inputs[0].shape[1]), draw(spread(1, 3))
        leaks, key = rng.uniform(0.1, 1, draw(spread(1, 5))).tolist(), jax.random.key(0)

        def build(key, leak):
            bias = jax.random.uniform(key, (network.size,), jnp.float32)
            options = dict(leak=leak, activation=network.activation)
            return jaxrc.ESN.from_weights(network.A, network.B, bias, **options)

        options = dict(washout=washout, seeds=seeds, penalties=[PENALTY], score="mse")
        options |= dict(batch_size=draw(spread(1, 8)), devices=CPUS[: draw(spread(1, 3))])
        result = jaxrc.sweep(build, {"leak": leaks}, inputs, form(targets), key=key, **options)
        cuts = [len(u) - round(0.2 * len(u)) for u in inputs]
        early = [[a[:cut] for a, cut in zip(part, cuts, strict=True)] for part in (inputs, targets)]
        for (i, leak), (j, own) in itertools.product(
            enumerate(leaks), enumerate(jax.random.split(key, seeds))
        ):
            predict = fitted(build(own, leak), *early, washout)
            rows = zip(inputs, targets, cuts, strict=True)
            squares = np.concatenate([(predict(u) - y)[cut:] ** 2 for u, y, cut in rows]).mean(1)
            assert result.scores[i, j, 0] == pytest.approx(np.nanmean(squares), rel=2e3 * eps)
