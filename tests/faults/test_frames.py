"""Wherever frames have names or dates, those decide."""

import contextlib

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxrc
from jaxrc.sklearn import ESNClassifier, ESNRegressor, ESNTransformer
from tests.hardening.calls import arguments, calls
from tests.hardening.test_accepted import marked, numbers

ROWS, KEY, RIDGE = 240, jax.random.key(0), jaxrc.Ridge(1e-3)
PUMP = np.random.default_rng(0).uniform(0, 1, ROWS + 21)
LEVEL = np.convolve(PUMP, np.r_[0, 0.7 ** np.arange(40)])[: len(PUMP)]
DAYS = pd.date_range("2021-01-01", periods=len(PUMP))
WHOLE = pd.DataFrame({"pump": PUMP, "level": LEVEL, "wave": np.sin(np.arange(len(PUMP)))}, DAYS)
X, NEXT, PLAN = WHOLE[:ROWS], WHOLE[1 : ROWS + 1], WHOLE[["pump"]]
NETWORK = jaxrc.ESN(3, 12, spectral_radius=0.3, input_scale=0.1, key=KEY)
TURNED, FED = ["wave", "pump", "level"], ["wave", "level"]


def fit(inputs=X, targets=NEXT[FED], network=NETWORK):
    return jaxrc.fit(network, inputs, targets, readout=RIDGE, washout=20)


def by_hand(model, steps):
    """The forecast in a loop that puts each output in its own place."""
    rows = X.to_numpy()
    for pump in PUMP[ROWS : ROWS + steps]:
        wave, level = model(rows)[-1]
        rows = np.vstack([rows, [pump, level, wave]])
    return rows[ROWS:, [2, 1]]


def test_a_fit_keeps_names_and_matches_every_series_to_the_first(tmp_path):
    model = fit()
    assert (model.input_names, model.output_names) == (tuple(X), tuple(FED))
    jaxrc.save(tmp_path / "file", fit(targets=NEXT[FED].to_numpy()))
    assert (loaded := jaxrc.load(tmp_path / "file")).input_names == tuple(
        X
    ) and not loaded.output_names
    assert fit(pd.DataFrame(X.to_numpy())).input_names is None
    mixed = fit([X, X[TURNED]], [NEXT[FED], NEXT[FED[::-1]]])
    np.testing.assert_allclose(mixed(X), fit([X, X], [NEXT[FED]] * 2)(X), rtol=1e-12)


def test_the_name_of_another_librarys_array_is_not_a_channels():
    class Stored(np.ndarray):
        name = "/run/inputs"

    assert fit(X.to_numpy().view(Stored)).input_names is None


def test_columns_are_found_by_name_and_renamed_ones_are_taken_in_order():
    model = fit()
    expected, state = model(X.to_numpy()), model.init_state()
    for system in (model, jaxrc.Ensemble([model]), jaxrc.Chain(model), jaxrc.Concat(model)):
        np.testing.assert_allclose(system(X[TURNED]), expected, rtol=1e-12)
    np.testing.assert_allclose(model.step(state, X[TURNED].iloc[0])[1], expected[0], rtol=1e-12)
    with pytest.warns(UserWarning, match=r"\['PUMP', 'LEVEL', 'WAVE'\], expected \['pump'"):
        np.testing.assert_array_equal(model(X.rename(columns=str.upper)), expected)
    assert jaxrc.metrics.nrmse(X[TURNED], X) == 0
    with pytest.warns(UserWarning, match="joined by position"):
        jaxrc.Ensemble([model, fit(X[TURNED])])


NAMED = [
    pair for pair in arguments("series") if pair[1] != "known" and pair[0] != "morphism_residuals"
]


def with_names(given):
    if isinstance(given, jaxrc.Model):
        return given.with_names(["a", "b"], ["a", "b"][: given.output_size])
    if isinstance(given, jaxrc.Classifier):
        return given.with_model(with_names(given.model))
    return (
        jaxrc.Ensemble([with_names(given.members[0])])
        if isinstance(given, jaxrc.Ensemble)
        else given
    )


@pytest.mark.parametrize("name", marked(name for name, _ in NAMED))
def test_every_function_checks_dates_and_matches_names(name):
    call, [parameter] = calls()[name], [p for n, p in NAMED if n == name][:1]
    given = {key: with_names(value) for key, value in call.keywords.items()}
    frame = pd.DataFrame(given[parameter], DAYS[: len(given[parameter])], ["a", "b"])
    with pytest.warns(UserWarning, match=f"dates of `{parameter}` go back in time"):
        expected = numbers(call(**given | {parameter: frame.set_axis(frame.index[::-1])}))
    if any(value is not call.keywords[key] for key, value in given.items()):
        np.testing.assert_array_equal(
            numbers(call(**given | {parameter: frame[["b", "a"]]})), expected
        )


def test_a_closed_loop_feeds_each_output_to_the_input_of_its_name(on_cpu):
    model, known = fit(), PUMP[ROWS : ROWS + 6]
    expected = by_hand(model, 6)
    for forecast in (
        jaxrc.forecast(model, X[TURNED], 6, known=known),
        jaxrc.forecast(model, X.to_numpy(), 6, known=known, fused=True),
        jaxrc.forecast(model, [X[TURNED], X[50:]], 6, known=[PLAN, known])[0],
        jaxrc.Ensemble([model]).forecast(X, 6, known=known)[0],
    ):
        np.testing.assert_allclose(forecast, expected, rtol=1e-9)
    with pytest.warns(UserWarning, match=r"outputs \['y'\] are not all among the inputs"):
        jaxrc.forecast(fit(targets=NEXT["level"].rename("y")), X, 2, known=np.ones((2, 2)) / 2)


