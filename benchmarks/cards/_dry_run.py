"""A user's call, with each program that it launches compiled for a card in place of being run."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import jax
import numpy as np
from _cards import Card, Compiled, choosing_for, compile_for

from jaxrc import _programs


@dataclass
class Launched:
    program: Compiled
    calls: list[tuple[Any, ...]] = field(default_factory=list)
    """The scalar arguments of each call, such as how many rows of a chunk count."""


def dry_run(card: Card, call: Callable[[], Any]) -> list[Launched]:
    """The programs of a direct call. Each returns zeros, which as a status means success."""
    launched: dict[Any, Launched] = {}
    real = jax.jit

    def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        jitted = real(function, **options)

        @functools.wraps(function)
        def launch(*arguments: Any) -> Any:
            if not _programs.is_direct():
                return jitted(*arguments)
            key = jitted, str(jax.tree.map(jax.typeof, arguments))
            if key not in launched:
                launched[key] = Launched(compile_for(card, jitted, *arguments))
            launched[key].calls.append(tuple(a for a in arguments if isinstance(a, np.integer)))
            return jax.tree.map(_zeros, jitted.eval_shape(*arguments))

        return launch

    with choosing_for(card), _jitting_by(jit), warnings.catch_warnings(action="ignore"):
        call()
    return list(launched.values())


def _zeros(like: jax.ShapeDtypeStruct) -> Any:
    if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.numpy.zeros(like.shape, like.dtype)
    # NumPy's take no memory until they are read.
    return np.zeros(like.shape, like.dtype)


@contextlib.contextmanager
def _jitting_by(jit: Callable[..., Any]) -> Iterator[None]:
    fresh = {name: _programs._Recent(512) for name in ("_lasting", "_passing")}
    with mock.patch("jax.jit", jit), mock.patch.multiple(_programs, **fresh):
        yield
