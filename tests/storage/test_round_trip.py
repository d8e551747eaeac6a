import enum
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrc import ESN, AbstractSystem, Ridge, Status, fit, load, register, save
from jaxrc.datasets import narma
from jaxrc.storage._description import describe, rebuild

KEY = jax.random.key(0)
INPUTS = np.linspace(0, 0.5, 20)


class Smoother(AbstractSystem):
    rate: jax.Array
    extra: Any = None
    input_size: int = eqx.field(static=True, default=1)
    output_size: int = eqx.field(static=True, default=1)

    def __init__(self, timescale, extra=None):
        self.rate, self.extra = jnp.asarray(1 / timescale), extra

    def init_state(self):
        return {"mean": jnp.zeros(1, jnp.float32)}

    def step(self, state, u):
        mean = state["mean"] + self.rate * (u - state["mean"])
        return {"mean": mean}, mean


class Pair(NamedTuple):
    left: Any
    right: Any


class Colour(enum.Enum):
    RED = 1


def cube(x):
    return x**3


def round_trip(path, system):
    save(path, system)
    loaded = load(path)
    assert eqx.tree_equal(loaded, system, typematch=True)
    return loaded


def test_a_fitted_model_predicts_the_same(path, dtype):
    model = fit(ESN(1, 40, degree=3, key=KEY), *narma(200), readout=Ridge(1e-2))
    np.testing.assert_array_equal(round_trip(path, model)(INPUTS), model(INPUTS))


def test_a_transposed_operator(path, model):
    A, B = model.reservoir.A.transpose(), model.reservoir.B
    round_trip(path, ESN.from_weights(A, B, 0.1))


def test_a_built_in_activation(path):
    round_trip(path, ESN(1, 40, degree=3, key=KEY, activation=jax.nn.relu))


@pytest.mark.parametrize("name", ["reduced", "projected"])
def test_reduced_models(path, name):
    round_trip(path, load(Path(__file__).parent / f"version_1/{name}.npz"))


def test_a_stack_of_stacks_with_a_failed_member(path):
    def build(key, penalty):
        return fit(ESN(1, 40, degree=3, key=key), *narma(100), readout=Ridge(penalty))

    over_both = jax.vmap(jax.vmap(build, (None, 0)), (0, None))
    stack = jax.jit(over_both)(jax.random.split(KEY, 3), jnp.array([1e-3, -1]))
    save(path, stack)
    loaded = load(path)
    assert jax.tree.structure(loaded) == jax.tree.structure(stack)
    jax.tree.map(np.testing.assert_array_equal, loaded, stack)
    assert loaded.status[0, 0] == Status.SUCCESS != loaded.status[0, 1]


def test_a_users_system_with_every_kind_of_field(path):
    for thing in (Smoother, Pair, Colour, cube, eqx.nn.Linear):
        assert register(f"test.{thing.__name__}", thing) is thing
    extra = {
        "numbers": [1, 2.5, -np.inf, 1j, True, None, "é", np.float32(3)],
        "arrays": (np.arange(3), jnp.ones((0, 2)), jnp.array([True]), jnp.ones(2, jnp.complex64)),
        "named": Pair(Colour.RED, {2: cube, 3: Status.SUCCESS, 4: np.dtype("float32")}),
        "layer": eqx.nn.Linear(2, 3, key=KEY),
    }
    system = Smoother(4.0, extra)
    np.testing.assert_array_equal(round_trip(path, system)(INPUTS), system(INPUTS))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_keys(path, impl):
    key = jax.random.key(7, impl=impl)
    save(path, register("test.Smoother", Smoother)(4.0, key))
    assert jax.random.bits(load(path).extra) == jax.random.bits(key)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_weak_arrays_still_take_the_precision_of_what_they_meet(path, shape):
    save(path, register("test.Smoother", Smoother)(4.0, jnp.full(shape, 0.1)))
    extra = load(path).extra
    np.testing.assert_array_equal(extra, np.full(shape, 0.1))
    assert (extra * jnp.float32(1)).dtype == np.float32


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text() | st.integers(), x),
    )
)
def test_plain_data_keeps_its_types(data):
    assert repr(rebuild(describe(data, "data", {}), None)) == repr(data)


