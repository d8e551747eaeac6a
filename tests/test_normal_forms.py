"""Analysis and export go by what a system does, whatever its class."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc import export, interop
from jaxrc.core import assemble
from jaxrc.families import assemble_linear
from jaxrc.search._members import Members
from tests.export.compiler import run_in_c
from tests.export.models import Draw, U


def subclassed(system, **members):
    return assemble(type("Mine", (type(system),), members), **vars(system))


def renamed(model):
    """The same model, each part of which is of a subclass that changes nothing."""
    parts = {name: subclassed(getattr(model, name)) for name in ("scaling", "reservoir", "readout")}
    return subclassed(assemble(jaxrc.Model, **vars(model) | parts))


def doubled(system):
    parent = type(system)
    return subclassed(system, step=lambda self, state, u: parent.step(self, state, 2 * u))


class Smoother(jaxrc.AbstractSystem):
    """A new family, which says no more than that it is linear."""

    rates: jax.Array
    input_size = output_size = 2

    def init_state(self):
        return jnp.zeros(2)

    def step(self, state, u):
        state = state + self.rates * (u - state)
        return state, state

    def _traits(self):
        def linear():
            A, B = jnp.diag(1 - self.rates), jnp.diag(self.rates)
            return assemble_linear(A, B, jnp.eye(2), 0 * B, "current", x0=self.init_state())

        return super()._traits()._replace(normal_form=linear)


@pytest.fixture
def network():
    draw = Draw()
    return draw.model(draw.network())


@pytest.fixture
def linear():
    draw = Draw()
    return draw.model(draw.linear(4, "current"))


def test_a_subclass_that_changes_nothing_exports_as_its_parent(network, linear):
    for model in (network, linear):
        assert export.to_c(renamed(model)) == export.to_c(model)
    state = np.linspace(-1, 1, 5)
    assert eqx.tree_equal(*(export.step(m).call(state, U[0]) for m in (renamed(network), network)))
    mine, theirs = (interop.to_scipy(m, constant_input=True) for m in (renamed(linear), linear))
    for name in "ABCD":
        np.testing.assert_array_equal(getattr(mine, name), getattr(theirs, name))
    # Only a CPU runs the kernel in float64.
    with jax.default_device(jax.devices("cpu")[0]):
        fused = [jaxrc.forecast(m, U, 5, fused=True) for m in (renamed(network), network)]
    assert eqx.tree_equal(*fused)


def test_a_subclass_that_changes_nothing_is_analysed_as_its_parent(network, linear):
    for analysis in (jaxrc.hankel_singular_values, jaxrc.spectral_radius, jaxrc.memory_capacity):
        assert eqx.tree_equal(analysis(renamed(linear)), analysis(linear))
    assert eqx.tree_equal(*map(jaxrc.echo_state_conditions, (renamed(network), network)))


def test_a_subclass_with_another_step_is_a_general_system(network, linear):
    other = linear._around(doubled(linear.reservoir))
    for refuses in (export.to_c, interop.to_scipy, jaxrc.hankel_singular_values):
        for model in (other, doubled(linear)):
            with pytest.raises(TypeError, match="Mine"):
                refuses(model)
    with pytest.raises(TypeError, match="holds Mine"):
        jaxrc.forecast(network._around(doubled(network.reservoir)), U, 5, fused=True)
    state = np.linspace(-1, 1, 5)
    y = export.step(doubled(network)).call(state, U[0])[1]
    np.testing.assert_allclose(y, network.step(state, 2 * U[0])[1], atol=1e-14)


def test_a_family_that_declares_its_normal_form_exports_and_is_analysed(tmp_path):
    rates = np.array([0.5, 0.1])
    smoother, response = Smoother(jnp.asarray(rates)), rates * (1 - rates) ** np.c_[:40]
    expected = np.column_stack([np.convolve(U[:, j], response[:, j])[:40] for j in range(2)])
    np.testing.assert_allclose(run_in_c(tmp_path, smoother, U)[1], expected, atol=1e-14)
    np.testing.assert_allclose(interop.to_scipy(smoother).output(U, None)[1], expected, atol=1e-14)
    assert jaxrc.spectral_radius(smoother) == pytest.approx(0.9)
    assert jaxrc.has_echo_state_property(smoother)


def test_that_family_also_fits_sweeps_reduces_and_saves(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrc.storage._registry._registered", {})
    jaxrc.register("tests.Smoother", Smoother)
    build = lambda key, rate: Smoother(jnp.stack([rate, rate]))  # noqa: E731
    targets = np.convolve(U.sum(1), 0.5 ** np.arange(40))[:40]
    result = jaxrc.sweep(build, {"rate": [0.2, 0.5]}, U, targets, key=None, standardize=False)
    assert result.best["rate"] == 0.5
    jaxrc.save(tmp_path / "model.npz", result.model)
    small = jaxrc.reduce(jaxrc.load(tmp_path / "model.npz"), U, targets).model
    assert small.state_size == 1
    np.testing.assert_allclose(run_in_c(tmp_path, small, U)[1][:, 0], targets, atol=1e-6)


def test_a_subclass_that_changes_nothing_runs_the_program_of_its_parent(network):
    def operations(reservoir):
        sweeping = lambda key, leak: eqx.tree_at(lambda r: r.leak, reservoir, leak)  # noqa: E731

        def side_by_side(leaks):
            members = Members.stack(sweeping, jnp.zeros(1), leaks)
            return members.step(members.init_state(), U[0])

        long = jax.make_jaxpr(lambda u: reservoir(u))(np.resize(U, (4096, 2)))
        traced = long, jax.make_jaxpr(side_by_side)(jnp.ones(3))
        return [re.findall(r"= (\w+)", str(each)) for each in traced]

    assert operations(subclassed(network.reservoir)) == operations(network.reservoir)
