"""The generators that are written in JAX."""

import functools

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxrc import datasets
from jaxrc.datasets import _orbit

RING = functools.partial(datasets.lorenz96, sites=6)
FIELD = functools.partial(datasets.kuramoto_sivashinsky, domain=22, points=32)
ALL = [datasets.henon, datasets.logistic, datasets.rossler, RING, FIELD]
ROWS = 40


def integrate(velocity, series, dt, method="DOP853", tolerance=1e-12):
    times = dt * np.arange(len(series))
    options = dict(method=method, t_eval=times, rtol=tolerance, atol=tolerance)
    return solve_ivp(lambda _, x: velocity(x), times[[0, -1]], series[0], **options).y.T


def test_maps_obey_their_closed_forms():
    x, y = np.asarray(datasets.henon(ROWS, a=1.3, b=0.25)).T
    np.testing.assert_allclose(x[2:], 1 - 1.3 * x[1:-1] ** 2 + 0.25 * x[:-2], atol=1e-14)
    np.testing.assert_allclose(y[1:], 0.25 * x[:-1], atol=1e-15)
    doubling = np.sin(0.3 * 2.0 ** np.arange(20)) ** 2
    series = datasets.logistic(20, r=4, initial=doubling[0])
    np.testing.assert_allclose(series[:, 0], doubling, atol=1e-9)


def test_flows_agree_with_scipy():
    series = np.asarray(datasets.rossler(ROWS, a=0.15, b=0.25, c=9))
    velocity = lambda p: [-p[1] - p[2], p[0] + 0.15 * p[1], 0.25 + p[2] * (p[0] - 9)]  # noqa: E731
    np.testing.assert_allclose(series, integrate(velocity, series, 0.1), atol=1e-5)

    series = np.asarray(RING(ROWS, forcing=9))
    velocity = lambda x: [(x[i - 5] - x[i - 2]) * x[i - 1] - x[i] + 9 for i in range(6)]  # noqa: E731
    np.testing.assert_allclose(series, integrate(velocity, series, 0.05), atol=1e-5)


def test_the_field_agrees_with_a_stiff_solver_and_keeps_its_mean():
    series = np.asarray(FIELD(ROWS))
    k = 2j * np.pi * np.fft.fftfreq(32, 22 / 32)[:, None]
    first, second = (
        np.fft.ifft(k**n * np.fft.fft(np.eye(32), axis=0), axis=0).real for n in (1, 2)
    )
    velocity = lambda u: -u * (first @ u) - second @ u - second @ second @ u  # noqa: E731
    np.testing.assert_allclose(series, integrate(velocity, series, 0.25, "LSODA", 1e-9), atol=2e-4)
    assert np.abs(series.mean(1)).max() < 1e-13 and np.ptp(series - series[0]) > 0.5


@pytest.mark.parametrize("points", [8, 9])
def test_a_coarse_field_samples_a_resolved_one(points):
    def wave(count):
        x = 2 * np.pi * np.arange(count) / count
        return 0.3 + np.sin(x) + np.cos(4 * x)

    coarse = FIELD(ROWS, points=points, initial=wave(points))
    fine = FIELD(ROWS, points=8 * points, initial=wave(8 * points))
    np.testing.assert_allclose(coarse, fine[:, ::8], atol=1e-3)
    np.testing.assert_allclose(coarse[0], wave(points), atol=1e-14)


@pytest.mark.parametrize("generate", ALL)
def test_a_key_gives_one_series_in_both_precisions(generate):
    double = np.asarray(generate(ROWS))
    with jax.enable_x64(False):
        single, staged = generate(ROWS), jax.jit(lambda: generate(ROWS))()
        assert single.dtype == np.float32 and not jax.config.jax_enable_x64
    np.testing.assert_array_equal(single, double.astype(np.float32))
    np.testing.assert_array_equal(staged, single)
    assert np.abs(generate(ROWS, key=jax.random.key(1)) - double).max() > 0.1


def test_orbits_are_computed_on_the_first_cpu_and_delivered_to_the_device_in_use(monkeypatch):
    # Another CPU device stands for an accelerator.
    first, other = jax.devices("cpu")[:2]
    used, run = set(), _orbit._orbit

    def spy(*arguments):
        used.update((series := run(*arguments)).devices())
        return series

    monkeypatch.setattr(_orbit, "_orbit", spy)
    key, a, initial = jax.device_put((jax.random.key(0), 1.4, np.zeros(2)), other)
    with jax.default_device(other):
        for options in ({}, {"key": key}, {"a": a}, {"initial": initial}):
            assert datasets.henon(ROWS, **options).devices() == {other}
    assert used == {first}


def test_traced_arguments_give_batches_and_derivatives(dtype):
    batch = jax.vmap(lambda r: datasets.logistic(2, r=r))(np.array([2.0, 2.5]))
    np.testing.assert_allclose(batch[:, 0, 0], [0.5, 0.6], rtol=1e-6)
    slope = jax.grad(lambda r: datasets.logistic(2, r=r)[0, 0])(2.5)
    assert slope == pytest.approx(1 / 2.5**2, rel=1e-5)
    fields = jax.vmap(lambda key: FIELD(2, key=key))(jax.random.split(jax.random.key(0)))
    assert fields.dtype == dtype and 0.5 < fields.std() < 2 and np.ptp(fields[0] - fields[1]) > 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.henon(ROWS, a=3.0), "`henon` runs off to infinity"),
        (lambda: datasets.logistic(ROWS, r=np.nan), "`r` must be finite"),
        (lambda: datasets.rossler(ROWS, initial=[1, 2]), r"\(2,\), expected \(3,\)"),
        (lambda: datasets.lorenz96(ROWS, sites=3), "`sites` must be at least 4"),
        (lambda: FIELD(ROWS, dt=0), "`dt` must be one finite, positive"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
