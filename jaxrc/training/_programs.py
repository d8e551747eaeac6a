"""Compiled programs that are let go again, for arguments that are new in every call."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
from equinox.internal import Static

F = TypeVar("F", bound=Callable[..., Any])

_KEPT = 8


def jit_recent(function: F) -> F:
    """`equinox.filter_jit` that keeps programs for only the last few functions among its arguments.

    Each call of `optax.adam(rate)` makes new functions, and so a new program. JAX would keep
    thousands of them, and XLA crashes when they have used up the process's memory mappings.
    """
    lasting = eqx.filter_jit(function)

    # JAX frees a function's programs together with the function.
    @functools.lru_cache(maxsize=_KEPT)
    def program(_functions: tuple[Any, ...]) -> Callable[..., Any]:
        def run(arrays: Any, rest: tuple[Any, ...], layout: Any) -> Any:
            arguments = jax.tree.unflatten(layout, eqx.combine(arrays, rest))
            results, others = eqx.partition(function(*arguments), eqx.is_array)
            return results, Static(others)

        run.__name__ = function.__name__
        return jax.jit(run, static_argnums=(1, 2))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, layout = jax.tree.flatten(arguments)
        if not (functions := tuple(filter(callable, leaves))):
            return lasting(*arguments)
        arrays, rest = eqx.partition(tuple(leaves), eqx.is_array)
        results, others = program(functions)(arrays, rest, layout)
        return eqx.combine(results, others.value)

    return cast(F, call)
