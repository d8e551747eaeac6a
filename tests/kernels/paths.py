"""Each instruction set and the scan, networks of any shape, and a NumPy loop as their oracle."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc
from jaxrc.core import LinearReadout, Scaling
from jaxrc.families import LinearCore, assemble_esn, split_activation
from jaxrc.operators import Cycle, Dense, FixedDegree

# Part of every jit cache's key, so that no trace outlives the path that it was made for.
_PATH = jax.make_user_context(None)

ACTIVATIONS = {
    jnp.tanh: np.tanh,
    jax.nn.sigmoid: lambda a: np.exp(-np.logaddexp(0, -a)),
    jax.nn.relu: lambda a: np.maximum(a, 0),
    jax.nn.leaky_relu: lambda a: np.where(a >= 0, a, 0.01 * a),
    jax.nn.hard_tanh: lambda a: np.clip(a, -1, 1),
    jax.nn.elu: lambda a: np.where(a > 0, a, np.expm1(np.minimum(a, 0))),
    jax.nn.identity: lambda a: a,
}
KINDS = "sparse", "diagonals", "cycle", "dense", "reduced", "core"
MOSTLY_SLOW = [KINDS[0], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])]


@contextlib.contextmanager
def using(name):
    """Runs on this instruction set, or with `None` on the scan."""
    with (
        _PATH(name or "scan"),
        jax.default_device(jax.devices("cpu")[0]),
        mock.patch("jaxrc.kernels._library.instruction_set", lambda: name),
    ):
        yield


def draw_model(random, kind, states, inputs, outputs, dtype, activation=jnp.tanh, gain=0.5):
    def draw(*shape, scale=1.0):
        return jnp.asarray(scale * random.uniform(-1, 1, shape), dtype)

    if kind == "core":
        kind, activation = "reduced", LinearCore(int(random.integers(1, states + 7)), activation)
    neurons, degree = states + 7 * (kind == "reduced"), int(random.integers(1, 12))
    columns = random.integers(0, states, (degree, 1 if kind == "diagonals" else states))
    columns = (columns + np.arange(states)[None]) % states
    if kind in ("dense", "reduced"):
        A = Dense(draw(neurons, states, scale=gain / states**0.5))
    elif kind == "cycle":
        A = Cycle(draw(states, scale=gain))
    else:
        A = FixedDegree(columns, draw(degree, states, scale=gain / degree**0.5), states)
    leak = 0.7 + draw(*[states] * int(random.integers(2)), scale=0.3)
    rest = draw(states, neurons, scale=neurons**-0.5), draw(states), draw(states)
    fields = A, draw(neurons, inputs), draw(neurons), leak, activation
    esn = assemble_esn(*fields, *(rest if kind == "reduced" else ()))
    weights = draw(states, outputs, scale=0.5 / states / outputs)
    readout = LinearReadout(weights, draw(outputs), draw())
    return jaxrc.Model(Scaling(draw(inputs), 2 + draw(inputs)), esn, readout, np.int32(0))


def by_loop(model, inputs, steps=0, known=None):
    """In float64, the states and outputs on `inputs`, and then for `steps` of a closed loop."""
    esn, exact = model.reservoir, lambda a: np.asarray(a, np.float64)
    A, B, bias, leak = map(exact, (esn.A.as_matrix(), esn.B, esn.bias, esn.leak))
    E, e = (None, None) if esn.E is None else (exact(esn.E), exact(esn.e))
    shift, scale, W, c = map(exact, jax.tree.leaves((model.scaling, model.readout))[:4])
    linear, activation = split_activation(esn.activation)
    states, f, inputs = [exact(esn.init_state())], ACTIVATIONS[activation], exact(inputs)
    for t in range(len(inputs) + steps):
        x = states[-1]
        u = inputs[t] if t < len(inputs) else np.append(x @ W + c, known[t - len(inputs)])
        h = A @ x + B @ ((u - shift) / scale) + bias
        h[linear:] = f(h[linear:])
        states.append((1 - leak) * x + leak * (h if E is None else E @ h + e))
    return np.array(states[1:]), np.array(states[1:]) @ W + c


def assert_close(found, expected, dtype, ulps=64):
    """To this many roundings of the largest expected number."""
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        tolerance = ulps * np.finfo(dtype).eps * np.abs(b).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)
