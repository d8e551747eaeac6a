"""A user's function as it is now, whatever later becomes of the variables that it reads."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

_FACTORISATION = re.compile(r"= (cholesky|eigh?|lu|qr|schur|svd|triangular_solve)\b")


class Frozen:
    """The operations of one trace of `function`. Two are equal if their operations are.

    `jit` knows a function by its identity. It would miss that a global variable has changed, and
    would compile each new copy of a lambda again.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self._traced, self.shapes, self._static = eqx.filter_make_jaxpr(lambda *a: function(*a))(
            *examples
        )
        text = str(self._traced)
        self.factorises = _FACTORISATION.search(text) is not None
        digest = hashlib.sha256(text.encode())
        for constant in self._traced.consts:
            is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        leaves, layout = jax.tree.flatten(self._static)
        self._identity = digest.digest(), jax.tree.structure(examples), layout, tuple(leaves)

    def __call__(self, *arguments: Any) -> Any:
        """The function's result, for arrays like the examples."""
        arrays = jaxpr_as_fun(self._traced)(*jax.tree.leaves(arguments))
        return eqx.combine(
            jax.tree.unflatten(jax.tree.structure(self.shapes), arrays), self._static
        )

    def __hash__(self) -> int:
        return hash(self._identity[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and self._identity == other._identity
