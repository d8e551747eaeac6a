import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxrc.datasets import lorenz, mackey_glass, narma

GENERATORS = [narma, mackey_glass, lorenz]


def narma_step(u, y, t, order, a, b, c, d):
    """The recurrence on series that are padded in front with `order` zeros."""
    return y[t - 1] * (a + b * y[t - order : t].sum()) + c * u[t - order + 1] * u[t] + d


@pytest.mark.parametrize(
    ("order", "coefficients"),
    [(2, (0.3, 0.05, 1.5, 0.1)), (10, (0.3, 0.05, 1.5, 0.1)), (30, (0.2, 0.004, 1.5, 0.001))],
)
def test_narma_matches_a_plain_loop(order, coefficients):
    inputs, targets = narma(500, order=order)
    u, y = np.pad(inputs[:, 0], (order, 0)), np.zeros(500 + order)
    for t in range(order, len(u)):
        y[t] = narma_step(u, y, t, order, *coefficients)
    np.testing.assert_allclose(targets, y[order:, None], rtol=1e-12)


def test_narma_stays_bounded_and_exact_where_free_inputs_diverge(monkeypatch):
    length, key = 10_000, jax.random.key(7)
    inputs, targets = (np.asarray(series)[:, 0] for series in narma(length, key=key))
    memory = np.convolve(targets, np.ones(10), "valid")[:-1]
    expected = targets[9:-1] * (0.3 + 0.05 * memory) + 1.5 * inputs[1:-9] * inputs[10:] + 0.1
    np.testing.assert_allclose(targets[10:], expected, rtol=1e-12)
    assert targets.max() <= 2
    counts, _ = np.histogram(inputs, bins=10, range=(0, 0.5))
    np.testing.assert_allclose(counts, length / 10, atol=4 * np.sqrt(length / 10))

    monkeypatch.setattr("jaxrc.datasets._narma._RUNAWAY", np.inf)
    assert np.isinf(narma(length, key=key)[1]).any()


@pytest.mark.parametrize(("tau", "dt"), [(17.0, 1.0), (23.37, 0.73)])
def test_mackey_glass_matches_the_method_of_steps(tau, dt):
    pieces = [lambda t: np.array([1.2])]
    for k in range(8):

        def velocity(t, x, past=pieces[-1]):
            return 0.2 * past(t - tau) / (1 + past(t - tau) ** 10) - 0.1 * x

        span, start = (k * tau, (k + 1) * tau), pieces[-1](k * tau)
        solution = solve_ivp(velocity, span, start, rtol=1e-11, atol=1e-12, dense_output=True)
        pieces.append(solution.sol)
    times = np.arange(0, 8 * tau, dt)
    expected = [pieces[1 + int(t // tau)](t) for t in times]
    series = mackey_glass(len(times), tau=tau, dt=dt, initial=1.2)
    np.testing.assert_allclose(series, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("dt", [0.02, 0.125])
def test_lorenz_matches_scipy(dt):
    def velocity(t, p):
        return [10 * (p[1] - p[0]), 28 * p[0] - p[1] - p[0] * p[2], p[0] * p[1] - 8 * p[2] / 3]

    times = np.arange(0, 3, dt)
    expected = solve_ivp(velocity, (0, 3), [1, 2, 3], "DOP853", times, rtol=1e-12, atol=1e-12).y.T
    series = lorenz(len(times), dt=dt, initial=[1, 2, 3])
    np.testing.assert_allclose(series, expected, atol=1e-5, rtol=0)


def test_lorenz_starts_on_the_attractor():
    starts = np.concatenate([lorenz(1, key=jax.random.key(seed)) for seed in range(8)])
    assert (starts[:, 2] > 3).all()


@pytest.mark.parametrize("generate", GENERATORS)
def test_precision_changes_only_the_final_cast(generate):
    exact = np.asarray(generate(3000, key=jax.random.key(1)))
    with jax.enable_x64(False):
        rounded = np.asarray(generate(3000, key=jax.random.key(1)))
    assert (exact.dtype, rounded.dtype) == (np.float64, np.float32)
    np.testing.assert_array_equal(rounded, exact.astype(np.float32))


@pytest.mark.parametrize("generate", GENERATORS)
def test_the_key_chooses_the_series(generate):
    np.testing.assert_array_equal(generate(20), jax.jit(lambda: generate(20))())
    assert not np.allclose(generate(20), generate(20, key=jax.random.key(1)))
    with pytest.raises(TypeError, match="on the host"):
        jax.vmap(lambda key: generate(20, key=key))(jax.random.split(jax.random.key(0)))


@pytest.mark.parametrize(
    ("generate", "name", "value"),
    [
        *[(generate, "length", 0) for generate in GENERATORS],
        (narma, "order", 0),
        (narma, "order", 101),
        (mackey_glass, "tau", 0),
        (mackey_glass, "dt", np.nan),
        (mackey_glass, "initial", -1),
        (lorenz, "dt", -0.1),
        (lorenz, "initial", [1, 2]),
        (lorenz, "initial", [1, 2, 1e6]),
    ],
)
def test_bad_arguments_are_named(generate, name, value):
    with pytest.raises(ValueError, match=f"`{name}` must"):
        generate(**{"length": 10, name: value})
