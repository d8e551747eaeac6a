"""Any system, confined to an affine subspace of its states."""

from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from ..core import AbstractSystem, AbstractWrapper, Traits
from ..linalg import matmul


class ProjectedSystem(AbstractWrapper):
    """Lifts its state to `mean + decoder @ z`, takes a step of `system` and projects the result.

    The state is small, but a step costs more than one of `system`, whose outputs it keeps.
    """

    system: AbstractSystem
    encoder: Float[Array, "state kept"]
    decoder: Float[Array, "state kept"]
    mean: Float[Array, " state"]
    x0: Float[Array, " kept"]

    def init_state(self) -> Float[Array, " kept"]:
        return self.x0

    def step(
        self, state: Float[Array, " kept"], u: Float[Array, " inputs"]
    ) -> tuple[Float[Array, " kept"], Float[Array, " outputs"]]:
        like, unravel = ravel_pytree(self.system.init_state())
        lifted = self.mean + matmul(self.decoder, state)
        after, y = self.system.step(unravel(lifted.astype(like.dtype)), u)
        return matmul(ravel_pytree(after)[0] - self.mean, self.encoder), y

    def _traits(self) -> Traits:
        return super()._traits()._replace(stack_shape=self.x0.shape[:-1])
