"""The backward kernel against the scan's derivatives, and the other transformations."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec

import jaxrc
from jaxrc.kernels import _library
from tests.kernels.paths import ACTIVATIONS, KINDS, MOSTLY_SLOW, assert_close, draw_model, using


def by_scan(system, inputs, state):
    return lax.scan(lambda x, u: system.step(x, u), state, inputs)


def by_run(system, inputs, state):
    return system.run(inputs, state)


def gradient(run, weigh=jnp.sin):
    def loss(arguments):
        system, inputs, state = arguments
        many = jax.vmap(lambda u, x: run(system, u, x))
        last, outputs = many(inputs, state) if inputs.ndim == 3 else run(system, inputs, state)
        return jnp.sum(weigh(outputs)) + jnp.sum(jnp.cos(last))

    return eqx.filter_jit(lambda *arguments: eqx.filter_grad(loss)(arguments))


def assert_on_every_set(arguments, dtype, ulps, weigh=jnp.sin):
    expected = gradient(by_scan, weigh)(*arguments)
    for name in _library.supported_sets():
        with using(name):
            ours = gradient(by_run, weigh).lower(*arguments)
            assert "jaxrc_pull_back" in ours.as_text()
            assert_close(ours.compile()(*arguments), expected, dtype, ulps)


@pytest.mark.parametrize("shape", [(37, 21), (4123,)], ids=["batch", "long"])
@pytest.mark.parametrize("kind", MOSTLY_SLOW)
def test_gradients_of_random_shapes(kind, shape, best_set):
    number = KINDS.index(kind) + 5 * (len(shape) - 1)
    random, activation = np.random.default_rng(number), [*ACTIVATIONS, *ACTIVATIONS][number]
    dtype = np.dtype("float32" if number % 3 == 0 else "float64")
    sizes = [int(random.choice(some)) for some in ([3, 19, 67], [1, 9], [1, 6])]
    model = draw_model(random, kind, *sizes, dtype, activation)
    inputs = random.normal(size=(*shape, sizes[1])).astype(dtype)
    state = random.normal(size=(*shape[:-1], sizes[0])).astype(dtype)
    # The scan adds its steps' gradients one after another, and so rounds as their number's root.
    ulps = 64 * np.prod(shape) ** 0.5
    assert_on_every_set((model.reservoir if number % 4 == 1 else model, inputs, state), dtype, ulps)


@pytest.mark.slow
@pytest.mark.parametrize("leak", [0.1, 1e-5])
def test_gradients_of_a_reservoir_that_forgets_slowly(leak, best_set):
    esn, inputs = (
        jaxrc.ESN(1, 20, key=None, leak=leak),
        np.random.default_rng(0).normal(size=(9000, 1)),
    )
    assert_on_every_set((esn, inputs, np.ones(20)), np.float64, 1e4)


def test_equal_states_do_not_pass_for_equal_adjoints(best_set):
    # At rest every lane has the right state at once, while a change would last for ever.
    esn = jaxrc.ESN.from_weights(np.eye(2), np.ones((2, 1)), 0.0)
    arguments = esn, np.zeros((5000, 1)), np.zeros(2)
    assert_on_every_set(arguments, np.float64, 64)
    np.testing.assert_allclose(gradient(by_run)(*arguments)[2], 5000)


def test_a_faint_gradient_of_an_early_input_is_right_at_its_own_scale(best_set):
    esn = jaxrc.ESN.from_weights([[0.9]], [[1.0]], 0.0, activation=jax.nn.identity)
    found = jax.grad(lambda u: esn(u)[-1, 0])(np.zeros((4200, 1)))
    np.testing.assert_allclose(found[::-1, 0], 0.9 ** np.arange(4200), rtol=1e-11)


TRANSFORMED = {
    "jvp": lambda f, a, u: jax.jvp(f, (a, u), (a, u)),
    "hessian": lambda f, a, u: jax.hessian(f)(a, u),
    "reverse twice": lambda f, a, u: jax.grad(lambda a: jax.grad(f, 1)(a, u)[0, 0])(a),
    "jacrev": lambda f, a, u: jax.jacrev(lambda u: jnp.stack([f(a, u), f(a, -u)]))(u),
    "members": lambda f, a, u: jax.grad(lambda a: jax.vmap(f, (0, None))(a, u).sum())(a + u[:3, 0]),
    "gradients apart": lambda f, a, u: jax.vmap(jax.grad(f), (None, 0))(a, jnp.stack([u, -u])),
    "transposed batch": lambda f, a, u: jax.linear_transpose(
        jax.vmap(jax.linearize(lambda u: f(a, u), u)[1]), u[None]
    )(jnp.ones(1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMED)
def test_other_transformations(name, best_set):
    random = np.random.default_rng(0)
    model, inputs = draw_model(random, "dense", 3, 1, 1, np.float64), random.normal(size=(6, 1))

    def through(run):
        def loss(gain, u):
            own = eqx.tree_at(lambda m: m.reservoir.B, model, replace_fn=lambda B: gain * B)
            return jnp.sum(run(own, u, jnp.ones(3))[1] ** 2)

        return jax.jit(lambda *arguments: TRANSFORMED[name](loss, *arguments))(0.7, inputs)

    assert_close(through(by_run), through(by_scan), np.float64)


@pytest.mark.parametrize("shape", [(1, 9000), (1, 50), (20, 450)])
def test_outputs_that_nobody_reads_are_not_stored(shape, best_set):
    esn, inputs = jaxrc.ESN(1, 64, key=None), np.random.default_rng(0).normal(size=(*shape, 1))

    def last(run):
        total = lambda u: jnp.sum(jax.vmap(lambda u: run(esn, u, jnp.ones(64))[0])(u) ** 2)  # noqa: E731
        return jax.jit(jax.value_and_grad(total)).lower(inputs).compile()

    ours = last(by_run)
    assert ours.memory_analysis().temp_size_in_bytes < 9000 * 64
    assert_close(ours(inputs), last(by_scan)(inputs), np.float64)


def test_an_exported_program_holds_no_kernel(best_set):
    esn, inputs = jaxrc.ESN(1, 8, key=None), np.linspace(-1, 1, 40)[:, None]
    function = jax.jit(jax.value_and_grad(lambda u: esn(u).sum()))
    expected = function(inputs)
    assert "jaxrc_run" in function.lower(inputs).as_text()
    exported = jax.export.export(function)(inputs)
    assert "custom_call @jaxrc" not in exported.mlir_module()
    assert_close(exported.call(inputs), expected, np.float64)


def test_series_shared_between_devices(best_set):
    esn, mesh = jaxrc.ESN(1, 8, key=None), jaxrc._devices.as_mesh(jax.devices("cpu"))
    inputs, split = (
        np.random.default_rng(0).normal(size=(mesh.size, 9, 1)),
        PartitionSpec("devices"),
    )
    shared = jax.shard_map(
        jax.vmap(esn.run), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
    )
    assert_close(jax.jit(shared)(inputs), jax.vmap(esn.run)(inputs), np.float64)
