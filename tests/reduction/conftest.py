import jax.numpy as jnp
import numpy as np
import pytest

import jaxrc


class Linear(jaxrc.AbstractSystem):
    """x' = A x + B u and y = C x, read before the step, with the state split over a dictionary."""

    A: jnp.ndarray
    B: jnp.ndarray
    C: jnp.ndarray

    @property
    def input_size(self):
        return self.B.shape[1]

    @property
    def output_size(self):
        return self.C.shape[0]

    def init_state(self):
        zeros = jnp.zeros(len(self.A), self.A.dtype)
        return {"head": zeros[0], "tail": zeros[1:]}

    def step(self, state, u):
        x = jnp.concatenate([state["head"][None], state["tail"]])
        after = self.A @ x + self.B @ u
        return {"head": after[0], "tail": after[1:]}, self.C @ x


@pytest.fixture(scope="session")
def linear():
    """Makes a user's own system from three matrices."""
    return lambda *matrices: Linear(*map(jnp.asarray, matrices))


@pytest.fixture(scope="session")
def planted():
    """A Kalman form of 8 states, 3 of them both reachable and observable, in a random basis."""
    rng = np.random.default_rng(0)
    A = np.diag([0.7, -0.6, 0.1, 0.5, -0.3, 0.4, 0.2, -0.5])
    A[3:5, :3], A[:3, 5:7] = rng.normal(size=(2, 3)), rng.normal(size=(3, 2))
    B = rng.normal(size=(8, 2)) * (np.arange(8) < 5)[:, None]
    C = rng.normal(size=(2, 8)) * np.isin(np.arange(8), [0, 1, 2, 5, 6])
    basis = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    return basis @ A @ basis.T, basis @ B, C @ basis.T


@pytest.fixture(scope="session")
def noise():
    return np.random.default_rng(1).normal(size=(400, 2))
