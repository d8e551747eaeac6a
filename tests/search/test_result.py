"""What a sweep leads to: its best point, tables, ensembles and reductions."""

import jax
import numpy as np
import pytest

import jaxrc
from tests.oracles import central_difference
from tests.search.problems import (
    GRID,
    INPUTS,
    PENALTIES,
    TARGETS,
    WASHOUT,
    members,
    network,
    numpy_nrmse,
    run,
)


def refit(reservoir, penalty, rows=300):
    readout = jaxrc.Ridge(penalty)
    return jaxrc.fit(reservoir, INPUTS[:rows], TARGETS[:rows], readout=readout, washout=WASHOUT)


def test_the_best_point_is_best_on_average_and_is_refitted_on_all_rows():
    result = run()
    result.scores[0, 0, :, 1] = 0.0, 9.0
    i, j, k = np.unravel_index(result.scores.mean(2).argmin(), (2, 3, 2))
    point = {"spectral_radius": GRID["spectral_radius"][i], "leak": GRID["leak"][j]}
    assert result.best == point | {"penalty": PENALTIES[k]} and j
    expected = refit(
        network(result.keys[result.scores[i, j, :, k].argmin()], **point), PENALTIES[k]
    )
    np.testing.assert_array_equal(result.model.readout.weights, expected.readout.weights)

    header, first, *others = str(result).splitlines()
    assert header.split()[:4] == ["spectral_radius", "leak", "penalty", "mean"] and len(others) == 5
    expected = [*result.best.values(), result.scores[i, j, :, k].mean()]
    assert [float(cell) for cell in first.split()[:4]] == pytest.approx(expected, rel=1e-3)
    assert result.table(2).endswith("and 4 more points")


def test_the_frame_has_every_score_and_text_stays_text():
    build = lambda key, name, **point: network(key, **point)  # noqa: E731
    result = run({"name": ["a\n\x1b[2Jb"]} | GRID, build=build)
    frame = result.to_frame()
    assert list(frame) == ["name", *GRID, "seed", "penalty", "score", "status"]
    row = frame.query("spectral_radius == 0.9 and leak == 0.3 and seed == 1 and penalty == 1e-3")
    assert row.score.item() == result.scores[0, 1, 0, 1, 0] and row.status.item() == "SUCCESS"
    assert len(frame) == 24 and len(str(result).splitlines()) == 7 and "\x1b" not in str(result)


def test_an_ensemble_holds_the_best_members():
    result = run()
    ensemble, least = result.ensemble(3), result.scores.min(-1)
    ranked = sorted(members(result), key=lambda member: result.scores[member[0]])
    best = [m for m in ranked if result.scores[m[0]] == least[m[0][:-1]]][:3]
    for member, (_, point, key, penalty) in zip(ensemble.members, best, strict=True):
        expected = refit(network(key, **point), penalty)
        np.testing.assert_array_equal(member.readout.weights, expected.readout.weights)
    with pytest.raises(ValueError, match="only 12 members"):
        result.ensemble(13)


def test_an_ensemble_of_unlike_members_is_one_system(dtype, tmp_path):
    parts = [
        jaxrc.LinearSystem(np.diag(poles), np.ones((len(poles), 1)), 0.2 * np.ones((1, len(poles))))
        for poles in ([0.5, 0.2], [-0.3], [0.1, 0.7])
    ]
    ensemble, inputs = jaxrc.Ensemble(parts), INPUTS[:30]
    assert (len(ensemble.stacks), ensemble.state_size, ensemble.output_size) == (2, 5, 1)

    def outputs(part, inputs):
        response = 0.2 * sum(pole ** np.arange(len(inputs)) for pole in np.diag(part.A))
        return np.convolve(inputs[:, 0], response)[: len(inputs), None]

    def forecast(part):
        rows = inputs
        for _ in range(5):
            rows = np.vstack([rows, outputs(part, rows)[-1:]])
        return rows[30:]

    def close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=100 * np.finfo(dtype).eps)

    each = np.array([outputs(part, inputs) for part in parts])
    close(ensemble.predict(inputs), (each.mean(0), each.std(0)))
    later = np.array([forecast(part) for part in parts])
    close(ensemble.forecast(inputs, 5), (later.mean(0), later.std(0)))
    jaxrc.save(tmp_path / "ensemble.npz", ensemble)
    close(jaxrc.load(tmp_path / "ensemble.npz")(inputs), each.mean(0))
    close(jax.jit(jax.vmap(lambda u: ensemble(u)))(np.stack([inputs, -inputs]))[1], -each.mean(0))
    slope = central_difference(lambda t: np.std(t * each, 0).mean(), 1, 1e-3)
    close(jax.grad(lambda t: ensemble.predict(t * inputs)[1].mean())(1.0), slope)

    with pytest.raises(ValueError, match=r"members\[1\]` has 1 inputs and 4 outputs"):
        jaxrc.Ensemble([parts[0], network(None, 4)])
    with pytest.raises(ValueError, match="at least one system"):
        jaxrc.Ensemble([])


def linear(key, pole):
    poles = pole * jax.random.uniform(key, (10,), minval=-1)
    return jaxrc.LinearSystem(jax.numpy.diag(poles), np.ones((10, 1)), np.eye(10))


@pytest.mark.parametrize("kind", ["linear", "nonlinear"])
def test_error_against_order_is_that_of_each_members_own_reduction(kind):
    result = run() if kind == "nonlinear" else run({"pole": [0.6, 0.9, 1e4]}, build=linear, seeds=1)
    reduced = result.reduce([2, 5, 99])
    assert list(reduced.axes)[-2:] == ["seed", "order"] and "order 5" in str(reduced)
    np.testing.assert_allclose(reduced.scores[..., 2], result.scores.min(-1), rtol=1e-12)
    for index, point, key, order in list(members(reduced))[:6]:
        if order == 99:
            continue
        penalty = PENALTIES[result.scores[index[:-1]].argmin()]
        if kind == "linear":
            small = jaxrc.balanced_truncation(refit(linear(key, **point), penalty, 240), order)
        else:
            model = refit(network(key, **point), penalty, 240)
            small = jaxrc.balanced_projection(model, INPUTS[:240], order, washout=WASHOUT)
        expected = numpy_nrmse(np.asarray(small.model(INPUTS))[240:], TARGETS[240:])
        assert reduced.scores[index] == pytest.approx(expected, rel=1e-8)
    assert (reduced.status != 0).sum() == (3 if kind == "linear" else 0)
    with pytest.raises(ValueError, match="expected a list of sizes"):
        result.reduce(4)
