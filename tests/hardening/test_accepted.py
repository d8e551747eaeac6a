"""Awkward input that must get the right answer, from every public function that it concerns."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrc
from tests.hardening.calls import LABELS, SIZE, A, B, C, U, Y, arguments, calls, network
from tests.oracles import esn_states, ridge

# They compile for seconds.
SLOW = {"sweep", "tune", "reduce"}
FORMS = {
    "JAX": jax.device_put,
    "pandas": lambda a: pd.DataFrame(a, index=np.arange(len(a))[::-1]),
    "nullable pandas": lambda a: pd.DataFrame(a).convert_dtypes(),
    "objects": lambda a: a.astype(object),
    "integers": lambda a: a.astype(np.int64),
    "bytes": lambda a: a.astype(np.uint8),
    "JAX integers": lambda a: jax.device_put(a.astype(np.int32)),
    "booleans": lambda a: a.astype(bool),
    "half precision": lambda a: a.astype(np.float16),
    "extended precision": lambda a: a.astype(np.longdouble),
    "other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "column order": np.asfortranarray,
    "read-only view": lambda a: np.broadcast_to(a[::-1].copy()[::-1], a.shape),
    "masked": np.ma.array,
    "lists": lambda a: a.tolist(),
}


def marked(names):
    return [pytest.param(n, marks=[pytest.mark.manual] * (n in SLOW)) for n in sorted(set(names))]


def numbers(result):
    """Every number of a result, as one vector."""
    result = (result.scores, result.model) if isinstance(result, jaxrc.Sweep) else result
    return np.concatenate([np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(result)])


SERIES = arguments("series", "targets", "predictions")


@pytest.mark.parametrize("name", marked(name for name, _ in SERIES))
def test_every_form_of_the_data_gives_the_same_result(name):
    call = calls()[name]
    expected, data = numbers(call()), {p: call.keywords[p] for n, p in SERIES if n == name}
    assert np.isfinite(expected).all() and expected.any()
    for form, convert in FORMS.items():
        result = numbers(call(**{parameter: convert(a) for parameter, a in data.items()}))
        # Metrics compute in the precision of their arguments, and at least in float32.
        rounded = name.startswith("metrics") and form == "half precision"
        np.testing.assert_allclose(result, expected, rtol=1e-6 * rounded, err_msg=form)


@pytest.mark.parametrize("name, parameter", arguments("weights"))
def test_every_form_of_weights_gives_the_same_result(name, parameter):
    call = calls()[name]
    good = call.keywords[parameter]
    whole = np.eye(SIZE) if parameter in ("T", "rotation") else np.round(4 * good)
    expected = numbers(call(**{parameter: whole}))
    table = {1: pd.Series, 2: pd.DataFrame, 3: jax.device_put}[whole.ndim]
    for form in (whole.astype(int), whole.tolist(), table(whole)):
        np.testing.assert_array_equal(numbers(call(**{parameter: form})), expected)


GAPS = np.zeros(Y.shape, bool)
GAPS[[3, 20, 21], 0] = GAPS[[21, 40, 55], 1] = True
KEPT = ~GAPS.any(1)


@pytest.mark.parametrize("name", marked(name for name, _ in arguments("targets")))
def test_a_step_with_a_missing_target_is_left_out(name):
    """Whatever else such a row holds, and however the gap is marked."""
    parameter = dict(arguments("targets"))[name]

    def call(targets):
        return calls()[name](**{parameter: targets})

    gaps = np.where(GAPS, np.nan, Y)
    expected = numbers(call(targets=gaps))
    assert np.isfinite(expected).all()
    # An estimate of the state uses the other outputs of such a row.
    wild = np.where(~GAPS if name == "estimate_state" else KEPT[:, None], Y, 1e6)
    forms = (
        np.where(GAPS, np.nan, wild),
        np.ma.array(wild, mask=GAPS),
        pd.DataFrame(gaps).convert_dtypes(),
        np.where(GAPS, None, Y).tolist(),
    )
    for form in forms:
        np.testing.assert_array_equal(numbers(call(targets=form)), expected)
    durations = np.where(GAPS, np.timedelta64("NaT", "s"), Y.astype(int).astype("timedelta64[s]"))
    with pytest.warns(UserWarning, match=f"`{parameter}` holds durations.* 's'"):
        np.testing.assert_array_equal(numbers(call(targets=durations)), expected)
    if name != "metrics.valid_time":
        assert not np.array_equal(numbers(call(targets=np.nan_to_num(gaps))), expected)


DEGENERATE = {
    "constant": (np.column_stack([U[:, 0], np.full(len(U), 7.0)]), Y),
    "all constant": (np.full(U.shape, 7.0), Y),
    "duplicate": (U[:, [0, 0]], Y[:, [0, 0]]),
    "few rows": (
        U,
        np.where(np.isin(np.arange(len(Y)), [5, 9, 30, 50, 51, 52])[:, None], Y, np.nan),
    ),
}


def states(inputs, rows=slice(None)):
    """Of the network, on inputs that are standardised over `rows`."""
    spread = np.where(np.ptp(inputs[rows], axis=0) > 0, inputs[rows].std(0), 1)
    return esn_states(network(), (inputs - inputs[rows].mean(0)) / spread)


@pytest.mark.parametrize(
    "readout",
    [
        jaxrc.Ridge(1e-2),
        jaxrc.KernelRidge(1e-2),
        jaxrc.RLS(1e-2),
        pytest.param(jaxrc.RidgeCV([1e-2], folds=2), marks=pytest.mark.manual),
        pytest.param(jaxrc.Representer("squared", 1e-2), marks=pytest.mark.manual),
    ],
    ids=lambda readout: type(readout).__name__,
)
def test_degenerate_data_gets_the_ridge_solution(readout):
    for case, (u, y) in DEGENERATE.items():
        x, known = states(u), ~np.isnan(y).any(1)
        weights, intercept = ridge(x[known], y[known], 1e-2)
        outputs = calls()["fit"](inputs=u, targets=y, readout=readout)(u)
        np.testing.assert_allclose(outputs, x @ weights + intercept, atol=1e-9, err_msg=case)


@pytest.mark.manual
def test_degenerate_data_gets_the_right_score_in_a_sweep():
    for case, (u, y) in DEGENERATE.items():
        x, known, early = states(u, slice(48)), ~np.isnan(y).any(1), np.arange(len(u)) < 48
        weights, intercept = ridge(x[known & early], y[known & early], 1e-2)
        expected = np.mean((x @ weights + intercept - y)[known & ~early] ** 2)
        score = calls()["sweep"](inputs=u, targets=y, score="mse").scores.item()
        assert score == pytest.approx(expected, rel=1e-9), case


@pytest.mark.parametrize(
    "name", marked(["fit_classifier", "intrinsic_plasticity", "reduce", "train", "tune"])
)
def test_degenerate_data_gets_a_finite_fit(name):
    call = calls()[name]
    for case, (u, y) in DEGENERATE.items():
        data = dict(inputs=u, targets=y) if "targets" in call.keywords else dict(inputs=u)
        assert np.isfinite(numbers(call(**data))).all(), case


# float32 moves these by far more than they vary.
BURIED = 1e8 + U


@pytest.mark.parametrize(
    "name, parameter",
    [
        *arguments("targets"),
        *((name, "inputs") for name in ("fit", "fit_classifier", "intrinsic_plasticity")),
        *((name, "inputs") for name in ("reduce", "sweep", "train", "tune")),
    ],
)
def test_data_that_float32_cannot_resolve_is_warned_of(name, parameter, float32):
    with pytest.raises(UserWarning, match=f"`{parameter}`.*jax_enable_x64"):
        calls("float32")[name](**{parameter: BURIED})
    with pytest.raises(UserWarning, match=f"`{parameter}`.*jax_enable_x64"):
        calls("float32")[name](**{parameter: 1e-39 * U})


def test_a_long_series_takes_no_square_of_memory():
    series = jax.ShapeDtypeStruct((100_000, 2), float)
    program = jax.jit(lambda u: jaxrc.effective_rank(network(), u)).lower(series).compile()
    assert program.memory_analysis().temp_size_in_bytes < 20 * 100_000 * SIZE * 8


@pytest.mark.parametrize("kind", ["datetime64[ns]", "timedelta64[s]"])
def test_dates_and_durations_are_labels_like_any_other(kind):
    call, names = calls()["fit_classifier"], np.array([10, 20]).astype(kind)
    predicted = call(labels=names[LABELS]).predict(U)
    assert predicted.dtype == kind
    np.testing.assert_array_equal(predicted, names[call().predict(U)])


def test_a_state_may_be_a_list():
    np.testing.assert_array_equal(network().run(U, A[0].tolist())[1], network().run(U, A[0])[1])


@pytest.mark.parametrize("dead", ["B", "C"])
def test_a_system_of_order_zero_works_everywhere(dead, tmp_path):
    """Nothing is reached, or nothing is seen, so only y = D u is left."""
    matrices, D = dict(A=A, B=B, C=C), np.array([[0.5, 0.0], [0.1, -0.25]])
    original = jaxrc.LinearSystem(**matrices | {dead: 0 * matrices[dead]}, D=D)
    system = jaxrc.canonicalize(original).model
    assert system.state_size == 0
    jaxrc.save(tmp_path / "zero.npz", system)
    for same in (
        jaxrc.load(tmp_path / "zero.npz"),
        jaxrc.canonicalize(system).model,
        jaxrc.balanced_truncation(original, 0).model,
        jaxrc.reduce(original, U).model,
        jaxrc.realize(jaxrc.impulse_response(original, 12), reads="previous"),
        jaxrc.change_basis(system, np.zeros((0, 0))),
    ):
        assert same.state_size == 0
        np.testing.assert_allclose(same(U), U @ D.T, atol=1e-15)
    powers = [np.linalg.matrix_power(D, k) @ U[-1] for k in (1, 2, 3)]
    np.testing.assert_allclose(jaxrc.forecast(system, U, 3), powers, atol=1e-15)
    for function, expected in {
        jaxrc.h2_norm: np.linalg.norm(D),
        jaxrc.peak_norm: np.linalg.norm(D, 2),
        jaxrc.l1_norm: np.linalg.norm(D, np.inf),
        jaxrc.washout_length: 0,
        jaxrc.spectral_radius: 0,
        jaxrc.memory_capacity: 0,
        jaxrc.is_canonical: True,
        jaxrc.has_echo_state_property: True,
        lambda s: jaxrc.frequency_response(s, 0.3): D,
        lambda s: jaxrc.effective_rank(s, U): 0,
        lambda s: jaxrc.memory_curve(s, 3): np.zeros(3),
        lambda s: jaxrc.echo_state_test(s, U).passed: True,
        lambda s: jaxrc.input_forgetting(s, U).output: np.zeros(len(U)),
    }.items():
        np.testing.assert_allclose(function(system), expected, atol=1e-14)
    for function in (
        jaxrc.gramians,
        jaxrc.hankel_singular_values,
        jaxrc.reachable_subspace,
        jaxrc.unobservable_subspace,
        lambda s: jaxrc.isomorphism(s, s),
    ):
        assert numbers(function(system)).size == 0
