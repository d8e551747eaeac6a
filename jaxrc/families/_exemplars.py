"""Systems without memory that compare their input with stored examples."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core import AbstractSystem
from ..linalg import matmul
from ._features import as_one_input


class _AbstractExemplars(AbstractSystem):
    centres: Float[Array, "centres inputs"]

    @property
    def input_size(self) -> int:
        return self.centres.shape[-1]

    def init_state(self) -> tuple[()]:
        return ()

    def _squared_distances(self, u: Float[Array, " inputs"]) -> Float[Array, " centres"]:
        u = as_one_input(self, u)
        squares = jnp.sum(self.centres**2, 1) - 2 * matmul(self.centres, u) + jnp.sum(u**2)
        return jnp.maximum(squares, jnp.finfo(squares.dtype).tiny)


class RadialBasis(_AbstractExemplars):
    """Gaussian radial basis functions: `exp(-‖u - centre‖²)` for each centre."""

    @property
    def output_size(self) -> int:
        return self.centres.shape[-2]

    def step(
        self, state: tuple[()], u: Float[Array, " inputs"]
    ) -> tuple[tuple[()], Float[Array, " centres"]]:
        return state, jnp.exp(-self._squared_distances(u))


class NearestNeighbor(_AbstractExemplars):
    """For each class, minus the Euclidean distance to the nearest centre among its `members`."""

    members: Bool[Array, "centres classes"]

    @property
    def output_size(self) -> int:
        return self.members.shape[-1]

    def step(
        self, state: tuple[()], u: Float[Array, " inputs"]
    ) -> tuple[tuple[()], Float[Array, " classes"]]:
        own = jnp.where(self.members, self._squared_distances(u)[:, None], jnp.inf)
        return state, -jnp.sqrt(own.min(0))
