"""Each refusal of bad input, from every public function that it concerns. None compiles a run."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrc
from jaxrc import _memory, operators
from tests.hardening.calls import (
    ROWS,
    UNCONCERNED,
    A,
    B,
    C,
    U,
    Y,
    arguments,
    as_model,
    calls,
    network,
    public,
)

HUGE = 10**13
# Sizes for which zero has a meaning.
FROM_ZERO = {"lags", "order", "overlap", "segments", "start"}
# Sizes that cost no memory where they are given: they are clipped, bounded by another, or counted.
FREE = """ESN:degree LinearSystem.random:degree weights.random:degree weights.sparse_input:degree
    weights.diagonals:count
    weights.banded:reach ModelSpace:components Ridge:rank RidgeCV:folds OptaxReadout:steps
    OptaxReadout:batch_size Identity:input_size Squares:input_size VolterraKernel:input_size
    operators.FixedDegree:columns operators.Shift:stride intrinsic_plasticity:epochs
    sweep:batch_size refine:steps train:steps train:window train:horizon tune:budget
    Pooling:segments backtest:stride"""
# Sizes that the other arguments rule out before memory does.
BOUNDED = """Feedback:channels Parallel:overlap balanced_projection:states balanced_truncation:order
    refine:horizon
    conditional_lyapunov_spectrum:count lyapunov_spectrum:count datasets.narma:order realize:order
    reduce:states reduce:neurons reduce:horizon sweep:horizon tune:horizon train:batch_size
    train:patience weights.block_diagonal:block_size weights.cycle_with_jumps:jump
    weights.small_world:degree backtest:horizon metrics.mase:period"""
# Calls whose memory grows with the system or the data.
JOBS = """AbstractSystem.run Ensemble.forecast Ensemble.predict balanced_projection canonicalize
    conditional_lyapunov_spectrum echo_state_test effective_rank fit fit_classifier forecast
    gramians impulse_response input_forgetting lyapunov_spectrum memory_curve processing_capacity
    reduce reservoir_kernel state_forgetting sweep train tune backtest"""
LINEAR = """balanced_truncation canonicalize gramian_factors gramians h2_norm hankel_singular_values
    is_canonical l1_norm peak_norm reachable_subspace unobservable_subspace washout_length
    memory_capacity memory_curve"""


def every(*kinds):
    return pytest.mark.parametrize("name, parameter", arguments(*kinds))


def refusal(name, *parts, **changes):
    """Require that a call with these arguments changed is refused, in words that match `parts`."""
    with pytest.raises((ValueError, TypeError)) as caught:
        calls()[name](**changes)
    for part in map(str, parts):
        assert re.search(part, str(caught.value)), (part, str(caught.value))


def spoiled(array, value):
    """With `value` first at row 12 of the last channel."""
    array = np.array(array, float)
    array[12, -1] = array[30, 0] = value
    return array


def test_every_public_function_has_a_call_or_a_reason():
    excused = {name for names in UNCONCERNED.values() for name in names.split()}
    assert public().keys() - excused == calls().keys()
    assert excused <= public().keys()
    listed = {tuple(pair.split(":")) for pair in f"{FREE} {BOUNDED}".split()}
    assert listed <= set(arguments("size"))


@every("series")
def test_inputs_that_are_not_finite_are_located(name, parameter):
    good = calls()[name].keywords[parameter]
    place = f"row 12, channel {good.shape[1] - 1}"
    for value in (np.nan, np.inf, -np.inf):
        refusal(
            name, f"`{parameter}`", f"holds {value}", place, **{parameter: spoiled(good, value)}
        )
    gaps = spoiled(good, np.nan)
    hidden = np.ma.array(good, mask=np.isnan(gaps))
    for form in (hidden, pd.DataFrame(gaps).astype("Int64"), gaps.tolist(), jax.device_put(gaps)):
        refusal(name, f"`{parameter}`", place, **{parameter: form})


@every("targets")
def test_infinite_targets_are_located(name, parameter):
    refusal(name, f"`{parameter}`", "row 12, channel 1", **{parameter: spoiled(Y, np.inf)})


@every("series", "targets", "predictions")
def test_a_series_of_another_shape_or_kind_is_described(name, parameter):
    given = calls()[name].keywords
    good, own = given[parameter], f"`{parameter}"
    refusal(name, own, "empty", r"\b0\b", **{parameter: good[:0]})
    for bad in (good.astype(str), good * 1j, good.astype("datetime64[D]"), {"u": good}):
        refusal(name, own, "real numbers", **{parameter: bad})
    refusal(name, own, r"shape \(1, 1, 60, ", **{parameter: good[None, None]})
    refusal(name, own, ROWS, good.shape[1], **{parameter: good.T})
    if {"targets", "labels"} & given.keys() or parameter == "known":
        refusal(name, own, ROWS, ROWS - 1, **{parameter: good[1:]})
    # These take as many channels as they are given.
    if (name, parameter) not in [
        ("tune", "inputs"),
        *((n, "targets") for n in ("fit", "sweep", "tune")),
    ]:
        refusal(name, own, r"\b7\b", rf"\b{good.shape[1]}\b", **{parameter: np.ones((ROWS, 7))})


@every("washout")
def test_a_washout_must_leave_a_row(name, parameter):
    refusal(name, "`washout`", "-1", washout=-1)
    refusal(name, "`washout`", "2.5", washout=2.5)
    # It draws its own inputs, of any length.
    if name != "processing_capacity":
        refusal(name, "`washout`", rf"\b{ROWS}\b.*\b{ROWS}\b", washout=ROWS)


@every("validation")
def test_a_bad_validation_is_named(name, parameter):
    pairs = (spoiled(U, np.nan), Y), (U, Y[1:]), (U.astype(str), Y), (U, Y[:, :1]), (U, Y, Y)
    for bad in (0, 1, np.nan, "0.2", U, (0.1, 0.1), *pairs):
        refusal(name, "`validation", validation=bad)


@every("size")
def test_a_size_must_be_a_whole_number_from_one(name, parameter):
    wrap = (lambda size: [size]) if name == "processing_capacity" and parameter == "lags" else None
    least = 0 if parameter in FROM_ZERO and not name.startswith(("memory", "datasets")) else 1
    for bad in (least - 1, 2.0, "3"):
        refusal(
            name, f"`{parameter}`", re.escape(repr(bad)), **{parameter: wrap(bad) if wrap else bad}
        )


@every("size")
def test_a_size_beyond_memory_is_refused_before_it_is_allocated(name, parameter):
    value = [HUGE] if (name, parameter) == ("processing_capacity", "lags") else HUGE
    if f"{name}:{parameter}" in BOUNDED.split():
        refusal(name, f"`{parameter}`", **{parameter: value})
    elif f"{name}:{parameter}" not in FREE.split():
        option = rf"GB;.*(`{parameter}`|steps|`size`)"
        refusal(name, r"needs (about|over) [\d,.]+ GB", option, **{parameter: value})


def test_sizes_that_cost_memory_later_are_refused_then():
    for options in (dict(steps=HUGE), dict(batch_size=HUGE)):
        refusal("fit", f"GB.*`{min(options)}`", readout=calls()["OptaxReadout"](**options))
    refusal("processing_capacity", "GB.*`washout`", washout=HUGE)
    refusal("datasets.mackey_glass", "GB.*`tau`", tau=1e13)
    refusal("sweep", "GB.*`grid`", grid={name: range(1000) for name in "abcde"})
    for kind in ("Cycle", "Diagonal", "Shift"):
        with pytest.raises(ValueError, match=r"1,000,00\d by 1,000,00\d.*GB.*`mv`"):
            getattr(operators, kind)(np.ones(10**6)).as_matrix()


def test_a_network_too_large_to_choose_neurons_from_is_refused():
    ones = np.ones(10**6)
    large = jaxrc.ESN.from_weights(operators.Cycle(ones / 2), np.outer(ones, B[0]), ones)
    refusal("reduce", "1,000,000 neurons.*GB.*`balanced_projection`", model=large, targets=None)


@pytest.mark.parametrize("name", JOBS.split())
def test_a_job_beyond_the_device_names_a_way_out(name, monkeypatch):
    call = calls()[name]
    monkeypatch.setattr(_memory, "device_bytes", lambda: 300)
    with pytest.raises(ValueError, match=r"\d.* needs about .* GB; \w+"):
        # A length of its own, since a compiled program is not checked again.
        call(**{"length": 37} if name == "impulse_response" else {})


def test_a_number_beyond_float32_names_the_way_to_float64(float32):
    for build, penalty in [(jaxrc.Ridge, 1e60), (jaxrc.RLS, 1e-60)]:
        with pytest.raises(ValueError, match=r"`penalty`.*e[+-]60.*jax_enable_x64"):
            build(penalty)


def test_a_column_that_holds_no_numbers_is_named():
    frame = pd.DataFrame({"when": pd.date_range("2020", periods=ROWS), "level": U[:, 0]})
    refusal("fit", "`inputs`", r"columns \['when'\]", inputs=frame)


@pytest.mark.parametrize("learner", [jaxrc.LMS, jaxrc.RLS])
def test_an_online_step_learns_nothing_that_is_not_finite(learner):
    learner = learner()
    state = learner.init_state(2, 1)
    with pytest.raises(ValueError, match=r"`x` holds nan at .*channel 1"):
        learner.step(state, [0.0, np.nan], [1.0])
    with pytest.raises(ValueError, match="`y` holds inf"):
        learner.step(state, [0.0, 1.0], [np.inf])


@every("leak")
def test_a_leak_lies_in_the_unit_interval(name, parameter):
    for bad in (0.0, -0.5, 1.5, np.nan):
        refusal(name, f"`{parameter}`", r"\(0, 1\]", bad, **{parameter: bad})


@every("penalty")
def test_a_penalty_is_finite_and_not_negative(name, parameter):
    for bad in (-0.5, np.inf, np.nan):
        given = [1.0, bad] if parameter == "penalties" else bad
        refusal(name, f"`{parameter}`", bad, **{parameter: given})


@every("weights")
def test_weights_are_finite_real_numbers(name, parameter):
    good = calls()[name].keywords[parameter]
    refusal(name, f"`{parameter}`", "NaN", **{parameter: (good * np.nan).tolist()})
    refusal(name, f"`{parameter}`", "real numbers", **{parameter: good.astype(str)})
    refusal(name, f"`{parameter}`", **{parameter: 0.5})


@every("system")
def test_what_is_not_one_system_is_named(name, parameter):
    refusal(name, f"`{parameter}", **{parameter: {"A": A}})
    good = calls()[name].keywords.get(parameter, network())
    stack = jax.tree.map(lambda a: np.stack([a, a]), good)
    if name != "Classifier.with_model":
        refusal(name, f"`{parameter}", r"stack of shape \(2,\)", **{parameter: stack})


@pytest.mark.parametrize("name", [*LINEAR.split(), "isomorphism", "reduce"])
def test_an_unstable_linear_system_is_refused_with_its_radius(name):
    unstable = jaxrc.LinearSystem(np.diag([0.1, 1.25, 0.2, 0.3]), B, C)
    parameter = {"isomorphism": "b", "reduce": "model"}.get(name, "system")
    for system in (unstable, as_model(unstable, np.eye(len(C)))):
        refusal(name, f"`{parameter}`", r"spectral radius is 1\.25\b", **{parameter: system})
