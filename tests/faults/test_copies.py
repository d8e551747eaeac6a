"""A copied, pickled or saved system is the same system, and never loses precision unnoticed."""

import copy
import functools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxrc
from tests.hardening.calls import U, Y, arguments, calls
from tests.hardening.test_accepted import numbers
from tests.oracles import count_compilations
from tests.test_every_system import KEY, SYSTEMS

SYSTEM_ARGUMENTS = [
    (name, parameter)
    for name, call in calls().items()
    for parameter, given in call.keywords.items()
    if isinstance(given, jaxrc.AbstractSystem | jaxrc.Classifier)
]


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    path = tmp_path_factory.mktemp("copies") / "file"
    return {
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "pickle": lambda x: pickle.loads(pickle.dumps(x)),
        "joblib": lambda x: joblib.load(*joblib.dump(x, path)),
        "save": lambda x: jaxrc.save(path, x) or jaxrc.load(path),
    }


@pytest.mark.parametrize("name", SYSTEMS)
@settings(max_examples=3)
@given(
    order=st.permutations(["copy", "deepcopy", "pickle", "joblib", "save"]), seed=st.integers(0, 9)
)
@pytest.mark.slow
def test_any_chain_of_copies_gives_the_same_system(name, ways, order, seed):
    original = same = SYSTEMS[name](jax.random.fold_in(KEY, seed), 0.5)
    for way in order[: 1 + seed] if name != "volterra" else ["pickle", "deepcopy"]:
        same = ways[way](same)
        assert eqx.tree_equal(same, original, typematch=True), way


@pytest.mark.parametrize(("name", "parameter"), SYSTEM_ARGUMENTS)
@pytest.mark.slow
def test_a_copy_gives_the_same_in_every_function_and_compiles_nothing(name, parameter, ways):
    call = calls()[name]
    expected, given = call(), call.keywords[parameter]
    again = count_compilations(call)
    for way in ("deepcopy", "pickle"):
        results = []
        assert again >= count_compilations(
            lambda way=way, results=results: results.append(call(**{parameter: ways[way](given)}))
        )
        if name == "barron.conditions":
            assert repr(results[0]) == repr(expected)
        else:
            np.testing.assert_array_equal(numbers(results[0]), numbers(expected))


@pytest.mark.parametrize("way", ["deepcopy", "pickle", "joblib"])
def test_what_is_known_by_its_activation(way, ways):
    for activation in (jnp.tanh, jax.nn.relu, jax.nn.sigmoid):
        network = jaxrc.ESN(2, 4, activation=activation, key=KEY)
        assert jaxrc.export.to_c(ways[way](network)) == jaxrc.export.to_c(network)
    leaky = jaxrc.ESN(
        2, 4, activation=functools.partial(jax.nn.leaky_relu, negative_slope=0.5), key=KEY
    )
    np.testing.assert_array_equal(ways[way](leaky)(U), leaky(U))
    for other in (jaxrc.Ridge(1e-14), jaxrc.losses.Quantile(0.9), calls()["balanced_projection"]()):
        assert eqx.tree_equal(ways[way](other), other)


def test_a_deep_copy_outlives_arrays_that_are_donated():
    network = jaxrc.ESN(2, 4, key=KEY)
    expected, same = network(U), copy.deepcopy(network)
    network.B.delete()
    np.testing.assert_array_equal(same(U), expected)


def test_a_process_in_float32_refuses_a_float64_model_and_loses_nothing():
    model = jaxrc.fit(jaxrc.ESN(2, 4, key=KEY), U, Y, readout=jaxrc.Ridge(1e-14))
    expected, state, sent = model(U), model.init_state(), pickle.dumps(model)
    model.step(state, U[0])
    with jax.enable_x64(False):
        received = pickle.loads(sent)
        for system in (model, received):
            for use in (
                lambda m: m(U),
                lambda m: m.step(state, U[0]),
                lambda m: jaxrc.forecast(m, U, 3),
                lambda m: jaxrc.fit(m.reservoir, U, Y),
                lambda m: jaxrc.memory_capacity(m.reservoir),
            ):
                with pytest.raises(ValueError, match=r"float64 arrays.*jax_enable_x64"):
                    use(system)
    np.testing.assert_array_equal(received(U), expected)


@pytest.mark.parametrize(
    "name", sorted({n for n, _ in SYSTEM_ARGUMENTS if "." in n or n.islower()})
)
def test_no_function_rounds_a_float64_system(name):
    call = calls()[name]
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        call()


@pytest.mark.parametrize("half", [jnp.bfloat16, jnp.float16])
def test_half_precision_runs_but_is_not_solved_in(half):
    def cast(system):
        return jax.tree.map(lambda a: a.astype(half) if eqx.is_inexact_array(a) else a, system)

    table = calls()
    names = """fit fit_classifier reduce balanced_projection gramians h2_norm change_basis
        echo_state_conditions has_echo_state_property processing_capacity effective_rank
        lyapunov_spectrum conditional_lyapunov_spectrum"""
    for name in names.split():
        [(_, parameter)] = [pair for pair in arguments("system") if pair[0] == name]
        with pytest.raises(TypeError, match=f"`{parameter}` computes in {np.dtype(half)}"):
            table[name](**{parameter: cast(table[name].keywords[parameter])})
    network = table["fit"].keywords["reservoir"]
    with pytest.raises(TypeError, match="`build"):
        table["sweep"](build=lambda key, gain: cast(network))
    np.testing.assert_allclose(np.float64(cast(network)(U)), network(U), atol=0.02)
