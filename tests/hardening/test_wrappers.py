"""What a system asks of its inputs holds however it is wrapped, and whatever is given it."""

import dataclasses
import functools

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxrc
from jaxrc.core import check_inputs, rounding_gain, traits
from jaxrc.reduction import ProjectedSystem
from tests.hardening.calls import SIZE, A, B, C, U, arguments, as_model, calls, network


def projected(system):
    eye, zeros = np.eye(system.state_size), np.zeros(system.state_size)
    return ProjectedSystem(system, eye, eye, zeros, zeros)


def read(system):
    return as_model(system, np.ones((2, system.output_size)) / 8)


# Each makes a system of two inputs, from a function that makes one of so many.
WRAPPERS = {
    "BarronReservoir": lambda make: jaxrc.BarronReservoir(2, 4, key=None, network=make(2)),
    "Chain": lambda make: jaxrc.Chain(jaxrc.Identity(2), make(2)),
    "Concat": lambda make: jaxrc.Concat(jaxrc.Identity(2), make(2)),
    "Ensemble": lambda make: jaxrc.Ensemble([make(2), make(2)]),
    "Feedback": lambda make: jaxrc.Feedback(make(3), 1),
    "Model": lambda make: read(make(2)),
    "Noisy": lambda make: jaxrc.Noisy(make(2), 0.1),
    "Parallel": lambda make: jaxrc.Parallel([make(1), make(1)], 2, overlap=0),
    "ProjectedSystem": lambda make: projected(make(2)),
}
wrappers = pytest.mark.parametrize("name", WRAPPERS)


@functools.cache
def bounded(inputs):
    powers = np.eye(2, inputs, -1, dtype=int)
    return jaxrc.StateAffine.from_weights(np.stack([A, A / 9]), B.T, powers=powers, input_bound=2)


def timed(inputs):
    return jaxrc.ContinuousESN.from_weights(A, A[:, : inputs - 1], np.zeros(SIZE))


def leaky(inputs):
    return jaxrc.ESN.from_weights(A, A[:, :inputs], np.zeros(SIZE), leak=0.01)


def test_no_system_that_holds_any_other_is_left_out():
    exported = [x for x in vars(jaxrc).values() if isinstance(x, type)] + [ProjectedSystem]
    holders = {
        cls.__name__
        for cls in exported
        if issubclass(cls, jaxrc.AbstractSystem)
        and any("AbstractSystem" in str(field.type) for field in dataclasses.fields(cls))
    }
    assert holders == WRAPPERS.keys()


@wrappers
def test_a_bound_is_passed_on(name):
    system = WRAPPERS[name](bounded)
    # A model's bound applies after its scaling, so it declares none in the user's units.
    assert getattr(system, "input_bound", None) == (None if name == "Model" else 2)
    for nested in (system, WRAPPERS[name](lambda inputs: read(bounded(inputs)))):
        for outer in (nested, read(nested)):
            check_inputs(outer, jax.device_put(U))
            with pytest.raises(UserWarning, match="at up to 3, beyond its `input_bound` of 2"):
                outer(U * [1, 3])


@pytest.mark.parametrize("name", sorted(WRAPPERS.keys() - {"Parallel"}))
def test_a_time_step_is_passed_on(name):
    """A `Parallel` refuses one."""
    system = WRAPPERS[name](timed)
    assert traits(system).raw_channels == (1,)
    with pytest.raises(ValueError, match="holds -1 at row 0"):
        system(U - [0, 1 + U[0, 1]])


@wrappers
def test_slow_forgetting_and_stacking_are_passed_on(name):
    system = WRAPPERS[name](leaky)
    assert traits(system).check_inputs is None
    assert rounding_gain(system) == pytest.approx(1 / (1 - 0.99**2))
    stack = jax.tree.map(lambda a: np.stack([a] * 3) if eqx.is_array(a) else a, system)
    with pytest.raises(ValueError, match=r"stack of shape \(3,\)"):
        stack(U)


# Their systems come from `build`, or are networks, which have no time step.
UNTIMED = {"sweep", "tune", "intrinsic_plasticity"}


@pytest.mark.parametrize(
    "name, parameter",
    [(n, p) for n, p in arguments("series") if n not in UNTIMED and "predictions" not in p],
)
def test_every_function_checks_the_time_step(name, parameter):
    call = calls()[name]
    outputs = C[:1] if "history" in call.keywords else C
    model = as_model(timed(2), outputs)
    owners = {
        "self": {
            "Ensemble": lambda: jaxrc.Ensemble([model]),
            "Classifier": lambda: call.keywords["self"].with_model(model),
        }.get(name.split(".")[0], lambda: model)
    }
    systems = {p: model for n, p in arguments("system") if n == name}
    systems |= {p: make() for p, make in owners.items() if p in call.keywords}
    backwards = call.keywords[parameter].copy()
    backwards[12, -1] = -1
    if name == "fit":
        systems["reservoir"] = model.reservoir
    with pytest.raises(ValueError, match="holds -1 at row 12"):
        call(**systems, **{parameter: backwards})


@pytest.mark.parametrize("inner", ["Noisy", "Feedback"])
def test_a_way_of_training_that_would_be_lost_is_warned_of(inner):
    with pytest.warns(UserWarning, match=f"`network` is a {inner}, which has no effect"):
        jaxrc.BarronReservoir(2, 4, key=None, network=WRAPPERS[inner](leaky))


def test_an_unfitted_feedback_remembers_only_what_its_system_does():
    """It is fed zeros, so its one more state is wiped at every step."""
    loop, fed = jaxrc.Feedback(network(), 1), np.column_stack([0 * U[:, 0], U[:, 1]])
    spectrum = jaxrc.conditional_lyapunov_spectrum(loop, U[:, 1:], count=SIZE + 1)
    x, total = np.zeros(SIZE), []
    for u in fed:
        x = np.tanh(A @ x + B @ u + 0.1)
        total.append(np.linalg.slogdet((1 - x**2)[:, None] * A)[1])
    assert spectrum[-1] == -np.inf and spectrum[0] < -0.5
    assert spectrum[:-1].sum() == pytest.approx(np.mean(total[len(U) // 10 :]))
