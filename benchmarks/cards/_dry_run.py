"""A user's call, with each program that it launches compiled for a card in place of being run."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
from _cards import Card, Compiled, choosing_for, compile_for

from jaxrc import _programs
from jaxrc._devices import as_mesh
from jaxrc.search._launch import Launcher
from jaxrc.search._program import program


class _Compiled(Exception):
    """Ends a sweep once its program is known."""


def dry_run(card: Card, call: Callable[[], Any]) -> list[Compiled]:
    """The programs of a direct call. Each returns zeros, which as a status means success."""
    launched: dict[Any, Compiled] = {}
    real = jax.jit

    def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        jitted = real(function, **options)

        @functools.wraps(function)
        def launch(*arguments: Any) -> Any:
            if not _programs.is_direct():
                return jitted(*arguments)
            key = jitted, str(jax.tree.map(jax.typeof, arguments))
            if key not in launched:
                launched[key] = compile_for(card, jitted, *arguments)
            return jax.tree.map(_zeros, jitted.eval_shape(*arguments))

        return launch

    def compile_sweep(launcher: Any, batches: Any, use_qr: bool) -> None:
        device = card.target()
        arrays, structure = _programs.split_arrays((launcher._job, batches))

        def sweep(*arrays: Any) -> Any:
            return program(*structure.fill(list(arrays)), use_qr, as_mesh([device]))

        jitted = real(sweep, compiler_options=_programs.compiler_options())
        launched[sweep] = compile_for(card, jitted, *arrays, device=device)
        raise _Compiled

    with (
        choosing_for(card),
        _jitting_by(jit),
        mock.patch.object(Launcher, "compiled", compile_sweep),
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(_Compiled),
    ):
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
