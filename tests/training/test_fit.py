import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrc
from jaxrc import Ridge, Status
from jaxrc.core import _chunks
from tests.oracles import (
    count_compilations,
    esn_states,
    memory_task,
    oscillator_outputs,
    oscillators,
    ridge,
)

U, Y = memory_task(300, channels=2)


def network(**options):
    return jaxrc.ESN(2, 64, key=None, **options)


def expected_outputs(esn, series, targets, penalty, washout, test):
    """Standardise, run each series from zero, drop rows and solve, all in NumPy."""
    rows = np.concatenate(series)
    mean, deviation = rows.mean(0), np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
    x = np.concatenate([esn_states(esn, (u - mean) / deviation)[washout:] for u in series])
    y = np.concatenate([y[washout:] for y in targets])
    known = ~np.isnan(y).any(1)
    weights, intercept = ridge(x[known], y[known], penalty)
    return esn_states(esn, (test - mean) / deviation) @ weights + intercept


def test_one_series(dtype):
    u = U * [100, 0.01] + [1000, 0]
    model = jaxrc.fit(network(), u, Y, readout=Ridge(1e-2), washout=20)
    assert model.status == Status.SUCCESS and model(u).dtype == dtype
    expected = expected_outputs(network(), [u], [Y], 1e-2, 20, u)
    np.testing.assert_allclose(model(u), expected, rtol=0, atol=2e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("leak", [1.0, 0.001])
@pytest.mark.parametrize("form", ["stack", "ragged"])
def test_each_series_of_a_batch_starts_afresh(form, leak):
    u, y = memory_task(2400, channels=2)
    cuts = [800, 1600] if form == "stack" else [11, 1700]
    u, y = np.split(u, cuts), np.split(y, cuts)
    data = (np.stack(u), np.stack(y)) if form == "stack" else (u, [a[:, 0] for a in y])
    model = jaxrc.fit(network(leak=leak), *data, readout=Ridge(1e-2), washout=10)
    expected = expected_outputs(network(leak=leak), u, y, 1e-2, 10, U)
    np.testing.assert_allclose(model(U), expected, rtol=0, atol=1e-10)


@pytest.mark.usefixtures("on_cpu")
def test_blocks_carry_the_state_and_their_padding_counts_for_nothing(monkeypatch):
    monkeypatch.setattr(_chunks, "_CHUNK_BYTES", 1)
    u, y = memory_task(9001, channels=2)
    model = jaxrc.fit(network(leak=0.05), u, y, readout=Ridge(1e-2), washout=3500)
    expected = expected_outputs(network(leak=0.05), [u], [y], 1e-2, 3500, U)
    np.testing.assert_allclose(model(U), expected, rtol=0, atol=1e-10)


@pytest.mark.usefixtures("on_cpu")
def test_states_are_never_all_held(float32):
    esn, series = jaxrc.ESN(1, 500, key=None), jax.ShapeDtypeStruct((2_000_000, 1), jnp.float32)
    program = jax.jit(lambda u: jaxrc.fit(esn, u, u).readout).lower(series).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2_000_000 * 500 * 4 / 5


@pytest.mark.filterwarnings("ignore:A row that lacks any target")
def test_a_step_with_any_missing_target_is_left_out():
    y = np.hstack([Y, U[:, :1]])
    y[::3, 0] = y[100:140, 1] = np.nan
    model = jaxrc.fit(network(), pd.DataFrame(U), pd.DataFrame(y), readout=Ridge(1e-2))
    np.testing.assert_allclose(
        model(U), expected_outputs(network(), [U], [y], 1e-2, 0, U), atol=1e-10
    )


@pytest.mark.parametrize("case", ["constant", "duplicate", "few rows", "constant target"])
def test_degenerate_data_gets_the_right_fit(case, dtype):
    u, y = U.copy(), Y.copy()
    if case == "constant":
        u[:, 1] = 0.1
    if case == "duplicate":
        u[:, 1] = u[:, 0]
    if case == "few rows":
        y[15:] = np.nan
    if case == "constant target":
        y[:] = 0.1
    model = jaxrc.fit(network(), u, y, readout=Ridge(1e-2))
    expected = expected_outputs(network(), [u], [y], 1e-2, 0, u)
    np.testing.assert_allclose(model(u), expected, rtol=0, atol=2e3 * np.finfo(dtype).eps)


def test_no_penalty_and_few_rows_interpolate():
    y = np.where(np.arange(300)[:, None] < 15, Y, np.nan)
    model = jaxrc.fit(network(), U, y, readout=Ridge(0.0))
    np.testing.assert_allclose(model(U)[:15], Y[:15], atol=1e-9)


def test_extreme_units_do_not_overflow(float32):
    model = jaxrc.fit(network(), U * 1e25, Y * 1e25, readout=Ridge(1e-2))
    expected = expected_outputs(network(), [U], [Y], 1e-2, 0, U)
    np.testing.assert_allclose(model(U * 1e25) / 1e25, expected, atol=1e-4)


def test_a_users_system_is_regressed_on_its_outputs():
    system, series = oscillators(), [U[:200, :1], U[200:, :1]]
    model = jaxrc.fit(system, series, [Y[:200], Y[200:]], readout=Ridge(0.1), standardize=False)
    x = np.concatenate([oscillator_outputs(system, u) for u in series])
    np.testing.assert_allclose(model.readout.weights, ridge(x, Y, 0.1)[0], atol=1e-10)


def test_new_hyperparameters_compile_nothing(dtype):
    def job(radius, leak, penalty, washout):
        esn = jaxrc.ESN(2, 71, key=jax.random.key(washout), spectral_radius=radius, leak=leak)
        return jaxrc.fit(esn, U, Y, readout=Ridge(penalty), washout=washout)(U)

    assert count_compilations(lambda: job(0.9, 1.0, 1e-2, 10)) > 0
    assert count_compilations(lambda: job(1, np.float32(0.5), 1, 20)) == 0


def spoiled(array, value):
    array = array.copy()
    array[12, -1] = value
    return array


@pytest.mark.parametrize(
    "inputs, targets, washout, message",
    [
        (spoiled(U, np.nan), Y, 0, "`inputs` holds nan at row 12, channel 1"),
        ([U, spoiled(U, np.inf)], [Y, Y], 0, r"`inputs\[1\]` holds inf at row 12, channel 1"),
        (np.stack([U, spoiled(U, np.nan)]), np.stack([Y, Y]), 0, r"`inputs\[1\]`.*row 12"),
        (U, spoiled(Y, np.inf), 0, "`targets` holds inf at row 12"),
        (U, Y[:-1], 0, "300 rows and `targets` 299"),
        (U, Y.T, 0, "pass `targets.T`"),
        (U.T, Y, 0, "pass `inputs.T`"),
        (U[:0], Y[:0], 0, "empty"),
        ([], [], 0, "empty"),
        (U, Y, 300, "`washout` is 300.*300 rows"),
        (U, Y, -1, "`washout` must be at least 0"),
        ([U, U[:5]], [Y, Y[:5]], 10, r"`washout` is 10.*5 rows of `inputs\[1\]`"),
        (U, list(Y), 0, r"np.stack\(targets\)"),
        ([U, U], [Y], 0, "2 series and `targets` 1"),
        ([U, U], [Y, U], 0, r"`targets\[1\]`.*2 channels, expected \(time, 1\)"),
        (U, Y * np.nan, 0, "NaN in every row"),
    ],
)
def test_bad_data_is_named(inputs, targets, washout, message):
    with pytest.raises(ValueError, match=message):
        jaxrc.fit(network(), inputs, targets, washout=washout)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="`reservoir` must be a system"):
        jaxrc.fit(U, U, Y)
    with pytest.raises(TypeError, match="`readout` must be an estimator"):
        jaxrc.fit(network(), U, Y, readout=1e-4)
    diverging = eqx.tree_at(lambda s: s.stiffness, oscillators(), jnp.full(8, -1e3))
    with pytest.raises(ValueError, match="outputs of `reservoir` reached NaN or infinity"):
        jaxrc.fit(diverging, U[:, 0], Y)
    long = np.zeros(4 * 10**6)
    with pytest.raises(ValueError, match=r"3,000,000 features.*GB.*`size`.*`rank`"):
        jaxrc.fit(oscillators(10**6), long, long)
