"""The step of each kind of system, in C."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from .._text import label
from ..core import AbstractSystem, LinearReadout, Scaling, normal_form
from ..families import (
    ESN,
    Chain,
    Concat,
    Feedback,
    Identity,
    LinearSystem,
    Model,
    Noisy,
    RandomFeatures,
    Squares,
    StateAffine,
    check_fitted,
    split_activation,
)
from ..linalg import as_dense
from ..reduction import ProjectedSystem
from ._c_products import add_product
from ._c_program import Program, Span

# Expressions of `v`. `{f}` marks single precision. NaN passes through each, as in JAX.
_ACTIVATIONS: dict[str, tuple[Any, str]] = {
    "cos": (jnp.cos, "cos{f}(v)"),
    "elu": (jax.nn.elu, "v > 0 ? v : expm1{f}(v)"),
    "gelu": (
        jax.nn.gelu,
        "v / 2 * (1 + tanh{f}(0.7978845608028654{f} * (v + 0.044715{f} * v * v * v)))",
    ),
    "hard_tanh": (jax.nn.hard_tanh, "v > 1 ? 1 : v < -1 ? -1 : v"),
    "identity": (jax.nn.identity, "v"),
    "leaky_relu": (jax.nn.leaky_relu, "v < 0 ? 0.01{f} * v : v"),
    "relu": (jax.nn.relu, "v < 0 ? 0 : v"),
    "sigmoid": (jax.nn.sigmoid, "1 / (1 + exp{f}(-v))"),
    "silu": (jax.nn.silu, "v / (1 + exp{f}(-v))"),
    "sin": (jnp.sin, "sin{f}(v)"),
    "soft_sign": (jax.nn.soft_sign, "v / (1 + fabs{f}(v))"),
    "softplus": (jax.nn.softplus, "(v > 0 ? v : 0) + log1p{f}(exp{f}(-fabs{f}(v)))"),
    "tanh": (jnp.tanh, "tanh{f}(v)"),
}
_INSTEAD = "`jaxrc.export.step` takes any system"


class Place(NamedTuple):
    """Where a system is: its state, in the order of `ravel_pytree`, and its name for errors."""

    state: Span
    name: str

    def inner(self, field: str, start: int = 0, size: int | None = None) -> "Place":
        size = self.state.size if size is None else size
        return Place(self.state.part(start, size), f"{self.name}.{field}")


def write_step(program: Program, system: AbstractSystem, place: Place, u: Span) -> Span:
    """Write a step that updates the state in place and leaves `u` alone. Returns its output."""
    # Looked up by exact type, since a subclass may take another step.
    form = system if type(system) in _WRITERS else normal_form(system)
    if form is None:
        raise TypeError(
            f"`{place.name}` is a {label(type(system))}, which cannot be written in C. An ESN or a "
            f"linear or state-affine system with a linear readout can, and {_INSTEAD}."
        )
    if u.size != system.input_size:
        raise ValueError(f"`{place.name}` takes {system.input_size} inputs, but is given {u.size}.")
    return _WRITERS[type(form)](program, form, place, u)


def _model(program: Program, model: Model, place: Place, u: Span) -> Span:
    check_fitted(model, place.name)
    u = write_step(program, model.scaling, place.inner("scaling", size=0), u)
    x = write_step(program, model.reservoir, place.inner("reservoir"), u)
    return write_step(program, model.readout, place.inner("readout", size=0), x)


def _scaling(program: Program, scaling: Scaling, _: Place, u: Span) -> Span:
    program.note("Scale")
    shift, scale = program.entry("shift", scaling.shift), program.entry("scale", scaling.scale)
    return program.assign(program.scratch(u.size), f"({u.entry} - {shift}) / {scale}")


def _readout(program: Program, readout: LinearReadout, _: Place, x: Span) -> Span:
    program.note("Read out")
    y = program.fill("intercept", readout.intercept, readout.output_size)
    add_product(program, "readout", y, readout.weights.T, x)
    return y


def _network(program: Program, network: ESN, place: Place, u: Span) -> Span:
    x, (linear, activation) = place.state, split_activation(network.activation)
    linear = network.size if activation is jax.nn.identity else min(linear, network.size)
    A, B, bias, E, e = network.A, network.B, network.bias, network.E, network.e
    if core := E is not None and linear == x.size:
        # With their columns of E folded in, the linear neurons are the next state but for the rest.
        mixing = scipy.linalg.block_diag(np.asarray(E)[:, :linear], np.eye(network.size - linear))
        A, B, bias = (mixing @ np.asarray(a) for a in (as_dense(A), as_dense(B), bias))
    program.note("x = (1 - leak) x + leak (E activation(A x + B u + bias) + e)")
    update = program.fill("bias", bias, network.size)
    add_product(program, "B", update, B, u)
    add_product(program, "A", update, A, x)
    if (rest := update.part(linear, network.size - linear)).size:
        program.assign(rest, f"{_activation(program, activation, place)}({rest.entry})")
    if core:
        add_product(program, "E", update := update.part(0, linear), np.asarray(E)[:, linear:], rest)
    elif E is not None:
        neurons, update, e = update, program.fill("e", e, x.size), None
        add_product(program, "E", update, E, neurons)
    if e is not None and np.asarray(e).any():
        program.assign(update, program.entry("e", e), "+=")
    if (np.asarray(network.leak) == 1).all():
        return program.assign(x, update.entry)
    leak = program.entry("leak", network.leak)
    return program.assign(x, f"(1 - {leak}) * {x.entry} + {leak} * {update.entry}")


def _features(program: Program, layer: RandomFeatures, place: Place, u: Span) -> Span:
    program.note("y = activation(weights u + bias)")
    y = program.fill("bias", layer.bias, layer.output_size)
    add_product(program, "weights", y, layer.weights, u)
    return program.assign(y, f"{_activation(program, layer.activation, place)}({y.entry})")


def _activation(program: Program, activation: Any, place: Place) -> str:
    for name, (function, expression) in _ACTIVATIONS.items():
        if function is activation:
            body = expression.format(f=program.suffix)
            source = f"static @_real @_{name}(@_real v)\n{{\n    return {body};\n}}"
            program.functions[name] = source
            return f"@_{name}"
    raise TypeError(
        f"`{place.name}.activation` is {label(activation)}, which cannot be written in C. "
        f"These of jax.numpy and jax.nn can: {', '.join(_ACTIVATIONS)}. {_INSTEAD}."
    )


def _linear(program: Program, system: LinearSystem, place: Place, u: Span) -> Span:
    x = place.state
    program.note("x = A x + B u + bias, and y = C x + D u + offset")
    after = program.fill("bias", system.bias, x.size)
    add_product(program, "B", after, system.B, u)
    add_product(program, "A", after, system.A, x)
    y = program.fill("offset", system.offset, system.output_size)
    add_product(program, "D", y, system.D, u)
    add_product(program, "C", y, system.C, after if system.reads == "current" else x)
    program.assign(x, after.entry)
    return y


def _state_affine(program: Program, system: StateAffine, place: Place, u: Span) -> Span:
    x = place.state
    program.note("x = sum of monomial(u) (A x + b) over the terms, and y = C x + offset")
    after, term = program.fill("zero", None, x.size), program.scratch(x.size)
    for powers, A, b in zip(system.powers, np.asarray(system.A), np.asarray(system.b), strict=True):
        add_product(program, "A", program.assign(term, program.entry("b", b)), A, x)
        factors = [f"{u.array}[{u.start + j}]" for j, p in enumerate(powers) for _ in range(p)]
        program.assign(after, " * ".join([*factors, term.entry]), "+=")
    program.assign(x, after.entry)
    y = program.fill("offset", system.offset, system.output_size)
    if system.C is None:
        return program.assign(y, x.entry, "+=")
    add_product(program, "C", y, system.C, x)
    return y


def _projected(program: Program, system: ProjectedSystem, place: Place, u: Span) -> Span:
    program.note("Lift the state")
    lifted = program.fill("mean", system.mean, len(system.mean))
    add_product(program, "decoder", lifted, system.decoder, place.state)
    y = write_step(program, system.system, Place(lifted, f"{place.name}.system"), u)
    program.note("Project the state")
    mean = program.entry("mean", system.mean)
    centred = program.assign(program.scratch(lifted.size), f"{lifted.entry} - {mean}")
    add_product(program, "encoder", program.assign(place.state, "0"), system.encoder.T, centred)
    return y


def _parts(whole: Chain | Concat, place: Place) -> list[tuple[AbstractSystem, Place]]:
    parts, start = [], 0
    for i, system in enumerate(whole.systems):
        parts.append((system, place.inner(f"systems[{i}]", start, system.state_size)))
        start += parts[-1][1].state.size
    return parts


def _chain(program: Program, chain: Chain, place: Place, u: Span) -> Span:
    for system, own in _parts(chain, place):
        u = write_step(program, system, own, u)
    return u


def _concat(program: Program, concat: Concat, place: Place, u: Span) -> Span:
    return program.join(*(write_step(program, *part, u) for part in _parts(concat, place)))


def _feedback(program: Program, loop: Feedback, place: Place, u: Span) -> Span:
    inner = place.inner("system", size=place.state.size - loop.channels)
    heard = place.state.part(inner.state.size, loop.channels)
    x = write_step(program, loop.system, inner, program.join(heard, u))
    if loop.readout is not None:
        y = write_step(program, loop.readout, place.inner("readout", size=0), x)
        y = write_step(program, loop.scaling, place.inner("scaling", size=0), y)
        program.assign(heard, y.entry)
    return x


def _squares(program: Program, squares: Squares, _: Place, u: Span) -> Span:
    square = f"{u.entry} * {u.entry}"
    if squares.alternate:
        return program.assign(program.scratch(u.size), f"i % 2 ? {square} : {u.entry}")
    both = program.scratch(2 * u.size)
    program.assign(both.part(0, u.size), u.entry)
    program.assign(both.part(u.size, u.size), square)
    return both


_WRITERS: dict[type, Callable[[Program, Any, Place, Span], Span]] = {
    Chain: _chain,
    Concat: _concat,
    ESN: _network,
    Feedback: _feedback,
    Identity: lambda _, __, ___, u: u,
    LinearReadout: _readout,
    LinearSystem: _linear,
    Model: _model,
    Noisy: lambda program, noisy, at, u: write_step(program, noisy.system, at.inner("system"), u),
    ProjectedSystem: _projected,
    RandomFeatures: _features,
    Scaling: _scaling,
    Squares: _squares,
    StateAffine: _state_affine,
}