@pytest.mark.filterwarnings("ignore:.*(goes unseen|Raise the sizes)")
@pytest.mark.slow
def test_training_sweeps_and_reductions_close_their_loops_by_name():
    """The oracle has its channels in the loop's order, and the same weights for each."""
    order = [2, 1, 0]

    def build(key, columns=slice(None)):
        return jaxrc.ESN.from_weights(NETWORK.A, NETWORK.B[:, columns], NETWORK.bias)

    def results(inputs, build):
        model, data = fit(inputs, network=build(KEY)), (inputs, NEXT[FED])
        options = dict(washout=20, horizon=5)
        trained = jaxrc.train(model, *data, optimizer=optax.sgd(0.0), steps=1, **options)[1]
        swept = jaxrc.sweep(build, {}, *data, key=KEY, penalties=[1e-3], **options).scores
        reduced = jaxrc.reduce(model, inputs, states=1, neurons=2, tolerance=0.5, **options)
        return [trained[0], swept.item(), reduced.baseline_valid_time]

    expected = results(X.to_numpy()[:, order], lambda key: build(key, np.array(order)))
    np.testing.assert_allclose(results(X, build), expected, rtol=1e-6)


def test_a_validation_pair_and_a_classifiers_sequences_are_matched():
    options = dict(key=KEY, penalties=[1e-3], washout=20)
    scores = [
        jaxrc.sweep(lambda key: NETWORK, {}, X, NEXT[FED], validation=pair, **options).scores
        for pair in ((X, NEXT[FED]), (X[TURNED], NEXT[FED[::-1]]))
    ]
    np.testing.assert_array_equal(*scores)
    pieces = [X[i : i + 20] for i in range(0, ROWS, 20)]
    classifier = jaxrc.fit_classifier(NETWORK, pieces, np.arange(12) % 2)
    np.testing.assert_array_equal(
        classifier.scores([p[TURNED] for p in pieces]), classifier.scores(pieces)
    )


def test_a_dated_plan_gives_the_rows_of_the_forecasts_dates():
    model = fit()
    expected = by_hand(model, 6)
    np.testing.assert_allclose(jaxrc.forecast(model, X, 6, known=PLAN), expected, rtol=1e-9)
    for lacking in (PLAN[: ROWS + 5], PLAN.drop(DAYS[ROWS]), PLAN.drop(DAYS[ROWS + 3])):
        with pytest.raises(ValueError, match="6 steps after the history's last date, 2021-08-28"):
            jaxrc.forecast(model, X, 6, known=lacking)
    with pytest.warns(UserWarning, match="Its rows are taken in order"):
        jaxrc.forecast(model, X, 6, known=PLAN[:6])


def dates(freq, **options):
    """Without the frequency, as after reading a file."""
    return pd.DatetimeIndex(
        pd.date_range("2021-01-04", periods=ROWS, freq=freq, **options).tolist()
    )


EVEN = {freq: dates(freq) for freq in ("D", "B", "W", "MS", "ME", "BME", "QS", "QE", "YS", "15min")}
EVEN |= {
    "local days": dates("D", tz="Europe/Berlin"),
    "local hours": dates("12h", tz="Europe/Berlin"),
    "local business days": dates("B", tz="Asia/Tokyo"),
    "periods": pd.period_range("2001-01", periods=ROWS, freq="M"),
    "durations": pd.to_timedelta(np.arange(ROWS) / 3, "s").round("ms"),
    "holidays": pd.bdate_range("2021", periods=ROWS, freq="C", holidays=["2021-05-05"]),
}
FAULTY = {
    "go back in time at 239 rows": DAYS[:ROWS][::-1],
    "unevenly spaced at 1 row, first from 2021-01-10 to 2021-01-14": DAYS.delete([10, 11, 12])[
        :ROWS
    ],
    "unevenly spaced at 1 row, first from 2021-01-05 to 2021-01-07": dates("B")
    .delete(2)
    .append(dates("B")[-1:] + pd.offsets.BDay()),
    "unevenly spaced at 1 row, first from 2001-02-01": pd.period_range(
        "2001-01", periods=ROWS + 1, freq="M"
    ).delete(2),
    "repeat": DAYS[: ROWS // 2].repeat(2),
    "are missing": DAYS[: ROWS - 1].insert(5, pd.NaT),
    "go back in time at 1 row": pd.Index(np.roll(DAYS[:ROWS].date, 3)),
}


@pytest.mark.parametrize("name", [*EVEN, *FAULTY])
def test_time_must_rise_in_even_steps(name):
    frame = X.set_axis((EVEN | FAULTY)[name])
    with pytest.warns(UserWarning, match=name) if name in FAULTY else contextlib.nullcontext():
        np.testing.assert_array_equal(NETWORK(frame), NETWORK(X))


def test_dates_matter_only_as_far_as_the_system_has_a_clock():
    gapped = X.drop(DAYS[5]).abs() + 0.1
    assert jaxrc.ContinuousESN(3, 2, key=KEY)(gapped).shape == (ROWS - 1, 2)
    assert jaxrc.RandomFeatures(3, 2, key=KEY)(gapped[::-1]).shape == (ROWS - 1, 2)
    with pytest.warns(UserWarning, match="dates of `targets` go back"):
        fit(X, NEXT[FED][::-1])


@pytest.mark.parametrize("kind", [ESNRegressor, ESNTransformer, ESNClassifier])
def test_the_estimators_check_dates_alike(kind):
    estimator, y = kind(12, spectral_radius=0.3), np.arange(ROWS) % 2
    with pytest.warns(UserWarning, match="dates of `X` go back"):
        estimator.fit(X[::-1], y)
    with pytest.warns(UserWarning, match="dates of `X` are unevenly"):
        getattr(estimator, "predict", getattr(estimator, "transform", None))(X.drop(DAYS[5]))