def test_the_path_is_used_as_given_and_numpy_opens_it(tmp_path, model):
    save(str(tmp_path / "laser.model"), model)
    assert [file.name for file in tmp_path.iterdir()] == ["laser.model"]
    with np.load(tmp_path / "laser.model", allow_pickle=False) as archive:
        assert any(np.array_equal(archive[name], model.readout.weights) for name in archive)


def test_an_interrupted_save_leaves_the_earlier_file(path, model, monkeypatch):
    save(path, model.reservoir)
    earlier = path.read_bytes()

    def interrupt(file, *args, **kwargs):
        file.write(b"half an array")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(path, model)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def test_float64_is_never_rounded(path, model):
    save(path, model)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        load(path)


def test_float32_loads_in_either_precision(path, dtype):
    with jax.enable_x64(True):
        reservoir = ESN(1, 40, degree=3, key=KEY, dtype="float32")
        model = fit(reservoir, *narma(200), readout=Ridge(1e-2))
        save(path, model)
        expected = np.asarray(model(INPUTS))
    np.testing.assert_array_equal(load(path)(INPUTS), expected, strict=True)


def test_what_is_not_registered_is_refused_by_name(path):
    class Derived(ESN):
        pass

    register("test.Smoother", Smoother)
    for system, message in [
        (ESN(1, 4, key=KEY, activation=cube), r"`system.activation`: cube is not registered"),
        (Derived(1, 4, key=KEY), "Derived is not registered"),
        (Smoother(2.0, {"a": [Pair(1, 2)]}), r"`system.extra\['a'\]\[0\]`: Pair is not"),
        (Smoother(2.0, {1}), "`system.extra`, of type set"),
        (Smoother(2.0, np.array([cube])), "`system.extra`: object"),
        (Smoother(2.0, jnp.ones(2, jnp.bfloat16)), "`system.extra`: bfloat16"),
        (np.ones(3), "`system` must be a system"),
    ]:
        with pytest.raises(TypeError, match=message):
            save(path, system)
    assert not list(path.parent.iterdir())


def test_what_would_not_load_is_not_saved(path, model):
    with pytest.raises(ValueError, match="cannot take a step"):
        save(path, eqx.tree_at(lambda m: m.readout.weights, model, jnp.ones((7, 1))))
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda m: save(path, m))(model)
    assert not path.exists()


def test_loading_asks_for_a_missing_registration(path, monkeypatch):
    save(path, register("test.Smoother", Smoother)(4.0))
    assert __name__.encode() not in path.read_bytes()
    monkeypatch.setattr("jaxrc.storage._registry._registered", {})
    with pytest.raises(ValueError, match=r"call jaxrc.register\('test.Smoother'"):
        load(path)


def test_a_class_may_gain_only_fields_with_defaults(path, monkeypatch):
    class Optional(Smoother):
        gain: float = 2.0

    class Required(Smoother):
        gain: float = eqx.field(kw_only=True)

    save(path, register("test.Smoother", Smoother)(4.0))
    monkeypatch.setattr("jaxrc.storage._registry._registered", {"test.Smoother": Optional})
    assert (load(path).rate, load(path).gain) == (0.25, 2.0)
    monkeypatch.setattr("jaxrc.storage._registry._registered", {"test.Smoother": Required})
    with pytest.raises(ValueError, match=r"the class has .*'gain'"):
        load(path)


def test_a_name_is_reused_only_by_the_same_definition(path):
    for _ in range(2):

        class Again(Smoother):
            pass

        register("test.Again", Again)
    round_trip(path, Again(2.0))
    with pytest.raises(ValueError, match="already means"):
        register("test.Again", Smoother)
    register("test.lambda", lambda x: x + 1)
    with pytest.raises(ValueError, match="already means"):
        register("test.lambda", lambda x: x + 2)


@pytest.mark.parametrize(
    ("name", "thing", "error"),
    [
        ("jaxrc.cube", cube, ValueError),
        ("", cube, ValueError),
        (cube, "cube", TypeError),
        ("test.set", set, TypeError),
        ("test.three", 3, TypeError),
    ],
)
def test_bad_registrations(name, thing, error):
    with pytest.raises(error, match="must"):
        register(name, thing)
