"""Every system transforms, fits, forecasts, sweeps, reduces and saves through the same functions.

The oracle is a Python loop over `step`, which each family's own tests hold to its equations.
"""

import functools
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import ESN, Chain, Concat, weights
from tests.oracles import Oscillators, count_compilations, ridge

jaxrc.register("tests.Oscillators", Oscillators)

ROWS, FITTED, WASHOUT, PENALTY, GAIN = 60, 48, 4, 0.3, 0.5
KEY = jax.random.split(jax.random.key(0), 1)[0]
# Positive, so that the last channel can be a time step. Each target is the next input.
SERIES = np.random.default_rng(0).uniform(0.1, 0.7, (ROWS + 1, 2))
U, Y = SERIES[:-1], SERIES[1:]


def network(key, gain, inputs=2, **options):
    return ESN(inputs, 6, key=key, spectral_radius=gain, **options)


def banded(key, gain):
    options = dict(weights=functools.partial(weights.banded, reach=1), leak=np.geomspace(0.2, 1, 6))
    return network(key, gain, input_weights=weights.block_input, **options)


def blocks(key, gain):
    draw = functools.partial(weights.block_diagonal, block_size=3)
    return network(key, gain, weights=draw, input_weights=weights.sparse_input)


def deep(key, gain):
    second = Concat(network(key, gain, 6, weights=weights.cycle), jaxrc.Squares(6))
    return Concat(Chain(network(key, gain), second), jaxrc.Identity(2))


def parallel(key, gain):
    return jaxrc.Parallel([network(key, g, 3) for g in (gain, gain / 2)], 2, overlap=1)


# Each takes a key and a number that may be traced, and has two inputs.
SYSTEMS = {
    "banded": banded,
    "blocks": blocks,
    "plastic": lambda key, gain: jaxrc.intrinsic_plasticity(banded(key, gain), U),
    "es2n": lambda key, gain: jaxrc.ES2N(2, 6, key=key, proximity=gain),
    "continuous": lambda key, gain: jaxrc.ContinuousESN(2, 6, key=key, time_constant=8 * gain),
    "diagonal": lambda key, gain: jaxrc.DiagonalReservoir(2, 6, key=key, max_radius=gain),
    "linear": lambda key, gain: jaxrc.LinearSystem.random(2, 6, key=key, spectral_radius=gain),
    "affine": lambda key, gain: jaxrc.StateAffine(2, 6, key=key, degree=1, contraction=gain),
    "signature": lambda key, gain: jaxrc.SigSAS(2, 2, degree=1, decay=gain),
    "delays": lambda key, gain: jaxrc.DelayLine(2, 3),
    "nvar": lambda key, gain: jaxrc.NVAR(2, 2, stride=2),
    "barron": lambda key, gain: jaxrc.BarronReservoir(
        2, 6, key=key, scale=gain, activation=jnp.sin
    ),
    "static": lambda key, gain: jaxrc.RandomFeatures(2, 6, key=key, scale=gain, activation=jnp.sin),
    "volterra": lambda key, gain: jaxrc.VolterraKernel(2, decay=gain),
    "deep": deep,
    "parallel": parallel,
    "noisy": lambda key, gain: jaxrc.Noisy(banded(key, 0.5), gain / 10),
    "feedback": lambda key, gain: jaxrc.Feedback(network(key, gain, 4), 2),
    "own": lambda key, gain: Chain(
        jaxrc.RandomFeatures(2, 1, key=key, activation=jnp.sin),
        Oscillators(gain * jnp.arange(1.0, 3), jnp.array([1.0, -0.5]), 6),
    ),
}
# Each of their states is needed, so that to drop one costs more than the tolerance.
MINIMAL, TOLERANCE = {"delays", "nvar", "own"}, 0.1
# Their readouts are not one ridge regression on their outputs. Their own tests have the oracles.
OWN_FIT = {"volterra", "parallel", "noisy", "feedback"}


def train(reservoir):
    options = dict(readout=jaxrc.Ridge(PENALTY), washout=WASHOUT)
    return jaxrc.fit(reservoir, U[:FITTED], Y[:FITTED], **options)


@eqx.filter_jit
def step(system, state, u):
    return system.step(state, u)


def by_steps(system, inputs):
    state, outputs = system.init_state(), []
    for u in inputs:
        state, y = step(system, state, u)
        outputs.append(y)
    return state, np.array(outputs)


def test_no_exported_system_is_left_out():
    def classes(system):
        parts = jax.tree.leaves(vars(system), lambda x: isinstance(x, jaxrc.AbstractSystem))
        inner = [classes(part) for part in parts if isinstance(part, jaxrc.AbstractSystem)]
        return {type(system)}.union(*inner)

    built = [eqx.filter_eval_shape(build, KEY, GAIN) for build in SYSTEMS.values()]
    exported = {x for x in vars(jaxrc).values() if isinstance(x, type)}
    systems = {x for x in exported if issubclass(x, jaxrc.AbstractSystem)}
    # The last two are results, not reservoirs.
    others = {jaxrc.AbstractSystem, jaxrc.Model, jaxrc.Ensemble}
    assert systems - set().union(*map(classes, built)) == others


