"""Plain NumPy versions of what the library computes, and a user's own system."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxrc


def esn_step(network, state, u):
    """One step of an unreduced tanh network in float64, for any number of rows at once."""
    A, B, bias, leak = (
        np.asarray(a, float) for a in (network.A.as_matrix(), network.B, network.bias, network.leak)
    )
    return (1 - leak) * state + leak * np.tanh(state @ A.T + u @ B.T + bias)


def esn_states(network, inputs, state=None):
    A, B, bias, leak = (
        np.asarray(a, float) for a in (network.A.as_matrix(), network.B, network.bias, network.leak)
    )
    state, states = np.zeros(len(A)) if state is None else np.asarray(state, float), []
    for u in np.asarray(inputs, float):
        state = (1 - leak) * state + leak * np.tanh(A @ state + B @ u + bias)
        states.append(state)
    return np.array(states)


def ridge(x, y, penalty):
    """Weights and intercept, from least squares on rows augmented by the penalty."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    n = x.shape[1]
    design = np.vstack([x - x.mean(0), np.sqrt(penalty) * np.eye(n)])
    right = np.vstack([y - y.mean(0), np.zeros((n, y.shape[1]))])
    weights = np.linalg.lstsq(design, right, rcond=None)[0]
    return weights, y.mean(0) - x.mean(0) @ weights


def memory_task(steps, seed=0, channels=1):
    """Random inputs, and a noisy nonlinear function of the last three."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, (steps, channels))
    v = u.sum(1, keepdims=True)
    return u, np.roll(v, 1) * v + np.sin(np.roll(v, 2)) + 0.05 * rng.normal(size=(steps, 1))


def central_difference(f, x, h):
    return (f(x + h) - f(x - h)) / (2 * h)


def count_compilations(job):
    """How many programs XLA compiles while `job` runs."""
    events = []

    def listener(name, *_, **__):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        jax.block_until_ready(job())
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    return sum(name.endswith("backend_compile_duration") for name in events)


class Oscillators(jaxrc.AbstractSystem):
    """A user's system: a state of two arrays, and an output that is not the state."""

    stiffness: jax.Array
    gain: jax.Array
    output_size: int
    input_size: int = eqx.field(static=True, default=1)

    def init_state(self):
        return {"q": jnp.full_like(self.gain, 0.1), "p": jnp.zeros_like(self.gain)}

    def step(self, state, u):
        p = 0.6 * state["p"] - self.stiffness * state["q"] + jnp.tanh(self.gain * u[0])
        q = state["q"] + 0.5 * p
        return {"q": q, "p": p}, jnp.concatenate([jnp.sin(q), q * p, p])


def oscillators(size=8):
    return Oscillators(jnp.linspace(0.3, 2, size), jnp.linspace(-1.5, 1, size), 3 * size)


def oscillator_outputs(system, inputs):
    stiffness, gain = np.asarray(system.stiffness, float), np.asarray(system.gain, float)
    q, p, rows = np.full(len(gain), 0.1), np.zeros(len(gain)), []
    for u in inputs:
        p = 0.6 * p - stiffness * q + np.tanh(gain * u[0])
        q = q + 0.5 * p
        rows.append(np.concatenate([np.sin(q), q * p, p]))
    return np.array(rows)
