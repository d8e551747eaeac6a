import jax
import numpy as np
import pytest

from jaxrc import LMS, RLS, Status
from tests.oracles import ridge
from tests.readouts.rows import predict, problem, solve, with_gaps


def learn(estimator, x, y):
    """The readout and the predictions of a user's own scan."""
    start = estimator.init_state(x.shape[1], y.shape[1])
    state, predictions = jax.lax.scan(lambda s, row: estimator.step(s, *row), start, (x, y))
    return estimator.readout(state), np.asarray(predictions)


def test_rls_without_forgetting_is_ridge():
    gappy, repeated = with_gaps(*problem(400, 30, weakest=1e-6))
    for penalty in (1e-8, 1e-3, 10):
        readout, status = solve(RLS(penalty), *gappy, (0, 1))
        weights, intercept = ridge(*repeated, penalty)
        assert status == 0
        np.testing.assert_allclose(readout.weights, weights, atol=1e-6, rtol=0)
        np.testing.assert_allclose(readout.intercept, intercept, atol=1e-6, rtol=0)


def test_rls_predicts_each_row_from_those_before_it():
    x, y = problem(40, 6)
    y[7, 0] = np.nan
    _, predictions = learn(RLS(0.1), x, y)
    for t in (1, 7, 8, 39):
        seen = np.setdiff1d(np.arange(t), 7)
        weights, intercept = ridge(x[seen], y[seen], 0.1)
        np.testing.assert_allclose(predictions[t], x[t] @ weights + intercept, atol=1e-11)


def test_forgetting_weights_each_row_by_its_age_and_keeps_the_penalty():
    x, y = problem(40, 6)
    readout, _ = learn(RLS(0.5, forgetting=0.9), x, y)
    # Weight j has its penalty restored at the steps whose remainder by 6 is j.
    normal, right = np.diag([0] + [0.5] * 6), np.zeros((7, 2))
    for t, row in enumerate(np.column_stack([np.ones(40), x])):
        kept = 0.9 if t else 1
        normal, right = kept * normal + np.outer(row, row), kept * right + np.outer(row, y[t])
        normal[1 + t % 6, 1 + t % 6] += 0.5 * (1 - kept**6)
    np.testing.assert_allclose(readout.weights, np.linalg.solve(normal, right)[1:], atol=1e-11)


@pytest.mark.parametrize("forgetting", [1.0, 0.995])
@pytest.mark.slow
def test_rls_lasts_a_million_steps_in_float32(float32, optimised, forgetting):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10**6, 4), "float32") * np.float32([1, 0.1, 0.01, 0]) + 0.5
    # A constant channel and a repeated one are what make the textbook recursion blow up.
    x = np.column_stack([x, x[:, 0]])
    clean = x @ np.float32([[1], [2], [3], [4], [5]])
    clean[500_000:] *= 1 if forgetting == 1 else -1
    y = clean + 0.01 * rng.standard_normal(clean.shape, "float32")
    readout, predictions = learn(RLS(1e-4, forgetting=forgetting), x, y)
    late = (predictions - clean)[510_000:]
    assert np.abs(late).max() < (1e-3 if forgetting == 1 else 1e-2)
    np.testing.assert_allclose(np.abs(readout.weights[:, 0]), [3, 2, 3, 0, 3], atol=0.2)


@pytest.mark.parametrize("normalize", [True, False])
def test_lms_is_the_textbook_loop(normalize):
    x, y = problem(40, 6)
    solution, expected = np.zeros((7, 2)), []
    for row, target in zip(np.column_stack([np.ones(40), x]), y, strict=True):
        expected.append(row @ solution)
        solution += 0.1 * np.outer(row, target - expected[-1]) / (row @ row if normalize else 1)
    readout, predictions = learn(LMS(0.1, normalize=normalize), x, y)
    np.testing.assert_allclose(predictions, expected, atol=1e-12)
    np.testing.assert_allclose(predict(readout, x), solution[0] + x @ solution[1:], atol=1e-12)


def test_online_faults_are_named():
    assert solve(LMS(100.0, normalize=False), *problem(400, 30))[1] == Status.SOLVE_FAILED
    with pytest.raises(ValueError, match=r"`rate` must be in \(0, 2\)"):
        LMS(2.0)
    with pytest.raises(ValueError, match=r"`forgetting` must be in \(0, 1\]"):
        RLS(forgetting=0)
    with pytest.raises(ValueError, match="remembers too few rows for 1,000 features"):
        RLS(forgetting=0.5).init_state(1000, 1)
    with pytest.raises(ValueError, match=r"`x` has shape \(4,\).*expected \(3,\)"):
        RLS().step(RLS().init_state(3, 1), np.zeros(4), np.zeros(1))