SLOW = {"continuous", "plastic", "blocks", "deep", "parallel", "noisy", "barron", "es2n", "own"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in SYSTEMS]
)
def test_system(name, tmp_path):
    """One test, since its parts share a model and the programs compiled for it."""
    build = SYSTEMS[name]
    model = train(build(KEY, GAIN))
    outputs = by_steps(model, U)[1]
    if name not in OWN_FIT:
        x = by_steps(model.reservoir, np.asarray(model.scaling.step((), U.T)[1]).T)[1]
        matrix, intercept = ridge(x[WASHOUT:FITTED], Y[WASHOUT:FITTED], PENALTY)
        np.testing.assert_allclose(outputs, x @ matrix + intercept, atol=1e-10)
    check_transformations(model, outputs)
    check_forecast(model)
    check_sweep(build, outputs)
    check_lengths(build(KEY, GAIN), model, refits=name != "volterra")
    jaxrc.save(tmp_path / "model.npz", model)
    assert eqx.tree_equal(jaxrc.load(tmp_path / "model.npz"), model)
    if model.state_size:
        check_reduction(model, outputs, tmp_path, name in MINIMAL)


def check_transformations(model, outputs):
    """`jit`, `vmap` and `grad` in both precisions, against differences of the loop in float64."""
    arrays, rest = eqx.partition(model, eqx.is_inexact_array)
    rng = np.random.default_rng(1)
    point = jax.tree.map(np.asarray, (arrays, U))
    direction = jax.tree.map(lambda a: a * rng.uniform(-1, 1, a.shape), point)

    def loss(h):
        arrays, u = jax.tree.map(lambda a, d: a + h * d, point, direction)
        moved = eqx.combine(jax.tree.map(jnp.asarray, arrays), rest)
        return np.sum(by_steps(moved, u)[1] ** 2)

    @jax.jit
    def transformed(point):
        def loss(point):
            y = eqx.combine(point[0], rest)(point[1])
            return jnp.sum(y**2), y

        system = eqx.combine(point[0], rest)
        batch = jax.vmap(lambda u: system(u))(jnp.stack([point[1][::-1], point[1]]))
        return batch, jax.grad(loss, has_aux=True)(point)

    slope = (loss(1e-5) - loss(-1e-5)) / 2e-5
    for dtype, tolerance in [(np.float64, 1e-10), (np.float32, 2e-5)]:
        with jax.enable_x64(dtype == np.float64):
            cast = jax.tree.map(lambda a, dtype=dtype: a.astype(dtype), point)
            batch, (gradient, y) = jax.device_get(transformed(cast))
        assert y.dtype == batch.dtype == dtype
        np.testing.assert_allclose([y, batch[1]], [outputs, outputs], atol=tolerance)
        assert np.abs(batch[0] - outputs).max() > 1e-3
        along = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert along == pytest.approx(slope, rel=1e-6 if dtype == np.float64 else 1e-3)


def check_forecast(model):
    state, outputs = by_steps(model, U[:FITTED])
    expected = [outputs[-1]]
    for _ in range(3):
        state, y = step(model, state, expected[-1])
        expected.append(np.asarray(y))
    np.testing.assert_allclose(jaxrc.forecast(model, U[:FITTED], 4), expected, atol=1e-10)


def check_lengths(reservoir, model, refits):
    """A kernel's anchors are its rows, so for that family another length is another model."""

    def use(rows):
        if refits:
            jaxrc.fit(
                reservoir, U[:rows], Y[:rows], readout=jaxrc.Ridge(PENALTY), washout=rows // 9
            )
        return jaxrc.forecast(model, U[:rows], rows // 7), model(U[:rows])

    use(FITTED)
    assert count_compilations(lambda: use(FITTED + 9)) == 0


def check_sweep(build, outputs):
    options = dict(penalties=[PENALTY], washout=WASHOUT, score="mse", devices=jax.devices()[:1])
    result = jaxrc.sweep(build, {"gain": [0.3, GAIN]}, U, Y, key=jax.random.key(0), **options)
    assert result.scores[1].item() == pytest.approx(np.mean((outputs - Y)[FITTED:] ** 2), rel=1e-8)


def check_reduction(model, outputs, folder, minimal):
    """A state fewer, with the error that is reported, and still a system that saves."""
    sizes = dict(states=min(model.state_size - 1, 5), neurons=model.reservoir.output_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(is no faster|`neurons` is ignored)")
        warnings.filterwarnings("ignore" if minimal else "error", ".*Raise the sizes")
        # A series of its own, which the final fit of the readout does not see.
        options = dict(tolerance=TOLERANCE, washout=WASHOUT, validation=(U, None))
        reduction = jaxrc.reduce(model, U[::-1], **options, **sizes)
    assert reduction.model.state_size == sizes["states"]
    errors = (by_steps(reduction.model, U)[1] - outputs)[WASHOUT:] / outputs[WASHOUT:].std(0)[None]
    assert np.sqrt(np.mean(errors**2)) < (0.5 if minimal else TOLERANCE)
    assert reduction.status == (jaxrc.Status.TOLERANCE_MISSED if minimal else jaxrc.Status.SUCCESS)
    assert reduction.error == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4, abs=1e-6)
    jaxrc.save(folder / "small.npz", reduction.model)
    assert eqx.tree_equal(jaxrc.load(folder / "small.npz"), reduction.model)
